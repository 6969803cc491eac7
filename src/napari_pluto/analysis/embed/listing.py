"""Listing a slide's stored and imported embeddings, without finding or downloading any backbone."""

from dataclasses import dataclass, replace

import numpy as np

from napari_pluto.analysis.embed.importing import imported_embeddings
from napari_pluto.analysis.embed.plan import native_store, plan_embedding
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.storage.embeddings.embeddings import Embeddings, Features, Origin, Rows
from napari_pluto.storage.embeddings.store import list_embedding_stores


@dataclass(frozen=True, eq=False)
class StoredEmbeddings:
    embeddings: Embeddings
    settings: EmbeddingSettings
    is_whole: bool
    """Whether no tissue is left to embed."""

    def has_tiles_of(self, other: Embeddings) -> bool:
        return self.embeddings.source == other.source and np.array_equal(self.embeddings.rows, other.rows)


def list_embeddings(store: SlideStore, progress: Progress = SILENT) -> tuple[list[StoredEmbeddings], list[str]]:
    """A slide's embeddings, and a message for each damaged store.

    Complete ones come first, then those without a head's own stride, then the newest.
    """
    (stores, faults), found = list_embedding_stores(store.folder), []
    for each in stores:
        try:
            if (stored := _read(store, each.manifest.origin, progress)) and len(stored.embeddings):
                found.append(stored)
        except PlutoError as error:
            faults.append(str(error))
    return sorted(found, key=lambda each: (not each.is_whole, each.settings.stride != each.settings.tile_size)), faults


def _read(store: SlideStore, origin: Origin, progress: Progress) -> StoredEmbeddings | None:
    settings = EmbeddingSettings(**origin.settings)
    if origin.is_imported:
        imported = imported_embeddings(store, origin.backbone_identity)
        return StoredEmbeddings(imported, settings, is_whole=True) if imported else None
    if origin.mpp != store.mpp:
        return None
    embeddings = native_store(store, settings, origin.backbone_identity)
    plan = plan_embedding(store, settings, progress=progress, embeddings=embeddings)
    found = plan.finished()
    return StoredEmbeddings(found, settings, is_whole=len(found) >= int(np.count_nonzero(plan.wanted)))


def with_progress(embeddings: Embeddings, progress: Progress) -> Embeddings:
    """The same embeddings, but reading them is reported, and so can be cancelled."""
    return replace(embeddings, source=_Counted(embeddings, progress))


@dataclass
class _Counted:
    embeddings: Embeddings
    progress: Progress
    done: int = 0

    @property
    def width(self) -> int:
        return self.embeddings.width

    def read(self, rows: Rows) -> Features:
        self.progress.stage("Exporting", self.done, len(self.embeddings))
        self.done += len(rows)
        return self.embeddings.source.read(rows)
