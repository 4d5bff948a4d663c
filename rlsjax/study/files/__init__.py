"""Read samples and labels from tables, workbooks, array files and image folders."""

from .dataset import Dataset
from .loader import load

__all__ = ["Dataset", "load"]
