"""The classical projections, each a pair of scatters for `embed`.

Arguments that a docstring leaves out are as in `fit_embedding`. Unsupervised methods ignore `y`.
"""

import jax.numpy as jnp
from jax import Array

from rlsjax.blocks.checks import at_most
from rlsjax.blocks.classes import Classes, encode
from rlsjax.blocks.embedding import Projection, component_count, embed, oriented
from rlsjax.blocks.entry import entry
from rlsjax.blocks.frame import Frame, check_size, make_frame
from rlsjax.blocks.graphs import Edges, heat_edges
from rlsjax.blocks.info import Status, closed_form, flag
from rlsjax.blocks.linalg import (
    backward,
    divide,
    epsilon,
    forward,
    leading_directions,
    noise_along,
    root,
)
from rlsjax.blocks.roles import (
    ClassCount,
    Count,
    Labels,
    NeighbourCount,
    NonNegative,
    Positive,
    Samples,
)
from rlsjax.blocks.scaling import Normalize, fit_scaling
from rlsjax.blocks.scatters import between_factor, scatter, within_factor

_FISHER_SHRINKAGE = 1e-8  # only so that collinear features, or their rounding, have no effect


@entry(defers=True, degenerate="the samples do not differ")
def fit_pca(
    X: Samples,
    y: Labels = None,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    n_pca: Count | None = None,
    normalize: Normalize = None,
) -> Projection:
    """Principal component analysis: orthonormal directions of largest variance.

    As in scikit-learn, scores are in the data's units and `eigenvalues` are their variances, over
    n − 1; one too large for the dtype is its largest number. With `normalize="columns"` the
    features first get variance 1. The arguments are as in `fit_embedding`; `y` is ignored.
    """
    check_size(X, n_pca)
    (n, d), scaled = X.shape, fit_scaling(X, normalize, unit_rms=False)
    limit = n_pca or min(n - 1, d)
    at_most("n_components", n_components or limit, limit, f"{n} samples of {n_pca or d} feature(s)")
    sigma, directions = leading_directions(scaled.centred, n_components or limit)
    floor = noise_along(directions, scaled.noise, n)
    real = ~(sigma <= floor)  # NaN must stay
    variances = jnp.minimum(jnp.where(real, sigma / (n - 1) ** 0.5, 0) ** 2, jnp.finfo(X.dtype).max)
    info = closed_form(jnp.where(real[0], floor[0] / sigma[0] / 3, 0))
    info = flag(info, ~real.any(), Status.DEGENERATE)
    components = oriented(directions, scaled.centred, real)
    return Projection(components, scaled.mean, variances, info, scaled.scaling)


@entry(min_classes=2, defers=True)
def fit_lda(
    X: Samples,
    y: Labels = None,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    shrinkage: NonNegative = None,
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
) -> Projection:
    """LDA: between-class over within-class scatter (Fisher 1936), with shrinkage (Friedman 1989).

    It solves S_b p = η (S_w + shrinkage · tr S_w / min(n, d) · I) p. With `shrinkage=0` and
    `n_pca` at most n − c this is Fisherfaces.

    Args:
        shrinkage: By default, Fisher's own method wherever the samples determine S_w, which is
            taken to be n − c ≥ 2d. With fewer samples, `n_pca` or a `normalize` of yours, 0.3.
        normalize: With that many samples "auto" standardises the features, which Fisher's method
            does not notice. The rest is as in `fit_embedding`.
    """
    assert n_classes is not None
    fisher = normalize == "auto" and n_pca is None and len(X) - n_classes >= 2 * X.shape[1]
    if shrinkage is None:
        shrinkage = jnp.asarray(_FISHER_SHRINKAGE if fisher else 0.3, X.dtype)
    frame, classes = make_frame(X, "columns" if fisher else normalize, n_pca), encode(y, n_classes)
    k = component_count(n_components, frame, n_classes)
    within = scatter(within_factor(frame.centred, classes))
    return embed(frame, between_factor(frame.centred, classes), within, k, shrinkage)


@entry(defers=True)
def fit_lpp(
    X: Samples,
    y: Labels = None,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    n_neighbors: NeighbourCount = 5,
    width: Positive = 1,
    shrinkage: NonNegative = 0.3,
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
) -> Projection:
    """Locality preserving projections (He and Niyogi 2003): maximise pᵀXᵀDXp / pᵀXᵀLXp.

    D and L are the degrees and the Laplacian of the heat-kernel neighbour graph. X is centred on
    its degree-weighted mean, which removes the constant solution.

    Args:
        n_neighbors: A pair is linked if either is among the other's this many nearest.
        width: The heat kernel's width, as in `neighbor_graph`. The rest is as in `fit_embedding`.
    """
    frame = make_frame(X, normalize, n_pca)
    k, Z = component_count(n_components, frame), frame.centred
    edges = heat_edges(*frame.nearest(X, normalize, n_neighbors), width)
    degrees = edges.degrees()
    spread = root(degrees)[:, None] * (Z - (degrees @ Z / degrees.sum())[None, :])
    return embed(frame, spread, scatter(edges.differences(Z)), k, shrinkage)


@entry(defers=True)
def fit_npe(
    X: Samples,
    y: Labels = None,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    n_neighbors: NeighbourCount = 5,
    lam: NonNegative = 1e-3,
    shrinkage: NonNegative = 0.3,
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
) -> Projection:
    """Neighbourhood preserving embedding (He et al. 2005): total scatter over that of X − WX.

    Row i of W rebuilds xᵢ from its nearest neighbours, with weights that sum to one.

    Args:
        n_neighbors: How many neighbours rebuild a sample.
        lam: The ridge on those weights, relative to the trace of the neighbours' Gram matrix about
            xᵢ, as in locally linear embedding. The rest is as in `fit_embedding`.
    """
    frame = make_frame(X, normalize, n_pca)
    k, Z = component_count(n_components, frame), frame.centred
    index, _ = frame.nearest(X, normalize, n_neighbors)
    offsets = Z[:, None, :] - Z[index]
    residual = jnp.einsum("nk,nkd->nd", _barycentric_weights(offsets, lam), offsets)
    return embed(frame, Z, scatter(residual), k, shrinkage)


@entry(defers=True)
def fit_udp(
    X: Samples,
    y: Labels = None,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    n_neighbors: NeighbourCount = 5,
    shrinkage: NonNegative = 0.3,
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
) -> Projection:
    """Unsupervised discriminant projection (Yang et al. 2007): non-local over local scatter.

    The local scatter sums (xᵢ − xⱼ)ᵀ(xᵢ − xⱼ) over mutual neighbours, the non-local one over all
    other pairs. Together they are n times the total scatter, which is what is maximised here: at
    `shrinkage=0` it has the same directions.

    Args:
        n_neighbors: A pair is local if each is among the other's this many nearest. The rest is
            as in `fit_embedding`.
    """
    frame = make_frame(X, normalize, n_pca)
    k, Z = component_count(n_components, frame), frame.centred
    index, squares = frame.nearest(X, normalize, n_neighbors)
    mutual = Edges(index, jnp.ones_like(squares)).mutual()
    local = Edges(index, mutual.astype(X.dtype) / 2)  # each such pair is listed twice
    return embed(frame, Z, scatter(local.differences(Z)), k, shrinkage)


@entry(min_classes=2, defers=True)
def fit_mfa(
    X: Samples,
    y: Labels = None,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    n_neighbors: NeighbourCount = 5,
    n_pairs: Count = 20,
    shrinkage: NonNegative = 0.3,
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
) -> Projection:
    """Marginal Fisher analysis (Yan et al. 2007): marginal over same-class neighbour scatter.

    Both scatters sum (xᵢ − xⱼ)ᵀ(xᵢ − xⱼ) over their pairs, each pair once.

    Args:
        n_components: By default min(n_classes − 1, d); at most min(n − 1, d).
        n_neighbors: Two samples of a class are drawn together if either is among the other's this
            many nearest in it. A smaller class links all its samples.
        n_pairs: For each class, this many of the closest pairs with exactly one sample in it are
            pushed apart. The rest is as in `fit_embedding`.
    """
    frame, classes = make_frame(X, normalize, n_pca), encode(y, n_classes)
    k = component_count(n_components, frame, None if n_components else n_classes)
    Z = frame.centred
    index, squares = frame.nearest(X, normalize, n_neighbors, classes=classes.index)
    intrinsic = Edges(index, jnp.isfinite(squares).astype(X.dtype)).undirected()
    margin = _marginal_differences(frame, X, normalize, classes, n_pairs)
    return embed(frame, margin, scatter(intrinsic.differences(Z)), k, shrinkage)


def _barycentric_weights(offsets: Array, lam: Array) -> Array:
    """For each (k, d) block A: min ‖wA‖² + λ‖A‖²‖w‖² subject to Σw = 1."""
    k = offsets.shape[1]
    G = offsets @ offsets.mT
    G = G * divide(1, jnp.trace(G, axis1=1, axis2=2))[:, None, None]
    ridge = jnp.maximum(lam, 8 * epsilon(G)) * jnp.eye(k, dtype=G.dtype)
    L = jnp.linalg.cholesky(G + ridge[None])
    weights = backward(L, forward(L, jnp.ones_like(G[:, :, :1])))[:, :, 0]
    return weights / weights.sum(axis=1, keepdims=True)


def _marginal_differences(
    frame: Frame, X: Array, normalize: Normalize, classes: Classes, n_pairs: int
) -> Array:
    """xᵢ − xⱼ for each class's closest outward pairs; zero rows for repeated or missing ones."""
    Z = frame.centred
    n, k = len(Z), min(n_pairs, len(Z) - 1)
    count = min(len(classes.sizes) * n_pairs, n * k)
    # A class's closest pairs are among the k closest of each of its samples.
    index, squares = map(
        jnp.ravel, frame.nearest(X, normalize, k, classes=classes.index, same=False)
    )
    owner = jnp.repeat(classes.index, k)
    order = jnp.lexsort((squares, owner))
    rank = jnp.arange(n * k) - k * (jnp.cumsum(classes.sizes) - classes.sizes)[owner[order]]
    chosen = (rank < n_pairs) & jnp.isfinite(squares[order])
    ends = jnp.sort(jnp.stack([order // k, index[order]], axis=1), axis=1)
    ends = jnp.where(chosen[:, None], ends, 0)[jnp.argsort(~chosen)[:count]]
    pairs = jnp.unique(ends, axis=0, size=count, fill_value=0)
    return Z[pairs[:, 0]] - Z[pairs[:, 1]]
