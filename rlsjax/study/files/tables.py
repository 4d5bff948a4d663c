"""CSV and TSV tables: tell features, labels and ids apart, and join a second file of labels."""

import re
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np

from .dataset import Dataset, as_labels, class_like, is_whole, listing
from .sheet import Sheet, read_sheet

LABEL = re.compile(
    r"(.*[ _.])?(labels?|class)([ _.]?(id|name))?|target|gnd|category|group|diagnosis", re.I
)
ID = re.compile(
    r"|#|unnamed: \d+|index|idx|no\.?|nr\.?|(.*[ _.])?id|id_ref|.*accession.*"
    r"|(sample|patient|subject|row|case)[ _.]?(id|name|no\.?|number)?",
    re.I,
)
GENE = re.compile(r"(gene|probe|feature)s?[ _.]?(id|name|symbol|description)?|id_ref", re.I)
MISSING = re.compile(r"|na|n/a|nan|null|none|[-?.]|#[a-z/0]+[!?]?|[+-]?inf", re.I)
FORMATTED = re.compile(r"[-+(<>$€£'\s]*\d[\d.,'’\s]*(e[+-]?\d+)?[-%)€]?", re.I)  # 1,5  $3  12%
TOTAL = re.compile(r"(grand )?totals?:?|sum|mean|average", re.I)


def _is_text(sheet: Sheet, j: int) -> bool:
    """Whether a column holds words, rather than numbers that may be damaged or missing."""
    if np.isfinite(sheet.values[:, j]).any():
        return False
    cells = set(sheet.text(j))
    return not all(map(MISSING.fullmatch, cells)) and not any(map(FORMATTED.fullmatch, cells))


def _repeats(sheet: Sheet, j: int) -> int:
    return len(sheet.rows) - len(set(sheet.text(j)))


def _has_header(sheet: Sheet) -> bool:
    first, body = sheet.values[0], sheet.with_header()
    if body.named(LABEL) or body.named(GENE) or any(sheet.cells[0, j] for j in body.named(ID)):
        return True
    numeric = np.isfinite(body.values).any(axis=0)
    words = np.array([not MISSING.fullmatch(c.strip()) for c in sheet.cells[0]]) & np.isnan(first)
    if not numeric.any() or 2 * words[numeric].sum() > numeric.sum():
        return True
    named_rows = (not numeric[0] or is_whole(body.values[:, 0])) and _repeats(body, 0) == 0
    if sheet.cells[0, 0] == "" and named_rows:
        return True  # the blank corner above row names
    # A row of numbers is still suspect if it counts up, or lacks the others' decimals or classes.
    top, rest = first[numeric], body.values[:, numeric]
    counts = len(top) > 1 and top[0] in (0, 1) and (np.diff(top) == 1).all()
    rounder = len(top) > 2 and is_whole(top) and not is_whole(rest.T).any()
    texts = [sheet.text(j) for j in np.flatnonzero(~numeric).tolist()]
    lone = any(t[0] not in t[1:] and 2 * len(set(t[1:])) < len(t) for t in texts)
    if np.isnan(top).any() or counts or rounder or lone:
        raise ValueError(f"cannot tell if {sheet.rows[0]} is a header; give header= or skip_rows=")
    return False


def _id_columns(sheet: Sheet, free: list[int]) -> list[int]:
    """The columns that name or number the rows, the likeliest source of ids first."""
    n, named = len(sheet.rows), set(sheet.named(ID))
    names, whole = sheet.names or [], is_whole(sheet.values)
    # A column of fractions is a measurement, whatever its name ("NO", "index").
    fractions = np.isfinite(sheet.values).all(axis=0) & ~whole
    ids = [j for j in free if j in named and (j == 0 or names[j]) and not fractions[j]]
    ids.sort(key=lambda j: not names[j])
    ids += [j for j in free if _is_text(sheet, j) and not _repeats(sheet, j)]
    if n > 3:
        counts = (np.diff(sheet.values, axis=0) == 1).all(axis=0) & np.isin(sheet.values[0], (0, 1))
        counts[0] = (np.diff(np.sort(sheet.values[:, 0])) == 1).all()
        ids += [j for j in free if counts[j]]
        if not ids and 0 in free and whole[0] and whole.mean() <= 0.5 and not _repeats(sheet, 0):
            raise ValueError(
                f"{sheet.title(0)} could hold ids; give id_column=1, or id_column='' to keep it"
            )
    return list(dict.fromkeys(ids))


def _label_column(sheet: Sheet, free: list[int], notes: list[str]) -> int | None:
    """Find the labels by name, or as the one text column; stop where numbers could be labels."""
    marks, allowed = class_like(sheet.values), set(free)
    found = [j for j in sheet.named(LABEL) if j in allowed]
    if not found and not sheet.named(re.compile("x", re.I)):
        found = [j for j in sheet.named(re.compile("y", re.I)) if is_whole(sheet.values[:, j])]
    by_name = bool(found)
    found = found or [j for j in free if _is_text(sheet, j) and len(set(sheet.text(j))) > 1]
    suspects = [j for j in free if marks[j]]
    if 2 * len(suspects) > len(free):  # counts or pixels: only the ends stand out
        suspects = [j for j in suspects if j in (free[0], free[-1])]
    if found[1:] or (suspects and not found):
        raise ValueError(
            f"{listing(map(sheet.title, found or suspects))} could hold labels; give label_column= "
            "or unlabelled= (or samples_in='columns' if each row is a feature)"
        )
    if suspects and not by_name:
        notes.append(f"could be labels, kept as features: {listing(map(sheet.title, suspects))}")
    return found[0] if found else None


def _labels(sheet: Sheet, j: int) -> np.ndarray:
    cells = [unicodedata.normalize("NFC", cell) for cell in sheet.text(j)]
    numeric = np.isfinite(sheet.values[:, j])
    for i, cell in enumerate(cells):
        if not cell or (MISSING.fullmatch(cell) and numeric.any()):
            raise ValueError(f"{sheet.place(i, j)}: the label is missing")
    spellings: dict[str, str] = {}
    for i, cell in enumerate(cells):
        if len(cell) > 1 and spellings.setdefault(cell.lower(), cell) != cell:
            other = spellings[cell.lower()]
            raise ValueError(
                f"{sheet.place(i, j)}: labels {cell!r} and {other!r} differ only in case"
            )
    return as_labels(cells)


def _join(
    ids: list[str], sheet: Sheet, label: str | int | None, key: str | int | None, notes: list[str]
) -> np.ndarray:
    """Look up each sample's label by its id."""
    wanted = set(ids)
    if len(wanted) < len(ids):
        twice = listing(repr(i) for i, count in Counter(ids).items() if count > 1)
        raise ValueError(f"sample ids repeat: {twice}; check id_column= and skip_rows=")
    if not wanted & {cell.strip() for cell in sheet.cells[0]}:
        sheet = sheet.with_header()
    columns = range(len(sheet.columns))
    keys = list(columns) if key is None else sheet.find(key, "label_id_column")
    hits = {j: len(wanted & set(sheet.text(j))) for j in keys}
    k, *ties = (j for j in keys if hits[j] == max(hits.values()))
    if hits[k] < len(ids):
        raise ValueError(
            f"no label for samples {listing(map(repr, sorted(wanted - set(sheet.text(k)))))}; "
            "check samples_in=, id_column= and drop_columns="
        )
    if any(sheet.text(j) != sheet.text(k) for j in ties):
        titles = listing(map(sheet.title, [k, *ties]))
        raise ValueError(f"{titles} could each hold the ids; give label_id_column=")
    found = (
        sheet.named(LABEL) or list(columns) if label is None else sheet.find(label, "label_column")
    )
    found = [j for j in found if j != k]
    if len(found) != 1:
        titles = listing(map(sheet.title, columns))
        raise ValueError(f"choose the labels among {titles} with label_column=")
    row: dict[str, int] = {}
    labels = sheet.text(found[0])
    for i, sample in enumerate(sheet.text(k)):
        if labels[row.setdefault(sample, i)] != labels[i] and sample in wanted:
            raise ValueError(f"{sheet.rows[i]} gives sample {sample!r} a second label")
    notes.append(f"labels: {sheet.title(found[0])} of the label file, joined on {sheet.title(k)}")
    if spare := [sample for sample in row if sample not in wanted]:
        notes.append(f"{len(spare)} labels without a sample: {listing(spare)}")
    matched = sheet.take(np.array([row[sample] for sample in ids]))
    return _labels(matched, found[0])


def read_table(
    path: Path,
    unlabelled: bool,
    samples_in: str | None = None,
    label_column: str | int | None = None,
    id_column: str | int | None = None,
    drop_columns: str | None = None,
    label_file: str | Path | None = None,
    label_id_column: str | int | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    delimiter: str | None = None,
    decimal: str = ".",
    encoding: str = "utf-8-sig",
) -> Dataset:
    if label_id_column is not None and label_file is None:
        raise ValueError("label_id_column= needs label_file=")
    sheet = read_sheet(path, encoding, delimiter, decimal, skip_rows)
    if header is None:
        refs = {c for c in (label_column, id_column) if isinstance(c, str) and not c.isdigit()}
        header = bool(refs & set(sheet.cells[0]) - {""}) or (
            label_file is not None and samples_in == "columns"
        )
        header = header or _has_header(sheet)
    sheet = sheet.with_header() if header else sheet
    notes = [] if header else ["no header: the first row is data"]
    if any(TOTAL.fullmatch(c.strip()) and (sheet.cells == c).sum() == 1 for c in sheet.cells[-1]):
        raise ValueError(f"{sheet.rows[-1]} is a summary, not data; remove it")
    if samples_in is None and 0 in sheet.named(GENE):
        raise ValueError(f"the rows look like features ({sheet.title(0)}); give samples_in=")

    drops = drop_columns.split(",") if drop_columns else []
    taken = {j for name in drops for j in sheet.find(name.strip(), "drop_columns", several=True)}
    label = None
    if label_column is not None and label_file is None and samples_in != "columns":
        (label,) = sheet.find(label_column, "label_column")
    free = [j for j in range(len(sheet.columns)) if j not in taken and j != label]
    if id_column is None:
        named = sheet.named(LABEL)
        keys = sheet.named(GENE) if samples_in == "columns" else []
        keys = _id_columns(sheet, [j for j in free if j not in named + keys]) + keys
        if samples_in == "columns":  # names may repeat, but distinct words make the best ones
            ids_by_name = sheet.named(ID)
            keys += [j for j in free[:1] if _is_text(sheet, j)]
            keys.sort(
                key=lambda j: (not _is_text(sheet, j), _repeats(sheet, j), j not in ids_by_name)
            )
    else:
        keys = [] if id_column == "" else sheet.find(id_column, "id_column")
    free = [j for j in free if j not in keys]
    ids = sheet.text(keys[0]) if keys else None
    if keys:
        role = "feature names" if samples_in == "columns" else "sample ids"
        notes.append(f"{role}: {sheet.title(keys[0])}")

    def report(kept: list[int | None], what: str) -> None:
        if out := sorted(set(range(len(sheet.columns))) - {j for j in kept if j is not None}):
            notes.append(f"{what} left out ({len(out)}): {listing(map(sheet.title, out), 30)}")

    what = "columns"
    if samples_in == "columns":
        free = [j for j in free if not _is_text(sheet, j)]
        report([*free, *keys[:1]], what)
        ids = [sheet.names[j].strip() for j in free] if sheet.names else None
        names = list(sheet.cells[:, keys[0]]) if keys else None
        part = sheet.take(slice(None), free)
        sheet = Sheet(part.cells.T, part.values.T, part.columns, part.rows, names)
        free, keys, what = list(range(len(sheet.columns))), [], "rows"
        if label_column is not None and label_file is None:
            (label,) = sheet.find(label_column, "label_column")
    if label is None and label_file is None and not unlabelled:
        label = _label_column(sheet, free, notes)
    skip = {label, *sheet.named(LABEL)}
    features = [j for j in free if j not in skip and not _is_text(sheet, j)]
    if not features or not len(sheet.rows):
        raise ValueError("no numeric columns; check delimiter=, decimal= and header=")
    report([*features, label, *keys[:1]], what)

    X = np.ascontiguousarray(sheet.values[:, features])
    if not np.isfinite(X).all():
        i, k = np.argwhere(~np.isfinite(X))[0]
        cell = sheet.cells[i, features[k]]
        fix = "remove thousands separators or give decimal=','" if "," in cell else "mend it"
        raise ValueError(
            f"{sheet.place(i, features[k])}: {repr(cell) if cell else 'an empty cell'} is not a "
            f"number; {fix}, or see drop_columns=, id_column=, label_column= and skip_rows="
        )
    y = None
    if label_file is not None:
        if ids is None:
            raise ValueError("label_file= is joined by sample id; give id_column= or samples_in=")
        try:
            labels = read_sheet(Path(label_file), encoding)
            y = _join(ids, labels, label_column, label_id_column, notes)
        except ValueError as error:
            raise ValueError(f"label file {label_file}: {error}") from error
    elif label is not None:
        y = _labels(sheet, label)
        notes.append(f"labels: {sheet.title(label)}")
    else:
        notes.append("no labels")
    names = [sheet.names[j] for j in features] if sheet.names else None
    return Dataset(X, y, names, notes=tuple(notes), sample_ids=ids)
