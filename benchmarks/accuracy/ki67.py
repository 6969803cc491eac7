"""Percent positive with the default settings against BCData's points, and the recall of brown and blue nuclei.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/ki67.py [valid|test] [--variants] [--head HEAD]
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import shapely
from ki67_pictures import TRUTHS, VARIANTS
from PIL import Image
from scipy.optimize import linear_sum_assignment

import napari_pluto as pluto
from napari_pluto.tables import read_table
from pluto_training.common.datasets import image_files, read_pixels

MPP = 0.25
REACH_UM = 1


def read_points(image: Path) -> tuple[np.ndarray, np.ndarray]:
    rows = read_table(image.parents[1] / "points" / f"{image.stem}.csv", ("x", "y", "class"))
    points = shapely.points([(row.number("x") + 0.5, row.number("y") + 0.5) for row in rows])
    return points, np.array([row.cells["class"] == "positive" for row in rows])


def matched(points: np.ndarray, polygons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One to one: points, and outlines that are within reach of them."""
    gaps = shapely.distance(points[:, None], polygons)
    costs = np.where(gaps <= REACH_UM / MPP, shapely.distance(points[:, None], shapely.centroid(polygons)), 1e6)
    rows, columns = linear_sum_assignment(costs)
    return rows[costs[rows, columns] < 1e6], columns[costs[rows, columns] < 1e6]


def score_variant(images: list[Path], variant: str, head: str, folder: Path) -> str:
    errors, truths, found = [], [], []
    for image in images:
        Image.fromarray(VARIANTS[variant](read_pixels(image))).save(picture := folder / f"{image.stem}.png")
        settings = pluto.ScoreSettings(has_dab=True)
        scoring = pluto.score(pluto.open_slide(picture, MPP), settings=settings, types=None, head=head, out=folder)
        points, is_brown = read_points(image)
        is_brown[:] = TRUTHS.get(variant, is_brown)
        hits, nuclei = matched(points, scoring.segmentation.polygons())
        ids = scoring.segmentation.table()["id"].to_numpy()[nuclei]
        percent = 100 * np.mean(scoring.grades[scoring.table.rows_of(ids)] > 0)
        errors.append([percent - 100 * is_brown[hits].mean(), percent - 100 * is_brown.mean()])
        errors[-1].append(scoring.scores[0].positive_percent - 100 * is_brown.mean())
        truths.append(is_brown)
        found.append(np.isin(np.arange(len(points)), hits))
    is_brown, is_found = np.concatenate(truths), np.concatenate(found)
    recalls = [f"{100 * is_found[kind].mean():.0f}%" if kind.any() else "" for kind in (is_brown, ~is_brown)]
    return " | ".join([variant, *(f"{error:.1f}" for error in np.abs(errors).mean(axis=0)), *recalls])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", nargs="?", default="valid", choices=["valid", "test"])
    parser.add_argument("--variants", action="store_true", help="restain and photograph the images too")
    parser.add_argument("--head", default="nuclei")
    arguments = parser.parse_args()
    files = image_files(Path(os.environ["PLUTO_DATA"]) / "ihc/bcdata" / arguments.split)
    print("Mean absolute error an image, in points")
    print(
        "| Images | Matched nuclei, against their points | Against all points | All nuclei | Brown found | Blue found |"
    )
    for name in VARIANTS if arguments.variants else ["As scanned"]:
        with tempfile.TemporaryDirectory() as scratch:
            print(f"| {score_variant(files, name, arguments.head, Path(scratch))} |", flush=True)
