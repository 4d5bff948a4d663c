"""Default RLSDP beside both fixed scalings, on every set: `python -m experiments.scaling`."""

import numpy as np
from sklearn import datasets
from sklearn.model_selection import StratifiedShuffleSplit

import rlsjax
from experiments import data
from experiments.tables import markdown, percent, save

BUNDLED = ("wine", "breast_cancer", "digits", "iris")
SPLITS = 10


def row(name: str) -> list[str]:
    """Each scaling's accuracy, how often "auto" takes rows, and how far it is behind the better."""
    bundled = getattr(datasets, f"load_{name}", None)
    X, y = bundled(return_X_y=True) if bundled else data.dataset(name)
    if name in data.FACES:
        splits = zip(*data.splits(name, 10 if name == "YaleB" else 5, SPLITS), strict=True)
    else:
        splits = StratifiedShuffleSplit(SPLITS, train_size=0.5, random_state=0).split(X, y)
    scores, rows = {"auto": [], "rows": [], "columns": []}, 0
    for train, test in splits:
        for normalize, own in scores.items():
            model = rlsjax.fit_rlsdp(X[train], y[train], normalize=normalize)
            Z = np.asarray(rlsjax.transform(model, X))
            own.append(float(rlsjax.nn_accuracy(Z[test], y[test], Z[train], y[train])))
            rows += normalize == "auto" and bool(model.scaling.unit_rows)
    auto, *fixed = map(np.mean, scores.values())
    cells = [percent(own, 1) for own in scores.values()]
    return [name, *cells, str(rows), f"{100 * max(max(fixed) - auto, 0):.1f}"]


def main() -> None:
    """Score every set, and write the table."""
    names = dict.fromkeys((*BUNDLED, *data.FACES, *data.SELECTION, *data.MORE))
    caption = (
        f"RLSDP's test accuracy (%) by cosine 1-NN in float32: mean ± deviation over {SPLITS} "
        "splits. Faces use Deng Cai's splits, with 5 training images a person (YaleB: 10). Other "
        "sets train on a stratified half."
    )
    header = ["Data", "auto", "rows", "columns", "Splits on rows", "Behind the better"]
    save("scaling", caption, markdown(header, map(row, names)))


if __name__ == "__main__":
    main()
