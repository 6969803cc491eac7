"""What the viewer and its model process say to each other, as one line of JSON each."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, JsonValue

from napari_pluto.analysis.contract import Analysis
from napari_pluto.project.entry import Options
from napari_pluto.project.project import Project
from napari_pluto.project.store import SlideStore
from napari_pluto.runner.events import Status


class ChosenCases(NamedTuple):
    """Slides of a project that are run as a cohort."""

    project: Project
    options: dict[str, Options]
    """As `Cohort.chosen`."""


class Request(BaseModel):
    """A request cancels the one before. With no analysis it does nothing more, and with no project it warms up."""

    job: int
    analysis: str = ""
    """Its class, as `module:name`."""
    options: dict[str, JsonValue] = {}
    project: str = ""
    slide: str = ""
    """These two are file URIs, which are always valid Unicode."""
    mpp: float | None = None
    cases: dict[str, Options] | None = None
    """In place of one slide, the `options` of some `ChosenCases`."""

    @classmethod
    def of(cls, job: int, analysis: Analysis[Any], target: SlideStore | ChosenCases | None = None) -> "Request":
        kind = type(analysis)
        options = analysis.model_dump(mode="json", include=analysis.model_fields_set)
        request = cls(job=job, analysis=f"{kind.__module__}:{kind.__qualname__}", options=options)
        if isinstance(target, ChosenCases):
            request.project, request.cases = target.project.folder.as_uri(), target.options
        elif target:
            request.project, request.slide = target.project.folder.as_uri(), target.path.as_uri()
            request.mpp = target.mpp
        return request

    def load_analysis(self) -> Analysis[Any]:
        return resolve_name(self.analysis).model_validate(self.options)


class DeviceReport(BaseModel):
    chosen: str
    """The device that the request named, which may be `auto`."""
    is_gpu: bool
    text: str
    """What is in use and why, with any cure."""
    gpus: dict[str, str]
    """The label of each GPU, by the name that chooses it."""


class Reply(BaseModel):
    job: int
    kind: Literal["stage", "stored", "warning", "device", "case", "finished", "failed"]
    text: str = ""
    """A stage's title, a warning, or why the job failed."""
    done: int = 0
    total: int = 0
    folder: Path | None = None
    """Where results are `stored`, from the slide's folder."""
    tile: tuple[int, int] | None = None
    summary: dict[str, int | float | str] = {}
    """Of a job that has finished."""
    device: DeviceReport | None = None
    slide: str = ""
    """In a cohort, the file URI of the slide that a stage is of, or whose `case` has ended."""
    status: Status | None = None
    """Of a case that has ended. If it failed, `text` says why."""
