"""The Cases tab: the project, its list, what the cases still lack, running them, and their table."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtGui import QHideEvent, QShowEvent
from qtpy.QtWidgets import QLineEdit, QMenu, QPushButton, QSizePolicy, QWidget

from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.compat.window import drop_targets
from napari_pluto.plugin.tabs.cases.case_list import CaseList
from napari_pluto.plugin.tabs.cases.drops import Drops
from napari_pluto.plugin.tabs.cases.projects import ProjectActions
from napari_pluto.plugin.tabs.cases.running import RunSection
from napari_pluto.plugin.tabs.cases.settings import SettingsDialog
from napari_pluto.plugin.tabs.cases.stepper import Stepper
from napari_pluto.plugin.tabs.cases.study import NO_CASES, OpenStudy
from napari_pluto.plugin.tabs.cases.study_table import StudyTable
from napari_pluto.plugin.widgets import (
    MAIN_BUTTON,
    NOTICE_STYLE,
    PlainLabel,
    column_layout,
    plain_tip,
    plain_title,
    row,
    set_blocker,
)
from napari_pluto.plugin.widgets.tab import Tab
from napari_pluto.project.project import Out
from napari_pluto.runner.cases.table import CaseRecord
from napari_pluto.runner.study import Study
from napari_pluto.slide.listing import ListedSlide
from napari_pluto.wording import count_of

_INVITATION = (
    "A project holds a study's slides, settings, edits and results. Run them all at once, and get one table. "
    "You can also drop slides, a folder or a CSV list here."
)


class _Prompt(QWidget):
    """A line about some of the cases, beside what mends it."""

    def __init__(self, *controls: QWidget) -> None:
        super().__init__()
        self.label = PlainLabel()
        self.label.setStyleSheet(NOTICE_STYLE)
        column_layout(self, row(self.label, *controls, stretch=self.label, spacing=4))

    def show_text(self, text: str) -> None:
        self.label.setText(text)
        self.setVisible(bool(text))


class CasesSection(Tab):
    wanted = Signal()
    """The user should now see this tab."""
    shown_changed = Signal()
    training_wanted = Signal(object, str)
    """Gives the data, and the kind of training job for it."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self._shows_first = False
        """Whether to show the first case once the list has been read."""
        self._last_said = ""
        self.study = study = OpenStudy(controller, self)
        self.projects, self.list = ProjectActions(study, self), CaseList(study)
        self.stepper, self.running = Stepper(study, self.list), RunSection(study, self.list)
        self.settings, self.table = SettingsDialog(study, self), StudyTable(study, self)
        self.start_button = QPushButton("New project from a folder of slides…")
        self.new_button, self.open_button = QPushButton("Empty project…"), QPushButton("Open project…")
        self.recent_button, self.project_button = QPushButton("Recent"), QPushButton("Project")
        self.slides_button, self.folder_button = QPushButton("Add slides…"), QPushButton("Add folder…")
        self.filter_edit, self.settings_button = QLineEdit(), QPushButton("Settings…")
        self.mpp_edit, self.mpp_button = QLineEdit(), QPushButton("Set")
        self.find_button, self.follow_button = QPushButton("Find…"), QPushButton("Use the project's")
        self.mpp_prompt, self.missing_prompt = _Prompt(self.mpp_edit, self.mpp_button), _Prompt(self.find_button)
        self.own_prompt = _Prompt(self.follow_button)
        self.table_button, self.train_button = QPushButton("Table and plot"), QPushButton("Train on the labels")
        self._lay_out()
        self._connect()
        self._refresh()

    def start(self, out: Out, resumes: bool) -> None:
        """Open the project that was named, or else, with `resumes`, the last one."""
        if out is not None:
            self.study.use(Study(out), is_remembered=False)  # A script's folder is not the user's last project.
        elif resumes:
            self.projects.resume()

    def take(self, given: Sequence[Path | ListedSlide]) -> None:
        """Add slides, folders or lists, or open a project's folder."""
        self.wanted.emit()
        self.projects.add(given)

    def release(self) -> None:
        self.settings.close()

    def showEvent(self, event: QShowEvent) -> None:
        self.list.source.thumbnails.forget_blanks()
        self.study.catch_up()
        self.shown_changed.emit()

    def hideEvent(self, event: QHideEvent) -> None:
        self.shown_changed.emit()

    def _lay_out(self) -> None:
        self.start_button.setStyleSheet(f"QPushButton {{ {MAIN_BUTTON} }}")
        self.filter_edit.setPlaceholderText("Filter by name, status, label…")
        self.filter_edit.setClearButtonEnabled(True)
        self.mpp_edit.setPlaceholderText("?")
        self.mpp_edit.setFixedWidth(self.fontMetrics().horizontalAdvance("0.2500") + 14)
        self.list.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        for button, fill in ((self.project_button, self._fill_project_menu), (self.recent_button, self._fill_recent)):
            button.setMenu(menu := QMenu(button))
            menu.aboutToShow.connect(menu.clear)
            menu.aboutToShow.connect(partial(fill, menu))
        others = row(self.new_button, self.open_button, self.recent_button, spacing=4)
        self._invitation = column_layout(QWidget(), PlainLabel(_INVITATION), self.start_button, others)
        self._invitation.layout().addStretch()
        self._page = column_layout(
            QWidget(),
            row(self.project_button, self.slides_button, self.folder_button, spacing=4),
            row(self.filter_edit, self.settings_button, stretch=self.filter_edit, spacing=4),
            self.list,
            *(self.mpp_prompt, self.missing_prompt, self.own_prompt),
            self.running,
            row(self.table_button, self.train_button, spacing=4),
        )
        self._page.layout().setStretchFactor(self.list, 1)
        column_layout(self, self.study.bar, self._invitation, self._page)

    def _connect(self) -> None:
        study, projects = self.study, self.projects
        drops = Drops(self, drop_targets(self._controller.viewer), lambda: study.project is not None)
        drops.dropped.connect(self.take)
        for button, action in (
            (self.start_button, projects.ask_for_folder),
            (self.new_button, projects.ask_for_new),
            (self.open_button, projects.ask_to_open),
            (self.slides_button, projects.ask_for_slides),
            (self.folder_button, projects.ask_for_folder),
            (self.find_button, projects.ask_for_moved),
            (self.mpp_button, self._set_mpp),
            (self.follow_button, self._follow_project),
            (self.settings_button, self._edit_settings),
            (self.table_button, self.table.open),
            (self.train_button, self._train),
        ):
            button.clicked.connect(lambda _=False, action=action: action())
        self.mpp_edit.returnPressed.connect(self._set_mpp)
        self.filter_edit.textChanged.connect(self.list.rows.set_filter)
        self.said.connect(partial(setattr, self, "_last_said"))
        projects.added.connect(self._show_added)
        study.switched.connect(self.filter_edit.clear)
        study.changed.connect(self._show_first)
        for signal in (
            study.changed,
            study.work.busy_changed,
            self._controller.switched,
            self._controller.busy_changed,
        ):
            self.listen(signal, self._refresh)

    def _fill_project_menu(self, menu: QMenu) -> None:
        projects = self.projects
        menu.addAction("New project…", projects.ask_for_new)
        menu.addAction("Open project…", projects.ask_to_open)
        if projects.recent():
            self._fill_recent(menu.addMenu("Recent projects"))
        menu.addSeparator()
        menu.addAction("Add a column…", self.list.ask_for_column)
        menu.addAction("Pack…", partial(projects.ask_to_pack, False))
        menu.addAction("Pack with the slides…", partial(projects.ask_to_pack, True))
        menu.addSeparator()
        menu.addAction("Close project", partial(self.study.use, None))

    def _fill_recent(self, menu: QMenu) -> None:
        for folder in self.projects.recent():
            menu.addAction(plain_title(f"{folder.name}  ({folder.parent})"), partial(self.projects.open, folder))

    def _show_added(self, path: Path | None) -> None:
        self._shows_first = path is None
        if path is not None and self.study.require_project().slides.at_path(path):
            self.study.switcher.show(path)

    def _show_first(self) -> None:
        if self._shows_first and self.study.cases:
            self._shows_first = False
            if self._controller.current_image is None:
                self.list.step(1)
                if self._controller.current_image is not None:  # Opening it has cleared what was said of the others.
                    self.say(self._last_said)
            if self._without_mpp():
                self.mpp_edit.setFocus()

    def _without_mpp(self) -> list[CaseRecord]:
        return [case for case in self.study.cases.values() if not case.entry.mpp]

    def _set_mpp(self) -> None:
        self.study.set_cells(self._without_mpp(), "mpp", self.mpp_edit.text())

    def _follow_project(self) -> None:
        if shown := self.study.shown:
            self.study.follow_project([shown])

    def _edit_settings(self) -> None:
        with self.reporting_errors():
            self.settings.edit()

    def _train(self) -> None:
        self._controller.flush()
        self.training_wanted.emit(self.study.require_project().folder, "mil")

    def _refresh(self) -> None:
        study, busy = self.study, self.study.blocker
        self._invitation.setVisible(study.project is None)
        self._page.setVisible(study.project is not None)
        if study.project is None:
            set_blocker(self.recent_button, "" if self.projects.recent() else "No project has been opened yet.")
            return
        self.project_button.setToolTip(plain_tip(str(study.project.folder)))
        lacking, missing = len(self._without_mpp()), sum(case.is_missing for case in study.cases.values())
        own = ", ".join(study.shown.overrides) if study.shown else ""
        need = f"{count_of(lacking, 'case needs', 'cases need')} the microns per pixel: about 0.25 at 40×, 0.5 at 20×."
        self.mpp_prompt.show_text(need if lacking else "")
        self.missing_prompt.show_text(f"{count_of(missing, 'slide is', 'slides are')} missing." if missing else "")
        self.own_prompt.show_text(own and f"This case has its own {own}.")
        for button, hint in (
            (self.slides_button, "Slides, or a CSV list with a column 'slide' and any of label, patient and mpp."),
            (self.folder_button, "All the slides in a folder."),
            (self.settings_button, "The heads and settings of the whole project."),
            (self.mpp_button, "To change other cases, choose them in the list and right-click."),
            (self.find_button, "Point at the folder that they have moved to."),
            (self.follow_button, "Drop this case's own heads and settings. Its regions and corrections stay."),
        ):
            set_blocker(button, busy, hint)
        set_blocker(self.table_button, "" if study.cases else NO_CASES, "All the results, to export.")
        has_classes = len({case.label for case in study.cases.values()} - {""}) > 1
        reason = "" if has_classes else "Give the cases at least two different labels first: double-click in the list."
        set_blocker(self.train_button, reason, "Train a head that tells these labels from the whole slide (MIL).")
