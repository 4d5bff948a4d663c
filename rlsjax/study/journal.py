"""A run's folder: whose it is, and which steps are already done."""

import hashlib
import importlib.metadata
import json
import os
import platform
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning as EstimatorWarning

from rlsjax.core.info import ConvergenceWarning
from rlsjax.study.files import Dataset
from rlsjax.study.methods import Method
from rlsjax.sweeps.store import write_atomically

Progress: TypeAlias = Callable[[str], None] | None
Step: TypeAlias = tuple[dict[str, Any], Callable[[], dict[str, Any]]]  # what it is; how to do it
OK, FAILED = "ok", "failed: "
_ENVIRONMENT = ("versions", "device")  # a run may outlive these


def digest(*arrays: Any) -> str:
    """The SHA-256 of these arrays' shapes and values."""
    sha = hashlib.sha256()
    for array in map(np.asarray, arrays):
        sha.update(repr(array.shape).encode())
        numeric = array.dtype.kind in "biuf"
        sha.update(array.astype("<f8").tobytes() if numeric else repr(array.tolist()).encode())
    return sha.hexdigest()


def _plain(value: Any) -> Any:
    """What JSON records for a value that it cannot hold; the same in every process."""
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)  # type: ignore[arg-type]
        return value.tolist() if value.size <= 100 else digest(value)
    if isinstance(value, Method):
        grid = {name: list(values) for name, values in value.grid.items()}
        return vars(value) | {"settings": value.defaults, "grid": grid}
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}.{value.__qualname__}"
    return type(value) if hasattr(value, "get_params") else re.sub(r" at 0x\w+", "", repr(value))


def _version(package: str) -> str:
    installed = importlib.metadata.distributions(name=package)
    return next((found.version for found in installed), "source checkout")


def manifest(protocol: str, data: Dataset, settings: dict[str, Any]) -> dict[str, Any]:
    """Everything that decides a run's results."""
    packages = ("rlsjax", "jax", "jaxlib", "numpy", "scikit-learn")
    record = {
        "protocol": protocol,
        "data": {"sha256": digest(data.X, data.y, data.feature_names), "shape": data.X.shape},
        **settings,
        "versions": {name: _version(name) for name in packages}
        | {"python": platform.python_version()},
        "device": jax.devices()[0].device_kind,
        "dtype": jax.dtypes.canonicalize_dtype(float).name,
    }
    return json.loads(json.dumps(record, default=_plain))


def _as_json(record: dict[str, Any]) -> str:
    return json.dumps(record, indent=1) + "\n"


def claim(out: str | os.PathLike[str], record: dict[str, Any]) -> Path:
    """Take an empty folder for this run, or return to the folder that the same run began."""
    folder = Path(out)
    file = folder / "run.json"
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file; the output needs a folder.")
    if file.exists():
        try:
            found = dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError):
            found = {}
        changed = [k for k in record if json.dumps(found.get(k)) != json.dumps(record[k])]
        if other := [k for k in changed if k not in _ENVIRONMENT]:
            raise ValueError(
                f"{folder} holds another run (its {', '.join(other)} differ); choose a new folder."
            )
        now, since = {k: record[k] for k in _ENVIRONMENT}, found.get("resumed_with", [])
        if changed and now not in since:
            text = _as_json(found | {"resumed_with": [*since, now]})
            write_atomically(file, lambda stream: stream.write(text.encode()))
    elif folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise ValueError(f"{folder} already holds other files; choose a new or empty folder.")
    else:
        folder.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as stream:
            stream.write(_as_json(record))
    return folder


def _attempt(work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The result of `work` with a status: a method that cannot fit does not end the comparison."""
    with warnings.catch_warnings(record=True) as caught:
        stalls = (ConvergenceWarning, EstimatorWarning)
        for category in stalls:
            warnings.simplefilter("always", category)
        try:
            result = work()
        except (ValueError, np.linalg.LinAlgError) as error:
            result = {"error": str(error)}
    said = [str(warning.message) for warning in caught if issubclass(warning.category, stalls)]
    status = FAILED + [*said[-1:], result.pop("error")][0] if "error" in result else [*said, OK][0]
    return result | {"status": " ".join(status.split())}


def perform(folder: Path, steps: Sequence[Step], progress: Progress) -> list[dict[str, Any]]:
    """Do the steps that the folder's journal lacks, saving each as it ends; return them all."""
    results = []
    with (folder / "journal.jsonl").open("a+b") as journal:
        journal.seek(0)
        whole, newline, _ = journal.read().rpartition(b"\n")
        journal.truncate(len(whole + newline))  # an interrupt may have cut the last line short
        done = dict(json.loads(line) for line in whole.splitlines())
        if done and progress:
            progress(f"Resuming: {len(done)} of {len(steps)} steps are done.")
        for number, (identity, work) in enumerate(steps, 1):
            key = ", ".join(f"{name} {value}" for name, value in identity.items())
            if key not in done:
                if progress:
                    progress(f"[{number}/{len(steps)}] {key}")
                done[key] = _attempt(work)
                journal.write(json.dumps([key, done[key]], default=_plain).encode() + b"\n")
                journal.flush()
            results.append(identity | done[key])
    return results
