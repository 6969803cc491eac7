"""Taking in a slide's features from an HDF5 file, so that heads and heatmaps use them like any others."""

import hashlib
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from napari_pluto.analysis.embed.plan import native_store, on_slide, tile_grid_for
from napari_pluto.atomic import move
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Glass
from napari_pluto.locks import folder_lock
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.cards import file_digest
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.glass import glass_of
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.embeddings.embeddings import IMPORTED, Embeddings, Origin
from napari_pluto.storage.embeddings.hdf5 import H5Features, imported_settings, read_h5, require_drawable, spacing
from napari_pluto.storage.embeddings.store import (
    EmbeddingStore,
    Manifest,
    embeddings_folder,
    open_embedding_store,
)
from napari_pluto.storage.embeddings.tiles import Tiles
from napari_pluto.wording import option


@dataclass(frozen=True)
class ImportHints:
    """The user's description of another tool's features, which overrides what their file records."""

    name: str | None = None
    tile_size: int | None = None
    tile_mpp: float | None = None


def read_for_slide(slide: Slide | SlideStore, path: Path, hints: ImportHints) -> Embeddings:
    """Read a file's features, and check that they fit the slide's size and resolution."""
    found = read_h5(path)
    origin = found.origin
    if not len(found):
        raise PlutoError(f"{path.name} holds no tiles. Extract its features again, or leave {slide.path.name} out.")
    glass = _glass(slide)
    if origin.slide_size not in (None, (slide.width, slide.height), glass[2:]):
        raise PlutoError(f"{path.name} is of a slide of another size than {slide.path.name}. Give that slide's file.")
    if origin.is_imported:
        found = _in_scanned_area(_with_hints(found, slide, path, hints), origin, slide)
    elif origin.mpp != slide.mpp:
        raise PlutoError(
            f"{path.name} was made at another mpp than {slide.path.name} has. Give {option('mpp', origin.mpp)}."
        )
    off = _count_off(found, slide.width, slide.height)
    # Other tools may tile some of the glass around the scanned area.
    if 2 * off > len(found) or _count_off(found.moved(glass.left, glass.top), glass.width, glass.height):
        raise PlutoError(
            f"{off:,} of the {len(found):,} tiles of {path.name} lie off {slide.path.name}. "
            "Check that the file is this slide's, and that its coords are level-0 x and y as OpenSlide counts them."
        )
    require_drawable(found.tiles, path)
    return found


def _glass(slide: Slide | SlideStore) -> Glass:
    return glass_of(slide) if isinstance(slide, Slide) else slide.glass or glass_of(slide.slide)


def _count_off(found: Embeddings, width: int, height: int) -> int:
    corners = found.tiles.corners
    return int(((corners >= [width, height]) | (corners <= -found.tiles.side)).any(axis=1).sum())


def _in_scanned_area(found: Embeddings, recorded: Origin, slide: Slide | SlideStore) -> Embeddings:
    """Move another tool's tiles from OpenSlide's coordinates to ours, unless they are known to be in ours."""
    if recorded.glass is not None:
        return found
    glass = _glass(slide)
    moved = found.moved(-glass.left, -glass.top)
    if recorded.slide_fingerprint:
        # Version 0.1 kept them as their file had them, and its user may have subtracted the offset.
        return found if _count_off(moved, slide.width, slide.height) else moved
    return found if recorded.slide_size == (slide.width, slide.height) else moved


def _with_hints(found: Embeddings, slide: Slide | SlideStore, path: Path, hints: ImportHints) -> Embeddings:
    assert isinstance(found.source, H5Features)
    tiles, step = found.tiles, spacing(found.tiles.corners)
    size = hints.tile_size or found.origin.settings.get("tile_size")
    if hints.tile_size:
        side = float(round(hints.tile_size * (hints.tile_mpp / slide.require_mpp() if hints.tile_mpp else 1)))
        # Tiles of 256 px at 0.5 on a slide of 0.2527 were cut 512 px wide, not 507.
        side = step if step and abs(step / side - 1) < 0.1 else max(1.0, side)
        tiles = Tiles(tiles.corners, side, min(side, step or side))
    elif not found.source.records_side and step is None:
        raise PlutoError(f"{path.name} does not record its tiles' size. Give it with {_size_options()}.")
    backbone = IMPORTED + hints.name.removeprefix(IMPORTED) if hints.name else found.origin.backbone_identity
    pixels = float(size or min(tiles.side, 2048))
    settings = imported_settings(backbone, pixels, slide.mpp * tiles.side / pixels if slide.mpp else None)
    return replace(found, tiles=tiles, origin=Origin(settings=settings, backbone_identity=backbone))


def _size_options() -> str:
    return f"{option('tile_size')} and {option('tile_mpp')}"


def import_embeddings(store: SlideStore, path: Path, hints: ImportHints, progress: Progress = SILENT) -> Embeddings:
    """Store a file's features. Ours are added to those stored; another tool's replace the import of that name."""
    found = read_for_slide(store, path, hints)
    made_from = found.origin.slide_fingerprint
    if made_from not in ("", store.identity) and made_from != store.slide.released_fingerprint():
        raise PlutoError(f"{path.name} was made from another slide than {store.name}. Give that slide's file.")
    if made_from not in ("", store.identity) and not found.origin.is_imported and store.slide.misread().causes:
        raise PlutoError(f"{path.name} was made by version 0.1, which misread {store.name}. Embed the slide anew.")
    origin = on_slide(found.origin, store)
    if not origin.is_imported:
        return _join(store, replace(found, origin=origin), progress)
    if isinstance(found.source, H5Features) and not found.source.records_side and not hints.tile_size:
        progress.warn(
            f"{path.name} does not record its tiles' size, so their spacing of {found.tiles.side:g} level-0 px is "
            f"used. If they overlap or have gaps, give {_size_options()}."
        )
    home = _import_folder(store, origin.backbone_identity)
    origin = origin.model_copy(update={"file_stamp": file_digest(path)})
    manifest = Manifest(origin=origin, side=found.tiles.side, stride=found.tiles.stride)
    with folder_lock(home, progress):
        shutil.rmtree(home / "draft", ignore_errors=True)
        _copy(found, EmbeddingStore(home / "draft", manifest), progress)
        earlier = list(home.glob("import-*"))
        # The folder gets a new name, so that a reader of the old one gets an error and never the wrong rows.
        folder = home / f"import-{manifest.created:%Y%m%d-%H%M%S-%f}"
        move(home / "draft", folder)
        for old in earlier:
            shutil.rmtree(old)
    return open_embedding_store(folder).embeddings()


def _join(slide: SlideStore, found: Embeddings, progress: Progress) -> Embeddings:
    settings = EmbeddingSettings(**found.origin.settings)
    grid = tile_grid_for(slide, settings)
    places = grid.places(found.tiles.corners)
    is_on_grid = np.allclose(grid.corners(places), found.tiles.corners, rtol=0, atol=1e-3)
    if not is_on_grid or (places < 0).any() or (places >= grid.shape[::-1]).any():
        raise PlutoError(
            f"The features of {slide.path.name} were moved since they were exported. Embed the slide instead."
        )
    store = native_store(slide, settings, found.origin.backbone_identity)
    with folder_lock(store.folder, progress):
        store = store.reopened()
        stored = store.embeddings()
        if len(stored) and stored.width != found.width:
            raise PlutoError(
                f"The features of {slide.path.name} were changed since their export. Embed the slide instead."
            )
        squares, firsts = np.unique(places @ [1, grid.shape[1]], return_index=True)
        new = firsts[~np.isin(squares, grid.places(stored.tiles.corners) @ [1, grid.shape[1]])]
        _copy(found.subset(new), store.cut_to(len(stored)), progress)
    return found


def _copy(found: Embeddings, store: EmbeddingStore, progress: Progress) -> None:
    done = 0
    for batch in found.batches():
        store = store.appended([(found.tiles.corners[done : done + len(batch)], batch)])
        done += len(batch)
        progress.stage("Importing", done, len(found))


def imported_embeddings(store: SlideStore, backbone: str, region: shapely.Geometry | None = None) -> Embeddings | None:
    """The features imported under this name, or None if any is missing. A region keeps the tiles centred in it."""
    folder = max(_import_folder(store, backbone).glob("import-*"), default=None)
    if folder is None:
        return None
    imported = open_embedding_store(folder)
    found = imported.embeddings()
    if len(found) < imported.manifest.count:
        return None
    found = replace(_in_scanned_area(found, found.origin, store), origin=on_slide(found.origin, store))
    return found if region is None else found.subset(shapely.intersects_xy(region, found.tiles.centres).nonzero()[0])


def _import_folder(store: SlideStore, backbone: str) -> Path:
    name = hashlib.sha256(backbone.encode(errors="backslashreplace")).hexdigest()[:12]
    return embeddings_folder(store.folder) / f"imported-{name}"
