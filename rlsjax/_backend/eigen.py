"""Eigenvalue and singular value decompositions. No other module calls JAX's."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlsjax._backend.branches import fallback, spoil, when
from rlsjax._backend.chebyshev import Ritz, are_few, block_width, filtered
from rlsjax._backend.cholesky import orthonormalised
from rlsjax._backend.linalg import (
    column_norms,
    divide,
    epsilon,
    gram,
    inverse_peak,
    probes,
    root,
    rough_norm,
    summaries,
)
from rlsjax._backend.precision import pinned

T = TypeVar("T")
_MOST_LAYERS = 12  # each spans √ε in eigenvalue
_KRYLOV_BLOCK = 16
# True while a caller knows that it asks `leading_directions` for more than the rank. That takes the
# careful branch, which is then compiled at once, even where the others are deferred.
beyond_rank = jax.make_user_context(default_value=False)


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
@pinned
def _eigh_tangent(primals: Any, tangents: Any) -> Any:
    values, V = smooth_eigh(*primals)
    inner, gaps = V.T @ tangents[0] @ V, values[None, :] - values[:, None]
    tied = jnp.abs(gaps) <= 4 * epsilon(V) * jnp.abs(values).max()
    return (values, V), (jnp.diagonal(inner), V @ (inner * divide(1, jnp.where(tied, 0, gaps))))


def filtered_eigh(
    apply: Callable[[Array], Array], start: Array, k: int, least: float, limit: int
) -> Ritz:
    """The k largest eigenpairs of a symmetric operator, to about rounding. Not differentiable.

    Each round filters a block of vectors and takes the best eigenvectors within its span. A block,
    unlike one Lanczos vector, finds every copy of a repeated eigenvalue.

    Args:
        apply: Multiplies a block by the operator, whose entries should not be far from 1.
        start: (n, b) the first block, with b > k.
        k: How many pairs must converge.
        least: No eigenvalue is below this.
        limit: The most products to take.
    """
    tol = 1e-6 if start.dtype == jnp.float32 else 1e-11

    def advance(found: Ritz) -> Ritz:
        block, degree = filtered(apply, found, k, least, limit)
        Q = orthonormalised(block)
        moved = apply(Q)
        values, turn = eigh(Q.T @ moved)
        vectors = Q @ turn
        residuals = rough_norm(moved @ turn - vectors * values[None, :], 0)
        allowed = tol * jnp.abs(values) + 12 * epsilon(Q) * (values[0] - least)
        error = divide(residuals, allowed)[:k].max()
        return Ritz(values, vectors, residuals, error, found.steps + degree + 1)

    unknown = jnp.ones_like(start[0])
    first = Ritz(unknown, start, unknown, 2 * unknown[0], jnp.int32(0))
    return lax.while_loop(lambda found: (found.error > 1) & (found.steps < limit), advance, first)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def top_eigh(S: Array, k: int) -> tuple[Array, Array]:
    """The first k pairs of `smooth_eigh`, up to sign, for a positive semidefinite S.

    If they are few it iterates, until that has cost about as much as the full decomposition.
    """

    def in_full(_: Any) -> tuple[Array, Array]:
        values, vectors = eigh(S)
        return values[:k], vectors[:, :k]

    if not _krylov_pays(k, len(S)):
        return in_full(None)
    unit = inverse_peak(jnp.diagonal(S))

    def apply(V: Array) -> Array:
        return S @ V * unit

    start = _krylov_start(apply, probes((len(S), block_width(k)), S), k)
    found = filtered_eigh(apply, start, k, 0, 4 * len(S) // block_width(k))
    return when(found.error > 1, in_full, (divide(found.values[:k], unit), found.vectors[:, :k]))


def _krylov_depth(k: int) -> int:
    return (4 * k + 160) // _KRYLOV_BLOCK


def _krylov_pays(k: int, n: int) -> bool:
    return are_few(k, n) and n >= 2 * _KRYLOV_BLOCK * _krylov_depth(k)


def _krylov_start(apply: Callable[[Array], Array], arbitrary: Array, k: int) -> Array:
    """Estimates of the top eigenvectors from block Lanczos, which takes far fewer products.

    Its narrow block cannot find more copies of an eigenvalue than it has columns. If it finds that
    many among the first k, the `arbitrary` vectors are the safe start.
    """
    (n, width), b, depth = arbitrary.shape, _KRYLOV_BLOCK, _krylov_depth(k)

    def extend(carry: Any, i: Array) -> tuple[Any, Array]:
        # The basis is zero where it is not yet filled. Keeping its transpose saves time.
        basis, transposed, last, V = carry
        V = orthonormalised(V)
        V = orthonormalised(V - basis @ (transposed @ V))  # removes what rounding left of it
        moved, pair = apply(V), jnp.hstack([last, V])
        parts = pair.T @ moved  # it has no others along the basis, but for rounding
        put = functools.partial(lax.dynamic_update_slice_in_dim, start_index=i * b)
        row = put(jnp.zeros((b, size + b), V.dtype), parts.T, axis=1)[:, b:]
        return (put(basis, V, axis=1), put(transposed, V.T, axis=0), V, moved - pair @ parts), row

    size, first = depth * b, arbitrary[:, :b]
    empty = jnp.zeros((n, size), first.dtype)
    start = empty, empty.T, jnp.zeros_like(first), first
    (basis, *_), rows = lax.scan(extend, start, jnp.arange(depth))
    lower = jnp.tril(rows.reshape(size, size))
    values, turn = eigh(lower + jnp.tril(lower, -1).T)
    close = values[:k] - values[b - 1 : k + b - 1] <= epsilon(values) ** 0.5 * values[:k]
    return jnp.where(close.any(), arbitrary, basis @ turn[:, :width])


@top_eigh.defjvp
def _top_tangent(k: int, primals: Any, tangents: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[..., :k], jax.jvp(smooth_eigh, primals, tangents))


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
@pinned
def _root_tangent(primals: Any, tangents: Any) -> Any:
    (F, inverse), dK = root_and_inverse(*primals), tangents[0]
    s = column_norms(F)
    V, over = F * divide(1, s)[None, :], divide(1, s)[None, :]
    inner = V.T @ dK @ V
    turn, outside = inner * divide(1, s[:, None] + s[None, :]), (dK @ V - V @ inner) * over
    return (F, inverse), (V @ turn + outside, (outside * over - inverse @ turn) * over)


def svd(A: Array) -> tuple[Array, Array, Array]:
    """The thin singular value decomposition U, σ, Vᵀ."""
    factor = inverse_peak(A)
    U, sigma, Vt = _guarded(_thin_svd, A * factor)
    return U, divide(sigma, factor), Vt


def _thin_svd(A: Array) -> tuple[Array, ...]:
    def plain(A: Array) -> tuple[Array, ...]:
        return tuple(lax.linalg.svd(A, full_matrices=False))

    # jaxlib 0.9's batched SVD waits for threads of its own pool, for ever if there is one core.
    return lax.platform_dependent(A, cpu=jax.custom_batching.sequential_vmap(plain), default=plain)


def significant(values: Array) -> Array:
    """Which of these eigenvalues, largest first, stand above the rounding noise of the largest."""
    return values > 4 * len(values) ** 0.5 * epsilon(values) * values[0]


def noise_along(directions: Array, noise: Array, rows: int) -> Array:
    """The most that rounding of length `noise` in each column of a matrix gives each direction."""
    unit = inverse_peak(noise)
    length = divide(rough_norm(directions * (noise * unit)[None, :], 1), unit)
    return lax.stop_gradient(3 * (1 + (len(noise) / rows) ** 0.5) * length)


def leading_directions(
    A: Array, k: int, most: Array | float | None = None, iterative: bool = False
) -> tuple[Array, Array]:
    """The top k singular values of A, and its right singular vectors as rows.

    Those beyond the rank are zero. A direction counts as beyond it only if the rounding of the
    columns that it draws on explains it, so columns in small units keep theirs. `most`, which
    may be traced, is a known bound on the rank. If `iterative`, a few directions of a large matrix
    are found without the others, by a program that is quicker but takes longer to compile.
    """
    return _leading(A, None if most is None else jnp.asarray(most, A.dtype), k, iterative)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _leading(A: Array, most: Array | None, k: int, iterative: bool) -> tuple[Array, Array]:
    kept = min(k, *A.shape)
    sigma, rows = _by_gram(A, kept, iterative)
    rank = jnp.minimum(kept, jnp.minimum(_count_used(A, 0), _count_used(A, 1)))
    rank = rank if most is None else jnp.minimum(rank, most.astype(jnp.int32))
    wanted, last = jnp.arange(kept) < rank, jnp.maximum(rank - 1, 0)
    coarse = sigma[last] < epsilon(A) ** 0.25 / 1.5 * sigma[0]
    found = jnp.where(wanted, sigma, 0), jnp.where(wanted[:, None], rows, 0)
    branch = when if beyond_rank.value else fallback
    sigma, rows = branch(coarse, lambda _: _by_layers(A, kept), found)
    return jnp.pad(sigma, (0, k - kept)), jnp.pad(rows, ((0, k - kept), (0, 0)))


def _count_used(A: Array, axis: int) -> Array:
    """How many columns (axis 0) or rows are not zero. The rows of a large tall A all count."""
    if axis == 1 and len(A) > A.shape[1] and A.size > 2**20:
        return jnp.int32(len(A))
    peaks = inverse_peak(A, axis)
    return summaries([peaks != 0], [peaks])[0].astype(jnp.int32)


def _by_gram(A: Array, k: int, iterative: bool = False) -> tuple[Array, Array]:
    """From the smaller Gram matrix, which resolves σ down to about √ε times the largest."""
    wide, factor = len(A) < A.shape[1], inverse_peak(A)
    used, A = inverse_peak(A, 0) != 0, A * factor
    G = gram(A if wide else A.T)
    if iterative and _krylov_pays(k, len(G)):
        values, vectors = top_eigh(G, k)
    else:
        values, vectors = (leaf[..., ::-1][..., :k] for leaf in rising_eigh(G))
    sigma, rows = root(values), vectors.T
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
    factor, n = inverse_peak(A), len(A)
    A = A * factor
    noise = epsilon(A) * column_norms(A)
    if n >= 8 * A.shape[1]:  # R has the same directions, and each column's rounding stays its own
        A = jnp.linalg.qr(A, mode="r")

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
    sigma = jnp.where(sigma > noise_along(V, noise, n), sigma, 0)
    order = jnp.argsort(-sigma)
    return divide(sigma, factor)[order], jnp.where(sigma[:, None] > 0, V, 0)[order]


@_leading.defjvp
@pinned
def _leading_tangent(k: int, _: bool, primals: Any, tangents: Any) -> Any:
    """Tied directions do not turn into each other, which is exact for any function of the span."""
    (A, most), dA = primals, tangents[0]
    sigma, V = _leading(A, most, max(k, min(A.shape)), False)
    unit = inverse_peak(sigma)
    values, pull = (sigma * unit) ** 2, (V @ A.T * unit) @ (dA * unit)
    inner = pull @ V.T
    gaps = values[:, None] - values[None, :]
    tied = jnp.abs(gaps) <= jnp.minimum(4 * epsilon(A), 1e-3 * values[:, None])
    turn = (inner + inner.T) * divide(1, jnp.where(tied | (values[:, None] == 0), 0, gaps))
    dV = turn @ V + (pull - inner @ V) * divide(1, values)[:, None]
    return (sigma[:k], V[:k]), ((jnp.diagonal(inner) * divide(sigma, values))[:k], dV[:k])
