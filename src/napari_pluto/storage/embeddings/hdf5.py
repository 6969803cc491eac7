"""Embeddings as CLAM and TRIDENT keep them: `features` (N, D) and `coords` (N, 2), the level-0 top-left corners.

Those tools read slides with OpenSlide, so on a cropped scan `coords` count from the corner of the whole glass.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np
from pydantic import BaseModel, Field

from napari_pluto.arrays import Floats
from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.geometry import CROPPED_SUFFIXES
from napari_pluto.storage.embeddings.embeddings import IMPORTED, UNNAMED, Embeddings, Features, Origin, Rows
from napari_pluto.storage.embeddings.tiles import MAX_SQUARES, Tiles

SUFFIXES = (".h5", ".hdf5")
MAX_TILES = 10_000_000
MAX_WIDTH = 16_384
_MAX_CHUNK_BYTES = 2**30
_MAX_PACKING = 1000
_MAX_COORDINATE = 2**31
_READ_BYTES = 2**25
_NOTE = "napari_pluto"
_MPP_AT_1X = 10


class _Note(BaseModel):
    """The attribute that our own files add, so that importing one restores it exactly."""

    format_version: Literal[1, 2] = 2
    """In version 1 `coords` count from the scanned area, and the origin has no `glass`."""
    origin: Origin
    side: float = Field(gt=0, lt=_MAX_COORDINATE)
    stride: float = Field(gt=0, lt=_MAX_COORDINATE)


def write_h5(embeddings: Embeddings, path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise PlutoError(f"Cannot export to {path.name}. End its name with .h5.")
    tiles, origin = embeddings.tiles, embeddings.origin
    if origin.glass is None and origin.slide_name.lower().endswith(CROPPED_SUFFIXES):
        raise PlutoError(
            f"{path.name} needs the offset of the scanned area, which only {origin.slide_name} itself records. "
            "Export it where that slide can be opened."
        )
    name, size = Path(origin.slide_name).stem, int(origin.settings.get("tile_size") or round(tiles.side))
    attributes: dict[str, Any] = {
        "patch_size": size,
        "patch_size_level0": round(tiles.side),
        "overlap": round(size * (1 - tiles.stride / tiles.side)),
        "name": name,
    }
    if origin.mpp:
        magnification = _magnification(origin.mpp)
        target = magnification * size / tiles.side
        attributes |= {"level0_magnification": _plain(magnification), "target_magnification": _plain(target)}
    if whole := (origin.glass[2:] if origin.glass else origin.slide_size):
        attributes |= {"level0_width": whole[0], "level0_height": whole[1]}
    with replacing(path) as scratch, h5py.File(scratch, "w", locking=False) as file:
        file.attrs[_NOTE] = _Note(origin=origin, side=tiles.side, stride=tiles.stride).model_dump_json()
        file.create_dataset("coords", data=np.rint(tiles.corners).astype(np.int64) + _offset(origin)).attrs.update(
            attributes
        )
        features = file.create_dataset("features", (len(embeddings), embeddings.width), np.float32)
        features.attrs.update(encoder=str(origin.settings.get("backbone")).removeprefix(IMPORTED), name=name)
        start = 0
        for batch in embeddings.batches():
            features[start : start + len(batch)] = batch
            start += len(batch)


def _offset(origin: Origin) -> tuple[int, int]:
    return origin.glass[:2] if origin.glass else (0, 0)


def is_another_tools(path: Path) -> bool:
    """Whether there is a readable HDF5 file here that another tool wrote."""
    try:
        with _opened(path) as file:
            return _NOTE not in file.attrs
    except PlutoError:
        return False


def _magnification(mpp: float) -> float:
    """The objective's usual name where it has one: 0.2527 microns per pixel is 40×."""
    exact = _MPP_AT_1X / mpp
    usual = 10 * 2.0 ** round(math.log2(exact / 10))
    return usual if abs(exact / usual - 1) < 0.2 else exact


def _plain(number: float) -> int | float:
    return round(number) if math.isclose(number, round(number)) else number


@dataclass(frozen=True)
class H5Features:
    path: Path
    width: int
    records_side: bool
    """Whether the file records the tiles' side. If not, it is taken from their spacing."""

    def read(self, rows: Rows) -> Features:
        distinct, back = np.unique(rows, return_inverse=True)
        found = np.empty((len(distinct), self.width), np.float32)
        size = max(1, _READ_BYTES // (8 * self.width or 1))
        with _opened(self.path) as file, np.errstate(over="ignore"):
            features = _dataset(file, "features")
            for start in range(0, len(distinct), size):
                part = distinct[start : start + size]
                is_run = part[-1] - part[0] == len(part) - 1
                found[start : start + size] = features[part[0] : part[-1] + 1] if is_run else features[part]
        if not np.isfinite(found).all():
            raise PlutoError(f"{self.path.name} has features that are not finite numbers. Extract them again.")
        return found if np.array_equal(distinct, rows) else found[back]


def read_h5(path: Path) -> Embeddings:
    """The features stay in the file until they are asked for.

    Another tool's get the backbone `imported:` and their `encoder`, and keep their coordinates as the file has them.
    """
    with _opened(path) as file:
        if "coords" in file and "features" not in file:
            raise PlutoError(f"{path.name} has coordinates but no features. Give the file of extracted features.")
        features, coords = _dataset(file, "features"), _dataset(file, "coords")
        (count, width), attributes = features.shape, coords.attrs
        if coords.shape != (count, 2) or (count and not width):
            raise ValueError(f"its features have the shape {features.shape}, and its coords {coords.shape}")
        corners = coords[:].astype(float)
        if not (np.abs(corners) < _MAX_COORDINATE).all():
            raise ValueError("its coords are not pixel positions")
        if _NOTE in file.attrs:
            note = _Note.model_validate_json(file.attrs[_NOTE])
            corners -= _offset(note.origin)
            on_grid = np.rint(corners / note.stride) * note.stride
            tiles = Tiles(np.where(np.abs(on_grid - corners) <= 0.5, on_grid, corners), note.side, note.stride)
            origin, records_side = note.origin, True
        else:
            side = _recorded_side(attributes)
            tiles, records_side = _tiles(corners, side, attributes), side is not None
            origin = _origin(attributes, features.attrs.get("encoder"))
    if records_side:
        require_drawable(tiles, path)
    return Embeddings(tiles, origin, H5Features(path.absolute(), width, records_side), np.arange(count))


def require_drawable(tiles: Tiles, path: Path) -> None:
    if len(tiles) and np.prod(np.ptp(tiles.corners, axis=0) / tiles.stride + 1) > MAX_SQUARES:
        raise PlutoError(f"The tiles of {path.name} lie too far apart for their size. Check its coords and tile size.")


def spacing(corners: Floats) -> float | None:
    """The commonest step between neighbours in a row or a column, unless the tiles are scattered."""
    steps = []
    for along, across in ((0, 1), (1, 0)):
        gaps = np.diff(corners[np.lexsort((corners[:, along], corners[:, across]))], axis=0)
        steps.append(gaps[(gaps[:, across] == 0) & (gaps[:, along] >= 1), along])
    values, counts = np.unique(np.concatenate(steps), return_counts=True)
    return float(values[counts.argmax()]) if len(values) and 4 * counts.max() >= len(corners) else None


def _recorded_side(attributes: Mapping[str, Any]) -> float | None:
    if side := _number(attributes, "patch_size_level0"):
        return side
    size, level0, target = (
        _number(attributes, name) for name in ("patch_size", "level0_magnification", "target_magnification")
    )
    if size and level0 and target:
        return size * level0 / target
    # CLAM's size is in the pixels of a level whose scale it does not record.
    return size if _number(attributes, "patch_level") == 0 else None


def _tiles(corners: Floats, side: float | None, attributes: Mapping[str, Any]) -> Tiles:
    step = spacing(corners)
    side = side or step or 1.0
    size, overlap = _number(attributes, "patch_size"), _number(attributes, "overlap")
    if not size or overlap is None:
        return Tiles(corners, side, min(side, step or side))
    if overlap >= size:
        raise ValueError("its overlap is not less than its patch_size")
    return Tiles(corners, side, side * (1 - overlap / size))


def _origin(attributes: Mapping[str, Any], encoder: object) -> Origin:
    text = encoder.decode(errors="replace") if isinstance(encoder, bytes) else encoder
    name = "".join(filter(str.isprintable, text[:200])).strip() if isinstance(text, str) else ""
    backbone = IMPORTED + name if name else UNNAMED
    size, target = _number(attributes, "patch_size"), _number(attributes, "target_magnification")
    width, height = _number(attributes, "level0_width"), _number(attributes, "level0_height")
    return Origin(
        settings=imported_settings(backbone, size, _MPP_AT_1X / target if target else None),
        backbone_identity=backbone,
        slide_size=(round(width), round(height)) if width and height else None,
    )


def imported_settings(
    backbone: str, tile_size: float | None, tile_mpp: float | None
) -> dict[str, str | int | float | None]:
    """The settings for imported features. The tiles' size is left out if it is unknown or out of range for a card."""
    settings: dict[str, str | int | float | None] = {"backbone": backbone}
    if tile_size and tile_mpp and 16 <= tile_size <= 2048 and 0.05 <= tile_mpp <= 100:
        settings |= {"tile_size": round(tile_size), "tile_mpp": round(tile_mpp, 4)}
    return settings


def _number(attributes: Mapping[str, Any], name: str) -> float | None:
    if name not in attributes:
        return None
    try:
        value = float(np.asarray(attributes[name]).item())
    except (ValueError, TypeError):
        value = math.nan
    if not 0 <= value < _MAX_COORDINATE:
        raise ValueError(f"its {name} is not a usable number")
    return value


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    if not path.is_file():
        raise PlutoError(f"There is no file {path}. Check its name.")
    try:
        # Locks fail on read-only shares.
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, ValueError, TypeError, LookupError, RuntimeError) as error:
        raise PlutoError(
            f"{path.name} cannot be read as CLAM or TRIDENT features ({one_line(error)}). "
            "Give an HDF5 file with 'features' of shape (N, D) and 'coords' of shape (N, 2)."
        ) from error


def _dataset(file: h5py.File, name: str) -> h5py.Dataset:
    """Links, virtual data sets and external storage are refused, since they could bring in any other file."""
    link = file.get(name, getlink=True)
    if link is None:
        raise ValueError(f"it has no '{name}'")
    if not isinstance(link, h5py.HardLink):
        raise ValueError(f"its '{name}' is a link")
    dataset = file[name]
    if not isinstance(dataset, h5py.Dataset) or dataset.is_virtual or dataset.external:
        raise ValueError(f"its '{name}' is not an array within the file")
    if dataset.ndim != 2 or dataset.dtype.kind not in "fiu":
        raise ValueError(f"its '{name}' is not a table of numbers with a row a tile")
    if dataset.shape[0] > MAX_TILES or dataset.shape[1] > MAX_WIDTH:
        raise ValueError(f"it has more than {MAX_TILES:,} tiles or {MAX_WIDTH:,} numbers a tile")
    if math.prod(dataset.chunks or (1,)) * dataset.dtype.itemsize > _MAX_CHUNK_BYTES:
        raise ValueError(f"its '{name}' has chunks of over 1 GB")
    if dataset.nbytes > _MAX_PACKING * file.id.get_filesize():
        raise ValueError(f"most of its '{name}' was never written")
    return dataset
