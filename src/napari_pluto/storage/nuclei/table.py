"""All of a slide's nuclei in memory, as columns: as the user has corrected them, with measurements and types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from napari_pluto.arrays import Floats, Labels, Mask
from napari_pluto.class_names import is_tumour
from napari_pluto.kinds import NUCLEI
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.corrections.pending_edit import FIRST_OWN_ID
from napari_pluto.storage.nuclei.columns import (
    KEY_COLUMNS,
    Keys,
    ObjectFeatures,
    Source,
    find_keys,
    find_sorted,
    keys_of,
)
from napari_pluto.storage.nuclei.measurements import (
    ABSORBANCE,
    CELL_AREA,
    COMPLETENESS,
    CYTOPLASM,
    MEASURES,
    MEMBRANE,
    channels_of,
)
from napari_pluto.storage.nuclei.stains import Stains
from napari_pluto.storage.nuclei.stored_cells import cell_keys, cells_folder
from napari_pluto.storage.objects.objects import NO_OBJECTS, Objects
from napari_pluto.storage.objects.shape_measures import SHAPE_COLUMNS
from napari_pluto.storage.objects.summaries import Stamp, Tile

MEASUREMENTS_FOLDER = "measurements"
"""The name of the folder that they are stored in."""
ABSORBANCE_COLUMNS = channels_of(ABSORBANCE)


@dataclass(frozen=True, eq=False)
class CellTypePredictions:
    """The types that a head has given to some nuclei."""

    keys: Keys
    codes: Labels
    names: tuple[str, ...]
    head: str = ""
    is_from_h_and_e: bool = False
    """Whether the head learned on H&E."""
    tumour: str = ""
    """The name that the head gives to tumour cells, if any."""
    colours: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    sha256: str = ""
    """Of the head's file."""
    is_taught: bool = False
    """Whether nuclei of this slide were clicked on top of the head."""


@dataclass(frozen=True, eq=False)
class NucleusTable:
    """In order of id. What has not been measured is NaN."""

    width: int
    height: int
    mpp: float
    id: Labels
    key: Keys
    x: Floats
    y: Floats
    stored: Mapping[str, Floats]
    """The stored columns, from which `values` computes every measurement."""
    class_codes: NDArray[np.int16]
    """The outlines' own classes, with -1 for a plain nucleus."""
    class_names: tuple[str, ...]
    type_codes: NDArray[np.int16]
    """-1 for a nucleus without a type."""
    type_names: tuple[str, ...]
    types: CellTypePredictions | None = None
    cell_expansion_um: float | None = None
    """None if it has no whole cells."""
    _computed: dict[str, tuple[Stains, Floats]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.id)

    @property
    def is_measured(self) -> Mask:
        return ~np.isnan(self.stored[SHAPE_COLUMNS[0]])

    @property
    def has_cell(self) -> Mask:
        """Whether each one's whole cell is measured, with the neighbours that it has now."""
        return ~np.isnan(self.stored[CELL_AREA])

    @property
    def area_um2(self) -> Floats:
        return self.stored["area_um2"]

    @property
    def are_types_from_h_and_e(self) -> bool:
        return self.types is not None and self.types.is_from_h_and_e

    @property
    def tumour_types(self) -> list[str]:
        """The head says which of its types is tumour. A class of the user's is known by its name."""
        head = self.types or CellTypePredictions(self.key[:0], self.type_codes[:0], ())
        return [name for name in self.type_names if (name == head.tumour if name in head.names else is_tumour(name))]

    def rows_of(self, ids: Labels) -> Labels:
        """-1 for an id that is not here."""
        return find_sorted(self.id, ids)

    def values(self, name: str, stains: Stains) -> Floats:
        """The column of one of `MEASURES`. It is cached until the stains change."""
        if (compute := MEASURES[name].compute) is None:
            return self.stored[name]
        cached = self._computed.get(name)
        if cached is None or cached[0] != stains:
            cached = self._computed[name] = stains, compute(self.stored, stains)
        return cached[1]

    def with_types(self, types: CellTypePredictions | None) -> "NucleusTable":
        """A class that the user gave a nucleus comes first, then `types`, then a class from the nuclei head."""
        if types is None:
            return replace(self, type_codes=self.class_codes, type_names=self.class_names, types=None)
        codes = np.append(types.codes, [-1]).astype(np.int16)[find_keys(types.keys, self.key)]
        classed = np.flatnonzero((self.class_codes >= 0) & ((self.id >= FIRST_OWN_ID) | (codes < 0)))
        names, numbers = list(types.names), np.zeros(len(self.class_names), np.int16)
        for code in np.unique(self.class_codes[classed]):
            name = self.class_names[code]
            synonyms = (name.casefold(), types.tumour.casefold() if is_tumour(name) else None)
            alike = (at for at, other in enumerate(names) if other.casefold() in synonyms)
            numbers[code] = next(alike, len(names))
            if numbers[code] == len(names):
                names.append(name)
        codes[classed] = numbers[self.class_codes[classed]]
        return replace(self, type_codes=codes, type_names=tuple(names), types=types)


class _Loaded(NamedTuple):
    stamp: Stamp | None
    table: pa.Table


class NucleusLoader:
    """Each `load` reads only the tiles that have changed since the last. Use it from one thread at a time."""

    def __init__(self, source: Source) -> None:
        self.source, self._measurements = source, ObjectFeatures(source, MEASUREMENTS_FOLDER)
        self._tiles: dict[Tile, _Loaded] = {}
        self._cells = lru_cache(1)(lambda expansion_um: ObjectFeatures(source, cells_folder(expansion_um)))

    def load(
        self, types: CellTypePredictions | None = None, progress: Progress = SILENT, expansion_um: float | None = None
    ) -> NucleusTable:
        """With `expansion_um`, it has the whole cells that were grown by so much."""
        table = self._outlines(progress)
        order = np.argsort(table["id"].to_numpy(), kind="stable")
        ids, keys, x, y, areas = (table[name].to_numpy()[order] for name in ("id", "key", *KEY_COLUMNS))
        classes = table["class"].combine_chunks()
        names = tuple(sorted(set(classes.dictionary.to_pylist()) - {NUCLEI.singular}))
        numbers = [names.index(name) if name in names else -1 for name in classes.dictionary.to_pylist()]
        codes = np.array(numbers, np.int16)[classes.indices.to_numpy()][order]
        density_grid = self.source.density_grid
        measured = columns_for(self._measurements.table(progress), keys, SHAPE_COLUMNS, [ABSORBANCE])
        cells = self._cells(expansion_um).table(progress) if expansion_um else None
        keys_of_cells = cell_keys(x, y, keys, density_grid.mpp) if cells else keys
        measured |= columns_for(cells, keys_of_cells, [CELL_AREA, COMPLETENESS], [CYTOPLASM, MEMBRANE])
        return NucleusTable(
            width=density_grid.width,
            height=density_grid.height,
            mpp=density_grid.mpp,
            id=ids,
            key=keys,
            x=x,
            y=y,
            stored=measured | {"area_um2": areas.astype(np.float32)},
            class_codes=codes,
            class_names=names,
            type_codes=codes,
            type_names=names,
            cell_expansion_um=expansion_um,
        ).with_types(types)

    def _outlines(self, progress: Progress) -> pa.Table:
        stamps = self.source.stamps()
        for tile, stamp in stamps.items():
            if tile not in self._tiles or self._tiles[tile].stamp != stamp:
                progress.check()
                objects = self.source.read_columns(tile, ["id", "class", *KEY_COLUMNS])
                self._tiles[tile] = _Loaded(stamp, _keyed(objects))
        self._tiles = {tile: self._tiles[tile] for tile in stamps}
        return pa.concat_tables([_keyed(NO_OBJECTS), *(each.table for each in self._tiles.values())])


def columns_for(
    stored: pa.Table | None, keys: Keys, numbers: Sequence[str], colours: Sequence[str]
) -> dict[str, Floats]:
    """In the order of `keys`, with NaN for those that are not stored. A colour is (N, 3)."""
    if stored is None:
        unknown = np.broadcast_to(np.float32("nan"), (len(keys), 3))
        return dict.fromkeys(numbers, unknown[:, 0]) | dict.fromkeys(colours, unknown)
    rows = find_keys(stored["key"].to_numpy(), keys)

    def column(name: str) -> Floats:
        return np.append(stored[name].to_numpy(), np.float32("nan"))[rows]

    found = {name: column(name) for name in numbers}
    return found | {name: np.column_stack([*map(column, channels_of(name))]) for name in colours}


def _keyed(objects: Objects) -> pa.Table:
    columns = {name: objects.table[name] for name in ("id", *KEY_COLUMNS)}
    return pa.table(columns | {"class": objects.table["class"].dictionary_encode(), "key": keys_of(objects)})
