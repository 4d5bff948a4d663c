"""Accuracy of `tune_rlsdp` against untuned RLSDP and scikit-learn's auto-shrinkage LDA.

Every method sees training labels only and is scored by cosine 1-NN. Each variant compiles anew for
each data set, so only the default runs on all of them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from experiments import data
from rlsjax import fit_rlsdp, nn_accuracy, transform
from rlsjax.tune import tune_rlsdp

# Training samples a class, and the number of splits. Faces use Deng Cai's splits.
SETS = {
    "ORL": (5, 20),
    "Yale": (5, 20),
    "YaleB": (10, 5),
    "COIL20": (5, 5),
    "Isolet": (6, 5),
    "TOX-171": (15, 5),
}
VARIANTS: dict[str, dict[str, Any]] = {
    "Tuned": {},
    "`refine=True`": {"refine": True},
    "`equalize=False`": {"equalize": False},
}


def splits(name: str, y: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Training and test indices."""
    per_class, count = SETS[name]
    if name in data.FACES:
        yield from zip(*data.splits(name, per_class, count), strict=True)
        return
    rng = np.random.default_rng(0)
    for _ in range(count):
        drawn = [rng.permutation(np.flatnonzero(y == c))[:per_class] for c in np.unique(y)]
        yield np.concatenate(drawn), np.setdiff1d(np.arange(len(y)), drawn)


def accuracies(
    X: np.ndarray,
    y: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    variants: list[dict[str, Any]],
) -> list[float]:
    """Auto-shrinkage LDA, untuned RLSDP, then each variant, in percent."""
    rows = data.unit_rows(X)
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto").fit(rows[train], y[train])
    projections = [lda.transform(rows - rows[train].mean(axis=0))]  # this solver does not centre
    models = [fit_rlsdp(X[train], y[train])]
    models += [tune_rlsdp(X[train], y[train], **options).model for options in variants]
    projections += [np.asarray(transform(model, X)) for model in models]
    return [100 * float(nn_accuracy(Z[test], y[test], Z[train], y[train])) for Z in projections]


def main() -> None:
    """Print the table as it grows, then write it."""
    header = ["Data (a class, splits)", "Auto-shrinkage LDA", "Untuned", *VARIANTS]
    lines = ["| " + " | ".join(header) + " |", "|" + "---|" * len(header)]
    print(*lines, sep="\n")
    for name in SETS:
        X, y = data.dataset(name)
        variants = list(VARIANTS.values()) if name in data.FACES else [{}]
        scores = np.array([accuracies(X, y, *split, variants) for split in splits(name, y)])
        cells = [f"{column.mean():.1f} ± {column.std(ddof=1):.1f}" for column in scores.T]
        cells += ["not run"] * (len(VARIANTS) - len(variants))
        lines.append(f"| {name} {SETS[name]} | " + " | ".join(cells) + " |")
        print(lines[-1], flush=True)
    data.OUTPUT.mkdir(exist_ok=True)
    (data.OUTPUT / "tuning.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
