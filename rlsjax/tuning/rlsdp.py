"""RLSDP with the settings that cross-validate best."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlsjax._backend.arrays import on_host
from rlsjax.blocks.checks import count_distinct, is_traced
from rlsjax.blocks.embedding import Projection
from rlsjax.blocks.entry import entry
from rlsjax.blocks.info import Info, Status, flag
from rlsjax.blocks.loop import lane_by_lane
from rlsjax.blocks.masks import kept_count, kept_mean
from rlsjax.blocks.roles import (
    ClassCount,
    Count,
    Labels,
    Mask,
    NonNegative,
    RowCount,
    Samples,
    Share,
)
from rlsjax.blocks.scaling import Normalize
from rlsjax.metrics import Metric
from rlsjax.projection.rlsdp import PreparedRLSDP, solve_rlsdp
from rlsjax.sweeps import sweep
from rlsjax.tuning.equalized import in_coordinates, prepare_equalized
from rlsjax.tuning.folds import N_FOLDS, Folds, stratified_folds
from rlsjax.tuning.loss import nn_errors
from rlsjax.tuning.refinement import refined

GRID = {
    "lam": (1e-3, 1e-2, 1e-1),
    "shrinkage": (0.01, 0.03, 0.1, 0.3, 1.0, 3.0),
    "fisher": (0.0, 0.5, 0.9, 1.0),
}


class Tuned(NamedTuple):
    """A fitted projection and the settings that cross-validation chose for it.

    Attributes:
        model: Fitted on all the samples, for `transform`.
        lam: As in `fit_rlsdp`, like `shrinkage` and `fisher`.
        equalized: Whether features were first divided by their within-class deviation. If not,
            `model` is what `fit_rlsdp` gives with these settings.
        validation_loss: The smoothed error rate that was minimised.
        validation_accuracy: The held-out 1-NN accuracy. The choice makes it a little optimistic.
        info: The final fit's report.
    """

    model: Projection
    lam: Array
    shrinkage: Array
    fisher: Array
    equalized: Array
    validation_loss: Array
    validation_accuracy: Array
    info: Info


def _require_a_pair(args: dict[str, Any]) -> None:
    if is_traced((args["y"], args["mask"])):
        return
    y = on_host(args["y"])[slice(None) if args["mask"] is None else on_host(args["mask"])]
    if len(y) and len(np.unique(y)) == len(y):
        raise ValueError(
            f"Cross-validation needs a class with 2 samples; each of the {len(y)} classes has 1. "
            "Use fit_rlsdp."
        )


@entry(min_classes=2, check=_require_a_pair)
def tune_rlsdp(
    X: Samples,
    y: Labels,
    *,
    n_classes: ClassCount = None,
    key: Array | None = None,
    n_components: Count | None = None,
    lam: NonNegative = None,
    shrinkage: NonNegative = None,
    fisher: Share = None,
    equalize: bool = True,
    refine: bool = False,
    n_folds: RowCount | None = None,
    metric: Metric = "cosine",
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
    mask: Mask = None,
) -> Tuned:
    """Fit RLSDP with the `lam`, `shrinkage` and `fisher` that cross-validate best.

    A held-out sample has the margin m = (b² − a²)/2, with a and b its distances to the nearest
    training samples of its own class and of another. The loss is the mean of 1/(1 + exp(m/0.05)),
    a smoothed 1-NN error rate, and is minimised over `GRID`. All fitting happens inside the folds.

    Args:
        X: (n, d) samples.
        y: (n,) integer labels. Two samples a class are enough.
        n_classes: How many labels there are; static. A direct call may leave it out.
        key: Draws the folds; by default a fixed key.
        n_components: As in `fit_rlsdp`, like `n_pca` and `normalize`.
        lam: A value to keep instead of searching, like `shrinkage` and `fisher`. `fisher=0` tunes
            the paper's method.
        equalize: Also try dividing each feature by its within-class deviation, which makes
            `shrinkage` pull towards each feature's own variance.
        refine: Continue from the best grid point with L-BFGS.
        n_folds: How many stratified folds; by default 5, or n if that is less. Each sample is held
            out once, and the folds' mean losses are averaged.
        metric: The distance with which the projection will be used, as in `nn_accuracy`.
        mask: (n,) True for the rows to use. The others may hold anything.

    Example:
        >>> X, y = np.random.default_rng(0).normal(size=(12, 5)), np.arange(12) % 3
        >>> tuned = tune_rlsdp(X, y, lam=0.01, fisher=0, equalize=False, n_folds=2)
        >>> transform(tuned.model, X).shape
        (12, 2)

    Reference:
        M. Stone, "Cross-validatory choice and assessment of statistical predictions", Journal of
        the Royal Statistical Society B 36(2), 111–147, 1974. RLSDP's is under `fit_rlsdp`.
    """
    folds = stratified_folds(y, n_folds or min(N_FOLDS, len(y)), key, mask)
    fixed = {"lam": lam, "shrinkage": shrinkage, "fisher": fisher}
    fixed = {name: value for name, value in fixed.items() if value is not None}
    data = X, y, fixed

    def prepare(X: Array, y: Array, mask: Array | None, equalized: Array) -> PreparedRLSDP:
        return prepare_equalized(X, y, equalized, n_classes, n_pca, normalize, mask)

    def validate(data: tuple, fold: Folds, equalized: Array, **settings: Array) -> Array:
        (X, y, fixed), (train, held, train_mask, held_mask) = data, fold
        prepared = prepare(X[train], y[train], train_mask, equalized)
        prepared, Z_held = in_coordinates(prepared, X[held])
        model = solve_rlsdp(prepared, n_components=n_components, **fixed, **settings)
        a, b = ((Z - model.mean[None, :]) @ model.components.T for Z in (Z_held, prepared.frame.Z))
        b = b if train_mask is None else jnp.where(train_mask[:, None], b, b[:1])
        errors = nn_errors(a, y[held], b, y[train], metric, held_mask, train_mask)
        return jnp.where(model.info.converged, errors, 1)

    def average(errors: Array, folds: Folds) -> Array:
        return kept_mean(errors, None if folds.held_mask is None else folds.held_mask.any(axis=1))

    grid = {"equalized": jnp.arange(1 + equalize) > 0}
    grid |= {name: jnp.array(GRID[name], X.dtype) for name in GRID if name not in fixed}

    def search(data: tuple, axes: list) -> Array:
        return average(
            sweep(validate, dict(zip(["fold", *grid], axes, strict=True)), data), axes[0]
        )

    # The sweep is a large batch already, so an enclosing `vmap` should not multiply it.
    table = lane_by_lane(search, data, [folds, *grid.values()])
    best = jnp.unravel_index(jnp.argmin(table[..., 0]), table.shape[:-1])
    chosen = {name: values[i] for (name, values), i in zip(grid.items(), best, strict=True)}
    equalized, errors = chosen.pop("equalized"), table[best]

    if refine and chosen:

        def cross_validate(settings: dict[str, Array]) -> Array:
            errors = jax.vmap(lambda fold: validate(data, fold, equalized, **settings))(folds)
            return average(errors, folds)

        found = refined(cross_validate, chosen)
        better = found[1][0] < errors[0]
        chosen, errors = jax.tree.map(
            lambda new, old: jnp.where(better, new, old), found, (chosen, errors)
        )

    settings = {**chosen, **fixed}
    model = solve_rlsdp(prepare(X, y, mask, equalized), n_components=n_components, **settings)
    return Tuned(
        model=model,
        **settings,
        equalized=equalized,
        validation_loss=errors[0],
        validation_accuracy=1 - errors[1],
        info=flag(model.info, count_distinct(y) == kept_count(X, mask), Status.INVALID_ARGUMENT),
    )
