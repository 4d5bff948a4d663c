"""Refusing, from shapes alone, a job that cannot fit."""

import os

import jax
import numpy as np
from jax.typing import DTypeLike


def device_memory() -> int:
    """Bytes on one device: the accelerator's limit, or the host's physical memory."""
    stats = jax.local_devices()[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return int(stats["bytes_limit"])
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return 16 * 2**30  # Windows does not say


def reserve(count: float, dtype: DTypeLike, job: str, way_out: str = "use fewer samples") -> None:
    """Raise `ValueError` if `count` numbers of `dtype` exceed the device's memory."""
    needed, available = count * np.dtype(dtype).itemsize, device_memory()
    if needed > available:
        raise ValueError(
            f"{job} needs about {needed / 2**30:,.1f} GiB of memory and the device has "
            f"{available / 2**30:,.1f} GiB: {way_out}."
        )
