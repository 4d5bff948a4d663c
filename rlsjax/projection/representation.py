"""Projections that preserve how each sample is coded on the others.

Arguments that a docstring leaves out are as in `fit_embedding`. Unsupervised methods ignore `y`.
"""

import jax.numpy as jnp
from jax import Array

from rlsjax.core.classes import Classes, encode, same_class
from rlsjax.core.entry import entry
from rlsjax.core.info import Info, Labels, Matrix, Scalar, closed_form, exact, merge
from rlsjax.core.linalg import default_tol, divide, eigh, epsilon, gram, root, row_norms
from rlsjax.core.loop import Progress, iterate
from rlsjax.core.scaling import Normalize, centre, inverse_rms
from rlsjax.graphs import Structure
from rlsjax.projection.embedding import (
    Projection,
    component_count,
    embed,
    graph_scatter,
    scatter,
    unless_empty,
)
from rlsjax.projection.frame import make_frame
from rlsjax.solvers.lasso import solve_lasso
from rlsjax.solvers.lrsp import lrsp_graph
from rlsjax.solvers.ridge import Code, ridge_graph, ridge_operator


@entry()
def fit_spp(
    X: Matrix,
    y: Labels = None,
    *,
    n_classes: int | None = None,
    n_components: int | None = None,
    lam: Scalar = 1e-2,
    sum_to_one: bool = False,
    shrinkage: Scalar = 0.3,
    tol: Scalar = None,
    max_iter: Scalar = 20_000,
    n_pca: int | None = None,
    normalize: Normalize = "rows",
) -> Projection:
    """Sparsity preserving projections (Qiao, Chen and Tan 2010): total scatter over that of X − WX.

    Row i of W minimises ‖xᵢ − wX‖² + λ‖w‖₁ with wᵢ = 0.

    Args:
        lam: The penalty λ.
        sum_to_one: Also require Σw = 1, as the paper does; W then ignores a shift of the data.
        tol: The lasso's relative duality gap, as in `lasso_graph`, and the bound on |Σw − 1|.
        max_iter: The lasso's limit on steps per sample. The rest is as in `fit_embedding`.
    """
    frame = make_frame(X, normalize, n_pca)
    k = component_count(n_components, frame)
    if sum_to_one:
        Z = centre(frame.Z)
        W, coding = affine_lasso_graph(Z, lam, tol, max_iter)
    else:
        Z = frame.Z
        W, coding = solve_lasso(Z, Z, lam, tol=tol, max_iter=max_iter, leave_out=True)
    stages = [unless_empty(W, coding)]
    return embed(frame, centre(Z), graph_scatter(Z, W), k, shrinkage, stages)


@entry()
def fit_crp(
    X: Matrix,
    y: Labels = None,
    *,
    n_classes: int | None = None,
    n_components: int | None = None,
    lam: Scalar = 1e-2,
    shrinkage: Scalar = 0.3,
    n_pca: int | None = None,
    normalize: Normalize = "rows",
) -> Projection:
    """Collaborative representation based projections (Yang, Wang and Sun 2015).

    It maximises the total scatter over that of X − WX, where row i of W minimises
    ‖xᵢ − wX‖² + λ‖w‖² with wᵢ = 0. No n × n array exists once n is a few times d.

    Args:
        lam: The penalty λ. The rest is as in `fit_embedding`.
    """
    frame = make_frame(X, normalize, n_pca)
    k = component_count(n_components, frame)
    residual, coding = _ridge_residual(frame.Z, lam)
    # With n ≫ d the residual is accurate but so small that `embed` would take it for rounding.
    gain = jnp.maximum(inverse_rms(residual), 1) if _is_tall(frame.Z) else 1
    model = embed(frame, centre(frame.Z), scatter(gain * residual), k, shrinkage, [coding])
    return model._replace(
        components=gain * model.components, eigenvalues=gain**2 * model.eigenvalues
    )


@entry()
def fit_lrspp(
    X: Matrix,
    y: Labels = None,
    *,
    n_classes: int | None = None,
    n_components: int | None = None,
    lam: Scalar = 10,
    gamma: Scalar = 3,
    structure: Structure = "reconstruction",
    shrinkage: Scalar = 0.3,
    tol: Scalar = 1e-3,
    max_iter: Scalar = 5000,
    n_pca: int | None = None,
    normalize: Normalize = "rows",
) -> Projection:
    """Low-rank sparse preserving projections: total scatter over that of X − VX.

    V is the LRSP graph (Wan, Chen and Zhang 2018) of the centred samples, at a mean squared length
    of 1. Where V rebuilds every sample exactly, as it can for n ≫ d, all directions preserve it and
    the result is PCA's; `structure="laplacian"` still tells them apart.

    Args:
        lam: The weight of the noise, as in `lrsp_graph`.
        gamma: The weight of sparsity.
        tol: The graph's relative duality gap.
        max_iter: The graph's limit on steps. The rest is as in `fit_embedding`.
    """
    frame = make_frame(X, normalize, n_pca)
    k, Z = component_count(n_components, frame), centre(frame.Z)
    graph = lrsp_graph(Z * inverse_rms(Z), lam=lam, gamma=gamma, tol=tol, max_iter=max_iter)
    V = graph.weights
    if structure == "reconstruction":
        # Noise this small is the solver's error, which must not choose the directions.
        rebuilt = row_norms(graph.noise) < jnp.minimum(10 * tol, 0.1)
        compact = scatter(jnp.where(rebuilt[:, None], 0, Z - V @ Z))
    else:
        compact = graph_scatter(Z, V, structure)
    return embed(frame, Z, compact, k, shrinkage, [unless_empty(V, graph.info)])


@entry(min_classes=2)
def fit_srcdp(
    X: Matrix,
    y: Labels = None,
    *,
    n_classes: int | None = None,
    n_components: int | None = None,
    lam: Scalar = 1e-2,
    shrinkage: Scalar = 0.3,
    tol: Scalar = None,
    max_iter: Scalar = 20_000,
    n_pca: int | None = None,
    normalize: Normalize = "rows",
) -> Projection:
    """SRC-steered discriminative projection (Yang and Chu 2010).

    With w the lasso code of x on the other samples, class s leaves the residual x − δ_s(w)X. The
    fit maximises the scatter of the other classes' residuals, averaged over those classes, against
    that of the sample's own. Codes are computed once, before projection.

    Args:
        n_components: By default min(n_classes − 1, d); at most min(n − 1, d).
        lam: The lasso's penalty.
        tol: Its relative duality gap, as in `lasso_graph`.
        max_iter: Its limit on steps per sample. The rest is as in `fit_embedding`.
    """
    frame, classes = make_frame(X, normalize, n_pca), encode(y, n_classes)
    k = component_count(n_components, frame, None if n_components else n_classes)
    Z = frame.Z
    W, coding = solve_lasso(Z, Z, lam, tol=tol, max_iter=max_iter, leave_out=True)
    own = jnp.where(same_class(classes), W, 0)
    between = _rival_factor(Z, W - own, classes)
    return embed(frame, between, graph_scatter(Z, own), k, shrinkage, [unless_empty(W, coding)])


def affine_lasso_graph(Z: Array, lam: Array, tol: Array | None, max_iter: Array) -> Code:
    """The lasso graph of centred rows under Σw = 1, by the method of multipliers.

    A constant feature τ adds (t − τΣw)² to each row's loss. Moving the target t by what is left of
    the constraint is the multiplier step, and every lasso starts from the last.
    """
    n, tol = len(Z), default_tol(tol, Z, 1e-3, 1e-6)
    tau = jnp.maximum(divide(1, inverse_rms(Z)), root(lam))
    D = jnp.column_stack([Z, jnp.full(n, tau)])

    def advance(state: tuple[Array, Code], _: Array) -> tuple[tuple[Array, Code], Progress]:
        target, last = state
        rows = jnp.column_stack([Z, target])
        W, info = solve_lasso(rows, D, lam, "auto", tol, max_iter, last.weights, leave_out=True)
        missing = 1 - W.sum(axis=1)
        progress = Progress(jnp.abs(W).sum(), jnp.abs(missing).max(), halt=~info.converged.all())
        return (target + tau * missing, Code(W, merge(info))), progress

    # The multiplier starts at λ, the slope of the penalty along non-negative weights.
    start = jnp.full(n, tau + divide(lam / 2, tau)), Code(jnp.zeros((n, n), Z.dtype), exact(Z))
    (_, code), info = iterate(advance, start, tol=tol, max_iter=max_iter)
    return Code(code.weights, merge(code.info, info))


def _is_tall(Z: Array) -> bool:
    return len(Z) > 3 * Z.shape[1]


def _ridge_residual(Z: Array, lam: Array) -> tuple[Array, Info]:
    """Z − WZ for the ridge graph W. For tall Z, row i is λ zᵢ(ZᵀZ + λI)⁻¹ / (1 − hᵢ)."""
    if not _is_tall(Z):
        W, info = ridge_graph(Z, lam=lam)
        return Z - W @ Z, info
    left, right, error = ridge_operator(Z, lam)
    slack = 1 - jnp.sum(right**2, axis=0)
    error += epsilon(Z) / jnp.abs(slack).min()
    return lam * (left @ right).T / slack[:, None], closed_form(error)


def _rival_factor(Z: Array, rivals: Array, classes: Classes) -> Array:
    """A factor of the scatter of zᵢ − δ_s(wᵢ)Z, averaged over the classes s that are not i's.

    It is the scatter of each sample's mean residual plus that of its rivals' parts about their
    mean, so the n(c − 1) residuals are never listed.
    """
    count = (jnp.count_nonzero(classes.sizes) - 1).astype(Z.dtype)
    mean_part = rivals @ Z / count
    parts = Z.T @ jnp.where(same_class(classes), gram(rivals.T), 0) @ Z / count
    values, vectors = eigh(parts - gram(mean_part.T))
    noise = 8 * epsilon(Z) * jnp.trace(parts)
    lengths = jnp.where(values > noise, root(values), 0)
    return jnp.vstack([Z - mean_part, (vectors * lengths[None, :]).T])
