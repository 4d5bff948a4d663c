"""Selectors that score each feature on its own: variance, chance and the Laplacian score."""

import jax
import jax.numpy as jnp
from jax import Array

from rlsjax.blocks.entry import entry
from rlsjax.blocks.graphs import heat_edges
from rlsjax.blocks.info import exact
from rlsjax.blocks.linalg import divide, inverse_peak
from rlsjax.blocks.neighbours import nearest
from rlsjax.blocks.ranking import TIED, Selection, common_scale, rank_scores
from rlsjax.blocks.roles import Count, Labels, NeighbourCount, Positive, Samples
from rlsjax.blocks.scaling import inner_point, varies


@entry(degenerate=TIED)
def fit_variance(X: Samples, y: Labels = None, *, n_components: Count | None = None) -> Selection:
    """Rank features by variance. `scores` is each one's share of the total.

    Args:
        X: (n, d) samples.
        y: Ignored; every selector takes it.
        n_components: Ignored; every selector takes it.
    """
    X = common_scale(X)
    shares = jnp.mean(X * X, axis=0)
    return rank_scores(X, shares, exact(X), shares)


@entry(degenerate=TIED)
def fit_random(
    X: Samples, y: Labels = None, *, n_components: Count | None = None, key: Array | None = None
) -> Selection:
    """Rank the features that vary in a uniformly random order: the baseline to beat.

    Args:
        X: (n, d) samples.
        y: Ignored; every selector takes it.
        n_components: Ignored; every selector takes it.
        key: Draws the order; by default a fixed key.
    """
    d = X.shape[1]
    key = jax.random.key(0) if key is None else key
    draws = (1 + jax.random.permutation(key, jnp.arange(d, dtype=jnp.int32))).astype(X.dtype) / d
    return rank_scores(common_scale(X), draws, exact(X), draws)


@entry(degenerate=TIED)
def fit_laplacian_score(
    X: Samples,
    y: Labels = None,
    *,
    n_components: Count | None = None,
    n_neighbors: NeighbourCount = 5,
    width: Positive = 1,
) -> Selection:
    """Rank features by how little they change between neighbours (He, Cai and Niyogi 2005).

    With D the degrees and L the Laplacian of `neighbor_graph`, and f a feature less its
    degree-weighted mean, the Laplacian score is fᵀLf / fᵀDf. It lies in [0, 2] and lower is better,
    so `scores` holds 1 minus half of it. No n × n array is formed.

    Args:
        X: (n, d) samples.
        y: Ignored; every selector takes it.
        n_components: Ignored; every selector takes it.
        n_neighbors: As in `neighbor_graph`.
        width: As in `neighbor_graph`.
    """
    edges = heat_edges(*nearest(X, n_neighbors), width)
    degrees = edges.degrees()
    F = jnp.where(varies(X)[None, :], X - inner_point(X)[None, :], 0)
    F = F * inverse_peak(F, 0)
    F = F - (degrees @ F / degrees.sum())[None, :]
    roughness = divide(jnp.sum(edges.differences(F) ** 2, axis=0), degrees @ (F * F))
    return rank_scores(F, 1 - roughness / 2, exact(X), -roughness)
