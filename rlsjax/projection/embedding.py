"""RLSGE: the Rayleigh quotient of two scatter matrices, which every projection here maximises."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from rlsjax.core.checks import at_most, check_shape
from rlsjax.core.cholesky import stacked, whitener
from rlsjax.core.classes import Classes, class_means, encode
from rlsjax.core.entry import entry
from rlsjax.core.info import Info, Labels, Matrix, Scalar, Status, closed_form, flag, merge
from rlsjax.core.linalg import (
    add_diagonal,
    epsilon,
    gram,
    leading_directions,
    no_derivative_if,
    root,
)
from rlsjax.core.loop import when
from rlsjax.core.scaling import Normalize, Scaling, apply_scaling, centre, varies
from rlsjax.graphs import Structure, structure_matrix
from rlsjax.projection.frame import Frame, make_frame
from rlsjax.projection.kernel_map import KernelMap, kernel_features


class Projection(NamedTuple):
    """A fitted projection, for `transform`.

    Attributes:
        components: (k, d) directions, best first. Those beyond the data's rank are zero.
        mean: (d,) the mean of the scaled training samples.
        eigenvalues: (k,) the quotient along each direction.
        info: The worst report among the fit's stages.
        scaling: How samples are scaled before `mean` is subtracted.
        kernel: For kernel methods, the map applied first; d then counts its features.
    """

    components: Array
    mean: Array
    eigenvalues: Array
    info: Info
    scaling: Scaling
    kernel: KernelMap | None = None


class Scatter(NamedTuple):
    """A scatter `matrix` FᵀF, and a way to get the factor F should the matrix prove too coarse."""

    matrix: Array
    factor: Callable[[], Array]


def scatter(factor: Array) -> Scatter:
    """The scatter of these rows."""
    return Scatter(gram(factor.T), lambda: factor)


def between_factor(Z: Array, classes: Classes) -> Array:
    """√n_c (m_c − m) for each class: a factor of the between-class scatter."""
    sizes = classes.sizes.astype(Z.dtype)[:, None]
    means = class_means(Z - Z.mean(axis=0, keepdims=True), classes)
    means -= sizes.T @ means / len(Z)  # what a large offset left behind
    return jnp.where(varies(Z)[None, :], jnp.sqrt(sizes) * means, 0)


def within_factor(Z: Array, classes: Classes) -> Array:
    """Each sample minus its class mean: a factor of the within-class scatter."""
    Z = centre(Z)
    return Z - class_means(Z, classes)[classes.index]


def component_count(asked: int | None, frame: Frame, n_classes: int | None = None) -> int:
    """`n_components`, by default as many as the data allows; with classes, fewer than those."""
    n, r = frame.Z.shape
    features = len(frame.mean) if frame.basis is None else r
    limit, reason = min(n - 1, r), f"{n} samples of {features} feature(s)"
    if n_classes is not None:
        limit, reason = max(1, min(n_classes - 1, r)), f"{n_classes} classes in {reason}"
    at_most("n_components", asked or limit, limit, reason)
    return asked or limit


def embed(
    frame: Frame,
    spread: Array,
    compact: Scatter,
    k: int,
    shrinkage: Array,
    stages: Sequence[Info] = (),
) -> Projection:
    """The top k solutions of S_spread p = η (S + shrinkage · tr S / r · I) p.

    Args:
        frame: The r coordinates that both scatters are in.
        spread: A factor of S_spread, the scatter to maximise.
        compact: S, the scatter to minimise.
        k: How many directions.
        shrinkage: At 0 the problem is solved on the range of S.
        stages: Reports of the stages that built the scatters.
    """
    n, r = frame.Z.shape
    floor = frame.jitter * (30 + n / 10)  # a scatter below this is the jitter, or rounding
    trace = jnp.trace(compact.matrix)
    # If S vanishes (one sample a class, say), any shrinkage leaves the identity.
    ridge = shrinkage * jnp.where(trace > floor * r, trace / r, 1)

    def find_null_space(_: Any) -> tuple[Array, Array, Array]:
        factor = stacked(lax.stop_gradient(compact.factor()).T, jnp.zeros((), spread.dtype)).T
        _, sigma, Vt = jnp.linalg.svd(jnp.linalg.qr(factor, mode="r"))
        null = Vt * (sigma**2 <= jnp.maximum(floor, (8 * epsilon(sigma) * sigma[0]) ** 2))[:, None]
        return null.T @ null, lax.stop_gradient(spread) @ null.T @ null, null.any()

    # Without shrinkage, fill the null space of S and take it out of the spread.
    nothing = (jnp.zeros((r, r), spread.dtype), jnp.zeros(spread.shape, spread.dtype), jnp.bool_(0))
    null, lost, singular = when(lax.stop_gradient(ridge) == 0, find_null_space, nothing)
    U, error = whitener(
        add_diagonal(compact.matrix + null, ridge),
        lambda: jnp.vstack([compact.factor(), add_diagonal(null, jnp.sqrt(ridge))]).T,
    )
    whitened = no_derivative_if(singular, spread - lost) @ U
    eigenvalues, directions = leading_directions(whitened, k)
    directions = directions @ U.T

    # A direction along which the spread is only jitter or rounding is no direction.
    real = eigenvalues > floor / 10 * jnp.sum(directions**2, axis=1)
    # The sample farthest along each direction lies on its positive side. Unlike a rule on the
    # entries, this survives reordering, negating or rotating the features.
    projected = centre(frame.Z @ directions.T)
    signs = jnp.where(projected.max(axis=0) + projected.min(axis=0) < 0, -1, 1) * real
    components = frame.to_features(directions * signs.astype(directions.dtype)[:, None])
    info = flag(merge(closed_form(error), *stages), ~real.any(), Status.DEGENERATE)
    return Projection(components, frame.mean, jnp.where(real, eigenvalues, 0), info, frame.scaling)


def graph_scatter(Z: Array, V: Array, structure: Structure = "reconstruction") -> Scatter:
    """How far samples lie from their reconstructions VZ, or from their neighbours in V."""
    if structure == "reconstruction":
        return scatter(Z - V @ Z)
    matrix = structure_matrix(centre(Z), V, structure)

    def factor() -> Array:
        values, vectors = jnp.linalg.eigh(lax.stop_gradient(matrix))
        return (vectors * root(values - 8 * epsilon(Z) * values[-1])[None, :]).T

    return Scatter(matrix, factor)


def unless_empty(V: Array, info: Info) -> Info:
    """A graph's report, degenerate if it has no edge."""
    return flag(info, ~V.any(), Status.DEGENERATE)


@entry(differentiable=True)
def fit_embedding(
    X: Matrix,
    graph: Matrix,
    y: Labels = None,
    *,
    n_classes: int | None = None,
    n_components: int | None = None,
    structure: Structure = "reconstruction",
    shrinkage: Scalar = 0.3,
    n_pca: int | None = None,
    normalize: Normalize = "rows",
) -> Projection:
    """The projection that spreads the samples, or the classes, while it preserves a graph.

    It solves S_spread p = η (S + shrinkage · tr S / min(n, d) · I) p for the largest η, scaled so
    that the right-hand matrix is the identity on the solutions. S_spread is the total scatter, or
    with labels the between-class scatter.

    Args:
        X: (n, d) samples.
        graph: (n, n) weights V, or the result of any graph function.
        y: (n,) integer labels, or None.
        n_classes: How many labels there are; static. A direct call may leave it out.
        n_components: By default min(n − 1, d), or with labels min(n_classes − 1, d).
        structure: "reconstruction" takes S = RᵀR with R = X − VX. "laplacian" takes S = XᵀLX, with
            L the Laplacian of (|V| + |V|ᵀ)/2 scaled to mean degree 1.
        shrinkage: The ridge on S, relative to its mean eigenvalue. 0 solves on the range of S.
        n_pca: First reduce to this many principal directions, which then stand in for d.
        normalize: "rows" scales samples to unit length, which suits images. "columns" standardises
            features, for tables in mixed units. None does neither. All three then divide by the
            root mean squared row length.
    """
    check_shape("graph", graph, (len(X), len(X)))
    frame = make_frame(X, normalize, n_pca)
    k = component_count(n_components, frame, None if y is None else n_classes)
    spread = centre(frame.Z) if y is None else between_factor(frame.Z, encode(y, n_classes))
    model = embed(frame, spread, graph_scatter(frame.Z, graph, structure), k, shrinkage)
    return model._replace(info=unless_empty(graph, model.info))


@entry(differentiable=True)
def transform(model: Projection, X: Matrix) -> Array:
    """Scale X as the model's training data was, subtract its mean and project: (n, d) → (n, k)."""
    d = len(model.mean) if model.kernel is None else model.kernel.samples.shape[1]
    if X.shape[1] != d:
        raise ValueError(f"X has shape {X.shape}, but the model was fitted on {d} features.")
    if model.kernel is not None:
        X = kernel_features(model.kernel, X)
    return (apply_scaling(model.scaling, X) - model.mean[None, :]) @ model.components.T
