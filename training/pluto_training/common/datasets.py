"""Reading folders of labelled images: `images/` beside `instances/` or `points/`."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.measure import label

from napari_pluto.arrays import Labels, Mask, Pixels
from napari_pluto.errors import PlutoError, UnknownResolutionError, one_line
from napari_pluto.geometry import MAX_ENLARGEMENT
from napari_pluto.models.cards import MAX_CLASSES
from napari_pluto.progress import SILENT, Progress
from napari_pluto.slide.formats.picture import on_white
from napari_pluto.storage.datasets.manifest import DatasetManifest, read_manifest
from napari_pluto.wording import option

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
    slide: str = ""
    region: str = ""
    """Where it was cut from, if that is known. Samples of one origin are held out together."""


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
        raise UnknownResolutionError(
            f"The resolution of {folder} is unknown. Give its microns per pixel with {option('mpp')}."
        )
    return mpp


def require_fine_enough(folder: Path, mpps: Iterable[float], head_mpp: float) -> None:
    if (coarsest := max(mpps)) > MAX_ENLARGEMENT * head_mpp:
        raise PlutoError(
            f"{folder} is too coarse at {coarsest:g} microns per pixel: this head needs "
            f"{MAX_ENLARGEMENT * head_mpp:g} or finer. Check the mpp, which is about 0.25 at 40×."
        )


def origin_of(image: Path, manifest: DatasetManifest | None, mpp: float | None) -> tuple[float, str, str]:
    """An image's resolution, which is `mpp` if that is given. And its patient or slide and its region, if known."""
    if manifest is None:
        return require_mpp(image.parents[1], mpp), "", ""
    if origin := manifest.images.get(image.stem):
        return mpp or origin.mpp, manifest.group_of(origin), f"{origin.slide}/{origin.region}"
    return require_mpp(image, mpp or manifest.mpp), "", ""


def read_samples(folder: Path, mpp: float | None, progress: Progress = SILENT) -> list[Sample]:
    """Read the images that have reviewed pixels. Objects with no reviewed pixel count in no loss or score."""
    images, manifest = image_files(folder), read_manifest(folder)
    instance_files, class_files, reviewed_files = (
        files_by_stem(folder / name, IMAGE_SUFFIXES) for name in ("instances", "classes", "reviewed")
    )
    read = []
    for image in images:
        origin = origin_of(image, manifest, mpp)
        if image.stem not in instance_files:
            raise PlutoError(f"{image.name} has no labels. Add {folder / 'instances' / image.stem}.png.")
        pixels = read_pixels(image)
        read.append((image, origin, pixels, read_map(instance_files[image.stem], pixels)))
    # Beside images with several ids, a mask of 0 and 1 is one object, though it may be in pieces.
    has_ids = any(_has_several_ids(instances) for *_, instances in read)
    samples, binary = [], []
    for image, (own_mpp, slide, region), pixels, instances in read:
        if not region and (pieces := _pieces_if_binary(instances, has_ids)) is not None:
            instances = pieces
            binary.append(instance_files[image.stem])
        reviewed = np.ones(instances.shape, bool)
        if image.stem in reviewed_files:
            reviewed = read_map(reviewed_files[image.stem], pixels) > 0
        classes = _read_classes(class_files[image.stem], pixels) if image.stem in class_files else None
        if reviewed.any():
            sample = Sample(image.stem, own_mpp, pixels, instances, reviewed, classes, slide, region)
            samples.append(reviewed_only(sample, reviewed))
    if binary:
        more = f", like {len(binary) - 1} more" if binary[1:] else ""
        message = f"{binary[0]} is a binary mask{more}, so objects that touch count as one. Give each its own id."
        progress.warn(message)
    if not samples:
        raise PlutoError(f"No pixel of {folder} is reviewed. Mark a region as reviewed, or delete reviewed/.")
    return samples


def reviewed_only(sample: Sample, reviewed: Mask) -> Sample:
    """The sample with these pixels as reviewed, and without the objects that have none of them."""
    instances = sample.instances
    if not reviewed.all():
        instances = instances * np.isin(instances, np.unique(instances[reviewed]))
    classes = None if sample.classes is None else sample.classes * (instances > 0)
    return replace(sample, instances=instances, reviewed=reviewed, classes=classes)


def count_objects(sample: Sample) -> int:
    return len(np.unique(sample.instances[sample.reviewed & (sample.instances > 0)]))


def fingerprint(sample: Sample) -> str:
    """A hash of the pixels alone, so that it stays the same when the labels are corrected."""
    return hashlib.sha256(sample.pixels.tobytes()).hexdigest()[:10]


def class_names(folder: Path) -> tuple[str, ...]:
    """The names that the data set's manifest gives to the values 1, 2, ... in `classes/`, if any."""
    manifest = read_manifest(folder)
    return tuple(manifest.classes) if manifest else ()


def require_kind(folder: Path, kind: str) -> None:
    if (manifest := read_manifest(folder)) and manifest.kind != kind:
        raise PlutoError(f"{folder} was exported for {manifest.kind}, not {kind}. Choose a data set of {kind}.")


def read_pixels(path: Path) -> Pixels:
    image = _open(path)
    if image.mode.startswith(("I", "F")):
        raise PlutoError(f"{path} has more than 8 bits a channel. Save it as 8-bit RGB.")
    return on_white(image)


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


def read_map(path: Path, pixels: Pixels) -> Labels:
    if path.suffix.lower() in (".jpg", ".jpeg"):
        raise PlutoError(f"{path} is a JPEG, which blurs labels. Save it from its source as a PNG.")
    values = np.asarray(_open(path))
    if values.ndim != 2:
        raise PlutoError(f"{path} is a colour picture. Save it with one channel, as a 16-bit PNG.")
    if values.shape != pixels.shape[:2]:
        (rows, columns), (height, width) = values.shape, pixels.shape[:2]
        raise PlutoError(f"{path} is {columns} × {rows} px, but its image is {width} × {height}. Make them match.")
    if values.min() < 0 or (values.dtype.kind == "f" and (values % 1 != 0).any()):
        raise PlutoError(f"{path} has negative or fractional values. Save it with whole numbers from 0.")
    return values.astype(np.int32)


def _read_classes(path: Path, pixels: Pixels) -> Labels:
    classes = read_map(path, pixels)
    if classes.max() > MAX_CLASSES:
        raise PlutoError(
            f"{path} has values up to {classes.max()}. Number the classes from 1, to at most {MAX_CLASSES}."
        )
    return classes.astype(np.uint8)


def _has_several_ids(instances: Labels) -> bool:
    return bool(np.any((instances != 0) & (instances != instances.max())))


def _pieces_if_binary(instances: Labels, others_have_ids: bool) -> Labels | None:
    if _has_several_ids(instances) or (others_have_ids and instances.max() == 1):
        return None
    pieces, count = label(instances, return_num=True)
    return pieces.astype(np.int32) if count > 1 else None
