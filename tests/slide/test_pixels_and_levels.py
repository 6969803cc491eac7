"""Sound files whose tags and pixels disagree, or whose levels do. The oracle is what each was made from, or Pillow."""

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
import zarr
from PIL import Image, ImageOps
from pydicom.encaps import encapsulate
from pydicom.uid import JPEG2000

import made_slides as made
from made import tissue
from napari_pluto import Box, PlutoError, open_slide
from napari_pluto.slide import misread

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


def edit_dicom(file, frames=None, syntax=None, **fields):
    data = pydicom.dcmread(file)
    data.update(fields)
    data.file_meta.TransferSyntaxUID = syntax or data.file_meta.TransferSyntaxUID
    if frames:
        data.PixelData, data.NumberOfFrames = encapsulate(frames), len(frames)
    data.save_as(file)
    return data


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


def write_czi(path, pixels, places=((0, 0),), planes=({},)):
    czi = pytest.importorskip("pylibCZIrw.czi")

    with czi.create_czi(str(path)) as file:
        for scene, place in enumerate(places):
            for plane in planes:
                file.write(np.ascontiguousarray(pixels[..., ::-1]), location=place, scene=scene, plane=plane)
        file.write_metadata(scale_x=2.5e-7, scale_y=2.5e-7)
    return path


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


def test_a_czis_scenes_lie_where_they_were_scanned(tmp_path):
    slide = open_slide(write_czi(tmp_path / "é.czi", PIXELS, places=((-500, 100), (-200, 140))))
    expected = np.full((296, 556, 3), 255)
    expected[:256, :256] = expected[40:, 300:] = PIXELS
    assert slide.mpp == 0.25
    assert (whole(slide) == expected).all()


def padded(level):
    return np.pad(level, [(0, -side % 64) for side in level.shape[:2]] + [(0, 0)])


def write_padded_dicom(path):
    made.write_dicom(path, ODD)
    frames = encoded_tiles("jpeg-ycbcr", padded(made.shrunk(ODD, 2)))
    edit_dicom(path / "level2.dcm", frames, TotalPixelMatrixRows=192, TotalPixelMatrixColumns=192)


def write_padded_tiff(path):
    with tifffile.TiffWriter(path, ome="ome" in path.name) as file:
        for factor in (1, 2, 4):
            options = {"subfiletype": int(factor > 1), "subifds": 2 if factor == 1 and "ome" in path.name else None}
            options |= {"resolution": (40_000 / factor,) * 2, "resolutionunit": 3} if "tagged" in path.name else {}
            file.write(padded(made.shrunk(ODD, factor)), tile=(64, 64), photometric="rgb", **options)


def write_padded_zarr(path):
    zarr.open_array(made.write_ome_zarr(path, ODD, axes="cyx") / "1").resize((3, 192, 192))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("dicom", write_padded_dicom),
        *((name, write_padded_tiff) for name in ("plain.tif", "tagged.tif", "a.ome.tif")),
        ("a.zarr", write_padded_zarr),
    ],
)
def test_a_level_that_is_padded_to_whole_tiles_has_its_own_scale(tmp_path, name, write):
    write(tmp_path / name)
    slide = open_slide(tmp_path / name)
    assert len(slide.levels) > 1
    for index in range(1, len(slide.levels)):
        assert error(slide, made.shrunk(ODD, 2**index), index) < 4
    assert (slide.levels[1].read(slice(31, 90), slice(20, 70)) == whole(slide, 1)[31:90, 20:70]).all()
    assert slide.misread().causes == (misread.SCALE,)


def write_holed_tiff(path, empty_in_all):
    with tifffile.TiffWriter(path) as file:
        for factor in (1, 2, 4):
            tiles = made.tiles(level := made.shrunk(PIXELS, factor))
            for index in {1: (10, 11, 14, 15) * empty_in_all, 2: (3,), 4: ()}[factor]:
                tiles[index] = None
            options = {"description": "Aperio Image Library"} if path.suffix == ".svs" else {"subfiletype": factor > 1}
            file.write(iter(tiles), shape=level.shape, dtype="uint8", **made.TILED | options)
            if factor == 1 and path.suffix == ".svs":
                file.write(made.shrunk(PIXELS, 8), photometric="rgb", metadata=None, **options)


def write_holed_zarr(path, empty_in_all):
    made.write_ome_zarr(path, PIXELS)
    for chunk in [*path.glob("1/*.1.1"), *(path.glob("0/*.[23].[23]") if empty_in_all else ())]:
        chunk.unlink()


def write_holed_dicom(path, empty_in_all):
    made.write_dicom(path, PIXELS)
    for factor, left_out in ((1, (10, 11, 14, 15) * empty_in_all), (2, (3,))):
        frames = dict(enumerate(encoded_tiles("jpeg-ycbcr", made.shrunk(PIXELS, factor))))
        kept, groups = [index for index in frames if index not in left_out], []
        for row, column in (divmod(index, 4 // factor) for index in kept):
            groups.append(group := pydicom.Dataset())
            group.PlanePositionSlideSequence = [place := pydicom.Dataset()]
            place.RowPositionInTotalImagePixelMatrix = 64 * row + 1
            place.ColumnPositionInTotalImagePixelMatrix = 64 * column + 1
        fields = {"DimensionOrganizationType": "TILED_SPARSE", "PerFrameFunctionalGroupsSequence": groups}
        edit_dicom(path / f"level{factor}.dcm", [frames[index] for index in kept], **fields)


@pytest.mark.parametrize("empty_in_all", [False, True])
@pytest.mark.parametrize(
    ("name", "write"),
    [("a.svs", write_holed_tiff), ("a.tif", write_holed_tiff), ("a.zarr", write_holed_zarr), ("a", write_holed_dicom)],
)
def test_a_hole_in_a_reduced_level_shows_what_level_0_has_there(tmp_path, name, write, empty_in_all):
    write(tmp_path / name, empty_in_all)
    slide, expected = open_slide(tmp_path / name), made.shrunk(PIXELS, 2).copy()
    if empty_in_all:
        expected[64:, 64:] = 255
    assert error(slide, expected, 1) < 3
    assert (slide.levels[1].read(slice(30, 90), slice(20, 70)) == whole(slide, 1)[30:90, 20:70]).mean() > 0.99
    assert slide.misread().causes == (() if empty_in_all else (misread.HOLES,))


@pytest.mark.parametrize(
    ("name", "write", "page"),
    [
        ("a.bif", made.write_bif, 2),
        ("a.scn", made.write_scn, 3),
        ("unalike.scn", lambda *given: made.write_scn(*given, corners=((0, 0), (256, 0)), objectives=(40, 41)), 3),
        ("a.tiff", made.write_philips, 1),
    ],
)
def test_a_scanners_reduced_level_with_an_empty_tile_drops_no_tissue(tmp_path, name, write, page):
    with tifffile.TiffFile(write(tmp_path / name, PIXELS), mode="r+") as file:
        file.pages[page].tags["TileByteCounts"].overwrite((0, *file.pages[page].databytecounts[1:]))
    pixels = open_slide(tmp_path / name).read_resized(Box(0, 0, 256, 256), 32, 32)
    assert np.abs(pixels - made.shrunk(PIXELS, 8).astype(int)).mean() < 4


OME = (
    '<OME><Image><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="256" SizeY="256" SizeC="3" SizeZ="1" SizeT="1" '
    'PhysicalSizeX="1"><Channel SamplesPerPixel="3"/><TiffData/></Pixels></Image></OME>'
)
APERIO = "Aperio Image Library v12\n{} (64x64) JPEG/RGB|MPP = 0.25"


@pytest.mark.parametrize(
    ("text", "tagged", "mpp", "released"),
    [
        (APERIO.format("256x256"), 0.251, 0.25, None),
        (APERIO.format("256x256"), 25_400 / 600, 0.25, None),
        (APERIO.format("512x512 [0,0 256x256]"), None, 0.25, None),
        (f'<?xml version="1.0"?><image><value>{APERIO.format("512x512")}</value></image>', 0.5, 0.5, 0.25),
        (APERIO.format("512x512"), 0.5, 0.5, 0.25),
        (APERIO.format("512x512"), 0.25, None, 0.25),
        (APERIO.format("256x256"), 0.5, None, 0.25),
        (f"Converted from {APERIO.format('')}", 0.5, 0.5, 0.25),
        (APERIO.format("1024x1024 -> 256x256"), None, None, 0.25),
        (APERIO.format("256x256 -> 256x256"), None, 0.25, None),
        (OME, 0.5, None, 1),
    ],
)
def test_a_resolution_counts_unless_its_sources_conflict(tmp_path, text, tagged, mpp, released):
    tags = {"resolution": (10_000 / tagged,) * 2, "resolutionunit": 3} if tagged else {}
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, description=text, **made.TILED | tags)
    slide = open_slide(tmp_path / "a.tif")
    assert (slide.mpp, slide.misread().mpp) == (mpp, released)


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


@pytest.mark.parametrize("name", ["a.ome.tif", "a.tif", "a.zarr"])
def test_every_scene_is_read_at_one_resolution_and_no_other_picture(tmp_path, name):
    second, third = np.ascontiguousarray(ODD[:128, :128]), ODD[:200, 100:220]
    others = [
        ("label image", ODD[:90, :200], 0.25),
        ("", ODD[:60, :190], 12),
        ("", made.shrunk(PIXELS, 2)[1:, 1:], 0.5),
    ]
    scenes = [("left", second, 0.25), ("middle", PIXELS, 0.25), ("right", made.shrunk(third, 2), 0.5)]
    with pytest.warns(UserWarning, match="holds 3 scenes"):
        slide = open_slide(write_images(tmp_path / name, scenes + others))
    pixels = whole(slide)
    assert slide.mpp == 0.25
    assert (pixels[:256, :256] == PIXELS).all()
    assert (pixels[:128, 1280:1408] == second).all()
    assert np.abs(pixels[:200, 2304:] - third).mean() < 6
    assert (slide.misread().causes, slide.misread().size) == ((misread.SCENES,), (256, 256))
    alone = open_slide(write_images(tmp_path / f"one-{name}", scenes[1:2] + others))
    assert (alone.width, alone.misread().causes) == (256, ())
    assert alone.identity() != slide.identity()


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_an_image_as_spatialdata_writes_it(tmp_path, version):
    root = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2 if version == "0.4" else 3)
    options = {"version": version, "axes": "cyx", "unit": None, "size": 1, "labels": range(3)}
    group = zarr.open_group(
        made.write_ome_zarr(tmp_path / "a.zarr", PIXELS, inside="images/he", **options) / "images/he"
    )
    ome = group.attrs.get("ome") or dict(group.attrs)
    ome["multiscales"][0]["coordinateTransformations"] = [{"type": "identity", "input": {}, "output": {}}]
    group.attrs.update(ome if version == "0.4" else {"ome": ome})
    for path in (tmp_path / "a.zarr", tmp_path / "a.zarr/images/he"):
        assert (whole(open_slide(path)) == PIXELS).all()
        assert open_slide(path).mpp is None
    root.create_group("images/other")
    with pytest.raises(PlutoError, match=r"holds 2 SpatialData images.*a\.zarr/images/he"):
        open_slide(tmp_path / "a.zarr")
