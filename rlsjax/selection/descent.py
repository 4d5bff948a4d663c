"""What the iterative selectors share: momentum that never raises the objective, and a start."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from rlsjax.core.info import Info
from rlsjax.core.linalg import divide, leading_directions, row_norms
from rlsjax.core.loop import Progress, iterate, repeat

T = TypeVar("T")


class _State(NamedTuple):
    point: Any
    previous: Any
    objective: Array
    streak: Array  # steps since the last one that was refused
    change: Array


def descend(
    step: Callable[[T, T, Array], tuple[T, Array]],
    start: T,
    *,
    tol: Array,
    max_iter: Array,
    history: int,
    block: int,
) -> tuple[T, Info]:
    """Repeat `step(point, previous, momentum)`, which returns a new point and its objective.

    The step must descend when its momentum is 0. Momentum grows as in Nesterov's method; a step
    that raises the objective is refused and sets it back to 0. `info.error` is the objective's
    relative fall over the last `block` steps, and no less than the rise of any refused one.
    """

    def attempt(state: _State) -> _State:
        point, previous, objective, streak, change = state
        candidate, value = step(point, previous, streak / (streak + 3))
        # NaN without momentum is a real failure, so it is kept and reported.
        accept = jnp.where(streak > 0, value <= objective, ~(value > objective))
        moved = jax.tree.map(lambda new, old: jnp.where(accept, new, old), candidate, point)
        relative = jnp.abs(divide(objective - value, value))
        relative = jnp.where(relative < 1, relative, 1)
        change = jnp.where(accept, change + relative, jnp.maximum(change, relative))
        streak = jnp.where(accept & jnp.isfinite(objective), streak + 1, 0)
        return _State(moved, point, jnp.where(accept, value, objective), streak, change)

    def advance(state: _State, left: Array) -> tuple[_State, Progress]:
        steps = jnp.minimum(left, block)
        after = repeat(attempt, state._replace(change=zero), steps)
        stuck = after.objective >= state.objective
        return after, Progress(after.objective, after.change * block / steps, steps, stuck)

    zero = jnp.zeros((), tol.dtype)
    state = _State(start, start, jnp.inf + zero, zero, zero)
    state, info = iterate(advance, state, tol=tol, max_iter=max_iter, history=history)
    return state.point, info


def ahead(now: Array, before: Array, momentum: Array) -> Array:
    """Carry non-negative numbers further along their last ratio, by at most a factor of 2."""
    return now * jnp.clip(divide(now, before), 0.5, 2) ** momentum


def nonnegative_start(X: Array, k: int) -> Array:
    """(d, k) unit columns: the heavier sign of each principal direction, lifted off zero.

    Unlike a random start, it follows the columns of X when they are reordered.
    """
    _, directions = leading_directions(X, k)
    heavier = jnp.where(jnp.sum(directions * jnp.abs(directions), axis=1) < 0, -1, 1)
    parts = jnp.maximum(directions * heavier[:, None], 0) + 0.1 * jnp.abs(directions)
    parts = jnp.where(X.any(axis=0)[None, :], parts + 1e-3 * parts.max(), 0)
    return divide(parts, row_norms(parts)[:, None]).T
