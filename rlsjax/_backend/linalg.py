"""Matrix helpers with finite derivatives."""

import functools
import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rlsjax._backend.kernels import whole_on_a_cpu

_SMALL = 4096  # XLA hands larger reductions to a library, and compiles nothing for them


def epsilon(array: Array) -> float:
    """The machine epsilon of the array's dtype."""
    return float(jnp.finfo(array.dtype).eps)


def default_tol(tol: Array | None, like: Array, single: float, double: float) -> Array:
    """`tol`, or the default for the data's precision."""
    default = single if like.dtype == jnp.float32 else double
    return jnp.asarray(default, like.dtype) if tol is None else tol


def divide(a: Array | float, b: Array) -> Array:
    """a / b, and 0 with a zero derivative where b is 0."""
    return jnp.where(b == 0, 0, a / jnp.where(b == 0, 1, b))


def root(a: Array) -> Array:
    """√a, and 0 with a zero derivative where a ≤ 0."""
    return jnp.where(a <= 0, 0, jnp.sqrt(jnp.where(a <= 0, 1, a)))


def row_norms(A: Array) -> Array:
    """The length of each row."""
    return root(jnp.sum(A * A, axis=-1))


def column_sums(A: Array) -> Array:
    """The sum of the rows."""
    return _folded(jnp.add, A).sum(axis=0)


def squared_lengths(A: Array) -> Array:
    """The squared length of each row."""
    return _folded(jnp.add, A * A, 1).sum(axis=1)


def _folded(operation: Callable[[Array, Array], Array], A: Array, axis: int = 0) -> Array:
    """A shorter array, which `operation` reduces along this axis to the same result.

    A CPU writes out whatever formula it reduces, unless that is first folded entry by entry. On
    several devices, folding would move rows between them.
    """
    if A.size < 2**20 or A.shape[axis] < 64 or not whole_on_a_cpu():
        return A
    part, m = functools.partial(lax.slice_in_dim, A, axis=axis), A.shape[axis] // 8
    eighths = functools.reduce(operation, (part(i * m, (i + 1) * m) for i in range(8)))
    return jnp.concatenate([eighths, part(8 * m, None)], axis)


def column_norms(A: Array) -> Array:
    """The length of each column."""
    return root(column_sums(A * A))


def summaries(sums: Sequence[Array], maxima: Sequence[Array], axis: int | None = None) -> tuple:
    """The sums of some arrays of one shape, then the maxima of others; not differentiable.

    Small arrays take one kernel, where XLA's CPU compiler builds three for each plain reduction.
    Their sums are then added up in turn, so these suit estimates and not results.
    """
    arrays = lax.stop_gradient([*sums, *maxima])
    dtype = jnp.result_type(*arrays)
    arrays = [array.astype(dtype) for array in arrays]
    if _strides(arrays[0], axis):
        peaks = (_folded(jnp.maximum, a).max(axis) for a in arrays[len(sums) :])
        return (*map(column_sums, arrays[: len(sums)]), *peaks)
    operations = [jnp.add] * len(sums) + [jnp.maximum] * len(maxima)
    starts = [np.array(0 if op is jnp.add else -np.inf, dtype) for op in operations]
    return lax.reduce(
        tuple(arrays),
        tuple(starts),
        lambda a, b: tuple(op(x, y) for op, x, y in zip(operations, a, b, strict=True)),
        range(arrays[0].ndim) if axis is None else (axis,),
    )


def _strides(A: Array, axis: int | None) -> bool:
    """Whether one kernel for a reduction would stride through too much memory."""
    return A.size > 2**16 and axis == 0


def extremes(A: Array, axis: int | None = None) -> tuple[Array, Array]:
    """The least and the largest entries."""
    if _strides(A, axis):
        A = lax.stop_gradient(A)
        return _folded(jnp.minimum, A).min(axis), _folded(jnp.maximum, A).max(axis)
    if axis is None and A.ndim == 2 and A.size > 2**20:  # a CPU vectorises only across columns
        low, high = extremes(A, 0)
        return -(-low).max(), -(-high).min()  # the signs keep XLA from merging the two passes
    low, high = summaries([], [-A, A], axis)
    return -low, high


def rough_sum(A: Array, axis: int | None = None) -> Array:
    """One of `summaries`' sums. Without a twin that is also read, XLA would make it a plain one."""
    if A.size > _SMALL:
        return lax.stop_gradient(column_sums(A) if axis == 0 else A.sum(axis))
    return lax.max(*summaries([A, A], [], axis))


def largest(A: Array) -> Array:
    """The largest entry, in the same way."""
    return lax.max(*summaries([], [A, A]))


def rough_norm(A: Array, axis: int | None = None) -> Array:
    """The Euclidean length, to a few digits and without a derivative."""
    return jnp.sqrt(rough_sum(A * A, axis))


def inverse_peak(X: Array, axis: int | None = None) -> Array:
    """A factor that brings X near 1, so that its squares neither overflow nor vanish."""
    low, high = extremes(X, axis)
    factor = divide(1, jnp.maximum(high, -low))
    return factor if axis is None else jnp.expand_dims(factor, axis)


def typical(values: Array) -> Array:
    """The geometric mean of the positive `values`, which a few extreme ones barely move; or 1."""
    positive = values > 0
    logs = jnp.log(jnp.where(positive, values, 1))
    return jnp.exp(divide(logs.sum(), positive.sum(dtype=values.dtype)))


def probes(shape: tuple[int, ...], like: Array) -> Array:
    """Fixed numbers that look random, with mean 0 and variance 1; far cheaper than a real draw."""
    return _scrambled(jnp.arange(1, 1 + math.prod(shape), dtype=jnp.uint32).reshape(shape), like)


def row_probes(A: Array) -> Array:
    """One such number for each row, the same for equal rows."""
    bits = lax.bitcast_convert_type(A.astype(jnp.float32), jnp.uint32)
    odd = jnp.arange(1, 2 * A.shape[1], 2, dtype=jnp.uint32)[None, :]
    return _scrambled(jnp.sum(bits * odd, axis=1, dtype=jnp.uint32), A)


def _scrambled(bits: Array, like: Array) -> Array:
    for factor in (2654435761, 2246822519):
        bits = bits * np.uint32(factor)
        bits = bits ^ (bits >> 15)
    return (bits.astype(like.dtype) / 2.0**31 - 1) * 3**0.5


def add_diagonal(A: Array, value: Array | float) -> Array:
    """A + value · I."""
    return A + jnp.where(jnp.eye(len(A), dtype=bool), value, 0)


def zero_diagonal(A: Array) -> Array:
    """A with an exactly zero diagonal."""
    return jnp.where(jnp.eye(len(A), dtype=bool), 0, A)


def gram(A: Array) -> Array:
    """AAᵀ. XLA has no symmetric product, so a large one is put together from its lower blocks."""
    parts = _tiles(A)
    lower = [[part @ other.T for other in parts[: i + 1]] for i, part in enumerate(parts)]
    return jnp.block([own + [row[i].T for row in lower[i + 1 :]] for i, own in enumerate(lower)])


def normal_equations(A: Array, Y: Array) -> tuple[Array, Array]:
    """AᵀA and AᵀY, from one copy of A."""
    return gram(A.T), jnp.vstack([part @ Y for part in _tiles(A.T)])


def _tiles(A: Array) -> list[Array]:
    small = len(A) < 192 or A.shape[1] < 384 or len(A) * A.size < 2**28
    return [A] if small else jnp.array_split(A, 3)


def implicit(
    solution: Array, residual: Callable[[Array], Array], solve: Callable[[Array], Array]
) -> Array:
    """Give a `solution` of `residual` = 0, found on stopped inputs, its implicit derivative.

    `solve` applies the inverse of the residual's Jacobian, which must be symmetric.
    """

    def tangent_solve(jacobian: Callable[[Array], Array], rhs: Array) -> Array:
        return lax.custom_linear_solve(jacobian, rhs, lambda _, b: solve(b), symmetric=True)

    return lax.custom_root(residual, solution, lambda _, found: found, tangent_solve)
