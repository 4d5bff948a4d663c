"""Projections that preserve how each sample is coded on the others.

Arguments that a docstring leaves out are as in `fit_embedding`. Unsupervised methods ignore `y`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from rlsjax.blocks.advice import FLAT
from rlsjax.blocks.classes import Classes, encode, same_class
from rlsjax.blocks.embedding import Projection, component_count, embed, unless_empty
from rlsjax.blocks.entry import entry
from rlsjax.blocks.frame import Frame, make_frame
from rlsjax.blocks.graphs import Structure
from rlsjax.blocks.info import Code, Info, exact, merge, supported
from rlsjax.blocks.linalg import column_norms, default_tol, divide, epsilon, gram, root, row_norms
from rlsjax.blocks.loop import Progress, iterate
from rlsjax.blocks.roles import ClassCount, Count, Labels, NonNegative, Samples, StepLimit
from rlsjax.blocks.scaling import Normalize, inverse_rms
from rlsjax.blocks.scatters import graph_scatter, psd_factor, scatter
from rlsjax.solvers.lasso import sensitivity, solve_lasso
from rlsjax.solvers.leave_one_out import graph_residual
from rlsjax.solvers.lrsp import lrsp_graph

_NO_CODE = f"every code is zero, so lower lam; or {FLAT}"


class _Coded(NamedTuple):
    """A lasso graph, and the samples and atoms that the lasso was given."""

    weights: Array
    info: Info
    rows: Array
    atoms: Array


@entry(defers=True, degenerate=_NO_CODE)
def fit_spp(
    X: Samples,
    y: Labels = None,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    lam: NonNegative = 1e-2,
    sum_to_one: bool = False,
    shrinkage: NonNegative = 0.3,
    tol: NonNegative = None,
    max_iter: StepLimit = 20_000,
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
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
    frame = frame._replace(Z=frame.centred) if sum_to_one else frame
    solve = affine_lasso_graph if sum_to_one else _lasso_graph

    def project(W: Array) -> Projection:
        return embed(frame, frame.centred, graph_scatter(frame, W), k, shrinkage)

    return _on_lasso_graph(frame, solve(frame.Z, lam, tol, max_iter), lam, project)


@entry(defers=True)
def fit_crp(
    X: Samples,
    y: Labels = None,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    lam: NonNegative = 1e-2,
    shrinkage: NonNegative = 0.3,
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
) -> Projection:
    """Collaborative representation based projections (Yang, Wang and Sun 2015).

    It maximises the total scatter over that of X − WX, where row i of W minimises
    ‖xᵢ − wX‖² + λ‖w‖² with wᵢ = 0. No n × n array exists once n is a few times d.

    Args:
        lam: The penalty λ. The rest is as in `fit_embedding`.
    """
    frame = make_frame(X, normalize, n_pca)
    k = component_count(n_components, frame)
    residual, coding = graph_residual(frame.Z, lam)
    # With n ≫ d the residual is tiny, but it comes from no subtraction, so its rounding is too.
    compact = scatter(residual, epsilon(X) * column_norms(residual))
    return embed(frame, frame.centred, compact, k, shrinkage, [coding])


@entry(defers=True, degenerate=f"its graph has no edge, so raise lam or lower gamma; or {FLAT}")
def fit_lrspp(
    X: Samples,
    y: Labels = None,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    lam: NonNegative = 10,
    gamma: NonNegative = 3,
    structure: Structure = "reconstruction",
    shrinkage: NonNegative = 0.3,
    tol: NonNegative = 1e-3,
    max_iter: StepLimit = 5000,
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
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
    k, Z = component_count(n_components, frame), frame.centred
    graph = lrsp_graph(Z * inverse_rms(Z), lam=lam, gamma=gamma, tol=tol, max_iter=max_iter)
    V = graph.weights
    if structure == "reconstruction":
        # Noise this small is the solver's error, which must not choose the directions.
        rebuilt = row_norms(graph.noise) < jnp.minimum(10 * tol, 0.1)
        compact = scatter(jnp.where(rebuilt[:, None], 0, Z - V @ Z))
    else:
        compact = graph_scatter(frame, V, structure)
    return _on_graph(embed(frame, Z, compact, k, shrinkage), V, graph.info)


@entry(min_classes=2, defers=True, degenerate=_NO_CODE)
def fit_srcdp(
    X: Samples,
    y: Labels = None,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    lam: NonNegative = 1e-2,
    shrinkage: NonNegative = 0.3,
    tol: NonNegative = None,
    max_iter: StepLimit = 20_000,
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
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

    def project(W: Array) -> Projection:
        own = jnp.where(same_class(classes), W, 0)
        between = _rival_factor(frame.Z, W - own, classes)
        return embed(frame, between, graph_scatter(frame, own), k, shrinkage)

    return _on_lasso_graph(frame, _lasso_graph(frame.Z, lam, tol, max_iter), lam, project)


def _on_lasso_graph(
    frame: Frame, coded: _Coded, lam: Array, project: Callable[[Array], Projection]
) -> Projection:
    """`project` of the graph, which has not converged if codes as good give another projection."""
    W, coding, rows, atoms = coded
    model = project(W)

    def change(penalties: Array) -> Array:
        pair = model, project(solve_lasso(rows, atoms, penalties, leave_out=True).weights)
        scores = [frame.centred @ frame.from_features(m.components).T for m in pair]
        a, b = (gram(Z * root(m.eigenvalues)[None, :]) for Z, m in zip(scores, pair, strict=True))
        return 2 * divide(jnp.linalg.norm(a - b), jnp.linalg.norm(a))

    doubt = sensitivity(rows, atoms, W, lam, change)
    return _on_graph(model, W, coding, doubt)


def _on_graph(model: Projection, W: Array, coding: Info, *others: Info) -> Projection:
    """The model with the report of a fit whose `tol` is that of its graph W."""
    return model._replace(info=supported(unless_empty(W, coding), model.info, *others))


def _lasso_graph(Z: Array, lam: Array, tol: Array | None, max_iter: Array) -> _Coded:
    W, info = solve_lasso(Z, Z, lam, tol=tol, max_iter=max_iter, leave_out=True)
    return _Coded(W, info, Z, Z)


def affine_lasso_graph(Z: Array, lam: Array, tol: Array | None, max_iter: Array) -> _Coded:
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
    (target, (W, coding)), info = iterate(advance, start, tol=tol, max_iter=max_iter)
    rows = jnp.column_stack([Z, target - tau * (1 - W.sum(axis=1))])  # as they were last coded
    return _Coded(W, merge(coding, info), rows, D)


def _rival_factor(Z: Array, rivals: Array, classes: Classes) -> Array:
    """A factor of the scatter of zᵢ − δ_s(wᵢ)Z, averaged over the classes s that are not i's.

    It is the scatter of each sample's mean residual plus that of its rivals' parts about their
    mean, so the n(c − 1) residuals are never listed.
    """
    count = (jnp.count_nonzero(classes.sizes) - 1).astype(Z.dtype)
    # In an orthonormal basis of Z's columns, no offset or large unit can swamp the difference.
    Q, R = jnp.linalg.qr(Z)
    mean_part = rivals @ Q / count
    parts = Q.T @ jnp.where(same_class(classes), gram(rivals.T), 0) @ Q / count
    about_mean = jnp.where(count > 1, psd_factor(parts - gram(mean_part.T)), 0)
    return jnp.vstack([Z - rivals @ Z / count, about_mean @ R])
