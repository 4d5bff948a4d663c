"""RLSGE: the Rayleigh quotient of two scatter matrices, which every projection here maximises."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from rlsjax._backend.branches import fallback, no_derivative_if
from rlsjax._backend.cholesky import as_whitener_of, too_coarse, whitener
from rlsjax._backend.eigen import leading_directions, noise_along, svd
from rlsjax._backend.least_squares import stacked_qr
from rlsjax._backend.linalg import column_norms, divide, epsilon, extremes, rough_norm, summaries
from rlsjax.blocks.advice import FLAT
from rlsjax.blocks.checks import at_most, check_shape
from rlsjax.blocks.classes import encode
from rlsjax.blocks.entry import entry
from rlsjax.blocks.frame import Frame, make_frame
from rlsjax.blocks.graphs import Structure
from rlsjax.blocks.info import Info, Status, flag, imprecise, merge
from rlsjax.blocks.kernels import KernelMap, kernel_features
from rlsjax.blocks.roles import Adjacency, ClassCount, Count, Labels, NonNegative, Samples
from rlsjax.blocks.scaling import Normalize, Scaling, apply_scaling
from rlsjax.blocks.scatters import Scatter, between_factor, graph_scatter


class Projection(NamedTuple):
    """A fitted projection, for `transform`.

    Attributes:
        components: (k, d) directions, best first. Those beyond the data's rank are zero.
        mean: (d,) the mean of the scaled training samples.
        eigenvalues: (k,) the quotient along each direction.
        info: The worst report among the fit's stages.
        scaling: How samples are scaled before `mean` is subtracted. Its `unit_rows` says what
            `normalize="auto"` chose.
        kernel: For kernel methods, the map applied first; d then counts its features.
    """

    components: Array
    mean: Array
    eigenvalues: Array
    info: Info
    scaling: Scaling
    kernel: KernelMap | None = None


def component_count(asked: int | None, frame: Frame, n_classes: int | None = None) -> int:
    """`n_components`, by default as many as the data allows; with classes, fewer than those."""
    n, r = frame.Z.shape
    features = len(frame.mean) if frame.factor is not None else r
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
    noise = frame.noise if compact.noise is None else compact.noise
    diagonal = jnp.diagonal(compact.matrix)
    # If S is only rounding (one sample a class, say), any shrinkage leaves the identity.
    _, signal = extremes(diagonal - (8 * noise) ** 2)
    ridge = shrinkage * jnp.where(signal > 0, diagonal.mean(), 1)
    U, error, singular = _whiten(compact, noise, ridge, len(frame.Z))
    sigma, directions = leading_directions(no_derivative_if(singular, spread) @ U, k)
    directions = directions @ U.T

    # A direction along which the spread is only rounding is no direction.
    real = sigma > noise_along(directions, frame.noise, len(spread))
    kept, cut = summaries([], [jnp.where(real, sigma, 0), jnp.where(real, 0, sigma)])
    error += divide(rough_norm(directions[0] * frame.noise), kept) + divide(cut, kept) ** 2
    components = frame.to_features(oriented(directions, frame.centred, real))
    info = flag(merge(imprecise(error), *stages), kept == 0, Status.DEGENERATE)
    return Projection(components, frame.mean, jnp.where(real, sigma**2, 0), info, frame.scaling)


def oriented(directions: Array, centred: Array, real: Array) -> Array:
    """The `real` directions, each with the farthest sample on its positive side; the rest zero.

    Unlike a rule on the entries, this survives reordering, negating or rotating the features.
    """
    low, high = extremes(centred @ directions.T, 0)
    signs = jnp.where(low + high < 0, -1, 1) * real
    return directions * signs.astype(directions.dtype)[:, None]


def _whiten(compact: Scatter, noise: Array, ridge: Array, n: int) -> tuple[Array, Array, Array]:
    """U with Uᵀ(S + ridge · I)U = I on its range, U's error, and whether there is a null space."""
    blank = (noise == 0) & (ridge == 0)  # a coordinate in which nothing varies
    added = jnp.where(blank, 1, ridge)
    G = compact.matrix + jnp.diag(added)

    def from_noise(U: Array) -> Array:
        return 2 * rough_norm(noise[:, None] * U) * min(1, len(G) / n) ** 0.5

    def by_svd(_: Any) -> tuple[Array, Array, Array]:
        rows = lax.stop_gradient(compact.factor())
        F = jnp.vstack([rows, jnp.diag(jnp.sqrt(lax.stop_gradient(added)))])
        size = jnp.where(added > 0, column_norms(F), noise / epsilon(F))[None, :]
        _, sigma, Vt = svd(jnp.linalg.qr(F / size, mode="r"))
        directions = Vt / size
        floor = jnp.maximum(noise_along(directions, noise, len(rows)), 4 * epsilon(F) * sigma[0])
        null = (ridge == 0) & (sigma <= floor)
        U = directions.T * divide(1, jnp.where(null, 0, sigma))[None, :]
        N = stacked_qr(directions[::-1].T, 0 * ridge)[0] * null[None, ::-1]
        U -= N @ (N.T @ U)
        return U, from_noise(U) + epsilon(F) * jnp.abs(size.T * U).max(), null.any()

    U, error = whitener(G)
    fast = U, error + from_noise(U), jnp.bool_(False)
    U, error, null = fallback(too_coarse(lax.stop_gradient(G), fast[1]), by_svd, fast)
    return as_whitener_of(G, U), error, null | blank.any()


def unless_empty(V: Array, info: Info) -> Info:
    """A graph's report, degenerate if it has no edge."""
    return flag(info, ~V.any(), Status.DEGENERATE)


@entry(differentiable=True, defers=True, degenerate=f"the graph has no edge, or {FLAT}")
def fit_embedding(
    X: Samples,
    graph: Adjacency,
    y: Labels = None,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    structure: Structure = "reconstruction",
    shrinkage: NonNegative = 0.3,
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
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
            features, for tables in mixed units. "auto" chooses between them from X. None does
            neither. All then divide by the root mean squared row length.
    """
    check_shape("graph", graph, (len(X), len(X)))
    frame = make_frame(X, normalize, n_pca)
    k = component_count(n_components, frame, None if y is None else n_classes)
    spread = frame.centred if y is None else between_factor(frame.centred, encode(y, n_classes))
    model = embed(frame, spread, graph_scatter(frame, graph, structure), k, shrinkage)
    return model._replace(info=unless_empty(graph, model.info))


@entry(differentiable=True, defers=True)
def transform(model: Projection, X: Samples) -> Array:
    """Scale X as the model's training data was, subtract its mean and project: (n, d) → (n, k)."""
    d = len(model.mean) if model.kernel is None else model.kernel.samples.shape[1]
    if X.shape[1] != d:
        raise ValueError(f"X has shape {X.shape}, but the model was fitted on {d} features.")
    if model.kernel is not None:
        X = kernel_features(model.kernel, X)
    return apply_scaling(model.scaling, X) @ model.components.T
