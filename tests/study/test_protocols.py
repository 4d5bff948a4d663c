"""The two protocols, against scikit-learn and against data whose answer is known."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

from rlsjax.classify import crc_classify, src_classify
from rlsjax.study import PROJECTIONS, SELECTORS, Dataset, Method, recognize, samples, select
from rlsjax.study.methods import resolve

# One shape throughout: 3 classes of 12 samples, 8 features, of which the last 2 tell them apart.
y = np.tile([0, 1, 2], 12)
NOISE = np.random.default_rng(0).normal(size=(36, 8))
X = NOISE + np.pad(np.array([[0, 14], [12, -7], [-12, -7]])[y], ((0, 0), (6, 0)))
EASY, HARD = Dataset(X, y), Dataset(NOISE + X / 12, y)
SPLIT = np.arange(18), np.arange(18, 36)
QUICK = {"dimensions": [2, 4], "normalize": "rows"}


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """Rendering is most of a small run's time; the command's tests cover it."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **keywords: None)


def scores(report, method, **where):
    rows = report.runs[report.runs.method == method]
    for column, value in where.items():
        rows = rows[rows[column] == value]
    return rows.score.to_numpy()


def test_splits_are_balanced_seeded_and_in_file_order():
    labels = np.array(list("babacbacbcc"))
    train, test = samples.per_class_split(labels, 2)
    assert train.tolist() == [0, 1, 2, 3, 4, 7] and test.tolist() == [5, 6, 8, 9, 10]
    a, again, b = (samples.per_class_split(y, 5, [0, run])[0] for run in (0, 0, 1))
    assert np.bincount(y[a]).tolist() == [5, 5, 5]
    assert a.tolist() == again.tolist() != b.tolist()


def test_folds_share_a_shape_and_keep_every_class_in_training():
    labels = np.repeat([0, 1, 2, 3], [1, 2, 7, 9])
    folds = samples.folds(labels, 3, 0)
    assert [np.bincount(labels[held]).tolist() for _, held in folds] == [[0, 1, 2, 3]] * 3
    assert all(sorted([*fit, *held]) == list(range(19)) for fit, held in folds)
    assert sorted(i for _, held in folds for i in held if labels[i] == 3) == list(range(10, 19))
    assert samples.folds(np.arange(4), 3, 0) == []


def test_curve_equals_scikit_learn_at_each_dimension(tmp_path):
    report = recognize(HARD, tmp_path, methods="pca", splits=[SPLIT], **QUICK)
    nearest = KNeighborsClassifier(1, metric="cosine")
    for method, size, middle in [("PCA", 2, PCA(2)), ("PCA", 4, PCA(4)), ("All features", 8, None)]:
        model = make_pipeline(Normalizer(), middle, nearest).fit(HARD.X[:18], y[:18])
        expected = 100 * model.score(HARD.X[18:], y[18:])
        assert scores(report, method, size=size) == pytest.approx([expected])
    cells = report.summary[report.summary.method == "PCA"].set_index("column")["mean"]
    assert cells["Full dimension"] == scores(report, "PCA", size=4)[0]
    assert cells["Best dimension†"] == scores(report, "PCA").max()
    assert "† The dimension was chosen on the test labels" in str(report)


@pytest.mark.parametrize(("name", "classify"), [("crc", crc_classify), ("src", src_classify)])
def test_padding_does_not_change_a_classifier(tmp_path, name, classify):
    report = recognize(HARD, tmp_path, methods=[PCA(4)], sessions=6, classifier=name, **QUICK)
    Z = make_pipeline(Normalizer(), PCA(2)).fit(HARD.X[:18]).transform(HARD.X)
    right = classify(Z[18:], Z[:18], y[:18]).labels == y[18:]
    assert scores(report, "PCA", size=2) == pytest.approx([100 * np.mean(np.asarray(right))])


def test_scaling_and_tuning_never_see_the_test_rows(tmp_path):
    mixed = X * np.where(np.arange(8) < 6, 1000, 1)
    other = np.vstack([mixed[:18], NOISE[18:]])
    rival = Method("mine", PCA(4), grid={"whiten": [False, True]})
    options = {"methods": [rival], "sessions": 6, "dimensions": [2, 4], "tune": True}
    a = recognize(Dataset(mixed, y), tmp_path / "a", **options).runs
    b = recognize(Dataset(other, np.r_[y[:18], y[:17:-1]]), tmp_path / "b", **options).runs
    assert set(a.scaling) == {"columns"}
    assert json.loads((tmp_path / "a/run.json").read_text())["normalize"] == "cv"
    choices = ["scaling", "chosen", "size"]
    assert a[choices].equals(b[choices]) and not a.score.equals(b.score)
    tuned = a[(a.method == "mine") & (a.setting == "tuned")].iloc[0]
    model = make_pipeline(StandardScaler(), PCA(), KNeighborsClassifier(1, metric="cosine"))
    grid = {"pca__whiten": [False, True], "pca__n_components": [4, 2]}
    search = GridSearchCV(model, grid, cv=samples.folds(y[:18], 3, 0)).fit(mixed[:18], y[:18])
    assert tuned["size"] == search.best_params_["pca__n_components"]
    assert tuned.score == pytest.approx(100 * search.score(mixed[18:], y[18:]))


def test_labels_without_signal_score_at_chance(tmp_path):
    # Among 400 columns a leak would find some that fit any labels.
    wide = Dataset(np.random.default_rng(1).normal(size=(36, 400)), y)
    rival = make_pipeline(SelectKBest(k=4), LinearDiscriminantAnalysis())
    first = recognize(wide, tmp_path / "a", methods=[rival], n_splits=8, **QUICK)
    second = select(wide, tmp_path / "b", methods=[SelectKBest()], counts=[4], n_starts=2)
    assert scores(first, "Pipeline").mean() < 48
    assert scores(second, "SelectKBest", metric="1-NN").mean() < 48
    assert "SelectKBest‡" in str(second)


def test_selection_scores_match_scikit_learn_and_keep_the_baselines(tmp_path):
    data = dataclasses.replace(HARD, split=SPLIT)
    report = select(data, tmp_path, methods=["variance", PCA(4)], counts=[2, 4], n_starts=3)
    best = np.argsort(-HARD.X[:18].var(axis=0))[:2]
    model = KNeighborsClassifier(1).fit(HARD.X[:18, best], y[:18])
    expected = 100 * model.score(HARD.X[18:, best], y[18:])
    assert scores(report, "Variance", metric="1-NN", size=2) == pytest.approx([expected])
    assert report.features.column.tolist() == np.argsort(-HARD.X.var(axis=0)).tolist()
    assert report.table.Method.tolist() == ["Variance", "PCA‡", "Random", "All features"]
    assert set(report.runs[report.runs.method == "PCA"]["size"]) == {4}
    assert "arithmetic" in (tmp_path / "table.tex").read_text(encoding="utf-8")


def test_a_grid_is_chosen_on_labels_only_in_the_marked_column(tmp_path):
    def only(columns):
        return lambda X, y: np.isin(np.arange(8), columns).astype(float)

    grid = {"score_func": [only([6, 7])]}
    blind = Method("blind", SelectKBest(only([0, 1]), k=2), grid)
    taught = dataclasses.replace(blind, name="taught", supervised=True)
    options = {"counts": [2, 4], "n_starts": 3, "n_folds": 0, "tune": True}
    report = select(EASY, tmp_path, methods=[blind, taught], **options)
    cells = report.summary.set_index(["method", "column"])
    assert cells["mean"]["blind", "ACC"] < 60 and cells["mean"]["blind", "NMI†"] > 99.9
    assert cells.setting["taught", "ACC†"] == "tuned" and cells["mean"]["taught", "ACC†"] == 100


def test_an_interrupted_run_resumes_to_the_same_files(tmp_path):
    options = {"methods": [PCA(4)], "n_splits": 3, **QUICK}
    recognize(HARD, tmp_path / "whole", **options)

    def interrupt(line):
        if line.startswith("[3/"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        recognize(HARD, tmp_path / "cut", progress=interrupt, **options)
    with (tmp_path / "cut/journal.jsonl").open("a") as journal:
        journal.write('["method PCA, setting default, run 2", {"sco')
    lines = []
    recognize(HARD, tmp_path / "cut", progress=lines.append, **options)
    assert lines[0] == "Resuming: 2 of 6 steps are done." and len(lines) == 5
    for file in (tmp_path / "whole").iterdir():
        assert file.read_bytes() == (tmp_path / "cut" / file.name).read_bytes()


def test_a_folder_belongs_to_one_run(tmp_path):
    options = {"methods": [PCA(4)], "n_splits": 1, **QUICK}
    recognize(HARD, tmp_path / "run", **options)
    before = {file: file.read_bytes() for file in (tmp_path / "run").iterdir()}
    record = json.loads(before[tmp_path / "run/run.json"])
    assert {"data", "seed", "versions", "device"} <= set(record)
    for data, change in [(EASY, {}), (HARD, {"seed": 1}), (HARD, {"methods": [PCA(3)]})]:
        with pytest.raises(ValueError, match="holds another run"):
            recognize(data, tmp_path / "run", **options | change)
    with pytest.raises(ValueError, match="already holds other files"):
        recognize(HARD, tmp_path, **options)
    assert before == {file: file.read_bytes() for file in (tmp_path / "run").iterdir()}


def test_a_run_outlives_an_upgrade_and_records_it(tmp_path):
    options, file = {"methods": [PCA(4)], "n_splits": 2, **QUICK}, tmp_path / "run.json"
    first = recognize(HARD, tmp_path, **options)
    now = json.loads(file.read_bytes())
    old = now | {"versions": now["versions"] | {"rlsjax": "0.1.0"}, "device": "another"}
    file.write_text(json.dumps(old))
    for _ in range(2):
        lines = []
        assert recognize(HARD, tmp_path, progress=lines.append, **options).runs.equals(first.runs)
        assert lines == ["Resuming: 4 of 4 steps are done."]
    since = [{"versions": now["versions"], "device": now["device"]}]
    assert json.loads(file.read_bytes()) == old | {"resumed_with": since}


def test_a_method_that_fails_is_shown_and_the_rest_go_on(tmp_path):
    broken = Method("=broken_%", FunctionTransformer(lambda X: X * np.nan))
    report = recognize(HARD, tmp_path, methods=[broken, PCA(4)], n_splits=2, **QUICK)
    assert report.failed == ["=broken_%"] and report.table.iloc[0, 1] == "failed"
    assert len(scores(report, "PCA")) == 4 and "NaN" in report.notes[-1]
    assert pd.read_csv(tmp_path / "runs.csv").method[0] == "'=broken_%"
    assert r"=broken\_\% & failed" in (tmp_path / "table.tex").read_text(encoding="utf-8")


def test_every_grid_holds_valid_settings_and_the_defaults():
    for table in (PROJECTIONS, SELECTORS):
        for method in resolve("all", table):
            assert all(method.defaults[name] in values for name, values in method.grid.items())


@pytest.mark.parametrize(
    ("protocol", "data", "options", "message"),
    [
        (recognize, Dataset(X), {}, "needs labels"),
        (recognize, Dataset(X.T, y), {}, r"\(36,\) and X has shape \(8, 36\)"),
        (recognize, Dataset(X, y * 0), {}, "two classes"),
        (recognize, EASY, {"n_train": 12}, "nothing to test"),
        (recognize, EASY, {"n_train": 1, "tune": True}, "2 training samples"),
        (recognize, EASY, {"splits": [([0, 1, 2], [2, 3])]}, "both training and test"),
        (recognize, EASY, {"dimensions": [9]}, "at most 8"),
        (recognize, EASY, {"methods": ["PCA", PCA()]}, "Two methods"),
        (select, Dataset(np.where(X > 12, np.nan, X), y), {}, "row 0, column 7"),
        (select, Dataset(X), {"methods": "rfs"}, "RFS needs labels"),
        (select, EASY, {"counts": [0]}, "at least 1"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(
    tmp_path, protocol, data, options, message
):
    with pytest.raises(ValueError, match=message):
        protocol(data, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
