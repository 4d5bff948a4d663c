"""Linear algebra that keeps NaN away from a TPU, watches its rounding and has finite slopes."""

from rlsjax._backend.cholesky import backward, cholesky, forward
from rlsjax._backend.eigen import eigh, leading_directions, noise_along, significant, svd
from rlsjax._backend.least_squares import ridge_factors, ridge_solve
from rlsjax._backend.linalg import (
    add_diagonal,
    column_norms,
    default_tol,
    divide,
    epsilon,
    gram,
    implicit,
    inverse_peak,
    root,
    row_norms,
    typical,
)

__all__ = [
    "add_diagonal",
    "backward",
    "cholesky",
    "column_norms",
    "default_tol",
    "divide",
    "eigh",
    "epsilon",
    "forward",
    "gram",
    "implicit",
    "inverse_peak",
    "leading_directions",
    "noise_along",
    "ridge_factors",
    "ridge_solve",
    "root",
    "row_norms",
    "significant",
    "svd",
    "typical",
]
