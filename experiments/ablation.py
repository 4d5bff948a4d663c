"""The GGEFS paper's claims, one change at a time. Writes paper_figs/ablation.md.

python -m experiments.ablation [SET ...]
"""

import itertools
import sys
from collections.abc import Sequence

import jax
import numpy as np

from experiments import data
from experiments.clustering import COUNTS, N_STARTS, chance_scores, cluster_scores, ranking_scores
from experiments.tables import markdown, save
from rlsjax import lasso_graph, lrr_graph, lrsp_graph
from rlsjax.blocks.ranking import Selection
from rlsjax.blocks.scaling import unit_columns
from rlsjax.graphs import neighbor_graph
from rlsjax.selection.ggefs import prepare_ggefs, solve_ggefs
from rlsjax.selection.nonnegative import fit_ggefs_nonnegative


def variants(X: np.ndarray, k: int) -> dict[str, Selection]:
    """GGEFS at its defaults, then with one part replaced. Every graph sees the same rows."""
    rows = data.unit_rows(np.asarray(jax.jit(unit_columns)(X)))
    neighbours = np.asarray(neighbor_graph(rows).weights)
    graphs = {
        "GGEFS": lrsp_graph(rows, tol=1e-2),
        "Lasso graph": lasso_graph(rows, lam=0.1, tol=1e-2),
        "LRR graph": lrr_graph(rows, lam=1, tol=1e-2),
        "Neighbour graph": neighbours / neighbours.sum(axis=1, keepdims=True),
    }
    prepared = {name: prepare_ggefs(X, graph=graph) for name, graph in graphs.items()}
    return {
        **{name: solve_ggefs(half, n_components=k) for name, half in prepared.items()},
        "No graph": solve_ggefs(prepared["GGEFS"], n_components=k, alpha=0),
        "p = 1": solve_ggefs(prepared["GGEFS"], n_components=k, p=1, tol=1e-2),
        "Non-negative": fit_ggefs_nonnegative(X, n_components=k, graph=graphs["GGEFS"]),
    }


def measure(name: str) -> dict[str, np.ndarray]:
    """Each variant's ACC, NMI, surviving rows and top 100 shared with GGEFS, on one set."""
    X, y = data.dataset(name)
    fits, results = variants(X, len(set(y))), {}
    for variant, fit in fits.items():
        order = np.asarray(fit.order)
        shared = len(np.intersect1d(order[:100], fits["GGEFS"].order[:100]))
        results[variant] = np.r_[ranking_scores(X, y, order), np.count_nonzero(fit.scores), shared]
    results["Random columns"] = chance_scores(X, y)
    results["All columns"] = cluster_scores(itertools.repeat(X), y)
    print(name, {variant: values.round(1).tolist() for variant, values in results.items()})
    return results


def lead(differences: np.ndarray) -> str:
    """The mean over the sets, with its standard error and the count of sets where it is above 0."""
    error = differences.std(ddof=1) / len(differences) ** 0.5
    return f"{differences.mean():+.1f} ± {error:.1f} ({np.sum(differences > 0)})"


def main(sets: Sequence[str]) -> None:
    """Print the summary and the scores on each set, and write them."""
    measured = [measure(name) for name in sets]
    results = {variant: np.array([one[variant] for one in measured]) for variant in measured[0]}
    summary = []
    for variant, values in results.items():
        gaps = (results["GGEFS"][:, :2] - values[:, :2]).T
        leads = ["", ""] if variant == "GGEFS" else [lead(gap) for gap in gaps]
        counts = [f"{median:.0f}" for median in np.median(values[:, 2:], axis=0)] or ["", ""]
        summary.append(
            [variant, *(f"{m:.1f}" for m in values[:, :2].mean(axis=0)), *leads, *counts]
        )
    header = ["", "ACC", "NMI", "GGEFS's lead, ACC", "GGEFS's lead, NMI", "Rows", "Shared"]
    parts = [
        f"Percentages over {N_STARTS} k-means++ starts on each of the top {COUNTS} features; NMI "
        "has the geometric normaliser. A lead is the mean over the sets ± its standard error (sets "
        "won). Rows: how many survive. Shared: top 100 in common with GGEFS. Both are medians.",
        markdown(header, summary),
    ]
    for i, metric in enumerate(("ACC", "NMI")):
        rows = [
            [variant, *(f"{v:.1f}" for v in values[:, i])] for variant, values in results.items()
        ]
        parts.append(markdown([metric, *sets], rows))
    save("ablation", *parts)


if __name__ == "__main__":
    main(sys.argv[1:] or data.SELECTION)
