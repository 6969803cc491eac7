"""Reading a recipe's sources: masks, pictures of one tissue each, or typed nuclei. Free of torch."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from skimage.measure import regionprops

from napari_pluto.arrays import Floats, Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import DataCredit
from napari_pluto.progress import SILENT, Progress
from napari_pluto.tables import read_table
from pluto_training.common.datasets import image_files, read_map, read_pixels, require_mpp, resize_labels
from pluto_training.common.hold_out import in_random_order
from pluto_training.common.point_files import places_of
from pluto_training.maps.labels import Choices, LabelledPicture, bits_of, grow_regions, without_clear_classes
from pluto_training.maps.recipe import MapRecipe, MapSource, Outline

FINER = 0.7
"""Pictures are kept this much finer than the head works, so that turning them does not blur them."""
_GROWING_MPP = 1.5


@dataclass(frozen=True)
class Part:
    """One source's pictures."""

    source: MapSource
    name: str
    training: list[LabelledPicture]
    held_out: list[LabelledPicture]

    def credit(self) -> DataCredit:
        labels = "masks"
        if self.source.grow:
            labels = "regions grown from typed nuclei"
        elif self.source.pictures:
            labels = "a class for each picture" if any(self.source.pictures.values()) else "model-labelled"
        return self.source.credited(self.name, len(self.training), self.source.labels or labels)


def read_part(data: Path, source: MapSource, recipe: MapRecipe, progress: Progress = SILENT) -> Part:
    folder = data / source.path
    name, mpp = source.name_under(data), require_mpp(folder, source.mpp)
    files = dict(_files_of(folder, source))
    cases = _cases(folder / source.groups) if source.groups else {}

    def read(path: Path) -> LabelledPicture:
        progress.check()
        original = read_pixels(path)
        choices = _choices(path, original, mpp, source, files[path], recipe.classes)
        if source.outlines:
            original, choices = _outlined(original, choices, source.outlines, recipe.classes)
        pixels, kept_mpp = shrunk(original, mpp, recipe.network.mpp * FINER)
        choices = resize_labels(choices, pixels.shape[:2])
        if recipe.clear:
            choices = without_clear_classes(choices, pixels, kept_mpp, bits_of(recipe.clear, recipe.classes))
        return LabelledPicture(path.stem, kept_mpp, pixels, choices, cases.get(path.resolve(), path.stem))

    progress.stage(f"Reading {name}")
    with ThreadPoolExecutor(2) as pool:
        pictures = list(pool.map(read, files))
    if source.is_dim:
        white = np.percentile(np.concatenate([each.pixels[::4, ::4].reshape(-1, 3) for each in pictures]), 99, axis=0)
        pictures = [replace(each, pixels=(each.pixels * (240 / white)).clip(0, 255).astype("u1")) for each in pictures]
    return _split(source, name, pictures, recipe.hold_out if source.hold_out is None else source.hold_out)


def _split(source: MapSource, name: str, pictures: list[LabelledPicture], share: float) -> Part:
    """Holds out whole groups."""
    groups = in_random_order({each.group for each in pictures})
    held = set(groups[: round(share * len(groups))])
    training, held_out = ([each for each in pictures if (each.group in held) == is_held] for is_held in (False, True))
    return Part(source, name, training, held_out)


def shrunk(pixels: Pixels, mpp: float, wanted_mpp: float) -> tuple[Pixels, float]:
    """It never enlarges."""
    return (pixels, mpp) if mpp >= wanted_mpp else (resized(pixels, mpp / wanted_mpp), wanted_mpp)


def resized(pixels: Pixels, scale: float) -> Pixels:
    height, width = (max(1, round(side * scale)) for side in pixels.shape[:2])
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.LANCZOS))


def _files_of(folder: Path, source: MapSource) -> Iterator[tuple[Path, tuple[str, ...]]]:
    if not source.pictures:
        yield from ((path, ()) for path in image_files(folder))
    for pattern, names in source.pictures.items():
        mark = next((f"{{{name}}}" for name in source.picks if f"{{{name}}}" in pattern), "")
        for each in [pattern.replace(mark, word) for word in source.picks[mark[1:-1]].split()] if mark else [pattern]:
            if not (paths := sorted(folder.glob(each))):
                raise PlutoError(f"No file of {folder} matches {each}. Mend the recipe, or give another folder.")
            yield from ((path, names) for path in paths)


def _cases(table: Path) -> dict[Path, str]:
    rows = read_table(table, ("file", "case"))
    cases = {row.cells.get("file", ""): row.cells.get("case") for row in rows}
    return {(table.parent / file).resolve(): case for file, case in cases.items() if case}


def _choices(
    path: Path, pixels: Pixels, mpp: float, source: MapSource, names: tuple[str, ...], classes: Sequence[str]
) -> Choices:
    """On any grid that covers the picture."""
    if source.grow:
        places, types = _typed_nuclei(path, pixels)
        scale = mpp / _GROWING_MPP
        return grow_regions(resized(pixels, scale), _GROWING_MPP, places * scale, types, source.grow, classes)
    choices = np.full(pixels.shape[:2], bits_of(names, classes), np.int32)
    if source.pictures:
        return choices
    mask = read_map(path.parents[1] / "masks" / f"{path.stem}.png", pixels)
    for value, allowed in source.masks.items():
        choices[mask == value] = bits_of(allowed, classes)
    return choices


def _outlined(
    pixels: Pixels, choices: Choices, outlines: Sequence[Outline], classes: Sequence[str]
) -> tuple[Pixels, Choices]:
    drawn = Image.fromarray(np.zeros_like(choices))
    for outline in outlines:
        ImageDraw.Draw(drawn).polygon(outline.corners, bits_of(outline.classes, classes))
    left, top, right, bottom = drawn.getbbox() or (0, 0, *drawn.size)
    box, bits = np.s_[top:bottom, left:right], np.asarray(drawn)
    return pixels[box], np.where(bits, bits, choices)[box]


def _typed_nuclei(image: Path, pixels: Pixels) -> tuple[Floats, list[str]]:
    folder = image.parents[1]
    if (table := folder / "points" / f"{image.stem}.csv").is_file():
        rows = read_table(table, ("x", "y", "class"))
        return places_of(rows), [row.cells.get("class", "") for row in rows]
    instances, types = (read_map(folder / name / f"{image.stem}.png", pixels) for name in ("instances", "classes"))
    nuclei = regionprops(instances)
    places = np.array([nucleus.centroid for nucleus in nuclei]).reshape(-1, 2)
    return places, [str(types[tuple(nucleus.coords[0])]) for nucleus in nuclei]
