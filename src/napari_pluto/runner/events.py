"""A cohort's cases, and what is told of them as they run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from napari_pluto.analysis.contract import Analysis


@dataclass(frozen=True)
class Case:
    """One analysis of one slide. It is pickled for a cluster's workers, so its paths are absolute."""

    number: int
    """Its place in the run."""
    path: Path
    analysis: Analysis[Any] = field(compare=False)
    out: Path
    """The project's folder."""
    mpp: float | None = None
    is_repeat: bool = False
    """Whether the slide was not named, and so is run as it was last set."""
    is_exported: bool = True
    """False for a step of other work, such as training, which leaves the slide's options and exports alone."""
    stem: str = ""
    """What its files are named after, once it is in the project."""


class Status(StrEnum):
    DONE = "done"
    SKIPPED = "skipped"
    FAILED = "failed"
    STOPPED = "stopped"


@dataclass(frozen=True)
class Outcome:
    case: Case
    status: Status
    summary: Mapping[str, int | float] = field(default_factory=dict)
    seconds: float | None = None
    cause: str = ""
    warnings: tuple[str, ...] = ()

    @property
    def remark(self) -> str:
        """Why it failed, or else what it warned of."""
        return self.cause or " ".join(self.warnings)


@dataclass(frozen=True)
class Checked:
    """How many cases have been checked. All are, before any is run."""

    done: int
    total: int


@dataclass(frozen=True)
class Planned:
    to_do: int


@dataclass(frozen=True)
class Advance:
    case: Case
    title: str
    done: int
    total: int


@dataclass(frozen=True)
class Notice:
    text: str
    case: Case | None = None
    """The slide that it warns of, or None for news of the whole run."""


Event = Outcome | Checked | Planned | Advance | Notice
OnEvent = Callable[[Event], None]


class Stopped(BaseException):
    """Nobody waits for this slide any more. Like Ctrl-C, it is no fault of the slide's."""
