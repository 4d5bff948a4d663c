"""The lasso's exact active-set iteration.

For each row, min wGwᵀ − 2wb + 2Σ μⱼ|wⱼ| with G = DDᵀ of unit diagonal and b = xDᵀ. With
correlations c = b − wG, w is optimal when cⱼ = μⱼ sign(wⱼ) on its support and |cⱼ| ≤ μⱼ elsewhere.

One atom at a time, the worst violator, is moved towards its own condition while the active atoms
keep theirs. If a weight reaches zero on the way, that atom leaves first. An atom that depends on
the active ones has no curvature, so it always pushes one out, and the active set stays independent.
On coherent images this takes about 1.1 steps per non-zero.

The direction is one column of G with the active atoms swept (Gauss–Jordan). Sweeping atom j, whose
column is t, subtracts vvᵀ/tⱼ with v = t − eⱼ, then 2 from entry (j, j); v = t + eⱼ undoes it. Only
the v are stored, so a step costs (steps so far) × m whatever capacity is reserved.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlsjax._backend.branches import in_any_lane
from rlsjax._backend.lanes import in_blocks
from rlsjax._backend.linalg import epsilon

BLOCK = 16  # sweeps applied by one product


class _Row(NamedTuple):
    weights: Array  # (m,)
    correlation: Array  # (m,)
    active: Array  # (m,) the sign of each swept atom, else 0
    entering: Array  # the atom being moved
    turn: Array  # the atom whose column is needed: `entering`, or an active one that must leave
    steps: Array
    live: Array
    spoilt: Array


def _worst(weights: Array, correlation: Array, active: Array, limit: Array) -> tuple[Array, Array]:
    """The next atom to move, and whether it needs to. Unswept non-zeros (a warm start) go first."""
    excess = jnp.where(weights != 0, 4 + jnp.abs(weights), jnp.abs(correlation) - limit)
    excess = jnp.where(active == 0, excess, 0)
    atom = jnp.argmax(excess).astype(jnp.int32)
    return atom, excess[atom] > 0


def _step(
    row: _Row, column: Array, mu: Array, limit: Array, budget: Array
) -> tuple[_Row, Array, Array]:
    """Move along `column`; return the row, and the vector and weight of the sweep to store."""
    w, c, j = row.weights, row.correlation, row.turn
    here, active = jnp.arange(len(w)) == j, row.active != 0
    leaving = j != row.entering
    # Curvature below its own rounding error is raised to that: a tiny ridge on this atom.
    noise = 2 * epsilon(w) * (2 + jnp.sum(jnp.where(active, column, 0) ** 2))
    pivot = jnp.where(leaving, column[j] - 2, jnp.maximum(column[j], noise))
    sign = jnp.sign(jnp.where(w[j] != 0, w[j], c[j]))
    length = jnp.where(row.live & ~leaving, (c[j] - mu[j] * sign) / pivot, 0)

    move = length * jnp.where(here, 1, jnp.where(active, -column, 0))
    reach = jnp.where(move * jnp.where(active, row.active, w) < 0, jnp.maximum(-w / move, 0), 2)
    first = jnp.argmin(reach).astype(jnp.int32)
    blocked, fraction = reach[first] <= 1, jnp.minimum(reach[first], 1)
    w = jnp.where(blocked & (jnp.arange(len(w)) == first), 0, w + fraction * move)
    c = jnp.where(active, c, c - fraction * length * column)

    swept = row.live & ~blocked
    now_active = jnp.where(here & swept, jnp.where(leaving, 0, sign), row.active)
    vector = jnp.where(here, pivot + jnp.where(leaving, 1, -1).astype(w.dtype), column)
    worst, violated = _worst(w, c, now_active, limit)
    settled = ~leaving & (~blocked | (first == j))
    entering = jnp.where(settled, worst, row.entering)
    turn = jnp.where(blocked & ~settled, first, entering)
    steps = row.steps + row.live
    # Undoing a nearly dependent atom cancels large entries. Stop, to start again from a clean G.
    spoilt = row.live & leaving & ~(jnp.abs(pivot) < 3e-4 / epsilon(w))
    live = row.live & (violated | ~settled) & (steps < budget) & ~spoilt
    return (
        _Row(w, c, now_active, entering, turn, steps, live, row.spoilt | spoilt),
        vector,
        jnp.where(swept, 1 / pivot, 0),
    )


def pivot_rows(
    gram_rows: Callable[[Array], Array],
    weights: Array,
    correlation: Array,
    mu: Array,
    slack: Array,
    budget: Array,
    *,
    capacity: int,
    batch: int,
) -> tuple[Array, Array, Array]:
    """Pivot each row until it is optimal, or has used its `budget` or `capacity` of steps.

    Args:
        gram_rows: Gives the rows of G at an array of indices.
        weights: (n, m) starting weights.
        correlation: (n, m) their correlations.
        mu: (n, m) penalties.
        slack: (n, m) how far a correlation may pass its penalty.
        budget: (n,) steps allowed; 0 skips a row.
        capacity: Sweeps stored; a multiple of `BLOCK`.
        batch: Rows pivoted in lockstep.

    Returns:
        The weights, each row's steps, and whether it was cut short.
    """
    n, m = weights.shape
    lanes = jax.vmap if batch > 1 else _single_lane

    def solve(sweeps: Array, rows: list[Array]) -> tuple[Array, tuple[Array, ...]]:
        w, c, mu, limit, budget = rows

        def step(carry: tuple[_Row, Array, Array, Array]) -> tuple[_Row, Array, Array, Array]:
            row, sweeps, scales, used = carry

            def apply_block(i: Array, column: Array) -> Array:
                block = lax.dynamic_index_in_dim(sweeps, i, keepdims=False)
                scale = lax.dynamic_index_in_dim(scales, i, keepdims=False)
                return column - lanes(lambda V, s, j: (V[:, j] * s) @ V)(block, scale, row.turn)

            column = lax.fori_loop(0, -(-used // BLOCK), apply_block, lanes(gram_rows)(row.turn))
            row, vector, scale = lanes(_step)(row, column, mu, limit, budget)
            at = (used // BLOCK, jnp.int32(0), used % BLOCK)
            sweeps = lax.dynamic_update_slice(sweeps, vector[None, :, None], (*at, jnp.int32(0)))
            return row, sweeps, lax.dynamic_update_slice(scales, scale[None, :, None], at), used + 1

        idle = jnp.zeros_like(w)
        atom, violated = lanes(_worst)(w, c, idle, limit)
        live = violated & (budget > 0)
        row = _Row(w, c, idle, atom, atom, jnp.zeros_like(budget), live, jnp.zeros_like(live))
        start = (row, sweeps, jnp.zeros(sweeps.shape[:3], w.dtype), jnp.int32(0))
        # With a condition for each lane, a `vmap` would select over the whole store at every step.
        row, sweeps, _, _ = lax.while_loop(
            lambda carry: in_any_lane(carry[0].live.any()) & (carry[3] < capacity), step, start
        )
        return sweeps, (row.weights, row.steps, row.live | row.spoilt)

    # The store is reused without clearing: stale sweeps have scale zero.
    store = jnp.zeros((capacity // BLOCK, batch, BLOCK, m), weights.dtype)
    inputs = [in_blocks(a, batch) for a in (weights, correlation, mu, mu + slack, budget)]
    found, steps, cut = (a.reshape(-1, *a.shape[2:])[:n] for a in lax.scan(solve, store, inputs)[1])
    return found, steps, cut


def _single_lane(fn: Callable) -> Callable:
    """`vmap` for a batch of one, which keeps cheap slices from becoming gathers."""
    return lambda *args: jax.tree.map(lambda a: a[None], fn(*jax.tree.map(lambda a: a[0], args)))
