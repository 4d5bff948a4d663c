"""The selection protocol: clustering and classification against the number of features kept."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from rlsjax.cluster import kmeans
from rlsjax.core.checks import as_count
from rlsjax.core.scaling import unit_columns
from rlsjax.metrics import clustering_accuracy, nmi, nn_accuracy
from rlsjax.selection.ggefs import fit_ggefs, sample_graph
from rlsjax.selection.nonnegative import fit_ggefs_nonnegative
from rlsjax.study import journal, plots, report, samples
from rlsjax.study.files import Dataset
from rlsjax.study.latex import write_latex
from rlsjax.study.methods import ALL_FEATURES, RANDOM, SELECTORS, Method, label, output, resolve
from rlsjax.study.samples import Split

DEFAULT_METHODS = ("GGEFS", "Laplacian", "Variance")
SCALINGS = ("none", "rows", "columns")
_ON_LRSP = (fit_ggefs, fit_ggefs_nonnegative)
_SHOWN = 20  # features in the LaTeX table and the figure


def select(
    data: Dataset,
    out: str | os.PathLike[str],
    *,
    methods: Iterable[Any] | str = DEFAULT_METHODS,
    counts: Sequence[int] | None = None,
    n_starts: int = 20,
    n_folds: int = samples.N_FOLDS,
    normalize: str = "none",
    tune: bool = False,
    seed: int = 0,
    progress: journal.Progress = None,
) -> report.Report:
    """Rank the features; given labels, score the rankings beside random columns and all of them.

    The ranking on all samples is what `features` holds and what k-means clusters with. For 1-NN
    each method is fitted again inside each fold.

    Args:
        data: From `load`, or `Dataset(X, y)`.
        out: A new or empty folder; or that of the same run, which is then resumed.
        methods: Names in `SELECTORS`, "all", scikit-learn transformers or `Method`s. A transformer
            with no `scores_` or `ranking_` is scored once, on its whole output.
        counts: How many features to keep. By default 50, 100, …, 300; below 600 features, six
            even steps up to half of them.
        n_starts: How many k-means starts are each scored.
        n_folds: How many folds 1-NN gets, unless the file has its own split. 0 leaves 1-NN out.
        normalize: "none", "rows" or "columns"; applied before selecting and scoring.
        tune: Also run each method's grid. A supervised method cross-validates it on the samples
            that it is fitted on; for the others the labels choose, and the table says so.
        seed: Draws the folds, the random columns and the k-means starts.
        progress: Called with a line of text before each step.
    """
    data = samples.checked(data)
    samples.choice("normalize", normalize, SCALINGS)
    samples.non_negative("seed", seed)
    samples.non_negative("n_folds", n_folds)
    n_starts, d = as_count("n_starts", n_starts), data.X.shape[1]
    if counts is None:
        counts = np.ceil(np.arange(1, 7) * min(d, 600) / 12).astype(int).tolist()
    sizes = samples.checked_sizes("counts", counts, d, f"{d} feature(s)")
    rivals, y, splits = resolve(methods, SELECTORS), None, []
    if data.y is None:
        if needy := [method.name for method in rivals if method.supervised] + ["tune="] * tune:
            raise ValueError(f"{needy[0]} needs labels, and this data has none.")
    else:
        y = np.unique(data.y, return_inverse=True)[1]
        rivals += [Method(RANDOM, None), Method(ALL_FEATURES, None)]
        own = data.split is not None and n_folds > 0
        splits = samples.checked_splits([data.split], len(y)) if own else []
        splits = splits or samples.folds(y, n_folds, seed)

    settings = {"methods": rivals, "counts": sizes, "n_starts": n_starts, "nmi": "arithmetic"}
    settings |= {"normalize": normalize, "tune": tune, "seed": seed}
    settings["folds"] = {"count": len(splits), "sha256": journal.digest(*sum(splits, ()))}
    folder = journal.claim(out, journal.manifest("select", data, settings))
    bench = _Bench(data.X, y, sizes, normalize, n_starts, seed)
    steps: list[journal.Step] = []
    for method in rivals:
        for setting, point in _settings(method, tune):
            what = {"method": method.name, "setting": setting}
            steps.append((what, functools.partial(bench.cluster, method, point)))
            for run, split in enumerate(splits):
                work = functools.partial(bench.classify, method, point, split, run)
                steps.append((what | {"metric": "1-NN", "run": run}, work))
    results = journal.perform(folder, steps, progress)

    features = _write_features(folder, results, data.feature_names)
    troubles, failed = report.troubles(results)
    if y is None:
        notes = [f"No labels, so no scores. The best of {d} features are shown.", *troubles]
        table, nothing = _side_by_side(features), pd.DataFrame()
        return report.Report(folder, table, notes, nothing, nothing, failed, features)
    metrics = ["ACC", "NMI", "1-NN"][: 2 + bool(splits)]
    where = "the file's own split" if data.split is not None else f"{len(splits)} fold(s)"
    notes = [
        f"Percentages, averaged over {', '.join(map(str, sizes))} features. ACC and NMI "
        f"(arithmetic normaliser): mean ± deviation over {n_starts} k-means start(s).",
        *[f"1-NN: Euclidean, over {where}; features are selected on training samples only."]
        * bool(splits),
        f"† The count (in brackets){' and settings were' if tune else ' was'} chosen on the labels "
        "that score it, so these scores are optimistic.",
        *["‡ Was given the labels, which also score its ACC and NMI."]
        * any(method.supervised for method in rivals),
        *troubles,
    ]
    runs = report.tidy(results)
    table, summary = _write_scores(folder, runs, rivals, metrics, notes)
    return report.Report(folder, table, notes, runs, summary, failed, features)


def _settings(method: Method, tune: bool) -> list[tuple[str, dict | None]]:
    """The points to run, with their names; None asks for the cross-validated one."""
    if not tune or not method.grid:
        return [("default", {})]
    if method.supervised:
        return [("default", {}), ("tuned", None)]
    return [(label(point), point) for point in method.points()]


class _Fitted(NamedTuple):
    """Training and test rows with their columns best first, and the ranking if there is one."""

    train: np.ndarray
    test: np.ndarray
    order: np.ndarray | None = None
    scores: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class _Bench:
    """Fits a selector and scores its leading features."""

    X: np.ndarray
    y: Any
    sizes: list[int]
    normalize: str
    n_starts: int
    seed: int
    graphs: dict[bytes, Any] = dataclasses.field(default_factory=dict)

    @property
    def n_classes(self) -> int | None:
        """The class count, which is all that an unsupervised method learns of the labels."""
        return None if self.y is None else int(self.y.max()) + 1

    def fit(self, method: Method, point: dict | None, split: Split) -> _Fitted:
        """Scale and rank on the training rows."""
        train, test = samples.scaled(self.X, split, self.normalize)
        if method.fit is None:
            return _Fitted(train, test)
        if point is None:
            point = self.best_point(method, split[0])
        y, c = None if self.y is None else self.y[split[0]], self.n_classes
        offered = {"n_classes": c, "n_components": c and min(c, *train.shape)}
        if method.fit in _ON_LRSP and (method.defaults | point)["n_landmarks"] is None:
            offered["graph"] = self.graph(train, split[0])
        model = method(train, y, point, self.seed, **offered)
        if not method.is_transformer:
            order, scores = np.asarray(model.order), np.asarray(model.scores)
            if not np.isfinite(scores).all() or not scores.any():
                raise ValueError("It gave no feature a finite score above zero.")
        else:
            found = -model.ranking_ if hasattr(model, "ranking_") else getattr(model, "scores_", 0)
            if (scores := np.asarray(found)).shape != (train.shape[1],):
                return _Fitted(output(model, train), output(model, test))
            order = np.argsort(-scores, kind="stable")  # NaN comes last
        return _Fitted(train[:, order], test[:, order], order, scores)

    def graph(self, train: np.ndarray, rows: np.ndarray) -> Any:
        """GGEFS's graph of these rows, which its whole grid shares."""
        if (key := rows.tobytes()) not in self.graphs:
            self.graphs[key] = sample_graph(jax.jit(unit_columns)(train), None)[0]
        return self.graphs[key]

    def best_point(self, method: Method, train: np.ndarray) -> dict:
        """The point of the grid with the best 1-NN accuracy over folds of these rows."""
        folds = samples.folds(self.y[train], samples.N_FOLDS, self.seed)

        def validate(point: dict) -> float:
            steps = [self.classify(method, point, (train[a], train[b]), 0) for a, b in folds]
            return round(sum(row["score"] for step in steps for row in step["scores"]), 3)

        return max(method.points(), key=validate)

    def subsets(self, method: Method, fitted: _Fitted, run: int) -> dict[int, list[np.ndarray]]:
        """The training and test rows on each count of features. Random draws anew in each run."""
        parts, d = list(fitted[:2]), fitted.train.shape[1]
        if method.name == RANDOM:
            order = np.random.default_rng([self.seed, run, d]).permutation(d)
            parts = [Z[:, order[: self.sizes[-1]]] for Z in parts]
        elif fitted.order is None:
            return {d: parts}
        return {m: [samples.leading(Z, m, self.sizes[-1]) for Z in parts] for m in self.sizes}

    def cluster(self, method: Method, point: dict | None) -> dict[str, Any]:
        """The ranking on all samples and, given labels, the score of each k-means start."""
        rows = np.arange(len(self.X))
        fitted, result = self.fit(method, point, (rows, rows[:1])), {}
        if fitted.order is not None and fitted.scores is not None and point == {}:
            result = {"order": fitted.order.tolist(), "values": fitted.scores.tolist()}
        if (c := self.n_classes) is None:
            if not result:
                raise ValueError("It has no scores_ or ranking_, and there are no labels to score.")
            return result
        scores = []
        for run, key in enumerate(jax.random.split(jax.random.key(self.seed), self.n_starts)):
            for size, (Z, _) in self.subsets(method, fitted, run).items():
                labels = kmeans(Z, n_clusters=c, key=key, n_init=1).labels
                for metric, measure in (("ACC", clustering_accuracy), ("NMI", nmi)):
                    score = 100 * float(measure(self.y, labels, n_classes=c, n_clusters=c))
                    scores.append({"metric": metric, "size": size, "run": run, "score": score})
        return result | {"scores": scores}

    def classify(self, method: Method, point: dict | None, split: Split, run: int) -> dict:
        """1-NN accuracy on the test rows."""
        y_train, y = (self.y[rows] for rows in split)
        subsets = self.subsets(method, self.fit(method, point, split), run)
        right = {
            size: float(nn_accuracy(test, y, train, y_train, metric="euclidean"))
            for size, (train, test) in subsets.items()
        }
        return {"scores": [{"size": size, "score": 100 * right[size]} for size in right]}


def _write_features(
    folder: Path, results: list[dict[str, Any]], names: Sequence[str] | None
) -> pd.DataFrame:
    rows = [
        (step["method"], rank, j, names[j] if names else f"column {j}", step["values"][j])
        for step in results
        for rank, j in enumerate(step.get("order", []), 1)
    ]
    features = pd.DataFrame(rows, columns=["method", "rank", "column", "name", "score"])
    report.write_csv(features, folder / "features.csv")
    if rows:
        caption = "The best features of each method, fitted on all samples."
        write_latex(_side_by_side(features), [caption], folder / "features.tex")
        first = features[features.method == features.method.iloc[0]]
        plots.write_scores(first[:_SHOWN], folder / "features")
    return features


def _side_by_side(features: pd.DataFrame) -> pd.DataFrame:
    top = features[features["rank"] <= _SHOWN]
    names = top.pivot(index="rank", columns="method", values="name")[top.method.unique()]
    return names.rename_axis(index="Rank").reset_index()


def _write_scores(
    folder: Path, runs: pd.DataFrame, rivals: list[Method], metrics: list[str], notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    good, parts, columns = report.complete(runs), [], []
    for metric in metrics:
        scored = good[good.metric == metric]
        parts.append(report.over_runs(scored[scored.setting == "default"], metric))
        # A supervised method's settings are never chosen on the labels that score it.
        tuned = scored.method.isin(scored.method[scored.setting == "tuned"])
        parts.append(report.best(scored[~tuned | (scored.setting == "tuned")], f"{metric}†"))
        columns += [metric, f"{metric}†"]
    summary = pd.concat(parts, ignore_index=True)
    names = {method.name: method.name + "‡" * method.supervised for method in rivals}
    table = report.as_text(summary, names, columns)
    report.write_csv(runs, folder / "runs.csv")
    write_latex(table, notes, folder / "table.tex")
    marked = good.assign(method=good.method.map(names))
    plots.write_curves(marked, list(names.values()), metrics, "Features", folder / "curves")
    return table, summary
