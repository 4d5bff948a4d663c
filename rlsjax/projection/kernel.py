"""Kernel projections: the linear fits, run on explicit kernel features."""

from rlsjax.core.entry import entry
from rlsjax.core.info import Labels, Matrix, Scalar
from rlsjax.core.scaling import Normalize
from rlsjax.projection.classical import fit_lda, fit_pca
from rlsjax.projection.embedding import Projection
from rlsjax.projection.kernel_map import Kernel, fit_kernel_map
from rlsjax.projection.rlsdp import fit_rlsdp


@entry()
def fit_kernel_pca(
    X: Matrix,
    y: Labels = None,
    *,
    n_classes: int | None = None,
    n_components: int | None = None,
    kernel: Kernel = "rbf",
    width: Scalar = 1,
    degree: int = 2,
    n_pca: int | None = None,
    normalize: Normalize = "rows",
) -> Projection:
    """Kernel PCA (Schölkopf, Smola and Müller 1998): `fit_pca` in the kernel's feature space.

    The n features are scaled to a mean squared length of 1, which the Gaussian kernel has already.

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
    features, fitted = fit_kernel_map(X, kernel, width, degree, normalize)
    model = fit_pca(features, n_components=n_components, n_pca=n_pca, normalize=None)
    return model._replace(kernel=fitted)


@entry(min_classes=2)
def fit_kernel_lda(
    X: Matrix,
    y: Labels = None,
    *,
    n_classes: int | None = None,
    n_components: int | None = None,
    kernel: Kernel = "rbf",
    width: Scalar = 1,
    degree: int = 2,
    shrinkage: Scalar = 0.3,
    n_pca: int | None = None,
    normalize: Normalize = "rows",
) -> Projection:
    """Kernel discriminant analysis (Baudat and Anouar 2000): `fit_lda` in the feature space.

    The kernel's arguments are as in `fit_kernel_pca`, and the rest as in `fit_lda` with d = n.
    """
    features, fitted = fit_kernel_map(X, kernel, width, degree, normalize)
    model = fit_lda(
        features,
        y,
        n_classes=n_classes,
        n_components=n_components,
        shrinkage=shrinkage,
        n_pca=n_pca,
        normalize=None,
    )
    return model._replace(kernel=fitted)


@entry(min_classes=2)
def fit_kernel_rlsdp(
    X: Matrix,
    y: Labels = None,
    *,
    n_classes: int | None = None,
    n_components: int | None = None,
    kernel: Kernel = "rbf",
    width: Scalar = 1,
    degree: int = 2,
    lam: Scalar = 1e-2,
    shrinkage: Scalar = 0.3,
    fisher: Scalar = 0,
    n_pca: int | None = None,
    normalize: Normalize = "rows",
) -> Projection:
    """`fit_rlsdp` in the kernel's feature space, where both the codes and the scatters are taken.

    The kernel's arguments are as in `fit_kernel_pca`, and the rest as in `fit_rlsdp` with d = n.
    """
    features, fitted = fit_kernel_map(X, kernel, width, degree, normalize)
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
    return model._replace(kernel=fitted)
