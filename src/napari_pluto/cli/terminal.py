"""What commands print: lines on standard error, bars and tables."""

import re
import sys
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from itertools import starmap

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars

from napari_pluto.progress import Progress

LINE_SECONDS = 15
"""How often progress gets a line where there is no terminal for a bar."""
STOPPED_CODE = 130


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
