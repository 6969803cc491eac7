"""PanNuke's files: `Fold N/images/foldN/{images,types}.npy` and `Fold N/masks/foldN/masks.npy`, 12 GB a fold."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pluto.arrays import Labels, Pixels
from napari_pluto.errors import PlutoError, one_line
from pluto_training.common.datasets import Sample
from pluto_training.instances.scoring.metrics import merge_layers
from pluto_training.paper.downloads import find_all, missing_error

CLASSES = ("neoplastic", "inflammatory", "connective", "dead", "epithelial")
"""The masks' first five channels. The sixth is the background."""
_FILES = ("images.npy", "masks.npy", "types.npy")


@dataclass(frozen=True)
class Fold:
    """Its files are mapped afresh for each image, so that no page stays in this process's memory."""

    images: Path
    masks: Path
    tissues: tuple[str, ...]

    def pixels(self, index: int) -> Pixels:
        values = _read(self.images, index, 255)
        if 0 < values.max() <= 1:
            raise PlutoError(f"Image {index} of {self.images} is scaled to 1, not 255. Unpack the fold again.")
        return values.astype(np.uint8)

    def layers(self, index: int) -> list[Labels]:
        """The instances of each class."""
        ids = _read(self.masks, index, 2**31 - 1).astype(np.int32)
        return [ids[..., channel] for channel in range(len(CLASSES))]

    def sample(self, index: int, mpp: float) -> Sample:
        layers = self.layers(index)
        classes = np.max([(layer > 0) * np.uint8(number) for number, layer in enumerate(layers, start=1)], axis=0)
        return Sample(str(index), mpp, self.pixels(index), merge_layers(layers), np.ones(classes.shape, bool), classes)


def read_folds(download: Path, expected: str) -> dict[int, Fold]:
    files: dict[int, dict[str, Path]] = defaultdict(dict)
    for path in find_all(download, "*.npy"):
        numbers = [found[1] for part in path.absolute().parts if (found := re.fullmatch(r"(?i)fold[ _]?(\d)", part))]
        if numbers and path.name in _FILES and (first := files[int(numbers[-1])].setdefault(path.name, path)) != path:
            raise PlutoError(f"{download} holds both {first} and {path}. Give a folder that holds only one.")
    if 0 in files:
        raise PlutoError(f"{download} has a fold 0, so its folds were renumbered. Use {expected}.")
    for number in (1, 2, 3):
        if absent := [name for name in _FILES if name not in files[number]]:
            raise missing_error(download, f"{' or '.join(absent)} of Fold {number}", expected)
    return {number: _fold(*(files[number][name] for name in _FILES)) for number in (1, 2, 3)}


def _fold(images: Path, masks: Path, types: Path) -> Fold:
    pixels, ids, tissues = map(_mapped, (images, masks, types))
    for path, array, kinds, shape in (
        (types, tissues, "US", (tissues.size,)),
        (images, pixels, "fiu", (tissues.size, *pixels.shape[1:3], 3)),
        (masks, ids, "fiu", (*pixels.shape[:3], len(CLASSES) + 1)),
    ):
        if array.shape != shape or array.dtype.kind not in kinds:
            raise PlutoError(
                f"{path} holds {array.dtype} of shape {array.shape}, where its fold needs "
                f"{'text' if path == types else 'numbers'} of shape {shape}. Unpack the fold again."
            )
    return Fold(images, masks, tuple(tissues.astype(str).tolist()))


def _mapped(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, mode="r")  # This refuses pickles.
    except (ValueError, EOFError) as error:
        raise PlutoError(f"{path} is cut short, or is no plain array ({one_line(error)}). Unpack it again.") from error


def _read(path: Path, index: int, largest: int) -> NDArray[Any]:
    """The files hold whole numbers as floats."""
    values = np.rint(_mapped(path)[index])
    if not ((values >= 0) & (values <= largest)).all():
        raise PlutoError(f"Image {index} of {path} has values outside 0 to {largest:,}. Unpack the fold again.")
    return values
