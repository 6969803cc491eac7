"""Cutting a slide's reviewed regions into pictures with maps of their objects."""

import hashlib
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_pluto.colours import Colour
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box, HasSize
from napari_pluto.kinds import OBJECT_KINDS
from napari_pluto.locations import stem_of
from napari_pluto.slide.tiling import snapped
from napari_pluto.storage.corrections.corrections import Corrections
from napari_pluto.storage.corrections.database import SlideRecord
from napari_pluto.storage.corrections.notes import MAX_CLASSES
from napari_pluto.storage.datasets.manifest import DatasetManifest, ImageOrigin
from napari_pluto.storage.objects.outlines import rasterise

PIECE_SIDE = 1024
"""The largest side of a picture's reviewed area, in pixels."""
_MAPS = ("instances", "classes", "reviewed")


@dataclass(frozen=True)
class Piece:
    name: str
    """It includes a hash of the piece's contents, so existing files of that name need not be written again."""
    origin: ImageOrigin
    size: tuple[int, int]
    """Width and height."""
    maps: Callable[[], tuple[NDArray[np.integer], ...]] = tuple
    """Makes the label maps, one for each of its files after the picture."""


Plan = list[Callable[[], Piece | None]]


def slide_key(slide: SlideRecord) -> str:
    return slide.fingerprint[:16]


def region_key(region: shapely.Geometry) -> str:
    return "{:.0f},{:.0f}".format(*min(shapely.get_coordinates(region).tolist()))


def piece_name(slide: SlideRecord, box: Box, *contents: object) -> str:
    digest = hashlib.sha256(repr((slide.fingerprint, box, contents)).encode()).hexdigest()
    stem = re.sub(r"[^\w-]+", "_", stem_of(slide.path)).lstrip("-")[:40]
    return f"{stem}_x{box.left:.0f}_y{box.top:.0f}_{digest[:10]}"


def class_number(manifest: DatasetManifest, name: str, colour: Colour | None = None) -> int:
    """From 1. A class that is new to the data set is added at its end. Names that differ only in case are one class."""
    if name.casefold() not in map(str.casefold, manifest.classes):
        manifest.classes.append(name)
    place = [each.casefold() for each in manifest.classes].index(name.casefold())
    if colour:
        manifest.colours[manifest.classes[place]] = colour
    return place + 1


def picture_around(counted: shapely.Geometry, reach: int, step: int, slide: HasSize) -> tuple[Box, tuple[int, int]]:
    """Its box on the slide, with `reach` of its own pixels of context, and its width and height."""
    bounds = np.divide(counted.bounds, step)
    first = np.maximum(np.floor(bounds[:2]) - reach, 0)
    last = np.minimum(np.ceil(bounds[2:]) + reach, np.ceil(np.divide([slide.width, slide.height], step)))
    width, height = (last - first).astype(int).tolist()
    return Box(*(np.concatenate([first, last]) * step).tolist()), (width, height)


def plan_pieces(corrections: Corrections, mpp: float, manifest: DatasetManifest) -> Plan:
    """Cut the reviewed areas so that each pixel counts in one piece. Each piece also gets a margin of context."""
    step = max(1, int(snapped(OBJECT_KINDS[corrections.kind].label_mpp / mpp)))
    unsure = shapely.MultiPolygon([*corrections.unsure()])
    return [
        partial(_piece, corrections, manifest, region_key(region), core, sure, step, mpp)
        for region in corrections.reviewed()
        for sure in [region.difference(unsure)]
        for core in cores_of(sure, step)
    ]


def cores_of(area: shapely.Geometry, step: int) -> Iterator[Box]:
    if area.is_empty:
        return
    left, top, right, bottom = np.divide(area.bounds, step)
    edges = (
        np.linspace(start, stop, math.ceil((stop - start) / PIECE_SIDE) + 1).round() * step
        for start, stop in ((math.floor(top), math.ceil(bottom)), (math.floor(left), math.ceil(right)))
    )
    for (y0, y1), (x0, x1) in product(*(pairwise(each.tolist()) for each in edges)):
        yield Box(x0, y0, x1, y1)


def _piece(
    corrections: Corrections,
    manifest: DatasetManifest,
    region: str,
    core: Box,
    sure: shapely.Geometry,
    step: int,
    mpp: float,
) -> Piece | None:
    parts = shapely.get_parts(sure.intersection(shapely.box(*core)))
    if not len(parts := parts[shapely.area(parts) > 0]):
        return None
    counted, slide = shapely.MultiPolygon([*parts]), corrections.slide
    reach = math.ceil(OBJECT_KINDS[corrections.kind].context_um / mpp / step)
    box, (width, height) = picture_around(counted, reach, step, slide)
    objects = corrections.objects(Box(*counted.bounds)).touching(counted)
    if len(objects) >= 2**16:
        raise PlutoError(f"{slide.path.name} has more objects near {region} than a 16-bit map holds. Delete some.")
    polygons, names = objects.polygons(), objects.table["class"].to_pylist()
    numbers = _class_numbers(manifest, corrections, names)
    # The largest first, so that none hides a smaller one.
    order = np.lexsort((*objects.centres.T, -shapely.area(polygons)))
    polygons, classes = polygons[order], np.array([0, *(numbers[names[row]] for row in order)], np.uint8)

    def maps() -> tuple[NDArray[np.integer], ...]:
        instances = rasterise(polygons, np.arange(1, len(polygons) + 1), box, (height, width))
        reviewed = rasterise(np.array([counted]), np.array([255]), box, (height, width))
        return instances.astype(np.uint16), classes[instances], reviewed.astype(np.uint8)

    name = piece_name(slide, box, step, counted.normalize().wkb, shapely.to_wkb(polygons).tolist(), classes.tolist())
    files = tuple(f"{folder}/{name}.png" for folder in ("images", *_MAPS))
    count = len(objects.within(counted))
    origin = ImageOrigin(slide=slide_key(slide), region=region, box=box, mpp=mpp * step, objects=count, files=files)
    return Piece(name, origin, (width, height), maps)


def _class_numbers(manifest: DatasetManifest, corrections: Corrections, names: list[str]) -> dict[str, int]:
    present = set(names)
    used = [each for each in corrections.classes() if each.name in present]
    numbers = {each.name: class_number(manifest, each.name, each.colour) for each in used}
    if len(manifest.classes) > MAX_CLASSES:
        raise PlutoError(f"A data set can have {MAX_CLASSES} classes at most. Merge some, and export to a new folder.")
    # A class that was renamed a moment ago gets no number here, and the slide is then exported afresh.
    return dict.fromkeys(present, 0) | numbers
