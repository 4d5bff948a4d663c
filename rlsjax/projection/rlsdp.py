"""RLSDP: regularised least-squares discriminative projections (Yang, Sun and Zheng 2016)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from rlsjax._backend.branches import is_needed
from rlsjax._backend.class_sums import class_reconstruction
from rlsjax.blocks.classes import Classes, encode
from rlsjax.blocks.embedding import Projection, component_count, embed
from rlsjax.blocks.entry import entry
from rlsjax.blocks.frame import Frame, make_frame
from rlsjax.blocks.info import Info, exact
from rlsjax.blocks.linalg import divide, gram
from rlsjax.blocks.roles import ClassCount, Count, Labels, NonNegative, Samples, Share
from rlsjax.blocks.scaling import Normalize
from rlsjax.blocks.scatters import Scatter, between_factor, scatter, within_factor


class PreparedRLSDP(NamedTuple):
    """All of an RLSDP fit that does not depend on `lam`, `shrinkage` or `fisher`."""

    frame: Frame
    classes: Classes
    between: Array
    within_scatter: Array
    info: Info


@entry(differentiable=True, defers=True, min_classes=2)
def fit_rlsdp(
    X: Samples,
    y: Labels,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    lam: NonNegative = 1e-2,
    shrinkage: NonNegative = 0.3,
    fisher: Share = 0,
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
) -> Projection:
    """Find directions that separate classes and keep each sample near its class's part of its code.

    With W_c the same-class entries of the ridge graph, R = X − W_c X and S = RᵀR, it solves
    S_b p = η (S + shrinkage · tr S / min(n, d) · I) p for the largest η.

    Args:
        X: (n, d) samples.
        y: (n,) integer labels.
        n_classes: How many labels there are; static. A direct call may leave it out.
        n_components: By default min(n_classes − 1, d), which is also the most.
        lam: The ridge graph's penalty.
        shrinkage: The ridge on S, relative to its mean eigenvalue. 0 solves on the range of S.
        fisher: The share of LDA's within-class scatter in S, at equal traces. 0 is the paper's
            method and 1 is shrinkage LDA.
        n_pca: First reduce to this many principal directions, which then stand in for d.
        normalize: "rows" scales samples to unit length, which suits images. "columns" standardises
            features, for tables in mixed units. "auto" chooses between them from X, and
            `model.scaling.unit_rows` says which. None does neither.

    Returns:
        A `Projection`, for `transform`.
    """
    prepared = prepare_in(make_frame(X, normalize, n_pca), encode(y, n_classes), is_needed(fisher))
    return _solve(prepared, n_components, lam, shrinkage, fisher)


@entry(differentiable=True, defers=True, min_classes=2)
def prepare_rlsdp(
    X: Samples,
    y: Labels,
    *,
    n_classes: ClassCount = None,
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
) -> PreparedRLSDP:
    """The first half of `fit_rlsdp`: scale and factor the data, once for any number of settings."""
    return prepare_in(make_frame(X, normalize, n_pca), encode(y, n_classes))


@entry(differentiable=True, defers=True)
def solve_rlsdp(
    prepared: PreparedRLSDP,
    *,
    n_components: Count | None = None,
    lam: NonNegative = 1e-2,
    shrinkage: NonNegative = 0.3,
    fisher: Share = 0,
) -> Projection:
    """The second half of `fit_rlsdp`. Fewer components are the first rows of more."""
    return _solve(prepared, n_components, lam, shrinkage, fisher)


def prepare_in(frame: Frame, classes: Classes, with_within: Array | bool = True) -> PreparedRLSDP:
    """The class scatters in a frame. Only `fisher` needs the one within classes."""
    Z = frame.centred
    within = lax.cond(
        with_within,
        lambda: gram(within_factor(Z, classes).T),
        lambda: jnp.zeros((Z.shape[1], Z.shape[1]), Z.dtype),
    )
    return PreparedRLSDP(frame, classes, between_factor(Z, classes), within, exact(Z))


def _solve(
    prepared: PreparedRLSDP, n_components: int | None, lam: Array, shrinkage: Array, fisher: Array
) -> Projection:
    frame, classes, between, within_scatter, info = prepared
    k = component_count(n_components, frame, len(classes.sizes))
    gain = jnp.maximum((3 * lax.stop_gradient(shrinkage) + 1e-4) ** -0.5, 1)
    reconstruction, coding = class_reconstruction(frame.Z, classes, lam, gain)
    residual = scatter(frame.Z - reconstruction, frame.coding_noise)
    within = Scatter(within_scatter, lambda: within_factor(frame.centred, classes), frame.noise)
    return embed(frame, between, _mix(residual, within, fisher), k, shrinkage, [info, coding])


def _mix(residual: Scatter, within: Scatter, fisher: Array) -> Scatter:
    """(1 − fisher) · residual + fisher · within, with `within` scaled to the same trace."""
    assert residual.noise is not None and within.noise is not None
    a, b = 1 - fisher, fisher * divide(jnp.trace(residual.matrix), jnp.trace(within.matrix))
    return Scatter(
        a * residual.matrix + b * within.matrix,
        lambda: jnp.vstack([jnp.sqrt(a) * residual.factor(), jnp.sqrt(b) * within.factor()]),
        lax.stop_gradient(jnp.sqrt(a) * residual.noise + jnp.sqrt(b) * within.noise),
    )
