"""MCFS: multi-cluster feature selection (Cai, Zhang and He 2010)."""

import jax.numpy as jnp
from jax import Array

from rlsjax.blocks.checks import at_most
from rlsjax.blocks.entry import entry
from rlsjax.blocks.graphs import Edges, spectral_embedding
from rlsjax.blocks.info import merge
from rlsjax.blocks.linalg import divide, eigh, gram, root
from rlsjax.blocks.neighbours import nearest
from rlsjax.blocks.ranking import (
    TIED,
    Rank,
    Selection,
    check_components,
    common_scale,
    rank_features,
)
from rlsjax.blocks.roles import (
    Checks,
    Labels,
    NeighbourCount,
    NonNegative,
    PositiveShare,
    Samples,
    StepLimit,
)
from rlsjax.blocks.scaling import centre
from rlsjax.solvers.lasso import solve_lasso


@entry(degenerate=f"no feature is used, so lower fraction; or {TIED}")
def fit_mcfs(
    X: Samples,
    y: Labels = None,
    *,
    n_components: Rank = None,
    n_neighbors: NeighbourCount = 5,
    fraction: PositiveShare = 0.05,
    tol: NonNegative = None,
    max_iter: StepLimit = 20_000,
    history: Checks = 0,
) -> Selection:
    """Rank features by their part in sparse fits of the neighbour graph's eigenvectors.

    For each of the k smoothest non-constant solutions of Ly = ηDy on the neighbour graph with 0/1
    weights, it solves the lasso, with an intercept,

        min ‖y − Xw‖² + λ‖w‖₁.

    A feature's score is its largest |w| among the k fits. The paper stops each lasso path at the
    number of features wanted. To rank all features at once, λ is here a share of the least penalty
    that gives w = 0, and unused features follow by how near they are to entering a fit.

    Args:
        X: (n, d) samples.
        y: Ignored; every selector takes it.
        n_components: The number k of eigenvectors, customarily that of clusters; static. A direct
            call may leave it out to have it estimated.
        n_neighbors: A pair is linked if either is among the other's this many nearest.
        fraction: That share, in (0, 1]. Smaller values use more features.
        tol: As in `lasso_code`.
        max_iter: The limit on steps per eigenvector.
        history: How many checks of the summed lasso objectives to record in `info.history`.
    """
    k = check_components(X, n_components)
    at_most("n_components", k, len(X) - 1, f"{len(X)} sample(s)")
    index, _ = nearest(X, n_neighbors)
    X = common_scale(X)
    edges = Edges(index, jnp.ones(index.shape, X.dtype)).undirected()
    Y = centre(smooth_vectors(X, edges, k) / root(edges.degrees())[:, None]).T
    Y = jnp.where(jnp.sum(Y**3, axis=1, keepdims=True) < 0, -Y, Y)  # or rounding picks the signs
    lam = fraction * 2 * jnp.abs(Y @ X).max(axis=1, keepdims=True)
    W, info = solve_lasso(Y, X.T, lam, "auto", tol, max_iter, None, history, store_gram=False)
    demand = divide(jnp.abs((Y - W @ X.T) @ X), lam).max(axis=0)
    if (log := info.history) is not None:
        log = log._replace(
            n_iter=log.n_iter.max(axis=0),
            objective=log.objective.sum(axis=0),
            error=log.error.max(axis=0),
        )
    largest = jnp.abs(W).max(axis=0)[:, None]
    ranking = rank_features(X, largest, merge(info._replace(history=log)), demand)
    return ranking._replace(weights=W.T)


def smooth_vectors(X: Array, edges: Edges, k: int) -> Array:
    """The k smoothest non-constant eigenvectors of a graph's normalised Laplacian, as columns.

    A graph in pieces has tied eigenvectors, among which rounding would choose. They are turned to
    the directions along which the samples X vary most.
    """
    n, n_neighbors = edges.index.shape
    most_pieces = n // (n_neighbors + 1)
    A = edges.dense()
    U = spectral_embedding(A + A.T, max(k, most_pieces), skip_constant=True)
    Y = divide(U, root(edges.degrees())[:, None])
    tied = jnp.sum(Y * edges.spread(Y), axis=0) > 1 - 1e-4
    spread = gram(jnp.where(tied[:, None], U.T @ X, 0))
    keep_place = jnp.where(tied, 1, -jnp.arange(len(tied), dtype=X.dtype) / len(tied))
    return U @ eigh(divide(spread, jnp.trace(spread)) + jnp.diag(keep_place))[1][:, :k]
