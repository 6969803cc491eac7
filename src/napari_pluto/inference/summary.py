"""The table of a cohort's outcomes, as a file."""

from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path

from napari_pluto.inference.cohort import Outcome
from napari_pluto.tables import write_table


def write_summary(out: Path, columns: Sequence[str], outcomes: Iterable[Outcome]) -> Path:
    """To `summary.csv`, or else to the first numbered name that holds no table of the user's."""
    # With no column named `slide`, it is never taken for a slide list, nor a slide list for it.
    header = ["slide_name", "status", *columns, "seconds", "cause", "stem", "path"]
    names = chain(["summary.csv"], (f"summary-{number}.csv" for number in count(2)))
    path = next(out / name for name in names if _is_ours(out / name, header))
    write_table(path, chain([header], (_row(outcome, columns) for outcome in outcomes)))
    return path


def _row(outcome: Outcome, columns: Sequence[str]) -> list[object]:
    case, seconds = outcome.case, None if outcome.seconds is None else round(outcome.seconds, 1)
    figures = [round(outcome.figures[name], 6) if name in outcome.figures else None for name in columns]
    return [case.path.name, outcome.status, *figures, seconds, remark(outcome), case.stem, str(case.path)]


def remark(outcome: Outcome) -> str:
    """Why it failed, or else what it warned of."""
    return outcome.cause or " ".join(outcome.warnings)


def _is_ours(path: Path, header: list[str]) -> bool:
    if not path.is_file():
        return not path.exists()
    expected = ",".join(header).encode()
    with path.open("rb") as file:
        return file.readline(len(expected) + 2).rstrip(b"\r\n") == expected
