"""Finding the embeddings that a slide has already, whoever made them. No backbone is looked for, or downloaded."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_pluto.errors import PlutoError
from napari_pluto.inference.embed_import import imported_embeddings
from napari_pluto.inference.embed_plan import EmbedJob, cell_grid_for
from napari_pluto.inference.explore_features import OnProgress
from napari_pluto.inference.tissue import find_tissue
from napari_pluto.models.embedding_settings import EmbeddingSettings
from napari_pluto.results.embeddings import Embeddings, Features, Rows
from napari_pluto.results.embeddings_store import EmbeddingStore, embeddings_folder, open_embedding_store
from napari_pluto.slide.slide import Slide


@dataclass(frozen=True, eq=False)
class Stored:
    embeddings: Embeddings
    settings: EmbeddingSettings
    is_whole: bool
    """Whether no tissue is left to embed."""

    def is_made_like(self, other: Embeddings) -> bool:
        """A backbone is known by its weights, whatever it is called."""
        return self.embeddings.origin.backbone_identity == other.origin.backbone_identity and (
            self.settings == EmbeddingSettings(**other.origin.settings | {"backbone": self.settings.backbone})
        )

    def has_tiles_of(self, other: Embeddings) -> bool:
        return self.embeddings.source == other.source and np.array_equal(self.embeddings.rows, other.rows)


def stored_on(slide: Slide, root: Path, on_progress: OnProgress) -> tuple[list[Stored], list[str]]:
    """The likeliest to be wanted come first: whole, then not made for one head, then new. Also, what is damaged."""
    home = embeddings_folder(root, slide.fingerprint)
    stores, found, faults = [], [], []
    for manifest in (*home.glob("*/manifest.json"), *home.glob("*/import-*/manifest.json")):
        try:
            stores.append(open_embedding_store(manifest.parent))
        except PlutoError as error:
            faults.append(str(error))
    for store in sorted(stores, key=lambda store: store.manifest.created.timestamp(), reverse=True):
        try:
            if (stored := _read(slide, root, store, on_progress)) and len(stored.embeddings):
                found.append(stored)
        except PlutoError as error:
            faults.append(str(error))
    return sorted(found, key=lambda each: (not each.is_whole, each.settings.stride != each.settings.tile_size)), faults


def _read(slide: Slide, root: Path, store: EmbeddingStore, on_progress: OnProgress) -> Stored | None:
    origin = store.manifest.origin
    settings = EmbeddingSettings(**origin.settings)
    if origin.is_imported:
        imported = imported_embeddings(slide, origin.backbone_identity, root)
        return Stored(imported, settings, is_whole=True) if imported else None
    if origin.mpp != slide.mpp:
        return None
    grid = cell_grid_for(slide, settings)
    job = EmbedJob(slide, grid, store, grid.cells_on(find_tissue(slide, root, on_progress).mask))
    missing = job.missing(store.embeddings())
    done = replace(job, wanted=job.wanted & ~missing).result()
    return Stored(done, settings, is_whole=not missing.any()) if done else None


def with_progress(embeddings: Embeddings, on_progress: OnProgress) -> Embeddings:
    """The same, but reading through them is reported, and so can be cancelled."""
    return replace(embeddings, source=_Counted(embeddings, on_progress))


@dataclass
class _Counted:
    embeddings: Embeddings
    on_progress: OnProgress
    done: int = 0

    @property
    def width(self) -> int:
        return self.embeddings.width

    def read(self, rows: Rows) -> Features:
        self.on_progress(self.done, len(self.embeddings))
        self.done += len(rows)
        return self.embeddings.source.read(rows)
