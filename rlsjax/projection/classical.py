"""The classical projections, each a pair of scatters for `embed`.

Arguments that a docstring leaves out are as in `fit_embedding`. Unsupervised methods ignore `y`.
"""

import jax.numpy as jnp
from jax import Array

from rlsjax.core.cholesky import backward, forward
from rlsjax.core.classes import Classes, encode
from rlsjax.core.entry import entry
from rlsjax.core.info import Labels, Matrix, Scalar
from rlsjax.core.linalg import divide, epsilon, root
from rlsjax.core.memory import reserve
from rlsjax.core.scaling import Normalize, centre
from rlsjax.graphs import Edges, heat_edges, nearest
from rlsjax.projection.embedding import (
    Projection,
    between_factor,
    component_count,
    embed,
    scatter,
    within_factor,
)
from rlsjax.projection.frame import make_frame


@entry()
def fit_pca(
    X: Matrix,
    y: Labels = None,
    *,
    n_classes: int | None = None,
    n_components: int | None = None,
    n_pca: int | None = None,
    normalize: Normalize = "rows",
) -> Projection:
    """Principal component analysis: orthonormal directions of largest total scatter.

    `eigenvalues` are the sums of squares of the scaled, centred samples along them. Pass
    `normalize=None` for textbook PCA. The arguments are as in `fit_embedding`; `y` is ignored.
    """
    frame = make_frame(X, normalize, n_pca)
    k = component_count(n_components, frame)
    nothing = scatter(jnp.zeros_like(frame.Z[:1]))  # shrinkage alone leaves the identity
    return embed(frame, centre(frame.Z), nothing, k, jnp.ones((), X.dtype))


@entry(min_classes=2)
def fit_lda(
    X: Matrix,
    y: Labels = None,
    *,
    n_classes: int | None = None,
    n_components: int | None = None,
    shrinkage: Scalar = 0.3,
    n_pca: int | None = None,
    normalize: Normalize = "rows",
) -> Projection:
    """Shrinkage LDA: between-class over within-class scatter (Fisher 1936; Friedman 1989).

    It solves S_b p = η (S_w + shrinkage · tr S_w / min(n, d) · I) p. With `shrinkage=0` and
    `n_pca` at most n − c this is Fisherfaces. The arguments are as in `fit_embedding`.
    """
    frame, classes = make_frame(X, normalize, n_pca), encode(y, n_classes)
    k = component_count(n_components, frame, n_classes)
    within = scatter(within_factor(frame.Z, classes))
    return embed(frame, between_factor(frame.Z, classes), within, k, shrinkage)


@entry()
def fit_lpp(
    X: Matrix,
    y: Labels = None,
    *,
    n_classes: int | None = None,
    n_components: int | None = None,
    n_neighbors: int = 5,
    width: Scalar = 1,
    shrinkage: Scalar = 0.3,
    n_pca: int | None = None,
    normalize: Normalize = "rows",
) -> Projection:
    """Locality preserving projections (He and Niyogi 2003): maximise pᵀXᵀDXp / pᵀXᵀLXp.

    D and L are the degrees and the Laplacian of the heat-kernel neighbour graph. X is centred on
    its degree-weighted mean, which removes the constant solution.

    Args:
        n_neighbors: A pair is linked if either is among the other's this many nearest.
        width: The heat kernel's width, as in `neighbor_graph`. The rest is as in `fit_embedding`.
    """
    frame = make_frame(X, normalize, n_pca)
    k, Z = component_count(n_components, frame), centre(frame.Z)
    edges = heat_edges(Z, n_neighbors, width)
    degrees = edges.degrees()
    spread = root(degrees)[:, None] * (Z - (degrees @ Z / degrees.sum())[None, :])
    return embed(frame, spread, scatter(edges.differences(Z)), k, shrinkage)


@entry()
def fit_npe(
    X: Matrix,
    y: Labels = None,
    *,
    n_classes: int | None = None,
    n_components: int | None = None,
    n_neighbors: int = 5,
    lam: Scalar = 1e-3,
    shrinkage: Scalar = 0.3,
    n_pca: int | None = None,
    normalize: Normalize = "rows",
) -> Projection:
    """Neighbourhood preserving embedding (He et al. 2005): total scatter over that of X − WX.

    Row i of W rebuilds xᵢ from its nearest neighbours, with weights that sum to one.

    Args:
        n_neighbors: How many neighbours rebuild a sample.
        lam: The ridge on those weights, relative to the trace of the neighbours' Gram matrix about
            xᵢ, as in locally linear embedding. The rest is as in `fit_embedding`.
    """
    frame = make_frame(X, normalize, n_pca)
    k, Z = component_count(n_components, frame), centre(frame.Z)
    index, _ = nearest(Z, n_neighbors)
    size = 3 * index.size * (Z.shape[1] + n_neighbors)
    reserve(size, X.dtype, "These neighbourhoods", "use fewer neighbours")
    offsets = Z[:, None, :] - Z[index]
    residual = jnp.einsum("nk,nkd->nd", _barycentric_weights(offsets, lam), offsets)
    return embed(frame, Z, scatter(residual), k, shrinkage)


@entry()
def fit_udp(
    X: Matrix,
    y: Labels = None,
    *,
    n_classes: int | None = None,
    n_components: int | None = None,
    n_neighbors: int = 5,
    shrinkage: Scalar = 0.3,
    n_pca: int | None = None,
    normalize: Normalize = "rows",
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
    k, Z = component_count(n_components, frame), centre(frame.Z)
    index, squares = nearest(Z, n_neighbors)
    mutual = Edges(index, jnp.ones_like(squares)).mutual()
    local = Edges(index, mutual.astype(X.dtype) / 2)  # each such pair is listed twice
    return embed(frame, Z, scatter(local.differences(Z)), k, shrinkage)


@entry(min_classes=2)
def fit_mfa(
    X: Matrix,
    y: Labels = None,
    *,
    n_classes: int | None = None,
    n_components: int | None = None,
    n_neighbors: int = 5,
    n_pairs: int = 20,
    shrinkage: Scalar = 0.3,
    n_pca: int | None = None,
    normalize: Normalize = "rows",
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
    Z = centre(frame.Z)
    index, squares = nearest(Z, n_neighbors, classes.index)
    intrinsic = Edges(index, jnp.isfinite(squares).astype(X.dtype)).undirected()
    margin = _marginal_differences(Z, classes, n_pairs)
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


def _marginal_differences(Z: Array, classes: Classes, n_pairs: int) -> Array:
    """xᵢ − xⱼ for each class's closest outward pairs; zero rows for repeated or missing ones."""
    (n, r), k = Z.shape, min(n_pairs, len(Z) - 1)
    count = min(len(classes.sizes) * n_pairs, n * k)
    reserve(8 * n * k + 4 * count * r, Z.dtype, "These marginal pairs", "use fewer pairs")
    # A class's closest pairs are among the k closest of each of its samples.
    index, squares = (array.ravel() for array in nearest(Z, k, classes.index, same=False))
    owner = jnp.repeat(classes.index, k)
    order = jnp.lexsort((squares, owner))
    rank = jnp.arange(n * k) - k * (jnp.cumsum(classes.sizes) - classes.sizes)[owner[order]]
    chosen = (rank < n_pairs) & jnp.isfinite(squares[order])
    ends = jnp.sort(jnp.stack([order // k, index[order]], axis=1), axis=1)
    ends = jnp.where(chosen[:, None], ends, 0)[jnp.argsort(~chosen)[:count]]
    pairs = jnp.unique(ends, axis=0, size=count, fill_value=0)
    return Z[pairs[:, 0]] - Z[pairs[:, 1]]
