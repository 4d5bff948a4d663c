"""`entry`: the decorator that gives every public function the same contract."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any, Literal, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlsjax.core import advice, checks, memory
from rlsjax.core.arrays import on_host
from rlsjax.core.branches import deferring, once
from rlsjax.core.checks import COUNTS, LABELS, MATRICES, SETTINGS
from rlsjax.core.info import Status, flag
from rlsjax.core.linalg import rough_norm

P = ParamSpec("P")
R = TypeVar("R")
Arguments = dict[str, Any]

_FULL_HISTORY = 1000  # checks recorded for `history=True`


def entry(
    *,
    differentiable: bool = False,
    min_classes: int = 1,
    fill: Callable[[Arguments], None] | None = None,
    defers: bool = False,
    degenerate: str = advice.FLAT,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Check arguments by name, compile the function, pin its precision and report failure.

    The decorated body sees finite-or-flagged JAX arrays of one float dtype, flat integer labels
    and Python values for static arguments.

    Args:
        differentiable: Whether the body has a correct derivative. If not, `grad` raises.
        min_classes: The fewest classes that its labels may hold.
        fill: Sets static arguments that the caller left out, from concrete data.
        defers: Whether NaN from any `fallback` in the body is sure to reach the result. A direct
            call then compiles those branches only when its data needs them.
        degenerate: The warning's words on what a degenerate result means here, and what to do.
    """

    def decorate(fn: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(fn)
        choices = {
            name: (False, True) if hint is bool else typing.get_args(hint)
            for name, hint in fn.__annotations__.items()
            if hint is bool or typing.get_origin(hint) is Literal
        }
        static = [name for name in signature.parameters if name in (*COUNTS, *choices, "history")]

        def program(**args: Any) -> R:
            with jax.default_matmul_precision("highest"):
                if not differentiable:
                    traced = {name: args[name] for name in args if name not in static}
                    args |= _refuse_gradients(fn.__name__, traced)
                return _run_flagged(fn, args, min_classes)

        program.__name__ = program.__qualname__ = fn.__name__
        compiled = jax.jit(program, static_argnames=static)

        @functools.wraps(fn)
        def call(*positional: P.args, **keywords: P.kwargs) -> R:
            bound = signature.bind(*positional, **keywords)
            bound.apply_defaults()
            args = _convert(dict(bound.arguments), choices)
            direct = checks.is_direct(args)
            if direct:
                checks.raise_on_bad_values(args)
            _count_classes(args, direct, min_classes)
            if fill is not None:
                fill(args)
            with memory.sharded_like(args.get("X")):
                with deferring(defers and (direct or deferring.value)):
                    result: Any = _on_automatic_axes(compiled, args, static)
                if not (direct and (defers or hasattr(result, "info"))):
                    return result
                status = _worst_status(result)
                if defers and status == Status.NON_FINITE:
                    del result  # its memory may be needed
                    result = _on_automatic_axes(compiled, args, static)
                    status = _worst_status(result)
            if status != Status.CONVERGED and hasattr(result, "info"):
                advice.warn(fn.__name__, status, result.info, args.get("max_iter"), degenerate)
            return result

        call.defers = defers  # type: ignore[attr-defined]
        return call

    return decorate


def _worst_status(result: Any) -> Status:
    if not hasattr(result, "info"):  # an array, which a failure fills with NaN
        failed = np.isnan(np.asarray(result.addressable_data(0)).flat[0])
        return Status.NON_FINITE if failed else Status.CONVERGED
    return Status(int(on_host(result.info.status).max()))


def _convert(args: Arguments, choices: dict[str, tuple[Any, ...]]) -> Arguments:
    """Bring each argument to its canonical type. Errors here depend on shapes and types only."""
    if hasattr(args.get("graph"), "landmarks"):
        raise ValueError("graph must be n × n. For a landmark graph, pass n_landmarks= to the fit.")
    given = [name for name, value in args.items() if value is not None]
    matrices = [name for name in given if name in MATRICES]
    for name in matrices:
        earlier = name in ("graph", "init") and hasattr(args[name], "weights")
        args[name] = checks.as_matrix(name, args[name].weights if earlier else args[name])
    data = [args[name] for name in matrices if name not in ("graph", "init")]
    data += jax.tree.leaves([args.get("model"), args.get("prepared")])
    dtype = checks.float_dtype(data or [args[name] for name in matrices])
    for name in given:
        if name in MATRICES and args[name].dtype != dtype:
            with np.errstate(over="ignore"):  # an overflow is reported as a non-finite entry
                args[name] = args[name].astype(dtype)
        elif name in LABELS:
            args[name] = checks.as_labels(name, args[name])
        elif name in SETTINGS:
            args[name] = checks.as_setting(name, args[name], dtype)
        elif name in COUNTS:
            args[name] = checks.as_count(name, args[name])
        elif name == "history" and args[name] is not False and args[name] != 0:
            args[name] = _FULL_HISTORY if args[name] is True else checks.as_count(name, args[name])
    for name, allowed in choices.items():
        if checks.is_traced(args[name]) or args[name] not in allowed:
            raise ValueError(f"{name} must be static and one of {allowed}; got {args[name]!r}.")
    checks.check_agreement(args)
    return args


def _counted(args: Arguments) -> list[tuple[str, str]]:
    """The label arguments that were given, each with the argument that bounds its classes."""
    pairs = [("y", "n_classes"), ("y_train", "n_classes"), ("labels", "n_clusters")]
    return [(name, count) for name, count in pairs if args.get(name) is not None and count in args]


def _count_classes(args: Arguments, direct: bool, min_classes: int) -> None:
    """Fill in `n_classes` from concrete labels, and in a direct call check it."""
    for name in ("y", "y_train"):
        if min_classes > 1 and name in args and args[name] is None:
            raise ValueError(f"This method is supervised: pass the labels {name}.")
    for name, count in _counted(args):
        if args[count] is None and checks.is_traced(args[name]):
            raise ValueError(f"{name} is traced, so its labels cannot be counted: pass {count}=.")
        if direct or args[count] is None:
            found = len(np.unique(on_host(args[name])))
            args[count] = args[count] or max(found, min_classes)
            if direct and found > args[count]:
                raise ValueError(f"{name} holds {found} labels, but {count}={args[count]}.")
            if direct and found < min_classes:
                raise ValueError(
                    f"{name} holds {found} class among {len(args[name])} samples; this method "
                    f"needs at least {min_classes} classes."
                )


def _run_flagged(fn: Callable[..., R], args: Arguments, min_classes: int) -> R:
    """Run `fn`; if its inputs or outputs are bad, say so in the status and blank the result."""
    finite, valid = jnp.bool_(True), jnp.bool_(True)
    for name, value in args.items():
        if value is None:
            continue
        if name in MATRICES:
            finite &= _all_finite(value)
        elif name in LABELS:
            if jnp.issubdtype(value.dtype, jnp.floating):
                finite &= jnp.isfinite(value).all()
                valid &= ~(jnp.abs(value - jnp.round(value)) > 0).any()
            valid &= (checks.keeps_labels_apart(value) | ~jnp.isfinite(value)).all()
            args[name] = value.astype(int)
        elif name in SETTINGS:
            allowed = SETTINGS[name][0](value).all()
            valid &= allowed
            # NaN stops every loop at its first check.
            args[name] = jnp.where(allowed, value, jnp.nan)
            if name == "max_iter":
                args[name] = jnp.where(allowed, jnp.minimum(value, 2**30), 0).astype(jnp.int32)
    for name, count in _counted(args):
        found = checks.count_distinct(args[name])
        valid &= ~finite | ((found >= min_classes) & (found <= args[count]))

    result: Any = fn(**args)
    if not hasattr(result, "info"):
        return jax.tree.map(functools.partial(_blank, ~(finite & valid)), result)
    values = result._replace(info=None)
    for leaf in jax.tree.leaves(values):
        finite &= _all_finite(leaf)
    info = flag(flag(result.info, ~finite, Status.NON_FINITE), ~valid, Status.INVALID_ARGUMENT)
    failed = once(info.status.max() >= Status.NON_FINITE.value)
    info = flag(info, failed, Status.NON_FINITE)._replace(error=_blank(failed, info.error))
    return jax.tree.map(functools.partial(_blank, failed), values)._replace(info=info)


def _all_finite(array: Array) -> Array:
    if not jnp.issubdtype(array.dtype, jnp.floating) or array.size == 0:
        return jnp.bool_(True)
    return jnp.isfinite(rough_norm(0 * array))


def _blank(failed: Array, leaf: Array) -> Array:
    if jnp.issubdtype(leaf.dtype, jnp.floating):
        return leaf + jnp.where(failed, jnp.nan, 0).astype(leaf.dtype)
    if leaf.dtype == bool:
        return leaf & ~failed
    return jnp.where(failed, jnp.iinfo(leaf.dtype).min, leaf)


def _refuse_gradients(name: str, args: Arguments) -> Arguments:
    @jax.custom_jvp
    def identity(array: Array) -> Array:
        return array

    @identity.defjvp
    def refuse(primals: Any, tangents: Any) -> Any:
        raise TypeError(
            f"{name} is not differentiable. Pass its inputs through jax.lax.stop_gradient."
        )

    return jax.tree.map(
        lambda leaf: identity(leaf) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf, args
    )


def _on_automatic_axes(compiled: Callable[..., R], args: Arguments, static: list[str]) -> R:
    """Call `compiled`, leaving the layout to the compiler even on a mesh with explicit axes."""
    for leaf in jax.tree.leaves(args):
        mesh = jax.typeof(leaf).sharding.mesh if isinstance(leaf, jax.Array) else None
        if mesh is not None and mesh.explicit_axes:
            fixed = tuple((name, args[name]) for name in static)
            traced = {name: value for name, value in args.items() if name not in static}
            return _with_replicated_result(compiled, mesh, fixed)(traced)
    return compiled(**args)


@functools.cache
def _with_replicated_result(
    compiled: Callable[..., R], mesh: Any, fixed: tuple
) -> Callable[..., R]:
    def run(args: Arguments) -> R:
        return compiled(**args, **dict(fixed))

    return jax.jit(jax.sharding.auto_axes(run, out_sharding=jax.NamedSharding(mesh, jax.P())))
