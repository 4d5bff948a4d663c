"""Certified JAX solvers for representation-based dimensionality reduction."""

from rlsjax.cluster import Clustering, kmeans, spectral_cluster
from rlsjax.core.info import ConvergenceWarning, History, Info, Status
from rlsjax.graphs import neighbor_graph
from rlsjax.metrics import clustering_accuracy, nmi, nn_accuracy
from rlsjax.projection.embedding import Projection, fit_embedding, transform
from rlsjax.projection.rlsdp import fit_rlsdp, prepare_rlsdp, solve_rlsdp
from rlsjax.selection.ggefs import fit_ggefs, prepare_ggefs, solve_ggefs
from rlsjax.selection.ranking import Selection
from rlsjax.solvers.l2p import l2p_regression
from rlsjax.solvers.lasso import lasso_code, lasso_graph, lasso_path
from rlsjax.solvers.lrsp import Graph, LandmarkGraph, lrr_graph, lrsp_graph, lrsp_path
from rlsjax.solvers.ridge import Code, ridge_code, ridge_graph

__all__ = [
    "Clustering",
    "Code",
    "ConvergenceWarning",
    "Graph",
    "History",
    "Info",
    "LandmarkGraph",
    "Projection",
    "Selection",
    "Status",
    "clustering_accuracy",
    "fit_embedding",
    "fit_ggefs",
    "fit_rlsdp",
    "kmeans",
    "l2p_regression",
    "lasso_code",
    "lasso_graph",
    "lasso_path",
    "lrr_graph",
    "lrsp_graph",
    "lrsp_path",
    "neighbor_graph",
    "nmi",
    "nn_accuracy",
    "prepare_ggefs",
    "prepare_rlsdp",
    "ridge_code",
    "ridge_graph",
    "solve_ggefs",
    "solve_rlsdp",
    "spectral_cluster",
    "transform",
]
