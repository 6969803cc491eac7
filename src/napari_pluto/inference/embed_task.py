"""Embedding, or importing the features of, one slide of a cohort."""

import hashlib
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import shapely

from napari_pluto.errors import PlutoError
from napari_pluto.inference.cohort import Figures, OnProgress
from napari_pluto.inference.embed import embed, stored_embeddings
from napari_pluto.inference.embed_import import (
    ImportHints,
    import_embeddings,
    imported_embeddings,
    read_for_slide,
    require_imported,
)
from napari_pluto.inference.embed_plan import cell_grid_for, doubts, region_cells
from napari_pluto.inference.embed_stored import lead_of_former_default
from napari_pluto.inference.jobs import store_root
from napari_pluto.inference.receipts import deliver, read_receipt
from napari_pluto.locations import stem_of
from napari_pluto.models.backbone_file import BUILT_IN, REPOSITORY, find_backbone_file
from napari_pluto.models.embedding_settings import EmbeddingSettings
from napari_pluto.results.embeddings import IMPORTED, Embeddings
from napari_pluto.results.hdf5 import is_another_tools
from napari_pluto.slide.slide import Slide


@dataclass(frozen=True)
class EmbedTask:
    settings: EmbeddingSettings
    out: Path | None
    """None stores them where the viewer looks, and exports nothing."""
    formats: tuple[str, ...] = ()
    region: shapely.Geometry | None = None
    tissue_only: bool = True
    device: str = "auto"

    columns = ("tiles",)

    @property
    def root(self) -> Path:
        return store_root(self.out)

    def check(self, slide: Slide) -> None:
        if self.settings.backbone.startswith(IMPORTED):
            require_imported(slide, self.settings.backbone, self.root)
            return
        grid = cell_grid_for(slide, self.settings)
        if self.region is not None:
            region_cells(slide, grid, self.region)

    def recall(self, slide: Slide, stem: str) -> Figures | None:
        if self.out and self.formats:
            _require_room(self.out, stem)
        found = self.stored(slide)
        if found is None or (self.out and not _is_exported(found, self.out, stem, self.formats)):
            return None
        for text in doubts(found.origin, len(found) > 0):
            warnings.warn(text, stacklevel=2)
        return {"tiles": len(found)}

    def prepare(self) -> None:
        if self.settings.backbone in BUILT_IN:  # Any other was fetched to learn its identity.
            find_backbone_file()

    def run(self, slide: Slide, stem: str, on_progress: OnProgress) -> Figures:
        if not self.settings.names_backbone and lead_of_former_default(slide, self.settings, self.root) > 0:
            warnings.warn(
                f"{slide.path.name} is embedded again, on {self.settings.backbone}. Its embeddings on {REPOSITORY} "
                f"stay stored, though any export is replaced, and --backbone {REPOSITORY} uses those.",
                stacklevel=2,
            )
        found = self.embedded(slide, on_progress)
        if self.out:
            _export(found, self.out, stem, self.formats)
        return {"tiles": len(found)}

    def stored(self, slide: Slide) -> Embeddings | None:
        return stored_embeddings(slide, self.settings, self.root, self.region, self.tissue_only)

    def embedded(self, slide: Slide, on_progress: OnProgress) -> Embeddings:
        on_progress(0, 0)
        return embed(
            slide,
            self.settings,
            region=self.region,
            out=self.out,
            device=self.device,
            tissue_only=self.tissue_only,
            on_progress=on_progress,
        )


@dataclass(frozen=True)
class ImportTask:
    source: Path
    """An HDF5 file, or a folder of them that are named after the slides."""
    out: Path
    formats: tuple[str, ...] = ()
    hints: ImportHints = field(default_factory=ImportHints)
    shared_stems: frozenset[str] = frozenset()
    """Folded. A file of such a name could be either slide's, and CLAM's do not say whose they are."""

    columns = ("tiles", "features")

    @property
    def root(self) -> Path:
        return store_root(self.out)

    def check(self, slide: Slide) -> None:
        self._read(slide)

    def recall(self, slide: Slide, stem: str) -> Figures | None:
        if self.formats:
            _require_room(self.out, stem)
        found = self._read(slide)
        stored = imported_embeddings(slide, found.origin.backbone_identity, self.root)
        if stored is None or digest(stored) != digest(found) or not _is_exported(found, self.out, stem, self.formats):
            return None
        return {"tiles": len(found), "features": found.width}

    def prepare(self) -> None:
        """No model is needed."""

    def run(self, slide: Slide, stem: str, on_progress: OnProgress) -> Figures:
        found = import_embeddings(slide, self._read(slide), self.root, on_progress)
        _export(found, self.out, stem, self.formats)
        return {"tiles": len(found), "features": found.width}

    def _read(self, slide: Slide) -> Embeddings:
        if stem_of(slide.path).casefold() in self.shared_stems:
            raise PlutoError(
                f"{slide.path} shares its name with another slide. Import it alone, and give --import-h5 its own file."
            )
        path = self.source / f"{stem_of(slide.path)}.h5" if self.source.is_dir() else self.source
        if not path.is_file():
            raise PlutoError(f"{slide.path.name} has no features in {path}. Name each file after its slide.")
        return read_for_slide(slide, path, self.hints)


def digest(found: Embeddings) -> str:
    """Changes with what made the embeddings, and with which tiles they are of."""
    tiles = found.tiles
    text = f"{found.origin.model_dump_json()} {tiles.side} {tiles.stride}"
    return hashlib.sha256(text.encode() + np.ascontiguousarray(tiles.corners).tobytes()).hexdigest()


def _require_room(out: Path, stem: str) -> None:
    if is_another_tools(path := out / f"{stem}.h5"):
        raise PlutoError(f"The export would write over {path}, which another tool made. Give another --out.")


def _export(found: Embeddings, out: Path, stem: str, formats: tuple[str, ...]) -> None:
    if formats:
        deliver(store_root(out), f"{stem}.h5", [out / f"{stem}.h5"], found.export, {"tiles": digest(found)}, {})


def _is_exported(found: Embeddings, out: Path, stem: str, formats: tuple[str, ...]) -> bool:
    if not formats:
        return True
    receipt = read_receipt(store_root(out), f"{stem}.h5", [out / f"{stem}.h5"])
    return receipt is not None and receipt.settings == {"tiles": digest(found)}
