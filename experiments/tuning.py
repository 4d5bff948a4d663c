"""Accuracy of `tune_rlsdp` against untuned RLSDP and scikit-learn's auto-shrinkage LDA.

Every method sees training labels only and is scored by cosine 1-NN.
"""

from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from experiments import data
from experiments.tables import markdown, percent, save
from rlsjax import fit_rlsdp, nn_accuracy, transform, tune_rlsdp

# Training samples a class, and how many of Deng Cai's splits.
SETS = {"ORL": (5, 20), "Yale": (5, 20), "YaleB": (10, 5)}
VARIANTS: dict[str, dict[str, Any]] = {
    "Tuned": {},
    "`refine=True`": {"refine": True},
    "`equalize=False`": {"equalize": False},
}


def accuracies(X: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> list[float]:
    """Auto-shrinkage LDA, untuned RLSDP, then each variant."""
    rows = data.unit_rows(X)
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto").fit(rows[train], y[train])
    projections = [lda.transform(rows - rows[train].mean(axis=0))]  # this solver does not centre
    models = [fit_rlsdp(X[train], y[train])]
    models += [tune_rlsdp(X[train], y[train], **options).model for options in VARIANTS.values()]
    projections += [np.asarray(transform(model, X)) for model in models]
    return [float(nn_accuracy(Z[test], y[test], Z[train], y[train])) for Z in projections]


def main() -> None:
    """Score every split, and write the table."""
    rows = []
    for name in SETS:
        X, y = data.dataset(name)
        splits = zip(*data.splits(name, *SETS[name]), strict=True)
        scores = np.array([accuracies(X, y, train, test) for train, test in splits])
        rows.append([f"{name} {SETS[name]}", *(percent(column, 1) for column in scores.T)])
    caption = (
        "Test accuracy (%) by cosine 1-NN in float32: mean ± deviation over Deng Cai's splits. The "
        'baseline is scikit-learn\'s `LinearDiscriminantAnalysis(shrinkage="auto")` on unit rows.'
    )
    header = ["Data (a class, splits)", "Auto-shrinkage LDA", "Untuned", *VARIANTS]
    save("tuning", caption, markdown(header, rows))


if __name__ == "__main__":
    main()
