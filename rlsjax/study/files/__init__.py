"""Read samples and labels from .mat files, image folders and text tables."""

from .dataset import Dataset
from .loader import load

__all__ = ["Dataset", "load"]
