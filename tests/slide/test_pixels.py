"""Sound files whose tags and pixels disagree. The oracle is what each was made from, or Pillow."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from pydicom.uid import JPEG2000

from made import slides as made
from made.pixels import (
    PIXELS,
    edit_dicom,
    encoded_tiles,
    error,
    retag,
    whole,
    write_czi,
    ycbcr,
)
from napari_pluto import Box, PlutoError, open_slide
from napari_pluto.slide import misread


@pytest.mark.parametrize(
    ("coding", "compression", "photometric", "text", "was_misread"),
    [
        ("jpeg-ycbcr", 7, 6, "", False),
        ("jpeg-ycbcr", 7, 2, "", False),
        ("jpeg-ycbcr-unmarked", 7, 2, "", True),
        ("jpeg-ycbcr-subsampled", 7, 2, "Aperio", True),
        ("jpeg-rgb", 7, 2, "Aperio", False),
        ("jpeg-rgb", 7, 6, "", False),
        ("jpeg-rgb-marked-jfif", 7, 2, "", True),
        ("j2k-libvips", 33004, 2, "", True),
        ("j2k-transformed", 33004, 2, "", False),
        ("j2k-rgb", 33003, 2, "", False),
        ("j2k-ycbcr", 33003, 2, "", True),
        ("j2k-ycbcr", 33003, 2, "Aperio", False),
        ("j2k-transformed", 33003, 2, "Aperio", True),
        ("j2k-rgb", 33003, 2, "Aperio", True),
        ("j2k-ycbcr", 33005, 2, "Aperio", True),
        ("j2k-rgb", 33005, 2, "Aperio", False),
        ("j2k-ycbcr", 34712, 2, "", True),
        ("j2k-ycbcr", 34712, 6, "", True),
        ("j2k-transformed", 34712, 6, "", False),
    ],
)
def test_a_tiffs_colours_are_right_whatever_its_tags_say(tmp_path, coding, compression, photometric, text, was_misread):
    options = {"shape": PIXELS.shape, "dtype": "uint8", "compression": 33005, "description": f"{text} Image Library"}
    tifffile.imwrite(path := tmp_path / "a.tif", iter(encoded_tiles(coding)), **made.TILED | options)
    slide = open_slide(retag(path, Compression=compression, PhotometricInterpretation=photometric))
    assert error(slide, PIXELS) < 3
    assert slide.misread().causes == (misread.COLOURS,) * was_misread


@pytest.mark.parametrize("is_converted_again", [False, True])
def test_a_reduced_level_that_libvips_converted_twice_is_left_out(tmp_path, is_converted_again):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for level in (PIXELS, made.shrunk(ycbcr(PIXELS) if is_converted_again else PIXELS, 2)):
            options = {"shape": level.shape, "dtype": "uint8", "compression": 33004, "subfiletype": len(level) < 256}
            file.write(iter(encoded_tiles("j2k-libvips", level)), **made.TILED | options)
    slide = open_slide(tmp_path / "a.tif")
    assert len(slide.levels) == 2 - is_converted_again
    assert np.abs(slide.read_resized(Box(0, 0, 256, 256), 128, 128) - made.shrunk(PIXELS, 2).astype(int)).mean() < 3


def test_a_scanners_tiff_with_ycbcr_under_an_rgb_tag(tmp_path, monkeypatch):
    monkeypatch.setitem(made.TILED, "compression", "jpeg")
    slide = open_slide(retag(made.write_bif(tmp_path / "a.bif", PIXELS), PhotometricInterpretation=2))
    assert error(slide, PIXELS) < 4


@pytest.mark.parametrize(
    ("coding", "photometric", "was_misread"),
    [
        ("jpeg-ycbcr", "RGB", True),
        ("jpeg-ycbcr-subsampled", "RGB", True),
        ("jpeg-rgb", "RGB", False),
        ("jpeg-rgb-marked-jfif", "RGB", False),
        ("j2k-ycbcr", "YBR_ICT", True),
        ("j2k-rgb", "RGB", False),
        ("j2k-transformed", "YBR_RCT", False),
    ],
)
def test_a_dicom_levels_colours_are_right_whatever_its_tags_say(tmp_path, coding, photometric, was_misread):
    folder, syntax = made.write_dicom(tmp_path / "a", PIXELS), JPEG2000 if coding.startswith("j2k") else None
    edit_dicom(folder / "level1.dcm", encoded_tiles(coding), syntax, PhotometricInterpretation=photometric)
    slide = open_slide(folder)
    assert error(slide, PIXELS) < 3
    assert error(slide, made.shrunk(PIXELS, 2), 1) < 3
    assert slide.misread().causes == (misread.COLOURS,) * was_misread


def test_dicom_rgb_that_is_called_ycbcr_is_named(tmp_path):
    edit_dicom(made.write_dicom(tmp_path / "a", PIXELS) / "level1.dcm", encoded_tiles("jpeg-rgb"))
    with pytest.raises(PlutoError, match="RGB tiles that its tags call YCbCr"):
        open_slide(tmp_path / "a")


@pytest.mark.parametrize(
    ("name", "mode", "compression"),
    [("a.tif", "LAB", None), ("a.tif", "LAB", "jpeg"), ("a.tif", "CMYK", "jpeg"), ("a.jpg", "CMYK", None)],
)
def test_lab_and_cmyk_are_as_pillow_shows_them(tmp_path, name, mode, compression):
    Image.fromarray(PIXELS).convert(mode).save(tmp_path / name, compression=compression)
    assert error(open_slide(tmp_path / name), np.asarray(Image.open(tmp_path / name).convert("RGB"))) < 0.1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_orientation_is_pillows_and_old_points_stay_on_their_pixels(tmp_path, name, orientation):
    exif, path = Image.Exif(), tmp_path / name
    exif[274] = orientation
    Image.fromarray(PIXELS[:40, :70]).save(path, exif=exif, **{"compression": "tiff_lzw"} if "tif" in name else {})
    Image.fromarray(PIXELS[:40, :70]).save(plain := tmp_path / f"plain-{name}", compression="tiff_lzw")
    slide, expected = open_slide(path), np.asarray(ImageOps.exif_transpose(Image.open(path)))
    assert (whole(slide) == expected).all()
    assert (slide.read_resized(Box(3, 5, 20, 31), 17, 26) == expected[5:31, 3:20]).all()
    x, y = slide.misread().moved(np.array([[12.5, 7.5]]))[0].astype(int)
    assert (expected[y, x] == whole(open_slide(plain))[7, 12]).all()
    assert (slide.identity() == open_slide(plain).identity()) == (orientation == 1)


DEEP = {
    "a.png": lambda path, pixels: path.write_bytes(imagecodecs.png_encode(pixels)),
    "raw.tif": lambda path, pixels: tifffile.imwrite(path, pixels, byteorder=">"),
    "tiled.tif": lambda path, pixels: tifffile.imwrite(path, pixels, compression="zlib", **made.TILED),
    "a.ome.tif": lambda path, pixels: tifffile.imwrite(
        path, pixels.transpose(2, 0, 1), photometric="minisblack", metadata={"axes": "CYX"}
    ),
    "a.czi": write_czi,
}


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("name", DEEP)
def test_rgb_in_sixteen_bits_is_read_at_the_depth_that_the_camera_used(tmp_path, name, bits):
    DEEP[name](tmp_path / name, np.round(PIXELS * ((2**bits - 1) / 255)).astype(np.uint16))
    slide = open_slide(tmp_path / name)
    assert (whole(slide) == PIXELS).all()
    if name == "a.png":
        assert bool(slide.misread().causes) == (bits < 16)


def test_twelve_bit_jpeg(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS.astype(np.uint16) << 4, bitspersample=12, compression="jpeg")
    assert error(open_slide(tmp_path / "a.tif"), PIXELS) < 3
