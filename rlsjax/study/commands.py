"""The flags of `rlsjax recognize` and `rlsjax select`, and what the two print."""

import argparse
import ast
import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from sklearn.datasets import load_digits

from rlsjax.study import recognition, samples, selection
from rlsjax.study.files import Dataset, load
from rlsjax.study.methods import PROJECTIONS, SELECTORS, Method, named, resolve

_SIZE: dict[str, Any] = {"type": int, "metavar": "N"}
_SIZES: dict[str, Any] = {"type": int, "nargs": "+", "metavar": "N"}
_NAME, _COLUMN = {"metavar": "NAME"}, {"metavar": "COLUMN"}

# Each flag is the argument of the same name: its help, then the rest of its definition.
_LOAD: dict[str, tuple[str, dict[str, Any]]] = {
    "samples_in": ("where the samples lie", {"choices": ("rows", "columns")}),
    "unlabelled": ("do not look for labels", {"action": "store_true"}),
    "resize": ("resample the images", {"type": int, "nargs": 2, "metavar": ("HEIGHT", "WIDTH")}),
    "data_variable": ("the .mat variable with the samples", _NAME),
    "label_variable": ("the one with their labels", _NAME),
    "test_variable": ("the one with test samples", _NAME),
    "test_label_variable": ("the one with their labels", _NAME),
    "label_column": ("the labels, by name or position (1 is first, -1 last)", _COLUMN),
    "id_column": ("the column that names the rows", _COLUMN),
    "drop_columns": ("columns to leave out", {"metavar": "A,B"}),
    "label_file": ("a second table with labels, joined by sample id", {"metavar": "FILE"}),
    "label_id_column": ("its column of sample ids", _COLUMN),
    "header": ("whether the first row holds names", {"action": argparse.BooleanOptionalAction}),
    "skip_rows": ("lines above the table", _SIZE),
    "delimiter": ("one character, or tab", {"metavar": "CHAR"}),
    "decimal": ("the decimal mark", {"metavar": "CHAR"}),
    "encoding": ("the text encoding (default: UTF-8)", _NAME),
}
_SHARED: dict[str, tuple[str, dict[str, Any]]] = {
    "tune": ("also run each method's grid of settings", {"action": "store_true"}),
    "seed": ("draws everything random (default: 0)", _SIZE),
}
_OPTIONS: dict[str, dict[str, tuple[str, dict[str, Any]]]] = {
    "recognize": {
        "n_train": ("random training samples a class (default: the file's split, or half)", _SIZE),
        "sessions": ("train on the first N samples of each class, in file order", _SIZE),
        "n_splits": ("how many random splits (default: 10)", _SIZE),
        "dimensions": ("where to score (default: about 12, up to 100)", _SIZES),
        "classifier": ("default: nn, cosine 1-NN", {"choices": tuple(recognition.CLASSIFIERS)}),
        "normalize": ("default: cv, cross-validated", {"choices": recognition.SCALINGS}),
    },
    "select": {
        "counts": ("how many features to keep (default: six steps, up to 300)", _SIZES),
        "n_starts": ("k-means starts (default: 20)", _SIZE),
        "n_folds": ("folds for 1-NN; 0 leaves it out (default: 3)", _SIZE),
        "normalize": ("default: none", {"choices": selection.SCALINGS}),
    },
}
_COMMANDS: dict[str, tuple[Any, Mapping[str, Method], Sequence[str], str]] = {
    "recognize": (
        *(recognition.recognize, PROJECTIONS, recognition.DEFAULT_METHODS),
        "compare projections: accuracy against dimension",
    ),
    "select": (
        *(selection.select, SELECTORS, selection.DEFAULT_METHODS),
        "rank features, and score the rankings against their length",
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see {self.prog} --help")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="rlsjax", description="From a data file to tables and figures.")
    commands = parser.add_subparsers(dest="command", required=True)
    for command, (_, table, default, summary) in _COMMANDS.items():
        usage = "%(prog)s [FILE] --out DIR [options]"
        sub = commands.add_parser(command, help=summary, description=summary, usage=usage)
        add = sub.add_argument
        add("file", nargs="?", metavar="FILE", help=".mat, table or image folder (default: digits)")
        add("--out", required=True, metavar="DIR", help="a new folder, or that of a run to resume")
        choices = f"all, or some of {', '.join(table)} (default: {' '.join(default)})"
        add("--methods", nargs="+", default=default, metavar="NAME", help=choices)
        meaning = "change a setting; with several values, give its grid for --tune"
        add("--set", action="append", default=[], metavar="METHOD.SETTING=A,B", help=meaning)
        reading = sub.add_argument_group("reading FILE (needed only where it is ambiguous)")
        for group, options in ((sub, _OPTIONS[command] | _SHARED), (reading, _LOAD)):
            for name, (text, definition) in options.items():
                group.add_argument(_flag(name), help=text, default=None, **definition)
    return parser


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _methods(args: argparse.Namespace, table: Mapping[str, Method]) -> list[Method]:
    """The methods named, with the changes of `--set`."""
    chosen = {method.name: method for method in resolve(args.methods, table)}
    for change in args.set:
        if not (match := re.fullmatch(r"([^.=]+)\.(\w+)=(.+)", change)):
            raise ValueError(f"--set takes METHOD.SETTING=VALUE, not {change!r}.")
        method = chosen.get(named(match[1], table).name)
        if method is None:
            raise ValueError(f"--set names {match[1]}, which is not among --methods.")
        name, values = match[2], [_value(text.strip()) for text in match[3].split(",")]
        grid, settings = dict(method.grid) | {name: values}, dict(method.settings)
        if len(values) == 1:
            settings[name] = grid.pop(name)[0]
        elif not args.tune:
            raise ValueError(f"--set {change} gives a grid: add --tune.")
        chosen[method.name] = dataclasses.replace(method, grid=grid, settings=settings)
    return list(chosen.values())


def digits() -> Dataset:
    """The first 50 images of each of scikit-learn's bundled digits."""
    bunch = load_digits()
    rows, _ = samples.per_class_split(bunch.target, 50)
    note = "scikit-learn's digits, the first 50 of each"
    return Dataset(bunch.data[rows], bunch.target[rows], bunch.feature_names, (8, 8), None, (note,))


def describe(data: Dataset) -> str:
    """What was loaded."""
    labels = "no labels"
    if data.y is not None:
        sizes = np.unique(data.y, return_counts=True)[1]
        spread = f"{sizes.min()}" + f" to {sizes.max()}" * int(sizes.max() > sizes.min())
        labels = f"{len(sizes)} classes of {spread}"
    lines = [f"Loaded {len(data.X):,} samples of {data.X.shape[1]:,} features, {labels}."]
    return "\n  ".join([*lines, *data.notes])


def _given(args: argparse.Namespace, names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def run(argv: Sequence[str] | None) -> int:
    """Load, run the protocol and print its table. Errors name flags, not Python arguments."""
    args = _parser().parse_args(argv)
    protocol, table, *_ = _COMMANDS[args.command]
    methods, reading = _methods(args, table), _given(args, _LOAD)
    if args.file is None and reading:
        raise ValueError(f"{_flag(next(iter(reading)))} needs a FILE.")
    options = _OPTIONS[args.command] | _SHARED
    say = functools.partial(print, flush=True)
    try:
        data = digits() if args.file is None else load(args.file, **reading)
        say(describe(data))
        result = protocol(data, args.out, methods=methods, progress=say, **_given(args, options))
    except ValueError as error:
        argument = rf"(?<![\w/])({'|'.join(_LOAD | options)})(=True|=(\S)?)"

        def as_flag(match: re.Match[str]) -> str:
            rest = match[3] or ""
            return _flag(match[1]) + (rest if rest in ",.;:)" else f" {rest}")

        raise ValueError(re.sub(argument, as_flag, str(error))) from error
    say(f"\n{result}\n\nFiles are in {result.folder}")
    return int(bool(result.failed))
