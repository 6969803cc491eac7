"""OME-Zarr folders, up to version 0.5, by themselves or in bioformats2raw's layout."""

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

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.slide.faults import not_brightfield, scenes_warning
from napari_pluto.slide.formats.channels import colour_order, require_bright
from napari_pluto.slide.formats.chunks import chunked_level
from napari_pluto.slide.formats.resolution import believable_mpp, in_microns
from napari_pluto.slide.identity import Part, PixelSource, described, whole_file
from napari_pluto.slide.slide import Level, Scan

_CHUNK_NAME = re.compile(r"(c|\d+)(\.\d+)*")
_DECODING = ("shape", "chunks", "chunk_grid", "order", "fill_value", "compressor", "filters", "codecs")


def open_zarr(path: Path) -> Scan:
    images = _images(path)
    if not images:
        raise PlutoError(f"{path.name} is not an OME-Zarr image. Give the folder that has the multiscales metadata.")
    # Beside the scan there may be a label and a macro picture.
    pixel_counts = [each[_ome(each)["multiscales"][0]["datasets"][0]["path"]].size / 3 for each in images]
    image = images[np.argmax(pixel_counts)]
    pyramid = _ome(image)["multiscales"][0]
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in pyramid.get("axes", "tczyx")]
    names = ["c" if axis.get("type") == "channel" else axis["name"].lower() for axis in axes]
    arrays = [image[dataset["path"]] for dataset in pyramid["datasets"]]
    sizes = dict(zip(names, arrays[0].shape, strict=True))
    if arrays[0].dtype != np.uint8:
        raise not_brightfield(path, f"{arrays[0].dtype.itemsize * 8}-bit or fluorescence channels")
    if any(size > 1 for name, size in sizes.items() if name not in ("c", "y", "x")):
        raise not_brightfield(path, "a stack of planes or times")
    labels = [channel.get("label") or "" for channel in _ome(image).get("omero", {}).get("channels", [])]
    order = colour_order(path, labels if len(labels) == sizes.get("c", 1) else [""] * sizes.get("c", 1))
    levels = tuple(_level(path, array, names, order) for array in arrays)
    require_bright(path, levels[-1])
    steps = [
        *pyramid["datasets"][0].get("coordinateTransformations", ()),
        *pyramid.get("coordinateTransformations", ()),
    ]
    scales = [step["scale"] for step in steps if step["type"] == "scale"]
    across, down = (
        in_microns(math.prod(scale[axis] for scale in scales), axes[axis].get("unit")) if scales else None
        for axis in map(names.index, "xy")
    )
    metadata = [path / each.path / ("zarr.json" if each.metadata.zarr_format > 2 else ".zarray") for each in arrays]
    # The group's attributes give the order of the axes and of the colours.
    attributes = [file for name in (".zattrs", "zarr.json") if (file := path / image.path / name).is_file()]
    source = PixelSource(
        [*metadata, *attributes],
        partial(_parts, metadata, described(names, order)),
        lambda: (chunk for file in metadata for chunk in _chunk_files(file.parent)),
        lambda: list(dict.fromkeys(file for each in (arrays[0], arrays[-1]) for file in _released_files(path, each))),
        lambda: (file for file in sorted(path.rglob("*")) if file.is_file()),
    )
    return Scan(levels, source, believable_mpp(across, down), warning=scenes_warning(path, pixel_counts))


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


def _images(path: Path) -> list[Any]:
    try:
        root = zarr.open_group(LocalStore(path, read_only=True), mode="r")
    except (zarr.errors.GroupNotFoundError, zarr.errors.ContainsArrayError):
        return []
    if "multiscales" in _ome(root):
        return [root]
    groups = [root.get(child.name) for child in sorted(path.iterdir()) if child.name.isdigit()]
    return [group for group in groups if group is not None and "multiscales" in _ome(group)]


def _level(path: Path, array: Any, names: list[str], order: list[int]) -> Level:
    y, x = names.index("y"), names.index("x")
    height, width = array.chunks[y], array.chunks[x]
    kept = [name for name in names if name in ("y", "x", "c")]

    def decode(row: int, column: int) -> Pixels | None:
        spans = {"y": slice(row * height, (row + 1) * height), "x": slice(column * width, (column + 1) * width)}
        samples = array[tuple(spans.get(name, slice(None) if name == "c" else 0) for name in names)]
        # Zarr leaves out a chunk of zeros, and fills a left-out chunk with zeros.
        if not samples.any():
            return None
        samples = np.atleast_3d(samples.transpose([kept.index(name) for name in "yxc" if name in kept]))
        return np.stack([samples[..., channel] for channel in order * (3 // len(order))], axis=2)

    return chunked_level(path, (array.shape[y], array.shape[x]), (height, width), decode)


def _released_files(path: Path, array: Any) -> list[Path]:
    """An array's metadata and evenly spaced chunks, as version 1 chose them."""
    grid = [-(-size // step) for size, step in zip(array.shape, array.shards or array.chunks, strict=True)]
    picks = np.unique(np.linspace(0, math.prod(grid) - 1, 64).astype(np.int64))
    keys = [array.metadata.encode_chunk_key(tuple(map(int, np.unravel_index(pick, grid)))) for pick in picks]
    return [file for name in (".zarray", "zarr.json", *keys) if (file := path / array.path / name).is_file()]
