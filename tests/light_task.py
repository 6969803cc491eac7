"""A cohort task that needs no model. A slide's name says how it behaves."""

import os
import signal
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

from napari_pluto import Box
from napari_pluto.errors import ModelError


@dataclass(frozen=True)
class LightTask:
    out: Path

    columns = ("red", "threads")

    @property
    def root(self):
        return self.out / "pluto-results"

    def check(self, slide):
        slide.require_mpp()

    def recall(self, slide, stem):
        return None

    def prepare(self):
        with (self.out / "prepared").open("a") as file:
            file.write("once")

    def run(self, slide, stem, on_progress):
        if stem == "deadly":
            os.kill(os.getpid(), signal.SIGKILL)
        if stem == "faulty":
            raise MemoryError
        if stem == "fatal":
            raise ModelError("The head is unfit.")
        if stem == "odd":
            warnings.warn("It looks odd.", stacklevel=1)
        while stem == "endless":
            on_progress(1, 2)
            (self.out / "running").touch()
            time.sleep(0.05)
        red = int(slide.read(Box(0, 0, 1, 1), slide.mpp)[0, 0, 0])
        return {"red": red, "threads": int(os.environ.get("OMP_NUM_THREADS", 0))}


def command(out, *slides, workers=None, scheduler=None):
    """As a command would run it. Gives the exit code."""
    import typer

    from napari_pluto.cli.cohort import run_cohort

    try:
        run_cohort(LightTask(out), slides, out, mpp=None, device="cpu", workers=workers, scheduler=scheduler)
    except typer.Exit as stop:
        return stop.exit_code


if __name__ == "__main__":
    from light_task import command  # Under the name by which the workers know it.
    from napari_pluto.inference import cluster

    cluster.environments_here = lambda wanted, device: [{}] * wanted  # Spares starting torch to look for GPUs.
    out, slide, where = sys.argv[1:]
    sys.exit(command(Path(out), Path(slide), **({"workers": int(where)} if where.isdigit() else {"scheduler": where})))
