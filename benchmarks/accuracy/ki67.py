"""The Ki-67 index as a user gets it, with default settings, against all of a field's labelled tumour cells.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/ki67.py [bcdata/valid|bcdata/test|shidc/valid ...] [options]
"""

import argparse
import os
import tempfile
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import shapely
import tifffile
from ki67_pictures import TRUTHS, VARIANTS
from PIL import Image
from scipy.optimize import linear_sum_assignment

import napari_pluto as pluto
from napari_pluto.analysis.cell_types.teach import load_typed_nuclei, starting_examples, teach_types
from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.analysis.teach.examples import Drawing
from napari_pluto.storage.nuclei.cell_types import last_classifier, stored_types
from napari_pluto.tables import read_table
from pluto_training.common.datasets import image_files, read_pixels

MPPS = {"bcdata": 0.25, "shidc": 0.2}
REACH_UM, FEWEST_CELLS, CLICKS, TRIALS, SLIDE_SIDE = 1, 50, (6, 20), 5, 6400


@dataclass(frozen=True)
class Field:
    scoring: Scoring
    points: np.ndarray
    """The class of each labelled point."""
    labels: np.ndarray
    """For each row of the scoring's table, the class of its point, or an empty text."""

    @property
    def truth(self) -> float:
        return 100 * np.mean(self.points[self.points != "lymphocyte"] == "positive")

    @property
    def is_counted(self) -> bool:
        return np.count_nonzero(self.points != "lymphocyte") >= FEWEST_CELLS


def score_field(image: Path, mpp: float, variant: str, head: str, folder: Path) -> Field:
    Image.fromarray(VARIANTS[variant](read_pixels(image))).save(picture := folder / f"{variant} {image.stem}.tif")
    scoring = pluto.score(pluto.open_slide(picture, mpp), head=head, out=folder)
    rows = read_table(image.parents[1] / "points" / f"{image.stem}.csv", ("x", "y", "class"))
    places = shapely.points(np.reshape([(row.number("x") + 0.5, row.number("y") + 0.5) for row in rows], (-1, 2)))
    points = np.array([row.cells["class"] for row in rows], object)
    if variant in TRUTHS:
        points[points != "lymphocyte"] = "positive" if TRUTHS[variant] else "negative"
    polygons = scoring.segmentation.polygons()
    is_near = shapely.distance(places[:, None], polygons) <= REACH_UM / mpp
    hits, nuclei = linear_sum_assignment(
        np.where(is_near, shapely.distance(places[:, None], shapely.centroid(polygons)), 1e6)
    )
    hits, nuclei = hits[is_near[hits, nuclei]], nuclei[is_near[hits, nuclei]]
    labels = np.full(len(scoring.table), "", object)
    labels[scoring.table.rows_of(scoring.segmentation.table()["id"].to_numpy()[nuclei])] = points[hits]
    return Field(scoring, points, labels)


def accuracy(fields: list[Field]) -> str:
    counted = [field for field in fields if field.is_counted]
    index, total = np.transpose(
        [[each.positive_percent - f.truth for each in (f.scoring.headlines[0], f.scoring.scores[0])] for f in counted]
    )
    points, labels = (np.concatenate([getattr(field, name) for field in fields]) for name in ("points", "labels"))
    is_tumour = np.concatenate([field.scoring.table.type_codes == 0 for field in fields])
    found = [percent(np.sum(labels == kind), np.sum(points == kind)) for kind in ("positive", "negative")]
    typed = [
        percent(is_tumour[labels == kind].sum(), np.sum(labels == kind))
        for kind in ("positive", "negative", "lymphocyte", "")
    ]
    errors = f"{np.abs(index).mean():.1f}", f"{index.mean():+.1f}", f"{np.abs(total).mean():.1f}"
    lymphocytes = [field.scoring.table.type_codes[field.labels == "lymphocyte"] for field in fields]
    by_field = ", ".join(f"{np.sum(codes == 1)} of {len(codes)}" for codes in lymphocytes if len(codes))
    return " | ".join([*errors, *found, *typed, by_field])


def percent(part: int, whole: int) -> str:
    return f"{100 * part / whole:.0f}%" if whole else ""


def taught_errors(field: Field, tumour: str, count: int, random: np.random.Generator) -> list[float]:
    """After clicks on tumour cells of that class, and on as many blue nuclei that are unmarked."""
    table, source = field.scoring.table, field.scoring.segmentation.source
    head, is_positive, errors = last_classifier(source), field.scoring.grades > 0, []
    nuclei, owners = (
        load_typed_nuclei(source, head),
        {0: field.labels == tumour, 2: (field.labels == "") & ~is_positive},
    )
    for _ in range(TRIALS):
        clicks = [
            Drawing(owner=owner, kind="stroke", points=((table.x[row], table.y[row]),))
            for owner, is_one in owners.items()
            for row in random.permutation(np.flatnonzero(is_one))[:count]
        ]
        taught = teach_types(nuclei, head, starting_examples(head).with_drawings(*clicks)).classifier
        is_tumour = table.with_types(stored_types(source, taught)).type_codes == 0
        errors.append(100 * is_positive[is_tumour].mean() - field.truth)
    return errors


def report_teaching(fields: list[Field]) -> None:
    for count, (title, tumour) in product(CLICKS, {"brown": "positive", "blue": "negative"}.items()):
        random = np.random.default_rng(0)
        errors = np.array([taught_errors(field, tumour, count, random) for field in fields if field.is_counted])
        print(f"Taught on {count} {title} tumour cells: error {np.abs(errors).mean():.1f}, bias {errors.mean():+.1f}")


def report_in_slide(images: list[Path], fields: list[Field], mpp: float, head: str, folder: Path) -> None:
    """The fields lie apart on white glass, off the grid of tiles."""
    pixels, regions = np.full((SLIDE_SIDE, SLIDE_SIDE, 3), 245, np.uint8), []
    for number, image in enumerate(images):
        picture, (top, left) = read_pixels(image), 150 + 1530 * np.array(divmod(number, 4))
        pixels[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
        regions.append(pluto.NamedRegion(shapely.box(left, top, left + picture.shape[1], top + picture.shape[0])))
    tifffile.imwrite(path := folder / "slide.tif", pixels, tile=(256, 256), photometric="rgb")
    scoring = pluto.score(pluto.open_slide(path, mpp), regions, head=head, out=folder)
    totals = [each for each in scoring.scores if each.type == "all"]
    for title, inside, alone in (
        ("All nuclei", totals, [field.scoring.scores[0] for field in fields]),
        ("Tumour cells", scoring.headlines, [field.scoring.headlines[0] for field in fields]),
    ):
        pairs = [(one, other) for one, other, field in zip(inside, alone, fields, strict=True) if field.is_counted]
        counts, positives = np.sum([[(each.count, each.positive) for each in pair] for pair in pairs], axis=0).T
        moves = np.abs([one.positive_percent - other.positive_percent for one, other in pairs])
        changes = np.abs([100 * (one.count / other.count - 1) for one, other in pairs])
        print(
            f"{title} in a slide: count {100 * (counts[0] / counts[1] - 1):+.1f}%, percent positive "
            f"{-100 * np.diff(positives / counts)[0]:+.1f} together; "
            f"a field moves {moves.mean():.1f} points, at most {moves.max():.1f}, "
            f"and its count {changes.mean():.1f}%, at most {changes.max():.1f}%"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["bcdata/valid", "shidc/valid"])
    parser.add_argument("--variants", action="store_true", help="restain and photograph BCData's images too")
    parser.add_argument("--taught", action="store_true", help="also teach each field, by clicks of one colour")
    parser.add_argument("--in-slide", action="store_true", help="also score the fields in a slide of 41 megapixels")
    parser.add_argument("--mpp", type=float, help="in place of each set's own, which is an estimate")
    parser.add_argument("--head", default="nuclei")
    arguments = parser.parse_args()
    print(f"Errors are in points, over the fields with {FEWEST_CELLS} tumour cells or more.")
    print(
        "| Images | Index: mean error | Bias | All nuclei: mean error | Brown found | Blue found "
        "| Typed as tumour: brown | Blue | Lymphocytes | Unmarked | Lymphocytes typed as such, by field |"
    )
    for name in arguments.sets:
        files = image_files(Path(os.environ["PLUTO_DATA"]) / "ihc" / name)
        mpp = arguments.mpp or MPPS[Path(name).parts[0]]
        for variant in VARIANTS if arguments.variants and name.startswith("bcdata") else ["As scanned"]:
            with tempfile.TemporaryDirectory() as scratch:
                scored = [score_field(file, mpp, variant, arguments.head, Path(scratch)) for file in files]
                print(f"| {name}: {variant} | {accuracy(scored)} |", flush=True)
                if variant == "As scanned" and arguments.taught:
                    report_teaching(scored)
                if variant == "As scanned" and arguments.in_slide:
                    report_in_slide(files, scored, mpp, arguments.head, Path(scratch))
