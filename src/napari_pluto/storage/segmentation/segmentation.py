"""What `segment` returns."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import shapely

from napari_pluto.colours import Colour
from napari_pluto.errors import PlutoError
from napari_pluto.frames import geo_frame, objects_matrix
from napari_pluto.geometry import Box
from napari_pluto.kinds import NUCLEI, OBJECT_KINDS
from napari_pluto.progress import OnProgress
from napari_pluto.storage.corrections.corrected import CorrectedStore, corrections_beside
from napari_pluto.storage.corrections.corrections import Corrections
from napari_pluto.storage.nuclei.cell_types import CellTypeLookup
from napari_pluto.storage.nuclei.table import CellTypePredictions
from napari_pluto.storage.objects.objects import NO_OBJECTS, SCHEMA, Objects, joined
from napari_pluto.storage.objects.outlines import Polygons
from napari_pluto.storage.objects.store import ObjectStore
from napari_pluto.storage.objects.summaries import Tile
from napari_pluto.storage.plottable import Plottable
from napari_pluto.storage.segmentation.export import CSV_COLUMNS, Details, export, exported_columns
from napari_pluto.storage.segmentation.gland_measures import COLUMNS as GLAND_COLUMNS
from napari_pluto.storage.segmentation.gland_measures import NucleusCounter, fullest_nuclei, measure_glands

if TYPE_CHECKING:
    from anndata import AnnData
    from geopandas import GeoDataFrame
    from pandas import DataFrame


@dataclass(frozen=True)
class Segmentation(Plottable):
    """A slide's stored objects, or those in a region of it. They are read from disk when asked for.

    They are as the user has corrected them. With `corrections` and no `store`, they are the user's alone.
    """

    store: ObjectStore | None
    region: shapely.Geometry | None = None
    corrections: Corrections | None = None
    """If None, they are those of the store's slide."""
    is_corrected: bool = True
    nuclei: ObjectStore | None = None
    """The nuclei that are counted in glands. If None, they are the slide's results that cover the most tiles."""
    types: CellTypePredictions | None = None
    """If given, a nucleus's class is its type, unless the user has given it a class."""
    tissue_mm2: float | None = None
    """The area of the slide's tissue, if that is what was segmented."""
    artefacts_note: str = ""
    """Says how much ink, folds and blur were cut out of `region`, if any."""

    @property
    def kind(self) -> str:
        source = self.store.manifest if self.store else self.corrections
        return source.kind if source else NUCLEI.name

    def uncorrected(self) -> "Segmentation":
        """The objects as the model found them."""
        return replace(self, is_corrected=False)

    def colours(self) -> dict[str, Colour]:
        """The colours of the cell types and of the user's classes."""
        own = self.source.corrections.colours() if isinstance(self.source, CorrectedStore) else {}
        return self.types.colours | own if self.types else own

    def revision(self) -> int:
        """The revision of the corrections. It changes with each edit, and is 0 if there are none."""
        return self.source.corrections.revision() if isinstance(self.source, CorrectedStore) else 0

    def has_corrections(self) -> bool:
        return isinstance(self.source, CorrectedStore) and self.source.is_changed

    def __len__(self) -> int:
        return sum(self._count(tile) for tile in self._tiles())

    def __repr__(self) -> str:
        head = f", by the head '{self.store.manifest.head_name}'" if self.store else ""
        slide = f" of {self.store.manifest.slide_name}" if self.store else ""
        return f"<Segmentation{slide}: {OBJECT_KINDS[self.kind].counted(len(self))}{head}>"

    def batches(self) -> Iterator[Objects]:
        return self._batches(SCHEMA.names, None)

    def table(self) -> pa.Table:
        """One row an object: id, class, x, y, area_um2, bbox, and geometry as WKB. Glands have their measures too."""
        return pa.concat_tables([objects.table for objects in (self._no_objects, *self.batches())])

    def to_dataframe(self, details: Details | None = None) -> "DataFrame":
        """One row an object, with the columns of its CSV file."""
        return self._rows(CSV_COLUMNS, details).to_pandas()

    def to_geodataframe(self, details: Details | None = None) -> "GeoDataFrame":
        """The same, with the outlines in level-0 pixels."""
        rows = self._rows(SCHEMA.names, details)
        return geo_frame(rows.drop_columns("geometry").to_pandas(), Objects(rows).polygons())

    def to_anndata(self) -> "AnnData":
        """The objects by their measurements."""
        frame = self.to_dataframe()
        measures = ["area_um2", *(GLAND_COLUMNS if self._has_glands else ())]
        return objects_matrix(frame, measures, self._mpp, self.opened_slide(), {"class": self.colours()})

    def polygons(self) -> Polygons:
        """Shapely polygons in level-0 pixels, in the order of `table`."""
        return Objects(self.table()).polygons()

    def extent(self) -> shapely.Geometry:
        """An area that holds all the objects."""
        return shapely.union_all([self._extent(tile) for tile in self._tiles() if self.source.summary(tile).count])

    def near(self, box: Box, with_outlines: bool, on_progress: OnProgress) -> Iterator[Objects]:
        """To draw: the objects whose bounds reach into a box, a tile at a time."""
        tiles = [tile for tile in self._tiles() if box.overlaps(Box(*self._extent(tile).bounds))]
        columns = [name for name in SCHEMA.names if with_outlines or name != "geometry"]
        for done, tile in enumerate(tiles):
            on_progress(done, len(tiles))
            objects = self.source.read_columns(tile, columns).within(self.region)
            left, top, right, bottom = objects.bounds.T
            objects = objects.rows((left < box.right) & (top < box.bottom) & (right > box.left) & (bottom > box.top))
            if len(objects):
                yield self._type_lookup.classed(objects) if self.types else objects

    def touching(self, area: shapely.Geometry) -> Objects:
        """All stored objects that reach into an area, in the form that `Corrections` takes."""
        tiles = [tile for tile in self.source.tiles() if area.intersects(self._extent(tile))]
        return joined(self.source.read_columns(tile, SCHEMA.names).touching(area) for tile in tiles)

    def export(
        self,
        path: str | os.PathLike[str],
        on_progress: OnProgress | None = None,
        details: Details | None = None,
    ) -> None:
        """Write `.geojson` for QuPath, `.csv` or `.parquet`. `on_progress` is told tiles done, and of how many."""
        batches = chain([self._no_objects], self._batches(exported_columns(Path(path)), on_progress))
        if details:
            colours = {**details.colours, **self.colours()}
            export(map(details.add, batches), Path(path), colours, details.measures, details.labels, details.cells)
        else:
            export(batches, Path(path), self.colours(), GLAND_COLUMNS if self._has_glands else ())

    @property
    def _no_objects(self) -> Objects:
        return measure_glands(NO_OBJECTS, None, None) if self._has_glands else NO_OBJECTS

    @property
    def _has_glands(self) -> bool:
        return OBJECT_KINDS[self.kind].is_large

    @property
    def _mpp(self) -> float | None:
        return self.store.manifest.mpp if self.store else self.corrections.slide.mpp if self.corrections else None

    def _rows(self, columns: Sequence[str], details: Details | None) -> pa.Table:
        """These columns, and the further ones that an export would have."""
        batches = chain([self._no_objects], self._batches(columns, None))
        more = [*details.measures, *details.labels] if details else GLAND_COLUMNS if self._has_glands else ()
        tables = ((details.add(objects) if details else objects).table for objects in batches)
        return pa.concat_tables(table.select([*columns, *more]) for table in tables)

    def _batches(self, columns: Sequence[str], on_progress: OnProgress | None) -> Iterator[Objects]:
        tiles, nuclei = self._tiles(), self._nucleus_counter() if self._has_glands else None
        for done, tile in enumerate(tiles):
            if on_progress:
                on_progress(done, len(tiles))
            objects = self.source.read_columns(tile, SCHEMA.names if self._has_glands else columns).within(self.region)
            if self.types:
                objects = self._type_lookup.classed(objects)
            yield measure_glands(objects, self._mpp, nuclei) if self._has_glands else objects

    @cached_property
    def _type_lookup(self) -> CellTypeLookup:
        assert self.types is not None
        return CellTypeLookup(self.types)

    def _nucleus_counter(self) -> NucleusCounter | None:
        if not self.store:
            return None
        store = self.nuclei or fullest_nuclei(self.store.folder.parent, self.store.manifest.mpp)
        return NucleusCounter(store, self.is_corrected) if store else None

    @cached_property
    def source(self) -> ObjectStore | CorrectedStore:
        if self.store and not self.is_corrected:
            return self.store
        if corrections := self.corrections or (self.store and corrections_beside(self.store)):
            return CorrectedStore(self.store, corrections)
        raise PlutoError("There are neither results nor corrections to read. Segment the slide first.")

    def _tiles(self) -> list[Tile]:
        if self.region is None:
            return self.source.tiles()
        shapely.prepare(self.region)
        return [tile for tile in self.source.tiles() if self.region.intersects(self._extent(tile))]

    def _count(self, tile: Tile) -> int:
        if self.region is None or self.region.covers(self._extent(tile)):
            return self.source.summary(tile).count
        return len(self.source.read_columns(tile, ["x", "y"]).within(self.region))

    def _extent(self, tile: Tile) -> shapely.Polygon:
        return shapely.box(*self.source.summary(tile).extent.widened(1))
