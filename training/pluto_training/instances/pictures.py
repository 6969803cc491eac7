"""Outlines drawn on held-out tissue. Free of torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage.segmentation import find_boundaries

from napari_pluto.arrays import Labels, Pixels
from napari_pluto.storage.datasets.manifest import read_manifest
from pluto_training.common.datasets import Sample, resize_labels

_FIELD = 320
"""Pixels at the head's mpp, which are shown twice as large."""
_COLOURS = np.array(
    [(0, 230, 0), (255, 225, 0), (0, 210, 255), (255, 40, 0), (255, 255, 255), (0, 60, 255), (255, 150, 0), (0, 0, 0)]
)
"""The first colour is for objects with no class."""
_CAPTION_PX, _GAP_PX = 26, 6


def palette(data: Path, classes: Sequence[str]) -> Pixels:
    """A colour for each class's number: the user's own, if the data set records it."""
    own = manifest.colours if (manifest := read_manifest(data)) else {}
    colours = [own.get(name, _COLOURS[number % len(_COLOURS)]) for number, name in enumerate(classes, start=1)]
    return np.array([_COLOURS[0], *colours]).astype(np.uint8)


def outlined(sample: Sample, instances: Labels, classes: Labels | None, mpp: float, colours: Pixels) -> Pixels:
    """The part of a sample with the most labelled pixels, paled where it is not reviewed."""
    at = _busiest(sample, round(_FIELD * mpp / sample.mpp))
    height, width = shape = tuple(max(1, round(2 * side * sample.mpp / mpp)) for side in instances[at].shape)
    pixels = np.array(Image.fromarray(sample.pixels[at]).resize((width, height), Image.Resampling.BICUBIC))
    ids, reviewed = resize_labels(instances[at], shape), resize_labels(sample.reviewed[at].view(np.uint8), shape) > 0
    edges = find_boundaries(ids, connectivity=2) & reviewed
    # An outline is two pixels wide, to survive being shown small, and its outer one has no class of its own.
    numbers = 0 if classes is None else ndimage.maximum_filter(resize_labels(classes[at], shape), 3)[edges]
    pixels[edges] = colours[numbers]
    pixels[~reviewed] = pixels[~reviewed] // 3 + 150
    return pixels


def sheet(scenes: Mapping[str, Mapping[str, Pixels]]) -> Image.Image:
    """A row for each scene, with its views side by side."""
    cell = 2 * _FIELD + _GAP_PX
    heights = [_CAPTION_PX + max(len(view) for view in views.values()) for views in scenes.values()]
    page = Image.new("RGB", (cell * max(map(len, scenes.values())), sum(heights)), "white")
    for row, (title, views) in enumerate(scenes.items()):
        for column, (name, view) in enumerate(views.items()):
            left, top = column * cell, sum(heights[:row])
            ImageDraw.Draw(page).text((left, top + 4), f"{name}: {title}"[:60], "black", ImageFont.load_default(16))
            page.paste(Image.fromarray(view), (left, top + _CAPTION_PX))
    return page


def _busiest(sample: Sample, side: int) -> tuple[slice, ...]:
    labelled = ndimage.uniform_filter(
        ((sample.instances > 0) & sample.reviewed).astype(np.float32), side, mode="constant"
    )
    centre = np.unravel_index(labelled.argmax(), labelled.shape)
    starts = [
        max(0, min(int(at) - side // 2, length - side)) for at, length in zip(centre, labelled.shape, strict=True)
    ]
    return tuple(slice(start, start + side) for start in starts)
