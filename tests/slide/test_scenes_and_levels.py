"""Images that their sizes and tags do not tell apart: a level, a padded level, a further scene or a focal plane."""

import numpy as np
import pytest
import tifffile
import zarr
from scipy.ndimage import gaussian_filter
from skimage import data

from made import slides as made
from made.pixels import (
    ODD,
    PIXELS,
    edit_dicom,
    error,
    padded,
    whole,
    write_czi,
    write_images,
)
from napari_pluto import PlutoError, open_slide
from napari_pluto.slide import misread

from .test_refusals import refusal

pytestmark = pytest.mark.filterwarnings("ignore:.*scenes:UserWarning")

OTHER = np.ascontiguousarray(data.immunohistochemistry()[:256, :256])
SECOND = 1280
"""Where a second scene starts, beside one of 256 px."""


def write_pages(path, pyramids, flags=True, nested=False, **options):
    """Each pyramid is its pixels, and then its further downsamples."""
    options |= {"resolution": (40_000, 40_000), "resolutionunit": 3}
    with tifffile.TiffWriter(path) as file:
        for pixels, *factors in pyramids:
            file.write(pixels, subifds=len(factors) * nested, **made.TILED | options)
            for factor in factors:
                file.write(made.shrunk(pixels, factor), subfiletype=int(flags), **made.TILED | options)
    return path


@pytest.mark.parametrize("side", [256, 224, 128, 64])
@pytest.mark.parametrize(
    ("factors", "options"),
    [((), {}), ((), {"tile": None}), ((2,), {}), ((2,), {"flags": False}), ((2,), {"nested": True})],
)
def test_a_plain_tiffs_second_scene_is_no_level_whatever_its_size(tmp_path, side, factors, options):
    slide = open_slide(
        write_pages(tmp_path / "a.tif", [(PIXELS, *factors), (OTHER[:side, :side], *factors)], **options)
    )
    expected = np.full((256, SECOND + side, 3), 255, np.uint8)
    expected[:, :256], expected[:side, SECOND:] = PIXELS, OTHER[:side, :side]
    assert len(slide.levels) == 1 + len(factors)
    for index in range(len(slide.levels)):
        assert error(slide, made.shrunk(expected, 2**index), index) < 0.1


def test_smaller_scenes_of_one_size_are_all_read(tmp_path):
    slide = open_slide(write_pages(tmp_path / "a.tif", [(OTHER[:100],), (PIXELS,), (OTHER[100:200],)]))
    assert (whole(slide)[:100, 2560:] == OTHER[100:200]).all()


@pytest.mark.parametrize("options", [{}, {"tile": None}, {"compression": "jpeg"}])
@pytest.mark.parametrize(
    "pixels", [PIXELS[:251, :237], np.full_like(PIXELS, 240), np.pad(PIXELS, ((500, 0), (9, 500), (0, 0)), "maximum")]
)
def test_levels_that_no_tag_marks_are_still_levels(tmp_path, pixels, options):
    slide = open_slide(write_pages(tmp_path / "a.tif", [(pixels, 2, 8)], flags=False, **options))
    assert [level.width for level in slide.levels] == [pixels.shape[1] // factor for factor in (1, 2, 8)]
    assert slide.misread().causes == ()


def test_a_pyramid_that_a_converter_made_of_imagejs_picture(tmp_path):
    slide = open_slide(write_pages(tmp_path / "a.tif", [(PIXELS, 2)], description="ImageJ=1.53\nunit=micron\n"))
    assert (slide.mpp, len(slide.levels), error(slide, PIXELS)) == (0.25, 2, 0)


def test_scenes_with_one_outline_and_declared_copies_are_no_focal_planes(tmp_path):
    first, second = (np.pad(each[:90, :90], ((83, 83), (83, 83), (0, 0)), "maximum") for each in (PIXELS, OTHER))
    for name, pair in (("a.tif", (first, second)), ("a.ome.tif", (first, first))):
        slide = open_slide(write_images(tmp_path / name, [("", each, 0.25) for each in pair]))
        assert (whole(slide)[:, SECOND:] == pair[1]).all()
    assert "stack" in refusal(write_pages(tmp_path / "b.tif", [(first,), (first,)]))


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.zarr"])
def test_focal_planes_that_are_stored_as_separate_images(tmp_path, name):
    planes = [("", gaussian_filter(PIXELS, (blur, blur, 0)), 0.25) for blur in (4, 0, 2)]
    assert "a stack of 3 focal planes" in refusal(write_images(tmp_path / name, planes))


@pytest.mark.parametrize("name", ["a.tif", "a.svs"])
@pytest.mark.parametrize(
    ("shape", "factors"), [((192, 192), (4,)), ((384, 384), (4,)), ((512, 512), (4, 16)), ((200, 330), (2, 4))]
)
def test_a_padded_level_whose_size_could_be_another_downsamples(tmp_path, name, shape, factors):
    pixels, options = (
        data.immunohistochemistry()[: shape[0], : shape[1]],
        {"description": "Aperio Image Library" * (name == "a.svs")},
    )
    with tifffile.TiffWriter(tmp_path / name) as file:
        file.write(pixels, **made.TILED | options)
        if name == "a.svs":
            file.write(made.shrunk(pixels, 8), photometric="rgb", metadata=None, **options)
        for factor in factors:
            file.write(padded(made.shrunk(pixels, factor)), subfiletype=int(name == "a.tif"), **made.TILED | options)
    slide = open_slide(tmp_path / name)
    for index, factor in enumerate(factors, start=1):
        assert error(slide, made.shrunk(pixels, factor), index) == 0
    assert slide.misread().causes == (misread.SCALE,)


def test_a_level_of_whole_tiles_that_is_not_padded_keeps_its_size(tmp_path):
    slide = open_slide(write_pages(tmp_path / "a.tif", [(PIXELS[:192, :192], 3)]))
    assert error(slide, made.shrunk(PIXELS[:192, :192], 3), 1) == 0


@pytest.mark.parametrize(("side", "spacing"), [(128, 0.00025), (64, 0.00025), (200, 0.0005)])
def test_a_second_dicom_scan_of_the_same_proportions_is_no_level(tmp_path, side, spacing):
    def with_spacing(file):
        groups = edit_dicom(file).SharedFunctionalGroupsSequence
        groups[0].PixelMeasuresSequence[0].PixelSpacing = [spacing] * 2
        edit_dicom(file, SharedFunctionalGroupsSequence=groups, SOPInstanceUID="1.2.3.9")
        return file

    level = with_spacing(made.write_dicom(tmp_path / "a", PIXELS) / "level2.dcm")
    assert len(open_slide(tmp_path / "a").levels) == 2  # Some converters give every level the first one's spacing.
    with_spacing(made.write_dicom(tmp_path / "other", OTHER[:side, :side]) / "level1.dcm").replace(level)
    assert "several scans" in refusal(tmp_path / "a")


@pytest.mark.parametrize("is_hole", [True, False])
@pytest.mark.parametrize("channels", [slice(None), 1])
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_zarr_chunk_that_is_missing_in_a_shard_or_in_one_channel(tmp_path, version, channels, is_hole):
    path, expected = made.write_ome_zarr(tmp_path / "a.zarr", PIXELS, version, "cyx"), made.shrunk(PIXELS, 2).copy()
    zarr.open_array(path / "1")[channels if is_hole else slice(None), 64:, :64] = 0
    if not is_hole:
        zarr.open_array(path / "0")[:, 128:, :128], expected[64:, :64] = 0, 255
    slide = open_slide(path)
    assert error(slide, expected, 1) < 1
    assert slide.misread().causes == (misread.HOLES,) * is_hole


@pytest.mark.parametrize(("codec", "bits"), [(None, 8), ("jpegxr", 8), (None, 12), ("jpegxr", 14)])
def test_a_czi_mosaic_with_a_pyramid(tmp_path, codec, bits):
    pytest.importorskip("pylibCZIrw")
    pixels = PIXELS[:200]
    stored = pixels if bits == 8 else pixels.astype(np.uint16) << (bits - 8)
    slide = open_slide(made.write_scanned_czi(tmp_path / "a.czi", stored, codec))
    assert (slide.mpp, len(slide.levels)) == (0.25, 3)
    for index in range(3):
        assert error(slide, made.shrunk(pixels, 2**index), index) < 1.5
    assert np.abs(slide.levels[1].read(slice(31, 90), slice(21, 111)) - whole(slide, 1)[31:90, 21:111]).mean() < 0.1


def test_a_czis_scenes_lie_where_they_were_scanned(tmp_path):
    slide = open_slide(write_czi(tmp_path / "é.czi", PIXELS, places=((-500, 100), (-200, 140))))
    expected = np.full((296, 556, 3), 255)
    expected[:256, :256] = expected[40:, 300:] = PIXELS
    assert slide.mpp == 0.25
    assert (whole(slide) == expected).all()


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
