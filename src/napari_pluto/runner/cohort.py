"""One analysis over many slides: check them all, run those that are left, and bring the project's tables up to date."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from napari_pluto.analysis.contract import Analysis
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.locations import stem_of
from napari_pluto.progress import Progress
from napari_pluto.project.entry import Options, SlideEntry
from napari_pluto.project.project import Project
from napari_pluto.project.receipts import Table, read_receipts
from napari_pluto.project.slide_list import Enrolment
from napari_pluto.project.store import options_named
from napari_pluto.runner.attempt import CaseProgress, attempt, check_case, outcome_of
from napari_pluto.runner.events import Case, Checked, Event, Notice, OnEvent, Outcome, Planned, Status, Stopped
from napari_pluto.runner.exports import editing_exports
from napari_pluto.runner.tables import require_room, slides_edited_since, update_tables
from napari_pluto.slide.listing import ListedSlide
from napari_pluto.slide.opening import open_slide
from napari_pluto.storage.annotations.regions import region_file
from napari_pluto.wording import interface, option


@dataclass(frozen=True)
class RunProgress(Progress):
    """For warnings about the whole run."""

    on_event: OnEvent

    def warn(self, text: str) -> None:
        self.on_event(Notice(text))


@dataclass
class Cohort:
    analysis: Analysis[Any]
    project: Project
    on_event: OnEvent
    is_exported: bool = True
    """As for a `Case`."""
    chosen: Mapping[str, Options] | None = None
    """If only some of the project's slides are repeated: their ids in order, each with any options for it alone."""
    check: Callable[[], None] = lambda: None
    """It raises `Stopped` to stop a run in this process."""
    _next_tables: float = 0
    _outcomes: dict[int, Outcome] = field(default_factory=dict)
    _by_stem: dict[str, set[Path]] = field(default_factory=dict)
    _seen: dict[tuple[str, str], float | None] = field(default_factory=dict)

    def run(
        self, listed: Sequence[ListedSlide] | None, workers: int | None = None, scheduler: str | None = None
    ) -> list[Outcome]:
        """With `listed` None, the project's slides are run as they were last set. Ctrl-C stops the rest."""
        if workers is not None and scheduler is not None:
            raise PlutoError(
                f"{option('workers')} starts a cluster, and {option('scheduler')} joins one. Give only one of them."
            )
        planned = list(self._repeats() if listed is None else self._requests(listed))
        if self.is_exported:
            require_room(self.project, {name for case, _ in planned for name in case.analysis.table_names})
        self.project.create()
        cases = self._check(planned)
        self.on_event(Planned(len(cases)))
        self._outcomes |= {case.number: Outcome(case, Status.STOPPED) for case in cases}
        try:
            if cases:
                self._run(cases, workers, scheduler)
        except (KeyboardInterrupt, Stopped):
            self.on_event(Notice("Stopped. Run the same command again to carry on."))
        except PlutoError as error:
            left = [case for case in cases if self._outcomes[case.number].status == Status.STOPPED]
            if len(left) == len(cases):
                raise
            # After a fault that ends the run, such as a lost scheduler, the finished slides are still summed up.
            self.on_event(Notice(f"Error: {one_line(error)}"))
            self._outcomes |= {case.number: Outcome(case, Status.FAILED, cause=one_line(error)) for case in left}
        outcomes = [self._outcomes[number] for number in sorted(self._outcomes)]
        if self.is_exported and os.access(self.project.data, os.W_OK):
            self._finish(outcomes, is_repeat=listed is None)
        return outcomes

    def _requests(self, listed: Sequence[ListedSlide]) -> Iterator[tuple[Case, dict[str, str]]]:
        for number, each in enumerate(listed):
            case = Case(number, each.path.absolute(), self.analysis, self.project.folder, each.mpp)
            yield replace(case, is_exported=self.is_exported), dict(each.columns)

    def _repeats(self) -> Iterator[tuple[Case, dict[str, str]]]:
        project = self.project
        if not (entries := project.slides.entries()):
            raise PlutoError(f"{project.folder} is no project with slides. Name some slides, or add them to it.")
        if self.chosen is not None:
            by_id = {entry.id: entry for entry in entries}
            entries = [by_id[each] for each in self.chosen if each in by_id]
        pairs = ((entry, analysis) for entry in entries for analysis in self._as_last_set(entry))
        for number, (entry, analysis) in enumerate(pairs):
            yield Case(number, entry.located(project.folder), analysis, project.folder, is_repeat=True), {}

    def _as_last_set(self, entry: SlideEntry) -> list[Analysis[Any]]:
        """Each of the slide's results again, with the given options on top. A new slide is run as the others were."""
        given = self.analysis
        if self.chosen and (own := self.chosen[entry.id]):
            given = given.over(given.from_remembered(own, self.project))
        for remembered in (options_named(entry.last_options, given.name), self.project.last_options(given.name)):
            earlier = [given.from_remembered(options, self.project) for options in remembered]
            if repeats := [again for each in earlier if (again := given.over(each)).key == each.key]:
                return repeats
        return [given]

    def _check(self, planned: Sequence[tuple[Case, dict[str, str]]]) -> list[Case]:
        enrolment, cases = Enrolment(self.project.slides), []
        for case, _ in planned:
            self._by_stem.setdefault(stem_of(case.path).casefold(), set()).add(case.path)
        for count, (case, columns) in enumerate(planned, start=1):
            self.check()
            progress = CaseProgress(case, lambda event: None, self.check)
            checked = outcome_of(case, progress, partial(self._check_one, case, columns, enrolment, progress))
            if isinstance(checked, Outcome):
                self._tell(checked)
            elif checked:
                cases.append(checked)
                for text in progress.warnings:
                    self.on_event(Notice(text, checked))
            self.on_event(Checked(count, len(planned)))
        return cases

    def _check_one(
        self, case: Case, columns: dict[str, str], enrolment: Enrolment, progress: Progress
    ) -> Case | Outcome | None:
        """None for a slide that was listed before."""
        slide = open_slide(case.path, case.mpp, progress=progress)
        entry = self.project.describe(slide, enrolment.add(slide), columns, progress)
        if (name := (entry.id, case.analysis.key)) in self._seen:
            if self._seen[name] != slide.mpp:
                raise PlutoError(f"{case.path.name} is listed again with another mpp. List it once.")
            return None
        self._seen[name] = slide.mpp
        case = replace(case, analysis=self._with_own_regions(case.analysis, case.path))
        return check_case(case, self.project, slide, entry, (slide.width, slide.height) in self._viewed_sizes, progress)

    def _with_own_regions(self, analysis: Analysis[Any], slide: Path) -> Analysis[Any]:
        """The slide's file of regions is chosen here, where it is known which other slides have its name."""
        for name in ("region", "regions"):
            if isinstance(given := getattr(analysis, name, None), Path):
                paths = set(self._by_stem[stem_of(slide).casefold()])
                if given.is_dir():
                    paths |= {each.located(self.project.folder) for each in self.project.slides.namesakes(slide)}
                others = sorted(path for path in paths if path.exists() and not path.samefile(slide))
                return analysis.model_copy(update={name: region_file(given, slide, others)})
        return analysis

    @cached_property
    def _viewed_sizes(self) -> set[tuple[int, int]]:
        """Those of the default project's slides."""
        return {(each.width, each.height) for each in Project.open(None, RunProgress(self.on_event)).stores()}

    def _run(self, cases: list[Case], workers: int | None, scheduler: str | None) -> None:
        if workers is None and scheduler is None:
            for case in cases:
                self.check()
                self._tell(attempt(case, self._tell, self.check))
            return
        from napari_pluto.runner import cluster  # dask is slow to import.

        if scheduler is not None:
            cluster.run_on_scheduler(cases, self._tell, scheduler)
        elif workers is not None:
            cluster.run_on_local_cluster(cases, self._tell, workers)

    def _tell(self, event: Event) -> None:
        self.on_event(event)
        if isinstance(event, Outcome):
            self._outcomes[event.case.number] = event
            # So that a killed run leaves no old rows beside new exports. It takes at most a tenth of the time.
            if self.is_exported and event.status == Status.DONE and (start := time.monotonic()) >= self._next_tables:
                with suppress(OSError):  # A spreadsheet may hold a table open. The end of the run will say so.
                    self._update_tables([event.case])
                self._next_tables = start + 10 * (time.monotonic() - start)

    def _update_tables(self, finished: list[Case]) -> None:
        latest: list[Table] = []
        for case in finished:
            if entry := self.project.slides.get(case.stem):
                receipt = read_receipts(self.project.data, entry).receipts.get(case.analysis.key)
                latest += receipt.tables if receipt else []
        # Repeating each slide's heads does not change which head's table has the plain name.
        is_chosen = any(not case.is_repeat for case in finished) or "head" in self.analysis.model_fields_set
        update_tables(self.project, latest, RunProgress(self.on_event), is_chosen)

    def _finish(self, outcomes: list[Outcome], is_repeat: bool) -> None:
        project, progress = self.project, RunProgress(self.on_event)
        finished = [each.case for each in outcomes if each.status in (Status.DONE, Status.SKIPPED)]
        for outcome in outcomes:
            if outcome.status == Status.FAILED:
                self._withdraw(outcome.case, outcome.cause, finished, progress)
        if finished and not is_repeat:
            shared = self.analysis.for_other_slides()
            project.remember_options(shared.key, shared.remembered(project))
        self._update_tables(finished)
        if behind := slides_edited_since(project, {name for case in finished for name in case.analysis.table_names}):
            cure = "Run them again" if interface() == "viewer" else "Run the command with no slides"
            progress.warn(
                f"Slides that were edited since their rows were made: {len(behind):,}, such as {behind[0]}. "
                f"{cure} to bring them up to date."
            )

    def _withdraw(self, case: Case, cause: str, finished: list[Case], progress: Progress) -> None:
        """A failed slide has no rows. But if none got through, the command was wrong, and sound slides keep theirs."""
        entry = self.project.slides.at_path(case.path)
        if entry is None or any(
            each.stem == entry.stem and each.analysis.key == case.analysis.key for each in finished
        ):
            return
        with editing_exports(self.project, entry, progress) as exports:
            if exports.is_of_other_pixels():
                exports.withdraw_all(progress)
            elif self.project.slides.is_missing(entry):
                if finished and not case.is_repeat:  # A repeat also meets the slides that were put away when done.
                    exports.withdraw_rows(case.analysis.key)
            else:
                exports.note_failure(case.analysis.key, cause)
                if finished or not _opens(case):
                    exports.withdraw_rows(case.analysis.key)


def _opens(case: Case) -> bool:
    try:
        open_slide(case.path)
    except PlutoError:
        return False
    return True
