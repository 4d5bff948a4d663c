"""The kernel's accuracy with defaults, in both precisions: `python -m experiments.accuracy`."""

import sys
from collections.abc import Iterator

import jax
import numpy as np

import rlsjax
from experiments import peers
from experiments.clustering import chance_scores, ranking_scores
from experiments.data import LASSO_CASES, SELECTION, dataset, splits, unit_rows
from experiments.tables import Row, report


def precisions() -> Iterator[str]:
    """Each dtype's name, with x64 really off for float32."""
    for dtype in ("float32", "float64"):
        with jax.enable_x64(dtype == "float64"):
            yield dtype


def lasso() -> Iterator[Row]:
    """The worst row's objective over SPAMS's, minus 1. Duplicated atoms change no optimum."""
    for name, lam in LASSO_CASES:
        images = unit_rows(dataset(name)[0])
        X, atoms = images[1::2], images[::2]
        theirs = peers.lasso_objective(X, atoms, peers.spams_lasso(X, atoms, lam), lam)
        for copies in (1, 2):
            D, row = np.tile(atoms, (copies, 1)), {"case": f"{name}, λ = {lam}", "copies": copies}
            for dtype in precisions():
                W = rlsjax.lasso_code(X, D, lam=lam).weights
                row[dtype] = np.max(peers.lasso_objective(X, D, W, lam) / theirs - 1)
            yield row


def lrsp() -> Iterator[Row]:
    """Steps and gap on centred unit rows, and on Yale's raw pixels."""
    for name in (*SELECTION, "Yale raw"):
        X, row = dataset(name.split()[0])[0], {"case": name}
        for dtype in precisions():
            info = rlsjax.lrsp_graph(X if " " in name else unit_rows(X - X.mean(axis=0))).info
            row |= {f"{dtype} steps": int(info.n_iter), f"{dtype} gap": float(info.error)}
        yield row


def rlsdp() -> Iterator[Row]:
    """Cosine 1-NN accuracy over 20 splits."""
    for name, per_class in (("ORL", 5), ("Yale", 5), ("YaleB", 10)):
        (X, y), row = dataset(name), {"case": f"{name} {per_class}"}
        for dtype in precisions():
            scores = []
            for train, test in zip(*splits(name, per_class), strict=True):
                Z = np.asarray(rlsjax.transform(rlsjax.fit_rlsdp(X[train], y[train]), X))
                scores.append(float(rlsjax.nn_accuracy(Z[test], y[test], Z[train], y[train])))
            row[dtype] = 100 * np.mean(scores)
        yield row


def ggefs() -> Iterator[Row]:
    """k-means ACC, with k the class count."""
    rows = []
    for name in SELECTION:
        X, y = dataset(name)
        orders = {
            dtype: np.asarray(rlsjax.fit_ggefs(X, n_components=len(set(y))).order)
            for dtype in precisions()
        }
        row = {dtype: ranking_scores(X, y, order)[0] for dtype, order in orders.items()}
        row["random"] = chance_scores(X, y)[0]
        row["top 100 shared"] = len(np.intersect1d(*(order[:100] for order in orders.values())))
        rows.append(row)
        yield {"case": name} | row
    yield {"case": "mean"} | {key: np.mean([row[key] for row in rows]) for key in rows[0]}


def main() -> None:
    """Run the groups named on the command line, or all. The lasso's needs SPAMS."""
    groups = {group.__name__: group for group in (lrsp, rlsdp, ggefs, lasso)}
    for name in sys.argv[1:] or groups:
        try:
            report(f"accuracy_{name}", groups[name]())
        except ImportError as error:
            print(f"{name}: skipped, {error}")


if __name__ == "__main__":
    main()
