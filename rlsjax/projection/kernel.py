"""Kernel projections: the linear fits, run on explicit kernel features."""

from jax import Array

from rlsjax.blocks.embedding import Projection
from rlsjax.blocks.entry import entry
from rlsjax.blocks.info import Info, imprecise, merge
from rlsjax.blocks.kernels import Kernel, KernelMap, fit_kernel_map
from rlsjax.blocks.linalg import epsilon, row_norms
from rlsjax.blocks.roles import ClassCount, Count, Labels, NonNegative, Positive, Samples, Share
from rlsjax.blocks.scaling import Normalize
from rlsjax.projection.classical import fit_lda, fit_pca
from rlsjax.projection.rlsdp import fit_rlsdp


@entry(defers=True, degenerate="the samples do not differ")
def fit_kernel_pca(
    X: Samples,
    y: Labels = None,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    kernel: Kernel = "rbf",
    width: Positive = 1,
    degree: Count = 2,
    n_pca: Count | None = None,
    normalize: Normalize = None,
) -> Projection:
    """Kernel PCA (Schölkopf, Smola and Müller 1998): `fit_pca` in the kernel's feature space.

    As in scikit-learn, `eigenvalues` are those of the centred kernel matrix.

    Args:
        X: (n, d) samples.
        y: Ignored.
        n_classes: Ignored, but needed beside a traced `y`.
        n_components: By default n − 1, which is also the most.
        kernel: On scaled, centred samples, "rbf" is exp(−‖x − z‖² / t) and "polynomial" is
            (1 + x·z / t)^degree.
        width: t, as a multiple of the mean squared distance between training samples.
        degree: The polynomial's degree; static.
        n_pca: First reduce the kernel features to this many principal directions.
        normalize: How samples are scaled before the kernel sees them, as in `fit_embedding`.

    Returns:
        A `Projection` that holds the training samples, for `transform`.
    """
    features, fitted, info = fit_kernel_map(X, kernel, width, degree, normalize)
    model = fit_pca(features, n_components=n_components, n_pca=n_pca)
    model = model._replace(eigenvalues=model.eigenvalues * (len(X) - 1))
    return model._replace(kernel=fitted, info=merge(model.info, info))


@entry(min_classes=2, defers=True)
def fit_kernel_lda(
    X: Samples,
    y: Labels = None,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    kernel: Kernel = "rbf",
    width: Positive = 1,
    degree: Count = 2,
    shrinkage: NonNegative = 0.3,
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
) -> Projection:
    """Kernel discriminant analysis (Baudat and Anouar 2000): `fit_lda` in the feature space.

    The kernel's arguments are as in `fit_kernel_pca`, and the rest as in `fit_lda` with d = n.
    """
    features, fitted, info = fit_kernel_map(X, kernel, width, degree, normalize)
    model = fit_lda(
        features,
        y,
        n_classes=n_classes,
        n_components=n_components,
        shrinkage=shrinkage,
        n_pca=n_pca,
        normalize=None,
    )
    return _whitened_through(fitted, model, features, info)


@entry(min_classes=2, defers=True)
def fit_kernel_rlsdp(
    X: Samples,
    y: Labels = None,
    *,
    n_classes: ClassCount = None,
    n_components: Count | None = None,
    kernel: Kernel = "rbf",
    width: Positive = 1,
    degree: Count = 2,
    lam: NonNegative = 1e-2,
    shrinkage: NonNegative = 0.3,
    fisher: Share = 0,
    n_pca: Count | None = None,
    normalize: Normalize = "auto",
) -> Projection:
    """`fit_rlsdp` in the kernel's feature space, where both the codes and the scatters are taken.

    The kernel's arguments are as in `fit_kernel_pca`, and the rest as in `fit_rlsdp` with d = n.
    """
    features, fitted, info = fit_kernel_map(X, kernel, width, degree, normalize)
    model = fit_rlsdp(
        features,
        y,
        n_classes=n_classes,
        n_components=n_components,
        lam=lam,
        shrinkage=shrinkage,
        fisher=fisher,
        n_pca=n_pca,
        normalize=None,
    )
    return _whitened_through(fitted, model, features, info)


def _whitened_through(
    kernel: KernelMap, model: Projection, features: Array, info: Info
) -> Projection:
    """The model on kernel features. Its scatters hold the kernel's rounding in every direction."""
    largest = (features[:, 0] ** 2).sum()
    gain = row_norms(model.components * model.scaling.factors[None, :]).max() ** 2
    rounding = imprecise(4 * epsilon(features) * largest * gain)
    return model._replace(kernel=kernel, info=merge(model.info, info, rounding))
