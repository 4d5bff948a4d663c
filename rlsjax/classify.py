"""Classifiers that pick the class whose training samples explain a sample best."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlsjax.core.cholesky import backward, cholesky, forward, stacked
from rlsjax.core.classes import Classes, encode, one_hot, tile_by_class
from rlsjax.core.entry import entry
from rlsjax.core.info import Info, Labels, Matrix, Scalar, Status, closed_form, flag, merge
from rlsjax.core.linalg import add_diagonal, divide, root, row_norms
from rlsjax.core.loop import map_rows
from rlsjax.core.memory import reserve
from rlsjax.core.scaling import Normalize, apply_scaling, centre, fit_scaling, unit_rows
from rlsjax.graphs import block_rows
from rlsjax.projection.kernel_map import Kernel, factor_kernel, fit_kernel, kernel_values
from rlsjax.solvers.lasso import solve_lasso
from rlsjax.solvers.ridge import ridge_operator, ridge_solve


class Classification(NamedTuple):
    """Predicted `labels` (n,), `residuals` (n, c) and `info`.

    Columns follow the sorted training labels, and the least residual wins. A class without
    training samples has the largest float.
    """

    labels: Array
    residuals: Array
    info: Info


class Concentration(NamedTuple):
    """Predicted `labels` (n,), each sample's `concentration` (n,) in [0, 1], and `info`."""

    labels: Array
    concentration: Array
    info: Info


@entry()
def src_classify(
    X: Matrix,
    X_train: Matrix,
    y_train: Labels,
    *,
    n_classes: int | None = None,
    lam: Scalar = 1e-2,
    tol: Scalar = None,
    max_iter: Scalar = 20_000,
) -> Classification:
    """Sparse representation classification (Wright et al. 2009).

    With all rows scaled to unit length, w minimises ‖x − wD‖² + λ‖w‖₁ on the training samples D.
    The residual of class c is ‖x − δ_c(w)D‖, where δ_c keeps that class's entries.

    Args:
        X: (n, d) samples to classify.
        X_train: (m, d) training samples.
        y_train: (m,) their integer labels.
        n_classes: How many labels there are; static. A direct call may leave it out.
        lam: The penalty λ. From 2 upwards every code is zero.
        tol: The lasso's relative duality gap, as in `lasso_code`.
        max_iter: The lasso's limit on steps per sample.
    """
    classes = encode(y_train, n_classes)
    residuals, _, info = _sparse_evidence(X, X_train, classes, lam, tol, max_iter)
    return _decide(residuals, classes, info)


@entry()
def src_concentration(
    X: Matrix,
    X_train: Matrix,
    y_train: Labels,
    *,
    n_classes: int | None = None,
    lam: Scalar = 1e-2,
    tol: Scalar = None,
    max_iter: Scalar = 20_000,
) -> Concentration:
    """SRC's labels with the sparsity concentration index, for rejecting unknown classes.

    The index is (c · max_c ‖δ_c(w)‖₁ / ‖w‖₁ − 1) / (c − 1): 1 if the code lies in one class, and 0
    if it is spread evenly or is zero (Wright et al. 2009). Arguments are as in `src_classify`.
    """
    classes = encode(y_train, n_classes)
    residuals, mass, info = _sparse_evidence(X, X_train, classes, lam, tol, max_iter)
    share = divide(mass.max(axis=1), mass.sum(axis=1))
    c = jnp.count_nonzero(classes.sizes).astype(X.dtype)
    index = jnp.where(c > 1, divide(c * share - 1, c - 1), share)
    return Concentration(_decide(residuals, classes, info).labels, jnp.clip(index, 0, 1), info)


@entry()
def crc_classify(
    X: Matrix,
    X_train: Matrix,
    y_train: Labels,
    *,
    n_classes: int | None = None,
    lam: Scalar = 1e-3,
    rule: Literal["ratio", "residual"] = "ratio",
) -> Classification:
    """Collaborative representation classification (Zhang, Yang and Feng 2011).

    With all rows scaled to unit length, w minimises ‖x − wD‖² + λ‖w‖² on the training samples D.
    Memory is linear in both numbers of samples.

    Args:
        X: (n, d) samples to classify.
        X_train: (m, d) training samples.
        y_train: (m,) their integer labels.
        n_classes: How many labels there are; static. A direct call may leave it out.
        lam: The penalty λ.
        rule: "residual" scores class c by ‖x − δ_c(w)D‖, where δ_c keeps that class's entries.
            "ratio" divides this by ‖δ_c(w)‖, and gives the largest float where that is zero.
    """
    _reserve(X, X_train, n_classes)
    classes, D = encode(y_train, n_classes), unit_rows(X_train)
    left, right, error = ridge_operator(D, lam)
    atoms = _group(D, classes)

    def score(rows: Array) -> tuple[Array, Array]:
        W = (rows @ left) @ right
        residuals = _class_residuals(rows, W, atoms, classes)
        if rule == "ratio":
            lengths = root(_class_sums(W * W, classes))
            residuals = jnp.where(lengths > 0, divide(residuals, lengths), _largest(W))
        return residuals, W.any(axis=1)

    residuals, coded = map_rows(score, unit_rows(X), block=_residual_block(atoms))
    return _decide(residuals, classes, _unless_silent(X, coded, closed_form(error)))


@entry()
def ridge_classify(
    X: Matrix,
    X_train: Matrix,
    y_train: Labels,
    *,
    n_classes: int | None = None,
    lam: Scalar = 1e-2,
    normalize: Normalize = "rows",
) -> Classification:
    """Ridge regression onto class indicators Y: min ‖DW + b − Y‖² + λ‖W‖², with b free.

    The residual of class c is 1 − (xW + b)_c: how far its prediction falls short of membership.

    Args:
        X: (n, d) samples to classify.
        X_train: (m, d) training samples, D once scaled.
        y_train: (m,) their integer labels.
        n_classes: How many labels there are; static. A direct call may leave it out.
        lam: The penalty λ.
        normalize: How samples are scaled, as in `fit_embedding`.
    """
    _reserve(X, X_train, n_classes)
    classes = encode(y_train, n_classes)
    rows, mean, scaling = fit_scaling(X_train, normalize)
    Y = one_hot(classes, X)
    W, error = ridge_solve(centre(rows), centre(Y), lam, by_samples=len(rows) <= rows.shape[1])
    predicted = (apply_scaling(scaling, X) - mean[None, :]) @ W + Y.mean(axis=0, keepdims=True)
    return _decide(-predicted, classes, closed_form(error), offset=1)


@entry()
def kernel_ridge_classify(
    X: Matrix,
    X_train: Matrix,
    y_train: Labels,
    *,
    n_classes: int | None = None,
    lam: Scalar = 1e-2,
    kernel: Kernel = "rbf",
    width: Scalar = 1,
    degree: int = 2,
    normalize: Normalize = "rows",
) -> Classification:
    """Kernel ridge regression onto class indicators Y, without an intercept.

    The prediction is k(x, D)(K + λI)⁻¹Y, and the residual of class c is 1 minus its entry c.
    `kernel`, `width` and `degree` are as in `fit_kernel_pca`; the rest as in `ridge_classify`.
    """
    _reserve(X, X_train, n_classes)
    classes = encode(y_train, n_classes)
    K, fitted = fit_kernel(X_train, kernel, width, degree, normalize)
    L, error = cholesky(add_diagonal(K, lam), lambda: stacked(factor_kernel(K)[0], lam))
    A = backward(L, forward(L, one_hot(classes, X)))
    predicted = map_rows(lambda rows: kernel_values(fitted, rows) @ A, X, block=block_rows(len(K)))
    return _decide(-predicted, classes, closed_form(error), offset=1)


def _sparse_evidence(
    X: Array, X_train: Array, classes: Classes, lam: Array, tol: Array | None, max_iter: Array
) -> tuple[Array, Array, Info]:
    """Each class's residual and l1 mass in the lasso codes, both (n, c), and the report."""
    _reserve(X, X_train, len(classes.sizes))
    D = unit_rows(X_train)
    atoms = _group(D, classes)

    def score(rows: Array) -> tuple[Array, Array, Info]:
        W, info = solve_lasso(rows, D, lam, tol=tol, max_iter=max_iter)
        residuals = map_rows(
            lambda x, w: _class_residuals(x, w, atoms, classes),
            *(rows, W),
            block=_residual_block(atoms),
        )
        return residuals, _class_sums(jnp.abs(W), classes), info

    residuals, mass, info = map_rows(score, unit_rows(X), block=max(1, 2**23 // len(D)))
    return residuals, mass, _unless_silent(X, mass, merge(info))


def _group(rows: Array, classes: Classes) -> Array:
    """Rows in tiles of one class each."""
    return tile_by_class(classes.index, len(classes.sizes)).pack(rows)


def _class_residuals(X: Array, W: Array, atoms: Array, classes: Classes) -> Array:
    """‖x − δ_c(w)D‖ for each row and class, from D's tiles `atoms`."""
    c = len(classes.sizes)
    tiles = tile_by_class(classes.index, c)
    parts = jnp.einsum("tsn,tsd->tnd", tiles.pack(W.T), atoms)
    return row_norms(X[None] - jax.ops.segment_sum(parts, tiles.owner, c)).T


def _residual_block(atoms: Array) -> int:
    """How many rows `_class_residuals` should get at a time."""
    tiles, size, d = atoms.shape
    return block_rows(4 * tiles * max(size, d))


def _class_sums(A: Array, classes: Classes) -> Array:
    """Sum the columns of each class: (n, m) → (n, c)."""
    return jax.ops.segment_sum(A.T, classes.index, len(classes.sizes)).T


def _decide(scores: Array, classes: Classes, info: Info, offset: float = 0) -> Classification:
    """The least score wins. `offset` comes after the choice, where it cannot round scores away."""
    scores = jnp.where(classes.sizes[None, :] > 0, scores, _largest(scores))
    return Classification(classes.labels[jnp.argmin(scores, axis=1)], scores + offset, info)


def _unless_silent(X: Array, codes: Array, info: Info) -> Info:
    """Degenerate if there was something to code and every code is zero."""
    return flag(info, X.any() & ~codes.any(), Status.DEGENERATE)


def _largest(like: Array) -> Array:
    return jnp.asarray(jnp.finfo(like.dtype).max, like.dtype)


def _reserve(X: Array, X_train: Array, n_classes: int | None) -> None:
    (n, d), m = X.shape, len(X_train)
    count = 2 * n * d + 6 * m * d + 3 * min(m, d) ** 2 + 3 * n * (n_classes or 1)
    job = f"Classifying {n:,} samples by {m:,} of {d:,} features"
    reserve(count, X.dtype, job, "classify in batches, or use fewer training samples or features")
