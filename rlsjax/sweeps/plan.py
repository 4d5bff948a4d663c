"""Cutting a grid into equal boxes."""

import math
from typing import NamedTuple

import numpy as np

from rlsjax.core.loop import on_cpu
from rlsjax.core.memory import device_memory
from rlsjax.sweeps import jaxprs
from rlsjax.sweeps.program import Job

# Each axis that a box spans adds a dimension to products; jaxlib 0.9's CPU ones abort at eight.
_MOST_AXES = 4


class Boxes(NamedTuple):
    """Sub-boxes of a grid. One that overhangs an edge repeats the last value there.

    Attributes:
        indices: For each axis, (boxes, size): the positions that each box takes along it.
        points: (boxes, lanes): the row-major number of the grid point in each lane.
    """

    indices: list[np.ndarray]
    points: np.ndarray


def lanes_that_fit(job: Job, devices: int) -> int:
    """How many points to give one device at a time, from shapes alone."""
    per_point = max(1, jaxprs.peak_bytes(job.program.jaxpr))
    if not on_cpu():
        return max(1, device_memory() // 2 // per_point)
    # CPU devices share one memory, and gain nothing from a large batch once work is shared.
    return max(1, min(device_memory() // 4 // devices // per_point, max(64, 2**28 // per_point)))


def cut(job: Job, lanes: int, devices: int = 1) -> Boxes:
    """Boxes of at most `lanes` points, and at least one for each device if the grid has enough.

    The axes on which the fewest steps depend stay whole, since the rest is shared along them.
    """
    shape, program = job.shape, job.program
    steps = [
        jaxprs.dependent_steps(program.jaxpr, [a == axis for a in program.axes])[0]
        for axis in range(len(shape))
    ]

    def divide(room: int) -> tuple[list[int], list[int]]:
        sizes, counts = [1] * len(shape), list(shape)
        for axis in sorted(range(len(shape)), key=lambda axis: (steps[axis], -axis)):
            sizes[axis] = _least_padding(shape[axis], room)
            counts[axis] = math.ceil(shape[axis] / sizes[axis])
            room //= sizes[axis]
            if on_cpu() and sum(size > 1 for size in sizes) == _MOST_AXES:
                break
        return sizes, counts

    total = math.prod(shape)
    sizes, counts = divide(min(lanes, math.ceil(total / devices)))
    if math.prod(counts) < devices:
        sizes, counts = divide(min(lanes, max(1, total // devices)))

    indices, points = [], np.zeros((math.prod(counts), 1), np.int64)
    for corner, size, length in zip(np.indices(counts), sizes, shape, strict=True):
        index = np.minimum(corner.reshape(-1, 1) * size + np.arange(size), length - 1)
        points = (points[:, :, None] * length + index[:, None, :]).reshape(len(points), -1)
        indices.append(index.astype(np.int32))
    return Boxes(indices, points)


def _least_padding(length: int, room: int) -> int:
    """The size, above half of `room`, whose multiple overhangs an axis of this length least."""
    return length if length <= room else min(range(room, room // 2, -1), key=lambda s: -length % s)
