"""The definition of a kind of job: its typed settings, its data check, its runner and its outcome. Free of torch."""

from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal

from pydantic import ConfigDict, Field

from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import Record, find_head_of_kind
from napari_pluto.progress import SILENT, Progress
from napari_pluto.wording import option
from pluto_training.common.reporter import Reporter

BACKBONE = "backbone"


@dataclass(frozen=True)
class Chooser:
    """In `Annotated[Path, ...]`, how a form asks for the path. With none, it asks for a folder."""

    picks: Literal["folder", "file", "head"]
    of: str = ""
    """A file dialog's filter, such as "*.csv", or a kind of head."""


class JobSettings(Record):
    """The base of every kind's settings. A field's `title` is its label, and its docstring is its tooltip.

    The panel fills in a field called `data` from the last export, and one called `start_from` with the head in use.
    """

    model_config = ConfigDict(use_attribute_docstrings=True)

    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""


class Outcome(Record):
    """The result of a finished job."""

    verdict: str
    """A plain sentence or two."""
    is_worse: bool = False
    """Whether it scored lower than the head that it started from."""
    before: dict[str, float] = Field(default_factory=dict)
    after: dict[str, float] = Field(default_factory=dict)
    """Scores on the held-out part, by the names to show."""
    made: str = ""
    """The name of the file that it made in the run folder."""
    report: str = ""
    """The name of its HTML report in the run folder, if it wrote one."""


@dataclass(frozen=True)
class JobKind:
    name: str
    """As the command line and run folders spell it."""
    title: str
    settings: type[JobSettings]
    up_front: tuple[str, ...]
    """The few fields that the form shows at first. Nested ones are dotted, as in "recipe.schedule.steps"."""
    checker: str
    """The `module:function` of `(settings, progress) -> str`, which is quick and says in a line what it found.

    It raises a `PlutoError` for whatever would make the job fail, and warns of what the user should know first.
    """
    runner: str
    """The `module:function` of `(settings, reporter) -> Outcome`. Called again on the same folder, it resumes."""
    head_kind: str = ""
    """The kind of head that it makes, if it makes one; or `BACKBONE`."""
    evaluator: str = ""
    """The `module:function` of `(head, data, reporter, **options) -> scores`, which `evaluate` calls."""
    left_out: tuple[str, ...] = ()
    """Fields, or groups of them, that only a recipe or a command line sets, and the form does not show."""
    settled_by_start: tuple[str, ...] = ()
    """Fields that the head to start from brings with it. The form offers them only for a new head."""

    def check(self, settings: JobSettings, progress: Progress = SILENT, out: Path | None = None) -> str:
        """`out` is the head that the run will write."""
        if self.head_kind and (start := getattr(settings, "start_from", None)):
            start = find_head_of_kind(start, self.head_kind)
            if out and out.exists() and out.samefile(start):
                raise PlutoError(f"{option('out')} is the head to start from, which would be lost. Give another name.")
        return resolve_name(self.checker)(settings, progress)

    def run(self, settings: JobSettings, reporter: Reporter) -> Outcome:
        outcome: Outcome = resolve_name(self.runner)(settings, reporter)
        if self.head_kind and not outcome.made:
            return outcome.model_copy(update={"made": reporter.head.name})
        return outcome
