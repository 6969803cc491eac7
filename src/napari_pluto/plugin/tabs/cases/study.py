"""The project that is open in the viewer, and its cases as they were last read."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QWidget

from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.switching import CaseSwitcher
from napari_pluto.plugin.widgets import WAIT, ProgressBar, one_shot
from napari_pluto.plugin.widgets.background import Background, Work
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress
from napari_pluto.project.columns import set_cell, typed_mpp
from napari_pluto.project.entry import SlideEntry
from napari_pluto.project.overrides import follow_project
from napari_pluto.project.project import Project
from napari_pluto.project.recent import mark_opened
from napari_pluto.runner.cases.table import CaseRecord, CaseStatus, count_stored, read_cases
from napari_pluto.runner.study import Study

NO_CASES = "Add some slides first."


class OpenStudy(Part, QObject):
    switched = Signal()
    """Another project is open, or none."""
    changed = Signal()
    """Cases have come, gone or changed."""

    def __init__(self, controller: Controller, tab: QWidget) -> None:
        super().__init__(tab)
        self._tab = tab
        self.controller, self.switcher = controller, CaseSwitcher(controller, tab)
        self.project: Study | None = None
        self.cases: dict[str, CaseRecord] = {}
        """By the id of each slide's entry."""
        self.bar = ProgressBar()
        self.work = Background(self, self.bar)
        """For changes to many cases, and whatever else the user waits for."""
        self._after_work: Callable[[], None] = lambda: None
        self._reading = Background(self)
        self._wants_all = self._is_reading_all = False
        self._wanted_stems: set[str] = set()
        self._last_shown = self._last_run = ""
        self._counting = Background(self, is_quiet=True)
        self._to_count: list[str] = []
        """The stems of slides that may have been scored in their own tab. The first is being counted."""
        self._counting.ended.connect(self._end_count)
        self._reading.finished.connect(self._take)
        self._reading.ended.connect(self._read_next)
        self.work.ended.connect(self._end_work)
        self.listen(controller.switched, self._refresh_shown)
        self.listen(controller.busy_changed, self._follow_job)

    @property
    def is_settled(self) -> bool:
        return not (self._reading.is_running or self.work.is_running or self._to_count)

    @property
    def shown(self) -> CaseRecord | None:
        if document := self.controller.current:
            return self.cases.get(document.store.entry.id)
        path = self.switcher.shown
        return next((case for case in self.cases.values() if case.path == path), None) if path else None

    @property
    def blocker(self) -> str:
        """Why the cases cannot be changed or run now."""
        job = self.controller.job
        return WAIT if self.work.is_running or (job and job.document is None) else ""

    def require_project(self) -> Study:
        assert self.project is not None
        return self.project

    def use(self, project: Study | None, is_remembered: bool = True) -> bool:
        """Close the slides, and open this project or none. False if their edits could not be saved."""
        if self.controller.job and self.controller.job.document is None:
            self.controller.job.cancel()
        if self.controller.images and not self.switcher.leave(waits=False):
            return False
        self.work.drop()
        self._reading.drop()
        self._counting.drop()
        self.project, self.cases, self._wanted_stems, self._to_count = project, {}, set(), []
        self.controller.opener.out = folder = project.folder if project is not None else None
        if is_remembered:
            mark_opened(folder)
        self.switched.emit()
        self.changed.emit()
        self.refresh()
        return True

    def refresh(self, stems: Iterable[str] | None = None) -> None:
        """Read these cases again, or all of them."""
        self._wants_all |= stems is None
        self._wanted_stems.update(stems or ())
        self._read_next()

    def catch_up(self) -> None:
        """Take up what another tab, or a command, has changed."""
        self.controller.flush()
        self.refresh()
        self._count(self._last_shown)

    def do(self, work: Work, title: str, then: Callable[[], None] = lambda: None) -> None:
        """Change the project in the background. The work may give a line for the user. `then` follows a cancel too."""
        if reason := self.blocker:
            return self.say(reason)
        self.controller.flush()
        self.say("")
        self._after_work = then
        self.work.start(work, title)

    def follow_project(self, cases: Sequence[CaseRecord]) -> None:
        self.change(cases, follow_project, partial(self.reload_slides, [case.path for case in cases]))

    def change(
        self, cases: Sequence[CaseRecord], change: Callable[[Project, SlideEntry], object], then: Callable[[], None]
    ) -> None:
        project = self.require_project()

        def work(progress: Progress) -> None:
            for done, case in enumerate(cases):
                progress.stage("Changing the cases", done, len(cases))
                change(project, case.entry)

        self.do(work, "Changing the cases", then)

    def reload_slides(self, paths: Sequence[Path] | None = None) -> None:
        for document in list(self.controller.documents):
            if paths is None or document.store.entry.located(document.store.project.folder) in paths:
                self.controller.reload(document)

    def set_cells(self, cases: Sequence[CaseRecord], column: str, text: str) -> None:
        """One case's cell is saved before this returns, so that typing down a column never waits."""
        with self.reporting_errors():
            if column == "mpp":
                typed_mpp(text)
                if reason := self.blocker:
                    return self.say(reason)
            reload = partial(self.reload_slides, [case.path for case in cases if column == "mpp"])
            if len(cases) != 1:
                return self.change(cases, partial(set_cell, column=column, text=text), reload)
            entry = set_cell(self.require_project(), cases[0].entry, column, text)
            label = entry.label if column == "label" else cases[0].label
            patient = entry.patient if column == "patient" else cases[0].patient
            self.cases[entry.id] = replace(cases[0], entry=entry, label=label, patient=patient)
            for document in self.controller.documents:
                document.store.refresh()
            if column == "mpp":
                one_shot(self, 0, reload).start()  # Later, since the cell may be saved as the panel shuts down.
            self.refresh([entry.stem])
            self.changed.emit()

    def _end_work(self) -> None:
        self.refresh()
        self._after_work()

    def _refresh_shown(self) -> None:
        """The slide that was left may have been edited, and the one that is shown may be new to the project."""
        document = self.controller.current
        before, self._last_shown = self._last_shown, document.store.entry.stem if document else ""
        self.refresh(filter(None, (before, self._last_shown)))
        if before != self._last_shown:
            self._count(before)

    def _follow_job(self) -> None:
        """A job may end after its slide, or its tab, was left."""
        job = self.controller.job
        before, self._last_run = self._last_run, job.document.store.entry.stem if job and job.document else ""
        if before != self._last_shown or self._tab.isVisible():
            self._count(before)

    def _count(self, stem: str) -> None:
        if stem not in ("", self._last_run, *self._to_count[1:]) and self.project is not None and not self.blocker:
            self._to_count.append(stem)
            self._count_next()

    def _count_next(self) -> None:
        if self._to_count and not self._counting.is_running:
            self._counting.start(partial(count_stored, self.require_project(), self._to_count[0]))

    def _end_count(self) -> None:
        self.refresh([self._to_count.pop(0)])
        self._count_next()

    def _read_next(self) -> None:
        if self.project is not None and not self._reading.is_running and (self._wants_all or self._wanted_stems):
            self._is_reading_all = self._wants_all
            self._reading.start(partial(read_cases, self.project, None if self._wants_all else self._wanted_stems))
            self._wants_all, self._wanted_stems = False, set()

    def _take(self, read: list[CaseRecord]) -> None:
        for case in () if self.cases else read:  # The viewer may have been closed right after scoring it.
            if not case.results and case.status("score") == CaseStatus.OUTDATED:
                self._count(case.entry.stem)
        # A case that was typed in meanwhile is newer than what was read, and is read again next.
        newer = {key: case for key, case in self.cases.items() if case.entry.stem in self._wanted_stems}
        cases = ({} if self._is_reading_all else self.cases) | {case.entry.id: case for case in read}
        cases |= {key: case for key, case in newer.items() if key in cases}
        if cases != self.cases or self._is_reading_all:
            self.cases = cases
            self.changed.emit()
