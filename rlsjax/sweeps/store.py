"""The directory in which a sweep keeps its finished points. docs/sweeps.md gives the format."""

import hashlib
import json
import math
import os
import uuid
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from rlsjax.sweeps.devices import host_blocks

FORMAT, VERSION = "rlsjax-sweep", 1
MANIFEST, CHUNKS = "sweep.json", "chunk-*.npz"


class Stored(NamedTuple):
    """The contents of a sweep's directory.

    Attributes:
        axes: The grid's names, in order.
        done: For each grid point, whether it is stored.
        outputs: Each leaf of the result by its path, such as "info/status", with the grid's axes
            first. Points that are not done hold NaN, or zero in integer and boolean leaves.
    """

    axes: tuple[str, ...]
    done: np.ndarray
    outputs: dict[str, np.ndarray]


def read_sweep(directory: str | os.PathLike[str]) -> Stored:
    """Read a finished or unfinished sweep, without its function or its data."""
    manifest = _read_manifest(Path(directory))
    shape = tuple(axis["length"] for axis in manifest["axes"])
    done, outputs = blank(manifest)
    _read_chunks(Path(directory), done, outputs)
    named = {
        spec["path"]: output.reshape(shape + output.shape[1:])
        for spec, output in zip(manifest["outputs"], outputs, strict=True)
    }
    return Stored(tuple(axis["name"] for axis in manifest["axes"]), done.reshape(shape), named)


def digest(values: Sequence[Any]) -> str:
    """SHA-256 of texts, and of arrays' dtypes, shapes and little-endian row-major bytes."""
    state = hashlib.sha256()
    for value in values:
        if isinstance(value, str):
            state.update(f"{value}\n".encode())
        else:
            state.update(f"{value.dtype.name} {list(value.shape)}\n".encode())
            for block in host_blocks(value):
                little = np.ascontiguousarray(block, block.dtype.newbyteorder("<"))
                state.update(little.reshape(-1).view(np.uint8).data)
    return state.hexdigest()


def blank(manifest: dict[str, Any]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The mask of finished points and the outputs, one row a point, with nothing done."""
    total = math.prod(axis["length"] for axis in manifest["axes"])
    outputs = []
    for spec in manifest["outputs"]:
        dtype = np.dtype(spec["dtype"])
        fill = np.nan if jnp.issubdtype(dtype, jnp.inexact) else 0
        outputs.append(np.full((total, *spec["shape"]), fill, dtype))
    return np.zeros(total, bool), outputs


def open_run(
    directory: Path, manifest: dict[str, Any], done: np.ndarray, outputs: list[np.ndarray]
) -> None:
    """Claim a new directory, or fill `done` and `outputs` from one that holds the same run."""
    directory.mkdir(parents=True, exist_ok=True)
    if not (directory / MANIFEST).exists() and not any(directory.glob(CHUNKS)):
        text = json.dumps({"format": FORMAT, "version": VERSION, **manifest}, indent=1)
        write_atomically(directory / MANIFEST, lambda file: file.write(text.encode()))
        return
    stored = _read_manifest(directory)
    parts = {
        "axes": "its grid differs",
        "data": "its data differs",
        "outputs": "its outputs differ in structure, shape or dtype",
        "closure": "its function closed over other arrays",
    }
    for part, reason in parts.items():
        if stored[part] != manifest[part]:
            raise another_run(directory, reason)
    _read_chunks(directory, done, outputs)


def another_run(directory: Path, reason: str) -> ValueError:
    """The refusal to mix two runs."""
    return ValueError(
        f"{directory} holds another sweep: {reason}. Nothing in it was changed, and read_sweep "
        "still reads it. Use a new directory for this sweep."
    )


def write_chunk(directory: Path, points: np.ndarray, outputs: Sequence[np.ndarray]) -> None:
    """Store the outputs at these points, none of which is stored yet."""
    arrays: dict[str, Any] = {f"output_{i}": output for i, output in enumerate(outputs)}
    path = directory / f"chunk-{points.min():012d}.npz"
    write_atomically(path, lambda file: np.savez(file, points=points, **arrays))


def write_atomically(path: Path, write: Callable[[IO[bytes]], Any]) -> None:
    """Give `path` what `write` writes, or leave it as it was."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _read_manifest(directory: Path) -> dict[str, Any]:
    path = directory / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise ValueError(f"{directory} holds no readable {MANIFEST}: {error}") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ValueError(f"{path} was not written by rlsjax.sweep. Use another directory.")
    if manifest.get("version") != VERSION:
        raise ValueError(
            f"{path} has format version {manifest.get('version')}; this rlsjax reads version "
            f"{VERSION}. Upgrade it, or use another directory."
        )
    if missing := sorted({"axes", "data", "closure", "outputs"} - set(manifest)):
        raise ValueError(f"{path} is damaged: it lacks {missing}.")
    return manifest


def _read_chunks(directory: Path, done: np.ndarray, outputs: list[np.ndarray]) -> None:
    for path in sorted(directory.glob(CHUNKS)):
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as chunk:
                points = chunk["points"]
                for i, output in enumerate(outputs):
                    values = chunk[f"output_{i}"]
                    if values.dtype.kind == "V":  # .npy has no name for bfloat16
                        values = values.view(output.dtype)
                    output[points] = values.reshape(len(points), *output.shape[1:])
                done[points] = True
        except (zipfile.BadZipFile, EOFError, KeyError, IndexError, ValueError) as error:
            raise ValueError(
                f"{path} is damaged ({error}). Delete it, and its points are computed again."
            ) from None
