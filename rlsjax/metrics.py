"""Scores that compile into the same program as a fit. All are fractions, not percentages."""

from typing import Literal, TypeAlias

import jax.numpy as jnp
import optax
from jax import Array

from rlsjax.blocks.classes import encode
from rlsjax.blocks.entry import entry
from rlsjax.blocks.linalg import divide, root
from rlsjax.blocks.loop import spoil
from rlsjax.blocks.neighbours import closest
from rlsjax.blocks.roles import (
    ClassCount,
    ClusterCount,
    ClusterLabels,
    Labels,
    Samples,
    TrainingLabels,
    TrainingSamples,
)
from rlsjax.blocks.scaling import as_points, from_origin, inner_point, inverse_rms

Metric: TypeAlias = Literal["cosine", "euclidean"]


def _by_angle(X_train: Array, metric: Metric) -> Array | bool:
    """With one component that is not zero, cosines see only a sign, so distance stands in."""
    return metric == "cosine" and X_train.any(axis=0).sum() > 1


def comparable(X: Array, X_train: Array, metric: Metric) -> tuple[Array, Array]:
    """Both sets near the origin and of about unit size, where distance ranks as `metric` does."""
    by_angle, origin = _by_angle(X_train, metric), inner_point(X_train)
    factor = jnp.where(by_angle, 1, inverse_rms(X_train - X_train.mean(axis=0, keepdims=True)))
    a, b = (from_origin(Z, origin, by_angle) * factor for Z in (X, X_train))
    return a, b


@entry(defers=True)
def nn_accuracy(
    X: Samples,
    y: Labels,
    X_train: TrainingSamples,
    y_train: TrainingLabels,
    *,
    metric: Metric = "cosine",
) -> Array:
    """The share of samples X whose nearest training sample has their label y.

    Args:
        X: (n, k) test samples.
        y: (n,) their labels.
        X_train: (m, k) training samples.
        y_train: (m,) their labels.
        metric: "cosine" or "euclidean". With one component the distance is always Euclidean.
    """
    if metric == "cosine":
        both = as_points(jnp.vstack([X, X_train]), inner_point(X_train), _by_angle(X_train, metric))
        X, X_train = both[: len(X)], both[len(X) :]
    return spoil(jnp.isnan(X[0, 0]), jnp.mean(y_train[closest(X, X_train)] == y, dtype=X.dtype))


def _contingency(y: Array, labels: Array, n_classes: int | None, n_clusters: int | None) -> Array:
    classes, clusters = encode(y, n_classes), encode(labels, n_clusters)
    shape = len(classes.sizes), len(clusters.sizes)
    return jnp.zeros(shape, float).at[classes.index, clusters.index].add(1)


@entry()
def clustering_accuracy(
    y: Labels,
    labels: ClusterLabels,
    *,
    n_classes: ClassCount = None,
    n_clusters: ClusterCount = None,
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
    labels: ClusterLabels,
    *,
    n_classes: ClassCount = None,
    n_clusters: ClusterCount = None,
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
