"""The recognition protocol: accuracy against the dimension of a projection."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlsjax.classify import crc_classify, src_classify
from rlsjax.core.checks import as_count
from rlsjax.metrics import nn_accuracy
from rlsjax.projection.embedding import transform
from rlsjax.study import journal, plots, report, samples
from rlsjax.study.files import Dataset
from rlsjax.study.latex import write_latex
from rlsjax.study.methods import ALL_FEATURES, PROJECTIONS, Method, label, output, resolve
from rlsjax.study.samples import Split

DEFAULT_METHODS = ("RLSDP", "LDA", "PCA", "LPP", "CRP")
CLASSIFIERS = {"nn": "cosine 1-NN", "crc": "CRC", "src": "SRC"}
SCALINGS = ("cv", "rows", "columns", "none")
METRIC = "Accuracy"


def recognize(
    data: Dataset,
    out: str | os.PathLike[str],
    *,
    methods: Iterable[Any] | str = DEFAULT_METHODS,
    n_train: int | None = None,
    sessions: int | None = None,
    splits: Sequence[Split] | None = None,
    n_splits: int | None = None,
    dimensions: Sequence[int] | None = None,
    classifier: str = "nn",
    normalize: str = "cv",
    tune: bool = False,
    seed: int = 0,
    progress: journal.Progress = None,
) -> report.Report:
    """Compare projections on the same splits and scaling, beside no projection at all.

    Give at most one of `n_train`, `sessions` and `splits`. With none, the file's own split is used;
    if it has none, `n_train` is half of the smallest class.

    Args:
        data: From `load`, or `Dataset(X, y)`.
        out: A new or empty folder; or that of the same run, which is then resumed.
        methods: Names in `PROJECTIONS`, "all", scikit-learn transformers or `Method`s.
        n_train: Train on this many random samples of each class.
        sessions: Train on the first so many samples of each class, in file order.
        splits: Pairs of training and test rows.
        n_splits: How many random splits; by default 10.
        dimensions: Where to score. By default about 12 values up to 100, or up to one fewer than
            the classes if that is more.
        classifier: "nn" (cosine 1-NN), "crc" or "src".
        normalize: "rows", "columns", "none", or "cv": in each split, whichever of the first two
            cross-validates better on the training samples under LDA and 1-NN.
        tune: Also score each method at the settings and dimension that cross-validate best on
            the training samples.
        seed: Draws the splits and folds.
        progress: Called with a line of text before each step.
    """
    data = samples.checked(data)
    if data.y is None:
        raise ValueError("Recognition needs labels, and this data has none.")
    samples.choice("classifier", classifier, list(CLASSIFIERS))
    samples.choice("normalize", normalize, SCALINGS)
    samples.non_negative("seed", seed)
    rivals = [*resolve(methods, PROJECTIONS), Method(ALL_FEATURES, None)]
    splits, how = _choose_splits(data, data.y, n_train, sessions, splits, n_splits, seed)
    classes, y = np.unique(data.y, return_inverse=True)
    n, d = min(len(train) for train, _ in splits), data.X.shape[1]
    if dimensions is None:
        top = max(1, min(n - 1, d, max(100, len(classes) - 1)))
        dimensions = (
            np.linspace(top**0.5 / 2 + 1, top, 12).round().clip(1, top).astype(int).tolist()
        )
    reason = f"{n} training samples of {d} feature(s)"
    sizes = samples.checked_sizes("dimensions", dimensions, min(n - 1, d), reason)
    if tune and not all(samples.folds(y[train], 1, seed) for train, _ in splits):
        raise ValueError("Tuning holds samples out, so it needs 2 training samples in some class.")

    settings = {"methods": rivals, "dimensions": sizes, "classifier": classifier}
    settings |= {"normalize": normalize, "tune": tune, "seed": seed}
    settings["splits"] = {"rule": how, "sha256": journal.digest(*(r for s in splits for r in s))}
    folder = journal.claim(out, journal.manifest("recognize", data, settings))
    bench = _Bench(data.X, y, len(classes), sizes, classifier, seed)

    @functools.cache
    def scaling(run: int) -> str:
        return bench.better_scaling(splits[run][0]) if normalize == "cv" else normalize

    def work(method: Method, setting: str, run: int) -> dict[str, Any]:
        score = bench.tuned if setting == "tuned" else bench.untuned
        return score(method, splits[run], scaling(run)) | {"scaling": scaling(run)}

    steps: list[journal.Step] = [
        (
            {"method": method.name, "setting": setting, "run": run},
            functools.partial(work, method, setting, run),
        )
        for method in rivals
        for setting in ["default", "tuned"][: 1 + tune]
        for run in range(len(splits))
    ]
    results = journal.perform(folder, steps, progress)
    intro = f"Accuracy (%) of {CLASSIFIERS[classifier]} on {how}."
    return _write(folder, results, [method.name for method in rivals], intro, tune)


def _choose_splits(
    data: Dataset,
    y: np.ndarray,
    n_train: int | None,
    sessions: int | None,
    splits: Sequence[Split] | None,
    n_splits: int | None,
    seed: int,
) -> tuple[list[Split], str]:
    """The splits, and the rule that gave them in words."""
    given = sum(option is not None for option in (n_train, sessions, splits))
    if given > 1:
        raise ValueError("Give only one way to split: n_train=, sessions= or a list of splits.")
    if n_train is not None or (not given and data.split is None):
        half = max(1, int(np.unique(y, return_counts=True)[1].min()) // 2)
        size = half if n_train is None else as_count("n_train", n_train)
        count = 10 if n_splits is None else as_count("n_splits", n_splits)
        drawn = [samples.per_class_split(y, size, [seed, run]) for run in range(count)]
        return drawn, f"{count} random split(s) with {size} training sample(s) a class"
    if n_splits is not None:
        raise ValueError("n_splits= counts random splits, but this split is fixed: add n_train=.")
    if sessions is not None:
        split = samples.per_class_split(y, as_count("sessions", sessions))
        return [split], f"one split: the first {sessions} sample(s) of each class train"
    if splits is None:
        return samples.checked_splits([data.split], len(y)), "the file's own split"
    return samples.checked_splits(splits, len(y)), f"{len(splits)} given split(s)"


@dataclasses.dataclass(frozen=True)
class _Bench:
    """Scores a method on a split. Whatever is fitted or chosen sees the training rows only."""

    X: np.ndarray
    y: np.ndarray
    n_classes: int
    sizes: list[int]
    classifier: str
    seed: int

    def project(self, method: Method, point: dict, split: Split, scaling: str) -> list[np.ndarray]:
        """The training and test rows in the method's coordinates."""
        parts = samples.scaled(self.X, split, scaling)
        if method.fit is None:
            return list(parts)
        k = None if method.by_class else min(self.sizes[-1], len(split[0]) - 1)
        offered = {"n_classes": self.n_classes, "n_components": k, "normalize": None}
        model = method(parts[0], self.y[split[0]], point, self.seed, **offered)
        if method.is_transformer:
            return [output(model, part) for part in parts]
        return [np.asarray(transform(model, part))[:, : self.sizes[-1]] for part in parts]

    def accuracy(self, parts: list[np.ndarray], split: Split, size: int) -> float:
        """The percentage right from the first `size` coordinates."""
        width = max(self.sizes[-1], parts[0].shape[1])
        train, test = (samples.leading(Z, min(size, Z.shape[1]), width) for Z in parts)
        y_train, y = (self.y[rows] for rows in split)
        # Rows of one coordinate are all ±1 once CRC or SRC has scaled them.
        if self.classifier == "nn" or min(size, parts[0].shape[1]) == 1:
            return 100 * float(nn_accuracy(test, y, train, y_train))
        classify = crc_classify if self.classifier == "crc" else src_classify
        labels = classify(test, train, y_train, n_classes=self.n_classes).labels
        return 100 * float(np.mean(np.asarray(labels) == y))

    def curve(self, method: Method, point: dict, split: Split, scaling: str) -> dict[int, float]:
        """Accuracy at each dimension below the method's own, and at that."""
        parts = self.project(method, point, split, scaling)
        k = parts[0].shape[1]
        sizes = [size for size in self.sizes if size < k and method.name != ALL_FEATURES]
        return {size: self.accuracy(parts, split, size) for size in [*sizes, k]}

    def folds(self, train: np.ndarray) -> list[Split]:
        """Folds of these training rows."""
        inner = samples.folds(self.y[train], samples.N_FOLDS, self.seed)
        return [(train[fit], train[held]) for fit, held in inner]

    def better_scaling(self, train: np.ndarray) -> str:
        """Rows, unless columns cross-validate better."""
        probe = dataclasses.replace(self, classifier="nn")

        def validate(scaling: str) -> float:
            return sum(
                probe.accuracy(self.project(PROJECTIONS["LDA"], {}, f, scaling), f, self.sizes[-1])
                for f in self.folds(train)
            )

        return max(("rows", "columns"), key=validate)

    def untuned(self, method: Method, split: Split, scaling: str) -> dict[str, Any]:
        """The test curve at the method's own settings."""
        curve = self.curve(method, {}, split, scaling)
        return {"scores": [{"size": size, "score": score} for size, score in curve.items()]}

    def tuned(self, method: Method, split: Split, scaling: str) -> dict[str, Any]:
        """The test score at the best point and dimension; ties go to defaults, then to more."""
        candidates = []
        for point in method.points():
            curves = [self.curve(method, point, fold, scaling) for fold in self.folds(split[0])]
            means = pd.DataFrame(curves).mean().sort_index(ascending=False).round(3)
            candidates += [(mean, point, size) for size, mean in means.items()]
        _, point, size = max(candidates, key=lambda candidate: candidate[0])
        score = self.accuracy(self.project(method, point, split, scaling), split, size)
        return {"scores": [{"size": size, "score": score}], "chosen": label(point)}


def _write(
    folder: Path, results: list[dict[str, Any]], names: list[str], intro: str, tune: bool
) -> report.Report:
    runs = report.tidy(results).assign(metric=METRIC)
    good = report.complete(runs)
    default = good[good.setting == "default"]
    full = default[default["size"] == default.groupby(["method", "run"])["size"].transform("max")]
    columns = ["Full dimension", "Best dimension†", "Tuned"][: 2 + tune]
    widths = full.groupby("method")["size"].max().reset_index()
    parts = [
        report.over_runs(full, columns[0]).merge(widths),
        report.best(default, columns[1]),
        report.over_runs(good[good.setting == "tuned"], "Tuned"),
    ]
    summary = pd.concat(parts, ignore_index=True)
    used = {step["run"]: step["scaling"] for step in results if "scaling" in step}
    counts = pd.Series(used, dtype=str).value_counts().items()
    scalings = ", ".join(f"{name} in {count} split(s)" for name, count in counts)
    troubles, failed = report.troubles(results)
    notes = [
        f"{intro} Mean ± deviation over splits (dimension). Scaling: {scalings}.",
        "† The dimension was chosen on the test labels, so these scores are optimistic.",
        *["Tuned: settings and dimension cross-validated on the training samples."] * tune,
        *troubles,
    ]
    table = report.as_text(summary, {name: name for name in names}, columns)
    report.write_csv(runs, folder / "runs.csv")
    write_latex(table, notes, folder / "table.tex")
    plots.write_curves(good, names, [METRIC], "Dimension", folder / "curves")
    return report.Report(folder, table, notes, runs, summary, failed)
