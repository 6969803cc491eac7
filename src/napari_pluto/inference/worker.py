"""The viewer's model process: requests on standard input, reports on standard output.

torch cannot live in the viewer: importing timm crashes a process that draws through Mesa, and even in a thread
the network stalls the interface.
"""

import os
import sys
import threading
import traceback
from concurrent.futures import CancelledError
from functools import partial
from queue import SimpleQueue
from typing import Any, TextIO

from napari_pluto.errors import PlutoError, one_line
from napari_pluto.inference.messages import Report, Request
from napari_pluto.inference.worker_jobs import Channel, serve_embedding, serve_measuring, serve_segmentation


class _Worker:
    def __init__(self, reports: TextIO) -> None:
        self._reports = reports
        self._requests: SimpleQueue[Request] = SimpleQueue()
        self._latest_job = 0

    def listen(self) -> None:
        for line in sys.stdin.buffer:
            request = Request.model_validate_json(line)
            self._latest_job = request.job
            self._requests.put(request)
        # The viewer is gone. Every write is a rename, so stopping dead loses nothing.
        os._exit(0)

    def serve(self) -> None:
        while True:
            request = self._requests.get()
            if request.job != self._latest_job:
                continue
            try:
                self._report(kind="finished", job=request.job, text=self._run(request))
            except CancelledError:
                self._report(kind="finished", job=request.job)
            except Exception as error:  # The next job may well succeed.
                if not isinstance(error, PlutoError | OSError):
                    traceback.print_exc()
                self._report(kind="failed", job=request.job, text=one_line(error))

    def _run(self, request: Request) -> str:
        def check() -> None:
            if request.job != self._latest_job:
                raise CancelledError

        channel = Channel(partial(self._report, job=request.job), check, self._on_download)
        if request.embed is not None:
            return serve_embedding(request.embed, request.device, channel)
        if request.measure is not None:
            return serve_measuring(request.measure, request.device, channel)
        return serve_segmentation(request, channel)

    def _on_download(self, done: int, total: int) -> None:
        self._report(kind="download", job=self._latest_job, done=done, total=total)

    def _report(self, **fields: Any) -> None:
        print(Report(**fields).model_dump_json(), file=self._reports, flush=True)


def main() -> None:
    # Whatever a library prints must not reach the channel.
    reports = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    if sys.platform == "win32":
        # There, loading torch's libraries hangs while another thread waits on standard input.
        import napari_pluto.models.encoder
        import napari_pluto.models.segmenter  # noqa: F401
    else:
        os.nice(10)  # The viewer comes first.
    worker = _Worker(reports)
    threading.Thread(target=worker.listen, daemon=True).start()
    worker.serve()


if __name__ == "__main__":
    main()
