"""Recognising a run: by what goes in, the shape of what comes out, and one recomputed point."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlsjax.core.info import Info
from rlsjax.sweeps.program import Job, raw
from rlsjax.sweeps.store import digest


def layout(job: Job) -> dict[str, Any]:
    """The part of the manifest that shapes decide."""
    paths = [path for path, _ in jax.tree.leaves_with_path(job.result)]
    return {
        "axes": [{"name": n, "length": size} for n, size in zip(job.grid, job.shape, strict=True)],
        "outputs": [
            {
                "path": jax.tree_util.keystr(path, simple=True, separator="/"),
                "shape": list(leaf.shape),
                "dtype": leaf.dtype.name,
            }
            for path, leaf in zip(paths, job.blank_outputs(), strict=True)
        ],
    }


def manifest(job: Job) -> dict[str, Any]:
    """The layout, with digests of the grid, the data and the closed-over arrays."""
    described = layout(job)
    for axis, values in zip(described["axes"], job.grid.values(), strict=True):
        axis["values"] = _digest(jax.tree.leaves(values))
    # As a set: the order and multiplicity of constants are up to JAX.
    closure = digest(sorted({_digest([array]) for array in job.closed_over}))
    return {**described, "data": _digest(job.args), "closure": closure}


def _digest(leaves: Sequence[Any]) -> str:
    def plain(leaf: Any) -> Any:
        if hasattr(leaf, "__array__") or isinstance(leaf, jax.Array):
            return raw(leaf)
        # Other objects print their address, so the recomputed point has to vouch for them.
        return repr(leaf) if isinstance(leaf, str | int | float | complex) else "object"

    return digest([plain(leaf) for leaf in leaves])


def telling_point(done: np.ndarray, outputs: Sequence[np.ndarray]) -> int:
    """The last stored point among those with the most finite outputs; a failed one says little."""
    points = np.flatnonzero(done)[::-1]
    finite = np.zeros(len(points), int)
    for output in outputs:
        finite += np.isfinite(output).all(axis=tuple(range(1, output.ndim)))[points]
    return int(points[finite.argmax()])


def same_result(job: Job, stored: Sequence[np.ndarray], fresh: Sequence[np.ndarray]) -> bool:
    """Whether two results at one point differ by no more than another device's rounding could.

    Of an `Info` only the status counts, since rounding moves step counts and errors.
    """
    tree = jax.tree.structure(job.result)

    def decisive(leaves: Sequence[np.ndarray]) -> list[np.ndarray]:
        result = jax.tree.unflatten(tree, leaves)
        nodes = jax.tree.leaves(result, is_leaf=lambda n: isinstance(n, Info))
        return [np.asarray(node.status if isinstance(node, Info) else node) for node in nodes]

    return all(map(_close, decisive(stored), decisive(fresh)))


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    if not jnp.issubdtype(a.dtype, jnp.inexact):
        return int((a != b).sum()) <= a.size // 20  # near-ties may swap in a ranking
    tolerance = float(jnp.finfo(a.dtype).eps) ** 0.5
    a, b = a.astype(complex), b.astype(complex)
    peak = np.abs(a[np.isfinite(a)]).max(initial=0)
    return bool(np.allclose(a, b, rtol=0, atol=tolerance * peak, equal_nan=True))
