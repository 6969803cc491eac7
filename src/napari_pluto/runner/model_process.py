"""The viewer's model process: requests on standard input, reports on standard output.

torch cannot live in the viewer: importing timm crashes a process that draws through Mesa, and even in a thread
the network stalls the interface.
"""

import os
import sys
import threading
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO, TextIO

from napari_pluto.analysis.contract import Analysis, run_analysis
from napari_pluto.locations import path_of_uri
from napari_pluto.log import explain
from napari_pluto.models.runtime.start_up import own_the_process, prepare_for_models
from napari_pluto.progress import DOWNLOADING, Progress
from napari_pluto.project.project import Project
from napari_pluto.runner.cohort import Cohort
from napari_pluto.runner.events import Advance, Checked, Event, Notice, Outcome, Stopped
from napari_pluto.runner.messages import DeviceReport, Reply, Request
from napari_pluto.runner.summary import write_summary
from napari_pluto.slide.opening import open_slide
from napari_pluto.wording import set_interface, valid_unicode


class _Server:
    def __init__(self, reports: TextIO) -> None:
        self._reports, self._printing = reports, threading.Lock()
        self._requests: SimpleQueue[Request] = SimpleQueue()
        self.latest_job = 0

    def listen(self, requests: BinaryIO) -> None:
        for line in requests:
            request = Request.model_validate_json(line)
            self.latest_job = request.job
            self._requests.put(request)
        # The viewer is gone. Every write is a rename, so stopping dead loses nothing.
        os._exit(0)

    def serve(self) -> None:
        while True:
            request = self._requests.get()
            if request.job != self.latest_job:
                continue
            try:
                self.report(kind="finished", job=request.job, summary=self._run(request))
            except (CancelledError, Stopped):
                self.report(kind="finished", job=request.job)
            except Exception as error:  # The next job may well succeed.
                self.report(kind="failed", job=request.job, text=explain(error))

    def report(self, **fields: Any) -> None:
        if "text" in fields:
            fields["text"] = valid_unicode(fields["text"])
        with self._printing:
            print(Reply(**fields).model_dump_json(), file=self._reports, flush=True)

    def _run(self, request: Request) -> dict[str, int | float | str]:
        if not request.analysis:
            return {}
        analysis = request.load_analysis()
        try:
            if not request.project:
                analysis.warm_up()
                return {}
            if request.cases is not None:
                self._run_cohort(request, analysis)
                return {}
            slide = open_slide(path_of_uri(request.slide), request.mpp)
            # The viewer has told the user whatever there was to say about the slide's entering the project.
            store = Project.open(path_of_uri(request.project)).store(slide, _Reporting(self, request.job, None))
            return dict(analysis.answer(run_analysis(analysis, store, _Reporting(self, request.job, store.folder))))
        finally:
            if "napari_pluto.models.runtime.fallback" in sys.modules:  # A job that needed no model loads no torch.
                self.report(kind="device", job=request.job, device=_device_report(analysis.device))

    def _run_cohort(self, request: Request, analysis: Analysis[Any]) -> None:
        """The very run that a command with no slides makes."""
        report, progress = partial(self.report, job=request.job), _Reporting(self, request.job, None)

        def check() -> None:
            if request.job != self.latest_job:
                raise Stopped

        def tell(event: Event) -> None:
            match event:
                case Advance(case, title, done, total):
                    report(kind="stage", slide=case.path.as_uri(), text=title, done=done, total=total)
                case Checked(done, total):
                    report(kind="stage", text="Checking the slides", done=done, total=total)
                case Outcome(case, status):
                    report(kind="case", slide=case.path.as_uri(), status=status, text=event.cause)
                case Notice(text, None):
                    report(kind="warning", text=text)

        project = Project.open(path_of_uri(request.project))
        write_summary(project, Cohort(analysis, project, tell, chosen=request.cases, check=check).run(None), progress)


def _device_report(chosen: str) -> DeviceReport:
    from napari_pluto.models.runtime.diagnosis import diagnose

    found = diagnose(chosen)
    text = found.error or f"{found.placement} is in use. {found.why}"
    is_gpu = not found.error and found.placement.device.type != "cpu"
    cure = f" The cure: {found.cure}" if found.cure else ""
    return DeviceReport(chosen=chosen, is_gpu=is_gpu, text=text + cure, gpus=found.gpus)


@dataclass(frozen=True)
class _Reporting(Progress):
    server: _Server
    job: int
    slide_folder: Path | None

    def stage(self, title: str, done: int = 0, total: int = 0) -> None:
        if title == DOWNLOADING:  # The next job needs the backbone too, so a download goes on, and reports to that.
            return self.server.report(kind="stage", job=self.server.latest_job, text=title, done=done, total=total)
        self.check()
        self.server.report(kind="stage", job=self.job, text=title, done=done, total=total)

    def check(self) -> None:
        if self.job != self.server.latest_job:
            raise CancelledError

    def warn(self, text: str) -> None:
        if self.slide_folder:
            self.server.report(kind="warning", job=self.job, text=text)

    def stored(self, folder: Path, tile: tuple[int, int] | None = None) -> None:
        if self.slide_folder:
            self.server.report(kind="stored", job=self.job, folder=folder.relative_to(self.slide_folder), tile=tile)


def take_standard_input() -> BinaryIO:
    """Keep the requests from child processes. On Windows, one that inherits a pipe which is being read hangs."""
    requests = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())
    return requests


def main() -> None:
    # Whatever a library prints must not reach the channel.
    reports = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    own_the_process()
    if sys.platform == "win32":
        # There, loading torch's libraries hangs while another thread waits on standard input.
        prepare_for_models()
        import napari_pluto.models.backbone.encoder.encoder
        import napari_pluto.models.instances.segmenter
        import napari_pluto.models.maps.mapper  # noqa: F401
    else:
        os.nice(10)  # The viewer comes first.
    set_interface("viewer")
    server = _Server(reports)
    threading.Thread(target=server.listen, args=(take_standard_input(),), daemon=True).start()
    server.serve()


if __name__ == "__main__":
    main()
