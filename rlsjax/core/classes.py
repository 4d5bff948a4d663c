"""Labels, and sums over the samples of each class."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlsjax.core.linalg import divide


class Classes(NamedTuple):
    """The sorted `labels` (c,), each sample's `index` into them (n,), and the class `sizes` (c,).

    If the samples hold fewer than c labels, the last classes have size zero.
    """

    labels: Array
    index: Array  # type: ignore[assignment]
    sizes: Array


def encode(y: Array, n_classes: int | None) -> Classes:
    """Number the labels 0 to `n_classes` − 1."""
    assert n_classes is not None  # `entry` has counted them
    labels = jnp.unique(y, size=n_classes, fill_value=y.max())
    index = jnp.searchsorted(labels, y)
    return Classes(labels, index, jnp.bincount(index, length=n_classes))


def class_means(X: Array, classes: Classes) -> Array:
    """The mean row of each class, (c, d)."""
    c = len(classes.sizes)  # a product is faster than a scatter until its mask outgrows X
    few = c <= X.shape[1]
    sums = one_hot(classes, X).T @ X if few else jax.ops.segment_sum(X, classes.index, c)
    return sums * divide(1, classes.sizes.astype(X.dtype))[:, None]


def same_class(classes: Classes) -> Array:
    """The (n, n) mask of pairs that share a class."""
    return classes.index[:, None] == classes.index[None, :]


def one_hot(classes: Classes, like: Array) -> Array:
    """The (n, c) indicator matrix."""
    return jax.nn.one_hot(classes.index, len(classes.sizes), dtype=like.dtype)


class Tiles(NamedTuple):
    """Samples laid out in equal tiles, each of one class, in at most twice their number of rows.

    Any per-class product is then one batched product, however unequal the classes are.
    """

    slot: Array  # (n,) each sample's row in the flattened tiles
    owner: Array  # (tiles,) the class of each tile
    size: int

    def pack(self, rows: Array) -> Array:
        """(n, d) → (tiles, size, d), padded with zero rows."""
        flat = jnp.zeros((len(self.owner) * self.size, rows.shape[1]), rows.dtype)
        return flat.at[self.slot].set(rows).reshape(len(self.owner), self.size, -1)

    def unpack(self, tiles: Array) -> Array:
        """The inverse of `pack`."""
        return tiles.reshape(-1, tiles.shape[2])[self.slot]


def tile_by_class(index: Array, n_classes: int) -> Tiles:
    """Lay out samples with these class indices."""
    n = len(index)
    size = -(-n // n_classes)
    sizes = jnp.bincount(index, length=n_classes)
    ends = jnp.cumsum(-(-sizes // size))
    first_row = (ends - -(-sizes // size)) * size
    position = jnp.argsort(jnp.argsort(index)) - (jnp.cumsum(sizes) - sizes)[index]
    owner = jnp.searchsorted(ends, jnp.arange(n // size + n_classes), side="right")
    return Tiles(first_row[index] + position, jnp.minimum(owner, n_classes - 1), size)
