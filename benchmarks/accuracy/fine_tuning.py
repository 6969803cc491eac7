"""What fine-tuning with default settings gains on organs and patients that the nuclei head has not learnt from.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/fine_tuning.py [validation|organs|patients] [--head HEAD]

It is tuned on every other image of each organ or patient, up to five, and scored on as many of the others.
`validation` chose the defaults. `organs` and `patients` are from the test splits of NuInsSeg and TNBC.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SETS = {
    "validation": ("nuinsseg/train", 0.22, ("human_kidney", "human_pylorus", "human_lung")),
    "organs": ("nuinsseg/test", 0.22, ("human_bladder", "human_jejunum", "human_melanoma")),
    "patients": ("tnbc/test", 0.25, ("09", "10", "11")),
}
IMAGES = 5


def pluto(*arguments: object) -> str:
    command = [sys.executable, "-m", "napari_pluto", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def every_other(source: Path, groups: tuple[str, ...], first: int, folder: Path) -> Path:
    for part in ("images", "instances"):
        (folder / part).mkdir(parents=True)
        for group in groups:
            for path in sorted((source / part).glob(f"{group}_*"))[first::2][:IMAGES]:
                shutil.copy(path, folder / part)
    return folder


def main(head: str, split: str, mpp: float, groups: tuple[str, ...]) -> None:
    source = Path(os.environ["PLUTO_DATA"], "nuclei", split)
    with tempfile.TemporaryDirectory() as scratch:
        taught, others = (every_other(source, groups, first, Path(scratch, str(first))) for first in (0, 1))
        tuned = Path(scratch, "tuned.safetensors")
        print(pluto("train", "nuclei", taught, "--mpp", mpp, "--start-from", head, "--out", tuned))
        print(f"Fine-tuning took {os.times().children_user + os.times().children_system:.0f} s of CPU time.")
        before, after = (json.loads(pluto("evaluate", each, others, "--mpp", mpp, "--json")) for each in (head, tuned))
    for name in ("pq", "aji", "dice", "f1"):
        print(f"{name}: {before[name]:.3f} to {after[name]:.3f} ({after[name] - before[name]:+.3f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", choices=SETS, default="validation")
    parser.add_argument("--head", default="nuclei")
    arguments = parser.parse_args()
    main(arguments.head, *SETS[arguments.set])
