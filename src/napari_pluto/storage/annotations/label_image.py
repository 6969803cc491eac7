"""Label images: each value but 0 is one object, outlined along its pixels' edges, holes and all."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import tifffile
from numpy.typing import NDArray
from PIL import BmpImagePlugin, PngImagePlugin
from scipy import ndimage

from napari_pluto.arrays import Labels
from napari_pluto.colours import Colour, from_hex
from napari_pluto.errors import PlutoError
from napari_pluto.progress import Progress
from napari_pluto.storage.annotations.model import DETECTION, REGION, Annotation, ConversionNotes, Frame

_PILLOW_READERS = {".png": PngImagePlugin.PngImageFile, ".bmp": BmpImagePlugin.BmpImageFile}
"""`Image.open` would apply a limit of its own, below ours."""
IMAGE_SUFFIXES = (*_PILLOW_READERS, ".tif", ".tiff")
MAX_PIXELS = 2**28
MAX_RUNS = 20_000_000
"""Stretches of one value along a row. A nucleus has about twenty."""
MAX_COLOURS = 64
_LARGEST_OBJECT_SHARE = 0.05
"""In an image of few values, one that covers more than this is a class of tissue, and not a nucleus."""


def read_label_image(
    path: Path, slide: Frame | None, report: ConversionNotes, progress: Progress
) -> Iterator[Annotation]:
    height, width, _ = label_image_shape(path)
    if slide is not None and (width, height) != (slide.width, slide.height):
        if not covers(width, height, slide):
            raise PlutoError(
                f"{path.name} is {width} × {height} px and the slide {slide.width} × {slide.height}, so its place is "
                "unknown. Give labels of the whole slide, at any scale."
            )
        report.say(f"Scaled the image by {slide.width / width:.4g} to cover the slide")
    pixels, palette = _pixels(path)
    if pixels.shape[1] != width:
        report.say(f"Read a level of its pyramid {width / pixels.shape[1]:.3g} times coarser, as it is too large")
    scale = np.divide((width, height) if slide is None else (slide.width, slide.height), pixels.shape[1::-1])
    labels, is_coloured = _labels(pixels, report)
    values = np.unique(labels[labels != 0])
    is_binary = len(values) == 1
    if is_coloured and len(values) > MAX_COLOURS:
        raise ValueError(f"it has over {MAX_COLOURS} colours, so it is a picture; labels need one channel of ids")
    if is_binary:
        report.say("This is a binary mask: each connected piece became one object, so objects that touch are merged")
        labels = ndimage.label(labels)[0]
    is_tissue = len(values) <= MAX_COLOURS and (
        np.unique(labels[labels != 0], return_counts=True)[1].max(initial=0) > _LARGEST_OBJECT_SHARE * labels.size
    )
    for value, shape in trace_labels(labels, progress):
        shape = shapely.transform(shape, lambda points: points * scale)
        kind = REGION if is_tissue else DETECTION
        if is_binary:
            yield Annotation(shape, object_type=kind)
        elif is_coloured:
            yield Annotation(shape, f"#{value:06X}", from_hex(f"{value:06X}"))
        else:
            is_scattered = kind == DETECTION and shapely.get_num_geometries(shape) > 1
            report.count("Made one object of separate pieces that have the same value", is_scattered)
            yield Annotation(shape, object_type=kind, name=str(value), colour=palette.get(value))


def label_image_shape(path: Path) -> tuple[int, int, int]:
    """Height, width and channels, from the header alone."""
    if reader := _PILLOW_READERS.get(path.suffix.lower()):
        with reader(path) as image:
            return image.height, image.width, len(image.getbands())
    with tifffile.TiffFile(path) as file:
        series, page = file.series[0], file.series[0].keyframe
        if series.size != page.size:
            raise ValueError("it is a stack of images, and labels are one plane")
        return page.imagelength, page.imagewidth, page.samplesperpixel


def covers(width: int, height: int, slide: Frame) -> bool:
    """Whether an image of this size is the whole slide at some scale, allowing for rounding."""
    return max((width - 1) / slide.width, (height - 1) / slide.height) < min(
        (width + 1) / slide.width, (height + 1) / slide.height
    )


def trace_labels(labels: Labels, progress: Progress) -> Iterator[tuple[int, shapely.Geometry]]:
    """Each value with its shape, whose area is its count of pixels."""
    height, width = labels.shape
    is_edge = np.ones((height, width + 1), bool)
    np.not_equal(labels[:, 1:], labels[:, :-1], out=is_edge[:, 1:-1])
    count = np.count_nonzero(is_edge) - height
    if count > max(100_000, labels.size / 2):
        raise ValueError("most neighbouring pixels differ, so it is a picture and not labels")
    if count > 2 * MAX_RUNS:
        raise ValueError(f"its rows have over {MAX_RUNS:,} labelled stretches")
    rows, lefts = np.nonzero(is_edge[:, :-1])
    rights, values = np.nonzero(is_edge[:, 1:])[1] + 1, labels[rows, lefts]
    order = np.flatnonzero(values)
    order = order[np.argsort(values[order], kind="stable")]
    done = 0
    for runs in np.split(order, np.flatnonzero(np.diff(values[order])) + 1) if len(order) else ():
        progress.stage("Tracing the labels", done, len(order))
        done += len(runs)
        shape = shapely.union_all(shapely.box(lefts[runs], rows[runs], rights[runs], rows[runs] + 1))
        yield int(values[runs[0]]), shapely.simplify(shape, 0)


def _pixels(path: Path) -> tuple[NDArray[Any], dict[int, Colour]]:
    """The pixels, and each value's colour if the image has a palette, as QuPath's exports do."""
    refusal = PlutoError(f"{path.name} has over {MAX_PIXELS // 10**6} million pixels. Save it at a lower resolution.")
    if reader := _PILLOW_READERS.get(path.suffix.lower()):
        with reader(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise refusal
            pixels, palette = np.asarray(image), np.reshape(image.getpalette() or (), (-1, 3))
    else:
        with tifffile.TiffFile(path) as file:
            levels = (level.keyframe for level in file.series[0].levels)
            if (
                page := next((each for each in levels if each.imagewidth * each.imagelength <= MAX_PIXELS), None)
            ) is None:
                raise refusal
            pixels = np.moveaxis(page.asarray(), 0, -1) if page.axes.startswith("S") else page.asarray()
            palette = np.empty((0, 3)) if page.colormap is None else page.colormap.T >> 8
    return pixels, {value: (red, green, blue) for value, (red, green, blue) in enumerate(palette.tolist())}


def _labels(pixels: NDArray[Any], report: ConversionNotes) -> tuple[Labels, bool]:
    """Whole numbers, and whether they are packed colours."""
    if pixels.ndim == 3:
        if pixels.shape[2] in (2, 4):
            pixels = pixels[..., :-1] * (pixels[..., -1:] > 0)
        if (pixels != pixels[..., :1]).any():
            if pixels.shape[2] != 3 or pixels.dtype != np.uint8:
                raise ValueError("it has several channels, and labels have one")
            packed = pixels[..., 0].astype(np.int32) << 16 | pixels[..., 1].astype(np.int32) << 8 | pixels[..., 2]
            packed[packed == 0xFFFFFF] = 0
            report.say("Read each colour as a class, and black and white as background")
            return packed, True
        pixels = pixels[..., 0]
    if pixels.dtype.kind == "f":
        if not (np.isfinite(pixels) & (pixels == pixels.round())).all():
            raise ValueError("its values are not whole numbers; threshold a map of probabilities first")
        pixels = pixels.astype(np.int64)
    if pixels.min(initial=0) < 0:
        report.say("Read negative values as background")
        pixels = pixels.clip(0)
    return pixels.astype(np.uint8) if pixels.dtype == bool else pixels, False
