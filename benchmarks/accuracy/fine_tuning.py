"""What fine-tuning with default settings gains on organs that the nuclei head has not learnt from.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/fine_tuning.py [HEAD]

It is tuned on five NuInsSeg images of each of its three validation organs, and scored on five others of each.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

NUINSSEG, MPP = Path(os.environ["PLUTO_DATA"]) / "nuclei" / "nuinsseg" / "train", 0.22
ORGANS, IMAGES = ("human_kidney", "human_pylorus", "human_lung"), 5


def pluto(*arguments: object) -> str:
    command = [sys.executable, "-m", "napari_pluto", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def every_other(first: int, folder: Path) -> Path:
    for part in ("images", "instances"):
        (folder / part).mkdir(parents=True)
        for organ in ORGANS:
            for path in sorted((NUINSSEG / part).glob(f"{organ}_*"))[first::2][:IMAGES]:
                shutil.copy(path, folder / part)
    return folder


def main(head: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        taught, others = every_other(0, Path(scratch, "taught")), every_other(1, Path(scratch, "others"))
        tuned = Path(scratch, "tuned.safetensors")
        print(pluto("train", "nuclei", taught, "--mpp", MPP, "--start-from", head, "--out", tuned))
        print(f"Fine-tuning took {os.times().children_user + os.times().children_system:.0f} s of CPU time.")
        before, after = (json.loads(pluto("evaluate", each, others, "--mpp", MPP, "--json")) for each in (head, tuned))
    for name in ("pq", "aji", "dice", "f1"):
        print(f"{name}: {before[name]:.3f} to {after[name]:.3f} ({after[name] - before[name]:+.3f})")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "nuclei")
