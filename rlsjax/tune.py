"""Choosing settings from the training data alone: the folds, the loss, and RLSDP's search."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from rlsjax._backend.arrays import on_host
from rlsjax.blocks.checks import at_most, count_distinct, is_traced
from rlsjax.blocks.embedding import Projection
from rlsjax.blocks.entry import entry
from rlsjax.blocks.graphs import Structure
from rlsjax.blocks.info import Info, Status, flag, merge
from rlsjax.blocks.loop import block_rows, lane_by_lane, map_rows, repeat
from rlsjax.blocks.neighbours import squared_distances
from rlsjax.blocks.ranking import Rank, Selection
from rlsjax.blocks.roles import (
    ClassCount,
    Count,
    Exponent,
    Labels,
    NonNegative,
    Positive,
    RowCount,
    Samples,
    Share,
)
from rlsjax.blocks.scaling import Normalize, varies
from rlsjax.metrics import Metric, comparable
from rlsjax.projection.equalized import in_coordinates, prepare_equalized
from rlsjax.projection.rlsdp import PreparedRLSDP, solve_rlsdp
from rlsjax.selection.ggefs import fit_ggefs
from rlsjax.sweeps import sweep

GRID = {
    "lam": (1e-3, 1e-2, 1e-1),
    "shrinkage": (0.01, 0.03, 0.1, 0.3, 1.0, 3.0),
    "fisher": (0.0, 0.5, 0.9, 1.0),
}
N_FOLDS = 5
_BOUNDS = {"lam": (1e-4, 10.0), "shrinkage": (3e-3, 10.0)}  # of the refinement
_REFINEMENT_STEPS = 8
_TEMPERATURE = 0.05  # the margin, in cosines, over which an error fades into a success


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
    y = args["y"]
    if not is_traced(y) and len(np.unique(on_host(y))) == len(y):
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
        n_folds: Stratified folds of equal size; by default 5, or n if that is less.
        metric: The distance with which the projection will be used, as in `nn_accuracy`.
    """
    folds = stratified_folds(y, n_folds or min(N_FOLDS, len(y)), key)
    fixed = {"lam": lam, "shrinkage": shrinkage, "fisher": fisher}
    fixed = {name: value for name, value in fixed.items() if value is not None}
    data = X, y, fixed

    def prepare(X: Array, y: Array, equalized: Array) -> PreparedRLSDP:
        return prepare_equalized(X, y, equalized, n_classes, n_pca, normalize)

    def validate(data: tuple, fold: dict[str, Array], equalized: Array, **settings: Array) -> Array:
        (X, y, fixed), train, held = data, fold["train"], fold["held"]
        prepared, Z_held = in_coordinates(prepare(X[train], y[train], equalized), X[held])
        model = solve_rlsdp(prepared, n_components=n_components, **fixed, **settings)
        a, b = ((Z - model.mean[None, :]) @ model.components.T for Z in (Z_held, prepared.frame.Z))
        return jnp.where(model.info.converged, nn_errors(a, y[held], b, y[train], metric), 1)

    grid = {"equalized": jnp.arange(1 + equalize) > 0}
    grid |= {name: jnp.array(GRID[name], X.dtype) for name in GRID if name not in fixed}

    def search(data: tuple, axes: list) -> Array:
        return sweep(validate, dict(zip(["fold", *grid], axes, strict=True)), data).mean(axis=0)

    # The sweep is a large batch already, so an enclosing `vmap` should not multiply it.
    table = lane_by_lane(search, data, [folds, *grid.values()])
    best = jnp.unravel_index(jnp.argmin(table[..., 0]), table.shape[:-1])
    chosen = {name: values[i] for (name, values), i in zip(grid.items(), best, strict=True)}
    equalized, errors = chosen.pop("equalized"), table[best]

    if refine and chosen:

        def cross_validate(settings: dict[str, Array]) -> Array:
            errors = jax.vmap(lambda fold: validate(data, fold, equalized, **settings))(folds)
            return errors.mean(axis=0)

        refined = _refine(cross_validate, chosen)
        better = refined[1][0] < errors[0]
        chosen, errors = jax.tree.map(
            lambda new, old: jnp.where(better, new, old), refined, (chosen, errors)
        )

    settings = {**chosen, **fixed}
    model = solve_rlsdp(prepare(X, y, equalized), n_components=n_components, **settings)
    return Tuned(
        model=model,
        **settings,
        equalized=equalized,
        validation_loss=errors[0],
        validation_accuracy=1 - errors[1],
        info=flag(model.info, count_distinct(y) == len(y), Status.INVALID_ARGUMENT),
    )


def stratified_folds(y: Array, n_folds: int, key: Array | None) -> dict[str, Array]:
    """Deal the samples to the folds, class by class. The last n mod `n_folds` always train."""
    at_most("n_folds", n_folds, len(y), f"{len(y)} samples")
    if n_folds < 2:
        raise ValueError(f"Cross-validation needs at least 2 folds; got n_folds={n_folds}.")
    shuffled = jax.random.permutation(jax.random.key(0) if key is None else key, len(y))
    order = shuffled[jnp.argsort(y[shuffled], stable=True)]
    held = np.arange(len(y) // n_folds * n_folds).reshape(-1, n_folds).T
    train = np.array([np.setdiff1d(np.arange(len(y)), positions) for positions in held])
    return {"train": order[train], "held": order[held]}


def nn_errors(X: Array, y: Array, X_train: Array, y_train: Array, metric: Metric) -> Array:
    """The loss that tuning minimises on held-out samples X, and the 1-NN error rate it smooths."""
    margins = _margins(*comparable(X, X_train, metric), y, y_train)
    return jnp.stack([jax.nn.sigmoid(-margins / _TEMPERATURE), margins <= 0]).mean(axis=1)


def _margins(Z: Array, Z_train: Array, y: Array, y_train: Array) -> Array:
    """Half of how much nearer, in squared distance, each sample's own class is than any other."""

    def block(rows: Array, labels: Array) -> Array:
        squares, same = squared_distances(rows, Z_train), labels[:, None] == y_train[None, :]
        own, other = (jnp.where(mask, squares, 1e6).min(axis=1) for mask in (same, ~same))
        return (other - own) / 2

    return map_rows(block, Z, y, block=block_rows(len(Z_train)))


def _refine(
    cross_validate: Callable[[dict[str, Array]], Array], start: dict[str, Array]
) -> tuple[dict[str, Array], Array]:
    """Descend the first of `cross_validate`'s errors, on logits that keep settings in bounds."""

    def to_setting(name: str, logit: Array) -> Array:
        low, high = _BOUNDS.get(name, (0, 1))
        share = jax.nn.sigmoid(logit)
        return low * (high / low) ** share if low else share

    def to_logit(name: str, value: Array) -> Array:
        low, high = _BOUNDS.get(name, (0, 1))
        share = jnp.log(value / low) / float(np.log(high / low)) if low else value
        return jax.scipy.special.logit(jnp.clip(share, 0.02, 0.98))

    def settings(logits: Array) -> dict[str, Array]:
        return {name: to_setting(name, logits[i]) for i, name in enumerate(start)}

    def loss(logits: Array) -> Array:
        return cross_validate(settings(logits))[0]

    optimiser = optax.lbfgs(linesearch=optax.scale_by_zoom_linesearch(max_linesearch_steps=4))

    def step(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        logits, state = carry
        value, slope = optax.value_and_grad_from_state(loss)(logits, state=state)
        move, state = optimiser.update(slope, state, logits, value=value, grad=slope, value_fn=loss)
        return logits + move, state

    logits = jnp.stack([to_logit(name, value) for name, value in start.items()])
    logits, _ = repeat(step, (logits, optimiser.init(logits)), _REFINEMENT_STEPS)
    return settings(logits), cross_validate(settings(logits))


def _check_features(args: dict[str, Any]) -> None:
    if args["n_features"] is None:
        raise ValueError("Pass n_features: how many of each ranking's features count as selected.")
    if not is_traced(args["n_features"]):
        d = args["X"].shape[1]
        at_most("n_features", int(np.nan_to_num(args["n_features"])), d, f"{d} feature(s)")


@entry(check=_check_features)
def selection_frequency(
    X: Samples,
    y: Labels = None,
    *,
    n_features: Positive,
    n_components: Rank = None,
    n_subsamples: Count = 20,
    n_samples: RowCount | None = None,
    key: Array | None = None,
    alpha: NonNegative = 0.3,
    beta: NonNegative = 1,
    p: Exponent = 0.5,
    structure: Structure = "reconstruction",
    n_landmarks: RowCount | None = None,
) -> Selection:
    """Rank features by how often GGEFS puts them in its top `n_features` on random subsamples.

    It needs no labels. Frequencies near 0 and 1 mean that these settings give a choice which does
    not hang on a few samples. Scaling and the graph are fitted on each subsample.

    Args:
        X: (n, d) samples.
        y: Ignored; every selector takes it.
        n_features: How many of each ranking's first features count as selected.
        n_components: As in `fit_ggefs`, like `alpha`, `beta`, `p`, `structure` and `n_landmarks`.
        n_subsamples: How many fits; static.
        n_samples: The rows in each, drawn without replacement; static. By default 80% of n.
        key: Draws the subsamples; by default a fixed key.

    Returns:
        A `Selection` whose `scores` are the frequencies. Equal ones are ordered by mean rank.
    """
    n, d = X.shape
    size = n_samples or n - n // 5
    at_most("n_samples", size, n, f"{n} samples")

    def ranks(key: Array) -> tuple[Array, Array, Info]:
        subsample = X[jax.random.permutation(key, n)[:size]]
        fit = fit_ggefs(
            subsample,
            n_components=n_components,
            alpha=alpha,
            beta=beta,
            p=p,
            structure=structure,
            n_landmarks=n_landmarks,
        )
        rank = jnp.argsort(fit.order)
        return rank, (rank < n_features) & varies(subsample), fit.info

    keys = jax.random.split(jax.random.key(0) if key is None else key, n_subsamples)
    rank, selected, info = sweep(ranks, {"key": keys})
    frequency = selected.sum(axis=0).astype(X.dtype) / n_subsamples
    order = jnp.lexsort((rank.mean(axis=0, dtype=X.dtype), -frequency, ~varies(X)))
    info = flag(merge(info), n_features > d, Status.INVALID_ARGUMENT)
    return Selection(order, frequency, frequency[:, None], info)
