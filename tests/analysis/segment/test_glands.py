import csv
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from skimage import draw

import napari_pluto as pluto
from made import features, write_pyramid
from napari_pluto.analysis.segment import analysis, plan
from napari_pluto.analysis.segment.plan import plan_segmentation
from napari_pluto.analysis.segment.tiles import first_glimpse, segment_grid
from napari_pluto.analysis.tissue.finding import find_tissue, save_correction
from napari_pluto.geometry import Box
from napari_pluto.models.cards import find_head
from napari_pluto.models.instances.card import read_card
from napari_pluto.models.instances.found import Instances
from napari_pluto.project.project import store_for
from napari_pluto.slide.opening import array_slide
from napari_pluto.slide.tiling import tile_grid
from napari_pluto.storage.objects.objects import Objects, measure
from napari_pluto.storage.objects.outlines import rasterise
from napari_pluto.storage.objects.store import StoredTile
from napari_pluto.storage.segmentation.gland_measures import NucleusCounter, describe_gland, measure_glands
from pluto_training.instances.scoring.metrics import instance_scores

GLASS, INKS = 240, (40, 120)


class InkFinder:
    """Each patch of one ink is an object, and the ink is its class. It knows nothing of lumens."""

    card = SimpleNamespace(kind="glands", classes=("dark", "pale"), min_area_um2=20)
    searches = 0

    def find(self, pixels, padding, check, known):
        self.searches += 1
        dark, count = ndimage.label(pixels[..., 1] < 80)
        pale, more = ndimage.label(abs(pixels[..., 1] - 120.0) < 30)
        return Instances(np.where(pale, pale + count, dark), (np.arange(count + more + 1) > count).astype(int))

    @contextmanager
    def lanes(self, most):
        with ThreadPoolExecutor(3) as pool:
            yield SimpleNamespace(pool=pool, count=3)


def picture(shades):
    """Inks are purples, which count as tissue, and the shade is their green."""
    return np.minimum(shades[..., None] + [90, 0, 100], GLASS).astype(np.uint8)


def found_in(shades, side):
    height, width = shades.shape
    return segment_grid(array_slide(picture(shades), 1, "a"), tile_grid(width, height, 1, side, 12), InkFinder())


def labels_of(objects, shape):
    return rasterise(objects.polygons(), np.arange(1, len(objects) + 1), Box(0, 0, *shape[::-1]), shape)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([30, 47, 64]))
def test_winding_glands_are_the_same_in_any_tiles(seed, side):
    ink = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(130, 150)), 7) > 0.01
    expected = ndimage.label(ndimage.binary_fill_holes(ink))[0]
    expected[np.bincount(expected.ravel())[expected] < 30] = 0
    found = found_in(np.where(expected * ink, INKS[0], GLASS), side)
    scores = instance_scores(expected, labels_of(found, ink.shape))
    assert (scores["f1"], scores["pq"] > 0.95) == (1, True)
    assert shapely.is_valid(found.polygons()).all()
    assert len(set(found.table["id"].to_pylist())) == len(found)


@pytest.mark.parametrize("border", [39, 40, 41, 44])
def test_glands_that_touch_along_a_seam_stay_apart_and_keep_their_classes(border):
    shades = np.full((80, 80), GLASS)
    shades[10:70, 10:border], shades[10:70, border:70] = INKS
    found = found_in(shades, 40).table.sort_by("x")
    assert found["class"].to_pylist() == ["dark", "pale"]
    assert found["area_um2"].to_pylist() == pytest.approx([60 * (border - 10), 60 * (70 - border)], rel=0.02)


@pytest.fixture
def cyst(tmp_path, monkeypatch):
    """A ring whose lumen holds whole tiles, with debris inside it and a small gland beside it."""
    shades = np.full((480, 480), GLASS)
    for centre, radius, shade in [(260, 200, INKS[0]), (260, 170, GLASS), (160, 8, INKS[0]), (40, 20, INKS[1])]:
        shades[draw.disk((centre - 0.5,) * 2, radius)] = shade
    slide = pluto.open_slide(write_pyramid(tmp_path / "cyst.tif", picture(shades), mpp=3))
    finder = InkFinder()
    monkeypatch.setattr(analysis, "warm_segmenter", lambda *_, **__: finder)
    monkeypatch.setattr(plan, "grid_for", lambda *_, **__: tile_grid(480, 480, 1, 96, 12))
    out = tmp_path / "out"
    return SimpleNamespace(
        slide=slide, store=store_for(slide, out), finder=finder, out=out, ring=np.pi * 600**2, small=np.pi * 60**2
    )


def areas(found):
    return sorted(found.table()["area_um2"].to_pylist())


def test_a_gland_keeps_a_lumen_that_is_no_tissue(cyst):
    assert not find_tissue(cyst.store).region.contains(shapely.Point(260, 260))
    found = pluto.segment(cyst.slide, "glands", out=cyst.out)
    assert areas(found) == pytest.approx([cyst.small, cyst.ring], rel=0.02)
    assert len(found) == 2


def test_a_hole_that_the_user_erased_is_no_lumen(cyst):
    mask = find_tissue(cyst.store).mask
    rows, columns = (np.indices(mask.shape) + 0.5) * 480 / len(mask)
    save_correction(cyst.store, np.hypot(rows - 260, columns - 260) > 215)
    assert areas(pluto.segment(cyst.slide, "glands", out=cyst.out)) == pytest.approx([cyst.small], rel=0.02)


def test_a_region_takes_whole_glands_by_their_centres(cyst):
    corner = pluto.segment(cyst.slide, "glands", out=cyst.out, region=shapely.box(0, 0, 150, 150))
    assert areas(corner) == pytest.approx([cyst.small], rel=0.02)
    middle = pluto.segment(cyst.slide, "glands", out=cyst.out, region=shapely.box(80, 80, 440, 440))
    assert areas(middle) == pytest.approx([cyst.ring], rel=0.02)
    assert len(pluto.Segmentation(middle.store)) == 2


def test_a_cancelled_run_resumes_without_searching_a_tile_twice(cyst, tmp_path):
    undisturbed = pluto.segment(cyst.slide, "glands", out=tmp_path / "whole", tissue_only=False).table()
    searches, cyst.finder.searches = cyst.finder.searches, 0
    assert searches <= 25

    def stop(done, total):
        if done == 2:
            raise CancelledError

    with pytest.raises(CancelledError):
        pluto.segment(cyst.slide, "glands", out=cyst.out, tissue_only=False, on_progress=stop)
    next(cyst.out.glob("**/pieces/tiles/00001_00001.parquet")).write_bytes(b"damaged")
    assert pluto.segment(cyst.slide, "glands", out=cyst.out, tissue_only=False).table() == undisturbed
    assert cyst.finder.searches == searches + 1


def test_a_small_slide_is_searched_once():
    finder, shades = InkFinder(), np.full((90, 90), GLASS)
    shades[5:85, 5:85] = INKS[0]
    shades[::30, ::30] = GLASS  # No tile is blank.
    assert len(segment_grid(array_slide(picture(shades), 1, "a"), tile_grid(90, 90, 1, 30, 12), finder)) == 1
    assert finder.searches == 9


def test_the_first_glimpse_shows_no_gland_cut(cyst):
    job = plan_segmentation(cyst.store, find_head("glands"), tissue_only=False)
    counts = [len(first_glimpse(replace(job, tiles=[tile]), cyst.finder, (0, 0)).objects) for tile in [(0, 0), (2, 0)]]
    assert counts == [1, 0]
    assert cyst.finder.searches == 2


def test_shapes_are_measured_in_microns():
    bar = shapely.affinity.rotate(shapely.box(0, 0, 80, 20), 30)
    corner = shapely.box(0, 0, 20, 20) - shapely.box(10, 10, 20, 20)
    glands = measure(np.array([bar, corner, shapely.Point(0, 0).buffer(50, 64)]), "gland", 0.5, 1)
    table = measure_glands(glands, 0.5, None).table.to_pydict()
    assert table["perimeter_um"] == pytest.approx([100, 40, 50 * np.pi], abs=0.02)
    assert (table["length_um"][0], table["width_um"][0]) == (40, 10)
    assert table["circularity"] == pytest.approx([4 * np.pi * 400 / 100**2, 4 * np.pi * 75 / 40**2, 1], abs=0.001)
    assert table["solidity"] == pytest.approx([1, 6 / 7, 1], abs=0.001)
    assert table["nuclei"] == [None] * 3


def test_exports_count_nuclei_only_where_they_were_segmented(cyst, tmp_path):
    def exported():
        found = pluto.segment(cyst.slide, "glands", out=cyst.out)
        found.export(tmp_path / "a.csv"), found.export(tmp_path / "a.geojson")
        rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
        measurements = [each["properties"]["measurements"] for each in features(tmp_path / "a.geojson")]
        assert [row["nuclei"] for row in rows] == [str(each.get("nuclei", "")) for each in measurements]
        assert [float(row["perimeter_um"]) for row in rows] == pytest.approx(np.pi * np.array([120, 1200]), rel=0.02)
        assert found.table()["nuclei"].to_pylist() == [each.get("nuclei") for each in measurements]
        return [row["nuclei"] for row in rows]

    def nuclei_at(*centres):
        return measure(shapely.buffer(shapely.points(np.reshape(centres, (-1, 2))), 1), "nucleus", 3, 1)

    assert exported() == ["", ""]
    job = plan_segmentation(cyst.store, find_head("nuclei"))
    job.store.write((0, 0), StoredTile(nuclei_at((90, 90)), None))
    assert exported() == ["0", ""]
    for tile in job.tiles:
        job.store.write(tile, StoredTile(nuclei_at(), job.to_cover(tile)))
    job.store.write((2, 0), StoredTile(nuclei_at((260, 70), (270, 75), (260, 50)), None))
    assert exported() == ["0", "2"]
    square = measure(np.array([shapely.box(255, 65, 265, 75)]), "gland", 3, 1)
    assert describe_gland(square, 3, NucleusCounter(job.store)) == (
        "900 µm², perimeter 120 µm, circularity 0.79, 1 nucleus"
    )
    in_pieces = shapely.MultiPolygon([shapely.box(255, 65, 265, 75), shapely.box(267, 70, 275, 80)])
    assert NucleusCounter(job.store).count(np.array([in_pieces, shapely.box(255, 65, 265, 75)])) == [2, 1]


def test_the_shipped_head_is_small_and_says_whose_data_it_learnt_from():
    card = read_card(find_head("glands"))
    assert find_head("glands").stat().st_size < 20e6
    assert "research only" in card.licence.lower()
    assert "Sirinukunwattana" in card.training_data[0].credit


def test_the_shipped_head_finds_real_glands(data, tmp_path):
    folder = data / "glands" / "glas" / "testA"
    truth = np.asarray(Image.open(folder / "instances" / "testA_1.png")).astype(int)
    found = pluto.segment(pluto.open_slide(folder / "images" / "testA_1.jpg", 0.62), "glands", out=tmp_path)
    scores = instance_scores(truth, labels_of(Objects(found.table()), truth.shape))
    assert scores["dice"] > 0.85
    assert scores["pq"] > 0.6
