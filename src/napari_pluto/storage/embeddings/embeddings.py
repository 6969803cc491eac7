"""A slide's tile embeddings, which stay on disk until they are asked for."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from napari_pluto.frames import annotated_matrix
from napari_pluto.geometry import Glass
from napari_pluto.storage.embeddings.tiles import Tiles
from napari_pluto.storage.plottable import Plottable

if TYPE_CHECKING:
    from anndata import AnnData
    from geopandas import GeoDataFrame

Features = NDArray[np.float32]  # (N, D)
Rows = NDArray[np.integer[Any]]  # (N,)

IMPORTED = "imported:"
"""Starts the name, and the identity, of a backbone that is known only by the features that another tool made."""
UNNAMED = f"{IMPORTED}unnamed"
_BATCH_BYTES = 2**23


class Origin(BaseModel):
    """What made the embeddings, and from which slide. Another tool's file may leave the slide unknown."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    settings: dict[str, str | int | float | None]
    """The fields of an `EmbeddingSettings`."""
    backbone_identity: str
    slide_name: str = ""
    slide_fingerprint: str = ""
    """The slide's identity. Older files hold a hash of only a part of the slide, so nothing is looked up by it."""
    slide_size: tuple[int, int] | None = None
    """Width, height."""
    glass: Glass | None = None
    """HDF5 files count from its corner. It is None in another tool's file, and in what version 0.1 stored."""
    mpp: float | None = Field(None, gt=0)
    file_stamp: str = ""
    """A hash of the file that another tool's features were imported from."""

    @property
    def is_imported(self) -> bool:
        return self.backbone_identity.startswith(IMPORTED)


class FeatureSource(Protocol):
    @property
    def width(self) -> int: ...

    def read(self, rows: Rows) -> Features:
        """In the order asked, repeats included."""


@dataclass(frozen=True, eq=False)
class Embeddings(Plottable):
    """It holds no open file, so it can be pickled, and shared between threads."""

    tiles: Tiles
    origin: Origin
    source: FeatureSource
    rows: Rows
    """Where each tile is in the source."""

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        slide = self.origin.slide_name and f" of {self.origin.slide_name}"
        return f"<Embeddings{slide}: {len(self):,} tiles × {self.width:,} features>"

    @property
    def width(self) -> int:
        """How many numbers describe a tile. It may be 0 where there are no tiles."""
        return self.source.width

    def subset(self, numbers: Rows) -> "Embeddings":
        return replace(self, tiles=replace(self.tiles, corners=self.tiles.corners[numbers]), rows=self.rows[numbers])

    def moved(self, x: float, y: float) -> "Embeddings":
        return replace(self, tiles=replace(self.tiles, corners=self.tiles.corners + np.array([x, y])))

    def digest(self) -> str:
        """A hash of what made the embeddings and of which tiles they cover."""
        origin, tiles = self.origin, self.tiles
        text = f"{origin.backbone_identity} {origin.file_stamp} {tiles.side} {tiles.stride}"
        return hashlib.sha256(text.encode() + np.ascontiguousarray(tiles.corners).tobytes()).hexdigest()

    def take(self, rows: Rows | Sequence[int]) -> Features:
        """The (n, D) embeddings of these tiles."""
        return self.source.read(self.rows[np.asarray(rows, np.intp)])

    def features(self) -> Features:
        """All (N, D) at once."""
        return self.source.read(self.rows)

    def batches(self) -> Iterator[Features]:
        """In the order of `tiles`, a few megabytes at a time."""
        size = max(1, _BATCH_BYTES // (4 * max(1, self.width)))
        for start in range(0, len(self), size):
            yield self.source.read(self.rows[start : start + size])

    def to_geodataframe(self) -> "GeoDataFrame":
        """The tiles' squares, in the order of `features`."""
        return self.tiles.with_squares(self.tiles.to_dataframe())

    def to_anndata(self) -> "AnnData":
        """The tiles by their features."""
        import pandas as pd

        values, tiles = pd.DataFrame(self.features(), copy=False).add_prefix("feature_"), self.tiles
        return annotated_matrix(values, tiles.to_dataframe(), tiles.centres, tiles.stride, self.opened_slide())

    def export(self, path: str | os.PathLike[str]) -> None:
        """As HDF5, in TRIDENT's layout."""
        from napari_pluto.storage.embeddings.hdf5 import write_h5

        write_h5(self, Path(path))
