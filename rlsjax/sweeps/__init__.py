"""Evaluating one function at every point of a grid."""

from rlsjax.sweeps.run import sweep
from rlsjax.sweeps.stored import Stored, read_sweep

__all__ = ["Stored", "read_sweep", "sweep"]
