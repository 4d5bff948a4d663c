"""Choose a reader for a path and hand it the options that apply."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path

from .dataset import MAX_FILE_BYTES, Dataset, check_size
from .images import read_folder
from .mat import read_mat
from .tables import read_table

READERS: dict[str, Callable[..., Dataset]] = {
    ".mat": read_mat,
    ".csv": read_table,
    ".tsv": read_table,
    ".txt": read_table,
}


def load(
    path: str | os.PathLike[str],
    *,
    samples_in: str | None = None,
    unlabelled: bool = False,
    resize: tuple[int, int] | None = None,
    data_variable: str | None = None,
    label_variable: str | None = None,
    test_variable: str | None = None,
    test_label_variable: str | None = None,
    label_column: str | int | None = None,
    id_column: str | int | None = None,
    drop_columns: str | None = None,
    label_file: str | os.PathLike[str] | None = None,
    label_id_column: str | int | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """Read a .mat file, a folder of images or a CSV/TSV table.

    Options are needed only where a file is ambiguous, and the error then names them. A column is
    given by name or by position: 1 is the first and -1 the last.

    Args:
        path: A .mat, .csv, .tsv or .txt file, or a folder with one subfolder per class.
        samples_in: "rows" or "columns"; for an image stack, the first or the last axis.
        unlabelled: Do not look for labels.
        resize: (height, width) to resample the images of a folder or stack to.
        data_variable: The .mat variable with the samples; "s.x" for a field of a struct.
        label_variable: The .mat variable with their labels.
        test_variable: The .mat variable with test samples, which follow the others in ``X``.
        test_label_variable: The .mat variable with the test labels.
        label_column: The column of labels in the table, the .mat matrix or ``label_file``.
            With samples in columns and no ``label_file``, the row of labels.
        id_column: The column that names the rows: sample ids, or feature names when samples
            are in columns. "" says that there is none.
        drop_columns: Comma-separated columns of the table to leave out.
        label_file: A second table with labels, joined to the first by sample id.
        label_id_column: The column of sample ids in ``label_file``.
        header: Whether the table's first row holds names.
        skip_rows: Number of lines above the table.
        delimiter: The character between cells; by default tab, semicolon or comma.
        decimal: The decimal mark, "." (default) or ",".
        encoding: Text encoding of the table and ``label_file``; UTF-8 by default.

    Returns:
        The samples, with ``notes`` on what was used and left out.

    Raises:
        FileNotFoundError: ``path`` or ``label_file`` does not exist.
        ValueError: The input is corrupt, ambiguous or too large, or an option does not apply.
    """
    given = {k: v for k, v in locals().items() if k != "path" and v is not None}
    path = Path(path)
    for file in (path, label_file):
        if file is not None and not Path(file).exists():
            raise FileNotFoundError(f"{file}: no such file or folder")
    try:
        reader = read_folder if path.is_dir() else READERS.get(path.suffix.lower())
        if reader is None:
            raise ValueError(f"unknown suffix; expected {', '.join(READERS)} or a folder of images")
        for name in given:
            if name not in inspect.signature(reader).parameters:
                raise ValueError(f"{name}= does not apply to this kind of input")
            if unlabelled and "label_" in name:
                raise ValueError(f"{name}= contradicts unlabelled=")
        if samples_in not in (None, "rows", "columns"):
            raise ValueError(f"samples_in= must be 'rows' or 'columns', not {samples_in!r}")
        if resize is not None:
            pair = tuple(resize) if isinstance(resize, tuple | list) else ()
            if len(pair) != 2 or not all(isinstance(k, int) and k > 0 for k in pair):
                raise ValueError(f"resize= must be a positive (height, width), not {resize!r}")
            given["resize"] = pair
        check_size(path.stat().st_size, MAX_FILE_BYTES, "bytes")
        return reader(path, **given)
    except (ValueError, OSError) as error:
        raise ValueError(f"{path}: {' '.join(str(error).splitlines())}") from error
