"""Naming the annotation formats that are not read, each with a way to convert it."""

import re
from pathlib import Path
from typing import NoReturn

from napari_pluto.errors import PlutoError
from napari_pluto.storage.annotations.xml_tags import Tag

FORMATS = "QuPath GeoJSON, ASAP, ImageScope, HALO or NDP.view XML, or a label image"
_AS_MASK = "Turn it into GeoJSON, or into a label image of the whole slide at any scale"
_FROM_QUPATH = "use File > Export objects as GeoJSON"
_IMAGEJ = "ImageJ ROI", f"Drop it on the slide in QuPath, and {_FROM_QUPATH}"
_QUPATH = "QuPath project", f"Open its image in QuPath, and {_FROM_QUPATH}"

_BY_START = {b"Iout": _IMAGEJ, b"\xac\xed": _QUPATH}
_BY_SUFFIX = {
    ".roi": _IMAGEJ,
    ".qpdata": _QUPATH,
    ".qpproj": _QUPATH,
    ".mld": ("Visiopharm", _AS_MASK),
    ".sqlite": ("SQLite", _AS_MASK),
    ".csv": ("CSV", _AS_MASK),
}
_BY_XML_TAGS = {
    ("session",): ("Sedeen", _AS_MASK),
    ("annotations", "image"): ("CVAT", _AS_MASK),
    ("annotation", "bndbox"): ("Pascal VOC", _AS_MASK),
    ("ome",): ("OME-XML", _AS_MASK),
}
"""By the outermost tag, and a tag that is inside it."""
_DSA = "Digital Slide Archive (DSA, HistomicsUI)", "Download it as GeoJSON, from the server's annotation/ID/geojson"
_COCO = "COCO", f"{_AS_MASK}, as pycocotools' annToMask does"
_BY_JSON_KEYS = {
    ("elements",): _DSA,
    ("type", "points", "closed"): _DSA,
    ("images", "file_name"): _COCO,
    ("images", "annotations"): _COCO,
    ("category_id",): _COCO,
    ("shapes", "shape_type"): ("LabelMe", _AS_MASK),
    ("shape_attributes",): ("VGG Image Annotator", _AS_MASK),
    ("nuc", "contour"): ("HoVer-Net", _AS_MASK),
}
_KEY = re.compile(r'"(\w+)"\s*:')


def refuse_by_name(path: Path, name: str) -> None:
    """`name` is that of the file, or of one in its archive."""
    if known := _BY_SUFFIX.get(Path(name).suffix.lower()):
        _refuse(path, *known)


def refuse_by_start(path: Path, start: bytes) -> None:
    for mark, known in _BY_START.items():
        if start.startswith(mark):
            _refuse(path, *known)


def refuse_by_keys(path: Path, start: str) -> None:
    """Only the start of the JSON is looked at, so that a large file is named at once."""
    keys = {key.lower() for key in _KEY.findall(start)}
    for needed, known in _BY_JSON_KEYS.items():
        if keys.issuperset(needed) and keys.isdisjoint(("features", "geometry", "coordinates")):
            _refuse(path, *known)


def refuse_by_root(path: Path, root: Tag) -> None:
    for (name, *inner), known in _BY_XML_TAGS.items():
        if root.name == name and all(map(root.inside, inner)):
            _refuse(path, *known)


def _refuse(path: Path, name: str, way_round: str) -> NoReturn:
    raise PlutoError(f"{path.name} is in the {name} format, which is not read. {way_round}.")
