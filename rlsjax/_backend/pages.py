"""Large arrays for a CPU device, made by NumPy.

The first touch of new memory is slow. NumPy asks the system for huge pages, which makes it about
five times quicker, and XLA does not. JAX uses a NumPy array in place if it is aligned.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rlsjax._backend.strategy import platform

HUGE = 2**22  # bytes from which NumPy asks for huge pages
_ALIGNMENT = 64


def aligned(make: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`make(shape, dtype)`, as by `np.zeros`, where JAX will not copy it."""
    size = math.prod(shape) * dtype.itemsize
    room = make(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def staged(value: Any) -> Any:
    """An argument for a program: a large NumPy array as a copy that JAX need not repeat."""
    large = isinstance(value, np.ndarray) and value.nbytes >= HUGE and platform() == "cpu"
    if not (large and value.flags.c_contiguous and value.ctypes.data % _ALIGNMENT):
        return value
    copy = aligned(np.empty, value.shape, value.dtype)
    copy[...] = value
    return copy
