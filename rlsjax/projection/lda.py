"""Linear discriminant analysis (Fisher 1936), with shrinkage (Friedman 1989)."""

import jax.numpy as jnp

from rlsjax.blocks.classes import encode
from rlsjax.blocks.embedding import Projection, component_count, embed
from rlsjax.blocks.entry import entry
from rlsjax.blocks.frame import check_size, frame_of
from rlsjax.blocks.masks import kept_count
from rlsjax.blocks.roles import ClassCount, Count, Labels, Mask, NonNegative, Samples
from rlsjax.blocks.scaling import Normalize, fit_scaling
from rlsjax.blocks.scatters import between_factor, within_scatter

_FISHER_SHRINKAGE = 1e-8  # only so that collinear features, or their rounding, have no effect


@entry(differentiable=True, min_classes=2, defers=True)
def fit_lda(
    X: Samples,
    y: Labels = None,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    shrinkage: NonNegative = None,
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
    mask: Mask = None,
) -> Projection:
    """Linear discriminant analysis: the between-class over the within-class scatter.

    It solves S_b p = η (S_w + shrinkage · tr S_w / min(n, d) · I) p. With `shrinkage=0` and
    `n_pca` at most n − c this is Fisherfaces. The other arguments are as in `fit_embedding`.

    Args:
        shrinkage: By default, Fisher's own method wherever the samples determine S_w, which is
            taken to be n − c ≥ 2d. With fewer samples, `n_pca` or a `normalize` of yours, 0.3.
        normalize: With that many samples "auto" standardises the features, which Fisher's method
            does not notice.

    Example:
        >>> X, y = np.random.default_rng(0).normal(size=(12, 5)), np.arange(12) % 3
        >>> fit_lda(X, y).components.shape
        (2, 5)

    Reference:
        R. A. Fisher, "The use of multiple measurements in taxonomic problems", Annals of Eugenics
        7(2), 179–188, 1936. J. H. Friedman, "Regularized discriminant analysis", Journal of the
        American Statistical Association 84(405), 165–175, 1989.
    """
    assert n_classes is not None
    check_size(X, n_pca)
    enough = 2 * X.shape[1] + n_classes
    fisher = normalize == "auto" and n_pca is None and len(X) >= enough
    fisher = fisher and kept_count(X, mask) >= enough
    if shrinkage is None:
        shrinkage = jnp.where(fisher, _FISHER_SHRINKAGE, 0.3).astype(X.dtype)
    frame = frame_of(fit_scaling(X, normalize, mask, standardise=fisher), n_pca, mask, shrinkage)
    classes, k = encode(y, n_classes, mask), component_count(n_components, frame, n_classes)
    between = between_factor(frame.centred, classes)
    return embed(frame, between, within_scatter(frame, classes), k, shrinkage)
