"""Camelyon17-WILDS (Bandi et al., 2019; Koh et al., 2021): `metadata.csv` beside `patches/`, split by hospital."""

import os
from functools import cache
from pathlib import Path

import numpy as np

from napari_pluto.errors import PlutoError
from napari_pluto.tables import Row, read_table
from pluto_training.paper.benchmark import BenchmarkResult, BenchmarkRun
from pluto_training.paper.downloads import find_one
from pluto_training.paper.linear import TRAINING, LinearRecipe, Tiles, run_linear

CLASSES = ("normal", "tumour")
TEST, VALIDATION, IN_DOMAIN = "test, out of domain", "validation, out of domain", "validation, in domain"
_HELD_OUT_CENTRES = {2: TEST, 1: VALIDATION}
"""As in WILDS, these hospitals are held out whole, whatever their rows give as the split."""
_LARGEST = {"patient": 999, "node": 9, "x_coord": 10**7, "y_coord": 10**7, "tumor": 1, "center": 4, "split": 1}


def run_camelyon(run: BenchmarkRun) -> BenchmarkResult:
    recipe = run.read_recipe(LinearRecipe)
    parts = read_camelyon(find_one(run.download, "metadata.csv", recipe.expected))
    return run_linear(run, recipe, CLASSES, parts, VALIDATION)


def read_camelyon(metadata: Path) -> dict[str, Tiles]:
    """The listed patches whose files exist, by split."""
    rows = read_table(metadata, tuple(_LARGEST))
    patches = metadata.parent / "patches"
    if not patches.is_dir():
        raise PlutoError(f"{metadata} has no folder patches beside it. Unpack the whole download.")

    @cache
    def listing(slide: str) -> tuple[Path, set[str]]:
        folder = patches / slide
        return folder, set(os.listdir(folder) if folder.is_dir() else ())  # noqa: PTH208 - Far lighter than paths.

    parts: dict[str, dict[Path, int]] = {name: {} for name in (TEST, VALIDATION, IN_DOMAIN, TRAINING)}
    while rows:  # Rows are popped, to free their memory as the paths are made.
        patient, node, x, y, label, centre, split = _numbers(rows.pop())
        slide = f"patient_{patient:03}_node_{node}"
        folder, names = listing(slide)
        if (name := f"patch_{slide}_x_{x}_y_{y}.png") in names:
            parts[_HELD_OUT_CENTRES.get(centre, IN_DOMAIN if split else TRAINING)][folder / name] = label
    return {name: Tiles([*reversed(part)], np.array([*reversed(part.values())], int)) for name, part in parts.items()}


def _numbers(row: Row) -> list[int]:
    numbers = []
    for column, largest in _LARGEST.items():
        number = row.number(column)
        if number is None or not (number.is_integer() and 0 <= number <= largest):
            raise PlutoError(
                f"{row.place}: {column} is '{row.cells.get(column, '')}', not a whole number from 0 to {largest:,}. "
                "Use the file as it was downloaded."
            )
        numbers.append(int(number))
    return numbers
