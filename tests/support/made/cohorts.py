"""Slides for cohorts that need no model, and the summary of their run."""

import csv
from pathlib import Path

import numpy as np

from made import write_pyramid


def plain(name, red=0):
    Path(name).parent.mkdir(exist_ok=True)
    return write_pyramid(Path(name), np.full((16, 16, 3), red, np.uint8), factors=())


def summary(path="o/summary.csv"):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def statuses():
    return [(row["slide_name"], row["status"]) for row in summary()]
