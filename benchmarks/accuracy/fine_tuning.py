"""What fine-tuning with default settings gains on a laboratory that the head has never seen, and how long it takes.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/fine_tuning.py FOLDER

A head is trained without CoNSeP (once: FOLDER keeps it), tuned on five CoNSeP training images, and both are scored on
CoNSeP's test split.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pluto_training.common.recipe_files import RECIPES_DIR

DATA = Path(os.environ["PLUTO_DATA"])
CONSEP, MPP = DATA / "nuclei" / "consep", 0.25
IMAGES = [f"train_{number}" for number in (1, 6, 11, 16, 21)]
"""Evenly spaced, since neighbouring images show the same kind of tissue."""


def pluto(*arguments: object) -> str:
    command = [sys.executable, "-m", "napari_pluto", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def main(folder: Path) -> None:
    base = folder / "without-consep.safetensors"
    if not base.exists():
        pluto("train", "nuclei", DATA, "--recipe", RECIPES_DIR / "nuclei-without-consep.toml", "--out", base)
    with tempfile.TemporaryDirectory() as scratch:
        five, tuned = Path(scratch, "five"), Path(scratch, "tuned.safetensors")
        for path in (CONSEP / "train").glob("*/*"):
            if path.stem in IMAGES and path.parent.name in ("images", "instances"):
                (five / path.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, five / path.parent.name / path.name)
        started, used = time.perf_counter(), cpu_seconds()
        print(pluto("train", "nuclei", five, "--mpp", MPP, "--start-from", base, "--out", tuned))
        print(f"Fine-tuning took {time.perf_counter() - started:.0f} s, and {cpu_seconds() - used:.0f} s of CPU time.")
        before, after = (
            json.loads(pluto("evaluate", head, CONSEP / "test", "--mpp", MPP, "--json")) for head in (base, tuned)
        )
    for name in ("pq", "aji", "dice", "f1"):
        print(f"CoNSeP test {name}: {before[name]:.3f} to {after[name]:.3f} ({after[name] - before[name]:+.3f})")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
