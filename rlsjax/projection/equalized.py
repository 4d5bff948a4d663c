"""The RLSDP problems that tuning solves: with weighted features, and in a frame's coordinates."""

import jax.numpy as jnp
from jax import Array

from rlsjax.core.cholesky import forward
from rlsjax.core.classes import encode
from rlsjax.core.linalg import divide
from rlsjax.core.scaling import Normalize, Scaling, apply_scaling, fit_scaling
from rlsjax.projection.embedding import within_factor
from rlsjax.projection.rlsdp import PreparedRLSDP, prepare_rlsdp

_VARIANCE_FLOOR = 0.05  # as a share of the mean within-class variance


def prepare_equalized(
    X: Array,
    y: Array,
    equalized: Array,
    n_classes: int | None,
    n_pca: int | None,
    normalize: Normalize,
) -> PreparedRLSDP:
    """`prepare_rlsdp`, with a weight on each feature that becomes part of the model's scaling."""
    rows, mean, scaling = fit_scaling(X, normalize)
    variance = jnp.sum(within_factor(rows, encode(y, n_classes)) ** 2, axis=0)
    weights = jnp.where(equalized, (divide(variance, variance.mean()) + _VARIANCE_FLOOR) ** -0.5, 1)
    prepared = prepare_rlsdp(
        rows * weights[None, :], y, n_classes=n_classes, n_pca=n_pca, normalize=None
    )
    weights *= prepared.frame.scaling.factors
    scaling = Scaling(scaling.unit_rows, scaling.factors * weights)
    return prepared._replace(frame=prepared.frame._replace(mean=mean * weights, scaling=scaling))


def in_coordinates(prepared: PreparedRLSDP, X: Array) -> tuple[PreparedRLSDP, Array]:
    """The same problem and the samples X in the frame's coordinates, so no setting touches d."""
    frame = prepared.frame
    Z = apply_scaling(frame.scaling, X) - frame.mean[None, :]
    if frame.samples is not None:
        Z = forward(frame.Z, frame.samples @ Z.T).T
    elif frame.basis is not None:
        Z = Z @ frame.basis.T
    mean = frame.Z.mean(axis=0)
    frame = frame._replace(basis=None, samples=None, mean=mean)
    return prepared._replace(frame=frame), Z + mean[None, :]
