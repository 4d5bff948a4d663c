"""MATLAB files: tell samples, labels and a train/test split apart by shape, content and name."""

import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pymatreader
from scipy.sparse import issparse

from .dataset import MAX_CELLS, Dataset, as_labels, check_size, class_like, is_whole, listing
from .images import resized

DATA = re.compile(r"(^|\.)(x|fea|features?|data)$", re.I)
LABELS = re.compile(
    r"lab(el|s?$)|gnd|truth|target|(^|[._])(y|gt|class)($|_|tr|te)|(train|test)y$", re.I
)
INDICES = re.compile(r"idx|index|indices|(^|_|train|test)inds?$|mask|fold|split|^is_?t", re.I)
TRAIN = re.compile(r"train|gallery|(^[xy]?|[._])trn?($|[._xy]|ls|dat|lab)", re.I)
TEST = re.compile(r"test|probe|(^[xy]?|[._])t(e|t|st?)($|[._xy]|ls|dat|lab)", re.I)


def _flatten(struct: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in sorted(struct.items()):
        if name.startswith(("__", "#")):
            continue
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        elif isinstance(value, list) and all(isinstance(v, str | int | float) for v in value):
            yield prefix + name, np.array(value)
        else:
            yield prefix + name, value


def _read(path: Path) -> dict[str, Any]:
    try:
        cells = sum(math.prod(s) for _, s, kind in pymatreader.whosmat(path) if kind != "sparse")
        with warnings.catch_warnings(action="ignore"):  # about objects, which are left out
            content = pymatreader.read_mat(path) if cells <= MAX_CELLS else {}
    except Exception as error:  # a damaged file raises anything from IndexError to zlib.error
        raise ValueError(f"not a readable .mat file ({error})") from error
    check_size(cells, MAX_CELLS, "values")
    return dict(_flatten(content))


def _vector(value: Any) -> np.ndarray | None:
    """Return a variable as one value per sample; a one-hot matrix gives classes from 1."""
    if issparse(value) and (min(value.shape) == 1 or value.nnz == max(value.shape)):
        check_size(math.prod(value.shape), MAX_CELLS, "values")
        value = value.toarray().squeeze()
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufU" or value.size < 2:
        return None
    if value.ndim == 2 and value.dtype.kind != "U":
        tall = value if len(value) > value.shape[1] else value.T
        if ((tall == 1).sum(axis=1) == 1).all() and np.isin(tall, (-1, 0, 1)).all():
            return tall.argmax(axis=1) + 1
    return value if value.ndim == 1 else None


def _could_label(name: str, v: np.ndarray) -> bool:
    if LABELS.search(name) or INDICES.search(name):
        return not INDICES.search(name)
    if v.dtype.kind == "U":  # gene names repeat now and then
        return 1 < len(set(v)) <= (len(v) + 1) // 2
    return 1 < len(np.unique(v)) < len(v) and bool(is_whole(np.nan_to_num(v.astype(float))))


class _Variables:
    """The variables of one file, and the choices among them."""

    def __init__(self, path: Path, samples_in: str | None, look_for_labels: bool) -> None:
        self.all = _read(path)
        self.look_for_labels = look_for_labels
        self.vectors = {k: v for k, a in self.all.items() if (v := _vector(a)) is not None}
        self.matrices = {
            k: a
            for k, a in self.all.items()
            if getattr(a, "ndim", 0) in (2, 3, 4) and a.dtype.kind in "biuf" and min(a.shape) > 1
        }
        self.labels = [k for k, v in self.vectors.items() if look_for_labels and _could_label(k, v)]
        self.ends = {None: (0, -1), "rows": (0,), "columns": (-1,)}[samples_in]

    def error(self, problem: str) -> ValueError:
        shapes = (f"{k} {getattr(v, 'shape', type(v).__name__)}" for k, v in self.all.items())
        return ValueError(f"{problem}. Variables: {listing(shapes, 30) or 'none'}")

    def axes(self, matrix: str, label: str) -> list[int]:
        """The ends of a matrix's shape that match the label count."""
        return [a for a in self.ends if self.matrices[matrix].shape[a] == len(self.vectors[label])]

    def fitting(self, matrix: str) -> list[str]:
        """The possible labels of a matrix; test labels never go with other samples."""
        fits = [k for k in self.labels if self.axes(matrix, k)]
        if TEST.search(matrix):
            return [k for k in fits if TEST.search(k)] or [k for k in fits if not TRAIN.search(k)]
        return [k for k in fits if not TEST.search(k)]

    def choose_data(self) -> list[str]:
        """Name the matrix of samples, or the training and the test matrix."""
        names = [k for k in self.matrices if k not in self.vectors or DATA.search(k)]
        if not names:
            raise self.error("holds no samples: no variable is a numeric matrix or an image stack")
        size = {k: math.prod(self.matrices[k].shape) for k in names}
        floor = max((size[k] for k in names if self.fitting(k)), default=0)
        names = [k for k in names if self.fitting(k) or size[k] > floor or TEST.search(k)]
        usual = [k for k in names if DATA.search(k)]
        test = [k for k in names if TEST.search(k)]
        train = [k for k in names if TRAIN.search(k) and k not in test] or usual
        if len(names) == 1:
            return names
        if len(train) == len(test) == 1 and train != test:
            return train + test
        if len(usual) == 1 and {v for k in names for v in self.fitting(k)} <= {
            *self.fitting(*usual)
        }:
            return usual
        raise self.error(
            f"{listing(names)} could each hold the samples; choose with data_variable= "
            "(and test_variable= for a test set)"
        )

    def choose_labels(self, matrix: str, option: str) -> str | None:
        fits = self.fitting(matrix)
        fits = [k for k in fits if LABELS.search(k)] or fits
        if any(not np.array_equal(self.vectors[k], self.vectors[fits[0]]) for k in fits[1:]):
            raise self.error(f"{listing(fits)} could each label {matrix}; choose with {option}=")
        named = [k for k in self.labels if LABELS.search(k)]
        unread = [k for k, v in self.all.items() if k == "None" or (v is None and LABELS.search(k))]
        if unread and not fits and self.look_for_labels:
            raise self.error("cannot read MATLAB strings or objects; use cellstr, or unlabelled=")
        if not fits and (named or any(len(self.vectors[k]) > 4 for k in self.labels)):
            raise self.error(f"no label count matches {matrix}; give {option}= or unlabelled=")
        return fits[0] if fits else None

    def choose_axis(self, matrices: list[str], labels: list[str]) -> int:
        """Return 0 if samples lie along the first axis and -1 if along the last."""
        axes = list(self.ends)
        for matrix, label in zip(matrices, labels, strict=False):
            axes = [a for a in axes if a in self.axes(matrix, label)]
        shapes = [self.matrices[k].shape for k in matrices]
        axes = [a for a in axes if len({tuple(np.delete(s, a)) for s in shapes}) == 1]
        if not axes:
            raise self.error(f"the shapes of {listing(matrices + labels)} do not fit together")
        shape = shapes[0]
        if len(axes) == 1 or (len(shape) == 2 and not labels):
            return axes[0]
        if len(shape) > 2 and not labels:  # go by the reading that gives plausible images
            sides = {0: shape[1:3], -1: shape[:2]}
            square = [a for a in axes if sides[a][0] == sides[a][1]]
            axes = square or [a for a in axes if max(sides[a]) <= 2 * min(sides[a])]
        if len(axes) != 1:
            raise self.error("samples could lie along the first or the last axis; give samples_in=")
        return axes[0]

    def index_split(self, n: int) -> tuple[list[str], tuple[np.ndarray, np.ndarray] | None]:
        """Find a pair of disjoint train and test vectors: indices from 1 (or 0), or masks."""
        numeric = [k for k, v in self.vectors.items() if v.dtype.kind != "U"]
        names = [k for p in (TRAIN, TEST) for k in numeric if p.search(k) and not LABELS.search(k)]
        if len(names) == 2 and TRAIN.search(names[0]) and TEST.search(names[1]):
            pair = [self.vectors[k].astype(float) for k in names]
            pair = [np.flatnonzero(v) + 1 if len(v) == n else v for v in pair]
            both = np.concatenate(pair)
            base = 0 if 0 in both else 1
            if len(set(both)) == len(both) and np.isin(both - base, np.arange(n)).all():
                return names, (pair[0].astype(int) - base, pair[1].astype(int) - base)
        return [], None


def _ends_in_labels(X: np.ndarray) -> bool:
    """Whether the first or last column holds class codes, and is sorted or unlike the others."""

    def codes(v: np.ndarray) -> bool:
        return bool(class_like(v[:, None])[0] and np.ptp(v) <= len(np.unique(v)))

    common = np.mean([codes(v) for v in X.T[:: 1 + X.shape[1] // 100]]) > 0.5
    return any(codes(v) and (not common or (np.diff(v) >= 0).all()) for v in (X[:, 0], X[:, -1]))


def _samples(name: str, array: Any, axis: int, resize: tuple[int, int] | None) -> np.ndarray:
    """Return a variable as (n, d) or (n, height, width) floats."""
    array = array.toarray() if issparse(array) else array
    if not np.isfinite(array).all():
        at = tuple(np.argwhere(~np.isfinite(array))[0])
        raise ValueError(f"{name}({', '.join(str(i + 1) for i in at)}) is {array[at]}")
    array = np.moveaxis(array, axis, 0)
    if array.ndim == 4:
        if array.shape[3] != 3:
            raise ValueError(f"{name} has four axes but is not a stack of RGB images")
        array = array @ np.array([0.299, 0.587, 0.114])
    if resize:
        if array.ndim == 2:
            raise ValueError(f"resize= needs images, but {name} is a flat matrix")
        array = np.stack([resized(image, resize) for image in array])
    return np.ascontiguousarray(array, dtype=float)


def read_mat(
    path: Path,
    unlabelled: bool,
    samples_in: str | None = None,
    resize: tuple[int, int] | None = None,
    data_variable: str | None = None,
    label_variable: str | None = None,
    test_variable: str | None = None,
    test_label_variable: str | None = None,
    label_column: str | int | None = None,
) -> Dataset:
    file = _Variables(path, samples_in, not unlabelled and label_column is None)
    label_options = {"label_variable": label_variable, "test_label_variable": test_label_variable}
    data_options = {"data_variable": data_variable, "test_variable": test_variable}
    for option, name in (data_options | label_options).items():
        kind, pool = ("vector", file.vectors) if "label" in option else ("matrix", file.matrices)
        if name is not None and name not in pool:
            raise file.error(f"{option}={name!r} is not a {kind} in this file")
    if named := [k for k in label_options.values() if k]:
        if label_column is not None:
            raise ValueError("give label_column= or label_variable=, not both")
        file.labels += [k for k in named if k not in file.labels]
    data = [data_variable] if data_variable else file.choose_data()
    data = [data[0], test_variable] if test_variable else data
    if len(set(data)) < len(data) or (test_label_variable and len(data) == 1):
        raise file.error("a test set needs both data_variable= and test_variable=")
    chosen = [
        name or file.choose_labels(matrix, option)
        for matrix, (option, name) in zip(data, label_options.items(), strict=False)
    ]
    labels = [k for k in chosen if k]
    if 0 < len(labels) < len(data):
        raise file.error("give both label_variable= and test_label_variable=")
    axis = file.choose_axis(data, labels)

    shapes = [file.matrices[k].shape for k in data]
    n = sum(s[axis] for s in shapes)
    check_size(max(sum(map(math.prod, shapes)), n * math.prod(resize or ())), MAX_CELLS, "values")
    parts = [_samples(k, file.matrices[k], axis, resize) for k in data]
    X = (np.concatenate(parts) if parts[1:] else parts[0]).reshape(n, -1)
    image_shape = (parts[0].shape[1], parts[0].shape[2]) if parts[0].ndim == 3 else None
    notes = [f"samples: {listing(data)}, along the {'last' if axis else 'first'} axis"]
    y = None
    if labels:
        y = as_labels(np.concatenate([file.vectors[k] for k in labels]))
        if y.dtype.kind == "f" and not np.isfinite(y).all():
            raise ValueError(f"label {np.isfinite(y).argmin() + 1} of {listing(labels)} is missing")
    elif label_column is not None:
        j = int(label_column) if re.fullmatch(r"-?\d+", str(label_column)) else 0
        if image_shape or not 0 < abs(j) <= X.shape[1]:
            raise ValueError("label_column= must be a position in a flat matrix, such as 1 or -1")
        y, X = as_labels(X[:, j - (j > 0)]), np.delete(X, j - (j > 0), axis=1)
    elif not unlabelled and not image_shape:
        for view in (X,) if samples_in else (X, X.T):
            if _ends_in_labels(view):
                raise file.error(
                    f"the first or last {'feature' if view is X else 'row'} of {data[0]} looks "
                    "like labels; give label_column= (1 or -1) with samples_in=, or unlabelled="
                )
    source = listing(labels) or f"feature {label_column}"
    notes.append("no labels" if y is None else f"labels: {source}")

    k = len(parts[0])
    used, split = ([], (np.arange(k), np.arange(k, n))) if parts[1:] else file.index_split(n)
    if used:
        notes.append(f"split: {listing(used)}")
    text = [k for k, v in file.vectors.items() if v.dtype.kind == "U" and len(v) == X.shape[1] != n]
    text = [k for k in text if k not in labels]
    names = None
    if len(text) == 1:
        names, used = [str(v).rstrip() for v in file.vectors[text[0]]], used + text
        notes.append(f"feature names: {text[0]}")
    if stray := [k for k in file.all if k not in data + labels + used]:
        notes.append(f"variables left out: {listing(stray, 30)}")
    return Dataset(X, y, names, image_shape, split, tuple(notes))
