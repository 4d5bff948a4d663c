"""Running one box on each device of each host."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils

from rlsjax.core.memory import reserve
from rlsjax.sweeps.program import Job, Program


@functools.lru_cache(maxsize=32)
def _spread(program: Program, mesh: jax.sharding.Mesh) -> Any:
    """The jitted map from inputs and one box a device to every lane's outputs, on every device."""

    def sweep_chunk(inputs: list[Array], box: list[Array]) -> list[Array]:
        return program.on_box(inputs, [index[0] for index in box])

    if mesh.size == 1:
        return jax.jit(sweep_chunk)
    each = jax.P("boxes")
    spread = jax.shard_map(
        sweep_chunk, mesh=mesh, in_specs=(jax.P(), each), out_specs=each, check_vma=False
    )
    return jax.jit(spread, out_shardings=jax.NamedSharding(mesh, jax.P()))


def chunk_runner(job: Job) -> Callable[[list[np.ndarray]], list[np.ndarray]]:
    """Copy the job's inputs to every device, and return the function that runs a chunk there."""
    mesh = jax.sharding.Mesh(jax.devices(), ("boxes",), (jax.sharding.AxisType.Auto,))
    inputs = [_replicate(array, mesh) for array in job.inputs]
    jitted, checked = _spread(job.program, mesh), False

    def run(box: list[np.ndarray]) -> list[np.ndarray]:
        nonlocal checked
        if not checked:  # the call below reuses this compilation
            use = jitted.lower(inputs, box).compile().memory_analysis()
            needed = use.argument_size_in_bytes + use.temp_size_in_bytes + use.output_size_in_bytes
            reserve(needed, np.uint8, "One chunk of this sweep", "lower chunk_size")
            checked = True
        return [np.asarray(leaf) for leaf in jitted(inputs, box)]

    return run


def _replicate(array: Any, mesh: jax.sharding.Mesh) -> Array:
    if mesh.size == 1:
        return jax.device_put(array)
    everywhere = jax.NamedSharding(mesh, jax.P())
    if mesh.is_multi_process and getattr(array, "is_fully_addressable", True):
        return jax.make_array_from_callback(array.shape, everywhere, lambda _: array)
    return jax.device_put(array, everywhere)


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
