"""The pace of the LRSP iteration: its penalty parameters, its relaxation, and when J is updated.

All of it is decided from the state, so the iterates do not depend on when the caller stops.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from rlsjax._backend.linalg import row_norms
from rlsjax.blocks.loop import repeat
from rlsjax.solvers.lrsp_problem import Penalties, Problem, factorise

RELAXATION = 1.7
LAZY_RELAXATION = 1.9  # of S and E, while J waits
LAZY_STEPS = 5
REVIEW_EVERY = 10
SETTLED_AFTER = 1000  # ADMM's guarantee needs penalty parameters that stop changing


class Pace(NamedTuple):
    """How far the iteration has come, and whether it still makes progress."""

    n_iter: Array  # steps taken
    best_gap: Array  # the least estimated gap at any review; NaN in a failed or finished lane
    stalls: Array  # reviews that did not improve on it


def first_pace(problem: Problem) -> Pace:
    """The pace before any step."""
    no_gap = jnp.inf + problem.lam + problem.gamma  # NaN if the data or a setting is bad
    return Pace(jnp.int32(0), no_gap, jnp.int32(0))


def schedule(problem: Problem, pace: Pace) -> tuple[Array, float, Array]:
    """For the next step: the relaxation α of S and E, that of J, and whether J is due.

    From γ = 1 on it is S that converges slowly, so the costly J step waits for every fifth step.
    That may cycle, which plain ADMM cannot, so three stalls end the waiting.
    """
    lazy = (problem.gamma >= 1) & (pace.stalls < 3)
    due = ~lazy | ((pace.n_iter + 1) % LAZY_STEPS == 0)
    return jnp.where(lazy, LAZY_RELAXATION, RELAXATION), RELAXATION, due & is_alive(pace)


def is_alive(pace: Pace) -> Array:
    """False in a failed or finished lane of a `vmap`, which must force no work on the others."""
    return ~jnp.isnan(pace.best_gap)


def only_if(condition: Array, update: Callable[..., tuple], *values: Any) -> tuple:
    """`update(*values)` if `condition` holds, else `values`.

    It is a loop of one trip or none, which works in place where a branch would copy the values.
    """
    return repeat(lambda values: update(*values), values, condition.astype(jnp.int32))


def noted(pace: Pace, gap: Array, counts: Array) -> Pace:
    """The pace after a review that estimated this gap, if that review `counts`."""
    stalled = counts & (gap > 0.97 * pace.best_gap)
    best = jnp.where(counts, jnp.minimum(gap, pace.best_gap), pace.best_gap)
    return Pace(pace.n_iter, best, pace.stalls + stalled)


def penalties(problem: Problem, mu1: Array) -> Penalties:
    """This μ₁, with the μ₂ and μ₃ that suit γ."""
    mu2 = jnp.full_like(problem.gamma, 3)
    return factorise(problem, mu1, mu2, jnp.maximum(14 * problem.gamma, 3))


def noise_weight(problem: Problem) -> Array:
    """What μ₁ is proportional to: λ, or 1 if λ is zero."""
    return jnp.where(problem.lam == 0, 1, problem.lam)


def balanced(problem: Problem, E: Array) -> Array:
    """The μ₁ at which each row's threshold λ/μ₁ is the length of its noise, but at least 0.01."""
    return noise_weight(problem) / jnp.maximum(row_norms(E)[:, None], 1e-2)


def rebalanced(problem: Problem, mu: Penalties, E: Array, allowed: Array) -> Penalties:
    """Move μ₁ towards its balance by a factor of at most 3, if that is `allowed`."""
    mu1 = jnp.clip(balanced(problem, E), mu.mu1 / 3, mu.mu1 * 3)
    return factorise(problem, jnp.where(allowed, mu1, mu.mu1), mu.mu2, mu.mu3)
