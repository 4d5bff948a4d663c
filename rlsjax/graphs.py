"""Neighbour graphs, and the operators that turn any graph into a scatter."""

from typing import Literal, NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from rlsjax.core.checks import at_most
from rlsjax.core.entry import entry
from rlsjax.core.info import Matrix, Scalar, exact
from rlsjax.core.linalg import divide, epsilon, root
from rlsjax.core.loop import map_rows
from rlsjax.core.memory import reserve
from rlsjax.core.scaling import centre, inverse_rms
from rlsjax.solvers.ridge import Code

Structure: TypeAlias = Literal["reconstruction", "laplacian"]


class Edges(NamedTuple):
    """A sparse graph: sample i links to `index[i, :]` with `weights[i, :]`, both (n, k)."""

    index: Array  # type: ignore[assignment]
    weights: Array

    def dense(self) -> Array:
        """The (n, n) matrix."""
        n = len(self.index)
        reserve(3 * n * n, self.weights.dtype, f"A dense graph of {n:,} samples")
        rows = jnp.arange(n)[:, None]
        return jnp.zeros((n, n), self.weights.dtype).at[rows, self.index].add(self.weights)

    def degrees(self) -> Array:
        """Row sums of the symmetric graph W + Wᵀ."""
        return self.weights.sum(axis=1).at[self.index].add(self.weights)

    def differences(self, X: Array) -> Array:
        """√wᵢⱼ (xᵢ − xⱼ) for each edge: a factor of XᵀLX, with L the Laplacian of W + Wᵀ."""
        reserve(2 * self.index.size * X.shape[1], X.dtype, "These edges", "use fewer neighbours")
        scaled = (X[:, None, :] - X[self.index]) * root(self.weights)[:, :, None]
        return scaled.reshape(-1, X.shape[1])

    def spread(self, X: Array) -> Array:
        """(W + Wᵀ)X."""
        inward = self.weights[:, :, None] * X[:, None, :]
        return jnp.einsum("nk,nkd->nd", self.weights, X[self.index]).at[self.index].add(inward)

    def mutual(self) -> Array:
        """Which edges also run the other way."""
        back = self.index[self.index] == jnp.arange(len(self.index))[:, None, None]
        return (back & (self.weights[self.index] != 0)).any(axis=2)

    def undirected(self) -> "Edges":
        """Halve mutual edges, so that W + Wᵀ links a pair once if either chose the other."""
        return self._replace(weights=jnp.where(self.mutual(), self.weights / 2, self.weights))


def block_rows(columns: int) -> int:
    """How many rows of a distance matrix to hold at a time."""
    return max(1, min(256, 2**24 // columns))


def squared_distances(A: Array, B: Array) -> Array:
    """‖aᵢ − bⱼ‖². Centre both first if they lie far from the origin."""
    squares = jnp.sum(A * A, axis=1)[:, None] + jnp.sum(B * B, axis=1)[None, :]
    return jnp.maximum(squares - 2 * A @ B.T, 0)


def nearest(
    X: Array, k: int, classes: Array | None = None, same: bool = True
) -> tuple[Array, Array]:
    """Each sample's k nearest others and their squared distances, a block of rows at a time.

    With `classes`, only those of the `same` class (or of the others); missing ones are at infinity.
    """
    at_most("n_neighbors", k, len(X) - 1, f"{len(X)} samples")
    X, everyone = centre(X), jnp.arange(len(X))

    def search(rows: Array, own: Array) -> tuple[Array, Array]:
        allowed = own[:, None] != everyone[None, :]
        if classes is not None:
            allowed &= (classes[own][:, None] == classes[None, :]) == same
        squares = jnp.where(allowed, squared_distances(rows, X), jnp.inf)
        # Ties with the k-th, common in discrete data, go by index and not by rounding.
        last = -lax.top_k(-squares, k)[0][:, -1:]
        tied = jnp.abs(squares - last) <= 32 * epsilon(X) * jnp.sum(rows**2, axis=1)[:, None]
        negated, index = lax.top_k(-jnp.where(tied, last, squares), k)
        return index, -negated

    return map_rows(search, X, everyone, block=block_rows(len(X)))


def heat_edges(X: Array, k: int, width: Array | float) -> Edges:
    """The undirected k-neighbour graph with weights exp(−d² / (width · mean d² over its edges))."""
    index, squares = nearest(X, k)
    weights = jnp.exp(-divide(squares, width * squares.mean()))
    return Edges(index, jnp.maximum(weights, epsilon(X) ** 2)).undirected()


@entry()
def neighbor_graph(X: Matrix, *, n_neighbors: int = 5, width: Scalar = 1) -> Code:
    """The symmetric nearest-neighbour graph with heat-kernel weights.

    Args:
        X: (n, d) samples.
        n_neighbors: A pair is linked if either is among the other's this many nearest.
        width: The kernel is exp(−‖xᵢ − xⱼ‖² / t), with t this multiple of the mean over links.

    Returns:
        `weights` (n, n) and `info`.
    """
    W = heat_edges(X * inverse_rms(X), n_neighbors, width).dense()
    return Code(W + W.T, exact(X))


def affinity(V: Array) -> Array:
    """(|V| + |V|ᵀ)/2."""
    return (jnp.abs(V) + jnp.abs(V).T) / 2


def structure_matrix(
    Z: Array, V: Array, structure: Structure, landmarks: Array | None = None
) -> Array:
    """ZᵀLZ, where L is (I − V)ᵀ(I − V) or the Laplacian of V's affinity at mean degree 1.

    V's columns refer to the rows `landmarks` of Z, or to all of them.
    """
    atoms = Z if landmarks is None else Z[landmarks]
    if structure == "reconstruction":
        residual = Z - V @ atoms
        return residual.T @ residual
    A = jnp.abs(V) * divide(len(Z) / 2, jnp.abs(V).sum())
    cross = Z.T @ (A @ atoms)
    degree = (Z.T * A.sum(axis=1)[None, :]) @ Z + (atoms.T * A.sum(axis=0)[None, :]) @ atoms
    return degree - cross - cross.T


def spectral_embedding(A: Array, k: int, skip_constant: bool = False) -> Array:
    """The top k eigenvectors of D^(−1/2) A D^(−1/2), as columns. Isolated samples get zero rows."""
    degree = root(A.sum(axis=1))
    scale = divide(1, degree)
    normalised = A * scale[:, None] * scale[None, :]
    if skip_constant:  # by deflation: a disconnected graph has several eigenvalues of 1
        normalised -= 2 * divide(jnp.outer(degree, degree), degree @ degree)
    vectors = jnp.linalg.eigh(normalised)[1][:, ::-1][:, :k]
    return jnp.where(degree[:, None] > 0, vectors, 0)
