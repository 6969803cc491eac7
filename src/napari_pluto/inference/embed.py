"""Embedding a slide's tiles. torch is imported only when a tile needs the network."""

import os
import time
import warnings
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache, lru_cache
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import shapely

from napari_pluto.arrays import Floats, Mask
from napari_pluto.errors import Check, ModelError, PlutoError
from napari_pluto.inference.cohort import OnProgress
from napari_pluto.inference.embed_import import require_imported
from napari_pluto.inference.embed_plan import EmbedJob, doubts, plan_embedding
from napari_pluto.inference.embed_stored import identity_of, stored_embeddings
from napari_pluto.inference.jobs import in_turn, store_root
from napari_pluto.inference.lanes import in_lanes
from napari_pluto.models.backbone_file import OnDownload
from napari_pluto.models.embedding_settings import EmbeddingSettings, backbone_identity
from napari_pluto.models.huge_pages import use_huge_pages
from napari_pluto.results.embeddings import IMPORTED, Embeddings, Features
from napari_pluto.results.regions import as_region
from napari_pluto.slide.cell_grid import Block, Places
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide

if TYPE_CHECKING:
    from napari_pluto.models.encoder import Encoder

__all__ = ["Region", "complete", "embed", "identity_of", "stored_embeddings", "warm_encoder"]

Region: TypeAlias = shapely.Geometry | str | os.PathLike[str] | None
_DEFAULT = EmbeddingSettings()
_SAVE_SECONDS = 2


def embed(
    slide: Slide | str | os.PathLike[str],
    settings: EmbeddingSettings = _DEFAULT,
    *,
    region: Region = None,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    tissue_only: bool = True,
    on_progress: OnProgress = lambda done, total: None,
) -> Embeddings:
    """Embed a slide's tiles. Stored tiles are not done again.

    `region` is a shapely shape in level-0 pixels, or an annotation file; without one it is the slide's tissue, or
    with `tissue_only=False` the whole slide. Embeddings are stored under `out`, or else where the viewer finds them.
    `on_progress` is told how many tiles are done and of how many (0 while that is unknown), and may raise to stop.
    A backbone named `imported:NAME` gives the features that were imported for the slide under that name.
    """
    opened = slide if isinstance(slide, Slide) else open_slide(slide)
    region = as_region(region, opened)
    if settings.backbone.startswith(IMPORTED):
        return require_imported(opened, settings.backbone, store_root(out), region)
    job = plan_embedding(opened, settings, store_root(out), region, tissue_only, lambda done, total: on_progress(0, 0))
    for text in doubts(job.store.manifest.origin, bool(job.wanted.any())):
        warnings.warn(text, stacklevel=2)

    @cache
    def warn_once() -> None:
        warnings.warn(f"Another run is embedding {opened.path.name}. Waiting for it.", stacklevel=2)

    def wait() -> None:
        warn_once()
        on_progress(0, 0)

    return complete(job, lambda: warm_encoder(settings, device), on_progress, wait)


def complete(
    job: EmbedJob,
    load: Callable[[], "Encoder"],
    on_progress: OnProgress,
    on_wait: Callable[[], None],
    check: Check = lambda: None,
) -> Embeddings:
    """Embed and store what is missing. `check` is called often, from other threads, and may raise to stop."""
    if job.store.exists and (found := job.result()) is not None:
        return found
    with in_turn(job.store.folder, on_wait):
        store = job.store.reopened()
        stored = store.embeddings()
        store, missing = store.cut_to(len(stored)), job.missing(stored)
        unsaved: list[tuple[Floats, Features]] = []
        done, total, saved_at = 0, int(np.count_nonzero(missing)), time.monotonic()
        try:
            if total:
                with closing(_batches(job, missing, load(), check)) as batches:
                    on_progress(0, total)
                    for places, features in batches:
                        unsaved.append((job.grid.corners(places), features))
                        if time.monotonic() - saved_at > _SAVE_SECONDS:
                            pieces, unsaved = unsaved, []
                            store, saved_at = store.appended(pieces), time.monotonic()
                        done += len(places)
                        on_progress(done, total)
        finally:
            if unsaved:
                store.appended(unsaved)
        if (found := job.result()) is None:
            raise PlutoError(f"The embeddings in {store.folder} cannot be read back. Check the disk, and try again.")
    return found


def _batches(
    job: EmbedJob, missing: Mask, encoder: "Encoder", check: Check
) -> Generator[tuple[Places, Features], None, None]:
    """Reads, batches and lanes are the same in a resumed run as in an unbroken one, so that it rounds the same."""

    def read(task: tuple[Places, Places], check: Check) -> tuple[Block, Places]:
        wanted, to_do = task
        return job.grid.read(job.slide, wanted), to_do

    def run(task: tuple[Block, Places], check: Check) -> tuple[Places, Features]:
        block, places = task
        features = encoder.embed(block.tiles(places), check)
        if not np.isfinite(features).all():
            raise ModelError("The backbone gave numbers that are not finite. Try --device cpu, or another backbone.")
        return places, features

    size = encoder.batch
    with (
        encoder.lanes(-(-int(np.count_nonzero(job.wanted)) // size)) as lanes,
        ThreadPoolExecutor(lanes.count, "reader") as readers,
        closing(in_lanes(read, job.blocks(missing), readers, 1, check)) as blocks,
    ):
        tasks = ((block, places[at : at + size]) for block, places in blocks for at in range(0, len(places), size))
        yield from in_lanes(run, tasks, lanes.pool, lanes.count, check)


def warm_encoder(settings: EmbeddingSettings, device: str, on_download: OnDownload | None = None) -> "Encoder":
    """The last one that was used stays loaded."""
    return _load(settings, backbone_identity(settings.backbone), device, on_download)


@lru_cache(maxsize=1)
def _load(settings: EmbeddingSettings, identity: str, device: str, on_download: OnDownload | None) -> "Encoder":
    use_huge_pages()
    from napari_pluto.models.encoder import load_encoder

    return load_encoder(settings, device, on_download)
