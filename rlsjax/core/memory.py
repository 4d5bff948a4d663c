"""Refusing, from shapes alone, a job that cannot fit."""

import contextlib
import math
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

_shards = jax.make_user_context(default_value=1)


def device_memory() -> int:
    """Bytes on one device: the accelerator's limit, or what this process may use of the host's."""
    stats = jax.local_devices()[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return int(stats["bytes_limit"])
    if hasattr(os, "sysconf"):
        return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *container_limits())
    return 16 * 2**30  # Windows does not say


def container_limits(root: Path = Path("/")) -> list[int]:
    """The memory limits of this process's Linux control groups, and of the groups above them."""
    groups, limits = [""], [2**63]
    with contextlib.suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
        groups += [line.split(":", 2)[2] for line in lines if "::" in line or "memory" in line]
    folders = {folder for group in groups for folder in Path(group.lstrip("/"), "_").parents}
    for folder in folders:
        for file in (folder / "memory.max", "memory" / folder / "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):  # absent, or the word "max"
                limits.append(int((root / "sys/fs/cgroup" / file).read_text()))
    return limits


def sharded_like(X: Any) -> contextlib.AbstractContextManager:
    """A context in which `reserve` knows into how many pieces the samples X are split."""
    if isinstance(X, jax.core.Tracer):
        # The compiler has yet to place X, so count on every device of its mesh.
        mesh = jax.typeof(X).sharding.mesh
        free = [size for name, size in mesh.shape.items() if name not in mesh.manual_axes]
        return _shards(math.prod(free) if _shards.value == 1 else _shards.value)
    if isinstance(X, jax.Array):
        return _shards(X.size // math.prod(X.sharding.shard_shape(X.shape)))
    return contextlib.nullcontext()


def per_device(count: float) -> float:
    """One device's part of this many numbers, if they are laid out like the samples."""
    return count / _shards.value


def reserve(count: float, dtype: DTypeLike, job: str, way_out: str = "use fewer samples") -> None:
    """Raise `ValueError` if `count` numbers of `dtype` exceed one device's memory."""
    needed, available = count * np.dtype(dtype).itemsize, device_memory()
    if needed > available:
        raise ValueError(
            f"{job} needs about {needed / 2**30:,.1f} GiB of memory and the device has "
            f"{available / 2**30:,.1f} GiB: {way_out}."
        )
