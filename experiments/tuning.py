"""Accuracy of `tune_rlsdp` against untuned RLSDP and scikit-learn's auto-shrinkage LDA.

Every method sees training labels only and is scored by cosine 1-NN.
"""

from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from experiments import data
from rlsjax import fit_rlsdp, nn_accuracy, transform
from rlsjax.tune import tune_rlsdp

# Training samples a class, and how many of Deng Cai's splits.
SETS = {"ORL": (5, 20), "Yale": (5, 20), "YaleB": (10, 5)}
VARIANTS: dict[str, dict[str, Any]] = {
    "Tuned": {},
    "`refine=True`": {"refine": True},
    "`equalize=False`": {"equalize": False},
}


def accuracies(X: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> list[float]:
    """Auto-shrinkage LDA, untuned RLSDP, then each variant, in percent."""
    rows = data.unit_rows(X)
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto").fit(rows[train], y[train])
    projections = [lda.transform(rows - rows[train].mean(axis=0))]  # this solver does not centre
    models = [fit_rlsdp(X[train], y[train])]
    models += [tune_rlsdp(X[train], y[train], **options).model for options in VARIANTS.values()]
    projections += [np.asarray(transform(model, X)) for model in models]
    return [100 * float(nn_accuracy(Z[test], y[test], Z[train], y[train])) for Z in projections]


def main() -> None:
    """Print the table as it grows, then write it."""
    header = ["Data (a class, splits)", "Auto-shrinkage LDA", "Untuned", *VARIANTS]
    lines = ["| " + " | ".join(header) + " |", "|" + "---|" * len(header)]
    print(*lines, sep="\n")
    for name in SETS:
        X, y = data.dataset(name)
        splits = zip(*data.splits(name, *SETS[name]), strict=True)
        scores = np.array([accuracies(X, y, train, test) for train, test in splits])
        cells = [f"{column.mean():.1f} ± {column.std(ddof=1):.1f}" for column in scores.T]
        lines.append(f"| {name} {SETS[name]} | " + " | ".join(cells) + " |")
        print(lines[-1], flush=True)
    data.OUTPUT.mkdir(exist_ok=True)
    (data.OUTPUT / "tuning.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
