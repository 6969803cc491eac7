"""Projects whose nuclei are stored already, so that their commands need no model."""

import csv
from pathlib import Path

import shapely

import napari_pluto as pluto
from made.stains import ihc_slide

PLAIN = ("--out", "out", "--mpp", 0.5, "--types", "none", "--stain", "h-dab")
FIRST_ROW = shapely.box(0, 0, 440, 60)
"""Ten of a slide's hundred nuclei."""


def two_slides(out="out"):
    """Half of the first one's nuclei are positive, and none of the second's."""
    Path("slides").mkdir()
    return [ihc_slide(Path("slides", name), out, dabs=dabs)[0] for name, dabs in (("a.png", [0, 0.3]), ("b.png", 0))]


def rows(path, *columns):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]


def scores(out="out"):
    return rows(f"{out}/scores.csv", "slide", "count", "positive_percent")


def delete_nuclei(slide, area=FIRST_ROW, out=None):
    pluto.open_corrections(slide, "nuclei", out=out).delete(pluto.segment(slide, "nuclei", out=out).touching(area))


def write_region(path, area=FIRST_ROW):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(shapely.to_geojson(area))
    return path
