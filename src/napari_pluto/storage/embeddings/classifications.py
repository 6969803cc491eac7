"""What a tile head or a MIL head found on a slide, and the Parquet file that keeps it."""

import json
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, Field

from napari_pluto.arrays import Floats
from napari_pluto.atomic import replacing
from napari_pluto.colours import class_colours
from napari_pluto.errors import damaged
from napari_pluto.frames import annotated_matrix, side_by_side
from napari_pluto.storage.embeddings.tiles import Tiles, TileScores
from napari_pluto.storage.plottable import Plottable
from napari_pluto.versioned import refuse_newer

if TYPE_CHECKING:
    from anndata import AnnData
    from geopandas import GeoDataFrame
    from pandas import DataFrame

FORMAT_VERSION = 2
_RECORD_KEY = b"napari_pluto"


@dataclass(frozen=True, eq=False)
class Classification(Plottable):
    scores: TileScores
    """Probabilities from a tile head. From a MIL head, contributions that add up to the slide's centred logits."""
    probabilities: Floats | None
    """(C,), the slide's. None from a tile head, or where there is no tissue, or most of it is unknown."""
    warnings: tuple[str, ...]
    """They should be shown wherever the result is."""
    kind: Literal["tiles", "mil"]
    areas_mm2: Floats | None = None
    """(C,), the area in which each class is the likeliest. None from a MIL head, with no mpp, or on unknown tissue."""
    head_name: str = ""
    head_digest: str = ""

    def __repr__(self) -> str:
        answer = f"prediction '{self.prediction}'" if self.prediction else ", ".join(self.scores.classes)
        warnings = "".join(f"\nWarning: {text}" for text in self.warnings)
        return f"<Classification by the head '{self.head_name}': {len(self.scores.tiles):,} tiles; {answer}>{warnings}"

    @property
    def prediction(self) -> str | None:
        """The slide's likeliest class."""
        return None if self.probabilities is None else self.scores.classes[int(self.probabilities.argmax())]

    @property
    def unknown_share(self) -> float | None:
        """The share of the tiles that the head does not know. None if it answers for anything, or there are none."""
        unknown = self.scores.unknown
        return None if unknown is None or not len(unknown) else float(unknown.mean())

    def to_dataframe(self) -> "DataFrame":
        """One row a tile: its square, the `class` with the highest score or else "unknown", and each class's score."""
        return side_by_side(self._tiles_frame(), self._values_frame(), "_score")

    def to_geodataframe(self) -> "GeoDataFrame":
        return self.scores.tiles.with_squares(self.to_dataframe())

    def to_anndata(self) -> "AnnData":
        """The tiles by their scores."""
        tiles, colours = self.scores.tiles, {"class": class_colours(self.scores.classes)}
        values, about = self._values_frame(), self._tiles_frame()
        return annotated_matrix(values, about, tiles.centres, tiles.stride, self.opened_slide(), colours)

    def _tiles_frame(self) -> "DataFrame":
        highest = np.array(self.scores.classes)[self.scores.values.argmax(axis=1)]
        return self.scores.tiles.to_dataframe().assign(**{"class": np.where(self.scores.is_known, highest, "unknown")})

    def _values_frame(self) -> "DataFrame":
        import pandas as pd

        return pd.DataFrame(self.scores.values, columns=self.scores.classes)

    def export(self, path: str | os.PathLike[str]) -> None:
        """The tiles' scores, as CSV."""
        self.scores.export(path)


class ClassificationRecord(BaseModel):
    """The file's metadata. Its columns are the tiles' `x` and `y`, the scores as `0`, `1`…, and perhaps `unknown`."""

    format_version: Literal[1, 2] = 2
    kind: Literal["tiles", "mil"]
    head_name: str
    head_digest: str
    classes: tuple[str, ...]
    side: float = Field(gt=0)
    stride: float = Field(gt=0)
    probabilities: list[float] | None
    areas_mm2: list[float] | None
    warnings: tuple[str, ...]
    inputs: dict[str, str]
    """What the tiles were made from."""
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))


def write_classification(path: Path, result: Classification, inputs: dict[str, str]) -> None:
    scores, tiles = result.scores, result.scores.tiles
    record = ClassificationRecord(
        kind=result.kind,
        head_name=result.head_name,
        head_digest=result.head_digest,
        classes=scores.classes,
        side=tiles.side,
        stride=tiles.stride,
        probabilities=None if result.probabilities is None else result.probabilities.tolist(),
        areas_mm2=None if result.areas_mm2 is None else result.areas_mm2.tolist(),
        warnings=result.warnings,
        inputs=inputs,
    )
    names = ["x", "y", *map(str, range(len(scores.classes)))]
    table = pa.table([*tiles.corners.T, *scores.values.T], names, metadata={_RECORD_KEY: record.model_dump_json()})
    if scores.unknown is not None:
        table = table.append_column("unknown", pa.array(scores.unknown))
    with replacing(path) as scratch, scratch.open("wb") as file:
        pq.write_table(table, file, compression="zstd")


def read_classification(path: Path) -> tuple[Classification, ClassificationRecord]:
    try:
        with path.open("rb") as file:
            table = pq.ParquetFile(file).read()
        fields = dict(json.loads(table.schema.metadata[_RECORD_KEY]))
        refuse_newer(path, fields.get("format_version"), FORMAT_VERSION)
        record = ClassificationRecord.model_validate(fields)
        corners = np.column_stack([table["x"], table["y"]])
        values = np.column_stack([table[str(number)] for number in range(len(record.classes))])
        unknown = np.asarray(table["unknown"], bool) if "unknown" in table.column_names else None
    except (OSError, ValueError, TypeError, KeyError, pa.ArrowException) as error:
        raise damaged(path, error, "Classify the slide again.") from error
    result = Classification(
        TileScores(Tiles(corners, record.side, record.stride), record.classes, values, unknown),
        None if record.probabilities is None else np.array(record.probabilities),
        record.warnings,
        record.kind,
        None if record.areas_mm2 is None else np.array(record.areas_mm2),
        record.head_name,
        record.head_digest,
    )
    return result, record
