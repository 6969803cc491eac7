"""Reading GeoJSON as every version of QuPath, and scripts that imitate it, have written it."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

import shapely

from napari_pluto.colours import Colour, from_hex
from napari_pluto.storage.annotations.geojson.json_stream import json_objects
from napari_pluto.storage.annotations.geojson.shapes import count_corners, fold, folded, geometry, plain_polygons
from napari_pluto.storage.annotations.model import CELL, OBJECT_TYPES, REGION, Annotation, ConversionNotes, in_batches
from napari_pluto.storage.annotations.unpacking import MAX_DEPTH

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_TYPES = {spelling: kind for kind in OBJECT_TYPES for spelling in (kind, f"path{kind}object")}
_CLASS_KEYS = ("classification", "class", "classname", "label")
_KNOWN_KEYS = {
    *("objecttype", "name", "color", "colorrgb", "measurements", "metadata", "islocked", "childobjects", "children")
}
Node = dict[str, Any]


def read_geojson(file: TextIO, report: ConversionNotes) -> Iterator[Annotation]:
    number = 0
    for features in in_batches(_features(json_objects(file), 0), lambda each: count_corners(each.get("geometry"))):
        shapes = plain_polygons([feature.get("geometry") for feature in features])
        nuclei = plain_polygons([feature.get("nucleusgeometry") for feature in features])
        for feature, shape, nucleus in zip(features, shapes, nuclei, strict=True):
            number += 1
            try:
                if nucleus is None and feature.get("nucleusgeometry"):
                    nucleus = geometry(feature["nucleusgeometry"], report)
                shape = geometry(feature.get("geometry"), report) if shape is None else shape
                yield _annotation(feature, shape, nucleus, report)
            except (ValueError, TypeError, shapely.errors.ShapelyError) as error:
                raise ValueError(f"object {number:,}: {error}") from error


def _features(nodes: Iterable[Any], depth: int) -> Iterator[Node]:
    if depth > MAX_DEPTH:
        raise RecursionError
    for node in nodes:
        if isinstance(node, list):
            yield from _features(node, depth + 1)
        elif isinstance(node, dict):
            yield from _features_in(node, depth)
        elif node is not None:
            raise ValueError(f"it holds {str(node)[:40]!r} where a Feature should be")


def _features_in(node: Node, depth: int) -> Iterator[Node]:
    keys = folded(node)
    if isinstance(keys.get("features"), list):
        yield from _features(keys["features"], depth + 1)
    elif "coordinates" in keys or "geometries" in keys:
        yield {"geometry": node, "properties": {}}
    elif "geometry" in keys or fold(str(keys.get("type"))) == "feature":
        if not isinstance(properties := keys.get("properties") or {}, dict):
            raise ValueError("the properties of a Feature are not names with values")
        keys["properties"] = properties
        yield keys
        if isinstance(children := properties.get("childObjects") or properties.get("children"), list):
            yield from _features(children, depth + 1)
    else:
        raise ValueError("it holds an object with no 'features', 'geometry' or 'coordinates'")


def _annotation(
    feature: Node, shape: shapely.Geometry, nucleus: shapely.Geometry | None, report: ConversionNotes
) -> Annotation:
    properties, extras = folded(feature["properties"]), feature.get("geometry") or {}
    identity = _text(feature.get("id"))
    is_uuid, legacy_type = _UUID.fullmatch(identity), identity.startswith("Path") and identity.endswith("Object")
    class_key = next((key for key in _CLASS_KEYS if properties.get(key) not in (None, "")), "classification")
    class_name, class_colour = _classification(properties.get(class_key), report)
    metadata = _metadata(feature["properties"], class_key, report)
    if identity and not is_uuid and not legacy_type:
        metadata.setdefault("id", identity)
        report.say("Kept ids that are no UUID as metadata")
    if isinstance(plane := extras.get("plane"), dict) and (plane.get("z") or plane.get("t")):
        report.count("Put objects of other z-planes or time points on the one plane")
    if properties.get("childobjects") or properties.get("children"):
        report.say("Flattened the hierarchy of objects")
    stated = _text(properties.get("objecttype")) or (identity if legacy_type else "")
    if not stated and fold(alias := _text(properties.get("type"))) in _TYPES:
        stated = alias
    if stated and fold(stated) not in _TYPES:
        report.count("Read TMA cores and objects of unknown types as annotations")
    return Annotation(
        shape,
        class_name,
        class_colour,
        _TYPES.get(fold(stated), REGION if nucleus is None else CELL),
        _text(properties.get("name")),
        _colour(properties, report),
        _measurements(properties.get("measurements"), report),
        metadata,
        nucleus,
        identity if is_uuid else "",
        properties.get("islocked") in (True, "true", "True"),
        extras.get("isEllipse") is True,
    )


def _text(value: Any) -> str:
    # JSON can spell half of a surrogate pair, which no file can then hold.
    return "" if value is None else str(value).encode(errors="replace").decode()


def _classification(node: Any, report: ConversionNotes) -> tuple[str, Colour | None]:
    keys = folded(node) if isinstance(node, dict) else {"name": node}
    names = keys.get("names") or keys.get("name")
    if node and names is None and keys.keys() - {"name", "names", "color", "colorrgb"}:
        report.count("Dropped classes that have no name")
    name = ": ".join(_text(part).strip() for part in (names if isinstance(names, list) else [names]))
    return name, _colour(keys, report) if name else None


def _colour(keys: Node, report: ConversionNotes) -> Colour | None:
    value = keys.get("color", keys.get("colorrgb"))
    try:
        if value is None:
            return None
        if isinstance(value, list):
            channels = [float(channel) for channel in value[:3]]
            scale = 255 if any(0 < channel < 1 for channel in channels) and max(channels) <= 1 else 1
            red, green, blue = bytes(round(channel * scale) for channel in channels)
        elif isinstance(value, str) and value.strip().startswith("#"):
            return from_hex(value)
        else:
            red, green, blue = (int(float(value)) & 0xFFFFFF).to_bytes(3)
    except (ValueError, TypeError, OverflowError):
        report.count("Dropped colours that cannot be read")
        return None
    return red, green, blue


def _measurements(node: Any, report: ConversionNotes) -> dict[str, float]:
    if isinstance(node, list):
        entries = [folded(entry) if isinstance(entry, dict) else {} for entry in node]
        pairs = [(entry.get("name"), entry.get("value")) for entry in entries]
    else:
        pairs = list(node.items()) if isinstance(node, dict) else [(None, None)] * bool(node)
    measurements = {}
    for name, value in pairs:
        try:
            if name is None:
                raise ValueError
            measurements[_text(name)] = math.nan if value is None else float(value)
        except (ValueError, TypeError, OverflowError):
            report.count("Dropped measurements that are not a name with a number")
    return measurements


def _metadata(properties: Node, class_key: str, report: ConversionNotes) -> dict[str, str]:
    """QuPath's metadata, together with any properties of other tools, which QuPath would ignore."""
    metadata = {}
    for key, value in properties.items():
        if fold(key) == "metadata" and isinstance(value, dict):
            metadata.update(value)
        elif fold(key) not in _KNOWN_KEYS and fold(key) != class_key and value not in (None, ""):
            metadata[key] = value
            report.say("Kept properties that QuPath does not know as metadata")
    plain = {_text(key): _text(value) for key, value in metadata.items() if not isinstance(value, dict | list)}
    report.count("Dropped properties that hold lists or objects", len(metadata) - len(plain))
    return plain
