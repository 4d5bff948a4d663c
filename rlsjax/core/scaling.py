"""The normalisation that fits apply before any penalty sees the data.

Data is centred before it is scaled. A difference of nearby floats is exact, whereas scaling first
would round every entry at the size of its offset.
"""

from typing import Any, Literal, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rlsjax.core.branches import with_derivative_of
from rlsjax.core.linalg import column_norms, divide, epsilon, inverse_peak, root, row_norms

Normalize: TypeAlias = Literal["auto", "rows", "columns", None]


class Scaling(NamedTuple):
    """A fitted normalisation: rows to unit length if `unit_rows`, then `factors`, one a feature.

    `origin` is a point among the training samples, in their own units, and `drift` is their scaled
    mean's distance from it. Together they hold that mean to more digits than one float could.
    """

    unit_rows: Array
    factors: Array
    origin: Array
    drift: Array


class Scaled(NamedTuple):
    """Scaled training samples: the `rows` to code on, the `centred` ones, and their `mean`.

    Only standardising centres the `rows`: centred samples sum to zero, so with d > n every code of
    one on the others tends to −1. `offset` is their mean, and `noise` the length of the rounding in
    each column of `centred`.
    """

    rows: Array
    centred: Array
    mean: Array
    offset: Array
    noise: Array
    scaling: Scaling

    def times(self, weights: Array) -> "Scaled":
        """The same with each feature multiplied by its weight."""
        rows, centred, mean, offset, noise, (by_rows, factors, origin, drift) = self
        return Scaled(
            rows * weights[None, :],
            centred * weights[None, :],
            mean * weights,
            offset * weights,
            lax.stop_gradient(noise * weights),
            Scaling(by_rows, factors * weights, origin, drift * weights),
        )


def unit_rows(X: Array) -> Array:
    """Rows scaled to length 1; zero rows stay zero."""
    X = X * inverse_peak(X, 1)
    return X * divide(1, row_norms(X))[:, None]


def _lengths(X: Array) -> Array:
    peak = inverse_peak(X, 1)
    return divide(row_norms(X * peak), peak[:, 0])


def inverse_rms(X: Array) -> Array:
    """One over the root mean squared row length."""
    factor = inverse_peak(X)
    return factor * divide(1, root(jnp.sum((X * factor) ** 2) / len(X)))


def varies(X: Array) -> Array:
    """Which columns differ by more than rounding. Whole numbers, such as dates, always do."""
    low, high = X.min(axis=0), X.max(axis=0)
    rounding = 4 * epsilon(X) * jnp.maximum(jnp.abs(low), jnp.abs(high))
    return high - low > jnp.minimum(rounding, 0.5 if X.dtype == jnp.float32 else jnp.inf)


def inner_point(X: Array) -> Array:
    """In each column one of its values, a median of nine, which an outlier does not move."""

    def median(a: Array, b: Array, c: Array) -> Array:
        return jnp.maximum(jnp.minimum(a, b), jnp.minimum(jnp.maximum(a, b), c))

    nine = lax.stop_gradient(X)[np.linspace(0, len(X) - 1, 9).astype(np.int32).reshape(3, 3)]
    return median(*median(*nine))


def centre(X: Array) -> Array:
    """Columns with mean zero; constant ones become exactly zero, but keep their derivative."""
    moved = X - inner_point(X)[None, :]
    moved -= moved.mean(axis=0, keepdims=True)
    return with_derivative_of(moved, jnp.where(varies(X)[None, :], moved, 0))


def _column_factors(centred: Array) -> Array:
    peak = inverse_peak(centred, 0)
    return peak[0] * divide(1, column_norms(centred * peak))


def unit_columns(X: Array) -> Array:
    """Centred columns of length 1; constant ones become zero."""
    centred = centre(X)
    return centred * _column_factors(centred)[None, :]


def turns(X: Array, origin: Array) -> Array:
    """x/‖x‖ − o/‖o‖ for each row x, to full relative accuracy even where x is almost parallel to o.

    Such an x is a multiple of o + δ, with δ zero in o's largest entry, and then the difference is
    (δr + o(r − 1))/‖o‖ with r = (1 + s)^(−1/2) and s = δ·(2o + δ)/‖o‖².
    """
    largest, direction = jnp.argmax(jnp.abs(origin)), unit_rows(origin[None, :])
    moved = (X - origin[None, :]) * divide(direction[0, largest], origin[largest])
    stretch = divide(moved[:, largest], direction[0, largest])[:, None]
    usable = (jnp.abs(stretch) < 0.5) & origin.any()
    stretch = jnp.where(usable, stretch, 0)
    kept = usable & (jnp.arange(X.shape[1]) != largest)[None, :]
    delta = jnp.where(kept, moved - stretch * direction, 0) / (1 + stretch)
    s = jnp.sum(delta * (2 * direction + delta), axis=1, keepdims=True)
    near = usable & (jnp.abs(s) < 0.5)
    shrink = jnp.expm1(-jnp.log1p(jnp.where(near, s, 0)) / 2)
    return jnp.where(near, delta + (delta + direction) * shrink, unit_rows(X) - direction)


def prefers_rows(X: Array, varying: Array) -> Array:
    """The rule of `normalize="auto"`: whether unit rows suit X better than standardised columns.

    They do unless one of four things holds. The thresholds are explained in docs/scaling.md.
    """
    U, lengths = lax.stop_gradient((unit_rows(X), _lengths(X)))
    lengths *= inverse_peak(lengths)
    energy, mean = jnp.mean(U * U, axis=0), U.mean(axis=0)
    total, count = energy.sum(), varying.sum(dtype=X.dtype)
    effective, offset = divide(total**2, jnp.sum(energy**2)), divide(jnp.sum(mean**2), total)
    faint = varying & (jnp.max(U * U, axis=0) * count < 1e-3 * total)

    few_columns_dominate = effective < 10
    many_columns_are_faint = 4 * faint.sum(dtype=X.dtype) > count
    offset_dwarfs_spread = offset > 0.995
    standardised = (offset < 0.1) & (effective > 0.8 * count)
    lengths_tell = standardised & (lengths.std() > 0.15 * lengths.mean())
    return ~(few_columns_dominate | many_columns_are_faint | offset_dwarfs_spread | lengths_tell)


def _either(condition: Array | bool, chosen: Array, other: Array) -> Array:
    """`jnp.where` that leaves no trace of the other side when the choice is static."""
    if isinstance(condition, bool):
        return chosen if condition else other
    return jnp.where(condition, chosen, other)


def from_origin(by_rows: Array | bool, origin: Array, X: Array) -> Array:
    """X less the origin, both at unit length if `by_rows`."""
    moved = X - origin[None, :]
    return moved if by_rows is False else _either(by_rows, turns(X, origin), moved)


def fit_scaling(X: Array, normalize: Normalize, unit_rms: bool = True) -> Scaled:
    """Scale X, then divide by the root mean squared length of the rows to code on if `unit_rms`.

    Without that last step, standardised columns have variance 1.
    """
    origin, varying = inner_point(X), varies(X)
    by_rows: Any = prefers_rows(X, varying) if normalize == "auto" else normalize == "rows"
    by_columns = ~by_rows if normalize == "auto" else normalize == "columns"
    moved = from_origin(by_rows, origin, X)
    moved = with_derivative_of(moved, jnp.where((varying | by_rows)[None, :], moved, 0))
    drift = moved.mean(axis=0)
    centred = moved - drift[None, :]
    to_unit, ones = _column_factors(centred), jnp.ones_like(drift)
    factors = _either(by_columns, to_unit * len(X) ** 0.5, ones)
    rows = _either(by_columns, centred, _either(by_rows, unit_rows(X), X))
    base = _either(by_rows, unit_rows(origin[None, :])[0], origin)
    mean, zeros = base + drift, jnp.zeros_like(drift)
    # Unit rows also carry the rounding of the differences in length that they removed.
    removed = jnp.minimum(jnp.abs(divide(_lengths(X), _lengths(origin[None, :])) - 1), 1)
    blur = _either(by_rows, root(jnp.sum(removed**2) * base**2 * (1 - base**2)), zeros)
    noise = epsilon(X) * (divide(1, to_unit) + jnp.where(to_unit > 0, blur, 0))
    scaling = Scaling(jnp.bool_(by_rows), ones, origin, drift)
    scaled = Scaled(rows, centred, mean, _either(by_columns, zeros, mean), noise, scaling)
    return scaled.times(factors * inverse_rms(rows * factors[None, :]) if unit_rms else factors)


def apply_scaling(scaling: Scaling, X: Array) -> Array:
    """Scale new samples as the training samples were, and subtract the mean of those."""
    moved = from_origin(scaling.unit_rows, scaling.origin, X)
    return moved * scaling.factors[None, :] - scaling.drift[None, :]
