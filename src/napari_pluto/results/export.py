"""Writing objects as QuPath's GeoJSON or as CSV, a batch at a time."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError
from napari_pluto.results.correction_notes import GREEN, Colour, default_colour
from napari_pluto.results.objects import Objects
from napari_pluto.results.rings import rings_of
from napari_pluto.tables import inert

FORMATS = ("geojson", "csv")
COLOUR = GREEN
_CSV_COLUMNS = ["id", "class", "x", "y", "area_um2"]


def export(
    batches: Iterable[Objects], path: Path, colours: Mapping[str, Colour] | None = None, measures: Sequence[str] = ()
) -> None:
    """`measures` name further columns of numbers that the batches have."""
    write = _write_csv if _is_csv(path) else partial(_write_geojson, colours=colours or {})
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        write(batches, file, measures)


def exported_columns(path: Path) -> list[str]:
    """All that `export` needs of each batch."""
    return _CSV_COLUMNS if _is_csv(path) else [*_CSV_COLUMNS, "geometry"]


def _is_csv(path: Path) -> bool:
    if path.suffix.lower() not in (".geojson", ".json", ".csv"):
        raise PlutoError(f"Cannot export to {path.name}. End its name with .geojson or .csv.")
    return path.suffix.lower() == ".csv"


def _write_geojson(
    batches: Iterable[Objects], file: TextIO, measures: Sequence[str], colours: Mapping[str, Colour]
) -> None:
    file.write('{"type":"FeatureCollection","features":[')
    separator = "\n"
    for objects in filter(len, batches):
        names = objects.table["class"].to_pylist()
        # QuPath throws on a class without a colour.
        classes = {
            name: json.dumps({"name": name, "color": colours.get(name, default_colour(name))}, separators=(",", ":"))
            for name in set(names)
        }
        measurements = _measurements(objects, ["area_um2", *measures])
        features = (
            f'{{"type":"Feature","geometry":{geometry},"properties":{{"objectType":"detection",'
            f'"classification":{classes[name]},"measurements":{{{measured}}}}}}}'
            for geometry, name, measured in zip(_geometries(objects), names, measurements, strict=True)
        )
        file.write(separator + ",\n".join(features))
        separator = ",\n"
    file.write("\n]}\n")


def _measurements(objects: Objects, columns: Sequence[str]) -> list[str]:
    """QuPath takes finite numbers alone, so what is unknown is left out."""
    texts = (
        ["" if value is None else f'"{name}":{value}' for value in objects.table[name].to_pylist()] for name in columns
    )
    return [",".join(filter(None, row)) for row in zip(*texts, strict=True)]


def _geometries(objects: Objects) -> list[str]:
    rings = rings_of(objects.table["geometry"].combine_chunks())
    if not np.array_equal(rings.owners, np.arange(len(objects))):  # Some have holes.
        return shapely.to_geojson(objects.polygons()).tolist()
    # Outlines follow a grid, so a tile has few different numbers, and each is turned into text only once.
    x, y = (pa.array(axis).dictionary_encode() for axis in rings.points.T)
    points = pc.binary_join_element_wise(
        *(axis.dictionary.cast(pa.string()).take(axis.indices) for axis in (x, y)), ","
    )
    lines = pc.binary_join(pa.ListArray.from_arrays(np.append(0, np.cumsum(rings.lengths)), points), "],[")
    return pc.binary_join_element_wise('{"type":"Polygon","coordinates":[[[', lines, "]]]}", "").to_pylist()


def _write_csv(batches: Iterable[Objects], file: TextIO, measures: Sequence[str]) -> None:
    writer = csv.writer(file)
    writer.writerow(header := [*_CSV_COLUMNS, *measures])
    for objects in batches:
        columns = objects.table.select(header).to_pydict()
        texts = {name: inert(name) for name in set(columns["class"])}
        columns["class"] = [texts[name] for name in columns["class"]]
        writer.writerows(zip(*columns.values(), strict=True))
