"""Tables: tell features, labels and ids apart, and join a second file of labels."""

import re
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from .dataset import MISSING, Dataset, checked_labels, is_whole, listing, reading
from .sheet import Column, find, read_columns, transposed

OPTIONS = r"(?!resize|.*_variable).*"
LABEL = r"(.* )?(labels?|class)( ?(id|name))?|target|gnd|category|group|diagnosis|outcome"
ID = r"(.* )?id|id ref|.*accession.*|(sample|patient|subject|case) ?(id|name|no ?|number)?"
INDEX = r"#|unnamed: \d+|index|idx|(no|nr) ?|row ?(id|name|no ?|number)?"
GENE = r"(gene|probe|feature)s? ?(set ?)?(id|name|symbol|description)?|hugo symbol|id ref"
SETTLE = "give id_column=, drop_columns= or keep_columns="
TOTAL = re.compile(r"(grand )?totals?:?|sum|mean|average", re.I)


def _has_header(table: list[Column], body: list[Column]) -> bool:
    """Words above numbers are names. A row of numbers is data, unless no other is like it."""
    numeric = [c for c, rest in zip(table, body, strict=True) if np.isfinite(rest.values).any()]
    words = [np.isnan(c.values[0]) and not MISSING.fullmatch(c.cells[0]) for c in numeric or table]
    corner = not body[0].name and (body[0].is_text or body[0].is_whole) and not body[0].repeats
    named = (c.is_named(f"{LABEL}|{ID}|{GENE}") and c.name not in c.text for c in body)
    if np.mean(words) > 0.5 or corner or any(named):
        return True
    rows = np.array([c.values for c in numeric or table]).T
    traits = [[is_whole(row) for row in rows], [(np.diff(row) > 0).all() for row in rows]]
    lone = any(c.is_text and c.repeats and c.name not in c.text for c in body)
    if lone or np.isnan(rows[0]).any() or any(has[0] and not any(has[1:]) for has in traits):
        raise ValueError(f"{table[0].rows[0]} may be a header or title; give header= or skip_rows=")
    return False


def _id_columns(free: list[Column], of_genes: bool) -> list[Column]:
    """The columns that name or number the rows, the best source of names first."""
    ids = [c for c in free if c.is_named(f"{ID}|{GENE}" if of_genes else ID)]
    ids += [c for c in free if c.is_text and (of_genes or c.distinct > 0.8 * len(c.rows))]
    ids.sort(key=lambda c: (of_genes and not c.is_text, -c.distinct))
    whole, unnamed = [c for c in _without(free, ids) if c.is_whole], not ids
    measured = 2 * len(whole) <= len(free)
    for c in whole:  # with fractions a column is a measurement, even if it is called "NO"
        n, first = len(c.rows), unnamed and c in free[: len(ids) + 1]
        counts = c.distinct == n and (np.diff(np.sort(c.values) if first else c.values) == 1).all()
        long = c.values[0] > 9999 and len({*map(len, c.text)}) == 1
        if c.is_named(INDEX) or c.name == "" or (counts and n > (3 if first else 7)):
            ids.append(c)
        elif n > 3 and c.distinct > 0.8 * n and sum([first, long, measured]) > 1:
            raise ValueError(f"{c} could hold ids or dates; {SETTLE}")
    for c in (c for c in _without(free, ids) if c.name == "" and not c.is_text):
        raise ValueError(f"{c} has no name, or a formula that was never calculated; {SETTLE}")
    return ids


def _label_column(free: list[Column], named: list[Column], notes: list[str]) -> list[Column]:
    """The column named as labels, or else the only one that could hold them, if it is text."""
    found = named or [c for c in free if c.is_text and c.distinct > 1]
    coded = [c for c in _without(free, found) if c.is_whole and c.repeats]
    if found:  # counts, pixels and the same classes again are no second choice
        coded = [c for c in coded if c.distinct <= 20 and 2 * len(coded) <= len(free)]
        coded = [c for c in coded if not c.divides_like(found[0].text)]
    if named and not named[0].is_named("group|category|.+ class"):
        notes += [f"not taken as labels: {listing(coded)}"] if coded else []
        coded = []
    rivals = [c for c in found[1:] if c.is_text or not c.divides_like(found[0].text)]
    if coded or rivals or (found and not named and not found[0].repeats):
        advice = "give label_column= or unlabelled= (or samples_in='columns' if rows are features)"
        raise ValueError(f"{listing(found + coded)} could hold labels; {advice}")
    return found[:1]


def _copies(features: list[Column], y: Any) -> list[Column]:
    """The columns that give the labels again: as numbers, or as a 0/1 column named for a class."""
    coded, y = [c for c in features if c.is_whole and c.repeats], np.array(y, dtype=str)
    if len(coded) > 100:  # among so many counts, some follow the classes by nature
        coded = [c for c in coded if c in (features[0], features[-1]) and len(y) > 12]
    ways = {c: [y] + [y == k for k in set(y) if (c.name or "").endswith(k)] for c in coded}
    return [c for c in coded if any(c.divides_like(classes) for classes in ways[c])]


def _join(ids: list[str] | None, options: Any, notes: list[str]) -> np.ndarray:
    """Look up each sample's label in the label file by its id."""
    if ids is None:
        raise ValueError("label_file= is joined by sample id; give id_column= or samples_in=")
    if twice := [repr(sample) for sample, count in Counter(ids).items() if count > 1]:
        raise ValueError(f"sample ids repeat: {listing(twice)}; check id_column= and skip_rows=")
    plain = SimpleNamespace(**dict.fromkeys(vars(options)) | {"encoding": options.encoding})
    table, wanted = read_columns(Path(options.label_file), plain, notes)[0], set(ids)
    table = table if wanted & {c.text[0] for c in table} else [c.below_header() for c in table]
    keys = find(table, options, "label_id_column") or table
    key = min(keys, key=lambda c: len(wanted - set(c.text)))
    if absent := sorted(map(repr, wanted - set(key.text))):
        raise ValueError(f"no label for samples {listing(absent)}; see samples_in= and id_column=")
    if ties := [c for c in keys if wanted <= set(c.text) and c.text != key.text]:
        raise ValueError(f"{listing([key, *ties])} could each hold the ids; give label_id_column=")
    named = find(table, options, "label_column") or [c for c in table if c.is_named(LABEL)]
    if len(found := [c for c in named or table if c is not key]) != 1:
        raise ValueError(f"choose the labels among {listing(table)} with label_column=")
    labels, row = found[0], dict[str, int]()
    for i, sample in enumerate(key.text):
        if labels.text[row.setdefault(sample, i)] != labels.text[i] and sample in wanted:
            raise ValueError(f"{key.rows[i]} gives sample {sample!r} a second label")
    notes.append(f"labels: {labels} of the label file, joined on {key}")
    if spare := [sample for sample in row if sample not in wanted]:
        notes.append(f"{len(spare)} labels without a sample: {listing(spare)}")
    return checked_labels(labels.cells[[row[k] for k in ids]], lambda i: labels.at(row[ids[i]]))


def _without(columns: list[Column], others: list[Column]) -> list[Column]:
    unwanted = set(others)
    return [c for c in columns if c not in unwanted]


def _body(table: list[Column], header: bool | None, notes: list[str]) -> list[Column]:
    body = [c.below_header() for c in table]
    if not (_has_header(table, body) if header is None else header):
        body = table
        notes.append("no header: the first row is data")
    if not len(body[0].rows):
        raise ValueError("the table has a header but no rows")
    if any(TOTAL.fullmatch(c.cells[-1].strip()) and c.text.count(c.text[-1]) == 1 for c in body):
        raise ValueError(f"{body[0].rows[-1]} is a summary, not data; remove it")
    return body


def _refuse_gaps(features: list[Column]) -> None:
    if not features:
        raise ValueError("no numeric columns; check delimiter=, decimal= and header=")
    for c in (c for c in features if not np.isfinite(c.values).all()):
        cell = c.text[i := int(np.isfinite(c.values).argmin())]
        fix = "remove thousands separators or give decimal=','" if "," in cell else "mend it"
        raise ValueError(
            f"{c.at(i)}: {repr(cell) if cell else 'an empty cell'} is not a number; {fix}, "
            "or see drop_columns=, id_column=, label_column= and skip_rows="
        )


def read(path: Path, options: Any) -> Dataset:
    notes: list[str] = []
    table, about_genes = read_columns(path, options, notes)
    of_genes = options.samples_in == "columns" or (about_genes > 0 and not options.samples_in)
    joined = options.label_file is not None
    table = _body(table, True if about_genes or (of_genes and joined) else options.header, notes)
    genes = [c for c in table[:3] if c.is_named(GENE) and (c is table[0] or c.is_text)]
    if genes and not of_genes and options.samples_in is None:
        raise ValueError(f"the rows look like features ({genes[0]}); give samples_in=")

    keep = find(table, options, "keep_columns")
    keys = find(table, options, "id_column") + table[:about_genes]
    label = [] if of_genes or joined else find(table, options, "label_column")
    free = _without(table, find(table, options, "drop_columns") + keep + keys + label)
    if options.id_column != "" and not about_genes:
        keys += _id_columns([c for c in free if not c.is_named(LABEL)], of_genes)
    free, ids, out = _without(free, keys), keys[0].text if keys else None, {}
    notes += [f"{'feature names' if of_genes else 'sample ids'}: {c}" for c in keys[:1]]
    if of_genes:
        samples = _without(table, _without(table, keep + [c for c in free if not c.is_text]))
        out["columns"] = _without(table, samples + keys[:1])
        table = free = transposed(samples, ids) if samples else []
        ids, keep = [c.name for c in samples if c.name is not None] or None, []
        label = [] if joined else find(table, options, "label_column")

    named = [c for c in free if c.is_named(LABEL)]
    if not any(c.is_named("x") for c in table):
        named += [c for c in free if c.is_named("y") and c.is_whole]
    features = [c for c in _without(free, named + label) if not c.is_text]
    _refuse_gaps(features + keep)
    if not (label or joined or options.unlabelled or about_genes):
        label = _label_column(free, named, notes)
    y = checked_labels(label[0].cells, label[0].at) if label else None
    if joined:
        with reading(f"no labels from {options.label_file}"):
            y = _join(ids, options, notes)
    notes += [] if joined else [f"labels: {label[0]}" if label else "no labels"]
    if y is not None or named:
        features = _without(features, _copies(features, named[0].text if y is None else y))
    features = _without(table, _without(table, features + keep))  # in the file's order
    out["rows" if of_genes else "columns"] = _without(table, features + label + keys[:1])
    notes += [f"{what} left out ({len(c)}): {listing(c, 30)}" for what, c in out.items() if c]
    X = np.column_stack([c.values for c in features])
    names = [c.name for c in features if c.name is not None] or None
    return Dataset(X, y, names, notes=tuple(notes), sample_ids=ids)
