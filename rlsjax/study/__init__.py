"""From a data file to a paper's tables and figures. Needs the `study` extra."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlsjax.study.files import Dataset, load
    from rlsjax.study.methods import PROJECTIONS, SELECTORS, Method
    from rlsjax.study.reading import read_study
    from rlsjax.study.recognition import recognize
    from rlsjax.study.report import Report
    from rlsjax.study.selection import select
    from rlsjax.study.sweep_tables import sweep_table

__all__ = [
    "PROJECTIONS",
    "SELECTORS",
    "Dataset",
    "Method",
    "Report",
    "load",
    "read_study",
    "recognize",
    "select",
    "sweep_table",
]

# Imported on first use, so that the command can start without the extra and say what is missing.
_MODULES = {
    **dict.fromkeys(("Dataset", "load"), "files"),
    **dict.fromkeys(("PROJECTIONS", "SELECTORS", "Method"), "methods"),
    "Report": "report",
    "recognize": "recognition",
    "select": "selection",
    "read_study": "reading",
    "sweep_table": "sweep_tables",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
