"""What stays on the CPU beside a GPU: `segment`, with one stored instance map in place of the network and watershed.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/feeding.py [--beside OTHER_CHECKOUT] [--mm2 9] [--rounds 2]

It needs Linux, to keep a process to some of the cores.
"""

import argparse
import inspect
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sized
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np
import shapely

import napari_pluto as pluto

FIELD_PX = 2112
ONE, TWO, ARTEFACTS, OTHER = "One core", "Two cores", "One core, finding artefacts too", "The other checkout, one core"


def store_inputs(folder: Path, mm2: float) -> None:
    from large_slides import build_slide

    from napari_pluto.models.cards import find_head
    from napari_pluto.models.instances.segmenter import load_segmenter

    side = round(1.2 * 4000 * mm2**0.5)
    slide = pluto.open_slide(build_slide(folder / "slide.tif", side, tissue_mm2=mm2))
    pixels = slide.read((side // 2, side // 2, side // 2 + FIELD_PX, side // 2 + FIELD_PX), 0.5)
    np.save(folder / "labels.npy", load_segmenter(find_head("nuclei")).instances(pixels))


def serve(folder: Path) -> None:
    """Time each job that is named on standard input, with whichever checkout is on the path."""
    import torch

    def segment(job: str, **options: object) -> Sized:
        if "keeps_artefacts" in inspect.signature(pluto.segment).parameters:
            options["keeps_artefacts"] = job != ARTEFACTS
        return pluto.segment(folder / "slide.tif", out=tempfile.mkdtemp(dir=folder), device="cpu", **options)

    # A first, small job loads the model, and with it the class whose network is replaced.
    segment(ONE, region=shapely.box(0, 0, 99, 99))
    module = next(each for name, each in sys.modules.items() if name.endswith(".segmenter") and "pluto" in name)
    labels = np.load(folder / "labels.npy")
    found = cache(lambda height, width, _: module.Instances(labels[: 2 * height, : 2 * width].copy()))
    module.Segmenter._find = lambda _, pixels, *__: found(*pixels.shape)

    cores = sorted(os.sched_getaffinity(0))
    for job in map(str.strip, sys.stdin):
        count = 2 if job == TWO else 1
        os.sched_setaffinity(0, cores[:count])
        torch.set_num_threads(count)
        began = time.perf_counter(), time.process_time()
        nuclei = segment(job)
        print(json.dumps([time.perf_counter() - began[0], time.process_time() - began[1], len(nuclei)]), flush=True)


def start_server(checkout: Path, folder: Path) -> subprocess.Popen:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(checkout / each) for each in ("src", "training"))}
    command = [sys.executable, __file__, "--serve", str(folder)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)


def main(beside: Path | None, mm2: float, rounds: int) -> None:
    """The jobs take turns, since a machine's speed drifts."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
        store_inputs(folder := Path(scratch), mm2)
        ours = running.enter_context(start_server(Path(__file__).resolve().parents[2], folder))
        servers = {TWO: ours, ONE: ours}
        if beside:
            servers[OTHER] = running.enter_context(start_server(beside, folder))
        answers = {job: [] for job in (*servers, ARTEFACTS)}
        for job, server in [(ARTEFACTS, ours), *[*servers.items()] * rounds]:
            print(job, file=server.stdin, flush=True)
            answers[job].append(json.loads(server.stdout.readline()))
    best = {job: np.min(each, axis=0) for job, each in answers.items()}
    for job, (seconds, core_seconds, nuclei) in best.items():
        print(f"{job}: {seconds / mm2:.3f} s/mm², {core_seconds / mm2:.3f} core-seconds/mm², {nuclei:,.0f} nuclei")
    print(f"Two cores give {best[ONE][0] / best[TWO][0]:.2f}× one")
    if beside:
        print(f"This takes {best[ONE][1] / best[OTHER][1]:.2f}× the other checkout's core-seconds")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path, help="another checkout, to time in the same run")
    parser.add_argument("--mm2", type=float, default=9)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        serve(given.serve)
    else:
        main(given.beside, given.mm2, given.rounds)
