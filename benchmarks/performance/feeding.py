"""What stays on the CPU beside a GPU: `segment`, with one stored instance map in place of the network and watershed.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/feeding.py [--beside OTHER_CHECKOUT] [--mm2 12]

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
from functools import cache
from pathlib import Path

import numpy as np
import shapely

import napari_pluto as pluto

FIELD_PX = 2112


def store_inputs(folder: Path, mm2: float) -> None:
    from large_slides import build_slide

    from napari_pluto.models.cards import find_head
    from napari_pluto.models.instances.segmenter import load_segmenter

    side = round(1.2 * 4000 * mm2**0.5)
    slide = pluto.open_slide(build_slide(folder / "slide.tif", side, tissue_mm2=mm2))
    pixels = slide.read((side // 2, side // 2, side // 2 + FIELD_PX, side // 2 + FIELD_PX), 0.5)
    np.save(folder / "labels.npy", load_segmenter(find_head("nuclei")).instances(pixels))


def time_jobs(folder: Path, rounds: int) -> dict[str, list[float]]:
    """The least seconds and core-seconds of each kind of job. It runs on whichever checkout is on the path."""
    import torch

    options = {"device": "cpu"}
    has_artefacts = "keeps_artefacts" in inspect.signature(pluto.segment).parameters
    jobs = {"one core": (1, {}), "two cores": (2, {})}
    if has_artefacts:
        options["keeps_artefacts"] = True
        jobs["one core, finding artefacts too"] = 1, {"keeps_artefacts": False}
    # A first, small job loads the model, and with it the class whose network is replaced.
    pluto.segment(folder / "slide.tif", region=shapely.box(0, 0, 99, 99), out=tempfile.mkdtemp(dir=folder), **options)
    module = next(each for name, each in sys.modules.items() if name.endswith(".segmenter") and "pluto" in name)
    labels = np.load(folder / "labels.npy")
    found = cache(lambda height, width, _: module.Instances(labels[: 2 * height, : 2 * width].copy()))
    module.Segmenter._find = lambda _, pixels, *__: found(*pixels.shape)

    cores, times = sorted(os.sched_getaffinity(0)), {name: [] for name in jobs}
    for _ in range(rounds):
        for name, (count, own) in jobs.items():
            os.sched_setaffinity(0, cores[:count])
            torch.set_num_threads(count)
            began = time.perf_counter(), time.process_time()
            pluto.segment(folder / "slide.tif", out=tempfile.mkdtemp(dir=folder), **options | own)
            times[name].append((time.perf_counter() - began[0], time.process_time() - began[1]))
    return {name: np.min(each, axis=0).tolist() for name, each in times.items()}


def report(checkout: Path, folder: Path, mm2: float, rounds: int) -> dict[str, list[float]]:
    paths = os.pathsep.join(str(checkout / each) for each in ("src", "training"))
    command = [sys.executable, __file__, "--inputs", str(folder), "--rounds", str(rounds)]
    times = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths}))
    print(checkout)
    for name, (seconds, core_seconds) in times.items():
        print(f"  {name}: {seconds / mm2:.3f} s/mm², {core_seconds / mm2:.3f} core-seconds/mm²")
    print(f"  two cores give {times['one core'][0] / times['two cores'][0]:.2f}× one")
    return times


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path, help="another checkout, to time in the same run")
    parser.add_argument("--mm2", type=float, default=12)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--inputs", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.inputs:
        sys.exit(print(json.dumps(time_jobs(given.inputs, given.rounds))))
    with tempfile.TemporaryDirectory() as scratch:
        store_inputs(Path(scratch), given.mm2)
        ours = report(Path(__file__).resolve().parents[2], Path(scratch), given.mm2, given.rounds)
        if given.beside:
            theirs = report(given.beside, Path(scratch), given.mm2, given.rounds)
            print(f"On one core, this takes {ours['one core'][1] / theirs['one core'][1]:.2f}× its core-seconds")
