"""The coordinates in which a projection is solved: never more of them than samples."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from rlsjax.core.checks import at_most
from rlsjax.core.cholesky import backward, gram_factor
from rlsjax.core.linalg import epsilon, leading_directions
from rlsjax.core.memory import reserve
from rlsjax.core.scaling import Normalize, Scaling, centre, fit_scaling


class Frame(NamedTuple):
    """Scaled training samples as coordinates `Z` (n, r), and the way back to features.

    Without PCA and with d ≤ n, Z is the data and `basis` is None. With PCA, `basis` holds the
    principal directions. With d > n, Z is the triangular factor of the samples' Gram matrix and
    `samples` holds the data, so that the basis is Z⁻¹ · samples.
    """

    Z: Array
    basis: Array | None
    samples: Array | None
    mean: Array
    scaling: Scaling

    def to_features(self, directions: Array) -> Array:
        """Rows in these coordinates → rows over the d features."""
        if self.samples is not None:
            return backward(self.Z, directions.T).T @ self.samples
        return directions if self.basis is None else directions @ self.basis

    @property
    def jitter(self) -> float:
        """What is added to the Gram matrix, far below its rounding, to keep its factor regular."""
        return _jitter(self.Z)


def _jitter(like: Array) -> float:
    return epsilon(like) ** (4 / 3)


def make_frame(X: Array, normalize: Normalize, n_pca: int | None) -> Frame:
    """Scale X, then reduce it to `n_pca` principal directions or to the span of its rows."""
    n, d = X.shape
    if n < 2:
        raise ValueError("A projection needs at least 2 samples; X has 1 sample.")
    job = f"A projection of {n:,} × {d:,} samples"
    reserve(4 * n * d + 8 * min(n, d) ** 2, X.dtype, job, "use fewer samples or features")
    rows, mean, scaling = fit_scaling(X, normalize)
    if n_pca is not None:
        at_most("n_pca", n_pca, min(n - 1, d), f"{n} samples of {d} feature(s)")
        _, basis = leading_directions(centre(rows), n_pca)
        return Frame(rows @ basis.T, basis, None, mean, scaling)
    if d <= n:
        return Frame(rows, None, None, mean, scaling)
    # The factor is only a change of basis, so errors in its weakest directions matter little.
    factor, _ = gram_factor(rows, jnp.asarray(_jitter(X), X.dtype), slack=10)
    return Frame(factor, None, rows, mean, scaling)
