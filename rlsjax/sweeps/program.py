"""The swept function, traced once, and its evaluation on a box of grid points."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from rlsjax.core.checks import as_matrix, is_traced
from rlsjax.sweeps import jaxprs
from rlsjax.sweeps.jaxprs import is_key


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """What `fn` computes at one point. Two are equal if they compute the same from their inputs.

    Its inputs are the closed-over arrays, then the arrays in `args`, then the grid's. `axes` holds
    the grid axis of each input, or None.
    """

    jaxpr: Any
    axes: tuple[int | None, ...]

    @functools.cached_property
    def _signature(self) -> Any:
        return jaxprs.signature(self.jaxpr), self.axes

    def __hash__(self) -> int:
        return hash(self._signature)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._signature == other._signature

    def on_box(self, inputs: Sequence[Array], box: Sequence[Array]) -> list[Array]:
        """Each output at the product of the index vectors `box`, flattened to one leading axis.

        There is one `vmap` per axis, so a step is repeated only along the axes that it depends on.
        """
        evaluate = jaxpr_as_fun(ClosedJaxpr(self.jaxpr, ()))
        for axis in reversed(range(len(box))):
            evaluate = _along(evaluate, [0 if a == axis else None for a in self.axes], box[axis])
        pairs = zip(inputs, self.axes, strict=True)
        outputs = evaluate(*(x if axis is None else x[box[axis]] for x, axis in pairs))
        lanes = int(np.prod([len(index) for index in box]))
        return [raw(jnp.reshape(x, (lanes, *jnp.shape(x)[len(box) :]))) for x in outputs]


def _along(fn: Callable[..., Any], in_axes: list[int | None], index: Array) -> Callable[..., Any]:
    if len(index) > 1:
        return jax.vmap(fn, tuple(in_axes))

    def single(*inputs: Array) -> list[Array]:  # batching one lane would only slow its loops
        outputs = fn(*(x if a is None else x[0] for x, a in zip(inputs, in_axes, strict=True)))
        return [jnp.expand_dims(leaf, 0) for leaf in outputs]

    return single


@dataclasses.dataclass(frozen=True)
class Job:
    """A program with its `inputs`, and `fn`'s result as a pytree of shapes."""

    program: Program
    inputs: list[Any]
    args: list[Any]  # the leaves of `args`, static ones included
    closed_over: list[Any]
    grid: dict[str, Any]
    shape: tuple[int, ...]
    result: Any

    def blank_outputs(self) -> list[jax.ShapeDtypeStruct]:
        """The shape of each output at one point, with keys as their raw data."""
        return [jax.eval_shape(raw, leaf) for leaf in jax.tree.leaves(self.result)]

    def assemble(self, outputs: Sequence[Any]) -> Any:
        """`fn`'s pytree, from outputs that have one row per point."""
        likes, tree = jax.tree.flatten(self.result)
        leaves = [jax.device_put(leaf.reshape(self.shape + leaf.shape[1:])) for leaf in outputs]
        return jax.tree.unflatten(tree, map(_typed_like, likes, leaves))


def raw(array: Any) -> Any:
    """An array that NumPy can hold: typed keys become their data."""
    return jax.random.key_data(array) if is_key(array) else array


def _typed_like(like: Any, array: Array) -> Array:
    """The inverse of `raw`."""
    if not is_key(like):
        return array
    return jax.random.wrap_key_data(array, impl=jax.random.key_impl(jnp.zeros((), like.dtype)))


def trace(fn: Callable[..., Any], grid: Mapping[str, Any], args: tuple[Any, ...]) -> Job:
    """Call `fn` once, on abstract values."""
    if not isinstance(grid, Mapping) or not all(isinstance(name, str) for name in grid):
        raise ValueError("grid must be a dict from argument names to the values to try.")
    grid = {name: _as_axis(name, values) for name, values in grid.items()}
    leaves, tree = jax.tree.flatten(args)
    leaves = [_as_array("args", leaf) if _is_array(leaf) else leaf for leaf in leaves]
    data = {i: leaf for i, leaf in enumerate(leaves) if _is_array(leaf)}

    # A new function each time, so JAX's cache cannot supply values that `fn` used to close over.
    def point(data: dict[int, Array], values: list[Any]) -> Any:
        given = jax.tree.unflatten(tree, [data.get(i, leaf) for i, leaf in enumerate(leaves)])
        return fn(*given, **dict(zip(grid, values, strict=True)))

    values = list(grid.values())
    closed, result = jax.make_jaxpr(point, return_shape=True)(
        jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), data),
        jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), values),
    )
    jaxpr = jaxprs.with_constants_as_inputs(closed)
    shared = [*closed.consts, *data.values()]
    swept = [axis for axis, value in enumerate(values) for _ in jax.tree.leaves(value)]
    program = Program(jaxpr, (*[None] * len(shared), *swept))
    shape = tuple(len(jax.tree.leaves(value)[0]) for value in values)
    inputs = shared + jax.tree.leaves(values)
    return Job(program, inputs, leaves, jaxprs.constants(closed), grid, shape, result)


def _is_array(value: Any) -> bool:
    return isinstance(value, jax.Array) or hasattr(value, "__array__") or hasattr(value, "toarray")


def _as_array(name: str, value: Any, swept: bool = False) -> Any:
    """A JAX array as it is; anything else as a NumPy array of a dtype that JAX would give it."""
    if isinstance(value, jax.Array):
        return value
    if hasattr(value, "toarray"):
        value = as_matrix(name, value)
    if isinstance(value, list | tuple) and (is_traced(value) or any(map(is_key, value))):
        return jnp.stack(value)
    if np.ma.is_masked(value):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"The values of {name} must all have the same shape.") from None
    if not (array.dtype == bool or jnp.issubdtype(array.dtype, jnp.number)):
        raise ValueError(
            f"{name} must hold numbers or random keys, not {array.dtype}. A static setting cannot "
            "be swept: loop over it in Python. Encode text labels as integers."
        )
    dtype = jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("="))
    with np.errstate(over="ignore"):  # a fit reports the infinity in its status
        narrow = array.astype(dtype, copy=False)
    if array.dtype.kind in "iu" and narrow is not array and (narrow != array).any():
        raise ValueError(f"{name} holds integers too large for {narrow.dtype}.")
    if array.dtype.kind == "f" and narrow is not array and _spoils_labels(array, narrow, swept):
        raise ValueError(
            f"{name} holds whole numbers that {narrow.dtype} would change or merge. Renumber "
            "labels with np.unique(y, return_inverse=True); if rounding does no harm, cast to "
            f"{narrow.dtype} first."
        )
    return narrow


def _spoils_labels(array: np.ndarray, narrow: np.ndarray, swept: bool) -> bool:
    """Whether narrowing alters a vector of whole numbers that could be labels.

    Beyond the range of int32, values that all stay apart are settings, such as a list of penalties.
    """
    shape = array.shape[swept:]
    if not array.size or not array.ndim or sum(length > 1 for length in shape) > 1:
        return False
    if np.prod(shape) == 1:  # single numbers need only stay apart
        return bool((array == array.round()).all()) and len(np.unique(narrow)) < len(
            np.unique(array)
        )
    given, rounded = (values.reshape(-1, max(shape)) for values in (array, narrow))
    missing = ~np.isfinite(given)
    changed = (given != rounded) & ~missing
    changed &= ((given == given.round()) | missing).all(axis=1, keepdims=True)
    ordered = np.sort(rounded, axis=1)
    repeats = (ordered[:, 1:] == ordered[:, :-1]).any(axis=1, keepdims=True)
    return bool((changed & (repeats | (np.abs(given) < 2**31))).any())


def _as_axis(name: str, values: Any) -> Any:
    """One array whose first axis is swept, or a dict or NamedTuple of equally long ones."""
    axis = jax.tree.map(
        lambda leaf: _as_array(f"grid[{name!r}]", leaf, swept=True),
        values,
        is_leaf=lambda node: type(node) in (list, tuple),
    )
    shapes = [leaf.shape for leaf in jax.tree.leaves(axis)]
    lengths = {shape[0] if shape else 0 for shape in shapes}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            f"grid[{name!r}] must hold one or more values along its first axis, as many in each of "
            f"its arrays; got shapes {shapes}. Write a single value as [value]."
        )
    return axis
