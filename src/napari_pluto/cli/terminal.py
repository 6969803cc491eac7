"""The options that commands share, and what they print on standard error."""

import re
import sys
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from itertools import starmap
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars

from napari_pluto.errors import PlutoError
from napari_pluto.geometry import checked_mpp
from napari_pluto.models.runtime.quality import QUALITIES
from napari_pluto.progress import Progress


def _checked_mpp(mpp: float | None) -> float | None:
    return None if mpp is None else checked_mpp(mpp)


Mpp = Annotated[
    float | None,
    typer.Option(
        help="Microns per pixel of the slides that record none. If all do, it overrides them.", callback=_checked_mpp
    ),
]
Artefacts = Annotated[
    bool | None,
    typer.Option("--keep-artefacts/--no-artefacts", help="Take ink, folds and blur too. By default they are left out."),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
QualityName = Annotated[
    str | None, typer.Option(help=" ".join(f"{quality.name}: {quality.description}" for quality in QUALITIES))
]
Slides = Annotated[
    list[Path] | None,
    typer.Argument(
        help="Slides, folders of them, or CSV lists. With none, those of the project, as they were last set."
    ),
]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Run this many slides at once, in a local cluster. With GPUs, one on each.")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on the dask cluster at this address.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def say(text: str) -> None:
    # While a bar shows, sys.stderr is rich's stand-in, which prints above the bar.
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Escape the characters of a file's name that would control a terminal, or that cannot be encoded."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def aligned(rows: Iterable[Iterable[str]], numbers: Container[int] = ()) -> str:
    """A table whose lines are never cut or wrapped, so that they can be searched. Columns in `numbers` align right."""
    texts = [[*map(printable, row)] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]

    def padded(column: int, text: str) -> str:
        gap = " " * (widths[column] - cell_len(text))
        return gap + text if column in numbers else text + gap

    return "\n".join("  ".join(starmap(padded, enumerate(row))).rstrip() for row in texts)


def progress_bar() -> Bars:
    console = Console(stderr=True, soft_wrap=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    return Bars(*columns, console=console, transient=True, disable=not console.is_terminal)


class _Warnings(Progress):
    def warn(self, text: str) -> None:
        say(f"Warning: {text}")


TERMINAL = _Warnings()
"""For work that is too quick to need a bar."""


class _Bar(_Warnings):
    def __init__(self, bars: Bars) -> None:
        self._bars, self._task = bars, bars.add_task("", total=None)

    def stage(self, title: str, done: int = 0, total: int = 0) -> None:
        self._bars.update(self._task, description=printable(title), completed=done, total=total or None)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    with progress_bar() as bars:
        yield _Bar(bars)


def require_suffix(name: str, suffix: str, option: str) -> None:
    """This also keeps a mistyped option from writing over a slide."""
    if not name.lower().endswith(suffix):
        raise PlutoError(f"{option} is {name}, but must end in {suffix}.")


def export_formats(export: str, known: tuple[str, ...]) -> tuple[str, ...]:
    formats = [name for name in export.lower().replace(",", " ").split() if name != "none"]
    if unknown := set(formats) - set(known):
        raise PlutoError(f"--export does not know '{min(unknown)}'. Give {', '.join(known)} or none.")
    return tuple(dict.fromkeys(formats))


def given(**options: Any) -> dict[str, Any]:
    """The options that the user gave. The rest come from the slide's settings, or from its last run."""
    return {name: value for name, value in options.items() if value is not None}
