"""Reading a user's folder of `images/` and `masks/`, and choosing what is held out of it. Free of torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_pluto.arrays import Labels, Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.models.maps.card import BACKGROUND, MAX_CLASSES, MAX_NAME
from napari_pluto.progress import Progress
from napari_pluto.storage.datasets.manifest import read_manifest
from napari_pluto.wording import option
from pluto_training.common.class_names import LEFT_OUT
from pluto_training.common.datasets import (
    IMAGE_SUFFIXES,
    files_by_stem,
    origin_of,
    read_map,
    read_pixels,
    require_kind,
    resize_labels,
)
from pluto_training.common.hold_out import far_end, in_random_order
from pluto_training.maps.labels import LabelledPicture, bits_of
from pluto_training.maps.sources import FINER, shrunk

_WHITE, _UNLABELLED = 255, -1


@dataclass(frozen=True, eq=False)
class _Masked:
    name: str
    mpp: float
    pixels: Pixels
    values: Labels
    patient: str
    region: str


@dataclass(frozen=True)
class MaskedImages:
    images: list[_Masked]
    names: dict[int, str]
    """Of the values above 0 that are present and not left out."""
    is_exported: bool
    """Then 0 is the background. Otherwise it is whatever the masks do not name."""

    def labelled(self, classes: Sequence[str]) -> list[LabelledPicture]:
        """Each is in the group of its patient, or else of its region, if there are several of those."""
        unnamed = [BACKGROUND, *(name for name in classes if name not in self.names.values() and not self.is_exported)]
        bits = {0: bits_of(unnamed, classes)} | {value: bits_of([name], classes) for value, name in self.names.items()}
        levels = ([each.patient for each in self.images], [each.region for each in self.images])
        groups = next((keys for keys in levels if len(set(keys)) > 1), [each.name for each in self.images])
        pictures = []
        for image, group in zip(self.images, groups, strict=True):
            choices = np.full(image.values.shape, bits_of((), classes), np.int32)
            for value, allowed in bits.items():
                choices[image.values == value] = allowed
            pictures.append(LabelledPicture(image.name, image.mpp, image.pixels, choices, group))
        return pictures


def read_masks(
    folder: Path, mpp: float | None, head_mpp: float, given: Sequence[str], known: Sequence[str], progress: Progress
) -> MaskedImages:
    """The values 1, 2, ... have the `given` names, or the data set's own, or else a head's `known` ones in order."""
    require_kind(folder, "regions")
    manifest = read_manifest(folder)
    files, masks, reviewed = (files_by_stem(folder / name, IMAGE_SUFFIXES) for name in ("images", "masks", "reviewed"))
    if not files:
        raise PlutoError(f"{folder} has no images. It needs the folders images/ and masks/.")
    images, present = [], set[int]()
    for done, (stem, path) in enumerate(files.items()):
        progress.stage("Reading the masks", done, len(files))
        if stem not in masks:
            raise PlutoError(f"{path.name} has no mask. Add {folder / 'masks' / stem}.png.")
        own_mpp, patient, region = origin_of(path, manifest, mpp)
        values = read_map(masks[stem], original := read_pixels(path))
        if stem in reviewed:
            values[read_map(reviewed[stem], original) == 0] = _UNLABELLED
        pixels, own_mpp = shrunk(original, own_mpp, head_mpp * FINER)
        present.update(np.unique(values := resize_labels(values, pixels.shape[:2])).tolist())
        images.append(_Masked(stem, own_mpp, pixels, values, patient or stem, region or stem))

    # White is the only class of a binary mask. Beside other classes it is the usual mark of unlabelled pixels.
    marked = sorted(present - {0, _UNLABELLED})
    numbers = {_WHITE: 1} if marked == [_WHITE] else {value: value for value in marked if value != _WHITE}
    if not numbers:
        raise PlutoError(f"The masks of {folder} mark no class. Number the classes from 1.")
    if len(numbers) >= MAX_CLASSES:
        raise PlutoError(
            f"The masks of {folder} have {len(numbers)} values. Give each class one, {MAX_CLASSES - 1} at most."
        )
    stated = tuple(given) or tuple(manifest.classes if manifest else ())
    if stated and max(numbers.values()) > len(stated):
        raise PlutoError(
            f"The masks of {folder} go up to {max(numbers.values())}. Name each value with {option('classes')}."
        )
    listed = stated or [name for name in known if name != BACKGROUND]
    names = {value: listed[n - 1] if n <= len(listed) else f"Class {n}" for value, n in numbers.items()}
    spellings = {name.casefold(): name for name in (BACKGROUND, *known)}
    names = {value: spellings.setdefault(name.casefold(), name) for value, name in names.items() if name != LEFT_OUT}
    if not names or not all(0 < len(name) <= MAX_NAME for name in names.values()):
        raise PlutoError(
            f"Give {option('classes')} names of 1 to {MAX_NAME} characters, with - for a value to leave out."
        )
    if known and not stated:
        taken = ", ".join(f"{value} as {name}" for value, name in names.items())
        progress.warn(f"The masks' values are taken so: {taken}. {option('classes')} gives them other names.")
    return MaskedImages(images, names, manifest is not None)


def hold_out(
    pictures: list[LabelledPicture], share: float, class_count: int
) -> tuple[list[LabelledPicture], list[LabelledPicture]]:
    """Whole groups, or one end of a lone picture, but never all the examples of a class."""
    if not share:
        return pictures, []
    everything = (1 << class_count) - 1
    labels: dict[str, set[int]] = {each.group: set() for each in pictures}
    for picture in pictures:
        labels[picture.group] |= set(np.unique(picture.choices).tolist()) - {everything}
    held: set[str] = set()
    for group in in_random_order(labels):
        others = set[int]().union(*(own for each, own in labels.items() if each != group and each not in held))
        if len(held) < max(1, round(share * len(labels))) and set() < labels[group] <= others:
            held.add(group)
    if len(pictures) > 1:
        return [each for each in pictures if each.group not in held], [each for each in pictures if each.group in held]
    (only,) = pictures
    is_end = far_end(np.argwhere(only.choices != everything), only.choices.shape, share)
    rest, end = (replace(only, choices=np.where(side, only.choices, everything)) for side in (~is_end, is_end))
    is_whole = labels[only.group] <= set(np.unique(rest.choices).tolist()) and is_end.any()
    return ([rest], [end]) if is_whole else (pictures, [])
