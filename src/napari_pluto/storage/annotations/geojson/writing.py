"""Writing GeoJSON that QuPath imports: one invalid polygon, null or class without a colour would stop it."""

import json
import math
from collections.abc import Iterable
from typing import Any, TextIO

import shapely

from napari_pluto.colours import class_colour
from napari_pluto.storage.annotations.model import CELL, Annotation, ConversionNotes, qupath_class

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def write_geojson(batches: Iterable[list[Annotation]], file: TextIO, report: ConversionNotes) -> None:
    """The shapes must be rounded and valid."""
    file.write('{"type":"FeatureCollection","features":[')
    separator = "\n"
    for batch in batches:
        shapes = shapely.to_geojson([(each.geometry, each.nucleus) for each in batch])
        for each, (shape, nucleus) in zip(batch, shapes, strict=True):
            identity = f'"id":{_encode(each.id)},' if each.id else ""
            shape = shape[:-1] + ',"isEllipse":true}' if each.is_ellipse else shape
            shape += f',"nucleusGeometry":{nucleus}' if nucleus else ""
            properties = _encode(_properties(each, report))
            file.write(f'{separator}{{"type":"Feature",{identity}"geometry":{shape},"properties":{properties}}}')
            separator = ",\n"
    file.write("\n]}\n")


def _properties(each: Annotation, report: ConversionNotes) -> dict[str, Any]:
    finite = {name: float(value) for name, value in each.measurements.items() if math.isfinite(value)}
    report.count("Dropped measurements that are NaN or infinite", len(each.measurements) - len(finite))
    properties = {
        "objectType": each.object_type if each.nucleus is None else CELL,
        "name": each.name,
        "color": each.colour,
        "classification": _classification(each, report) if each.class_name else None,
        "isLocked": each.is_locked,
        "measurements": finite,
        "metadata": dict(each.metadata),
    }
    return {key: value for key, value in properties.items() if value}


def _classification(each: Annotation, report: ConversionNotes) -> dict[str, Any]:
    if each.class_colour is None:
        report.say("Gave a colour to classes that had none, because QuPath needs one")
    return qupath_class(each.class_name, each.class_colour or class_colour(each.class_name))
