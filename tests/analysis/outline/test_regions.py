import numpy as np
import pytest
import shapely

from made import write_pyramid
from made.maps import blobs, stored_map
from napari_pluto import PlutoError, open_regions
from napari_pluto.analysis.outline.corners import Corner
from napari_pluto.analysis.tissue.finding import save_correction

WHOLE, SQUARE = shapely.box(0, 0, 400, 320), shapely.box(100, 100, 200, 200)


@pytest.fixture
def regions(tmp_path):
    path = write_pyramid(tmp_path / "a.tif", np.full((320, 400, 3), (200, 100, 180), np.uint8), mpp=0.5)
    return open_regions(path, out=tmp_path / "study")


def test_each_edit_has_the_right_area_and_is_one_step(regions):
    save_correction(regions.store, np.ones((8, 8), bool))
    first = regions.add(SQUARE, "a")
    regions.add(shapely.box(150, 100, 500, 200), "b")
    assert regions["b"].geometry.bounds == (150, 100, 400, 200)
    assert regions.subtract("b", first).geometry.area == 20_000
    assert regions.add_rest().geometry.area == WHOLE.area - 30_000
    regions.delete("Everything else")
    assert regions.expand(first, 10).geometry.area == pytest.approx(10_000 + 400 * 20 + np.pi * 20**2, abs=3)
    assert regions.expand(first, -20).geometry.area == pytest.approx(60**2, abs=3)
    assert regions.merge("a", "b", shapely.box(0, 0, 10, 10)).geometry.area == pytest.approx(23_700, abs=3)
    assert [each.name for each in regions] == ["a"]
    for _ in range(3):
        regions.undo()
    assert {each.name: each.geometry.area for each in regions} == {"a": 10_000, "b": 20_000}
    regions.redo()
    assert regions["a"].geometry.bounds == (80, 80, 220, 220)


def test_an_edit_that_cannot_be_made_changes_nothing(regions):
    regions.add(SQUARE, "a")
    regions.store.corrections().set_label("benign")
    revision = regions.store.corrections().revision()
    for edit, complaint in (
        (lambda: regions.expand("a", -25), "leave nothing of 'a'"),
        (lambda: regions.expand("a", float("nan")), "no number"),
        (lambda: regions.subtract("a", shapely.box(0, 0, 9, 9)), "does not overlap"),
        (lambda: regions.merge("a", "b"), "no regions named 'b'"),
        (lambda: regions.add(shapely.box(500, 0, 600, 9)), "nothing on the slide"),
        (lambda: regions.add(SQUARE), "already"),
        (lambda: regions.add_from_map("stroma"), "no tissue map"),
        (lambda: regions.rename("a", " "), "needs a name"),
        (regions.undo, "not of regions"),
    ):
        with pytest.raises(PlutoError, match=complaint):
            edit()
    assert regions.store.corrections().revision() == revision


def test_a_class_of_a_map_keeps_its_area_and_expands_as_one_shape(regions, tmp_path):
    labels = blobs((40, 50), width=1.5)
    region = regions.add_from_map("stroma", stored_map(tmp_path, labels))
    assert (region.label, region.geometry.area) == ("stroma", 64 * np.count_nonzero(labels == 2))
    for um in (3, -1.5):
        expected = region.geometry.buffer(2 * um).intersection(WHOLE)
        assert regions.expand(region, um).geometry.symmetric_difference(expected).area < expected.area / 200
        regions.undo()
    assert regions.rename(region, "tumour").label == "tumour"


def test_corners_move_come_and_go():
    ring = SQUARE.difference(shapely.box(140, 140, 160, 160))
    assert Corner.near(ring, (120, 120), 5) is None
    assert Corner.near(ring, (201, 199), 5).moved_to((220, 200)).area == ring.area + 1000
    assert Corner.near(ring, (150, 141), 5).moved_to((150, 130)).area == ring.area - 100
    triangle = Corner.near(SQUARE, (100, 100), 5).removed()
    assert triangle.area == 5000
    with pytest.raises(PlutoError, match="three corners"):
        Corner.near(triangle, (200, 200), 5).removed()
    # Of a finely traced side, the 10 px that are within reach move together.
    assert Corner.near(SQUARE.segmentize(1), (150, 100), 4.5).moved_to((150, 80)).area == pytest.approx(10_100)


def test_any_run_of_edits_leaves_a_valid_shape_on_the_slide(regions):
    random, region = np.random.default_rng(0), regions.add(SQUARE)
    for _ in range(15):
        scribble = shapely.Polygon(random.uniform(-50, 450, (6, 2)))
        corner = Corner.near(region.geometry, tuple(random.choice(shapely.get_coordinates(region.geometry))), 2)
        regions.reshape(region, corner.moved_to(random.uniform(-50, 450, 2)))
        shapes = [regions[region].geometry, regions.merge(region, scribble).geometry]
        shapes.append(regions.subtract(region, shapely.LineString(scribble.exterior).buffer(9)).geometry)
        shapes.append((region := regions.expand(region, random.uniform(-2, 2))).geometry)
        assert shapely.is_valid(shapes).all()
        assert shapely.covers(WHOLE, shapes).all()
