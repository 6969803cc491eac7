"""Cell types on disk: features for each nucleus, and the small linear layers that turn them into types.

Another layer on the same features, such as a taught one, needs no model and rewrites no tile.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from napari_pluto.arrays import Labels
from napari_pluto.class_names import is_tumour
from napari_pluto.colours import Colour, class_colours
from napari_pluto.kinds import NUCLEI
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.corrections.pending_edit import FIRST_OWN_ID
from napari_pluto.storage.nuclei.columns import Keys, ObjectFeatures, Source, features_folder, find_sorted, keys_of
from napari_pluto.storage.nuclei.table import CellTypePredictions
from napari_pluto.storage.objects.objects import Objects
from napari_pluto.storage.objects.summaries import Tile
from napari_pluto.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1
_FILE = "types.json"
_BATCH = 4096

Features = NDArray[np.int8]
"""(N, F)"""


class CellTypeClassifier(BaseModel):
    """The linear layer that turns a nucleus's features into its type."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: Literal[1] = 1
    head: str
    head_sha256: str = ""
    clicks: int = 0
    """How many nuclei of this slide were taught on top of the head."""
    features: str = Field(pattern="^[0-9a-f]{12}$")
    """Tells apart the features of heads that cannot share them."""
    names: tuple[str, ...] = Field(min_length=1)
    colours: tuple[Colour, ...]
    tumour: str
    is_from_h_and_e: bool
    sees_dab: bool = False
    """Whether the last feature tells how brown the nucleus is."""
    weight: tuple[tuple[float, ...], ...]
    bias: tuple[float, ...]

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        if {len(self.colours), len(self.weight), len(self.bias)} != {len(self.names)}:
            raise ValueError("its lists differ in length")
        return self

    def codes(self, features: Features) -> Labels:
        """Each nucleus's type, by its position in `names`. Batches stay in the processor's cache."""
        weight, bias = np.array(self.weight, np.float32).T, np.array(self.bias, np.float32)
        codes = np.empty(len(features), np.int16)
        for first in range(0, len(features), _BATCH):
            rows = slice(first, first + _BATCH)
            codes[rows] = (features[rows].astype(np.float32) @ weight + bias).argmax(axis=1)
        return codes

    def types(self, keys: Keys, codes: Labels) -> CellTypePredictions:
        head = f"{self.head}, taught on {self.clicks:,} nuclei of this slide" if self.clicks else self.head
        colours = dict(zip(self.names, self.colours, strict=True))
        return CellTypePredictions(
            keys, codes, self.names, head, self.is_from_h_and_e, self.tumour, colours, self.head_sha256, self.clicks > 0
        )


class StoredFeatures(ObjectFeatures):
    def __init__(self, source: Source, classifier: CellTypeClassifier) -> None:
        super().__init__(source, f"type-features-{classifier.features}")

    def put(self, tile: Tile, keys: Keys, features: Features) -> None:
        values = pa.py_buffer(np.ascontiguousarray(features))
        self.add(
            tile, keys, {"features": pa.Array.from_buffers(pa.binary(features.shape[1]), len(keys), [None, values])}
        )

    def last_change(self) -> int:
        """Changes when a tile is written."""
        return self.folder.stat().st_mtime_ns if self.folder.is_dir() else 0

    def batches(self, progress: Progress = SILENT) -> Iterator[tuple[Tile, Keys, Features]]:
        for tile in self.source.tiles():
            progress.check()
            if table := self.read(tile):
                column = table["features"].combine_chunks()
                values = np.frombuffer(column.buffers()[1], np.int8, len(column) * column.type.byte_width)
                yield tile, table["key"].to_numpy(), values.reshape(len(column), -1)


class CellTypeLookup:
    """Looks up the types of one batch after another."""

    def __init__(self, types: CellTypePredictions) -> None:
        self.colours = class_colours(types.names, types.colours)
        order = np.argsort(types.keys)
        self._keys, self._codes, self._names = types.keys[order], types.codes[order], np.array(types.names, object)
        self._spellings, self._tumour = {name.casefold(): name for name in types.names}, types.tumour

    def classed(self, objects: Objects) -> Objects:
        """With its type as each nucleus's class, unless the user has given it one, which may name a type."""
        table, rows = objects.table, find_sorted(self._keys, keys_of(objects))
        classes = table["class"].to_numpy()
        is_given = (table["id"].to_numpy() >= FIRST_OWN_ID) & (classes != NUCLEI.singular)
        for name in set(classes[is_given]):
            twin = self._spellings.get(name.casefold()) or (is_tumour(name) and self._tumour) or name
            classes = np.where(classes == name, twin, classes)
        classes = np.where((rows < 0) | is_given, classes, self._names[self._codes[rows]])
        return Objects(table.set_column(table.column_names.index("class"), "class", pa.array(classes, pa.string())))


def stored_types(
    source: Source, classifier: CellTypeClassifier | None = None, progress: Progress = SILENT
) -> CellTypePredictions | None:
    """By default, with the typing that was last used. None if no nucleus has its features."""
    if (classifier := classifier or last_classifier(source)) is None:
        return None
    found = [
        (keys, classifier.codes(features)) for _, keys, features in StoredFeatures(source, classifier).batches(progress)
    ]
    return classifier.types(*map(np.concatenate, zip(*found, strict=True))) if found else None


def last_classifier(source: Source) -> CellTypeClassifier | None:
    return _read(_path(source))


def keep_classifier(source: Source, classifier: CellTypeClassifier) -> None:
    _keep(_path(source), classifier)


def kept_head(source: Source, name: str) -> CellTypeClassifier | None:
    """The untaught layer of the head of this name, as it was when it last typed these nuclei."""
    return _read(_head_path(source, name))


def keep_head(source: Source, classifier: CellTypeClassifier) -> None:
    """Lets the types open without the head's file, or after a new version has replaced it."""
    _keep(_head_path(source, classifier.head), classifier)


def _read(path: Path) -> CellTypeClassifier | None:
    return (
        read_versioned(path, CellTypeClassifier, FORMAT_VERSION, "Delete it, and score again.")
        if path.exists()
        else None
    )


def _keep(path: Path, classifier: CellTypeClassifier) -> None:
    if _read(path) != classifier:
        write_versioned(path, classifier, indent=None)


def _head_path(source: Source, name: str) -> Path:
    return features_folder(source) / f"head-{hashlib.sha256(name.encode()).hexdigest()[:12]}.json"


def _path(source: Source) -> Path:
    return features_folder(source) / _FILE
