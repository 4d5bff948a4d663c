"""W_c X: each sample rebuilt from the same-class entries of its ridge code on all the others."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlsjax.core.classes import Classes, same_class, tile_by_class
from rlsjax.core.info import Info, closed_form
from rlsjax.core.loop import in_blocks
from rlsjax.solvers.ridge import hat_factor, ridge_graph


def class_reconstruction(X: Array, classes: Classes, lam: Array) -> tuple[Array, Info]:
    """W_c X and its report, in memory linear in n once n is a few times d.

    With H = QQᵀ the ridge hat matrix and h its diagonal, row i is (qᵢ Σⱼ qⱼᵀxⱼ − hᵢxᵢ) / (1 − hᵢ),
    summed over the samples j of i's class.
    """
    (n, d), mesh = X.shape, jax.typeof(X).sharding.mesh
    sharded = mesh.size > 1 and not mesh.manual_axes and n % mesh.size == 0
    if n <= 3 * d:
        W, info = ridge_graph(X, lam=lam)
        return jnp.where(same_class(classes), W, 0) @ X, info
    Q, h, error = hat_factor(X, lam)
    if sharded:
        local = functools.partial(_by_tables, n_classes=len(classes.sizes), axes=mesh.axis_names)
        rows = jax.P(mesh.axis_names)
        spread = jax.shard_map(local, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)
        total = spread(Q, X, classes.index)
    else:
        total = _by_sorted_blocks(Q, X, classes.index)
    return (total - h[:, None] * X) / (1 - h)[:, None], closed_form(error)


def _by_sorted_blocks(Q: Array, X: Array, index: Array) -> Array:
    """(QQᵀ on same-class pairs) X in O(nd²), however many classes there are.

    Once sorted, only one class can cross the boundary between two blocks. A pass in each direction
    carries that class's d × d sum.
    """
    n, d = X.shape
    size, order = max(d, 64), jnp.argsort(index)
    blocks = in_blocks(Q[order], size), in_blocks(X[order], size), in_blocks(index[order], size, -1)

    def visit(carry: tuple[Array, Array], block: tuple, last: int) -> tuple[tuple, Array]:
        (total, label), (q, x, labels) = carry, block
        result = jnp.where((labels == label)[:, None], q @ total, 0)
        if last == -1:
            result += jnp.where(labels[:, None] == labels[None, :], q @ q.T, 0) @ x
        total = jnp.where(labels[last] == label, total, 0)
        total += jnp.where((labels == labels[last])[:, None], q, 0).T @ x
        return (total, labels[last]), result

    start = jnp.zeros((d, d), X.dtype), jnp.asarray(-1, index.dtype)
    _, before = lax.scan(functools.partial(visit, last=-1), start, blocks)
    _, after = lax.scan(functools.partial(visit, last=0), start, blocks, reverse=True)
    return (before + after).reshape(-1, d)[jnp.zeros_like(order).at[order].set(jnp.arange(n))]


def _by_tables(Q: Array, X: Array, index: Array, n_classes: int, axes: tuple) -> Array:
    """The same on one device's rows. Only the (c, d, d) table of class sums is exchanged."""
    tiles = tile_by_class(index, n_classes)
    q = tiles.pack(Q)
    sums = jnp.einsum("tsi,tsj->tij", q, tiles.pack(X))
    table = lax.psum(jax.ops.segment_sum(sums, tiles.owner, n_classes), axes)
    return tiles.unpack(q @ table[tiles.owner])
