"""Explicit kernel features, which let any linear fit run in a kernel's space."""

from typing import Literal, NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array

from rlsjax.core.linalg import divide, eigh, epsilon, root
from rlsjax.core.memory import reserve
from rlsjax.core.scaling import Normalize, Scaling, apply_scaling, centre, fit_scaling
from rlsjax.graphs import squared_distances

Kernel: TypeAlias = Literal["rbf", "polynomial"]


class KernelMap(NamedTuple):
    """x ↦ k(x, samples) @ whitening, under which inner products with training samples are k."""

    scaling: Scaling
    origin: Array
    samples: Array
    gamma: Array
    degree: Array  # 0 for the Gaussian kernel
    whitening: Array


def kernel_values(kernel: KernelMap, X: Array) -> Array:
    """k(x, z) between raw samples X and the training samples."""
    rows = apply_scaling(kernel.scaling, X) - kernel.origin[None, :]
    gaussian = jnp.exp(-kernel.gamma * squared_distances(rows, kernel.samples))
    polynomial = (1 + kernel.gamma * rows @ kernel.samples.T) ** kernel.degree
    return jnp.where(kernel.degree == 0, gaussian, polynomial)


def kernel_features(kernel: KernelMap, X: Array) -> Array:
    """The features of raw samples X."""
    return kernel_values(kernel, X) @ kernel.whitening


def fit_kernel(
    X: Array, kernel: Kernel, width: Array, degree: int, normalize: Normalize
) -> tuple[Array, KernelMap]:
    """The training samples' kernel matrix, and a map for `kernel_values` with no whitening yet.

    On scaled, centred samples the kernel is exp(−‖x − z‖² / t) or (1 + x·z / t)^degree, where t is
    `width` times their mean squared distance.
    """
    n = len(X)
    reserve(12 * n * n, X.dtype, f"A kernel matrix of {n:,} samples")
    rows, origin, scaling = fit_scaling(X, normalize)
    samples = centre(rows)
    gamma = divide(n / 2, width * jnp.sum(samples**2))
    power = jnp.int32(0 if kernel == "rbf" else degree)
    fitted = KernelMap(scaling, origin, samples, gamma, power, jnp.zeros((), X.dtype))
    return kernel_values(fitted, X), fitted


def factor_kernel(K: Array) -> tuple[Array, Array]:
    """Features F with FFᵀ = K, and the whitening that turns K into F. Rounding noise is dropped."""
    values, vectors = eigh(K)
    lengths = jnp.where(values > 2 * epsilon(K) * values[0], root(values), 0)[None, :]
    return vectors * lengths, vectors * divide(1, lengths)


def fit_kernel_map(
    X: Array, kernel: Kernel, width: Array, degree: int, normalize: Normalize
) -> tuple[Array, KernelMap]:
    """The training samples' features (n, n), and the map that gives those of new samples."""
    K, fitted = fit_kernel(X, kernel, width, degree, normalize)
    features, whitening = factor_kernel(K)
    return features, fitted._replace(whitening=whitening)
