"""First and warm direct calls on well-conditioned data: `python -m experiments.calls`.

It uses only long-standing names, so with another checkout's rlsjax on the path it compares the two.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from sklearn.datasets import load_digits

import rlsjax
from experiments.data import dataset, unit_rows
from experiments.tables import Row, report
from experiments.timing import clock


def cases() -> Iterator[tuple[str, Callable[[], Any]]]:
    """Each call, at its defaults, under its name and shape."""
    faces, more_faces = ([a[::2] for a in dataset(name)] for name in ("ORL", "YaleB"))
    digits, genes = load_digits(return_X_y=True), dataset("lymphoma")
    fits = {
        "rlsdp": (faces, more_faces, digits),
        "lda": (faces, digits),
        "pca": (faces, digits),
        **dict.fromkeys(("lpp", "crp", "spp", "kernel_lda", "laplacian_score"), (faces,)),
        **dict.fromkeys(("ggefs", "ndfs", "udfs"), (genes,)),
    }
    for name, sets in fits.items():
        for X, y in sets:
            fit = getattr(rlsjax, f"fit_{name}")
            options = {"n_components": 9} if name.endswith("fs") else {}
            yield f"fit_{name}, {len(X)} × {X.shape[1]}", partial(fit, np.float32(X), y, **options)
    X, y = np.float32(unit_rows(faces[0])), faces[1]
    for solve in (rlsjax.ridge_graph, rlsjax.lasso_graph):
        yield f"{solve.__name__}, 200 × 1024", partial(solve, X, lam=0.01)
    others = np.float32(dataset("ORL")[0][1::2])
    for classify in (rlsjax.crc_classify, rlsjax.src_classify):
        yield f"{classify.__name__}, 200 × 1024", partial(classify, others, X, y)
    X, y = np.float32(digits[0]), digits[1]
    yield "neighbor_graph, 1797 × 64", partial(rlsjax.neighbor_graph, X)
    yield "kmeans, 1797 × 64", partial(rlsjax.kmeans, X, n_clusters=10)
    yield "nn_accuracy, 897 × 900", partial(rlsjax.nn_accuracy, X[900:], y[900:], X[:900], y[:900])


def rows() -> Iterator[Row]:
    """The first call includes compilation."""
    jax.block_until_ready(jax.numpy.linalg.eigh(np.eye(3)))  # starts the runtime and loads LAPACK
    for case, call in cases():
        start = time.perf_counter()
        jax.block_until_ready(call())
        first = time.perf_counter() - start
        yield {"case": case, "first s": first, "warm ms": 1e3 * clock(call, budget=1)[1]}


if __name__ == "__main__":
    report("calls", rows())
