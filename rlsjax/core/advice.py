"""What a direct call says when its result has not converged."""

import warnings
from typing import Any

from rlsjax.core.arrays import on_host
from rlsjax.core.info import ConvergenceWarning, Info, Status

FLAT = "the samples, or the classes' means, do not differ"


def warn(name: str, status: Status, info: Info, max_iter: Any, degenerate: str) -> None:
    """Name the cause of `status`, and the way out."""
    error, steps = on_host(info.error).max(), on_host(info.n_iter).max()
    precision = "float64, or data" if error.dtype.itemsize < 8 else "data"
    remedy = f"{precision} without large offsets, outliers or mixed units"
    if status == Status.DEGENERATE:
        text = f"is degenerate: {degenerate}"
    elif status == Status.INVALID_ARGUMENT:
        text = "was given the result of a call that failed"
    elif status == Status.NON_FINITE:
        text = (
            f"has no result: in {error.dtype} the problem is singular or overflows. It needs more "
            f"regularisation, or {remedy}"
        )
    elif max_iter is not None and steps >= max_iter:
        text = (
            f"did not converge: it stopped at error {error:.2g}. Raise max_iter or tol; if the "
            f"error no longer falls, the problem needs {remedy}"
        )
    else:
        text = (
            f"did not converge: rounding in {error.dtype} leaves an error of about {error:.2g}, "
            f"because the problem is ill-conditioned. It needs {remedy}"
        )
    warnings.warn(f"rlsjax.{name} {text}.", ConvergenceWarning, stacklevel=3)
