"""Turning labelled pictures, of any size and resolution, into a head's tiles."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.progress import SILENT, Progress
from napari_pluto.slide.formats.picture import on_white
from napari_pluto.wording import option
from pluto_training.common.stains import background_density, jitter_stain, to_density, to_pixels

MAX_SIDE = 8192
MAX_ENLARGEMENT = 4.2
_BLURRED_FROM = 1.5
_LUMA = np.array([0.299, 0.587, 0.114])


def enlargement(mpp: float, tile_mpp: float) -> float:
    """The factor to resize by. As with slides, a difference of up to 3% is ignored, since resizing blurs."""
    return 1.0 if abs(mpp / tile_mpp - 1) <= 0.03 else mpp / tile_mpp


def picture_sizes(paths: Sequence[Path]) -> list[tuple[int, int]]:
    """Widths and heights, from the files' headers."""
    sizes = []
    for path in paths:
        with _opened(path) as image:
            sizes.append(image.size)
    return sizes


def check_pictures(paths: Sequence[Path], mpp: float, settings: EmbeddingSettings, progress: Progress = SILENT) -> None:
    """Refuse pictures whose size or resolution is unusable. Warn of those that get enlarged, padded or cropped."""
    scale, side = enlargement(mpp, settings.tile_mpp), settings.tile_size
    tile = f"{side} px at {settings.tile_mpp:g} mpp"
    if scale > MAX_ENLARGEMENT:
        raise PlutoError(f"Pictures at {mpp:g} mpp are too coarse for tiles of {tile}. Check {option('mpp')}.")
    sides = np.array(picture_sizes(paths)).reshape(-1, 2) * scale
    for path, (width, height) in zip(paths, sides, strict=True):
        if min(width, height) < side / 2:
            raise PlutoError(
                f"{path} at {mpp:g} mpp spans under half of a tile of {tile}. Check {option('mpp')}, or remove it."
            )
        if max(width, height) > MAX_SIDE:
            raise _too_large(path)
    if scale > _BLURRED_FROM:
        progress.warn(f"Pictures at {mpp:g} mpp lack detail for tiles of {tile}, and are enlarged.")
    if len(small := np.flatnonzero(sides.min(axis=1) < 0.97 * side)):
        progress.warn(
            f"{len(small)} of the pictures, such as {paths[small[0]].name}, are smaller than a tile of {tile}, "
            "and are filled out with their mirror images."
        )
    used = (np.maximum(sides // side, 1) * side / sides).clip(max=1).prod(axis=1)
    if len(cut := np.flatnonzero(used < 2 / 3)):
        progress.warn(
            f"Tiles of {tile} cover only the middle of {len(cut)} of the pictures, such as {paths[cut[0]].name}."
        )


def cut_tiles(path: Path, mpp: float, settings: EmbeddingSettings) -> Pixels:
    """(n, S, S, 3): as many whole tiles as fit about the picture's centre, and at least one."""
    with _opened(path) as image:
        pixels = on_white(image)
    scale, side = enlargement(mpp, settings.tile_mpp), settings.tile_size
    if scale != 1:
        size = round(pixels.shape[1] * scale), round(pixels.shape[0] * scale)
        pixels = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS))
    lacking = [max(0, side - length) for length in pixels.shape[:2]]
    pixels = np.pad(pixels, [*((each // 2, each - each // 2) for each in lacking), (0, 0)], "symmetric")
    (rows, spare_rows), (columns, spare_columns) = (divmod(length, side) for length in pixels.shape[:2])
    middle = pixels[spare_rows // 2 :, spare_columns // 2 :][: rows * side, : columns * side]
    return middle.reshape(rows, side, columns, side, 3).swapaxes(1, 2).reshape(-1, side, side, 3)


def restained(tiles: Pixels, random: np.random.Generator) -> Pixels:
    """Augment each tile with a rotation, a flip, another scanner's look and a partial change of stain."""
    changed = []
    for tile in tiles:
        tile = _rescanned(np.rot90(tile[:: random.choice([1, -1])], int(random.integers(4))), random)
        # A tile may hold no glass, so only a little of its brightest density is taken for the lamp's.
        jittered = jitter_stain(tile, background_density(tile).clip(max=0.1), random)
        share = random.uniform(0.2, 0.8)
        changed.append((share * jittered + (1 - share) * tile).round().astype(np.uint8))
    return np.stack(changed)


def _rescanned(tile: Pixels, random: np.random.Generator) -> Pixels:
    """Undo the look of small JPEG tiles (a grid of blocks, and smooth colour), which small patches pick up on."""
    side, trim = len(tile), random.uniform(0, 0.02 * len(tile), 4)
    box = trim[0], trim[1], side - trim[2], side - trim[3]
    density = to_density(np.asarray(Image.fromarray(tile).resize((side, side), Image.Resampling.LANCZOS, box)))
    darkness = (density @ _LUMA)[..., None] + 0.05
    # Where a stain is denser it is also more colourful, so the sharp brightness can stand in for the lost detail.
    hue = gaussian_filter(density + 0.05, 1, axes=(0, 1)) / gaussian_filter(darkness, 1, axes=(0, 1))
    sharp = to_pixels(density + random.uniform(0.5, 1) * (hue * darkness - 0.05 - density))
    grain = gaussian_filter(random.normal(size=tile.shape), 0.5, axes=(0, 1))
    grain -= (grain @ _LUMA)[..., None]
    return (sharp + grain * random.uniform(2, 7) / grain.std()).round().clip(0, 255).astype(np.uint8)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.mode.startswith(("I", "F")):
                raise PlutoError(f"{path} has more than 8 bits a channel. Save it as 8-bit RGB.")
            if max(image.size) > MAX_SIDE:
                raise _too_large(path)
            yield image
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except (OSError, SyntaxError, ValueError) as error:
        raise PlutoError(f"{path} cannot be read as a picture ({one_line(error)}). Replace or remove it.") from error


def _too_large(path: Path) -> PlutoError:
    return PlutoError(
        f"{path} spans over {MAX_SIDE} px as tiles. Check {option('mpp')}, or give whole slides to 'train mil'."
    )
