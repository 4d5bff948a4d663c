"""k-means, and spectral clustering of any graph."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlsjax.blocks.checks import at_most, check_shape
from rlsjax.blocks.entry import entry
from rlsjax.blocks.graphs import affinity, spectral_embedding
from rlsjax.blocks.info import Info, Status, flag
from rlsjax.blocks.linalg import divide
from rlsjax.blocks.loop import Progress, iterate, when
from rlsjax.blocks.neighbours import closest_centred, rounding, squared_distances
from rlsjax.blocks.roles import Adjacency, Count, RowCount, Samples, StepLimit
from rlsjax.blocks.scaling import inner_point, inverse_rms, unit_rows


class Clustering(NamedTuple):
    """`labels` (n,) from 0, `centers` (k, d), the summed squared distances `inertia`, `info`."""

    labels: Array
    centers: Array
    inertia: Array
    info: Info


@entry()
def kmeans(
    X: Samples,
    *,
    n_clusters: RowCount,
    key: Array | None = None,
    n_init: Count = 10,
    max_iter: StepLimit = 300,
) -> Clustering:
    """Lloyd's algorithm from greedy k-means++ seeds, until no sample changes cluster.

    Args:
        X: (n, d) samples.
        n_clusters: How many clusters; static.
        key: Draws the seeds; by default a fixed key.
        n_init: How many starts. The one with the least inertia is returned.
        max_iter: The limit on steps per start. `info.error` is the share of samples that moved.
    """
    n = len(X)
    at_most("n_clusters", n_clusters, n, f"{n} sample(s)")
    origin = inner_point(X)[None, :]
    factor = inverse_rms(X - origin)
    Z = (X - origin) * factor

    def advance(state: tuple[Array, Array], _: Array) -> tuple[tuple[Array, Array], Progress]:
        centers, before = state
        labels = closest_centred(Z, centers)
        members = jax.nn.one_hot(labels, n_clusters, dtype=Z.dtype)
        sizes = members.sum(axis=0)[:, None]
        centers = jnp.where(sizes > 0, divide(members.T @ Z, sizes), centers)
        moved = jnp.mean(labels != before, dtype=Z.dtype)
        return (centers, labels), Progress(centers.sum(), moved)

    def run(key: Array) -> Clustering:
        start = _seeds(Z, n_clusters, key), jnp.full(n, -1, jnp.int32)
        tol = jnp.zeros((), Z.dtype)
        (centers, labels), info = iterate(advance, start, tol=tol, max_iter=max_iter)
        return Clustering(labels, centers, jnp.sum((Z - centers[labels]) ** 2), info)

    runs = jax.lax.map(run, jax.random.split(jax.random.key(0) if key is None else key, n_init))
    best = jax.tree.map(lambda leaf: leaf[jnp.argmin(runs.inertia)], runs)
    return best._replace(
        centers=divide(best.centers, factor) + origin,
        inertia=jnp.minimum(divide(divide(best.inertia, factor), factor), jnp.finfo(Z.dtype).max),
    )


def _true_squares(A: Array, B: Array) -> Array:
    return jax.lax.map(lambda a: jnp.sum((B - a[None, :]) ** 2, axis=1), A)


def _seeds(Z: Array, k: int, key: Array) -> Array:
    """Each next seed is the best of a few drawn in proportion to squared distance."""
    trials = 2 + k.bit_length()

    def pick(closest: Array, key: Array) -> tuple[Array, Array]:
        cumulative = jnp.cumsum(closest)
        draws = jax.random.uniform(key, (trials,), jnp.float32).astype(Z.dtype) * cumulative[-1]
        candidates = Z[jnp.searchsorted(cumulative, draws, method="compare_all")]
        after = jnp.minimum(closest[None, :], squared_distances(candidates, Z))
        after = when(
            after.sum(axis=1).min() < 100 * rounding(Z) * len(Z),  # what is left has cancelled
            lambda _: jnp.minimum(closest[None, :], _true_squares(candidates, Z)),
            after,
        )
        best = jnp.argmin(after.sum(axis=1))
        return after[best], candidates[best]

    keys = jax.random.split(key, k)
    first = Z[jax.random.randint(keys[0], (1,), 0, len(Z), jnp.int32)]
    return jnp.vstack([first, jax.lax.scan(pick, _true_squares(first, Z)[0], keys[1:])[1]])


@entry(degenerate="the graph has no edge")
def spectral_cluster(
    graph: Adjacency, *, n_clusters: RowCount, key: Array | None = None, n_init: Count = 10
) -> Clustering:
    """Cluster the samples of a graph by normalised cut (Ng, Jordan and Weiss 2001).

    k-means runs on the unit rows of the top eigenvectors of the normalised affinity
    (|V| + |V|ᵀ)/2, and `centers` are in those coordinates.

    Args:
        graph: (n, n) weights V, or the result of any graph function.
        n_clusters: How many clusters; static.
        key: Draws k-means's seeds; by default a fixed key.
        n_init: How many starts k-means gets.
    """
    n = len(graph)
    check_shape("graph", graph, (n, n))
    at_most("n_clusters", n_clusters, n, f"{n} sample(s)")
    embedding = unit_rows(spectral_embedding(affinity(graph), n_clusters))
    result = kmeans(embedding, n_clusters=n_clusters, key=key, n_init=n_init)
    return result._replace(info=flag(result.info, ~graph.any(), Status.DEGENERATE))
