import shutil
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image, ImageCms

from made import slides as made
from made import tissue
from napari_pluto import Box, PlutoError, open_slide
from napari_pluto.slide.listing import list_slides
from napari_pluto.slide.pyramid import dask_pyramid

PIXELS = tissue(256)
VENDORS = {
    "a.svs": (made.write_svs, "aperio"),
    "a.mrxs": (made.write_mrxs, "mirax"),
    "a.ndpi": (made.write_ndpi, "hamamatsu"),
    "a.vms": (made.write_vms, "hamamatsu"),
    "a.scn": (made.write_scn, "leica"),
    "a.tiff": (made.write_philips, "philips"),
    "a.bif": (made.write_bif, "ventana"),
    "a.qptiff": (made.write_qptiff, "generic-tiff"),
    "a": (made.write_dicom, "dicom"),
}


def whole(slide, index=0):
    level = slide.levels[index]
    return level.read(slice(0, level.height), slice(0, level.width)).astype(int)


def openslides(path, index, size):
    """A level from the corner of the bounds, on white."""
    oracle = openslide.OpenSlide(path)
    corner = [int(oracle.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy"]
    region = Image.alpha_composite(Image.new("RGBA", size, "white"), oracle.read_region(corner, index, size))
    return np.asarray(region.convert("RGB"))


def listed(*paths):
    return [slide.path for slide in list_slides(paths)]


@pytest.mark.parametrize("name", VENDORS)
def test_a_vendors_slide_on_a_read_only_share_has_openslides_pixels_within_its_bounds(tmp_path, name):
    share = tmp_path / "Gewebe é [1]"
    share.mkdir()
    write, vendor = VENDORS[name]
    path = write(share / name, PIXELS)
    before = sorted(share.rglob("*"))
    for each in (*before, share):
        each.chmod(0o555)
    slide, file = open_slide(path), path / "level1.dcm" if path.is_dir() else path
    assert openslide.OpenSlide.detect_format(file) == vendor
    assert (slide.width, slide.height, slide.mpp, slide.path.stem) == (256, 256, pytest.approx(0.25), "a")
    assert len(slide.levels) == openslide.OpenSlide(file).level_count
    for index, level in enumerate(slide.levels):
        assert np.abs(whole(slide, index) - openslides(file, index, (level.width, level.height))).max() <= 1
    assert np.abs(whole(slide) - PIXELS)[:192].mean() < 2
    assert np.abs(whole(slide, -1) - made.shrunk(PIXELS, 256 // slide.levels[-1].width))[:16].mean() < 5
    assert listed(share) == [path]
    assert sorted(share.rglob("*")) == before


def test_the_real_dicom_slide_has_openslides_pixels(data):
    folder = data / "slides" / "dicom"
    slide = open_slide(folder)
    assert slide.mpp == pytest.approx(29, abs=0.5)
    assert (whole(slide) == openslides(folder / "camelyon.dcm", 0, (slide.width, slide.height))).all()
    assert [path.name for path in listed(folder.parent) if path.suffix != ".svs"] == ["dicom"]


def test_a_bif_that_openslide_refuses_is_read_as_a_tiff(tmp_path):
    path = made.write_bif(tmp_path / "a.bif", PIXELS, label=False)
    with pytest.raises(openslide.OpenSlideError):
        openslide.OpenSlide(path)
    assert open_slide(path).mpp == 0.25
    assert (whole(open_slide(path)) == PIXELS).all()


def test_scn_regions_that_openslide_refuses_are_placed_within_their_bounds(tmp_path):
    path = made.write_scn(tmp_path / "a.scn", PIXELS, corners=((400, 240), (100, 600)), objectives=(40, 41))
    with pytest.raises(openslide.OpenSlideError):
        openslide.OpenSlide(path)
    expected = np.full((616, 556, 3), 255, np.uint8)
    expected[:256, 300:] = expected[360:, :256] = PIXELS
    slide = open_slide(path)
    assert (whole(slide) == expected).all()
    assert np.abs(whole(slide, 1) - made.shrunk(expected, 4)).max() <= 1


@pytest.mark.parametrize("kind", ["jpeg-rgb", "jpeg-ycbcr", "jpeg2000-rgb", "jpeg2000-ycbcr"])
def test_each_codec_gives_openslides_colours(tmp_path, kind):
    if kind.startswith("jpeg-"):
        space = {"outcolorspace": kind.removeprefix("jpeg-")}
        path = made.write_svs(tmp_path / "a.svs", PIXELS, compression="jpeg", compressionargs=space)
    else:
        stored = np.asarray(Image.fromarray(PIXELS).convert("YCbCr")) if "ycbcr" in kind else PIXELS
        tiles = (imagecodecs.jpeg2k_encode(tile, codecformat="j2k", mct=False) for tile in made.tiles(stored))
        code = 33003 if "ycbcr" in kind else 33005
        path = made.write_svs(tmp_path / "a.svs", tiles, shape=PIXELS.shape, dtype="uint8", compression=code)
    pixels = whole(open_slide(path))
    assert np.abs(pixels - openslides(path, 0, (256, 256))).max() <= 2
    assert np.abs(pixels - PIXELS).mean() < 3


@pytest.mark.parametrize("name", ["a.svs", "a.png"])
def test_a_colour_profile_changes_only_the_display_and_only_on_request(tmp_path, name):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"_XYZ").replace(b"bXYZ", b"rXYZ").replace(b"_XYZ", b"bXYZ")
    if name == "a.svs":
        assert openslide.OpenSlide(made.write_svs(tmp_path / name, PIXELS, iccprofile=swapped)).color_profile
    else:
        Image.fromarray(PIXELS).save(tmp_path / name, icc_profile=swapped)
    slide = open_slide(tmp_path / name, 0.25)
    assert slide.icc_profile == swapped
    assert np.abs(np.asarray(dask_pyramid(slide, to_srgb=True)[0]) - PIXELS[..., ::-1].astype(int)).max() <= 1
    assert (np.asarray(dask_pyramid(slide)[0]) == PIXELS).all()
    assert (slide.read(Box(0, 0, 256, 256), 0.25) == PIXELS).all()


@pytest.mark.parametrize("name", ["a.tif", "a.mrxs", "a.zarr"])
def test_a_missing_tile_is_white(tmp_path, name):
    path, expected = tmp_path / name, PIXELS.copy()
    expected[192:, 192:] = 255
    if name == "a.tif":
        tifffile.imwrite(path, iter([*made.tiles(PIXELS)[:-1], None]), shape=PIXELS.shape, dtype="uint8", **made.TILED)
    elif name == "a.mrxs":
        made.write_mrxs(path, PIXELS)
    else:
        for chunk in made.write_ome_zarr(path, PIXELS).glob("0/*.3.3"):
            chunk.unlink()
    assert (whole(open_slide(path)) == expected).all()


@pytest.mark.parametrize("alpha", ["assocalpha", "unassalpha"])
def test_alpha_is_on_white_as_in_openslide(tmp_path, alpha):
    pixels = np.dstack([PIXELS // 2, np.full((256, 256), 128, np.uint8)])
    tifffile.imwrite(tmp_path / "a.tif", pixels, extrasamples=[alpha], **made.TILED)
    assert np.abs(whole(open_slide(tmp_path / "a.tif")) - openslides(tmp_path / "a.tif", 0, (256, 256))).max() <= 2


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("layout", [{"rowsperstrip": 7}, {"rowsperstrip": 999}, {"tile": (48, 80)}])
def test_any_box_of_any_layout_is_right_from_many_threads(tmp_path, planar, compression, layout):
    stored = PIXELS.transpose(2, 0, 1) if planar else PIXELS
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", compression=compression, **layout)
    level = open_slide(tmp_path / "a.tif").levels[0]
    edges = np.sort(np.random.default_rng(0).integers(0, 256, (40, 2, 2))) + np.array([0, 1])
    boxes = [(slice(*rows), slice(*columns)) for rows, columns in edges.tolist()]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda box: (level.read(*box) == PIXELS[box]).all(), boxes))


def test_a_very_wide_strip_is_not_decoded_again_for_each_field(tmp_path, monkeypatch):
    pixels, decoded, inflate = np.tile(PIXELS[:32], (1, 140, 1)), [], imagecodecs.deflate_decode
    tifffile.imwrite(tmp_path / "a.tif", pixels, compression="zlib", rowsperstrip=8)
    spy = {8: lambda data, **options: decoded.append(1) or inflate(data, **options)}
    monkeypatch.setattr(tifffile.TIFF, "DECOMPRESSORS", spy)
    slide = open_slide(tmp_path / "a.tif")
    for left in range(0, 35_000, 500):
        assert (slide.read_resized(Box(left, 0, left + 600, 32), 600, 32) == pixels[:, left : left + 600]).all()
    assert len(decoded) == 2 * 4


@pytest.mark.parametrize("axes", ["YXS", "SYX", "CYX"])
@pytest.mark.parametrize(("size", "unit"), [(0.25, None), (0.25, "µm"), (250, "nm"), (0.00025, "mm")])
def test_rgb_ome_tiff(tmp_path, axes, size, unit):
    metadata = {f"PhysicalSize{axis}": size for axis in "XY"} | {
        f"PhysicalSize{axis}Unit": unit for axis in "XY" if unit
    }
    slide = open_slide(made.write_ome_tiff(tmp_path / "a.ome.tif", PIXELS, axes, **metadata))
    assert slide.mpp == pytest.approx(0.25)
    assert (whole(slide) == PIXELS).all()
    assert (whole(slide, 1) == made.shrunk(PIXELS, 2)).all()


def test_channels_are_ordered_by_their_names(tmp_path):
    names = ["Blue", "Green", "Red"]
    tiff = made.write_ome_tiff(tmp_path / "a.ome.tif", PIXELS[..., ::-1], "CYX", Channel={"Name": names})
    for path in (tiff, made.write_ome_zarr(tmp_path / "a.zarr", PIXELS[..., ::-1], labels=names)):
        assert (whole(open_slide(path)) == PIXELS).all()


def test_an_ome_tiff_with_a_file_for_each_colour_needs_them_all(tmp_path):
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1"><UUID FileName="{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(3)
    )
    for c in range(3):
        text = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{c}"><Image><Pixels DimensionOrder="XYCZT" Type="uint8" '
            f'SizeX="256" SizeY="256" SizeC="3" SizeZ="1" SizeT="1">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"{c}.ome.tif", PIXELS[..., c], description=text, metadata=None, tile=(64, 64))
    first, second = open_slide(tmp_path / "0.ome.tif"), open_slide(tmp_path / "1.ome.tif")
    assert (whole(first) == PIXELS).all()
    assert first.identity() == second.identity()
    (tmp_path / "2.ome.tif").unlink()
    with pytest.raises(PlutoError, match="others are missing"):
        open_slide(tmp_path / "0.ome.tif")


@pytest.mark.parametrize(
    ("options", "mpp"),
    [
        ({}, 0.25),
        ({"version": "0.5", "axes": "cyx", "unit": "nanometer", "size": 500}, 0.5),
        ({"axes": "yxc", "unit": None, "size": 1}, None),
        ({"inside": "1"}, 0.25),
        ({"version": "0.5", "inside": "1"}, 0.25),
    ],
)
def test_rgb_ome_zarr(tmp_path, options, mpp):
    path = made.write_ome_zarr(tmp_path / "é #1.ome.zarr", PIXELS[:250, :201], **options)
    if "inside" in options:
        made.write_ome_zarr(path, PIXELS[:40, :40], **options | {"inside": "0", "size": 9})
    slide = open_slide(path)
    assert slide.mpp == mpp
    assert (whole(slide) == PIXELS[:250, :201]).all()
    assert (whole(slide, 1) == made.shrunk(PIXELS[:250, :201], 2)).all()
    assert listed(tmp_path) == listed(path) == [path]
    assert open_slide(path / ("zarr.json" if "version" in options else ".zgroup")).path == path


@pytest.mark.parametrize("text", [b"|MPP = 0,2520|AppMag = 40", b"|User = \x81\xb5\x01|stray|MPP = 0.2520|"])
def test_aperios_resolution_is_read_through_odd_text(tmp_path, text):
    assert open_slide(made.write_svs(tmp_path / "a.svs", PIXELS, text, resolution=(72, 72))).mpp == 0.252


@pytest.mark.parametrize("kind", ["ome", "philips"])
def test_resolution_in_xml_is_read_through_odd_bytes(tmp_path, kind):
    path = tmp_path / "a.tif"
    if kind == "ome":
        made.write_ome_tiff(path, PIXELS, "CYX", Name="WSI", PhysicalSizeX=0.25)
    else:
        made.write_philips(path, PIXELS)
    path.write_bytes(
        path.read_bytes().replace(b'Name="WSI"', b'Name="\x81\x01\xb5"').replace(b"IString", b"I\x81\x01ring")
    )
    slide = open_slide(path)
    assert (slide.mpp, len(slide.levels)) == (0.25, 2)


@pytest.mark.parametrize(("unit", "mpp"), [("micron", 0.25), ("\\u00B5m", 0.25), ("pixel", None)])
def test_imagejs_resolution(tmp_path, unit, mpp):
    # The text is given whole, since newer versions of tifffile would escape the backslash that ImageJ writes.
    text = f"ImageJ=1.54f\nunit={unit}\n"
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, resolution=(4, 4), resolutionunit=1, description=text, metadata=None)
    assert open_slide(tmp_path / "a.tif").mpp == mpp


def test_a_dicom_series_is_one_slide_however_it_is_named(tmp_path):
    folder = made.write_dicom(tmp_path / "case", PIXELS)
    files = sorted(folder.iterdir())
    renamed = made.write_dicom(tmp_path / "renamed", PIXELS, prefix="1.2.", suffix="")
    assert len({open_slide(path).identity() for path in (folder, *files, renamed)}) == 1
    assert open_slide(files[1]).width == 256
    assert (listed(folder), listed(tmp_path), listed(*files)) == ([folder], [folder, renamed], files[:1])
    made.write_dicom(folder, PIXELS[::-1], series="1.2.4", prefix="other")
    assert listed(folder) == [files[0], folder / "other1.dcm"]
    assert open_slide(files[0]).identity() == open_slide(renamed).identity()
    assert open_slide(folder / "other2.dcm").identity() != open_slide(renamed).identity()
    with pytest.raises(PlutoError, match="holds 2 DICOM slides"):
        open_slide(folder)


@pytest.mark.parametrize("content", [b"", bytes(4096)], ids=["empty", "zeros"])
def test_a_dicom_file_whose_copy_never_began_is_not_passed_over(tmp_path, content):
    folder = made.write_dicom(tmp_path / "case", PIXELS)
    (folder / "level1.dcm").write_bytes(content)
    with pytest.raises(PlutoError, match=r"level1\.dcm is cut off"):
        open_slide(folder)
    (folder / "level2.dcm").write_bytes(content)
    other = made.write_svs(tmp_path / "other.svs", PIXELS)
    assert listed(tmp_path) == [folder / "level1.dcm", other]


def test_an_mrxs_and_its_folder_need_each_other(tmp_path):
    path = made.write_mrxs(tmp_path / "a.mrxs", PIXELS)
    with pytest.raises(PlutoError, match=r"Give the file a\.mrxs"):
        open_slide(tmp_path / "a")
    (tmp_path / "a" / "Data0000.dat").unlink()
    with pytest.raises(PlutoError, match=r"without its part 'Data0000\.dat'"):
        open_slide(path)
    shutil.rmtree(tmp_path / "a")
    with pytest.raises(PlutoError, match="without its folder"):
        open_slide(path)


@pytest.mark.parametrize("kept", [0.01, 0.5, 0.9])
@pytest.mark.parametrize("name", [*VENDORS, "a.ome.tif"])
def test_part_of_any_format_is_named_as_cut_off(tmp_path, name, kept):
    path = VENDORS.get(name, [made.write_ome_tiff])[0](tmp_path / name, PIXELS)
    largest = max((file for file in tmp_path.rglob("*") if file.is_file()), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: int(kept * largest.stat().st_size)])
    with pytest.raises(PlutoError, match="cut off"):
        open_slide(path)


@pytest.mark.parametrize("write", [made.write_ome_tiff, made.write_ome_zarr])
@pytest.mark.parametrize(("kind", "cause"), [("dyes", "DAPI"), ("dark", "fluorescence")])
def test_three_fluorescent_channels_are_not_taken_for_rgb(tmp_path, write, kind, cause):
    pixels, names = (PIXELS, ["DAPI", "CD3", "CD8"]) if kind == "dyes" else ((255 - PIXELS) // 4, ["Channel 1"] * 3)
    options = {"labels": names} if write is made.write_ome_zarr else {"axes": "CYX", "Channel": {"Name": names}}
    with pytest.raises(PlutoError, match=cause):
        open_slide(write(tmp_path / "a", pixels, **options))


def test_sixteen_bits_and_many_channels_are_named(tmp_path):
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS[..., 0].astype(np.uint16))
    with pytest.raises(PlutoError, match="16-bit"):
        open_slide(tmp_path / "a.ome.tif")
    with pytest.raises(PlutoError, match="6 channels, as a fluorescence"):
        open_slide(made.write_ome_zarr(tmp_path / "a.zarr", np.dstack([PIXELS, PIXELS])))
