"""W_c X: each sample rebuilt from the same-class entries of its ridge code on all the others."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlsjax._backend.branches import in_any_lane
from rlsjax._backend.lanes import in_blocks
from rlsjax._backend.linalg import gram
from rlsjax.blocks.classes import Classes, same_class, tile_by_class
from rlsjax.blocks.info import Info
from rlsjax.solvers.leave_one_out import Rows, times_graph


def class_reconstruction(X: Array, classes: Classes, lam: Array, gain: Array) -> tuple[Array, Info]:
    """W_c X and its report, in memory linear in n once n is a few times d.

    The ridge graph is Wᵢⱼ = sᵢ qᵢ·qⱼ, so row i is sᵢ (qᵢ Σⱼ qⱼᵀxⱼ − ‖qᵢ‖² xᵢ), summed over the
    samples j of i's class.
    """

    def by_rows(rows: Rows) -> Array:
        own = classes.index[rows.index][:, None] == classes.index[None, :]
        return jnp.where(own, rows.weights, 0) @ X

    def product(Q: Array) -> Array:
        return _class_product(Q, X, classes) - jnp.sum(Q * Q, axis=1)[:, None] * X

    return times_graph(X, lam, product, by_rows, gain)


def _class_product(Q: Array, X: Array, classes: Classes) -> Array:
    """(QQᵀ on same-class pairs) X, by the way that is fastest at this size."""
    (n, d), mesh = X.shape, jax.typeof(X).sharding.mesh

    def by_all_pairs() -> Array:
        return jnp.where(same_class(classes), gram(Q), 0) @ X

    if n <= 256:
        total = by_all_pairs()
    elif n <= 3 * d:
        width = n // len(classes.sizes) + 2
        even = ~in_any_lane(classes.sizes.max() > width)
        total = lax.cond(even, lambda: _by_class(Q, X, classes, width), by_all_pairs)
    elif mesh.size > 1 and not mesh.manual_axes and n % mesh.size == 0:
        local = functools.partial(_by_tables, n_classes=len(classes.sizes), axes=mesh.axis_names)
        rows = jax.P(mesh.axis_names)
        spread = jax.shard_map(local, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)
        total = spread(Q, X, classes.index)
    else:
        total = _by_sorted_blocks(Q, X, classes.index)
    return total


def _by_class(Q: Array, X: Array, classes: Classes, width: int) -> Array:
    """(QQᵀ on same-class pairs) X as one batched product, when no class is larger than `width`."""
    _, index, sizes, _ = classes
    order, starts, places = jnp.argsort(index), jnp.cumsum(sizes) - sizes, jnp.arange(width)
    members = order[jnp.minimum(starts[:, None] + places[None, :], len(X) - 1)]
    q = Q[members]
    pairs = jnp.where(places[None, None, :] < sizes[:, None, None], q @ q.mT, 0)
    return (pairs @ X[members])[index, jnp.argsort(order) - starts[index]]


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
