"""Tools for running a study on data files."""

from rlsjax.study.files import Dataset, load

__all__ = ["Dataset", "load"]
