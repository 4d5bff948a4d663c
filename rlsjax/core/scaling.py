"""The normalisation that fits apply before any penalty sees the data."""

from typing import Literal, NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from rlsjax.core.linalg import divide, epsilon, root, row_norms

Normalize: TypeAlias = Literal["rows", "columns", None]


class Scaling(NamedTuple):
    """A fitted normalisation: rows to unit length if `unit_rows`, then a factor per feature."""

    unit_rows: Array
    factors: Array


def _inverse_peak(X: Array, axis: int | None) -> Array:
    """A factor that brings X near 1, so that its squares neither overflow nor vanish."""
    peak = jnp.maximum(X.max(axis=axis, keepdims=True), -X.min(axis=axis, keepdims=True))
    return lax.stop_gradient(divide(1, peak))


def unit_rows(X: Array) -> Array:
    """Rows scaled to length 1; zero rows stay zero."""
    X = X * _inverse_peak(X, 1)
    return X * divide(1, row_norms(X))[:, None]


def inverse_rms(X: Array) -> Array:
    """One over the root mean squared row length."""
    factor = _inverse_peak(X, None)[0, 0]
    return factor * divide(1, root(jnp.sum((X * factor) ** 2) / len(X)))


def varies(X: Array) -> Array:
    """Which columns differ by more than rounding."""
    low, high = X.min(axis=0), X.max(axis=0)
    return high - low > 4 * epsilon(X) * jnp.maximum(jnp.abs(low), jnp.abs(high))


def centre(X: Array) -> Array:
    """Columns with mean zero; constant ones become exactly zero."""
    centred = X - X.mean(axis=0, keepdims=True)
    centred = centred - centred.mean(axis=0, keepdims=True)  # what a large offset left behind
    return jnp.where(varies(X)[None, :], centred, 0)


def unit_columns(X: Array) -> Array:
    """Centred columns of length 1; constant ones become zero."""
    return unit_rows(centre(X).T).T


def fit_scaling(X: Array, normalize: Normalize) -> tuple[Array, Array, Scaling]:
    """Return the rows to code on, the mean of the scaled data, and the scaling.

    Only "columns" centres the rows: centred samples sum to zero, so with d > n every code of one
    on the others would tend to −1.
    """
    factors = jnp.ones(X.shape[1], X.dtype)
    rows = unit_rows(X) if normalize == "rows" else X
    coded = rows
    if normalize == "columns":
        coded = centre(X)
        peak = _inverse_peak(coded, 0)
        factors = peak[0] * divide(1, row_norms((coded * peak).T))
        coded = coded * factors[None, :]
    common = inverse_rms(coded)
    scaling = Scaling(jnp.bool_(normalize == "rows"), factors * common)
    return coded * common, rows.mean(axis=0) * scaling.factors, scaling


def apply_scaling(scaling: Scaling, X: Array) -> Array:
    """Scale new samples as the training samples were."""
    return jnp.where(scaling.unit_rows, unit_rows(X), X) * scaling.factors[None, :]
