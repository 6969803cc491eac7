"""The viewer's end of the process that keeps the models warm."""

import os
import sys
from pathlib import Path
from typing import Any

from qtpy.QtCore import QCoreApplication, QObject, QProcess, QProcessEnvironment, Signal

from napari_pluto.inference.messages import EmbedRequest, MeasureRequest, Report, Request, SegmentRequest

STAGES = {
    "download": "Downloading the backbone (once)",
    "tissue": "Finding the tissue",
    "waiting": "Waiting for another run on this slide",
    "loading": "Loading the model",
    "started": "Segmenting",
}
"""What the user is told of the reports that several kinds of job send."""


class ModelProcess(QObject):
    """Starts at the first request, and again at the next one if it dies."""

    reported = Signal(object)
    died = Signal()
    busy_changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._job, self._is_busy = 0, False
        self._process = QProcess(self)
        self._process.setProcessChannelMode(QProcess.ProcessChannelMode.ForwardedErrorChannel)
        self._process.readyReadStandardOutput.connect(self._read)
        self._process.finished.connect(self._on_death)
        self._process.errorOccurred.connect(self._on_error)
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(self.stop)

    @property
    def pid(self) -> int:
        """0 while it is not running."""
        return self._process.processId()

    @property
    def latest_job(self) -> int:
        return self._job

    @property
    def is_busy(self) -> bool:
        """Whether a job is running, which another would cancel. Loading a model ahead of time is no job."""
        return self._is_busy

    @property
    def blocker(self) -> str:
        """Why a section that has no job of its own cannot start one."""
        return "The model is busy in another tab. Wait for that job, or cancel it." if self.is_busy else ""

    def submit(self, head: Path, device: str, segment: SegmentRequest | None = None, quality: str = "balanced") -> int:
        """Cancel what is running and start this. Returns the job number that its reports carry."""
        self._ensure_started()
        return self._send(head=head, device=device, segment=segment, quality=quality)

    def warm_up(self, head: Path, device: str, quality: str) -> None:
        """Load a model before the user's click."""
        self.submit(head, device, quality=quality)

    def submit_embedding(self, embed: EmbedRequest, device: str) -> int:
        """As `submit`."""
        self._ensure_started()
        return self._send(device=device, embed=embed)

    def submit_measuring(self, measure: MeasureRequest, device: str = "auto") -> int:
        """As `submit`."""
        self._ensure_started()
        return self._send(device=device, measure=measure)

    def _ensure_started(self) -> None:
        if self._process.state() == QProcess.ProcessState.NotRunning:
            environment = QProcessEnvironment()
            # Threads that spin while they wait would take the viewer's share of the cores.
            for name, value in ({"OMP_WAIT_POLICY": "PASSIVE"} | dict(os.environ)).items():
                environment.insert(name, value)
            self._process.setProcessEnvironment(environment)
            self._process.start(sys.executable, ["-P", "-m", "napari_pluto.inference.worker"])

    def cancel(self) -> None:
        if self._process.state() != QProcess.ProcessState.NotRunning:
            self._send()

    def stop(self) -> None:
        self._process.blockSignals(True)
        self._process.kill()
        self._process.waitForFinished(3000)
        self._process.blockSignals(False)
        self._is_busy = False

    def _send(self, **fields: Any) -> int:
        self._job += 1
        request = Request(job=self._job, **fields)
        self._process.write(request.model_dump_json().encode() + b"\n")
        self._set_busy(any((request.segment, request.embed, request.measure)))
        return request.job

    def _set_busy(self, is_busy: bool) -> None:
        if is_busy != self._is_busy:
            self._is_busy = is_busy
            self.busy_changed.emit()

    def _read(self) -> None:
        while self._process.canReadLine():
            line = bytes(self._process.readLine().data())
            if line.startswith(b"{"):  # Python's start-up hooks may print before the worker owns the channel.
                report = Report.model_validate_json(line)
                if report.job == self._job and report.kind in ("finished", "failed"):
                    self._set_busy(False)
                self.reported.emit(report)

    def _on_error(self, error: QProcess.ProcessError) -> None:
        if error == QProcess.ProcessError.FailedToStart:
            self._on_death()

    def _on_death(self) -> None:
        self._set_busy(False)
        self.died.emit()
