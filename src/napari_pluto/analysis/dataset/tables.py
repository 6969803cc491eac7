"""The tables that `train tiles` and `train mil` read in an exported data set."""

import csv
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from napari_pluto.locations import path_of_uri
from napari_pluto.storage.datasets.folder import PendingDataset
from napari_pluto.storage.datasets.manifest import DatasetManifest
from napari_pluto.tables import inert

SLIDE_TABLE = "slides.csv"
TILE_TABLE = "files.csv"
_Rows = list[Sequence[object]]


def write_tables(state: PendingDataset) -> None:
    if state.manifest.kind == "tiles":
        state.write(TILE_TABLE, partial(_write, _tile_rows(state.manifest)))
    elif state.manifest.kind == "mil":
        state.write(SLIDE_TABLE, partial(_write, _slide_rows(state.manifest, state.folder)))


def _tile_rows(manifest: DatasetManifest) -> _Rows:
    rows: _Rows = [("file", "class", "slide", "group", "x", "y")]
    for image in manifest.images.values():
        file, slide = Path(image.files[0]), manifest.slides[image.slide]
        rows.append((file.name, file.parent.name, slide.name, slide.group or image.slide, *image.box[:2]))
    return rows


def _slide_rows(manifest: DatasetManifest, folder: Path) -> _Rows:
    """Where only some slides have a patient, each of the others is a patient of its own."""
    has_groups = any(slide.group for slide in manifest.slides.values())
    rows: _Rows = [("slide", "label", "group", "mpp")]
    for key, slide in manifest.slides.items():
        path = path_of_uri(slide.uri)
        path = path.parent.resolve() / path.name
        place = Path(os.path.relpath(path, folder)) if path.drive == folder.drive else path
        rows.append((place.as_posix(), slide.label, slide.group or (key if has_groups else ""), slide.mpp))
    return rows


def _write(rows: _Rows, path: Path) -> None:
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(map(inert, row) for row in rows)
