"""What is not read is named as what it is, and a sound file is never called damaged."""

import struct
import sys
import tracemalloc
import zlib

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.uid import CTImageStorage, JPEGLSLossless

from made import discs
from made import slides as made
from made.pixels import (
    PIXELS,
    edit_dicom,
    encoded_tiles,
    retag,
    whole,
    write_czi,
)
from napari_pluto import PlutoError, open_slide
from napari_pluto.slide.formats import channels, picture
from napari_pluto.slide.listing import list_slides

_NUCLEI = discs(np.mgrid[10:250:30, 10:250:30].reshape(2, -1).T, (256, 256), radius=9)[1] > 0
DAPI = (_NUCLEI * 150 + np.random.default_rng(0).integers(5, 20, (256, 256))).astype(np.uint8)
BLUE_DAPI = np.dstack([DAPI // 8, DAPI // 8, DAPI])


def refusal(path):
    with pytest.raises(PlutoError) as caught:
        open_slide(path)
    assert not any(word in str(caught.value) for word in ("damaged", "cut off", "again"))
    return str(caught.value)


def replaced(file, old, new):
    assert old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new))


def write_picture(path, pixels):
    Image.fromarray(pixels).save(path)


@pytest.mark.parametrize(
    ("name", "write", "pixels"),
    [
        ("grey.tif", tifffile.imwrite, DAPI),
        ("lighter-background.png", write_picture, DAPI + 60),
        ("no-background.png", write_picture, DAPI * _NUCLEI),
        ("a.jpg", write_picture, BLUE_DAPI),
        ("16-bit.tif", tifffile.imwrite, BLUE_DAPI.astype(np.uint16) * 16),
        ("a.svs", made.write_svs, BLUE_DAPI),
        ("a.ndpi", made.write_ndpi, BLUE_DAPI),
        ("a.mrxs", made.write_mrxs, BLUE_DAPI),
        ("a", made.write_dicom, BLUE_DAPI),
        ("a.czi", write_czi, DAPI[..., None]),
    ],
)
def test_fluorescence_that_no_tag_names(tmp_path, name, write, pixels):
    write(tmp_path / name, pixels)
    assert "fluorescence" in refusal(tmp_path / name)


def test_a_large_fluorescent_picture_is_refused_when_it_is_unpacked(tmp_path, monkeypatch):
    for module in (channels, picture):
        monkeypatch.setattr(module, "LARGE_PIXELS", 1000)
    write_picture(tmp_path / "a.png", DAPI)
    slide = open_slide(tmp_path / "a.png")
    with pytest.raises(PlutoError, match="fluorescence"):
        whole(slide)


@pytest.mark.parametrize("kind", ["grey", "dim", "on black", "dense"])
def test_dark_brightfield_is_not_fluorescence(tmp_path, kind):
    pixels = {
        "grey": PIXELS[..., 1],
        "dim": PIXELS // 3,
        "on black": np.pad(PIXELS, ((0, 600), (0, 600), (0, 0))),
        "dense": (255 * (PIXELS / 255) ** 3).astype(np.uint8),
    }[kind]
    write_picture(tmp_path / "a.png", pixels)
    assert (whole(open_slide(tmp_path / "a.png")) == np.atleast_3d(pixels)).all()


def write_stack(path):
    if path.suffix == ".ndpi":
        made.write_ndpi(path, PIXELS, focus_nm=(-1000, 0, 1000))
    elif path.suffix == ".svs":
        for _ in range(3):
            made.write_svs(path, PIXELS, append="force")
    elif path.suffix == ".vms":
        replaced(made.write_vms(path, PIXELS), b"NoLayers=1", b"NoLayers=3")
    elif path.suffix == ".mrxs":
        layers = b"HIER_1_NAME=Microscope focus level\nHIER_1_COUNT=3\nHIER_1_VAL_0=ZStackLevel_(-1)\nNONHIER_COUNT"
        replaced(made.write_mrxs(path, PIXELS).with_suffix("") / "Slidedat.ini", b"NONHIER_COUNT", layers)
    elif path.suffix == ".scn":
        planes = '<dimension z="1" r="0" ifd="2"/><dimension z="2" r="0" ifd="2"/></pixels>'
        tifffile.tiffcomment(path, tifffile.tiffcomment(made.write_scn(path, PIXELS)).replace("</pixels>", planes))
    elif path.suffix == ".czi":
        write_czi(path, PIXELS, planes=[{"Z": z} for z in range(3)])
    elif path.suffix == ".tif":
        tifffile.imwrite(path, np.stack([PIXELS] * 3), metadata={"axes": "ZYXS"})
    elif path.name == "frames":
        edit_dicom(made.write_dicom(path, PIXELS) / "level1.dcm", encoded_tiles("jpeg-ycbcr") * 3)
    else:
        data = pydicom.dcmread(made.write_dicom(path, PIXELS) / "level1.dcm")
        for plane in (1, 2):
            data.SOPInstanceUID = f"1.2.3.{plane}"
            data.save_as(path / f"plane{plane}.dcm")


@pytest.mark.parametrize(
    "name", ["a.ndpi", "a.svs", "a.vms", "a.mrxs", "a.scn", "a.czi", "a.ome.tif", "frames", "files"]
)
def test_a_stack_of_focal_planes(tmp_path, name):
    write_stack(tmp_path / name)
    assert "a stack of 3 focal planes" in refusal(tmp_path / name)


@pytest.mark.parametrize("overlap", [0, 16])
def test_a_bif_whose_tiles_openslide_cannot_join_is_read_only_if_none_overlap(tmp_path, overlap):
    joint = f'<TileJointInfo Direction="LEFT" Tile1="1" Tile2="2" OverlapX="{overlap}" OverlapY="0"/>'
    pages = {"Label Image": '<iScan ScanRes="0.25"/>', "level=0 mag=40": f"<EncodeInfo>{joint}</EncodeInfo>"}
    with tifffile.TiffWriter(tmp_path / "a.bif") as file:
        for text, xmp in pages.items():
            tags = [(700, 1, len(xmp), xmp.encode(), False)]
            pixels = PIXELS if "level" in text else PIXELS[:20, :50]
            file.write(pixels, description=text, software="Ventana", extratags=tags, **made.TILED)
    if overlap:
        assert "overlapping tiles" in refusal(tmp_path / "a.bif")
    else:
        assert (whole(open_slide(tmp_path / "a.bif")) == PIXELS).all()


def test_other_codecs_and_classes_are_named(tmp_path):
    edit_dicom(made.write_dicom(tmp_path / "ls", PIXELS) / "level1.dcm", syntax=JPEGLSLossless)
    assert "JPEG-LS" in refusal(tmp_path / "ls")
    edit_dicom(file := made.write_dicom(tmp_path / "ct", PIXELS) / "level1.dcm", SOPClassUID=CTImageStorage)
    assert "CT Image" in refusal(file)
    assert "compressed as JBIG" in refusal(retag(made.write_svs(tmp_path / "a.svs", PIXELS), Compression=34661))
    assert "CFA" in refusal(retag(made.write_svs(tmp_path / "a.svs", PIXELS), PhotometricInterpretation=32803))
    tifffile.imwrite(tmp_path / "a.tif", PIXELS / 255, photometric="rgb")
    assert "floating-point" in refusal(tmp_path / "a.tif")


def test_a_second_scan_in_a_dicom_series_is_not_taken_for_a_level(tmp_path):
    other = made.write_dicom(tmp_path / "other", PIXELS[:128, :192]) / "level1.dcm"
    edit_dicom(other, SOPInstanceUID="1.2.3.9")
    other.rename(made.write_dicom(tmp_path / "a", PIXELS) / "other.dcm")
    assert "several scans" in refusal(tmp_path / "a")


def test_scn_regions_at_two_magnifications_are_named(tmp_path):
    path = made.write_scn(tmp_path / "a.scn", PIXELS, corners=((0, 0), (600, 600)), objectives=(40, 20))
    replaced(path, b'"64000" sizeY="64000" offsetX="150000"', b'"32000" sizeY="32000" offsetX="150000"')
    assert "different magnifications" in refusal(path)


def test_another_scanners_slide_is_named_and_never_passed_over(tmp_path):
    tifffile.imwrite(tmp_path / "a.vsi", PIXELS, ome=False)  # A VSI is a TIFF that holds only a preview.
    (tmp_path / "b.isyntax").write_bytes(b"<DataObject")
    first, second = (refusal(each.path) for each in list_slides([tmp_path]))
    assert "Olympus VSI" in first
    assert "Philips iSyntax" in second


def test_a_czi_names_the_missing_reader_or_the_missing_end(tmp_path, monkeypatch):
    path = write_czi(tmp_path / "a.czi", PIXELS)
    monkeypatch.setitem(sys.modules, "pylibCZIrw", None)
    assert "napari-pluto[czi]" in refusal(path)
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(PlutoError, match="cut off"):
        open_slide(path)


def test_what_follows_the_pixels_does_not_make_a_file_cut_off(tmp_path, monkeypatch):
    data = pydicom.dcmread(file := made.write_dicom(tmp_path / "a", PIXELS) / "level1.dcm")
    data.private_block(0x7FE1, "Vendor", create=True).add_new(1, "LO", "note")
    data.save_as(file)
    monkeypatch.setattr(picture, "LARGE_PIXELS", 1000)
    (tmp_path / "a.jpg").write_bytes(made.encoded(PIXELS) + bytes(2_000_000))
    assert open_slide(tmp_path / "a").width == open_slide(tmp_path / "a.jpg").width == 256


def write_declared(path, width, height):
    if path.suffix == ".png":
        write_picture(path, PIXELS)
        header = b"IHDR" + struct.pack(">II", width, height) + path.read_bytes()[24:29]
        replaced(path, path.read_bytes()[12:33], header + struct.pack(">I", zlib.crc32(header)))
    elif path.suffix == ".svs":
        retag(made.write_svs(path, PIXELS), ImageWidth=width, ImageLength=height)
    elif path.suffix == ".zarr":
        made.write_ome_zarr(path, PIXELS, axes="cyx")
        for level in "01":
            replaced(path / level / ".zarray", b'"shape"', f'"shape": [3, {height}, {width}], "was"'.encode())
    else:
        fields = {"TotalPixelMatrixColumns": width, "TotalPixelMatrixRows": height}
        edit_dicom(made.write_dicom(path, PIXELS) / "level1.dcm", **fields)


@pytest.mark.parametrize(
    ("name", "width", "height"),
    [
        *((name, 300_000_000, 1) for name in ("a.png", "a.svs", "a.zarr", "a")),
        *((name, 900_000, 900_000) for name in ("a.png", "a.svs", "a.zarr", "a")),
        ("a.zarr", 200_000, 200_000),
    ],
)
def test_a_huge_declared_size_is_refused_before_anything_is_unpacked(tmp_path, name, width, height):
    write_declared(tmp_path / name, width, height)
    tracemalloc.start()
    with pytest.raises(PlutoError, match="too large"):
        open_slide(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000_000
