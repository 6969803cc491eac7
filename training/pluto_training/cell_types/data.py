"""Images whose nuclei have types, as points or as outlines. Free of torch.

A point becomes an object of one pixel, so both layouts are `Sample`s and are held out alike.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_pluto.arrays import Floats, Labels
from napari_pluto.class_names import is_tumour
from napari_pluto.errors import PlutoError
from napari_pluto.kinds import NUCLEI
from napari_pluto.models.cell_types.head import MAX_NAME, MAX_TYPES, TypesCard
from napari_pluto.progress import SILENT, Progress
from napari_pluto.tables import Row, read_table
from napari_pluto.wording import option
from pluto_training.common.class_names import LEFT_OUT, classes_present, renumbered
from pluto_training.common.datasets import (
    Sample,
    class_names,
    read_pixels,
    read_samples,
    require_fine_enough,
    require_kind,
    require_mpp,
)
from pluto_training.common.point_files import images_with_points, places_of


@dataclass(frozen=True)
class TypedImages:
    samples: list[Sample]
    names: dict[int, str]
    """Of the numbers in the samples' classes."""

    def numbered_as(self, classes: Sequence[str]) -> list[Sample]:
        return renumbered(self.samples, self.names, classes)

    def spelled_as(self, known: Sequence[str]) -> "TypedImages":
        """`Tumor` is the known `tumour-or-epithelial`, unless the data has other tumour classes too."""
        spellings = {_folded(name): name for name in known}
        ours, theirs = ([*{name for name in names if is_tumour(name)}] for names in (self.names.values(), known))
        if len(ours) == len(theirs) == 1:
            spellings[_folded(ours[0])] = theirs[0]
        return TypedImages(self.samples, {n: spellings.get(_folded(name), name) for n, name in self.names.items()})


class LabelledNuclei(NamedTuple):
    points: Floats
    """(N, 2): x and y in the sample's pixels."""
    labels: Labels
    """From 0, or -1 for a nucleus without a type."""


def labelled_nuclei_of(sample: Sample) -> LabelledNuclei:
    rows, columns = np.nonzero(sample.instances * sample.reviewed)
    _, first, owners = np.unique(sample.instances[rows, columns], return_index=True, return_inverse=True)
    points = np.column_stack([np.bincount(owners, axis) / np.bincount(owners) for axis in (columns, rows)]) + 0.5
    numbers = np.zeros(len(first), int) if sample.classes is None else sample.classes[rows[first], columns[first]]
    return LabelledNuclei(points, numbers.astype(int) - 1)


def has_outlines(sample: Sample) -> bool:
    """As against points alone."""
    return bool(np.bincount(sample.instances.ravel())[1:].max(initial=0) > 1)


def read_typed(
    folder: Path,
    mpp: float | None,
    head_mpp: float,
    names: Sequence[str] = (),
    head: TypesCard | None = None,
    progress: Progress = SILENT,
) -> TypedImages:
    """`names` are for the values 1, 2, ... in `classes/`. Types that `head` knows are spelled as it does."""
    if (folder / "points").is_dir():
        found = _read_points(folder, require_mpp(folder, mpp))
    elif (folder / "classes").is_dir():
        found = _read_outlines(folder, mpp, names, head.classes if head else (), progress)
    else:
        raise PlutoError(f"{folder} has no cell types. It needs images/ with points/, or with instances/ and classes/.")
    if not found.names:
        raise PlutoError(f"No nucleus of {folder} has a type. Label some.")
    if len(found.names) > MAX_TYPES or max(map(len, found.names.values())) > MAX_NAME:
        raise PlutoError(f"{folder} must have at most {MAX_TYPES} types, with names of up to {MAX_NAME} characters.")
    require_fine_enough(folder, (sample.mpp for sample in found.samples), head_mpp)
    return found.spelled_as(head.classes) if head else found


def _read_outlines(
    folder: Path, mpp: float | None, names: Sequence[str], known: Sequence[str], progress: Progress
) -> TypedImages:
    require_kind(folder, "nuclei")
    samples, names = read_samples(folder, mpp, progress), names or class_names(folder)
    present = classes_present(samples, names)
    if not names and known and present and set(present.values()).isdisjoint(known):
        if max(present) > len(known):
            raise PlutoError(
                f"The classes of {folder} have no names. Name the values 1, 2, ... with {option('classes')}."
            )
        message = f"The classes of {folder} have no names, so 1, 2, ... are taken for {', '.join(known)}."
        progress.warn(f"{message} Give others with {option('classes')}.")
        present = classes_present(samples, known)
    untyped = ("", LEFT_OUT, NUCLEI.singular)
    return TypedImages(samples, {number: name for number, name in present.items() if name not in untyped})


def _read_points(folder: Path, mpp: float) -> TypedImages:
    samples, numbers, names = [], dict[str, int](), dict[int, str]()
    for image, table in images_with_points(folder).items():
        pixels, rows = read_pixels(image), read_table(table, required=("x", "y", "class"))
        instances, classes = np.zeros(pixels.shape[:2], np.int32), np.zeros(pixels.shape[:2], np.uint8)
        for count, (row, place) in enumerate(zip(rows, _pixels_of(rows, image, instances.shape), strict=True), start=1):
            if not (name := " ".join(row.cells.get("class", "").split())):
                raise PlutoError(f"{row.place} lacks its class. Fill it in, or delete the row.")
            number = numbers.setdefault(_folded(name), len(numbers) + 1)
            if number > MAX_TYPES:
                raise PlutoError(f"{row.place}: there can be at most {MAX_TYPES} classes. Merge some.")
            names.setdefault(number, name)
            instances[*place], classes[*place] = count, number
        samples.append(Sample(image.stem, mpp, pixels, instances, np.ones(instances.shape, bool), classes))
    return TypedImages(samples, dict(sorted(names.items(), key=lambda pair: pair[1].casefold())))


def _pixels_of(rows: list[Row], image: Path, shape: tuple[int, ...]) -> Labels:
    """A point may have been rounded onto the image's edge."""
    places = places_of(rows)
    if len(outside := np.flatnonzero(((places < -1) | (places > np.add(shape, 1))).any(axis=1))):
        raise PlutoError(
            f"{rows[outside[0]].place} is outside {image.name}, which is {shape[1]} × {shape[0]} px. "
            "Give x and y in the image's own pixels."
        )
    return places.clip(0, np.subtract(shape, 1)).astype(int)


def _folded(name: str) -> str:
    """Signs are kept, since CD8+ is not CD8-."""
    return re.sub(r"(?<=\w)[\s_-]+(?=[^\W\d])", " ", unicodedata.normalize("NFKC", name).casefold())
