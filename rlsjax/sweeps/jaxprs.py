"""What a sweep reads from a jaxpr: its identity, its constants, its memory and its dependencies."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal


def is_key(value: Any) -> bool:
    """Whether `value` holds typed random keys."""
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def with_constants_as_inputs(closed: Any) -> Any:
    """The jaxpr that takes its closed-over arrays first, so one executable serves any values."""

    def evaluate(constants: list[Any], inputs: list[Any]) -> Any:
        return jax.core.eval_jaxpr(closed.jaxpr, constants, *inputs)

    variables = closed.jaxpr.constvars, closed.jaxpr.invars
    return jax.make_jaxpr(evaluate)(*([v.aval for v in group] for group in variables)).jaxpr


def _nested(equation: Any) -> Iterator[Any]:
    """The jaxprs that an equation calls."""
    for value in equation.params.values():
        for item in value if isinstance(value, tuple | list) else [value]:
            if isinstance(item, Jaxpr | ClosedJaxpr):
                yield item


def _open(jaxpr: Any) -> Any:
    return getattr(jaxpr, "jaxpr", jaxpr)


def signature(value: Any) -> Any:
    """A hashable value that two jaxprs share only if they compute the same, constants included.

    It holds live objects, such as callbacks, so it means something in this process only.
    """
    if isinstance(value, tuple | list):
        return tuple(map(signature, value))
    if not isinstance(value, Jaxpr | ClosedJaxpr):
        return value
    jaxpr = _open(value)
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Any:
        if isinstance(atom, Literal):
            return atom.aval, _content(atom.val)
        return atom.aval, numbers.setdefault(atom, len(numbers))

    def describe(equation: Any) -> Any:
        params = equation.params
        if equation.primitive.name in ("custom_jvp_call", "custom_vjp_call"):
            params = {"call": params["call_jaxpr"]}  # the rules are new objects, and go unused
        atoms = tuple(map(name, [*equation.invars, *equation.outvars]))
        return equation.primitive, atoms, signature(sorted(params.items()))

    return (
        tuple(map(_content, getattr(value, "consts", ()))),
        tuple(map(name, [*jaxpr.constvars, *jaxpr.invars])),
        tuple(map(describe, jaxpr.eqns)),
        tuple(map(name, jaxpr.outvars)),
    )


def _content(constant: Any) -> Any:
    if is_key(constant):
        with jax.ensure_compile_time_eval():
            constant = jax.random.key_data(constant)
    return np.asarray(constant).tobytes()


def constants(closed: Any) -> list[Any]:
    """Every array that is closed over, at any depth, except scalars."""
    jaxpr = _open(closed)
    atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    found = [*getattr(closed, "consts", ()), *(a.val for a in atoms if isinstance(a, Literal))]
    inner = [c for equation in jaxpr.eqns for sub in _nested(equation) for c in constants(sub)]
    return [c for c in found if is_key(c) or np.ndim(c)] + inner


def peak_bytes(jaxpr: Any) -> int:
    """The most memory that intermediate values take at once, were none of them fused away."""
    jaxpr = _open(jaxpr)
    live = {atom for atom in jaxpr.outvars if not isinstance(atom, Literal)}
    given = {*jaxpr.constvars, *jaxpr.invars}
    peak = held = sum(map(_bytes, live))
    for equation in reversed(jaxpr.eqns):
        needed = {atom for atom in equation.invars if not isinstance(atom, Literal)} - live - given
        held += sum(map(_bytes, needed))
        peak = max(peak, held + max(map(peak_bytes, _nested(equation)), default=0))
        held -= sum(map(_bytes, live.intersection(equation.outvars)))
        live |= needed
    return peak


def _bytes(variable: Any) -> int:
    aval = variable.aval
    return math.prod(aval.shape) * aval.dtype.itemsize if hasattr(aval, "dtype") else 0


def dependent_steps(jaxpr: Any, marked: Sequence[bool]) -> tuple[int, list[bool]]:
    """How many steps depend on the marked inputs, and which outputs do."""
    jaxpr = _open(jaxpr)
    reached = {variable for variable, mark in zip(jaxpr.invars, marked, strict=True) if mark}

    def marks(atoms: Sequence[Any]) -> list[bool]:
        return [not isinstance(atom, Literal) and atom in reached for atom in atoms]

    total = 0
    for equation in jaxpr.eqns:
        if any(inputs := marks(equation.invars)):
            steps, outputs = 1, [True] * len(equation.outvars)
            if equation.primitive.name == "jit":
                steps, outputs = dependent_steps(equation.params["jaxpr"], inputs)
            total += steps
            reached.update(v for v, mark in zip(equation.outvars, outputs, strict=True) if mark)
    return total, marks(jaxpr.outvars)
