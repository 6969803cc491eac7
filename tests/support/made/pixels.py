"""Known pixels, the ways in which files encode them, and reading them back."""

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
import zarr
from PIL import Image
from pydicom.encaps import encapsulate

from made import slides as made
from made import tissue

PIXELS = tissue(256)
ODD = tissue(320)
"""Five tiles wide, so that its half and its quarter are not whole tiles."""


def whole(slide, index=0):
    level = slide.levels[index]
    return level.read(slice(0, level.height), slice(0, level.width)).astype(int)


def error(slide, expected, index=0):
    return np.abs(whole(slide, index) - expected).mean()


def ycbcr(pixels):
    return np.asarray(Image.fromarray(pixels).convert("YCbCr"))


def without_jfif(data):
    return data[:2] + data[20:]


ENCODERS = {
    "jpeg-ycbcr": made.encoded,
    "jpeg-ycbcr-unmarked": lambda tile: without_jfif(made.encoded(tile)),
    "jpeg-ycbcr-subsampled": lambda tile: without_jfif(imagecodecs.jpeg8_encode(tile, 95, subsampling="420")),
    "jpeg-rgb": lambda tile: made.encoded(tile, keep_rgb=True),
    "jpeg-rgb-marked-jfif": lambda tile: made.encoded(tile)[:20] + made.encoded(tile, keep_rgb=True)[18:],
    "j2k-rgb": lambda tile: imagecodecs.jpeg2k_encode(tile, codecformat="j2k", mct=False),
    "j2k-transformed": lambda tile: imagecodecs.jpeg2k_encode(tile, codecformat="j2k", mct=True),
    "j2k-ycbcr": lambda tile: imagecodecs.jpeg2k_encode(ycbcr(tile), codecformat="j2k", mct=False),
    "j2k-libvips": lambda tile: imagecodecs.jpeg2k_encode(ycbcr(tile), codecformat="j2k", mct=True),
}


def encoded_tiles(coding, pixels=PIXELS):
    return [ENCODERS[coding](np.ascontiguousarray(tile)) for tile in made.tiles(pixels)]


def retag(path, **tags):
    with tifffile.TiffFile(path, mode="r+") as file:
        for page in file.pages:
            for name, value in tags.items():
                page.tags[name].overwrite(value)
    return path


def edit_dicom(file, frames=None, syntax=None, **fields):
    data = pydicom.dcmread(file)
    data.update(fields)
    data.file_meta.TransferSyntaxUID = syntax or data.file_meta.TransferSyntaxUID
    if frames:
        data.PixelData, data.NumberOfFrames = encapsulate(frames), len(frames)
    data.save_as(file)
    return data


def write_czi(path, pixels, places=((0, 0),), planes=({},)):
    czi = pytest.importorskip("pylibCZIrw.czi")

    with czi.create_czi(str(path)) as file:
        for scene, place in enumerate(places):
            for plane in planes:
                file.write(np.ascontiguousarray(pixels[..., ::-1]), location=place, scene=scene, plane=plane)
        file.write_metadata(scale_x=2.5e-7, scale_y=2.5e-7)
    return path


def padded(level):
    return np.pad(level, [(0, -side % 64) for side in level.shape[:2]] + [(0, 0)])


def write_images(path, images):
    """Each image is its name, its pixels and its mpp."""
    if path.suffix == ".zarr":
        for index, (name, pixels, mpp) in enumerate(images):
            group = zarr.open_group(made.write_ome_zarr(path, pixels, inside=str(index), size=mpp) / str(index))
            group.attrs["multiscales"] = [group.attrs["multiscales"][0] | {"name": name}]
        return path
    with tifffile.TiffWriter(path, ome="ome" in path.name) as file:
        for name, pixels, mpp in images:
            tags = {"description": name, "resolution": (10_000 / mpp,) * 2, "resolutionunit": 3}
            ome = {"metadata": {"Name": name, "PhysicalSizeX": mpp}}
            file.write(pixels, **made.TILED | (ome if "ome" in path.name else tags))
    return path
