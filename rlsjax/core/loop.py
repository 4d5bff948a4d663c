"""The loop driver, and control flow that stays cheap under `vmap`."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlsjax.core.info import History, Info, Status, flag

T = TypeVar("T")


class Progress(NamedTuple):
    """What a block of steps tells the driver. `halt` ends the loop short of `tol`."""

    objective: Array
    error: Array
    steps: Array | int = 1
    halt: Array | bool = False


def iterate(
    advance: Callable[[T, Array], tuple[T, Progress]],
    state: T,
    *,
    tol: Array,
    max_iter: Array,
    history: int = 0,
    shape: tuple[int, ...] = (),
    resume: Info | None = None,
) -> tuple[T, Info]:
    """Call `advance(state, steps_left)` until its error is at most `tol`, or cannot get there.

    Args:
        advance: Takes at most `steps_left` steps, then measures the state it returns.
        state: Any pytree.
        tol: The error at which to stop. Its dtype is that of the report.
        max_iter: The limit on steps.
        history: How many checks to record.
        shape: The shape of the error, for solvers that treat rows as separate problems.
            Finished rows see `steps_left == 0`.
        resume: The report of an earlier loop, which this one continues.
    """

    def running(info: Info, halt: Array) -> Array:
        # NaN fails the first comparison, so a non-finite lane stops.
        return (info.error > tol) & (info.n_iter < max_iter) & ~halt

    def body(carry: tuple[T, Info, Array]) -> tuple[T, Info, Array]:
        state, info, halt = carry
        live = running(info, halt)
        state, progress = advance(state, jnp.where(live, max_iter - info.n_iter, 0))
        n_iter = info.n_iter + jnp.where(live, progress.steps, 0).astype(jnp.int32)
        finite = jnp.isfinite(progress.error) & jnp.isfinite(progress.objective)
        error = jnp.where(finite, progress.error, jnp.nan)
        log = info.history
        if log is not None:
            pairs = zip(log[:3], (n_iter, progress.objective, error), strict=True)
            filled = [old.at[..., log.n_checks].set(new, mode="drop") for old, new in pairs]
            log = History(filled[0], filled[1], filled[2], jnp.minimum(log.n_checks + 1, history))
        return state, info._replace(n_iter=n_iter, error=error, history=log), halt | progress.halt

    zero = jnp.zeros(shape, jnp.int32)
    if resume is None:
        blank = jnp.full((*shape, history), jnp.nan, tol.dtype)
        log = History(jnp.zeros(blank.shape, jnp.int32), blank, blank, jnp.int32(0))
        unknown = jnp.full(shape, jnp.inf, tol.dtype)
        resume = Info(zero, zero == 0, zero, unknown, log if history else None)
    start = (state, resume._replace(status=zero), zero != 0)
    state, info, _ = lax.while_loop(lambda carry: running(*carry[1:]).any(), body, start)
    info = flag(info, ~(info.error <= tol), Status.ITERATION_LIMIT)
    return state, flag(info, jnp.isnan(info.error), Status.NON_FINITE)


def repeat(step: Callable[[T], T], state: T, count: Array | int) -> T:
    """Apply `step` `count` times."""
    return lax.fori_loop(0, count, lambda _, state: step(state), state)


@jax.custom_batching.custom_vmap
def _in_any_lane(condition: Array) -> Array:
    """One answer for all lanes of a `vmap`, so that `lax.cond` on it still skips a branch."""
    return condition


_in_any_lane.def_vmap(lambda _, __, conditions: (_in_any_lane(conditions.any()), False))


def when(condition: Array, replace: Callable[[T], T], value: T) -> T:
    """`replace(value)` if `condition` holds, else `value`. Not differentiable.

    Under `vmap`, `replace` runs only if some lane needs it.
    """
    traced = jax.make_jaxpr(replace)(value)
    closed_over, (leaves, tree) = lax.stop_gradient(traced.consts), jax.tree.flatten(value)

    def replaced() -> list[Array]:
        results = jax.core.eval_jaxpr(traced.jaxpr, closed_over, *leaves)
        return [jnp.where(condition, new, old) for new, old in zip(results, leaves, strict=True)]

    return jax.tree.unflatten(tree, lax.cond(_in_any_lane(condition), replaced, lambda: leaves))


def is_needed(weight: Array) -> Array:
    """Whether a term with this weight must be computed; one answer for all lanes of a `vmap`.

    It must if the weight is not zero in some lane, or is being differentiated.
    """
    needed = jax.custom_jvp(lambda weight: _in_any_lane(weight != 0).astype(weight.dtype))
    needed.defjvp(lambda _, __: (jnp.ones((), weight.dtype), jnp.zeros((), weight.dtype)))
    return needed(weight) != 0


def on_cpu() -> bool:
    """Whether programs go to a CPU, which wants short loops where accelerators want batches."""
    return jax.default_backend() == "cpu"


def lane_by_lane(solve: Callable[..., T], *arrays: Any) -> T:
    """Call `solve(*arrays)`; on a CPU, an enclosing `vmap` runs its lanes one after another.

    A vmapped loop keeps every lane working until the slowest is done. `solve` must not close over
    traced values.
    """
    return (jax.custom_batching.sequential_vmap(solve) if on_cpu() else solve)(*arrays)


def map_rows(fn: Callable[..., T], *arrays: Array, block: int) -> T:
    """Apply `fn` to `block` rows of `arrays` at a time, and join the rows of its results."""
    n = len(arrays[0])
    if n <= block:
        return fn(*arrays)
    results = lax.map(lambda rows: fn(*rows), [in_blocks(array, block) for array in arrays])
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:n], results)


def in_blocks(array: Array, block: int, fill: int = 0) -> Array:
    """Pad the rows to a multiple of `block` and reshape to (blocks, block, ...)."""
    padding = [(0, -len(array) % block)] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding, constant_values=fill).reshape(-1, block, *array.shape[1:])
