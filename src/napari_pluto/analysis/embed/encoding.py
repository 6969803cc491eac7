"""Running the backbone over the tiles that are not stored yet. torch is imported only when there is one."""

import time
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from napari_pluto.analysis.embed.plan import EmbeddingPlan
from napari_pluto.analysis.lanes import in_lanes
from napari_pluto.analysis.warm import LastModel
from napari_pluto.arrays import Floats, Mask
from napari_pluto.errors import Check, PlutoError
from napari_pluto.locks import folder_lock
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings, backbone_identity
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.embedding_grid import Block, Places
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.embeddings.embeddings import Embeddings, Features

if TYPE_CHECKING:
    from napari_pluto.models.backbone.encoder.encoder import Encoder

EMBEDDING = "Embedding"
_SAVE_SECONDS = 2
_Batch = list[tuple[Block, Places]]
_last = LastModel["Encoder"]()


def embed_missing(
    slide_store: SlideStore, plan: EmbeddingPlan, settings: EmbeddingSettings, device: str, progress: Progress
) -> Embeddings:
    """Embed and store the tiles that are missing, and return all that are wanted."""
    if plan.store.exists and (found := plan.result()) is not None:
        return found
    with folder_lock(plan.store.folder, progress, f"Another run is embedding {slide_store.name}. Waiting for it."):
        store = plan.store.reopened()
        stored = store.embeddings()
        store, missing = store.cut_to(len(stored)), plan.missing(stored)
        unsaved: list[tuple[Floats, Features]] = []
        done, total, saved_at = 0, int(np.count_nonzero(missing)), time.monotonic()
        try:
            if total:
                encoder = warm_encoder(settings, device, progress)
                with closing(_batches(slide_store.slide, plan, missing, encoder, progress.check)) as batches:
                    progress.stage(EMBEDDING, 0, total)
                    for places, features in batches:
                        unsaved.append((plan.grid.corners(places), features))
                        if time.monotonic() - saved_at > _SAVE_SECONDS:
                            pieces, unsaved = unsaved, []
                            store, saved_at = store.appended(pieces), time.monotonic()
                        done += len(places)
                        progress.stage(EMBEDDING, done, total)
        finally:
            if unsaved:
                store.appended(unsaved)
        if (found := plan.result()) is None:
            raise PlutoError(f"The embeddings in {store.folder} cannot be read back. Check the disk, and try again.")
    return found


def _batches(
    slide: Slide, plan: EmbeddingPlan, missing: Mask, encoder: "Encoder", check: Check
) -> Generator[tuple[Places, Features], None, None]:
    """A resumed run uses the same reads, batches and threads as an unbroken one, so that it gives the same numbers."""
    # Embeddings must not depend on whether the viewer has built an overview.
    slide = replace(slide, levels=tuple(level for level in slide.levels if not level.cached))

    def read(task: tuple[Places, Places], check: Check) -> tuple[Block, Places]:
        wanted, to_do = task
        return plan.grid.read(slide, wanted), to_do

    def run(batch: _Batch, check: Check) -> tuple[Places, Features]:
        tiles = np.concatenate([block.tiles(places) for block, places in batch])
        return np.concatenate([places for _, places in batch]), encoder.embed(tiles, check)

    size = encoder.batch
    with (
        encoder.lanes(-(-int(np.count_nonzero(plan.wanted)) // size)) as lanes,
        ThreadPoolExecutor(lanes.count, "reader") as readers,
        # Blocks are large, so only about one for each reader is read ahead.
        closing(in_lanes(read, plan.blocks(slide, missing), readers, -(-lanes.count // 3), check)) as blocks,
    ):
        yield from in_lanes(run, _filled(blocks, size), lanes.pool, lanes.count, check)


def _filled(blocks: Iterable[tuple[Block, Places]], size: int) -> Iterator[_Batch]:
    """Batches that run on from one block to the next, so that all but the last are full."""
    batch, room = _Batch(), size
    for block, places in blocks:
        while len(places):
            taken, places = places[:room], places[room:]
            batch.append((block, taken))
            if not (room := room - len(taken)):
                yield batch
                batch, room = [], size
    if batch:
        yield batch


def warm_encoder(settings: EmbeddingSettings, device: str, progress: Progress = SILENT) -> "Encoder":
    """Load an encoder. The one that was used last stays loaded."""

    def load() -> "Encoder":
        from napari_pluto.models.backbone.encoder.encoder import load_encoder

        return load_encoder(settings, device, progress)

    return _last.get((settings, backbone_identity(settings.backbone), device), load, progress)
