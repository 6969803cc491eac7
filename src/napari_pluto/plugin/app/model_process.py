"""The viewer's end of the process that keeps the models warm."""

import os
import sys
from typing import Any

from qtpy.QtCore import QCoreApplication, QObject, QProcess, QProcessEnvironment, Signal

from napari_pluto.analysis.contract import Analysis
from napari_pluto.project.store import SlideStore
from napari_pluto.runner.messages import ChosenCases, Reply, Request


class ModelProcess(QObject):
    """The process starts at the first request. If it dies, the next request starts it again."""

    replied = Signal(object)
    died = Signal()

    arguments: tuple[str, ...] = ("-P", "-m", "napari_pluto.runner.model_process")
    """The arguments that Python is started with."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._job, self._is_working = 0, False
        self._process = QProcess(self)
        self._process.setProcessChannelMode(QProcess.ProcessChannelMode.ForwardedErrorChannel)
        self._process.readyReadStandardOutput.connect(self._read)
        self._process.finished.connect(self._on_death)
        self._process.errorOccurred.connect(self._on_error)
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(self.stop)

    @property
    def pid(self) -> int:
        """The process's id, or 0 while it is not running."""
        return self._process.processId()

    def submit(self, analysis: Analysis[Any], target: SlideStore | ChosenCases | None = None) -> int:
        """Replace the running job, and return the new one's number. With no target, only load the model."""
        self._ensure_started()
        self._send(Request.of(self._job + 1, analysis, target))
        return self._job

    def _ensure_started(self) -> None:
        if self._process.state() == QProcess.ProcessState.NotRunning:
            environment = QProcessEnvironment()
            # Threads that spin while they wait would take the viewer's share of the cores.
            for name, value in ({"OMP_WAIT_POLICY": "PASSIVE"} | dict(os.environ)).items():
                environment.insert(name, value)
            self._process.setProcessEnvironment(environment)
            self._process.start(sys.executable, list(self.arguments))

    def cancel(self) -> None:
        if self._is_working:
            self._send(Request(job=self._job + 1))

    def stop(self) -> None:
        self._process.blockSignals(True)
        self._process.kill()
        self._process.waitForFinished(3000)
        self._process.blockSignals(False)
        self._is_working = False

    def _send(self, request: Request) -> None:
        self._job, self._is_working = request.job, bool(request.analysis)
        self._process.write(request.model_dump_json().encode() + b"\n")

    def _read(self) -> None:
        while self._process.canReadLine():
            line = bytes(self._process.readLine().data())
            if line.startswith(b"{"):  # Python's start-up hooks may print before the model process owns the channel.
                reply = Reply.model_validate_json(line)
                if reply.job == self._job and reply.kind in ("finished", "failed"):
                    self._is_working = False
                self.replied.emit(reply)

    def _on_error(self, error: QProcess.ProcessError) -> None:
        if error == QProcess.ProcessError.FailedToStart:
            self._on_death()

    def _on_death(self) -> None:
        self._is_working = False
        self.died.emit()
