"""Setting up a new job: its kind, its form, the check of its data, and its start."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QApplication, QPushButton, QWidget
from superqt.utils import signals_blocked

from napari_pluto.errors import PlutoError
from napari_pluto.log import explain
from napari_pluto.plugin.tabs.train.form import JobForm, form_label
from napari_pluto.plugin.tabs.train.outcome import WARNING_STYLE
from napari_pluto.plugin.widgets import (
    Note,
    ProgressBar,
    column_layout,
    form_layout,
    narrow_combo,
    row,
    set_blocker,
)
from napari_pluto.plugin.widgets.background import Background
from pluto_training.jobs.check import check_in_process
from pluto_training.jobs.command import shell_line
from pluto_training.jobs.folder import new_job
from pluto_training.jobs.kind import JobKind, JobSettings
from pluto_training.jobs.kinds import job_kinds
from pluto_training.jobs.process import launch

_MOST_WARNINGS = 4
_START_HINT = "The job runs by itself, and goes on if you close napari."
COPY_HINT = "Copy this job as one line for a shell, as on a cluster."


def copy_command(kind: JobKind, settings: JobSettings, run_name: str) -> str:
    """Copy a job's command to the clipboard, and return the message for the user."""
    QApplication.clipboard().setText(shell_line(kind, settings, run_name))
    return "The command is copied. On another machine, put the data where it says, or change its paths."


class NewJob(QWidget):
    started = Signal()

    def __init__(self, device: str, heads_in_use: Callable[[], Sequence[Path]]) -> None:
        super().__init__()
        self._device, self._heads_in_use = device, heads_in_use
        self._forms: dict[str, JobForm] = {}
        self._checked: JobSettings | None = None
        self.kinds, self.note, self.progress = narrow_combo(), Note(), ProgressBar()
        self.start_button, self.copy_button = QPushButton("Start training"), QPushButton("Copy command")
        self.anyway_button = QPushButton("Start anyway")
        self.start_button.setToolTip(_START_HINT)
        self.copy_button.setToolTip(COPY_HINT)
        self.checking = Background(self, self.progress, is_quiet=True)
        form_layout(top := QWidget(), (form_label("Train"), self.kinds))
        column_layout(self, top, row(self.start_button, self.copy_button), self.progress, self.note, self.anyway_button)
        self._say("")
        self.kinds.currentIndexChanged.connect(self._show_form)
        self.start_button.clicked.connect(self._check)
        self.copy_button.clicked.connect(self._copy)
        self.anyway_button.clicked.connect(self._start_anyway)
        self.checking.finished.connect(self._on_checked)
        self.checking.failed.connect(self._refuse)
        self.checking.busy_changed.connect(self._lock_while_checking)

    @property
    def form(self) -> JobForm:
        """Kinds and forms are loaded when they are first wanted, which keeps the panel quick to open."""
        if not self.kinds.count():
            with signals_blocked(self.kinds):
                for kind in job_kinds().values():
                    self.kinds.addItem(kind.title, kind.name)
        if (name := self.kinds.currentData()) not in self._forms:
            self._forms[name] = JobForm(job_kinds()[name], self._device)
            self.layout().insertWidget(1, self._forms[name])
            self.layout().addWidget(self._forms[name].folded)
        return self._forms[name]

    def use_device(self, name: str) -> None:
        self._device = name
        for form in self._forms.values():
            form.fill({"device": name})

    def refresh(self) -> None:
        self.form.refresh(self._heads_in_use())

    def fill(self, kind: str, values: Mapping[str, Any]) -> None:
        """Show the form for a kind of job, with these values. An unknown kind keeps the form that is shown."""
        self.checking.cancel()
        if kind != self.form.kind.name and kind in job_kinds():
            self.kinds.setCurrentIndex(self.kinds.findData(kind))
        self.form.fill(values)
        self._show_form()

    def _show_form(self) -> None:
        self.refresh()
        for form in self._forms.values():
            for part in (form, form.folded):
                part.setVisible(form is self.form)
        self._say("")

    def _settings(self) -> JobSettings | None:
        try:
            return self.form.settings()
        except PlutoError as error:
            self._warn(str(error))
            return None

    def _check(self) -> None:
        if settings := self._settings():
            kind, self._checked = self.form.kind, settings
            self._say("")
            self.checking.start(partial(check_in_process, kind, settings), "Checking the data")

    def _lock_while_checking(self) -> None:
        reason = "Wait while the data is checked, or cancel." if self.checking.is_running else ""
        for widget in (self.kinds, self.form, self.form.folded):
            set_blocker(widget, reason)
        set_blocker(self.start_button, reason, _START_HINT)

    def _on_checked(self, warnings: list[str]) -> None:
        if warnings:
            unshown = len(warnings) - _MOST_WARNINGS
            more = [f"The job's log will have {unshown} more."] if unshown > 0 else []
            self._warn("\n".join(warnings[:_MOST_WARNINGS] + more))
            self.anyway_button.show()
        else:
            self._start()

    def _refuse(self, cause: str) -> None:
        self._lock_while_checking()  # A disabled field cannot take the focus.
        self._warn(cause)
        self.form.reveal_named_in(cause)

    def _start_anyway(self) -> None:
        if self._settings() == self._checked:
            self._start()
        else:
            self._check()

    def _start(self) -> None:
        assert self._checked
        self._say("")
        try:
            launch(new_job(self.form.kind, self._checked))
        except Exception as error:
            self._warn(f"The job could not be started ({explain(error)}).")
        else:
            self.started.emit()

    def _copy(self) -> None:
        if settings := self._settings():
            self._say(copy_command(self.form.kind, settings, f"{self.form.kind.name}-run"))

    def _say(self, text: str) -> None:
        self.note.setText(text)
        self.note.setStyleSheet("")
        self.anyway_button.hide()

    def _warn(self, text: str) -> None:
        self._say(text)
        self.note.setStyleSheet(WARNING_STYLE)
