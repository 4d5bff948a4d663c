"""Scoring selected features with scikit-learn's k-means, which is independent of ours."""

import itertools
from collections.abc import Iterable

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

COUNTS = (50, 100, 200)
N_STARTS = 20


def cluster_scores(
    samples: Iterable[np.ndarray], y: np.ndarray, init: str = "k-means++"
) -> np.ndarray:
    """ACC and NMI (geometric normaliser) in percent, averaged over one k-means start on each."""
    scores = []
    for seed, X in zip(range(N_STARTS), samples, strict=False):
        labels = KMeans(len(set(y)), init=init, n_init=1, random_state=seed).fit_predict(X)
        table = contingency_matrix(y, labels)
        accuracy = table[linear_sum_assignment(-table)].sum() / len(y)
        nmi = normalized_mutual_info_score(y, labels, average_method="geometric")
        scores.append([accuracy, nmi])
    return 100 * np.mean(scores, axis=0)


def ranking_scores(X: np.ndarray, y: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Those scores, averaged over each of `COUNTS` leading columns of `order`."""
    return np.mean([cluster_scores(itertools.repeat(X[:, order[:m]]), y) for m in COUNTS], axis=0)


def chance_scores(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The same for random columns, drawn anew for each start."""
    rng = np.random.default_rng(0)
    draws = [[rng.permutation(X.shape[1])[:m] for _ in range(N_STARTS)] for m in COUNTS]
    return np.mean([cluster_scores((X[:, kept] for kept in draw), y) for draw in draws], axis=0)
