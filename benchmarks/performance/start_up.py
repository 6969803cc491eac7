"""`segment` on one picture of 512 px, from the command's start to its exit, beside `import torch`.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/start_up.py [ROUNDS]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image


def seconds(*arguments: str) -> tuple[float, float]:
    """On the clock, and of the CPU."""
    began = os.times()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    ended = os.times()
    return ended.elapsed - began.elapsed, sum(ended[2:4]) - sum(began[2:4])


def main(rounds: int) -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package is compiled.
    with tempfile.TemporaryDirectory() as folder:
        picture = f"{folder}/picture.png"
        Image.open(Path(os.environ["PLUTO_DATA"]) / "regions/bcss/images/1019.jpg").crop((0, 0, 512, 512)).save(picture)
        command = "-m", "napari_pluto", "segment", picture, "--mpp", "0.25", "--out"
        times = [(seconds("-c", "import torch"), seconds(*command, f"{folder}/{each}")) for each in range(rounds)]
    for name, torch, ours in zip(("Seconds", "Core-seconds"), *np.min(times, axis=0), strict=True):
        print(f"{name}: {ours:.2f} for the picture, {torch:.2f} for torch, {ours / torch:.2f}×")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4)
