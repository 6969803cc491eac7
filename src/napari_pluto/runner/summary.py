"""The table of a cohort's outcomes, as a file."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import chain, count
from pathlib import Path

from napari_pluto.progress import Progress
from napari_pluto.project.project import Project
from napari_pluto.runner.events import Outcome
from napari_pluto.runner.own_files import output_folder
from napari_pluto.tables import write_table


def columns_of(outcomes: Sequence[Outcome]) -> list[str]:
    analyses = {outcome.case.analysis.key: outcome.case.analysis for outcome in outcomes}.values()
    names = chain(*(each.columns for each in analyses), *(outcome.summary for outcome in outcomes))
    return list(dict.fromkeys(names))


def summary_rows(outcomes: Sequence[Outcome]) -> list[list[object]]:
    """The header comes first. With no column named `slide`, it is never taken for a slide list."""
    columns = columns_of(outcomes)
    header: list[object] = ["slide_name", "status", *columns, "seconds", "cause", "stem", "path"]
    return [header, *(_row(outcome, columns) for outcome in outcomes)]


def write_summary(project: Project, outcomes: Sequence[Outcome], progress: Progress) -> Path:
    """To `summary.csv`, or else to the first numbered name that holds no table with other columns."""
    rows = summary_rows(outcomes)
    names = chain(["summary.csv"], (f"summary-{number}.csv" for number in count(2)))
    name = next(name for name in names if _is_ours(project.folder / name, rows[0]))
    if os.access(project.data, os.W_OK):
        with output_folder(project.folder, project.data, progress) as output:
            output.write(name, partial(write_table, rows=rows))
    return project.folder / name


def _row(outcome: Outcome, columns: Sequence[str]) -> list[object]:
    case, seconds = outcome.case, None if outcome.seconds is None else round(outcome.seconds, 1)
    numbers = [round(outcome.summary[name], 6) if name in outcome.summary else None for name in columns]
    return [case.path.name, str(outcome.status), *numbers, seconds, outcome.remark, case.stem, str(case.path)]


def _is_ours(path: Path, header: list[object]) -> bool:
    if not path.is_file():
        return not path.exists()
    expected = ",".join(map(str, header)).encode()
    with path.open("rb") as file:
        return file.readline(len(expected) + 2).rstrip(b"\r\n") == expected
