"""Writing objects as QuPath's GeoJSON, CSV or GeoParquet, a batch at a time."""

import csv
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import shapely

from napari_pluto.atomic import replacing
from napari_pluto.colours import GRADE_COLOURS, Colour, class_colour
from napari_pluto.errors import PlutoError
from napari_pluto.storage.annotations.model import qupath_class
from napari_pluto.storage.objects.objects import NO_OBJECTS, SCHEMA, Objects
from napari_pluto.storage.objects.outlines import Polygons
from napari_pluto.storage.objects.rings import rings_of
from napari_pluto.storage.objects.store import GEO
from napari_pluto.storage.positivity import GRADE_NAMES
from napari_pluto.tables import inert

FORMATS = ("geojson", "csv", "parquet")
TYPE, GRADE, REGION = "type", "positivity", "region"
CSV_COLUMNS = ["id", "class", "x", "y", "area_um2"]
_ROWS_PER_GROUP = 50_000


@dataclass(frozen=True)
class Details:
    """Further columns to export for each nucleus."""

    measures: Sequence[str]
    labels: Sequence[str]
    """Any of `TYPE`, `GRADE` and `REGION`. GeoJSON has no place for the last."""
    add: Callable[[Objects], Objects]
    """Gives a batch those columns."""
    colours: Mapping[str, Colour]
    cells: Callable[[Objects], Polygons] | None = None
    """Gives a batch's whole cells, if GeoJSON is to have those."""


def export(
    batches: Iterable[Objects],
    path: Path,
    colours: Mapping[str, Colour] | None = None,
    measures: Sequence[str] = (),
    labels: Sequence[str] = (),
    cells: Callable[[Objects], Polygons] | None = None,
) -> None:
    """`measures` and `labels` name further columns that the batches have, of numbers and of text."""
    form = _format_of(path)
    with replacing(path) as scratch:
        if form == "parquet":
            _write_parquet(batches, scratch, [*SCHEMA.names, *measures, *labels])
            return
        with scratch.open("w", encoding="utf-8", newline="") as file:
            if form == "csv":
                _write_csv(batches, file, measures, labels)
            else:
                _write_geojson(batches, file, measures, labels, colours or {}, cells)


def exported_columns(path: Path) -> list[str]:
    """All that `export` needs of each batch."""
    return CSV_COLUMNS if _format_of(path) == "csv" else SCHEMA.names


def _format_of(path: Path) -> str:
    form = path.suffix.lower().removeprefix(".")
    if (form := {"json": "geojson", "geoparquet": "parquet"}.get(form, form)) not in FORMATS:
        raise PlutoError(f"Cannot export to {path.name}. End its name with .geojson or .csv, or .parquet.")
    return form


def _write_parquet(batches: Iterable[Objects], path: Path, columns: list[str]) -> None:
    tables = (objects.table.select(columns) for objects in batches)
    held = [next(tables, NO_OBJECTS.table)]
    # No types are named, since the user's objects may be multipolygons.
    geo = GEO | {"columns": {"geometry": GEO["columns"]["geometry"] | {"geometry_types": []}}}
    with pq.ParquetWriter(path, held[0].schema.with_metadata({"geo": json.dumps(geo)}), compression="zstd") as writer:
        for table in tables:
            if sum(map(len, held)) >= _ROWS_PER_GROUP:
                writer.write_table(pa.concat_tables(held))
                held = []
            held.append(table)
        writer.write_table(pa.concat_tables(held))


def _write_geojson(
    batches: Iterable[Objects],
    file: TextIO,
    measures: Sequence[str],
    labels: Sequence[str],
    colours: Mapping[str, Colour],
    cells: Callable[[Objects], Polygons] | None,
) -> None:
    file.write('{"type":"FeatureCollection","features":[')
    separator = "\n"
    for objects in filter(len, batches):
        texts = (objects.table[name].to_pylist() if name in labels else repeat(None) for name in (TYPE, GRADE))
        names = list(zip(objects.table["class"].to_pylist(), *texts, strict=False))
        classes = {each: _classification(each[1] or each[0], each[2], colours) for each in set(names)}
        measurements = _measurements(objects, ["area_um2", *measures])
        geometries, kind = _geometries(objects.table["geometry"].combine_chunks()), "cell" if cells else "detection"
        if cells:
            outer = _geometries(pa.array(shapely.to_wkb(cells(objects)), pa.binary()))
            geometries = [f'{cell},"nucleusGeometry":{inner}' for cell, inner in zip(outer, geometries, strict=True)]
        features = (
            f'{{"type":"Feature","geometry":{geometry},"properties":{{"objectType":"{kind}",'
            f'"classification":{classes[name]},"measurements":{{{measured}}}}}}}'
            for geometry, name, measured in zip(geometries, names, measurements, strict=True)
        )
        file.write(separator + ",\n".join(features))
        separator = ",\n"
    file.write("\n]}\n")


def _classification(name: str, grade: str | None, colours: Mapping[str, Colour]) -> str:
    """QuPath fails on a class without a colour. It shows a class with two names as `tumour: 2+`."""
    if grade is None:
        classification = qupath_class(name, colours.get(name, class_colour(name)))
    else:
        classification = qupath_class(f"{name}: {grade}", GRADE_COLOURS[GRADE_NAMES.index(grade)])
    return json.dumps(classification, separators=(",", ":"))


def _measurements(objects: Objects, columns: Sequence[str]) -> list[str]:
    """QuPath accepts only finite numbers, so unknown values are left out."""
    texts = (
        ["" if value is None else f'"{name}":{value}' for value in objects.table[name].to_pylist()] for name in columns
    )
    return [",".join(filter(None, row)) for row in zip(*texts, strict=True)]


def _geometries(wkb: pa.BinaryArray) -> list[str]:
    rings = rings_of(wkb)
    if not np.array_equal(rings.owners, np.arange(len(wkb))):  # Some have holes.
        return shapely.to_geojson(shapely.from_wkb(wkb)).tolist()
    # Outlines follow a grid, so a tile has few different numbers, and each is turned into text only once.
    x, y = (pa.array(axis).dictionary_encode() for axis in rings.points.T)
    points = pc.binary_join_element_wise(
        *(axis.dictionary.cast(pa.string()).take(axis.indices) for axis in (x, y)), ","
    )
    lines = pc.binary_join(pa.ListArray.from_arrays(np.append([0], np.cumsum(rings.lengths)), points), "],[")
    return pc.binary_join_element_wise('{"type":"Polygon","coordinates":[[[', lines, "]]]}", "").to_pylist()


def _write_csv(batches: Iterable[Objects], file: TextIO, measures: Sequence[str], labels: Sequence[str]) -> None:
    writer = csv.writer(file)
    writer.writerow(header := [*CSV_COLUMNS, *measures, *labels])
    for objects in batches:
        columns = objects.table.select(header).to_pydict()
        for column in ("class", *labels):
            texts = {name: inert(name) for name in set(columns[column])}
            columns[column] = [texts[name] for name in columns[column]]
        writer.writerows(zip(*columns.values(), strict=True))
