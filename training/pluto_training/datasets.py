"""Reading folders of labelled images: `images/` beside `instances/` or `points/`."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.measure import label

from napari_pluto.arrays import Labels, Mask, Pixels
from napari_pluto.errors import PlutoError, UnknownResolutionError, one_line

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"}


@dataclass(frozen=True)
class Sample:
    name: str
    mpp: float
    pixels: Pixels
    instances: Labels
    reviewed: Mask
    """The pixels that count, in a loss or a score."""
    classes: Labels | None = None
    """For each pixel, its class's number from 1, or 0 where that is not known."""


def image_files(folder: Path) -> list[Path]:
    files = list(files_by_stem(folder / "images", IMAGE_SUFFIXES).values())
    if not files:
        raise PlutoError(f"{folder} has no images. It needs the folders images/ and instances/.")
    return files


def files_by_stem(folder: Path, suffixes: set[str]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix.lower() in suffixes and found.setdefault(path.stem, path) != path:
            raise PlutoError(f"{folder} has both {found[path.stem].name} and {path.name}. Keep one of them.")
    return found


def require_mpp(folder: Path, mpp: float | None) -> float:
    if mpp is None:
        raise UnknownResolutionError(f"The resolution of {folder} is unknown. Give its microns per pixel with --mpp.")
    return mpp


def read_samples(folder: Path, mpp: float | None) -> list[Sample]:
    images = image_files(folder)
    mpp = require_mpp(folder, mpp)
    instance_files = files_by_stem(folder / "instances", IMAGE_SUFFIXES)
    reviewed_files = files_by_stem(folder / "reviewed", IMAGE_SUFFIXES)
    samples = []
    for image in images:
        if image.stem not in instance_files:
            raise PlutoError(f"{image.name} has no labels. Add {folder / 'instances' / image.stem}.png.")
        pixels = read_pixels(image)
        instances = _read_instances(instance_files[image.stem], pixels)
        reviewed = np.ones(instances.shape, bool)
        if image.stem in reviewed_files:
            reviewed = _read_map(reviewed_files[image.stem], pixels) > 0
        samples.append(Sample(image.stem, mpp, pixels, instances, reviewed))
    return samples


def read_pixels(path: Path) -> Pixels:
    image = _open(path)
    if image.mode.startswith(("I", "F")):
        raise PlutoError(f"{path} has more than 8 bits a channel. Save it as 8-bit RGB.")
    return np.asarray(image.convert("RGB"))


def resample(sample: Sample, mpp: float) -> Sample:
    height, width = (max(1, round(side * sample.mpp / mpp)) for side in sample.instances.shape)
    pixels = np.asarray(Image.fromarray(sample.pixels).resize((width, height), Image.Resampling.LANCZOS))
    instances = resize_labels(sample.instances, (height, width))
    reviewed = resize_labels(sample.reviewed.view(np.uint8), (height, width)) > 0
    classes = None if sample.classes is None else resize_labels(sample.classes, (height, width))
    return replace(sample, mpp=mpp, pixels=pixels, instances=instances, reviewed=reviewed, classes=classes)


def resize_labels(labels: Labels, shape: tuple[int, ...]) -> Labels:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(labels.shape, shape, strict=True)
    )
    return labels[np.ix_(rows, columns)]


def _open(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            return image.copy()
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise PlutoError(f"{path} cannot be read as an image ({one_line(error)}).") from error


def _read_map(path: Path, pixels: Pixels) -> Labels:
    values = np.asarray(_open(path))
    if values.ndim != 2:
        raise PlutoError(f"{path} is a colour picture. Save it with one channel, as a 16-bit PNG.")
    if values.shape != pixels.shape[:2]:
        (rows, columns), (height, width) = values.shape, pixels.shape[:2]
        raise PlutoError(f"{path} is {columns} × {rows} px, but its image is {width} × {height}. Make them match.")
    return values.astype(np.int32)


def _read_instances(path: Path, pixels: Pixels) -> Labels:
    instances = _read_map(path, pixels)
    if len(np.unique(instances[instances > 0])) == 1:
        pieces, count = label(instances, return_num=True)
        if count > 1:
            warnings.warn(
                f"{path} is a binary mask, so nuclei that touch count as one. Give each its own id.",
                stacklevel=1,
            )
            return pieces.astype(np.int32)
    return instances
