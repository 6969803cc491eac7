"""The shipped nuclei head on real Ki-67, and on what is no tissue."""

import numpy as np
import pytest
import shapely
from scipy import ndimage

import napari_pluto as pluto
from made import write_pyramid
from made.stains import DABS, grid_of_nuclei, stained
from napari_pluto.analysis.segment.plan import grid_for
from napari_pluto.analysis.segment.tiles import segment_grid, warm_segmenter
from napari_pluto.models.cards import find_head
from napari_pluto.slide.opening import array_slide
from napari_pluto.tables import read_table
from pluto_training.common.datasets import image_files, read_pixels


def outlines(pixels, mpp):
    segmenter, slide = warm_segmenter(find_head("nuclei"), "cpu"), array_slide(pixels.astype(np.uint8), mpp, "a")
    return segment_grid(slide, grid_for(slide, segmenter.card), segmenter).polygons()


@pytest.mark.parametrize("lamp", [(1, 1, 1), (0.7, 0.62, 0.45)], ids=["as scanned", "dim and yellow"])
def test_pale_blue_nuclei_are_found_as_well_as_brown_ones(data, lamp):
    found = {"positive": [], "negative": []}
    for image in image_files(data / "ihc/bcdata/valid")[::3]:
        nuclei = shapely.union_all(outlines(read_pixels(image) * lamp, 0.25))
        for row in read_table(image.parents[1] / "points" / f"{image.stem}.csv", ("x", "y", "class")):
            found[row.cells["class"]].append(nuclei.dwithin(shapely.Point(row.number("x"), row.number("y")), 4))
    brown, blue = map(np.mean, found.values())
    assert min(brown, blue) > 0.9


@pytest.mark.parametrize("haematoxylin", [0.5, 0.8])
def test_evenly_stained_nuclei_are_found(haematoxylin):
    """A head that is trained hard against ink takes these for drops of it."""
    nuclei = grid_of_nuclei(6, 5)
    found = outlines(stained(nuclei, (240, 280), haematoxylin, np.repeat(DABS, 6)), 0.5)
    assert shapely.intersects(shapely.union_all(found), shapely.centroid(nuclei)).all()


@pytest.mark.xfail(strict=True, reason="Faint shreds of stroma are outlined: see docs/models/heads.md.")
def test_there_are_no_nuclei_on_a_cameras_empty_glass(data):
    nuclei = outlines(read_pixels(data / "ihc/shidc/valid/images/p1_0318_1.jpg"), 0.2)
    glass = shapely.union_all([shapely.box(230, 0, 560, 230), shapely.box(560, 400, 880, 620)])
    assert len(nuclei) > 5
    assert not shapely.intersects(nuclei, glass).any()


@pytest.mark.xfail(strict=True, reason="It outlines many blotches of violet ink, and now and then one of another hue.")
def test_the_head_by_itself_finds_no_nuclei_in_blotchy_ink():
    assert not any(len(outlines(blotchy_inks(grain), 0.5)) for grain in (1.5, 4))


@pytest.mark.filterwarnings("ignore:Left out as artefacts")
def test_no_ink_of_any_colour_has_nuclei_in_a_result(tmp_path):
    slide = array_slide(np.vstack([blotchy_inks(1.5), blotchy_inks(4)]).astype(np.uint8), 0.5, "a")
    assert len(pluto.segment(slide, out=tmp_path, tissue_only=False)) == 0


def blotchy_inks(grain):
    blotches = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(192, 480)), grain)
    thickness = (1 + 0.3 * blotches / blotches.std()).clip(0)
    thickness[np.r_[:30, -30:0]] = 0
    inks = np.repeat([(2.5, 1.3, 0.3), (2.5, 0.6, 1.1), (2, 2, 2), (0.2, 2.2, 1.6), (0.8, 2, 0.5)], 96, axis=0)
    return 242 * np.exp(-thickness[..., None] * inks)


def test_there_are_no_nuclei_in_tissue_that_is_far_out_of_focus(data):
    pixels = read_pixels(data / "nuclei/tnbc/train/images/05_1.jpg")
    assert len(outlines(ndimage.gaussian_filter(pixels, 20, axes=(0, 1)), 0.25)) == 0 < len(outlines(pixels, 0.25))


def test_a_picture_has_the_same_nuclei_inside_a_larger_slide(data, tmp_path):
    fields = [read_pixels(image) for image in image_files(data / "ihc/bcdata/valid")[:4]]
    picture = np.vstack([np.hstack(fields[:2]), np.hstack(fields[2:])])
    slide = np.pad(picture, [(1235, 700), (333, 1500), (0, 0)], constant_values=225)
    alone, inside = (
        len(pluto.segment(write_pyramid(tmp_path / f"{name}.tif", pixels, 0.25), out=tmp_path / "out"))
        for name, pixels in (("picture", picture), ("slide", slide))
    )
    assert inside == pytest.approx(alone, rel=0.02)
