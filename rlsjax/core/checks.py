"""The input rules. An argument's name decides its rule, so a name means one thing everywhere."""

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlsjax.core.arrays import on_host
from rlsjax.core.memory import reserve

MATRICES = ("X", "X_train", "dictionary", "Y", "graph", "init")
LABELS = {"y": "X", "y_train": "X_train", "labels": "y"}  # each with what it must match in length

# Traced settings: a test that works on NumPy and JAX values alike, and the same in words.
_NON_NEGATIVE = (lambda v: (v >= 0) & (v < math.inf), "finite and at least 0")
_POSITIVE = (lambda v: (v > 0) & (v < math.inf), "finite and above 0")
SETTINGS: dict[str, tuple[Callable[[Any], Any], str]] = {
    **dict.fromkeys(("lam", "lams", "gamma", "alpha", "beta", "rho"), _NON_NEGATIVE),
    **dict.fromkeys(("shrinkage", "tol", "max_iter"), _NON_NEGATIVE),
    "width": _POSITIVE,
    "n_features": _POSITIVE,
    "p": (lambda v: (v > 0) & (v <= 2), "in (0, 2]"),
    "fisher": (lambda v: (v >= 0) & (v <= 1), "in [0, 1]"),
    "fraction": (lambda v: (v > 0) & (v <= 1), "in (0, 1]"),
}

# Static counts. Static choices are the arguments annotated with `Literal` or `bool`.
COUNTS = (
    *("n_classes", "n_clusters", "n_components", "n_pca", "n_neighbors", "n_pairs"),
    *("n_landmarks", "n_init", "n_folds", "degree", "n_subsamples", "n_samples"),
)


def is_traced(value: Any) -> bool:
    """Whether any array in `value` is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def is_direct(arguments: Any) -> bool:
    """Whether this is a direct call: no argument is traced, and neither is the caller."""
    # Under `jit` even an operation on constants gives a tracer.
    return not is_traced((arguments, jax.lax.neg(np.int32(0))))


def as_matrix(name: str, value: Any) -> Any:
    """A dense, real, non-empty 2-D array, still in its own dtype and on its own device."""
    if hasattr(value, "toarray"):
        job = f"{name}, {value.shape[0]:,} × {value.shape[-1]:,} when made dense,"
        reserve(3 * math.prod(value.shape), np.float32, job, "select rows or columns first")
        value = value.toarray()
    if not isinstance(value, jax.Array):
        value = np.ma.filled(value.astype(float), np.nan) if np.ma.isMA(value) else value
        value = np.asarray(value)
        if value.dtype.kind in "OSU":
            try:
                value = value.astype(float)
            except (TypeError, ValueError) as error:
                raise ValueError(f"{name} must hold numbers only: {error}.") from None
    if value.dtype.kind in "cmM":
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}.")
    if value.ndim != 2 or 0 in value.shape:
        raise ValueError(
            f"{name} must be a non-empty 2-D array with samples in rows; its shape is "
            f"{value.shape}. One sample is {name}[None, :] and one column is {name}[:, None]."
        )
    return value


def float_dtype(arrays: list[Any]) -> np.dtype:
    """The widest float among `arrays`, at least float32; JAX's default if there is none."""
    floats = [array.dtype for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)]
    if not floats:
        return jax.dtypes.canonicalize_dtype(float)
    wide = max(dtype.itemsize for dtype in floats) > 4
    return jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)


def as_labels(name: str, value: Any) -> Any:
    """A flat numeric array. Host labels that JAX's integer type would corrupt are refused."""
    if not isinstance(value, jax.Array):
        value = np.asarray(value)
        if value.dtype.kind not in "biuf":
            raise ValueError(
                f"{name} must hold integers, not {value.dtype}. Encode text labels with "
                "np.unique(y, return_inverse=True), or use the estimators in rlsjax.sklearn."
            )
        integer = jax.dtypes.canonicalize_dtype(int)
        if value.dtype.kind != "f" or np.all(np.isfinite(value) & (value == np.round(value))):
            if value.size and max(int(value.max()), -int(value.min())) > np.iinfo(integer).max:
                raise ValueError(f"{name} holds labels too large for {integer}: renumber them.")
            value = value.astype(integer)
    if value.size == 0 or value.size != max(value.shape, default=0) or value.ndim > 2:
        raise ValueError(f"{name} must hold one label per sample; its shape is {value.shape}.")
    return value.reshape(-1)


def as_setting(name: str, value: Any, dtype: np.dtype) -> Any:
    """A setting in the data's dtype, so that it can neither promote the data nor retrace."""
    xp: Any = jnp if is_traced(value) or isinstance(value, jax.Array) else np
    value = xp.asarray(value)
    if value.dtype.kind not in "biufV" or value.ndim != (name == "lams") or value.size == 0:
        wanted = "a 1-D array of numbers" if name == "lams" else "one number (vmap or sweep many)"
        raise ValueError(f"{name} must be {wanted}; got {value.dtype} of shape {value.shape}.")
    return value.astype(dtype)


def as_count(name: str, value: Any) -> int:
    """A static positive integer."""
    if is_traced(value):
        raise ValueError(f"{name} sets a shape, so it cannot be traced or swept: make it static.")
    if not hasattr(value, "__index__") or operator.index(value) < 1:
        raise ValueError(f"{name} must be a whole number of at least 1; got {value!r}.")
    return operator.index(value)


def at_most(name: str, value: int, limit: int, reason: str) -> None:
    """Refuse a count that the data cannot support."""
    if value > limit:
        raise ValueError(f"{name}={value} is too large: {reason} allow at most {limit}.")


def check_shape(name: str, array: Array, shape: tuple[int, ...]) -> None:
    """Refuse an array whose shape is not the one its role requires."""
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but this data needs {shape}.")


def check_agreement(args: dict[str, Any]) -> None:
    """Refuse arrays that disagree on the number of samples or features."""
    pairs = [(name, other, 0) for name, other in {**LABELS, "Y": "X"}.items()]
    for name, other, axis in [*pairs, ("dictionary", "X", 1), ("X_train", "X", 1)]:
        a, b = args.get(name), args.get(other)
        if a is not None and b is not None and a.shape[axis] != b.shape[axis]:
            raise ValueError(
                f"{name} has shape {a.shape} and {other} has shape {b.shape}: they must agree on "
                f"the number of {('samples', 'features')[axis]}. Samples go in rows; "
                "is one transposed?"
            )


def keeps_labels_apart(labels: Any) -> Any:
    """For each label, whether it is small enough to have reached us, and to leave, unchanged."""
    integer = jax.dtypes.canonicalize_dtype(int)
    if jnp.issubdtype(labels.dtype, jnp.floating):
        limit = min(2.0 ** (jnp.finfo(labels.dtype).nmant + 1), 2.0 ** (8 * integer.itemsize - 1))
        return ~(abs(labels) >= limit)
    return (labels.astype(integer) < 0) == (labels < 0)


def count_distinct(labels: Array) -> Array:
    """The number of different labels."""
    return 1 + jnp.count_nonzero(jnp.diff(jnp.sort(labels)))


def raise_on_bad_values(args: dict[str, Any]) -> None:
    """For direct calls: name the first non-finite entry, fractional label or bad setting."""
    for name, value in args.items():
        if value is None:
            continue
        if name in MATRICES:
            xp: Any = jnp if isinstance(value, jax.Array) else np
            if not xp.isfinite(value).all():
                row, column = np.argwhere(~np.isfinite(on_host(value)))[0]
                raise ValueError(
                    f"{name} holds NaN or infinity (as {value.dtype}), first at row {row}, column "
                    f"{column}, counting from 0. Remove or impute such entries."
                )
        elif name in LABELS and value.dtype.kind in "fuV":
            labels = on_host(value)
            if labels.dtype.kind == "f":
                bad = np.flatnonzero(~np.isfinite(labels) | (labels != np.round(labels)))
                if bad.size:
                    raise ValueError(
                        f"{name} must hold whole numbers; row {bad[0]} is {labels[bad[0]]}."
                    )
            if isinstance(value, jax.Array) and not keeps_labels_apart(labels).all():
                raise ValueError(f"{name} holds labels too large for {value.dtype}: renumber them.")
        elif name in SETTINGS and not SETTINGS[name][0](value).all():
            raise ValueError(f"{name} must be {SETTINGS[name][1]}; got {value}.")
