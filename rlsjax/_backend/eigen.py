"""Eigenvalue and singular value decompositions. No other module calls JAX's."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlsjax._backend.branches import fallback, spoil
from rlsjax._backend.lanes import lane_by_lane
from rlsjax._backend.linalg import (
    column_norms,
    divide,
    epsilon,
    gram,
    inverse_peak,
    root,
    rough_norm,
    summaries,
)

T = TypeVar("T")
_MOST_LAYERS = 12  # each spans √ε in eigenvalue


def _guarded(decompose: Callable[[Array], T], A: Array) -> T:
    """`decompose(A)`, or NaN unless A is finite. A TPU's iterations never return from NaN."""
    bad = ~jnp.isfinite(rough_norm(A))  # they square it too
    return spoil(bad, decompose(jnp.where(bad, 0, A)))


def rising_eigh(S: Array) -> tuple[Array, Array]:
    """Eigenvalues of a symmetric matrix, least first, and eigenvectors in columns."""
    # LAPACK is column-major, so the transpose saves a copy.
    return _guarded(lambda S: tuple(jnp.linalg.eigh(S.T, symmetrize_input=False)), S)


def eigh(S: Array) -> tuple[Array, Array]:
    """The same, largest first. Each eigenvalue is off by about ε times the largest."""
    factor = inverse_peak(S)
    values, vectors = rising_eigh(S * factor)
    return divide(values[::-1], factor), vectors[:, ::-1]


@jax.custom_jvp
def smooth_eigh(S: Array) -> tuple[Array, Array]:
    """`eigh`, with a derivative in which tied eigenvectors do not turn into each other."""
    return eigh(S)


@smooth_eigh.defjvp
def _eigh_tangent(primals: Any, tangents: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        values, V = smooth_eigh(*primals)
        inner, gaps = V.T @ tangents[0] @ V, values[None, :] - values[:, None]
        tied = jnp.abs(gaps) <= 4 * epsilon(V) * jnp.abs(values).max()
        return (values, V), (jnp.diagonal(inner), V @ (inner * divide(1, jnp.where(tied, 0, gaps))))


@jax.custom_jvp
def root_and_inverse(K: Array, noise: Array) -> tuple[Array, Array]:
    """F = V√Λ with FFᵀ = K but for rounding, and the transpose of its pseudo-inverse.

    Eigenvalues within the `noise` of K's entries, or the rounding of the largest, count as zero.
    Any rotation of F's columns would do as well. The derivative takes the one that is smooth even
    where eigenvalues tie, so it is right for whatever does not depend on that choice.
    """
    values, vectors = eigh(K)
    floor = jnp.maximum(2 * epsilon(K) * values[0], noise)
    lengths = jnp.where(values > floor, root(values), 0)[None, :]
    return vectors * lengths, vectors * divide(1, lengths)


@root_and_inverse.defjvp
def _root_tangent(primals: Any, tangents: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        (F, inverse), dK = root_and_inverse(*primals), tangents[0]
        s = column_norms(F)
        V, over = F * divide(1, s)[None, :], divide(1, s)[None, :]
        inner = V.T @ dK @ V
        turn, outside = inner * divide(1, s[:, None] + s[None, :]), (dK @ V - V @ inner) * over
        return (F, inverse), (V @ turn + outside, (outside * over - inverse @ turn) * over)


def svd(A: Array) -> tuple[Array, Array, Array]:
    """The thin singular value decomposition U, σ, Vᵀ."""
    factor = inverse_peak(A)
    # jaxlib 0.9's batched SVD waits for threads of its own pool, for ever if there is one core.
    U, sigma, Vt = _guarded(functools.partial(lane_by_lane, _thin_svd), A * factor)
    return U, divide(sigma, factor), Vt


def _thin_svd(A: Array) -> tuple[Array, ...]:
    return tuple(jnp.linalg.svd(A, full_matrices=False))


def significant(values: Array) -> Array:
    """Which of these eigenvalues, largest first, stand above the rounding noise of the largest."""
    return values > 4 * len(values) ** 0.5 * epsilon(values) * values[0]


def noise_along(directions: Array, noise: Array, rows: int) -> Array:
    """The most that rounding of length `noise` in each column of a matrix gives each direction."""
    unit = inverse_peak(noise)
    length = divide(rough_norm(directions * (noise * unit)[None, :], 1), unit)
    return lax.stop_gradient(3 * (1 + (len(noise) / rows) ** 0.5) * length)


def leading_directions(A: Array, k: int, most: Array | float | None = None) -> tuple[Array, Array]:
    """The top k singular values of A, and its right singular vectors as rows.

    Those beyond the rank are zero. A direction counts as beyond it only if the rounding of the
    columns that it draws on explains it, so columns in small units keep theirs. `most`, which
    may be traced, is a known bound on the rank.
    """
    return _leading(A, None if most is None else jnp.asarray(most, A.dtype), k)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _leading(A: Array, most: Array | None, k: int) -> tuple[Array, Array]:
    kept = min(k, *A.shape)
    sigma, rows = _by_gram(A, kept)
    rank = jnp.minimum(kept, jnp.minimum(_count_used(A, 0), _count_used(A, 1)))
    rank = rank if most is None else jnp.minimum(rank, most.astype(jnp.int32))
    wanted, last = jnp.arange(kept) < rank, jnp.maximum(rank - 1, 0)
    coarse = sigma[last] < epsilon(A) ** 0.25 / 1.5 * sigma[0]
    found = jnp.where(wanted, sigma, 0), jnp.where(wanted[:, None], rows, 0)
    sigma, rows = fallback(coarse, lambda _: _by_layers(A, kept), found)
    return jnp.pad(sigma, (0, k - kept)), jnp.pad(rows, ((0, k - kept), (0, 0)))


def _count_used(A: Array, axis: int) -> Array:
    """How many columns (axis 0) or rows are not zero."""
    peaks = inverse_peak(A, axis)
    return summaries([peaks != 0], [peaks])[0].astype(jnp.int32)


def _by_gram(A: Array, k: int) -> tuple[Array, Array]:
    """From the smaller Gram matrix, which resolves σ down to about √ε times the largest."""
    wide, factor = len(A) < A.shape[1], inverse_peak(A)
    used, A = inverse_peak(A, 0) != 0, A * factor
    values, vectors = rising_eigh(gram(A if wide else A.T))
    sigma, rows = root(values[::-1][:k]), vectors[:, ::-1][:, :k].T
    if wide:
        rows = (rows @ A) * divide(1, sigma)[:, None]
    return divide(sigma, factor), jnp.where(used, rows, 0)


class _Layers(NamedTuple):
    rest: Array  # A without the directions found
    left: Array
    sigma: Array
    right: Array
    found: Array
    layers: Array


def _by_layers(A: Array, k: int) -> tuple[Array, Array]:
    """Take the directions that the Gram matrix resolves well out of A, and repeat on the rest.

    LAPACK's SVD would lose singular values below ε times the largest, as beside a timestamp column.
    """
    factor = inverse_peak(A)
    A = A * factor
    noise = epsilon(A) * column_norms(A)

    def peel(state: _Layers) -> _Layers:
        rest, U, sigma, V, found, layers = state
        values, rows = _by_gram(rest, k)
        taken = (values > epsilon(A) ** 0.25 * values[0]) & (jnp.arange(k) < k - found)
        values, rows = jnp.where(taken, values, 0), jnp.where(taken[:, None], rows, 0)
        left = divide(rows @ rest.T, values[:, None])
        for _ in range(2):  # even ε of a far stronger direction would swamp these ones' scores
            rows -= divide(rows @ A.T @ U.T, sigma[None, :]) @ V
        pairs = zip((U, sigma, V), (left, values, rows), strict=True)
        U, sigma, V = (old + jnp.roll(new, found, axis=0) for old, new in pairs)
        for _ in range(2):
            rest -= U.T @ (U @ rest)
            rest -= (rest @ V.T) @ V
        return _Layers(rest, U, sigma, V, found + taken.sum(dtype=jnp.int32), layers + 1)

    def unfinished(state: _Layers) -> Array:
        left_over = (column_norms(state.rest) > 2 * noise).any()
        return left_over & (state.found < k) & (state.layers < _MOST_LAYERS)

    U, V = (jnp.zeros((k, size), A.dtype) for size in A.shape)
    start = _Layers(A, U, U[:, 0], V, jnp.int32(0), jnp.int32(0))
    _, _, sigma, V, _, _ = lax.while_loop(unfinished, peel, start)
    sigma = jnp.where(sigma > noise_along(V, noise, len(A)), sigma, 0)
    order = jnp.argsort(-sigma)
    return divide(sigma, factor)[order], jnp.where(sigma[:, None] > 0, V, 0)[order]


@_leading.defjvp
def _leading_tangent(k: int, primals: Any, tangents: Any) -> Any:
    """Tied directions do not turn into each other, which is exact for any function of the span."""
    (A, most), (dA, _) = primals, tangents
    with jax.default_matmul_precision("highest"):
        sigma, V = _leading(A, most, max(k, min(A.shape)))
        unit = inverse_peak(sigma)
        values, pull = (sigma * unit) ** 2, (V @ A.T * unit) @ (dA * unit)
        inner = pull @ V.T
        gaps = values[:, None] - values[None, :]
        tied = jnp.abs(gaps) <= jnp.minimum(4 * epsilon(A), 1e-3 * values[:, None])
        turn = (inner + inner.T) * divide(1, jnp.where(tied | (values[:, None] == 0), 0, gaps))
        dV = turn @ V + (pull - inner @ V) * divide(1, values)[:, None]
        return (sigma[:k], V[:k]), ((jnp.diagonal(inner) * divide(sigma, values))[:k], dV[:k])
