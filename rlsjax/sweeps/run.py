"""`sweep`: the loop over chunks."""

import json
import math
import os
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rlsjax.core.checks import as_count, is_direct
from rlsjax.core.memory import reserve
from rlsjax.sweeps import identity, store
from rlsjax.sweeps.devices import chunk_runner, data_mesh, from_first_host, hosts_agree
from rlsjax.sweeps.plan import Boxes, cut, lanes_that_fit
from rlsjax.sweeps.program import Job, trace

_CHECKPOINTS = 16  # by default a stored or watched sweep has about this many chunks, or more


def sweep(
    fn: Callable[..., Any],
    grid: Mapping[str, Any],
    *args: Any,
    chunk_size: int | None = None,
    directory: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Any:
    """Evaluate `fn(*args, **point)` at every point of a grid, in one compiled program.

    Work that does not depend on an axis is done once for all of that axis's values in a chunk.
    Chunks are spread over every device; under `jax.distributed` all processes make the same call
    and all get the whole result. Under `jit`, `vmap` or `grad` the chunks run in turn.

    Args:
        fn: A function that JAX can trace. It is called once, on abstract values.
        grid: Argument name → values: a list, an array whose first axis is swept, or a dict or
            NamedTuple of such arrays, which are swept together. Keys and index vectors can be
            values; static settings cannot.
        *args: Passed at every point. Arrays are traced; Python numbers and strings stay static.
        chunk_size: The most points that one device takes at a time. By default it follows from
            the device's memory. It changes results by rounding only.
        directory: Store each chunk here as it finishes, and resume from those already there.
        progress: Draw a progress bar on stderr.

    Returns:
        `fn`'s pytree with one leading axis per name, in the order of `grid`. A point at which a
        fit fails has that in its status, and leaves the others alone.

    Raises:
        ValueError: If `directory` holds another sweep, or the job cannot fit in memory.

    Example:
        >>> sweep(lambda x, a, b: a * x + b, {"a": [1, 2, 3], "b": [0, 10]}, np.ones(5)).shape
        (3, 2, 5)
    """
    lanes = None if chunk_size is None else as_count("chunk_size", chunk_size)
    job = trace(fn, grid, args)
    total = math.prod(job.shape)
    size = total * sum(leaf.size * leaf.dtype.itemsize for leaf in job.blank_outputs())
    reserve(size, np.uint8, f"The result at {total:,} points", "return scores instead of models")
    watched = directory is not None or progress

    if not is_direct(job.inputs):
        if watched:
            raise ValueError("directory and progress need a direct call, not jit, vmap or grad.")
        return job.assemble(_in_trace(job, cut(job, lanes or lanes_that_fit(job, 1))))

    shared = data_mesh(job)
    devices = 1 if shared else jax.device_count()
    if lanes is None:
        lanes = lanes_that_fit(job, jax.local_device_count())
        if watched:
            lanes = min(lanes, math.ceil(total / devices / _CHECKPOINTS))
        agreed = np.array([lanes])
        from_first_host([agreed])
        lanes = int(agreed[0])
    folder = None if directory is None else Path(directory)
    return job.assemble(_on_host(job, cut(job, lanes, devices), shared, folder, progress))


def _in_trace(job: Job, boxes: Boxes) -> list[jax.Array]:
    inputs = jax.device_put(job.inputs)
    if len(boxes.points) == 1:
        return job.program.on_box(inputs, [jax.device_put(index[0]) for index in boxes.indices])
    outputs = jax.lax.map(lambda box: job.program.on_box(inputs, box), boxes.indices)
    _, first = np.unique(boxes.points, return_index=True)
    return [leaf.reshape(boxes.points.size, *leaf.shape[2:])[first] for leaf in outputs]


def _on_host(
    job: Job, boxes: Boxes, shared: jax.sharding.Mesh | None, directory: Path | None, progress: bool
) -> list[np.ndarray]:
    devices, first_host = 1 if shared else jax.device_count(), jax.process_index() == 0
    done, outputs = _start(job, boxes, directory)
    run = chunk_runner(job, shared)

    if directory is not None and done.any():
        point = identity.telling_point(done, outputs)
        position = zip(np.unravel_index(point, job.shape), boxes.indices, strict=True)
        fresh = run([np.full((devices, index.shape[1]), at, np.int32) for at, index in position])
        if not identity.same_result(job, [o[point] for o in outputs], [f[0] for f in fresh]):
            raise store.another_run(directory, "a stored point comes out differently now")

    show = _progress_bar(done) if progress and first_host else lambda: None
    pending = np.flatnonzero(~done[boxes.points].all(axis=1))
    for start in range(0, len(pending), devices):
        chunk = np.resize(pending[start : start + devices], devices)  # spare devices repeat a box
        results = run([index[chunk] for index in boxes.indices])
        points, lanes = np.unique(boxes.points[chunk], return_index=True)
        points, lanes = points[~done[points]], lanes[~done[points]]
        results = [result[lanes] for result in results]
        if directory is not None and first_host:
            store.write_chunk(directory, points, results)
        for output, result in zip(outputs, results, strict=True):
            output[points] = result
        done[points] = True
        show()
    return outputs


def _start(job: Job, boxes: Boxes, directory: Path | None) -> tuple[np.ndarray, list[np.ndarray]]:
    """What is done so far, on every host. Only process 0 touches the directory."""
    hosts = jax.process_count() > 1
    manifest = identity.manifest(job) if hosts or directory else identity.layout(job)
    call = json.dumps([manifest, boxes.points.shape, directory is None])
    if hosts and not hosts_agree(store.digest([call])):
        raise ValueError("Every process must call sweep with the same grid, data and options.")
    done, outputs = store.blank(manifest)
    if directory is not None:
        failed = np.array([jax.process_index() == 0])
        try:
            if jax.process_index() == 0:
                store.open_run(directory, manifest, done, outputs)
                failed[0] = False
        finally:
            from_first_host([failed])  # or the others would wait for ever
        if failed[0]:
            raise ValueError(f"Process 0 could not use {directory}; its error says why.")
        from_first_host([done, *outputs])
    return done, outputs


def _progress_bar(done: np.ndarray) -> Callable[[], None]:
    """Draw the bar, and return the function that redraws it from the state of `done`."""
    started, resumed, total = time.monotonic(), int(done.sum()), len(done)

    def show() -> None:
        count, elapsed = int(done.sum()), time.monotonic() - started
        left = f"{elapsed * (total - count) / (count - resumed):.0f}" if count > resumed else "?"
        line = f"\r[{'#' * (30 * count // total):<30}] {count}/{total} points, {elapsed:.0f} s"
        end = "\n" if count == total else ""
        print(f"{line}, {left} s left   ", end=end, file=sys.stderr, flush=True)

    show()
    return show
