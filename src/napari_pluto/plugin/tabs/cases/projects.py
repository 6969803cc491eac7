"""Making, opening, filling and packing projects: the dialogs, and the work behind each."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QFileDialog, QWidget

from napari_pluto.errors import PlutoError
from napari_pluto.plugin.tabs.cases.study import OpenStudy
from napari_pluto.plugin.widgets.save_dialog import ask_where_to_save
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress
from napari_pluto.project.moved import find_moved
from napari_pluto.project.packing import pack
from napari_pluto.project.project import Project
from napari_pluto.project.recent import last_project, opened_projects
from napari_pluto.runner.study import Study, open_project
from napari_pluto.slide.listing import ListedSlide, list_slides
from napari_pluto.slide.opening import SUFFIXES
from napari_pluto.wording import count_of

_NAMED_FAILURES = 2


class ProjectActions(Part, QObject):
    added = Signal(object)
    """Gives the path of a slide that was added alone, or else None."""

    def __init__(self, study: OpenStudy, parent: QWidget) -> None:
        super().__init__(parent)
        self._study, self._widget = study, parent
        study.work.finished.connect(self._take)

    def recent(self) -> list[Path]:
        """Those that are still there, but for the open one."""
        present = self._study.project
        folders = (folder for folder in opened_projects() if Project(folder).exists)
        return [folder for folder in folders if present is None or folder != present.folder]

    def resume(self) -> None:
        with self.reporting_errors():
            if (folder := last_project()) and Project(folder).exists:
                self._study.use(Study.open(folder))

    def ask_for_new(self, beside: Path | None = None) -> bool:
        """A project that is there already is opened, and never replaced."""
        suggestion = beside.with_name(f"{beside.name}-study") if beside and beside.name else Path.home() / "study"
        if not os.access(suggestion.parent, os.W_OK):
            suggestion = Path.home() / suggestion.name
        title, keeps = "Name a folder for the new project", QFileDialog.Option.DontConfirmOverwrite
        if path := QFileDialog.getSaveFileName(self._widget, title, str(suggestion), options=keeps)[0]:
            with self.reporting_errors():
                return self._study.use(open_project(path))
        return False

    def ask_to_open(self) -> None:
        if path := QFileDialog.getExistingDirectory(self._widget, "Open a project's folder", self._folder()):
            self.open(Path(path))

    def open(self, folder: Path) -> None:
        def work(progress: Progress) -> Study:
            if not (project := Study.open(folder, progress)).exists:
                raise PlutoError(f"{folder} is not a project. If it holds slides, add it as a folder of slides.")
            return project

        self._study.do(work, "Opening the project")

    def ask_for_slides(self) -> None:
        patterns = " ".join(f"*{suffix}" for suffix in (*SUFFIXES, ".csv", ".tsv"))
        kinds = f"Slides, and CSV lists of them ({patterns});;All files (*)"
        if paths := QFileDialog.getOpenFileNames(self._widget, "Add slides", self._folder(), kinds)[0]:
            self.add(list(map(Path, paths)))

    def ask_for_folder(self) -> None:
        if path := QFileDialog.getExistingDirectory(self._widget, "Add a folder of slides", self._folder()):
            self.add([Path(path)])

    def add(self, slides: Sequence[Path | ListedSlide]) -> None:
        """With no project open, it asks for a new one first. Another project's folder is opened instead."""
        first = slides[0] if isinstance(slides[0], Path) else slides[0].path
        is_open = self._study.project is not None and self._study.project.folder == first
        if len(slides) == 1 and Project(first).exists and not is_open:  # The open one may lie among its slides.
            return self.open(first)
        if self._study.project is None and not self.ask_for_new(first if first.is_dir() else first.parent):
            return
        project, listed = self._study.require_project(), [each for each in slides if isinstance(each, ListedSlide)]

        def work(progress: Progress) -> str:
            listed.extend(list_slides(each for each in slides if isinstance(each, Path)))
            count, failures = project.enrol(listed, progress)
            left_out = f" Not added: {len(failures):,}. {' '.join(failures[:_NAMED_FAILURES])}" if failures else ""
            return f"Added or updated {count_of(count, 'slide')}.{left_out}"

        def then() -> None:
            self._study.reload_slides([each.path.absolute() for each in listed if each.mpp])
            self.added.emit(listed[0].path.absolute() if len(listed) == 1 else None)

        self._study.do(work, "Adding slides", then)

    def ask_for_moved(self) -> None:
        title, project = "Choose the folder that the slides are in now", self._study.require_project()
        if path := QFileDialog.getExistingDirectory(self._widget, title, self._folder()):
            missing = count_of(sum(case.is_missing for case in self._study.cases.values()), "missing slide")
            self._study.do(
                lambda progress: f"Found {find_moved(project, Path(path), progress):,} of {missing}.",
                "Looking",
                self._study.switcher.follow_move,
            )

    def ask_to_pack(self, with_slides: bool) -> None:
        project = self._study.require_project()
        suggestion = project.folder.parent / f"{project.folder.name}.zip"
        path = ask_where_to_save(self._widget, "Pack the project", suggestion, {"Zip archive (*.zip)": ".zip"})
        if path and self._study.controller.save_edits():
            self._study.do(partial(_pack, project, path, with_slides), "Packing")

    def _take(self, outcome: Study | str | None) -> None:
        if isinstance(outcome, Study):
            self._study.use(outcome)
        elif outcome:
            self.say(outcome)

    def _folder(self) -> str:
        return "" if self._study.project is None else str(self._study.project.folder.parent)


def _pack(project: Project, path: Path, with_slides: bool, progress: Progress) -> str:
    pack(project, path, with_slides, progress)
    return f"The project is packed in {path}, {'with' if with_slides else 'without'} its slides."
