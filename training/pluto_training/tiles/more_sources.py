"""Further training pictures for a tile head, which need not hold every class, and are never held out."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from napari_pluto.arrays import Mask
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.progress import Progress
from napari_pluto.tables import read_table
from pluto_training.tiles.features import drawn_tiles
from pluto_training.tiles.folders import TileFolder, read_tile_folder
from pluto_training.tiles.pictures import cut_tiles
from pluto_training.tiles.recipe import MoreTiles


def read_more(
    data: Path, source: MoreTiles, aliases: Mapping[str, str], classes: Sequence[str], progress: Progress
) -> TileFolder:
    folder = data / source.path
    if source.table is None:
        return read_tile_folder(folder, aliases, classes, progress)
    if not (table := data / source.table).is_file():
        raise PlutoError(f"There is no table {table}. Correct the recipe, or the data folder.")
    label_of = {diagnosis.casefold(): classes.index(name) for diagnosis, name in aliases.items() if name in classes}
    label_of |= {name.casefold(): label for label, name in enumerate(classes)}
    labels = {
        table.parent / row.cells.get("file", "").replace("\\", "/"): label_of[diagnosis]
        for row in read_table(table, ("file", "diagnosis"))
        if (diagnosis := row.cells.get("diagnosis", "").casefold()) in label_of
    }
    if not (pictures := tuple(path for path in labels if path.is_relative_to(folder))):
        raise PlutoError(f"{table} lists no picture in {folder} whose diagnosis is a class. Add aliases to the recipe.")
    return TileFolder(folder, tuple(classes), pictures, np.array([labels[path] for path in pictures]))


def mostly_masked(
    pictures: Sequence[Path], masks: Path, mpp: float, settings: EmbeddingSettings, most: int | None
) -> Mask:
    """For each tile that is drawn from these pictures, whether half of it or more lies in its picture's mask."""
    shares = []
    for picture in pictures:
        tiles = cut_tiles(masks / f"{picture.stem}.png", mpp, settings)
        shares.append(drawn_tiles(picture, tiles, most).any(axis=3).mean(axis=(1, 2)))
    return np.concatenate(shares) >= 0.5
