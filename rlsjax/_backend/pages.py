"""Large arrays between NumPy and a CPU device, without XLA's slow first touch of new memory.

Beyond 32 MiB the C library asks the system for new pages every time. NumPy asks for huge ones,
which XLA does not, so filling them is about five times quicker. JAX uses a NumPy array where it
lies if it starts on a multiple of 64 bytes.
"""

import math
from typing import Any

import numpy as np

from rlsjax._backend.strategy import platform

_ALIGNMENT = 64


def is_huge(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Whether such an array is better made by NumPy."""
    return math.prod(shape) * dtype.itemsize > 2**22 and platform() == "cpu"


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeros that JAX will not copy."""
    size = math.prod(shape) * dtype.itemsize
    room = np.zeros(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def staged(value: Any) -> Any:
    """An argument for a program: a huge NumPy array as a copy that JAX need not repeat."""
    if not (isinstance(value, np.ndarray) and is_huge(value.shape, value.dtype)):
        return value
    if value.flags.c_contiguous and value.ctypes.data % _ALIGNMENT == 0:
        return value
    copy = aligned_zeros(value.shape, value.dtype)
    copy[...] = value
    return copy
