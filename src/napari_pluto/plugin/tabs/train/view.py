"""One job: how far it is, its curves and pictures, how it ended, and what can be done with it."""

from collections.abc import Callable

from qtpy.QtCore import Qt, QUrl, Signal
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QLabel, QLineEdit, QMenu, QPushButton, QWidget

from napari_pluto.log import explain
from napari_pluto.plugin.tabs.train.curves import Curves
from napari_pluto.plugin.tabs.train.log import LogWindow
from napari_pluto.plugin.tabs.train.new_job import COPY_HINT, copy_command
from napari_pluto.plugin.tabs.train.outcome import WARNING_STYLE, OutcomeView
from napari_pluto.plugin.tabs.train.pictures import PictureRow, PictureWindow
from napari_pluto.plugin.widgets import Bar, Note, column_layout, duration, row, set_blocker
from napari_pluto.plugin.widgets.tab import Part
from pluto_training.jobs import process
from pluto_training.jobs.folder import LOG_FILE, Status, TrainingJob
from pluto_training.jobs.heads import adopt_head, name_for_head
from pluto_training.jobs.history import History
from pluto_training.jobs.kind import BACKBONE

_LINES_AT_ONCE = 4000
_MOST_NOTES = 5
_CURVES_PX, _PICTURES_PX = 200, 112


class JobView(Part, QWidget):
    acted = Signal()
    """The job was stopped or resumed."""
    head_chosen = Signal(object, str)

    def __init__(self) -> None:
        super().__init__()
        self.job: TrainingJob | None = None
        self.history: History | None = None
        self._status: Status | None = None
        self._pictures_time = 0.0
        self.state_label, self.alarm_label, self.notes_label = Note(), Note(), Note()
        self.bar, self.outcome, self.views, self.curves = Bar(), OutcomeView(), PictureRow(), Curves(_CURVES_PX)
        self.use_button, self.stop_button = QPushButton("Use this head"), QPushButton("Stop")
        self.resume_button, self.copy_button = QPushButton("Resume"), QPushButton("Copy command")
        self.name_edit, self.report_button = QLineEdit(), QPushButton("Open report")
        self._using = row(QLabel("Name"), self.name_edit, self.use_button, spacing=4)
        self.more_button, self.menu = QPushButton("More"), QMenu(self)
        self.picture_window, self.log_window = PictureWindow(self), LogWindow(self)
        self.pictures_action = self.menu.addAction("Show the pictures large", self._show_pictures)
        self.curves_action = self.menu.addAction("Show the curves")
        self.curves_action.setCheckable(True)
        self.log_action = self.menu.addAction("Show the log", self._show_log)
        self.menu.addAction("Open the run folder", lambda: self._open(""))
        self._lay_out()
        self.stop_button.clicked.connect(lambda: self._act(process.stop))
        self.resume_button.clicked.connect(lambda: self._act(process.launch))
        self.use_button.clicked.connect(lambda: self._act(self._use_head))
        self.name_edit.returnPressed.connect(self.use_button.click)
        self.copy_button.clicked.connect(lambda: self._act(self._copy))
        self.report_button.clicked.connect(self._open_report)
        self.views.clicked.connect(self._show_pictures)
        self.curves_action.toggled.connect(self._place_curves)

    def show_job(self, job: TrainingJob, status: Status) -> bool:
        """Update the view of a job. Returns whether more of its history is waiting to be read."""
        if is_other := (self.job != job or self.history is None):
            self.job, self.history, self._pictures_time = job, History(job.folder), -1.0
            self.picture_window.hide()
            self.log_window.hide()
        assert self.history
        has_news = self.history.read(_LINES_AT_ONCE)
        if has_news or is_other:
            self._show_history(self.history)
        if has_news or is_other or status != self._status:
            self._status = status
            self._show_status(job, status, self.history)
        if self.log_window.isVisible():
            self.log_window.follow(job.folder / LOG_FILE)
        return not self.history.is_caught_up

    def release(self) -> None:
        self.picture_window.hide()
        self.log_window.hide()

    def _lay_out(self) -> None:
        self.bar.setTextVisible(False)
        self.bar.setFixedHeight(8)
        self.alarm_label.setStyleSheet(WARNING_STYLE)
        self.views.setFixedHeight(_PICTURES_PX)
        self.views.setCursor(Qt.CursorShape.PointingHandCursor)
        self.more_button.setMenu(self.menu)
        self.copy_button.setToolTip(COPY_HINT)
        self.use_button.setStyleSheet("font-weight: bold;")
        self.use_button.setToolTip("Keep it among your own, and select it. The one that you had stays in the list.")
        self.name_edit.setToolTip("The name that it gets in your list.")
        actions = self.stop_button, self.resume_button, self.report_button, self.copy_button, self.more_button
        buttons = row(*actions, spacing=4)
        ending = self.alarm_label, self.outcome, self.views, self._using
        column_layout(self, self.state_label, self.bar, *ending, buttons, self.curves, self.notes_label)

    def _show_history(self, history: History) -> None:
        self.curves.plot(history)
        if history.pictures_time != self._pictures_time:
            self._pictures_time = history.pictures_time
            for part in (self.views, self.pictures_action):
                part.setVisible(bool(history.pictures))
            self.views.show_views(next(iter(history.pictures.values()), {}))
            self.views.setToolTip(f"Click to see {'it' if len(history.pictures) == 1 else 'them all'} large.")
            if self.picture_window.isVisible():
                self.picture_window.show_pictures(history.pictures)

    def _show_status(self, job: TrainingJob, status: Status, history: History) -> None:
        self.state_label.setText(_progress(status, history))
        self.alarm_label.setText(status.cause if status.state == "failed" else history.alarm)
        self.notes_label.setText("\n".join(filter(None, history.notes[-_MOST_NOTES:])))
        line = history.latest
        self.bar.setVisible(status.is_active)
        self.bar.setRange(0, 1000 if line and line.total else 0)
        self.bar.setValue(1000 * line.number // line.total if line and line.total else 0)
        self.outcome.show_outcome(status.outcome)
        self._using.setVisible(has_head := bool(status.outcome and status.outcome.made and job.kind.head_kind))
        if status.outcome and has_head:
            self.use_button.setText(f"Use this {_noun(job)}")
            self.name_edit.setText(name_for_head(job, status.outcome))
        self.stop_button.setVisible(status.is_active)
        stopping = "" if status.state == "running" else "The job is stopping."
        set_blocker(self.stop_button, stopping, "Save a checkpoint and stop. Resume carries on from there.")
        self.resume_button.setVisible(status.state in ("stopped", "interrupted", "failed"))
        self.resume_button.setText("Try again" if status.state == "failed" else "Resume")
        self.report_button.setVisible(bool(status.outcome and status.outcome.report))
        self._place_curves()

    def _place_curves(self) -> None:
        """Show the curves until there is an outcome. A laptop's screen has no room for both."""
        has_curves = bool(self.history and (self.history.losses or self.history.scores))
        has_outcome = bool(self._status and self._status.outcome)
        self.curves_action.setVisible(has_curves and has_outcome)
        self.curves.setVisible(has_curves and (self.curves_action.isChecked() or not has_outcome))

    def _act(self, action: Callable[[TrainingJob], object]) -> None:
        assert self.job
        self.say("")
        try:
            action(self.job)
        except Exception as error:
            self.say(explain(error))
        self.acted.emit()

    def _use_head(self, job: TrainingJob) -> None:
        assert self._status
        assert self._status.outcome
        head = adopt_head(job, self._status.outcome, self.name_edit.text())
        self.head_chosen.emit(head, job.kind.head_kind)
        self.say(f"The new {_noun(job)}, {head.stem}, is selected. Your other heads are still in the list.")

    def _copy(self, job: TrainingJob) -> None:
        self.say(copy_command(job.kind, job.settings, job.name))

    def _show_pictures(self) -> None:
        if self.job and self.history:
            self.picture_window.setWindowTitle(f"Pictures of {self.job.name}")
            self.picture_window.show_pictures(self.history.pictures)
            self.picture_window.fit_height()
            self.picture_window.show()
            self.picture_window.raise_()

    def _show_log(self) -> None:
        if self.job:
            self.log_window.setWindowTitle(f"Log of {self.job.name}")
            self.log_window.show()
            self.log_window.raise_()
            self.log_window.follow(self.job.folder / LOG_FILE)

    def _open_report(self) -> None:
        if self._status and self._status.outcome:
            self._open(self._status.outcome.report)

    def _open(self, name: str) -> None:
        if self.job and not QDesktopServices.openUrl(QUrl.fromLocalFile(str(self.job.folder / name))):
            self.say(f"It is at {self.job.folder / name}")


def _noun(job: TrainingJob) -> str:
    return BACKBONE if job.kind.head_kind == BACKBONE else "head"


def _progress(status: Status, history: History) -> str:
    match status.state:
        case "running" if line := history.latest:
            unit = "step " if line.event == "step" else ""
            counted = f", {unit}{line.number:,} of {line.total:,}" if line.total else "…"
            left = history.seconds_left
            return f"{line.text}{counted}{'' if left is None else f': about {duration(left)} left'}"
        case "running":
            return "Starting…"
        case "stopping":
            return "Saving a checkpoint and stopping…"
        case "stopped" | "interrupted":
            where = f" at step {history.step:,} of {history.steps:,}" if history.step else ""
            return f"{status.state.capitalize()}{where}. {status.cause}".strip()
        case "failed":
            return "The job failed."
    return ""
