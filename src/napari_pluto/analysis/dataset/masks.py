"""Cutting what the user has painted and reviewed on a slide's map into pictures with masks."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import get_args

import numpy as np
import shapely

from napari_pluto.analysis.dataset.pieces import (
    Piece,
    Plan,
    class_number,
    cores_of,
    picture_around,
    piece_name,
    slide_key,
)
from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.arrays import Labels
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box, whole_box
from napari_pluto.models.maps.card import MAX_CLASSES, REACH
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.tiling import snapped
from napari_pluto.storage.datasets.manifest import DatasetManifest, ImageOrigin
from napari_pluto.storage.maps.strokes import REVIEWED, Purpose, StrokeFile, Strokes
from napari_pluto.storage.maps.taught import BACKGROUND
from napari_pluto.storage.maps.tissue_map import TissueMap

MASK_MPP = 1.0


def has_strokes(store: SlideStore) -> bool:
    return any(StrokeFile(store.folder, purpose).path.exists() for purpose in get_args(Purpose))


def plan_masks(store: SlideStore, manifest: DatasetManifest, note: Callable[[str], None]) -> Plan:
    """A reviewed area has the corrected map's classes. Elsewhere only the pixels under a stroke count."""
    corrections, examples, reviewed = (StrokeFile(store.folder, each).read() for each in get_args(Purpose))
    (_, found), area = MapTissue.latest(store) or (None, None), reviewed.by_class.get(REVIEWED)
    if area is not None and found is not None and found.is_area_strict:
        area = area.intersection(found.area)  # Outside its region, a map is blank and yet no background.
    if area is not None and (found is None or set(found.tiles_under(area)) & set(found.missing_tiles())):
        raise PlutoError(f"{store.name} has reviewed areas that are not mapped. Map its tissue, and export it again.")
    painted = [corrections.by_class, examples.by_class]
    if found is not None:
        classes = {BACKGROUND, *found.classes}
        # Examples of other classes describe the same tissue in other words, and would contradict the rest.
        if examples.by_class.keys() - classes and (area is not None or corrections.by_class.keys() & classes):
            note(
                f"The examples on {store.name} are left out, since its map lacks their classes. Save and use that head."
            )
            painted[1] = {}
        painted[0] = {name: shape for name, shape in painted[0].items() if name in classes}
    pairs = [pair for each in painted for pair in each.items()]
    strokes = Strokes(tuple(shape for _, shape in pairs), tuple(name for name, _ in pairs))
    counted = shapely.union_all([area, *strokes.shapes]).intersection(shapely.box(*whole_box(store)))
    if not counted.area:
        return []
    colours = (found.colours if found else {}) | StrokeFile(store.folder, "examples").colours()
    found = found if area else None  # The map counts only in a reviewed area.
    numbers = _numbers(manifest, [*(found.classes if found else ()), *strokes.classes], colours)
    step = max(1, int(snapped(MASK_MPP / store.require_mpp())))
    # Strokes that are near each other share a picture.
    groups = shapely.get_parts(shapely.union_all(shapely.get_parts(counted.buffer(REACH * step / 2, quad_segs=1))))
    cut = partial(_piece, store, found, reviewed, strokes, numbers, step)
    return [
        partial(cut, own, core)
        for group in groups
        for own in [counted.intersection(group)]
        for core in cores_of(own, step)
    ]


def _numbers(manifest: DatasetManifest, names: list[str], colours: dict[str, tuple[int, int, int]]) -> dict[str, int]:
    numbers = {name: class_number(manifest, name, colours.get(name)) for name in names if name != BACKGROUND}
    if len(manifest.classes) >= MAX_CLASSES:
        raise PlutoError(f"A map can have {MAX_CLASSES - 1} classes at most. Merge some, and export to a new folder.")
    return {BACKGROUND: 0} | numbers


def _piece(
    store: SlideStore,
    found: TissueMap | None,
    reviewed: Strokes,
    strokes: Strokes,
    numbers: dict[str, int],
    step: int,
    group: shapely.Geometry,
    core: Box,
) -> Piece | None:
    if not (counted := group.intersection(shapely.box(*core))).area:
        return None
    box, (width, height) = picture_around(counted, REACH, step, store)
    mask: Labels = strokes.painted(box, (height, width), numbers)
    is_mapped = (reviewed.painted(box, (height, width), {REVIEWED: 0}) == 0) & (mask < 0)
    if found is not None and is_mapped.any():
        centres = (np.argwhere(is_mapped)[:, ::-1] + 0.5) * step + box[:2]
        mask[is_mapped] = np.array([numbers[name] for name in (BACKGROUND, *found.classes)])[found.labels_at(centres)]
    own = shapely.multipolygons([part for part in shapely.get_parts(counted) if part.area])
    is_counted = (mask >= 0) & (Strokes((own,), (REVIEWED,)).painted(box, (height, width), {REVIEWED: 0}) == 0)
    maps = (mask * is_counted).astype(np.uint8), is_counted.astype(np.uint8) * 255

    slide = store.corrections().slide
    name = piece_name(slide, box, step, *(hashlib.sha256(each).digest() for each in maps))
    files = tuple(f"{folder}/{name}.png" for folder in ("images", "masks", "reviewed"))
    region = "{:.0f},{:.0f}".format(*group.bounds)
    origin = ImageOrigin(slide=slide_key(slide), region=region, box=box, mpp=store.require_mpp() * step, files=files)
    return Piece(name, origin, (width, height), lambda: maps)
