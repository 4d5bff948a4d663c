"""Exact nearest neighbours.

The expansion ‖a‖² + ‖b‖² − 2a·b is one matrix product, but it cancels. So it only gives lower
bounds, which shortlist. True differences decide, and a row whose bounds cannot rule out the samples
beyond its shortlist is searched again in full.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlsjax._backend.linalg import epsilon, inverse_peak
from rlsjax.blocks.checks import at_most
from rlsjax.blocks.loop import block_rows, map_rows
from rlsjax.blocks.scaling import inner_point


def squared_distances(A: Array, B: Array, margin: float = 0) -> Array:
    """‖aᵢ − bⱼ‖² less `margin` · (‖aᵢ‖² + ‖bⱼ‖²). Up to `rounding(A)` of that sum is error."""
    first, second = ((1 - margin) * jnp.sum(Z * Z, axis=1) for Z in (A, B))
    return jnp.maximum(first[:, None] + second[None, :] - 2 * A @ B.T, 0)


def rounding(A: Array) -> float:
    """The error of `squared_distances`, relative to the squared lengths."""
    return (8 + A.shape[1] ** 0.5) * epsilon(A)


def _decide(X: Array, rows: Array, units: Array, allowed: Array, k: int) -> tuple[Array, Array]:
    """The places of the k nearest `allowed` among each sample's `rows` (n, m, d), and ‖x − row‖².

    Each row z is compared with the k-th nearest r through (r − z)·(2x − r − z), from which a large
    entry that they share drops out. Ties with r go by position and not by rounding.
    """
    moves = X[:, None, :] - rows
    squares = jnp.where(allowed, jnp.sum((moves * units) ** 2, axis=2), jnp.inf)
    last = jnp.argmax(squares == -lax.top_k(-squares, k)[0].min(axis=1, keepdims=True), axis=1)
    r = jnp.take_along_axis(rows, last[:, None, None], axis=1)
    terms = (r - rows) * units * ((moves + (X[:, None, :] - r)) * units)
    excess = terms.sum(axis=2)
    excess = jnp.where(jnp.abs(excess) < 8 * epsilon(X) * jnp.abs(terms).sum(axis=2), 0, excess)
    places = lax.top_k(jnp.where(allowed, 0 - excess, -jnp.inf), k)[1]
    return places, jnp.take_along_axis(squares, places, axis=1)


def _search_again(unsure: Array, found: tuple, search: Callable[[Array], tuple]) -> tuple:
    """Replace each `unsure` row i of the arrays `found` by `search(i)`."""

    def redo(carry: tuple[Array, tuple]) -> tuple[Array, tuple]:
        unsure, found = carry
        i = jnp.argmax(unsure)
        pairs = zip(found, search(i), strict=True)
        return unsure.at[i].set(False), tuple(old.at[i].set(new) for old, new in pairs)

    return lax.while_loop(lambda carry: carry[0].any(), redo, (unsure, found))[1]


def closest_centred(A: Array, B: Array, raw: tuple[Array, Array, Array] | None = None) -> Array:
    """The nearest row of B to each row of A, both placed near the origin and of about unit size.

    If that rounded them, `raw` holds both as they were, and the factor.
    """
    X, rows, unit = raw or (A, B, jnp.ones((), A.dtype))
    lower = squared_distances(A, B, rounding(A))
    # The nearest row is within the least bound plus its rounding, and so is not much longer.
    upper = lower.min(axis=1) * (1 + 7 * rounding(A)) + 10 * rounding(A) * jnp.sum(A * A, axis=1)
    # One sum both counts the rows within that, and names the row if there is only one.
    names = len(B) + jnp.arange(len(B), dtype=jnp.float32)
    total = jnp.where(lower <= upper[:, None], names[None, :], 0).sum(axis=1)
    index, unsure = (
        jnp.maximum(total - len(B), 0).astype(jnp.int32),
        total >= min(2 * len(B), 2**24),
    )

    def search(i: Array) -> tuple[Array]:
        return (_decide(X[i][None], rows[None], unit, jnp.bool_(True), 1)[0][0, 0],)

    return _search_again(unsure, (index,), search)[0]


def closest(X: Array, X_train: Array) -> Array:
    """The index of each row's nearest training row."""
    origin = inner_point(X_train)[None, :]
    unit = inverse_peak(X_train - origin)
    B = (X_train - origin) * unit

    def search(rows: Array) -> Array:
        return closest_centred((rows - origin) * unit, B, (rows, X_train, unit))

    return map_rows(search, X, block=block_rows(len(X_train)))


def nearest(
    X: Array,
    k: int,
    factors: Array | None = None,
    classes: Array | None = None,
    same: bool = True,
    mask: Array | None = None,
) -> tuple[Array, Array]:
    """Each sample's k nearest others, and their squared distances in some common unit.

    Args:
        X: (n, d) samples, best as they came: centring or scaling them would round them.
        k: How many neighbours.
        factors: (d,) what each column's differences are multiplied by.
        classes: If given, only samples of the `same` class, or of the others, are neighbours.
            Missing ones are at infinity.
        same: Which of the two.
        mask: The rows that may be neighbours. The others' own neighbours mean nothing.
    """
    (n, d), count = X.shape, min(2 * k + 1, len(X))
    at_most("n_neighbors", k, n - 1, f"{n} samples")
    units = jnp.ones((1, d), X.dtype) if factors is None else factors[None, :]
    moved = X - inner_point(X, mask)[None, :]
    units *= inverse_peak(moved * units)
    given, (X, moved, units) = (X, units), lax.stop_gradient((X, moved, units))
    Z, everyone = moved * units, jnp.arange(n, dtype=jnp.int32)

    def allowed(own: Array, others: Array) -> Array:
        kin = classes is None or (classes[own][:, None] == classes[others]) == same
        return (own[:, None] != others) & kin & (mask is None or mask[others])

    def decide(own: Array, others: Array, rows: Array) -> tuple[Array, Array]:
        places, squares = _decide(X[own], rows, units[None], allowed(own, others), k)
        return jnp.take_along_axis(others, places, axis=1), squares

    def search(own: Array) -> tuple[Array, Array]:
        lower = squared_distances(Z[own], Z, rounding(Z))
        lower = jnp.where(allowed(own, everyone[None, :]), lower, jnp.inf)
        # A CPU sorts whole rows for a `top_k` of doubles, or for one whose result is sliced.
        negated, shortlist = lax.top_k(-lower.astype(jnp.float32), count)
        shortlist = jnp.sort(shortlist, axis=1)
        found = decide(own, shortlist, X[shortlist])
        beyond = -negated.min(axis=1).astype(X.dtype)
        unsure = (beyond <= found[1].max(axis=1) * (1 + 1e-5)) & jnp.isfinite(beyond)

        def in_full(i: Array) -> tuple:
            return tuple(a[0] for a in decide(own[i][None], everyone[None, :], X[None]))

        return _search_again(unsure, found, in_full)

    index, squares = map_rows(search, everyone, block=block_rows(max(n, count * d)))
    return index, _as_squares_of(*given, index, squares)


@jax.custom_jvp
def _as_squares_of(X: Array, units: Array, index: Array, squares: Array) -> Array:
    return squares


@_as_squares_of.defjvp
def _squares_tangent(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    def squares(X: Array, units: Array) -> Array:
        return jnp.sum(((X[:, None, :] - X[primals[2]]) * units[None]) ** 2, axis=2)

    return _as_squares_of(*primals), jax.jvp(squares, primals[:2], tangents[:2])[1]
