"""Files that are written whole or not at all, and read without running anything."""

import contextlib
import os
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

# What zipfile and NumPy raise on bytes that were cut short or changed.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError),
    *(EOFError, OSError, RuntimeError, TypeError, ValueError, MemoryError),
)


def check_new(path: Path, how: str) -> None:
    """Refuse to replace a file; `how` is the option that allows it."""
    if os.path.lexists(path):
        raise FileExistsError(f"{path} exists. Choose another name, or replace it with {how}.")


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[IO[bytes]]:
    """A file that becomes `path` if the block ends well. Otherwise `path` stays as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 atomically."""
    with atomically(path) as file:
        file.write(text.encode())


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write an .npz file atomically."""
    plain: dict[str, Any] = {name: np.asarray(array) for name, array in arrays.items()}
    with atomically(path) as file:
        np.savez(file, **plain)


def read_arrays(path: Path, advice: str) -> dict[str, np.ndarray]:
    """Every array in an .npz file. A damaged one raises `damaged(path, advice)`."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return {
                    name.removesuffix(".npy"): _read_member(archive, name)
                    for name in archive.namelist()
                }
        except _DAMAGE:
            raise damaged(path, advice) from None


def _read_member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read():  # the checksum is tested only at the end
            raise EOFError
    return array


def damaged(path: Path, advice: str) -> ValueError:
    """The error for a file that cannot be used."""
    return ValueError(f"{path} is damaged, or was not written by rlsjax. {advice}")
