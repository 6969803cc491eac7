"""OME-Zarr folders, up to version 0.5, by themselves or in the layouts of bioformats2raw and SpatialData."""

import json
import math
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from napari_pluto.arrays import Mask, Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.slide.faults import (
    damaged_pixels,
    focal_stack,
    not_brightfield,
    require_pyramid,
    require_size,
    unsupported,
)
from napari_pluto.slide.formats.channels import colour_order, depth_shift, require_sample_type, to_bytes
from napari_pluto.slide.formats.chunks import chunked_level
from napari_pluto.slide.formats.reduced_levels import TiledLevel, without_holes, without_padding
from napari_pluto.slide.formats.resolution import believable_mpp, in_microns
from napari_pluto.slide.formats.scenes import Candidate, with_scenes
from napari_pluto.slide.identity import Part, PixelSource, described, whole_file
from napari_pluto.slide.misread import HOLES, SCALE, Misread, causes_of
from napari_pluto.slide.slide import Level, Scan

_CHUNK_NAME = re.compile(r"(c|\d+)(\.\d+)*")
_MOST_CHANNELS = 10_000
_NO_CHUNK = 2**64 - 1
_DECODING = ("shape", "chunks", "chunk_grid", "order", "fill_value", "compressor", "filters", "codecs")


class _Image:
    """A group that has a pyramid."""

    def __init__(self, group: Any) -> None:
        self.group, self.pyramid = group, _ome(group)["multiscales"][0]
        self.axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in self.pyramid.get("axes", "tczyx")]
        self.names = ["c" if axis.get("type") == "channel" else axis["name"].lower() for axis in self.axes]
        self.full = group[self.pyramid["datasets"][0]["path"]]
        self.sizes = dict(zip(self.names, self.full.shape, strict=True))
        self.name = str(self.pyramid.get("name") or "")

    def scale(self, dataset: int, axis: str) -> float | None:
        # SpatialData's further steps, each with an output, lead to other coordinate systems and do not add up.
        shared = (step for step in self.pyramid.get("coordinateTransformations") or () if "output" not in step)
        steps = [*(self.pyramid["datasets"][dataset].get("coordinateTransformations") or ()), *shared]
        scales = [step["scale"][self.names.index(axis)] for step in steps if "scale" in step]
        return math.prod(scales) if scales else None

    def mpp(self) -> float | None:
        units = (self.axes[self.names.index(axis)].get("unit") for axis in "xy")
        return believable_mpp(*(in_microns(self.scale(0, axis), unit) for axis, unit in zip("xy", units, strict=True)))

    def downsample(self, dataset: int) -> float | None:
        own, finest = self.scale(dataset, "x"), self.scale(0, "x")
        return own / finest if own and finest and own > finest else None

    def channel_names(self) -> list[str]:
        """SpatialData's are numbers unless the user has named them."""
        described = _ome(self.group).get("omero") or _ome(self.group).get("channels_metadata") or {}
        labels = [str(channel.get("label") or "") for channel in described.get("channels") or ()]
        return labels if len(labels) == self.sizes.get("c", 1) else [""] * min(self.sizes.get("c", 1), _MOST_CHANNELS)


def open_zarr(path: Path) -> Scan:
    if not (images := [_Image(group) for group in _image_groups(path)]):
        raise PlutoError(f"{path.name} is not an OME-Zarr image. Give the folder that has the multiscales metadata.")
    # Beside the scan there may be a label and a macro picture.
    main = max(images, key=lambda image: image.full.size)
    candidates = [
        Candidate(each.name, each.sizes["x"], each.sizes["y"], each.mpp(), partial(_open_image, path, each))
        for each in images
        if each is not main and (each.sizes.get("c"), each.full.dtype) == (main.sizes.get("c"), main.full.dtype)
    ]
    return with_scenes(path, _open_image(path, main), main.name, candidates)


def _open_image(path: Path, image: _Image) -> Scan:
    names, sizes = image.names, image.sizes
    require_size(path, sizes["x"], sizes["y"])
    if sizes.get("z", 1) > 1:
        raise focal_stack(path, sizes["z"])
    if any(size > 1 for name, size in sizes.items() if name not in ("c", "y", "x")):
        raise not_brightfield(path, "a stack of planes or times")
    order = colour_order(path, image.channel_names())
    require_sample_type(path, image.full.dtype, is_colour=len(order) > 1)
    arrays = [image.group[dataset["path"]] for dataset in image.pyramid["datasets"]]
    require_pyramid(path, *(arrays[-1].shape[names.index(axis)] for axis in "xy"))
    shift = depth_shift(_level(path, arrays[-1], names, order, 8)) if image.full.dtype.itemsize > 1 else 8
    stored = [
        TiledLevel(
            _level(path, array, names, order, shift),
            (array.chunks[names.index("x")], array.chunks[names.index("y")]),
            partial(_stored_chunks, path, array, names),
            image.downsample(index),
        )
        for index, array in enumerate(arrays)
    ]
    cropped = without_padding(stored)
    levels, holed_levels = without_holes(cropped)

    def misread() -> Misread:
        is_padded = [each.level for each in cropped] != [each.level for each in stored]
        return Misread(causes_of({SCALE: is_padded, HOLES: bool(holed_levels())}))

    metadata = [path / each.path / ("zarr.json" if each.metadata.zarr_format > 2 else ".zarray") for each in arrays]
    # The group's attributes give the order of the axes and of the colours.
    attributes = [file for name in (".zattrs", "zarr.json") if (file := path / image.group.path / name).is_file()]
    source = PixelSource(
        [*metadata, *attributes],
        partial(_parts, metadata, described(names, order)),
        lambda: (chunk for file in metadata for chunk in _chunk_files(file.parent)),
        lambda: list(dict.fromkeys(file for each in (arrays[0], arrays[-1]) for file in _released_files(path, each))),
        lambda: (file for file in sorted(path.rglob("*")) if file.is_file()),
    )
    return Scan(levels, source, image.mpp(), misread=misread)


def _stored_chunks(path: Path, array: Any, names: list[str]) -> Mask:
    """Those that are there in every channel, by row and column."""
    in_file = tuple(np.array(array.shards or array.chunks) // array.chunks)
    stored, start = np.zeros(-(-np.array(array.shape) // array.chunks), bool), len(str(path / array.path))
    for file in _chunk_files(path / array.path):
        numbers = map(int, re.findall(r"\d+", str(file)[start:]))
        # It is empty for the chunks that an array leaves behind when it is made smaller.
        part = stored[tuple(slice(at * count, (at + 1) * count) for at, count in zip(numbers, in_file, strict=False))]
        with damaged_pixels(path):
            part[:] = _in_shard(file, array, in_file)[tuple(map(slice, part.shape))] if array.shards else True
    y, x = names.index("y"), names.index("x")
    return np.moveaxis(stored, (y, x), (0, 1)).reshape(stored.shape[y], stored.shape[x], -1).min(axis=2)


def _in_shard(shard: Path, array: Any, shape: tuple[int, ...]) -> Mask:
    """zarr has no public way to a shard's index: an offset and a length for each chunk, and perhaps a checksum."""
    codec, size = array.metadata.codecs[0], 16 * math.prod(shape)
    with shard.open("rb") as file:
        if codec.to_dict()["configuration"]["index_location"] == "end":
            file.seek(-size - 4 * (len(codec.index_codecs) - 1), os.SEEK_END)
        return np.frombuffer(file.read(size), np.uint64)[::2].reshape(shape) != _NO_CHUNK


def _parts(metadata: list[Path], layout: bytes) -> Iterator[Part]:
    yield layout
    for file in metadata:
        fields = json.loads(file.read_bytes())
        yield json.dumps({key: fields[key] for key in _DECODING if fields.get(key)}, sort_keys=True).encode()
        for chunk in _chunk_files(file.parent):
            yield chunk.relative_to(file.parent).as_posix().encode()
            yield whole_file(chunk)


def _chunk_files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder, onerror=_raise, followlinks=True):
        folders[:] = sorted(filter(_CHUNK_NAME.fullmatch, folders))
        yield from (Path(parent, name) for name in sorted(filter(_CHUNK_NAME.fullmatch, files)))


def _raise(error: OSError) -> None:
    raise error


def _ome(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def _image_groups(path: Path) -> list[Any]:
    try:
        root = zarr.open_group(LocalStore(path, read_only=True), mode="r")
    except (zarr.errors.GroupNotFoundError, zarr.errors.ContainsArrayError):
        return []
    if "multiscales" in _ome(root):
        return [root]
    if "plate" in _ome(root):
        raise unsupported(path, "is an OME-Zarr plate", "Give the folder of one image in one of its wells.")
    if (path / "images").is_dir():  # SpatialData's images are of one specimen, and lie over each other.
        found = sorted(each.name for each in (path / "images").glob("[!.]*") if each.is_dir())
        if len(found) > 1:
            choices = " or ".join(f"{path.name}/images/{name}" for name in found[:4])
            raise PlutoError(f"{path.name} holds {len(found)} SpatialData images. Give one, such as {choices}.")
        return [root[f"images/{name}"] for name in found]
    groups = [root.get(child.name) for child in sorted(path.iterdir()) if child.name.isdigit()]
    return [group for group in groups if group is not None and "multiscales" in _ome(group)]


def _level(path: Path, array: Any, names: list[str], order: list[int], shift: int) -> Level:
    y, x = names.index("y"), names.index("x")
    height, width = array.chunks[y], array.chunks[x]
    kept = [name for name in names if name in ("y", "x", "c")]

    def decode(row: int, column: int) -> Pixels | None:
        spans = {"y": slice(row * height, (row + 1) * height), "x": slice(column * width, (column + 1) * width)}
        samples = array[tuple(spans.get(name, slice(None) if name == "c" else 0) for name in names)]
        # Zarr leaves out a chunk of zeros, and fills a left-out chunk with zeros.
        if not samples.any():
            return None
        samples = np.atleast_3d(
            to_bytes(samples, shift).transpose([kept.index(name) for name in "yxc" if name in kept])
        )
        return np.stack([samples[..., channel] for channel in order * (3 // len(order))], axis=2)

    return chunked_level(path, (array.shape[y], array.shape[x]), (height, width), decode)


def _released_files(path: Path, array: Any) -> list[Path]:
    """An array's metadata and evenly spaced chunks, as version 1 chose them."""
    grid = [-(-size // step) for size, step in zip(array.shape, array.shards or array.chunks, strict=True)]
    picks = np.unique(np.linspace(0, math.prod(grid) - 1, 64).astype(np.int64))
    keys = [array.metadata.encode_chunk_key(tuple(map(int, np.unravel_index(pick, grid)))) for pick in picks]
    return [file for name in (".zarray", "zarr.json", *keys) if (file := path / array.path / name).is_file()]
