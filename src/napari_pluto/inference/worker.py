"""The viewer's model process: requests on standard input, reports on standard output.

torch cannot live in the viewer: importing timm crashes a process that draws through Mesa, and even in a thread
the network stalls the interface.
"""

import os
import sys
import threading
import traceback
from concurrent.futures import CancelledError
from contextlib import closing
from functools import partial
from queue import SimpleQueue
from typing import Any, TextIO

import numpy as np
import shapely

from napari_pluto.errors import PlutoError, one_line
from napari_pluto.inference.jobs import grid_for, plan_job, sole_writer
from napari_pluto.inference.messages import Report, Request
from napari_pluto.inference.segment import first_glimpse, run_job, segment_tile, warm_segmenter
from napari_pluto.models.quality import find_quality
from napari_pluto.slide.opening import array_slide, open_slide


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
        """Returns a warning, if there is one."""
        if request.head is None:
            return ""
        quality = find_quality(request.quality)
        segmenter = warm_segmenter(request.head, request.device, self._on_download, quality)
        if (wanted := request.segment) is None:
            # First calls are slow, so make them before the user's click.
            noise = np.random.default_rng(0).integers(0, 255, (288, 288, 3), np.uint8)
            slide = array_slide(noise, segmenter.card.mpp, "noise")
            segment_tile(slide, grid_for(slide, segmenter.card), (0, 0), segmenter)
            return ""

        def check() -> None:
            if request.job != self._latest_job:
                raise CancelledError

        def tell(kind: str, done: int = 0, total: int = 0) -> None:
            check()
            self._report(kind=kind, job=request.job, done=done, total=total)

        job = plan_job(
            open_slide(wanted.slide, wanted.mpp),
            request.head,
            wanted.root,
            shapely.from_wkb(wanted.region_wkb),
            view=shapely.from_wkb(wanted.view_wkb),
            start=wanted.start,
            quality=quality,
            on_tissue_progress=partial(tell, "tissue"),
        )
        if job.has_no_tissue:
            return "No tissue was found. Paint some in, or segment the current view or a drawn region."
        with sole_writer(job, partial(tell, "waiting")) as job, closing(run_job(job, segmenter, check)) as parts:
            total = len(job.tiles)
            self._report(kind="started", job=request.job, total=total, text=str(job.store.folder))
            if wanted.start and (glimpse := first_glimpse(job, segmenter, wanted.start)):
                job.store.write(job.tiles[0], glimpse)
                self._report(kind="tile", job=request.job, total=total, tile=job.tiles[0])
            for done, (tile, part) in enumerate(parts, start=1):
                job.store.write(tile, part)
                self._report(kind="tile", job=request.job, done=done, total=total, tile=tile)
        return ""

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
        import napari_pluto.models.segmenter  # noqa: F401
    else:
        os.nice(10)  # The viewer comes first.
    worker = _Worker(reports)
    threading.Thread(target=worker.listen, daemon=True).start()
    worker.serve()


if __name__ == "__main__":
    main()
