"""Taking in a slide's features from an HDF5 file, so that heads and heatmaps use them like any others."""

import hashlib
import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from napari_pluto.errors import PlutoError
from napari_pluto.inference.cohort import OnProgress
from napari_pluto.inference.embed_plan import cell_grid_for, on_slide
from napari_pluto.inference.jobs import in_turn
from napari_pluto.models.embedding_settings import EmbeddingSettings
from napari_pluto.results.embeddings import IMPORTED, Embeddings, Origin, Rows
from napari_pluto.results.embeddings_store import (
    EmbeddingStore,
    Manifest,
    embedding_store_for,
    embeddings_folder,
    open_embedding_store,
)
from napari_pluto.results.hdf5 import H5Features, imported_settings, read_h5, require_drawable, spacing
from napari_pluto.results.tiles import Tiles
from napari_pluto.slide.slide import Slide


@dataclass(frozen=True)
class ImportHints:
    """What the user says of another tool's features, in place of what their file says."""

    name: str | None = None
    tile_size: int | None = None
    tile_mpp: float | None = None


def read_for_slide(slide: Slide, path: Path, hints: ImportHints) -> Embeddings:
    """A file's features, once they are seen to fit the slide."""
    found = read_h5(path)
    origin = found.origin
    if not len(found):
        raise PlutoError(f"{path.name} holds no tiles. Extract its features again, or leave {slide.path.name} out.")
    if origin.slide_size not in (None, (slide.width, slide.height)):
        raise PlutoError(f"{path.name} is of a slide of another size than {slide.path.name}. Give that slide's file.")
    if origin.slide_fingerprint not in ("", slide.fingerprint):
        raise PlutoError(f"{path.name} was made from another slide than {slide.path.name}. Give that slide's file.")
    if origin.is_imported:
        found = _with_hints(found, slide, path, hints)
    elif origin.mpp != slide.mpp:
        raise PlutoError(f"{path.name} was made at another mpp than {slide.path.name} has. Give --mpp {origin.mpp}.")
    corners = found.tiles.corners
    if off := np.count_nonzero(((corners >= [slide.width, slide.height]) | (corners <= -found.tiles.side)).any(axis=1)):
        raise PlutoError(
            f"{off:,} of the {len(found):,} tiles of {path.name} lie off {slide.path.name}. "
            "Check that the file is this slide's, and that its coords are level-0 x and y."
        )
    require_drawable(found.tiles, path)
    return replace(found, origin=on_slide(found.origin, slide))


def _with_hints(found: Embeddings, slide: Slide, path: Path, hints: ImportHints) -> Embeddings:
    assert isinstance(found.source, H5Features)
    tiles, step = found.tiles, spacing(found.tiles.corners)
    size = hints.tile_size or found.origin.settings.get("tile_size")
    if hints.tile_size:
        side = float(round(hints.tile_size * (hints.tile_mpp / slide.require_mpp() if hints.tile_mpp else 1)))
        # Tiles of 256 px at 0.5 on a slide of 0.2527 were cut 512 px wide, not 507.
        side = step if step and abs(step / side - 1) < 0.1 else max(1.0, side)
        tiles = Tiles(tiles.corners, side, min(side, step or side))
    elif not found.source.records_side:
        if step is None:
            raise PlutoError(f"{path.name} does not record its tiles' size. Give it with --tile-size and --tile-mpp.")
        warnings.warn(
            f"{path.name} does not record its tiles' size, so their spacing of {step:g} level-0 px is used. "
            "If they overlap or have gaps, give --tile-size and --tile-mpp.",
            stacklevel=2,
        )
    backbone = IMPORTED + hints.name.removeprefix(IMPORTED) if hints.name else found.origin.backbone_identity
    pixels = float(size or min(tiles.side, 2048))
    settings = imported_settings(backbone, pixels, slide.mpp * tiles.side / pixels if slide.mpp else None)
    stat = path.stat()
    origin = Origin(settings=settings, backbone_identity=backbone, file_stamp=f"{stat.st_size} {stat.st_mtime_ns}")
    return replace(found, tiles=tiles, origin=origin)


def import_embeddings(
    slide: Slide, found: Embeddings, root: Path, on_progress: OnProgress = lambda done, total: None
) -> Embeddings:
    """Store what `read_for_slide` gave. Our own features join any that are stored, and others replace their name's."""

    def wait() -> None:
        on_progress(0, 0)

    if not found.origin.is_imported:
        return _join(slide, found, root, on_progress, wait)
    home = _home(slide, found.origin.backbone_identity, root)
    manifest = Manifest(origin=found.origin, side=found.tiles.side, stride=found.tiles.stride)
    with in_turn(home, wait):
        shutil.rmtree(home / "draft", ignore_errors=True)
        _copy(found, EmbeddingStore(home / "draft", manifest), on_progress)
        earlier = list(home.glob("import-*"))
        # A new name, so that whoever still reads the old folder gets an error and never the wrong rows.
        folder = (home / "draft").rename(home / f"import-{manifest.created:%Y%m%d-%H%M%S-%f}")
        for old in earlier:
            shutil.rmtree(old)
    return open_embedding_store(folder).embeddings()


def _join(slide: Slide, found: Embeddings, root: Path, on_progress: OnProgress, wait: Callable[[], None]) -> Embeddings:
    grid = cell_grid_for(slide, EmbeddingSettings(**found.origin.settings))
    places = grid.places(found.tiles.corners)
    is_on_grid = np.allclose(grid.corners(places), found.tiles.corners, rtol=0, atol=1e-3)
    if not is_on_grid or (places < 0).any() or (places >= grid.shape[::-1]).any():
        raise PlutoError(f"The features of {slide.path.name} were moved since they were exported. Export them again.")
    store = embedding_store_for(root, found.origin, grid.side, grid.step)
    with in_turn(store.folder, wait):
        store = store.reopened()
        stored = store.embeddings()
        if len(stored) and stored.width != found.width:
            raise PlutoError(f"The features of {slide.path.name} were changed since their export. Export them again.")
        cells, firsts = np.unique(places @ [1, grid.shape[1]], return_index=True)
        new = firsts[~np.isin(cells, grid.places(stored.tiles.corners) @ [1, grid.shape[1]])]
        _copy(_some(found, new), store.cut_to(len(stored)), on_progress)
    return found


def _copy(found: Embeddings, store: EmbeddingStore, on_progress: OnProgress) -> None:
    done = 0
    for batch in found.batches():
        store = store.appended([(found.tiles.corners[done : done + len(batch)], batch)])
        done += len(batch)
        on_progress(done, len(found))


def imported_embeddings(
    slide: Slide, backbone: str, root: Path, region: shapely.Geometry | None = None
) -> Embeddings | None:
    """None unless they are there, and whole. A region keeps the tiles whose centres are in it."""
    folder = max(_home(slide, backbone, root).glob("import-*"), default=None)
    if folder is None:
        return None
    store = open_embedding_store(folder)
    found = store.embeddings()
    if len(found) < store.manifest.count:
        return None
    found = replace(found, origin=on_slide(found.origin, slide))
    return found if region is None else _some(found, shapely.intersects_xy(region, found.tiles.centres).nonzero()[0])


def require_imported(slide: Slide, backbone: str, root: Path, region: shapely.Geometry | None = None) -> Embeddings:
    if (found := imported_embeddings(slide, backbone, root, region)) is None:
        raise PlutoError(
            f"{slide.path.name} has no features of '{backbone.removeprefix(IMPORTED)}' in {root.parent}. "
            "Import them with 'napari-pluto embed --import-h5', into the same --out."
        )
    return found


def _some(found: Embeddings, numbers: Rows) -> Embeddings:
    return replace(found, tiles=replace(found.tiles, corners=found.tiles.corners[numbers]), rows=found.rows[numbers])


def _home(slide: Slide, backbone: str, root: Path) -> Path:
    name = hashlib.sha256(backbone.encode(errors="backslashreplace")).hexdigest()[:12]
    return embeddings_folder(root, slide.fingerprint) / f"imported-{name}"
