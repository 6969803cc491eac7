"""Writing objects as QuPath's GeoJSON or as CSV, a batch at a time."""

import csv
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import shapely

from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError
from napari_pluto.results.objects import Objects

FORMATS = ("geojson", "csv")
COLOUR = (0, 255, 80)
"""Green, which neither H&E nor DAB comes near."""
_CSV_COLUMNS = ["id", "class", "x", "y", "area_um2"]


def export(batches: Iterable[Objects], path: Path) -> None:
    writers = {".geojson": _write_geojson, ".json": _write_geojson, ".csv": _write_csv}
    if path.suffix.lower() not in writers:
        raise PlutoError(f"Cannot export to {path.name}. End its name with .geojson or .csv.")
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writers[path.suffix.lower()](batches, file)


def _write_geojson(batches: Iterable[Objects], file: TextIO) -> None:
    file.write('{"type":"FeatureCollection","features":[')
    separator = "\n"
    for objects in batches:
        rows = objects.table.select(["class", "area_um2"]).to_pylist()
        for row, geometry in zip(rows, shapely.to_geojson(objects.polygons()), strict=True):
            properties = {
                "objectType": "detection",
                # QuPath throws on a class without a colour.
                "classification": {"name": row["class"], "color": COLOUR},
                "measurements": {"area_um2": row["area_um2"]},
            }
            text = json.dumps(properties, separators=(",", ":"))
            file.write(f'{separator}{{"type":"Feature","geometry":{geometry},"properties":{text}}}')
            separator = ",\n"
    file.write("\n]}\n")


def _write_csv(batches: Iterable[Objects], file: TextIO) -> None:
    writer = csv.DictWriter(file, _CSV_COLUMNS)
    writer.writeheader()
    for objects in batches:
        rows = objects.table.select(_CSV_COLUMNS).to_pylist()
        writer.writerows(row | {"class": _as_text(row["class"])} for row in rows)


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
