"""The analysis that maps a slide's tissue, which Python, the shell and the viewer all run."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar, Self, get_args

import shapely

from napari_pluto.analysis.contract import Analysis, Export
from napari_pluto.analysis.maps.tiles import TileMapper, grid_for, record_for, warm_mapper
from napari_pluto.analysis.options import TRANSIENT, HeadFile, Shape
from napari_pluto.analysis.regions import RegionOption, read_region, region_shape
from napari_pluto.analysis.tissue.finding import find_tissue, tissue_inputs
from napari_pluto.errors import PlutoError
from napari_pluto.locks import folder_lock
from napari_pluto.models.backbone.starting_weights import BUILT_IN, find_backbone_file
from napari_pluto.models.cards import SHIPPED_DIR, SUFFIX, existing_head, file_digest, head_name
from napari_pluto.models.maps.card import DEFAULT_HEAD, KIND, read_map_card
from napari_pluto.models.maps.head_file import read_map_weights
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.project import Out, store_for
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.maps.store import SIDE, MapRecord, Tile, list_records, read_record, write_record
from napari_pluto.storage.maps.strokes import Purpose, StrokeFile, Strokes
from napari_pluto.storage.maps.taught import BACKGROUND
from napari_pluto.storage.maps.tissue_map import FORMATS, TissueMap
from napari_pluto.tables import column_names

MAPPING = "Mapping the tissue"
SHIPPED_HEAD = SHIPPED_DIR / f"{DEFAULT_HEAD}{SUFFIX}"


class MapTissue(Analysis[TissueMap]):
    """The `classify` command runs it, when it is given a head that maps regions."""

    name: ClassVar[str] = "map"
    all_formats: ClassVar[tuple[str, ...]] = FORMATS

    formats: tuple[str, ...] = FORMATS
    head: HeadFile | None = None
    """If None, it is the slide's own, or else the shipped one."""
    region: RegionOption = None
    tissue_only: bool = True
    is_corrected: bool = True
    """If False, the user's brush corrections and tissue edit are left out."""
    view: Annotated[Shape | None, TRANSIENT] = None
    """Only the tiles under this shape are mapped now. They add to the slide's result."""
    start: Annotated[tuple[float, float] | None, TRANSIENT] = None
    """Tiles are done outwards from this point."""

    @classmethod
    def found_in(cls, store: SlideStore) -> list[Self]:
        found = []
        for record in list_records(store.folder, store.mpp) if store.mpp else ():
            if not (head := SHIPPED_DIR / f"{record.head_name}{SUFFIX}").exists():
                head = store.project.heads.file(f"{record.head_sha256[:12]}/{head.name}")
            found.append(cls(head=head))
        return found

    @classmethod
    def latest(cls, store: SlideStore, progress: Progress = SILENT) -> tuple[Self, TissueMap] | None:
        """The run that the viewer shows, and its map. That has the user's edits, even if the run left them out."""
        remembered = [cls.from_remembered(options, store.project) for options in store.last_options(cls.name)]
        for run in [*reversed(remembered), cls(), *cls.found_in(store)]:
            if (found := run.with_edits().stored(store, progress)) is not None:
                return run, found
        return None

    def with_edits(self) -> Self:
        return self.model_copy(update={"is_corrected": True})

    @property
    def subject(self) -> str:
        return f"{self.name} {head_name(self.head) if self.head else DEFAULT_HEAD}"

    @property
    def area(self) -> str:
        return "region" if self.region is not None else "" if self.tissue_only else "all-area"

    @property
    def columns(self) -> tuple[str, ...]:
        classes = read_map_card(self.head).classes if self.head and self.head.is_file() else ()
        return tuple(f"{name}_mm2" for name in column_names([name for name in classes if name != BACKGROUND]))

    @property
    def is_remembered(self) -> bool:
        return self.view is None

    def head_for(self, store: SlideStore) -> Path:
        """Its file may be missing, which matters only when tiles are left to map."""
        return self.head or store.head(KIND) or SHIPPED_HEAD

    def for_slide(self, slide: Slide) -> Self:
        return self if self.region is None else self.model_copy(update={"region": read_region(self.region, slide)})

    def check(self, slide: Slide) -> None:
        slide.require_mpp()
        if self.head and self.head.is_file():
            grid_for(slide, read_map_card(self.head).network)

    def prepare(self) -> None:
        if (head := self.head or SHIPPED_HEAD).is_file() and read_map_card(head).backbone.id in BUILT_IN:
            find_backbone_file()

    def warm_up(self) -> None:
        warm_mapper(self.head or SHIPPED_HEAD, self.device)

    def inputs(self, store: SlideStore) -> Mapping[str, str]:
        head, found = self.head_for(store), self.stored(store, SILENT)
        stored_digest = found.record.head_sha256 if found else ""
        digest = file_digest(head) if head.is_file() else stored_digest
        inputs = {f"map head {head_name(head)}": digest}
        if (region := self._given_region(store)) is not None:
            inputs[f"region {hashlib.sha256(shapely.normalize(region).wkb).hexdigest()}"] = ""
        else:
            inputs |= tissue_inputs(store, is_corrected=self.is_corrected) if self.tissue_only else {"all the area": ""}
        if self.is_corrected:
            inputs["map corrections"] = StrokeFile(store.folder, "corrections").read().digest
        is_whole = found is not None and digest == stored_digest and not found.missing_tiles()
        return inputs | ({} if is_whole else {"unmapped": ""})

    def run(self, store: SlideStore, progress: Progress) -> TissueMap:
        if self._to_do(found := self.begin(store, progress)):
            self._complete(store, found, progress)
        return found

    def begin(self, store: SlideStore, progress: Progress) -> TissueMap:
        """The map, with its record stored. It may still lack tiles."""
        head = self.head_for(store)
        if not head.is_file() and (found := self.stored(store, progress)) is not None and not found.missing_tiles():
            return found
        record = record_for(store, existing_head(head))
        found = self._result(store, record, progress)
        if found.area is not None and found.area.is_empty:
            progress.warn(f"No tissue was found in {store.name}. If it has some, paint it in the viewer.")
        # Stored tiles can be read with another taught head in a project that is read-only.
        if record != read_record(store.folder, record.head_name, record.grid.mpp) and _is_writable(store):
            write_record(store.folder, record)
        progress.stored(found.stored_tiles.folder)
        return found

    @contextmanager
    def sole_mapper(self, store: SlideStore, found: TissueMap, progress: Progress) -> Iterator[TileMapper]:
        """Load the network, and keep other runs from the map's tiles."""
        mapper, folder = warm_mapper(self.head_for(store), self.device, progress), found.stored_tiles.folder
        with folder_lock(folder, progress, f"Another run is mapping {store.name}. Waiting for it."):
            # Every write is under this lock, so these are from a run that was killed.
            for scratch in folder.glob(".*.part"):
                scratch.unlink(missing_ok=True)
            yield TileMapper(store.slide, found, mapper, None if found.area is None else self._filled(store, progress))

    def stored(self, store: SlideStore, progress: Progress = SILENT) -> TissueMap | None:
        """That of this very head if its network's tiles are there, or else that of the latest head of its name."""
        if not store.mpp:
            return None
        head = self.head_for(store)
        record = read_record(store.folder, head_name(head), store.mpp)
        if head.is_file() and (record is None or record.head_sha256 != file_digest(head)):
            networks = {each.grid.network for each in list_records(store.folder, store.mpp)}
            if networks and read_map_weights(head).network_digest in networks:
                record = record_for(store, head)
        return None if record is None else self._result(store, record, progress)

    def summary(self, result: TissueMap) -> Mapping[str, int | float]:
        if not self.is_remembered:  # A look at one view does not wait for all the other tiles to be counted.
            return {}
        return dict(
            zip((f"{name}_mm2" for name in column_names(result.classes)), result.areas_mm2.values(), strict=True)
        )

    def exports(self, result: TissueMap, progress: Progress) -> Mapping[str, Export]:
        if result.missing_tiles():
            progress.warn("Only part of the slide is mapped, so some of its tissue is missing.")
        if painted := list(result.corrections.by_class):
            if others := [name for name in painted if name not in (BACKGROUND, *result.classes)]:
                progress.warn(f"This map has no {' or '.join(others)}, so those of your corrections are left out.")
            if len(others) < len(painted):
                progress.warn("Your corrections of the map are applied.")
        rank, variant = {"region": 1, "": 3, "all-area": 5}[self.area], self.area or "tissue"
        write, name = partial(result.export, progress=progress), result.record.head_name
        return {form: Export(f"{name}.{form}", write, rank, f"{name}.{variant}.{form}") for form in self.formats}

    def _given_region(self, store: SlideStore) -> shapely.Geometry | None:
        def tissue() -> shapely.Geometry:
            return find_tissue(store, is_corrected=self.is_corrected).region

        return region_shape(self.region, store, tissue if self.tissue_only else None)

    def _result(self, store: SlideStore, record: MapRecord, progress: Progress) -> TissueMap:
        corrections = StrokeFile(store.folder, "corrections").read() if self.is_corrected else Strokes()
        found = TissueMap(store.folder, record, None, corrections)
        if (region := self._given_region(store)) is not None:
            return replace(found, area=region, is_area_strict=True)
        if self.tissue_only:
            return replace(found, area=find_tissue(store, progress, is_corrected=self.is_corrected).region)
        return found

    def _filled(self, store: SlideStore, progress: Progress) -> shapely.Geometry:
        """The tissue with its holes. A tile that is mapped for all of that serves most regions that come later."""
        parts = shapely.get_parts(find_tissue(store, progress, is_corrected=self.is_corrected).region)
        return shapely.union_all([shapely.Polygon(), *shapely.polygons(shapely.get_exterior_ring(parts))])

    def _to_do(self, found: TissueMap) -> list[Tile]:
        tiles = found.missing_tiles()
        if self.view is not None:
            tiles = sorted(set(tiles) & set(found.tiles_under(self.view)), key=lambda tile: tile[::-1])
        if self.start is not None:
            column, row = (each / (SIDE * found.square) - 0.5 for each in self.start)
            tiles.sort(key=lambda tile: (tile[0] - column) ** 2 + (tile[1] - row) ** 2)
        return tiles

    def _complete(self, store: SlideStore, found: TissueMap, progress: Progress) -> None:
        with self.sole_mapper(store, found, progress) as mapper:
            tiles = self._to_do(found)
            progress.stage(MAPPING, 0, len(tiles))
            with closing(mapper.all_of(tiles, progress.check)) as mapped:
                for done, tile in enumerate(mapped, start=1):
                    progress.stored(found.stored_tiles.folder, tile)
                    progress.stage(MAPPING, done, len(tiles))


def _is_writable(store: SlideStore) -> bool:
    return not store.folder.exists() or os.access(store.folder, os.W_OK)


def open_strokes(
    slide: Slide | str | os.PathLike[str], purpose: Purpose = "corrections", out: Out = None
) -> StrokeFile:
    """The user's brush strokes on a slide's map, in the project `out` or else the default project.

    `purpose` is corrections, examples (for teaching) or reviewed (the areas in which the map is right).
    """
    if purpose not in get_args(Purpose):
        raise PlutoError(f"There are no strokes for '{purpose}'. Give one of: {', '.join(get_args(Purpose))}.")
    return StrokeFile(store_for(slide, out).folder, purpose)
