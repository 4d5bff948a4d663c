"""Loops of many short steps on a CPU: one kernel for the whole loop, and a vectorised search."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from rlsjax._backend.strategy import on_cpu, platform

T = TypeVar("T")

# While true, what is traced is sure to run whole on each device, however many there are.
unsharded = jax.make_user_context(default_value=False)


def whole_on_a_cpu() -> bool:
    """Whether what is being traced takes the CPU's form, on a CPU, and cannot be sharded."""
    alone = jax.device_count() == 1 or jax.sharding.get_abstract_mesh().are_all_axes_manual
    return (alone or unsharded.value) and on_cpu() and platform() == "cpu"


def as_one_kernel(compute: Callable[[], T]) -> T:
    """`compute()`, which XLA's CPU compiler is asked to make into a single kernel.

    XLA otherwise compiles and launches each operation in a loop by itself. It marks its own tiny
    loops with these attributes, and a compiler that does not know them ignores them. A kernel can
    call no library and reach no other device. So `compute` must not sort, scatter, factor or
    multiply two matrices, and is left alone if it might be spread over devices.
    """
    if not whole_on_a_cpu():
        return compute()
    (first, *rest), tree = jax.tree.flatten(jax.jit(compute)())
    first = set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false")  # marks the call
    return jax.tree.unflatten(tree, [first, *rest])


def first_largest(values: Array) -> tuple[Array, Array]:
    """The index and value of the first largest entry if it is positive; else some index, and 0.

    Positive floats are ordered as their bits are. A CPU takes the maximum of integers many at a
    time, where `argmax` goes through the floats one by one.
    """
    bits = lax.bitcast_convert_type(values, f"int{8 * values.dtype.itemsize}")
    top, last = _fold(lax.max, bits), len(values) - 1
    to_end = _fold(lax.max, jnp.where(bits == top, last - lax.iota(bits.dtype, last + 1), 0))
    return (last - to_end).astype(jnp.int32), lax.bitcast_convert_type(top, values.dtype)


def total(values: Array) -> Array:
    """The sum of a vector, in one pass."""
    return _fold(lax.add, values)


def _fold(operation: Callable[[Array, Array], Array], values: Array) -> Array:
    """Reduce from 0 in a plain loop. XLA makes a slow tree of a reduction with only one result."""
    zero = np.zeros((), values.dtype)
    twins = lax.reduce((values,) * 2, (zero,) * 2, lambda a, b: tuple(map(operation, a, b)), (0,))
    return lax.max(*twins)
