"""Embedding a slide, and importing its features from a file. Nothing here imports torch until a tile needs it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import shapely

from napari_pluto.analysis.contract import Analysis, Export
from napari_pluto.analysis.embed import encoding
from napari_pluto.analysis.embed.area import TISSUE_RANK, TileArea, short_digest
from napari_pluto.analysis.embed.importing import ImportHints, import_embeddings, imported_embeddings, read_for_slide
from napari_pluto.analysis.embed.listing import list_embeddings
from napari_pluto.analysis.embed.plan import (
    EmbeddingPlan,
    embedding_warnings,
    existing_store,
    plan_embedding,
    region_tiles,
    require_normalisation,
    tile_grid_for,
)
from napari_pluto.analysis.options import TRANSIENT
from napari_pluto.analysis.regions import OnlyHoles, read_region, region_shape
from napari_pluto.analysis.tissue.finding import find_tissue, tissue_inputs
from napari_pluto.errors import PlutoError
from napari_pluto.locations import stem_of
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.backbone.starting_weights import BUILT_IN, find_backbone_file
from napari_pluto.models.cards import file_digest
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.embeddings.embeddings import IMPORTED, Embeddings
from napari_pluto.storage.embeddings.hdf5 import is_another_tools, read_h5
from napari_pluto.storage.embeddings.store import EmbeddingStore
from napari_pluto.wording import option


class Embed(TileArea[Embeddings]):
    name: ClassVar[str] = "embed"
    all_formats: ClassVar[tuple[str, ...]] = ("h5",)

    settings: dict[str, str | int | float | None] = {}  # noqa: RUF012 - pydantic copies it.
    """The fields of `EmbeddingSettings` that were given."""
    formats: tuple[str, ...] = ("h5",)
    is_for_head: Annotated[bool, TRANSIENT] = False
    """A head reads what it was trained on, even if the backbone's normalisation had to be assumed."""

    @classmethod
    def from_settings(cls, settings: EmbeddingSettings, **options: Any) -> Self:
        # A stride that is left out follows the tile size, if a later run gives another.
        unset = {"stride"} if settings.stride == settings.tile_size else set()
        return cls(settings=settings.model_dump(exclude=unset), **options)

    @classmethod
    def found_in(cls, store: SlideStore) -> list[Self]:
        """A slide has one export of its embeddings, so only its newest complete set is returned."""
        return [cls.from_settings(each.settings) for each in list_embeddings(store)[0] if each.is_whole][:1]

    @property
    def embedding(self) -> EmbeddingSettings:
        return EmbeddingSettings(**self.settings)

    @property
    def is_imported(self) -> bool:
        return self.embedding.backbone.startswith(IMPORTED)

    @property
    def columns(self) -> tuple[str, ...]:
        return ("tiles",)

    def check(self, slide: Slide) -> None:
        if not self.is_imported:
            grid = tile_grid_for(slide, self.embedding)
            if isinstance(region := read_region(self.region, slide), shapely.Geometry):
                region_tiles(slide, grid, region)

    def prepare(self) -> None:
        if self.embedding.backbone in BUILT_IN:  # Other backbones were downloaded when they were hashed.
            find_backbone_file()

    def warm_up(self) -> None:
        if not self.is_imported:
            encoding.warm_encoder(self.embedding, self.device)

    def inputs(self, store: SlideStore) -> Mapping[str, str]:
        made_with = self.embedding.backbone if self.is_imported else self.embedding.model_dump_json()
        found = self.stored(store, SILENT)
        tiles = {f"tiles {short_digest(made_with)} {self.area_digest}": "" if found is None else found.digest()}
        return tiles | self.tissue_inputs(store)

    def tissue_inputs(self, store: SlideStore) -> dict[str, str]:
        is_of_tissue = isinstance(self.region, OnlyHoles | None) and self.tissue_only and not self.is_imported
        return tissue_inputs(store) if is_of_tissue else {}

    def run(self, store: SlideStore, progress: Progress) -> Embeddings:
        if self.is_imported:
            if (found := self.stored(store, progress)) is None:
                raise PlutoError(
                    f"{store.name} has no features of '{self.embedding.backbone.removeprefix(IMPORTED)}' in "
                    f"{store.project.title}. Import them with 'napari-pluto embed --import-h5', into that project."
                )
            return found
        plan = self.plan(store, progress)
        if not (self.is_for_head or plan.store.exists):
            require_normalisation(store, self.embedding.backbone)
        for text in embedding_warnings(plan.store.manifest.origin, bool(plan.wanted.any())):
            progress.warn(text)
        return encoding.embed_missing(store, plan, self.embedding, self.device, progress)

    def stored(self, store: SlideStore, progress: Progress = SILENT) -> Embeddings | None:
        """The embeddings, if every wanted tile is stored."""
        found, wanted = self.stored_so_far(store, progress)
        return found if found is not None and len(found) >= wanted else None

    def stored_so_far(self, store: SlideStore, progress: Progress = SILENT) -> tuple[Embeddings | None, int]:
        """Those of the wanted tiles that are stored, and how many are wanted. (None, 0) if there is no store."""
        if self.is_imported:
            shapes = [shape for shape in (self._shape(store), self.within) if shape is not None]
            area = shapely.intersection_all(shapes) if shapes else None
            found = imported_embeddings(store, self.embedding.backbone, area)
            return found, 0 if found is None else len(found)
        # The store is looked for first, since a slide without one may still need slow tissue detection.
        if (embeddings := existing_store(store, self.embedding)) is None:
            return None, 0
        plan = self.plan(store, progress, embeddings)
        return plan.finished(), int(plan.wanted.sum())

    def plan(self, store: SlideStore, progress: Progress, embeddings: EmbeddingStore | None = None) -> EmbeddingPlan:
        plan = plan_embedding(store, self.embedding, self._shape(store), self.tissue_only, progress, embeddings)
        return plan if self.within is None else replace(plan, wanted=plan.wanted & plan.grid.squares_in(self.within))

    def summary(self, result: Embeddings) -> Mapping[str, int | float]:
        return {"tiles": len(result)}

    def exports(self, result: Embeddings, progress: Progress) -> Mapping[str, Export]:
        return _h5_export(self.formats, result, self.rank, f"{self.area_name}.h5")

    def _shape(self, store: SlideStore) -> shapely.Geometry | None:
        is_of_tissue = self.tissue_only and not self.is_imported
        return region_shape(self.region, store, (lambda: find_tissue(store, SILENT).region) if is_of_tissue else None)


class ImportEmbeddings(Analysis[Embeddings]):
    name: ClassVar[str] = "import-embeddings"
    all_formats: ClassVar[tuple[str, ...]] = ("h5",)

    source: Path
    """An HDF5 file, or a folder of them that are named after the slides."""
    backbone: str | None = None
    """The name for another tool's features. This and the next two fields override what their file records."""
    tile_size: int | None = None
    tile_mpp: float | None = None
    shared_stems: Annotated[frozenset[str], TRANSIENT] = frozenset()
    """Case-folded stems that several slides have. CLAM's files do not say which slide they belong to."""

    @property
    def columns(self) -> tuple[str, ...]:
        return "tiles", "features"

    def for_slide(self, slide: Slide) -> Self:
        """Resolve `source` to this slide's file, and `backbone` to the name that imported features are stored under."""
        path = self._file(slide)
        origin = read_for_slide(slide, path, self._hints).origin
        backbone = origin.backbone_identity if origin.is_imported else None
        return self.model_copy(update={"source": path.absolute(), "backbone": backbone})

    def check(self, slide: Slide) -> None:
        self.for_slide(slide)

    def inputs(self, store: SlideStore) -> Mapping[str, str]:
        found = self.stored(store, SILENT)
        version = found.origin.file_stamp if found else ""
        if self.source.is_file():
            version = file_digest(self.source)
        imported = Embed(settings={"backbone": self._backbone}).inputs(store) if self.backbone else {}
        return {f"imported file {self._hints}": f"{version} {found is not None}", **imported}

    def run(self, store: SlideStore, progress: Progress) -> Embeddings:
        return import_embeddings(store, self._file(store), self._hints, progress)

    def stored(self, store: SlideStore, progress: Progress = SILENT) -> Embeddings | None:
        if self.backbone:
            return imported_embeddings(store, self._backbone)
        # A file that napari-pluto exported is imported into the ordinary store for its settings.
        if self.source.is_file() and not (found := read_h5(self.source)).origin.is_imported:
            return found if existing_store(store, EmbeddingSettings(**found.origin.settings)) else None
        return None

    def summary(self, result: Embeddings) -> Mapping[str, int | float]:
        return {"tiles": len(result), "features": result.width}

    def exports(self, result: Embeddings, progress: Progress) -> Mapping[str, Export]:
        return _h5_export(self.formats, result, TISSUE_RANK, "imported.h5")

    @property
    def _hints(self) -> ImportHints:
        return ImportHints(self.backbone, self.tile_size, self.tile_mpp)

    @property
    def _backbone(self) -> str:
        return IMPORTED + str(self.backbone).removeprefix(IMPORTED)

    def _file(self, slide: Slide | SlideStore) -> Path:
        if stem_of(slide.path).casefold() in self.shared_stems:
            raise PlutoError(
                f"{slide.path} shares its name with another slide. "
                f"Import it alone, and give {option('import_h5')} its own file."
            )
        path = self.source / f"{stem_of(slide.path)}.h5" if self.source.is_dir() else self.source
        if not path.is_file():
            raise PlutoError(f"{slide.path.name} has no features in {path}. Name each file after its slide.")
        return path


def _h5_export(formats: tuple[str, ...], result: Embeddings, rank: int, alternative: str) -> dict[str, Export]:
    return (
        {"h5": Export("h5", result.export, rank, alternative, check=_refuse_other_tools_file)}
        if "h5" in formats
        else {}
    )


def _refuse_other_tools_file(path: Path) -> None:
    if is_another_tools(path):
        raise PlutoError(f"The export would write over {path}, which another tool made. Give another {option('out')}.")
