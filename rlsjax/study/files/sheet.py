"""A text file or a workbook as columns of cells that remember where they came from."""

import gzip
import io
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from .dataset import MISSING, check_size, is_whole, listing, reading, unpacked_size

# Every cell is a Python string for a while, so tables have tighter limits than arrays.
MAX_TABLE_BYTES = 2**28
MAX_TABLE_CELLS = 20_000_000
DELIMITERS = {"tab": "\t", r"\t": "\t", "space": " "}
AS_WRITTEN: dict[str, Any] = {"header": None, "dtype": object, "na_filter": False}
FORMATTED = re.compile(r"[-+(<>$€£'\s]*\d[\d.,'’\s]*(e[+-]?\d+)?[-%)€]?", re.I)  # 1,5  $3  12%
WORD_GAP = re.compile(r"[_.-]|(?<=[a-z])(?=[A-Z])")


@dataclass(eq=False)
class Column:
    """Cells as written, their values (NaN for text), and their places in the file."""

    cells: np.ndarray
    values: np.ndarray
    rows: np.ndarray
    place: str
    name: str | None = None

    def __str__(self) -> str:
        return repr(self.name) if self.name else self.place

    def at(self, i: int) -> str:
        return f"{self.rows[i]}, {self.place}" + (f" ({self})" if self.name else "")

    def below_header(self) -> "Column":
        name = normalize("NFC", self.cells[0].strip())
        return Column(self.cells[1:], self.values[1:], self.rows[1:], self.place, name)

    def is_named(self, pattern: str) -> bool:
        """Whether the name matches as words: orderID and order_id are both "order id"."""
        return bool(self.name and re.fullmatch(pattern, WORD_GAP.sub(" ", self.name), re.I))

    @cached_property
    def text(self) -> list[str]:
        return [normalize("NFC", cell.strip()) for cell in self.cells]

    @cached_property
    def is_text(self) -> bool:
        """Whether it holds words, rather than numbers that may be damaged or missing."""
        cells = set() if np.isfinite(self.values).any() else set(self.text)
        return not all(map(MISSING.fullmatch, cells)) and not any(map(FORMATTED.fullmatch, cells))

    @cached_property
    def is_whole(self) -> bool:
        return is_whole(self.values)

    @cached_property
    def distinct(self) -> int:
        return len(set(self.values.tolist() if self.is_whole else self.text))

    @property
    def repeats(self) -> bool:
        """Whether the values could be classes: each is seen twice on average."""
        return 1 < self.distinct <= (len(self.rows) + 1) // 2

    def divides_like(self, classes: Any) -> bool:
        return len({*zip(self.text, classes, strict=True)}) == self.distinct == len({*classes})


def as_columns(cells: np.ndarray, skipped: int, decimal: str) -> list[Column]:
    """The columns of a grid of text, without the rows and columns that are wholly blank."""

    def number(cell: str) -> float:
        plain = "_" not in cell and (decimal == "." or "." not in cell)  # float() reads 1_0 as 10
        try:
            return float(cell.replace(decimal, ".").replace("−", "-")) if plain else np.nan
        except ValueError:
            return np.nan

    def numbers(text: np.ndarray) -> np.ndarray:
        with suppress(ValueError):  # most columns are plain numbers below a name
            if decimal == "." and "_" not in "".join(text[1:]):
                return np.append(number(text[0]), text[1:].astype(float))
        return np.fromiter(map(number, text), float)

    kept = [i for i, row in enumerate(cells) if any(row)]
    rows = np.array([f"line {skipped + i + 1}" for i in kept], dtype=object)
    columns = enumerate((cells if len(kept) == len(cells) else cells[kept]).T, 1)
    return [Column(text, numbers(text), rows, f"column {j}") for j, text in columns if any(text)]


def transposed(columns: list[Column], names: list[Any] | None) -> list[Column]:
    cells, values = np.array([c.cells for c in columns]), np.array([c.values for c in columns])
    places = np.array([c.place for c in columns], dtype=object)
    parts = zip(cells.T, values.T, columns[0].rows, names or [None] * len(cells.T), strict=True)
    return [Column(text, numbers, places, line, name) for text, numbers, line, name in parts]


def find(columns: list[Column], options: Any, option: str) -> list[Column]:
    """Look up the columns that an option gives: by name, or else by position in the file."""
    given, several, result = getattr(options, option), option.endswith("columns"), []
    for wanted in [] if given in (None, "") else given.split(",") if several else [given]:
        found = [c for c in columns if isinstance(wanted, str) and c.name == wanted.strip()]
        if not found and re.fullmatch(r" *-?\d+ *", str(wanted)):
            k = int(wanted)
            found = [c for c in columns if c.place in (f"column {k}", f"line {k}")]
            found = [columns[k]] if -len(columns) <= k < 0 else found
        if not found:
            raise ValueError(f"{option}={wanted!r} is not among {listing(columns)}")
        if found[1:] and not several:
            raise ValueError(f"{option}={wanted!r} names {len(found)} columns; give a position")
        result += found
    return result


def _split(text: str, skip_rows: int, delimiter: str | None, decimal: str) -> list[Column]:
    lines = text.rstrip("\n").split("\n")
    blank = f' \t,;"{delimiter or ""}'
    start = next((i for i in range(skip_rows, len(lines)) if lines[i].strip(blank)), None)
    if start is None:
        raise ValueError("the table is empty")
    lines = lines[start:]
    head = [*filter(str.strip, re.sub(r'"[^"]*"', "q", "\n".join(lines[:20])).split("\n"))]
    commonest = max("\t;,", key=lambda s: sum(s in line for line in head))
    sep = delimiter or (commonest if commonest in "".join(head) else " ")
    widths = [len(line.split(None if sep == " " else sep)) for line in head]
    if widths[0] == 1:
        raise ValueError(f"line {start + 1} has one cell; give delimiter= or skip_rows=")
    if sep == " " and lines[0].startswith("# "):
        lines[0] = lines[0][2:]  # NumPy's mark of a header
    elif set(widths[1:]) == {widths[0] + 1} and not head[1].endswith(sep):
        lines[0] = '""' + sep + lines[0]  # R writes no header cell above its row names
    check_size(len(lines) * widths[0], MAX_TABLE_CELLS, "cells of text")
    stream = io.StringIO("\n" * start + "\n".join(lines))
    layout = {"sep": r"\s+" if sep == " " else sep, "skiprows": start, "skip_blank_lines": False}
    with reading("not a table", "; look for a stray quote, or give delimiter= or skip_rows="):
        frame = pd.read_csv(stream, skipinitialspace=True, low_memory=False, **layout, **AS_WRITTEN)
    for i, row in enumerate(frame.to_numpy() if len(frame) < len(lines) else ()):
        if any("\n" in cell and cell.count(sep) >= len(row) - 1 for cell in row):
            raise ValueError(f"a stray quote on line {start + i + 1} runs on into the next row")
    return as_columns(frame.to_numpy(), start, decimal)


def _text(path: Path, options: Any) -> tuple[list[Column], int]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    encoding, decimal = options.encoding or "utf-8-sig", options.decimal or "."
    with reading("unreadable text", "; see encoding="), opener(path, "rt", encoding=encoding) as f:
        text = f.read(MAX_TABLE_BYTES + 1)
    check_size(len(text), MAX_TABLE_BYTES, "or more characters")
    if gct := re.match(r"#1\.2\s+(\d+)\s+(\d+)", text):
        table = _split(text, 2, "\t", decimal)
        if (len(table[0].rows) - 1, len(table) - 2) != (int(gct[1]), int(gct[2])):
            raise ValueError(f"the table is not the {gct[1]} genes by {gct[2]} samples of line 2")
        return table, 2
    if "!series_matrix_table_begin" in text:
        if "!series_matrix_table_end" not in text:
            raise ValueError("the file is cut short: it lacks the line !series_matrix_table_end")
        return _split(re.sub(r"(?m)^!.*", "", text), 0, "\t", decimal), 1
    delimiter = DELIMITERS.get(options.delimiter, options.delimiter)
    if delimiter is not None and len(delimiter) != 1:
        raise ValueError("delimiter= must be one character, 'tab' or 'space'")
    return _split(text, options.skip_rows or 0, delimiter, decimal), 0


def _workbook(path: Path, options: Any, notes: list[str]) -> list[Column]:
    """The sheet that is named, or else the only one with a table."""
    skip, decimal = options.skip_rows or 0, options.decimal or "."
    with reading("not a readable workbook"), warnings.catch_warnings(action="ignore"):  # of styles
        pages = pd.read_excel(path, sheet_name=None, **AS_WRITTEN)

    def text(cell: Any) -> str:
        return str(cell).replace(".", decimal) if isinstance(cell, float) else str(cell).strip()

    tables = {k: as_columns(p.map(text).to_numpy()[skip:], skip, decimal) for k, p in pages.items()}
    found = [k for k, table in tables.items() if table[1:] and options.sheet in (None, k)]
    found = [k for k in found if any(np.isfinite(c.values).any() for c in tables[k])] or found
    if len(found) != 1:
        raise ValueError(f"give sheet=, one that holds a table, among {listing(map(repr, tables))}")
    notes.append(f"sheet {found[0]!r} of {listing(map(repr, tables))}")
    return tables[found[0]]


def read_columns(path: Path, options: Any, notes: list[str]) -> tuple[list[Column], int]:
    """The table and, in a format with genes in rows, how many of its columns describe them."""
    if options.decimal not in (None, ".", ",") or (options.skip_rows or 0) < 0:
        raise ValueError("decimal= must be '.' or ',', and skip_rows= must not be negative")
    check_size(unpacked_size(path), MAX_TABLE_BYTES, "bytes of text")
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    if getattr(options, other := "delimiter" if is_workbook else "sheet") is not None:
        raise ValueError(f"{other}= does not apply to this kind of input")
    return (_workbook(path, options, notes), 0) if is_workbook else _text(path, options)
