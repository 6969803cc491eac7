"""An analysis that needs no model. A slide's name says how it behaves."""

import os
import signal
import sys
import time
from pathlib import Path
from typing import ClassVar

from napari_pluto import Box
from napari_pluto.analysis.contract import Analysis
from napari_pluto.errors import ModelError


class LightAnalysis(Analysis[dict]):
    name: ClassVar[str] = "light"

    out: Path

    @property
    def columns(self):
        return "red", "threads"

    def check(self, slide):
        slide.require_mpp()

    def prepare(self):
        with (self.out / "prepared").open("a") as file:
            file.write("once")

    def run(self, store, progress):
        stem = store.entry.stem
        if stem == "deadly":
            os.kill(os.getpid(), signal.SIGKILL)
        if stem == "faulty":
            raise MemoryError
        if stem == "buggy":
            return {}["name"]
        if stem == "fatal":
            raise ModelError("The head is unfit.")
        if stem == "odd":
            progress.warn("It looks odd.")
        while stem == "endless":
            progress.stage("Waiting", 1, 2)
            (self.out / "running").touch()
            time.sleep(0.05)
        red = int(store.slide.read(Box(0, 0, 1, 1), store.mpp)[0, 0, 0])
        return {"red": red, "threads": int(os.environ.get("OMP_NUM_THREADS", 0))}

    def summary(self, result):
        return result


def command(out, *slides, workers=None, scheduler=None):
    """As a command would run it. Gives the exit code."""
    import typer

    from napari_pluto.cli.cohort import run_cohort

    try:
        run_cohort(LightAnalysis(out=out, device="cpu"), slides, out, mpp=None, workers=workers, scheduler=scheduler)
    except typer.Exit as stop:
        return stop.exit_code


if __name__ == "__main__":
    from light_task import command  # Under the name by which the workers know it.
    from napari_pluto.runner import cluster

    cluster.environments_here = lambda wanted, device: [{}] * wanted  # Spares starting torch to look for GPUs.
    out, slide, where = sys.argv[1:]
    sys.exit(command(Path(out), Path(slide), **({"workers": int(where)} if where.isdigit() else {"scheduler": where})))
