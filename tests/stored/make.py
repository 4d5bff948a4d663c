"""Write the folders in 0.1.1/, with that release on the path: `python make.py` in an empty folder.

Users hold such folders, so they are never made again with a later release.
"""

from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA

import rlsjax
from rlsjax.study import Dataset, recognize, select

y = np.tile([0, 1, 2], 12)
X = np.random.default_rng(0).normal(size=(36, 8)) + 1.5 * np.eye(3, 8)[y]
names = ["=SUM(A1)", "NA", "007", "d", "e", "f", "g", "h"]

grid = {"a": [1, 2, 3], "b": [0.5, 1.5]}
line = lambda x, a, b: {"line": a * x + b, "total": (a * x + b).sum()}  # noqa: E731
rlsjax.sweep(line, grid, np.array([1.0, 2.0]), chunk_size=2, directory="sweep")
data, labels = Dataset(X, y, names), {"counts": [2, 4], "n_starts": 2, "n_folds": 2, "tune": True}
options = {"n_splits": 2, "dimensions": [2, 4], "tune": True}
reports = [
    recognize(data, "recognize", methods=["RLSDP", PCA(4)], **options),
    select(data, "select", methods=["Laplacian", "RFS"], **labels),
    select(Dataset(X, None, names), "unlabelled", methods=["Variance"]),
]
for report in reports:
    Path(f"{report.folder}.txt").write_text(f"{report}\n", encoding="utf-8")
    for figure in [*report.folder.glob("*.p[dn][fg]")]:
        figure.unlink()
