"""One task over many slides: checking them all first, then running each so that its fault stops no other."""

import gc
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from napari_pluto.errors import ModelError, PlutoError, one_line
from napari_pluto.results.names import claim_stem
from napari_pluto.slide.listing import ListedSlide
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide

Figures = Mapping[str, int | float]
"""What the summary says of a slide, by column."""
OnProgress = Callable[[int, int], None]
"""Told how many tiles are done, and of how many (0 while that is unknown). It raises to stop the task."""


class SlideTask(Protocol):
    """What a command does to each slide. It is pickled for the workers, so its paths are absolute."""

    @property
    def root(self) -> Path:
        """The folder of the stored results."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of its figures."""

    def check(self, slide: Slide) -> None:
        """Raise if the slide is unfit, without reading its pixels."""

    def recall(self, slide: Slide, stem: str) -> Figures | None:
        """The figures of an earlier run, if that left nothing to do. Quick, and free of torch."""

    def prepare(self) -> None:
        """Fetch what every worker would otherwise fetch for itself."""

    def run(self, slide: Slide, stem: str, on_progress: OnProgress) -> Figures:
        """Do what is left, and write the files that are named after `stem`."""


@dataclass(frozen=True)
class Case:
    number: int
    """Its place in the list."""
    path: Path
    mpp: float | None = None
    stem: str = ""
    """What its files are named after, once it has passed the check."""


class Status(StrEnum):
    DONE = "done"
    SKIPPED = "skipped"
    FAILED = "failed"
    STOPPED = "stopped"


@dataclass(frozen=True)
class Outcome:
    case: Case
    status: Status
    figures: Figures = field(default_factory=dict)
    seconds: float | None = None
    cause: str = ""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Advance:
    case: Case
    done: int
    total: int


@dataclass(frozen=True)
class Notice:
    text: str
    case: Case | None = None
    """The slide that it warns of, or None for news of the whole run."""


Event = Outcome | Advance | Notice
OnEvent = Callable[[Event], None]


class Stopped(BaseException):
    """Nobody waits for this slide any more. Like Ctrl-C, it is no fault of the slide's."""


def check_slides(task: SlideTask, listed: Iterable[ListedSlide]) -> Iterator[Case | Outcome]:
    """In list order, each slide as a case that is still to do, or else why it is not. A repeated one comes once."""
    seen: dict[tuple[Path, str], float | None] = {}
    for number, entry in enumerate(listed):
        case, warned = Case(number, entry.path.absolute()), list[str]()
        with _leaving_nothing_open(), _catching_warnings(warned.append):
            try:
                checked = _check(task, case, entry.mpp, seen)
            except ModelError:
                raise
            except Exception as error:
                checked = Outcome(case, Status.FAILED, cause=one_line(error))
        if isinstance(checked, Outcome):
            yield replace(checked, warnings=tuple(warned))
        elif checked:
            yield checked


def _check(
    task: SlideTask, case: Case, mpp: float | None, seen: dict[tuple[Path, str], float | None]
) -> Case | Outcome | None:
    slide = open_slide(case.path, mpp)
    task.check(slide)
    # Links to one file under two names are two slides, since the user expects files under both.
    if (identity := (slide.path.resolve(), slide.path.stem)) in seen:
        if seen[identity] != slide.mpp:
            raise PlutoError(f"{case.path.name} is listed again with another mpp. List it once.")
        return None
    seen[identity] = slide.mpp
    case = Case(case.number, slide.path, mpp, claim_stem(task.root, slide.path, slide.fingerprint))
    figures = task.recall(slide, case.stem)
    return case if figures is None else Outcome(case, Status.SKIPPED, figures)


def run_here(task: SlideTask, cases: Iterable[Case], on_event: OnEvent) -> None:
    """One after another, in this process."""
    for case in cases:
        on_event(attempt(task, case, on_event))


def attempt(task: SlideTask, case: Case, on_event: OnEvent) -> Outcome:
    """Raises only what would spoil every other slide too."""
    start, warned = time.monotonic(), list[str]()

    def warn(text: str) -> None:
        warned.append(text)
        on_event(Notice(text, case))

    def advance(done: int, total: int) -> None:
        on_event(Advance(case, done, total))

    figures: Figures = {}
    status, cause = Status.DONE, ""
    with _leaving_nothing_open(), _catching_warnings(warn):
        try:
            figures = task.run(open_slide(case.path, case.mpp), case.stem, advance)
        except ModelError:
            raise
        except Exception as error:  # Such as memory running out: the next slide may still succeed.
            status, cause = Status.FAILED, one_line(error)
    return Outcome(case, status, figures, time.monotonic() - start, cause, tuple(warned))


@contextmanager
def _catching_warnings(on_warning: Callable[[str], None]) -> Iterator[None]:
    """Only those that are meant for users, and each of them once."""
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_, **__: on_warning(" ".join(str(message).split()))
        yield


@contextmanager
def _leaving_nothing_open() -> Iterator[None]:
    """Readers keep their files and caches in reference cycles. Freezing spares the collector all older objects."""
    gc.freeze()
    try:
        yield
    finally:
        gc.collect()
        gc.unfreeze()
