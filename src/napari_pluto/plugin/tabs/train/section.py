"""The Train tab: the list of jobs, and under it either one of them or the form for a new one."""

import html
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QListWidget, QListWidgetItem, QMessageBox, QPushButton, QSizePolicy
from superqt.utils import signals_blocked

from napari_pluto.errors import PlutoError
from napari_pluto.plugin.tabs.train.new_job import NewJob
from napari_pluto.plugin.tabs.train.view import JobView
from napari_pluto.plugin.widgets import Note, column_layout, one_shot, row, set_blocker
from napari_pluto.plugin.widgets.tab import Tab
from pluto_training.jobs.folder import Status, TrainingJob, job_folders, read_job
from pluto_training.jobs.process import delete_job
from pluto_training.jobs.settings import list_settings, values_of

_POLL_MS = 400
_POLLS_A_SCAN = 10
_LISTED_ROWS = 3
_FOLDER = Qt.ItemDataRole.UserRole


class TrainingSection(Tab):
    """Shutting it down leaves the jobs running."""

    head_chosen = Signal(object, str)
    """Gives the new head's file, among the user's heads, and its kind."""

    def __init__(self, device: str = "auto", heads_in_use: Callable[[], Sequence[Path]] = tuple) -> None:
        super().__init__()
        self.jobs: dict[Path, TrainingJob] = {}
        self.statuses: dict[Path, Status] = {}
        self._polls = 0
        self._is_first_shown = True
        self.list, self.new_button, self.faults_label = QListWidget(), QPushButton("New job"), Note()
        self.new, self.view = NewJob(device, heads_in_use), JobView()
        self.again_action = self.view.menu.addAction("New job with these settings", self._train_again)
        self.delete_action = self.view.menu.addAction("Delete this job…", self._delete)
        self._timer, self._catching_up = QTimer(self), one_shot(self, 0, self._show_chosen)
        self._timer.setInterval(_POLL_MS)
        self._lay_out()
        self._timer.timeout.connect(self._poll)
        self.list.itemSelectionChanged.connect(self._show_chosen)
        self.new_button.clicked.connect(self.list.clearSelection)
        self.new.started.connect(self._on_start)
        self.view.acted.connect(self._scan)
        self.view.head_chosen.connect(self.head_chosen)

    @property
    def chosen(self) -> TrainingJob | None:
        """The selected job, or None while the form is shown."""
        return next((self.jobs[item.data(_FOLDER)] for item in self.list.selectedItems()), None)

    def use_data(self, path: Path, kind: str = "") -> None:
        """Show the form for that kind of job, with this as its data."""
        self._is_first_shown = False
        self.list.clearSelection()
        self.new.fill(kind, {"data": str(path)})

    def showEvent(self, event: QShowEvent) -> None:
        self._scan()
        if self._is_first_shown:  # Whoever comes back to napari wants to see how the last job did.
            self._is_first_shown = False
            self.list.setCurrentRow(0)
        if not self.chosen:
            self.new.refresh()
        self._timer.start()

    def _lay_out(self) -> None:
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setUniformItemSizes(True)
        self.list.setMinimumWidth(100)
        self.list.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self._top = row(self.list, self.new_button)
        self._top.layout().setAlignment(self.new_button, Qt.AlignmentFlag.AlignTop)
        column_layout(self, self._top, self.new, self.view, self.faults_label)
        self._top.hide()
        self.view.hide()

    def _poll(self) -> None:
        active = [folder for folder, status in self.statuses.items() if status.is_active]
        self._polls += 1
        if not (active or self.isVisible()):
            self._timer.stop()
        elif self._polls % _POLLS_A_SCAN:
            self._update(active)
        else:
            self._scan()

    def _scan(self) -> None:
        """Notice jobs that another napari or a shell has made, resumed or deleted."""
        known, self.jobs, faults = self.jobs, {}, []
        for folder in job_folders():
            try:
                self.jobs[folder] = known.get(folder) or read_job(folder)
            except PlutoError as error:
                faults.append(f"{folder.name} is not listed: {error}")
        self.faults_label.setText("\n".join(faults[:_LISTED_ROWS]))
        self.statuses = {folder: status for folder, status in self.statuses.items() if folder in self.jobs}
        if known.keys() != self.jobs.keys():
            self._list_jobs()
        self._update([*self.jobs])

    def _list_jobs(self) -> None:
        selected = [item.data(_FOLDER) for item in self.list.selectedItems()]
        with signals_blocked(self.list):
            self.list.clear()
            for folder, job in sorted(self.jobs.items(), key=lambda each: -each[1].created):
                self.list.addItem(item := QListWidgetItem(job.name))
                item.setData(_FOLDER, folder)
                item.setToolTip(_about(job))
                item.setSelected(folder in selected)
        rows = min(len(self.jobs), _LISTED_ROWS)
        self.list.setFixedHeight(rows * self.list.sizeHintForRow(0) + 2 * self.list.frameWidth() if rows else 0)
        self._top.setVisible(bool(self.jobs))

    def _update(self, folders: Sequence[Path]) -> None:
        for folder in folders:
            before, self.statuses[folder] = self.statuses.get(folder), (status := self.jobs[folder].status())
            is_in_sight = self.isVisible() and self.chosen is self.jobs[folder]
            if before and before.is_active and not status.is_active and not is_in_sight:
                self.say(f"{folder.name}: {status.state}. See the Train tab.")
        for item in map(self.list.item, range(self.list.count())):
            status = self.statuses[item.data(_FOLDER)]
            is_worse = status.outcome and status.outcome.is_worse
            item.setText(f"{item.data(_FOLDER).name}: {status.state}{', worse' if is_worse else ''}")
        self._show_chosen()

    def _show_chosen(self) -> None:
        items, job = self.list.selectedItems(), self.chosen
        if not job and self.new.isHidden():
            self.new.refresh()
        self.new.setVisible(job is None)
        self.view.setVisible(job is not None)
        set_blocker(self.new_button, "" if job else "The form below is for a new job.", "Set up another job.")
        if job:
            status = self.statuses[items[0].data(_FOLDER)]
            set_blocker(self.delete_action, "The job is running." if status.is_active else "")
            self.delete_action.setText("Stop this job to delete it" if status.is_active else "Delete this job…")
            if self.view.show_job(job, status):
                self._catching_up.start()

    def _on_start(self) -> None:
        self.say("")
        self._scan()
        self.list.setCurrentRow(0)
        self._timer.start()

    def _train_again(self) -> None:
        if job := self.chosen:
            self.list.clearSelection()
            self.new.fill(job.kind.name, values_of(job.kind, job.settings))

    def _delete(self) -> None:
        question = "Delete this job's log, checkpoints and result? A head that you have used stays among your heads."
        job = self.chosen
        if job and QMessageBox.question(self, "Delete job", question) == QMessageBox.StandardButton.Yes:
            with self.reporting_errors():
                delete_job(job)
            self._scan()


def _about(job: TrainingJob) -> str:
    listed, values = list_settings(job.kind), values_of(job.kind, job.settings)
    lines = [f"Started on {time.strftime('%d %B %Y at %H:%M', time.localtime(job.created))}"]
    lines += [f"{listed[name].label}: {values[name]}" for name in job.kind.up_front if values[name] not in (None, "")]
    return "".join(f"<p>{html.escape(line)}</p>" for line in lines)
