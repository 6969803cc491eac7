"""A reduced level shows what level 0 does, whatever its padding and holes."""

import numpy as np
import pydicom
import pytest
import tifffile
import zarr

from made import slides as made
from made.pixels import ODD, PIXELS, edit_dicom, encoded_tiles, error, padded, whole
from napari_pluto import Box, open_slide
from napari_pluto.slide import misread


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
