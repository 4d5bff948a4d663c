"""Running a chunk on the devices of every host."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils

from rlsjax.core import memory
from rlsjax.sweeps.jaxprs import is_key
from rlsjax.sweeps.program import Job, Program, raw

_BLOCK = 2**22  # how many entries of a sharded array come to the host at a time


def _is_sharded(array: Any) -> bool:
    return isinstance(array, jax.Array) and not array.sharding.is_fully_replicated


def _automatic(array: Array) -> Array:
    """A sharded array where it lies, on a mesh that leaves further layout to the compiler."""
    sharding: Any = array.sharding
    mesh = sharding.mesh.update(axis_types=(jax.sharding.AxisType.Auto,) * len(sharding.mesh.shape))
    return jax.device_put(array, jax.NamedSharding(mesh, sharding.spec))


def host_blocks(array: Any) -> Iterator[np.ndarray]:
    """The array's rows in order, on every host, without a whole copy on any device."""
    if not _is_sharded(array) or array.is_fully_addressable:
        yield np.asarray(array)
        return
    array = _automatic(array)
    step = max(1, _BLOCK // max(1, math.prod(array.shape[1:])))
    everywhere = jax.NamedSharding(array.sharding.mesh, jax.P())
    take = jax.jit(lambda array, rows: array[rows], out_shardings=everywhere)
    for start in range(0, len(array), step):
        yield np.asarray(take(array, np.arange(start, min(start + step, len(array)))))


def data_mesh(job: Job) -> jax.sharding.Mesh | None:
    """The mesh of inputs that stay sharded, because a copy would crowd a device; else None.

    All its devices then work on one box together.
    """
    sharded: list[Any] = [array for array in job.inputs if _is_sharded(array)]
    crowded = np.array([4 * sum(array.nbytes for array in sharded) > memory.device_memory()])
    if sharded:
        from_first_host([crowded])
    return _automatic(sharded[0]).sharding.mesh if crowded[0] else None  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=32)
def _spread(program: Program, mesh: jax.sharding.Mesh, together: bool) -> Any:
    """The jitted map from inputs and a chunk's boxes to every lane's outputs, on every device."""

    def sweep_chunk(inputs: list[Array], box: list[Array]) -> list[Array]:
        return program.on_box(inputs, [index[0] for index in box])

    if mesh.size == 1:
        return jax.jit(sweep_chunk)
    everywhere, each = jax.NamedSharding(mesh, jax.P()), jax.P("boxes")
    if together:
        return jax.jit(sweep_chunk, out_shardings=everywhere)
    spread = jax.shard_map(
        sweep_chunk, mesh=mesh, in_specs=(jax.P(), each), out_specs=each, check_vma=False
    )
    return jax.jit(spread, out_shardings=everywhere)


def chunk_runner(
    job: Job, shared: jax.sharding.Mesh | None
) -> Callable[[list[np.ndarray]], list[np.ndarray]]:
    """Place the job's inputs, and return the function that runs a chunk on them.

    A chunk is one box for each device, or with the `shared` mesh of `data_mesh` one for all.
    """
    mesh = shared or jax.sharding.Mesh(jax.devices(), ("boxes",), (jax.sharding.AxisType.Auto,))
    inputs = [
        _automatic(array) if shared and _is_sharded(array) else _replicate(array, mesh)
        for array in job.inputs
    ]
    jitted, checked = _spread(job.program, mesh, shared is not None), False

    def run(box: list[np.ndarray]) -> list[np.ndarray]:
        nonlocal checked
        # The call below reuses this compilation. Its sizes are one device's, if there are any.
        if not checked and (use := jitted.lower(inputs, box).compile().memory_analysis()):
            needed = use.argument_size_in_bytes + use.temp_size_in_bytes + use.output_size_in_bytes
            memory.reserve(needed, np.uint8, "One chunk of this sweep", "lower chunk_size")
        checked = True
        return [np.asarray(leaf) for leaf in jitted(inputs, box)]

    return run


def _replicate(array: Any, mesh: jax.sharding.Mesh) -> Array:
    if mesh.size == 1:
        return jax.device_put(array)
    everywhere = jax.NamedSharding(mesh, jax.P())
    if not mesh.is_multi_process:
        return jax.device_put(array, everywhere)
    if is_key(array):
        return jax.random.wrap_key_data(
            _replicate(raw(array), mesh), impl=jax.random.key_impl(array)
        )
    whole = np.concatenate(list(host_blocks(array))) if array.ndim else np.asarray(array)
    return jax.make_array_from_callback(array.shape, everywhere, lambda _: whole)


def from_first_host(arrays: Sequence[np.ndarray]) -> None:
    """Overwrite these contiguous arrays with those of process 0."""
    if jax.process_count() > 1:
        views = [array.reshape(-1).view(np.uint8) for array in arrays if array.size]
        for view, sent in zip(views, multihost_utils.broadcast_one_to_all(views), strict=True):
            view[:] = sent


def hosts_agree(text: str) -> bool:
    """Whether every process holds this text, which must be equally long on all."""
    texts = multihost_utils.process_allgather(np.frombuffer(text.encode(), np.uint8))
    return bool((texts == texts[0]).all())
