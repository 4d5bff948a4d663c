"""What tuning minimises: a 1-NN error rate, smoothed so that it tells more settings apart."""

import jax
import jax.numpy as jnp
from jax import Array

from rlsjax.blocks.loop import block_rows, map_rows
from rlsjax.blocks.masks import kept_mean
from rlsjax.blocks.neighbours import squared_distances
from rlsjax.blocks.roles import (
    Labels,
    Mask,
    Samples,
    TrainingLabels,
    TrainingMask,
    TrainingSamples,
)
from rlsjax.blocks.scaling import centre, from_origin, inner_point, inverse_rms
from rlsjax.metrics import Metric, uses_angles

_TEMPERATURE = 0.05  # the margin, in cosines, over which an error fades into a success


def nn_errors(
    X: Samples,
    y: Labels,
    X_train: TrainingSamples,
    y_train: TrainingLabels,
    metric: Metric,
    mask: Mask = None,
    train_mask: TrainingMask = None,
) -> Array:
    """The loss on the held-out samples X that `mask` keeps, and the error rate that it smooths.

    Training rows that `train_mask` drops must repeat kept ones.
    """
    by_angle, origin = uses_angles(X_train, metric), inner_point(X_train)
    factor = jnp.where(by_angle, 1, inverse_rms(centre(X_train, train_mask), train_mask))
    Z, Z_train = (from_origin(A, origin, by_angle) * factor for A in (X, X_train))
    margins = _margins(Z, Z_train, y, y_train)
    return kept_mean(jnp.stack([jax.nn.sigmoid(-margins / _TEMPERATURE), margins <= 0], 1), mask)


def _margins(Z: Array, Z_train: Array, y: Array, y_train: Array) -> Array:
    """Half of how much nearer, in squared distance, each sample's own class is than any other."""

    def block(rows: Array, labels: Array) -> Array:
        squares, same = squared_distances(rows, Z_train), labels[:, None] == y_train[None, :]
        own, other = (jnp.where(mask, squares, 1e6).min(axis=1) for mask in (same, ~same))
        return (other - own) / 2

    return map_rows(block, Z, y, block=block_rows(len(Z_train)))
