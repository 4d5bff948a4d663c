"""Scores that compile into the same program as a fit. All are fractions, not percentages."""

from typing import Literal, TypeAlias

import jax.numpy as jnp
import optax
from jax import Array

from rlsjax.core.classes import encode
from rlsjax.core.entry import entry
from rlsjax.core.info import Labels, Matrix
from rlsjax.core.linalg import divide, root
from rlsjax.core.loop import map_rows
from rlsjax.core.memory import reserve
from rlsjax.core.scaling import inverse_rms, unit_rows
from rlsjax.graphs import block_rows, squared_distances

Metric: TypeAlias = Literal["cosine", "euclidean"]


def comparable(X: Array, X_train: Array, metric: Metric) -> tuple[Array, Array]:
    """Both sets, moved so that Euclidean distance between them ranks as `metric` does.

    With one component (or only one that is not zero) cosine distance sees only a sign, so
    Euclidean distance stands in.
    """
    origin = X_train.mean(axis=0, keepdims=True)
    factor = inverse_rms(X_train - origin)
    cosine = (metric == "cosine") & (X_train.any(axis=0).sum() > 1)
    a, b = (jnp.where(cosine, unit_rows(Z), (Z - origin) * factor) for Z in (X, X_train))
    return a, b


@entry()
def nn_accuracy(
    X: Matrix, y: Labels, X_train: Matrix, y_train: Labels, *, metric: Metric = "cosine"
) -> Array:
    """The share of samples X whose nearest training sample has their label y.

    Args:
        X: (n, k) test samples.
        y: (n,) their labels.
        X_train: (m, k) training samples.
        y_train: (m,) their labels.
        metric: "cosine" or "euclidean". With one component the distance is always Euclidean.
    """
    X, X_train = comparable(X, X_train, metric)
    closest = map_rows(
        lambda rows: jnp.argmin(squared_distances(rows, X_train), axis=1),
        X,
        block=block_rows(len(X_train)),
    )
    return jnp.mean(y_train[closest] == y, dtype=X.dtype)


def _contingency(y: Array, labels: Array, n_classes: int | None, n_clusters: int | None) -> Array:
    classes, clusters = encode(y, n_classes), encode(labels, n_clusters)
    shape = len(classes.sizes), len(clusters.sizes)
    reserve(4 * shape[0] * shape[1], float, "This contingency table", "check the labels")
    return jnp.zeros(shape, float).at[classes.index, clusters.index].add(1)


@entry()
def clustering_accuracy(
    y: Labels, labels: Labels, *, n_classes: int | None = None, n_clusters: int | None = None
) -> Array:
    """The share of samples that the best one-to-one matching of clusters to classes gets right.

    Args:
        y: (n,) true labels.
        labels: (n,) cluster labels.
        n_classes: How many true labels there are; static. A direct call may leave it out.
        n_clusters: The same for the clusters. The two may differ.
    """
    table = _contingency(y, labels, n_classes, n_clusters)
    return table[optax.assignment.hungarian_algorithm(-table)].sum() / len(y)


@entry()
def nmi(
    y: Labels,
    labels: Labels,
    *,
    n_classes: int | None = None,
    n_clusters: int | None = None,
    normalizer: Literal["arithmetic", "geometric", "max", "min"] = "arithmetic",
) -> Array:
    """Mutual information, divided by this mean of the two entropies; 1 if both are zero.

    The other arguments are as in `clustering_accuracy`.
    """
    table = _contingency(y, labels, n_classes, n_clusters)

    def entropy(counts: Array) -> Array:
        return jnp.sum(counts * jnp.log(len(y) / jnp.maximum(counts, 1))) / len(y)

    a, b = entropy(table.sum(axis=1)), entropy(table.sum(axis=0))
    means = {
        "arithmetic": (a + b) / 2,
        "geometric": root(a * b),
        "max": jnp.maximum(a, b),
        "min": jnp.minimum(a, b),
    }
    score = jnp.clip(divide(a + b - entropy(table), means[normalizer]), 0, 1)
    single = (table.any(axis=0).sum() == 1) & (table.any(axis=1).sum() == 1)
    return jnp.where(single, 1, score)
