"""Every method on the three face sets and the ten selection sets, with defaults and tuned.

Each set's run is kept in results/, so an interrupted script resumes; after an edit to rlsjax it
starts again. The tables go to paper_figs/ and between their markers in docs/results.md.
"""

import dataclasses
import functools
import re

import pandas as pd

from experiments import data, tables
from rlsjax.study import SELECTORS, Dataset, Report, recognize, select
from rlsjax.study.fitting import OK
from rlsjax.study.methods import RANDOM

RUNS = tables.OUTPUT.parent / "results"
PAGE = tables.OUTPUT.parent / "docs" / "results.md"
SPLITS = {"ORL": (5, 10), "Yale": (5, 10), "YaleB": (10, 3)}  # training images a person; splits
COUNTS = (50, 100, 150, 200)
say = functools.partial(print, flush=True)


def faces(name: str) -> Report:
    """All projections and classifiers on the first of Deng Cai's splits."""
    splits = list(zip(*data.splits(name, *SPLITS[name]), strict=True))
    return recognize(
        Dataset(*data.dataset(name)),
        RUNS / "recognize" / name,
        methods="all",
        splits=splits,
        normalize="rows",
        tune=True,
        progress=lambda line: say(name, line),
    )


def selection(name: str) -> Report:
    """All selectors, scored by k-means."""
    slow = dataclasses.replace(SELECTORS["GGEFS-nonnegative"], grid={})  # thousands of steps a fit
    return select(
        Dataset(*data.dataset(name)),
        RUNS / "select" / name,
        methods=(SELECTORS | {slow.name: slow}).values(),
        counts=COUNTS,
        n_starts=10,
        n_folds=0,
        n_subsamples=0,
        tune=True,
        progress=lambda line: say(name, line),
    )


def markdown(table: pd.DataFrame) -> str:
    """A table with its index as the first column."""
    return tables.markdown(["", *table.columns], table.itertuples())


def means(reports: dict[str, Report], column: str) -> pd.DataFrame:
    """One column of each set's summary: methods in rows, sets side by side."""
    summaries = {name: r.summary[r.summary.column == column] for name, r in reports.items()}
    return pd.DataFrame(
        {name: rows.set_index("method")["mean"] for name, rows in summaries.items()}
    )


def across_sets(reports: dict[str, Report], column: str) -> str:
    """Those means, with their mean and the number of sets on which they beat random columns."""
    marked = next(iter(reports.values())).table.Method
    table = means(reports, column).loc[marked.str.rstrip("‡")]
    text = table.assign(Mean=table.mean(axis=1, skipna=False)).map("{:.1f}".format)
    text["Above random"] = (table > table.loc[RANDOM]).sum(axis=1)
    return markdown(text.replace("nan", "failed").set_axis(marked))


def losses(ours: str, table: pd.DataFrame) -> pd.Series:
    """For each set, the methods that score higher than ours, and by how many points."""
    leads = (table - table.loc[ours]).round(1).drop("RFS", errors="ignore")  # RFS sees the labels
    ahead = {name: lead[lead > 0].sort_values(ascending=False) for name, lead in leads.items()}
    return pd.Series(
        {
            name: ", ".join(f"{method} +{points}" for method, points in lead.items()) or "none"
            for name, lead in ahead.items()
        }
    )


def troubles(name: str, report: Report) -> list[str]:
    """A line for each method and setting with a fit that did not converge."""
    bad = report.runs[report.runs.status != OK].drop_duplicates(["method", "setting"])
    return [
        f"- {name}, {row.method}, {row.setting}: "
        + re.sub(r"rlsjax\.\w+ |(?<=\.) [A-Z].*", "", str(row.status))
        for row in bad.itertuples()
    ]


def main() -> None:
    """Run or resume everything, and write the tables."""
    recognized = {name: faces(name) for name in data.FACES}
    selected = {name: selection(name) for name in data.SELECTION}
    blocks = {name: markdown(r.table.set_index("Method")) for name, r in recognized.items()}
    blocks |= {column: across_sets(selected, column) for column in ("ACC", "ACC†", "NMI", "NMI†")}
    columns = {"With defaults": "Full dimension", "Tuned": "Tuned"}
    ahead = {title: losses("RLSDP", means(recognized, column)) for title, column in columns.items()}
    blocks["RLSDP"] = markdown(pd.DataFrame(ahead))
    scores = means(selected, "ACC")
    scores["Mean"] = scores.mean(axis=1, skipna=False)
    blocks["GGEFS"] = markdown(losses("GGEFS", scores).to_frame("ACC with defaults"))
    stalled = [line for run in [*recognized.items(), *selected.items()] for line in troubles(*run)]
    blocks["troubles"] = "\n".join(stalled) or "Every fit converged."

    for protocol, reports in (("recognition", recognized), ("selection", selected)):
        summary = pd.concat({name: r.summary for name, r in reports.items()}, names=["set", None])
        summary.droplevel(1).to_csv(tables.OUTPUT / f"{protocol}.csv", float_format="%.4g")
    block = re.compile(r"(<!-- (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
    page = block.sub(lambda m: f"{m[1]}{blocks[m[2]]}\n{m[3]}", PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
