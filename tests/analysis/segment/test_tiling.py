from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import KDTree

from made import discs
from napari_pluto import Box, open_slide
from napari_pluto.analysis.segment.plan import grid_for
from napari_pluto.analysis.segment.tiles import segment_tile, warm_segmenter
from napari_pluto.models.cards import find_head
from napari_pluto.models.instances.found import Instances
from napari_pluto.slide.opening import array_slide
from napari_pluto.slide.tiling import tile_grid

THRESHOLDER = SimpleNamespace(
    card=SimpleNamespace(kind="nuclei", classes=["disc"]),
    find=lambda pixels, *_: Instances(ndimage.label(pixels[..., 0] < 150)[0]),
)


def polygons_of(slide, grid, segmenter):
    return np.concatenate([segment_tile(slide, grid, tile, segmenter).polygons() for tile in grid.plan(None, None)])


def centres_of(polygons):
    return shapely.get_coordinates(shapely.centroid(polygons))


@given(st.integers(1, 900), st.integers(1, 900), st.sampled_from([0.5, 1, 1.002, 1.37, 2]), st.integers(90, 400))
def test_cores_cover_the_slide_once(width, height, scale, side):
    grid = tile_grid(width, height, scale, side, margin=48)
    cores = [shapely.box(*grid.core(tile)) for tile in grid.plan(None, None)]
    union = shapely.union_all(cores)
    assert union.area == pytest.approx(sum(core.area for core in cores))
    assert union.area == pytest.approx(union.envelope.area)
    assert union.bounds == pytest.approx((0, 0, width, height), abs=grid.scale)


@given(st.integers(0, 10_000), st.sampled_from([0.5, 1, 1.37, 2]))
def test_a_cut_field_holds_what_is_wanted_on_the_whole_tiles_windows(seed, scale):
    random = np.random.default_rng(seed)
    grid = tile_grid(*random.integers(50, 3000, 2).tolist(), scale, side=960, margin=48)
    tile = (int(random.integers(grid.columns)), int(random.integers(grid.rows)))
    core = grid.core(tile)
    wanted = Box(*np.sort(random.uniform(core[:2], core[2:], (2, 2)), axis=0).ravel())
    field, whole = grid.field(tile, wanted), grid.field(tile)
    (above, below), (left, right) = grid.padding(tile, wanted)
    seen = np.add(field, [-left, -above, right, below])
    assert shapely.box(*whole).covers(shapely.box(*field))
    assert shapely.box(*seen).covers(shapely.box(*wanted.scaled(1 / scale, 1 / scale)).buffer(47.99))
    assert (seen[:2] % 96 == 48).all()
    assert seen[2] - seen[0] <= wanted.width / scale + 3 * 96


def test_tiles_go_outwards_from_the_middle_of_the_view():
    tiles = tile_grid(1000, 1000, 1, 100, 10).plan(shapely.box(200, 200, 500, 500), start=(340, 350))
    assert tiles[:2] == [(3, 3), (2, 3)]
    assert sorted(tiles) == [(column, row) for column in (2, 3, 4) for row in (2, 3, 4)]


@settings(max_examples=20)
@given(st.sampled_from([20, 40, 50, 77]), st.sampled_from([1, 1.37, 2]), st.sampled_from([0, 0.25, 0.5]))
def test_discs_on_seams_and_corners_are_found_once_and_whole(side, scale, offset):
    centres = np.mgrid[20:190:20, 20:190:20].reshape(2, -1).T + offset
    slide = array_slide(discs(centres, (200, 200))[0], 0.5, "a")
    polygons = polygons_of(slide, tile_grid(200, 200, scale, side, margin=12), THRESHOLDER)
    assert len(polygons) == len(centres)
    assert KDTree(centres_of(polygons)).query(centres)[0].max() < 1
    assert shapely.area(polygons) == pytest.approx(np.pi * 36, rel=0.2)


@pytest.fixture(scope="module")
def segmenter():
    return warm_segmenter(find_head("nuclei"), "cpu")


@pytest.fixture(scope="module")
def skin(cmu):
    return open_slide(cmu).read_resized(Box(800, 1800, 1500, 2500), 700, 700)


def segmented(pixels, segmenter, mpp=0.5, side=480):
    slide = array_slide(pixels, mpp, "a")
    return polygons_of(slide, grid_for(slide, segmenter.card, side), segmenter)


def test_tiled_equals_untiled(skin, segmenter):
    whole, tiled = segmented(skin, segmenter, side=768), segmented(skin, segmenter, side=192)
    assert len(whole) > 200
    assert len(tiled) == pytest.approx(len(whole), abs=2)
    assert (KDTree(centres_of(tiled)).query(centres_of(whole))[0] < 0.5).mean() > 0.98


def test_shifting_the_grid_keeps_the_nuclei(skin, segmenter):
    first = centres_of(segmented(skin, segmenter))
    shifted = centres_of(segmented(skin[37:, 101:], segmenter)) + np.array([101, 37])
    first = first[(first > [111, 47]).all(axis=1)]
    assert (KDTree(shifted).query(first)[0] <= 3).mean() >= 0.9


def test_a_finer_scan_of_a_scene_gives_the_same_counts_and_areas(skin, segmenter):
    finer = array_slide(skin, 0.5, "a").read(Box(0, 0, 700, 700), mpp=0.25)
    at_20x, at_40x = segmented(skin, segmenter), segmented(finer, segmenter, mpp=0.25)
    assert len(at_40x) == pytest.approx(len(at_20x), rel=0.05)
    assert shapely.area(at_40x).sum() / 4 == pytest.approx(shapely.area(at_20x).sum(), rel=0.05)


def test_nuclei_are_the_same_beside_glass_and_beside_ink(skin, segmenter):
    found = []
    for shade in (255, 20):
        pixels = skin[:400, :400].copy()
        pixels[:, 300:] = shade
        centres = centres_of(segmented(pixels, segmenter))
        found.append(centres[centres[:, 0] < 180])
    assert len(found[0]) > 10
    assert found[0] == pytest.approx(found[1], abs=0.05)
