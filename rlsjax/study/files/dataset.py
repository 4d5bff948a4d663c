"""The result of loading, and the limits and label rules that all formats share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_FILE_BYTES = 2**31
MAX_CELLS = 250_000_000  # 2 GB as float64


@dataclass(frozen=True, eq=False)
class Dataset:
    """All the samples of one file or folder.

    Attributes:
        X: Dense float64 array of shape (n, d), samples in rows.
        y: Labels of shape (n,), or None. Whole numbers are integers; text stays text.
        feature_names: The d names as written in the file, or None.
        image_shape: (height, width) such that ``X[i].reshape(image_shape)`` is upright, or None.
        split: The file's own (train, test) row indices, 0-based, or None.
        notes: What was used and what was left out, one sentence each.
        sample_ids: The n ids as written in the file, or the images' paths, or None.
    """

    X: np.ndarray
    y: np.ndarray | None = None
    feature_names: list[str] | None = None
    image_shape: tuple[int, int] | None = None
    split: tuple[np.ndarray, np.ndarray] | None = None
    notes: tuple[str, ...] = ()
    sample_ids: list[str] | None = None


def check_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ValueError(f"{size:,} {unit} exceed the limit of {limit:,}")


def listing(items: Iterable[Any], most: int = 8) -> str:
    """Join distinct items for a message, cutting a long list short."""
    shown = list(dict.fromkeys(map(str, items)))
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


def is_whole(values: np.ndarray) -> np.ndarray:
    """Whether a vector, or each column of a matrix, holds only whole numbers."""
    return np.all((values == np.round(values)) & (np.abs(values) < 2.0**53), axis=0)


def class_like(X: np.ndarray) -> np.ndarray:
    """Mark the columns that could be labels: whole numbers, each seen twice on average."""
    marks = is_whole(X)
    distinct = 1 + (np.diff(np.sort(X[:, marks], axis=0), axis=0) != 0).sum(axis=0)
    marks[marks] = (distinct > 1) & (distinct <= (len(X) + 1) // 2)
    return marks


def as_labels(values: Any) -> np.ndarray:
    """Turn whole numbers into integers, also when spelled as text; "001" stays text."""
    y = np.asarray(values)
    if y.dtype.kind in "OU":
        y = np.char.strip(y.astype(str))
        if not all(re.fullmatch(r"[+-]?(0|[1-9]\d{0,14})(\.\d*(e[+-]\d\d)?)?", v) for v in y):
            return y
    y = y.astype(float)
    return y.astype(np.int64) if is_whole(y) else y
