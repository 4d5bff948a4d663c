"""A delimited text file as a grid of cells that remember where they came from."""

import io
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from .dataset import check_size, listing

# Every cell is a Python string for a while, so tables have tighter limits than arrays.
MAX_TABLE_BYTES = 2**28
MAX_TABLE_CELLS = 20_000_000


@dataclass
class Sheet:
    """Cells as written, their values (NaN for text), and the place of each row and column."""

    cells: np.ndarray
    values: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    names: list[str] | None = None

    def take(self, rows: slice | np.ndarray, columns: slice | list[int] = slice(None)) -> "Sheet":
        cells, values = self.cells[rows][:, columns], self.values[rows][:, columns]
        return Sheet(cells, values, self.rows[rows], self.columns[columns])

    def with_header(self) -> "Sheet":
        body = self.take(slice(1, None))
        body.names = list(self.cells[0])
        return body

    def text(self, j: int) -> list[str]:
        return [cell.strip() for cell in self.cells[:, j]]

    def title(self, j: int) -> str:
        return repr(self.names[j]) if self.names and self.names[j] else self.columns[j]

    def place(self, i: int, j: int) -> str:
        name = f" ({self.names[j]!r})" if self.names else ""
        return f"{self.rows[i]}, {self.columns[j]}{name}"

    def named(self, pattern: re.Pattern[str]) -> list[int]:
        return [j for j, name in enumerate(self.names or ()) if pattern.fullmatch(name.strip())]

    def find(self, column: str | int, option: str, several: bool = False) -> list[int]:
        """Look a column up by name, or else by its position in the file."""
        found = [j for j, name in enumerate(self.names or ()) if column in (name, name.strip())]
        if not found and re.fullmatch(r"-?\d+", str(column)):
            k = int(column)
            at = self.columns[k] if -len(self.columns) <= k < 0 else f"column {k}"
            found = [j for j, place in enumerate(self.columns) if place in (at, f"line {k}")]
        if not found:
            titles = listing(map(self.title, range(len(self.columns))))
            raise ValueError(f"{option}={column!r} is not among {titles}")
        if found[1:] and not several:
            raise ValueError(f"{option}={column!r} names {len(found)} columns; give a position")
        return found


def read_sheet(
    path: Path, encoding: str, delimiter: str | None = None, decimal: str = ".", skip_rows: int = 0
) -> Sheet:
    """Read every row and column that is not wholly blank."""
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    if delimiter is not None and len(delimiter) != 1:
        raise ValueError("delimiter= must be one character or 'tab'")
    if decimal not in (".", ",") or skip_rows < 0:
        raise ValueError("decimal= must be '.' or ',', and skip_rows= must not be negative")
    check_size(path.stat().st_size, MAX_TABLE_BYTES, "bytes of text")
    try:
        lines = path.read_text(encoding).split("\n")
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"cannot decode the text ({error}); give encoding=") from error
    start = next((i for i in range(skip_rows, len(lines)) if lines[i].strip()), None)
    if start is None:
        raise ValueError("the table is empty")
    lines = lines[start:]
    unquoted = re.sub(r'"[^"]*"', "q", "\n".join(lines[:20])).split("\n")
    sep = delimiter or max("\t;,", key=unquoted[0].count)
    widths = [line.count(sep) + 1 for line in unquoted if line.strip()]
    if widths[0] == 1:
        raise ValueError(
            f"line {start + 1} has one cell; give delimiter=, or skip_rows= for a title"
        )
    if set(widths[1:]) == {widths[0] + 1} and not unquoted[1].endswith(sep):
        lines[0] = sep + lines[0]  # R writes no header cell above its row names
    check_size(len(lines) * widths[0], MAX_TABLE_CELLS, "cells of text")
    try:
        cells = pd.read_csv(
            io.StringIO("\n" * start + "\n".join(lines)),
            sep=sep,
            header=None,
            skiprows=start,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        ).to_numpy()
    except pd.errors.ParserError as error:
        raise ValueError(f"{str(error).strip()}; check delimiter= and skip_rows=") from error

    def number(cell: str) -> float:
        if "_" in cell or (decimal == "," and "." in cell):
            return math.nan
        try:
            return float(cell.replace(decimal, ".").replace("−", "-"))
        except ValueError:
            return math.nan

    values = np.fromiter(map(number, cells.flat), float, cells.size).reshape(cells.shape)
    rows = np.array([f"line {start + i + 1}" for i in range(len(cells))], dtype=object)
    columns = np.array([f"column {j + 1}" for j in range(cells.shape[1])], dtype=object)
    filled = cells != ""
    if filled.any(axis=1).sum() < 2:
        raise ValueError("the table has fewer than two rows")
    sheet = Sheet(cells, values, rows, columns)
    return sheet.take(filled.any(axis=1), np.flatnonzero(filled.any(axis=0)).tolist())
