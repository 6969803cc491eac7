import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
from skimage.measure import label

from made.maps import blobs, stored_map
from napari_pluto import PlutoError, read_annotations
from napari_pluto.storage.maps.store import read_record, write_record
from napari_pluto.storage.maps.strokes import StrokeFile, brush_shape

LABELS = blobs((300, 530))


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return stored_map(tmp_path_factory.mktemp("map"), LABELS, square=7.3, cut=(5, 1))


def centres(found):
    x, y = ((edges[1:] + edges[:-1]) / 2 for edges in found.edges)
    return np.meshgrid(x, y)


def test_any_slice_reads_as_the_whole_array_does(found):
    for rows, columns in [np.s_[:, :], np.s_[250:270, 255:513], np.s_[1::3, 7::2], np.s_[-5:, 600:], np.s_[5:5, :]]:
        np.testing.assert_array_equal(found.labels(rows, columns), LABELS[rows, columns])
    assert (found.labels(np.s_[1::4], np.s_[2::8]) == LABELS[1::4, 2::8]).mean() > 0.9
    np.testing.assert_allclose(found.heatmap("stroma"), np.where(LABELS == 2, 245, 5) / 255, rtol=1e-6)
    with pytest.raises(PlutoError, match="one of: epithelium, stroma"):
        found.heatmap("tumour")


def test_points_take_their_squares_labels_and_none_off_the_slide(found):
    points = np.random.default_rng(0).random((500, 2)) * [found.width, found.height]
    columns, rows = (points // 7.3).astype(int).T
    np.testing.assert_array_equal(found.labels_at(points), LABELS[rows, columns])
    assert found.labels_at([(-1, 5), (found.width, 5), (np.nan, 0)]).tolist() == [0, 0, 0]


def test_exported_polygons_are_the_map_itself_whole_across_tiles(found, tmp_path):
    found.export(path := tmp_path / "a.geojson")
    assert {each["properties"]["objectType"] for each in json.loads(path.read_text())["features"]} == {"annotation"}
    exported = list(read_annotations(path))
    shapes = [each.geometry for each in exported]
    assert shapely.is_valid(shapes).all()
    assert shapely.union_all(shapes).area == pytest.approx(shapely.area(shapes).sum())
    assert shapely.box(0, 0, found.width, found.height).covers(shapely.multipolygons(shapes).envelope)
    for number, name in enumerate(found.classes, start=1):
        own = shapely.multipolygons([each.geometry for each in exported if each.class_name == name])
        assert len(own.geoms) == label(number == LABELS, connectivity=1).max()
        np.testing.assert_array_equal(shapely.contains_xy(own, *centres(found)), number == LABELS)
        assert found.areas_mm2[name] == pytest.approx(own.area * 0.0005**2)


def test_squares_that_meet_only_at_corners_give_valid_polygons(tmp_path):
    labels = np.zeros((280, 280), np.uint8)
    labels[230:, 230:] = np.random.default_rng(0).choice(3, (50, 50), p=(0.1, 0.65, 0.25))
    shapes = [each.geometry for each in stored_map(tmp_path, labels, square=1).annotations()]
    assert shapely.is_valid(shapes).all()
    assert shapely.area(shapes).sum() == shapely.union_all(shapes).area == np.count_nonzero(labels)
    assert len(shapes) == label(labels, connectivity=1).max()


def test_strokes_lie_over_the_map_in_order_and_only_a_region_cuts_them(found, tmp_path):
    file, area = StrokeFile(tmp_path, "corrections"), shapely.box(0, 0, 1500, found.height)
    stroma, glass, erased = (
        brush_shape([(900, 300), (2500, 2000)], 150),
        shapely.box(0, 0, 1001, 401),
        shapely.Point(1400, 800).buffer(99),
    )
    file.paint(stroma, "stroma"), file.paint(glass, "background"), file.erase(erased)
    file.paint(area, "a class of another map")
    inside = [shapely.contains_xy(shape, *centres(found)) for shape in (area, stroma, glass, erased)]
    expected = np.select(
        [inside[3], inside[2], inside[1]], [LABELS * inside[0], np.uint8(0), np.uint8(2)], LABELS * inside[0]
    )
    corrected = replace(found, area=area, corrections=file.read())
    np.testing.assert_array_equal(corrected.labels(), expected)
    np.testing.assert_array_equal(replace(corrected, is_area_strict=True).labels(), expected * inside[0])
    assert corrected.areas_mm2["stroma"] == pytest.approx((expected == 2).sum() * (7.3 * 0.0005) ** 2, rel=1e-3)
    assert set(corrected.heatmap("stroma")[inside[1] & ~inside[2] & ~inside[3]]) == {1}


def test_every_change_of_the_strokes_is_saved_and_can_be_undone(tmp_path):
    file = StrokeFile(tmp_path, "examples")
    file.undo()
    assert not file.path.exists()
    file.paint(shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10)]), " my  tumour ")
    file.paint(shapely.box(0, 0, 5, 10), "fat")
    before = file.read()
    assert {name: shape.area for name, shape in before.by_class.items()} == {"my tumour": 25, "fat": 50}
    file.remove_class("fat"), file.clear()
    assert (len(file.read()), file.read().digest) == (0, "")
    file.undo()
    assert list(file.read().by_class) == ["my tumour"]
    file.undo()
    assert StrokeFile(tmp_path, "examples").read().digest == before.digest
    file.redo(), file.rename_class("my tumour", "tumour"), file.paint(brush_shape([(50, 50)], 3), "tumour")
    assert (list(file.read().by_class), file.can_redo()) == (["tumour"], False)
    for shape, name in [(shapely.LineString([(0, 0), (1, 1)]), "a"), (shapely.box(0, 0, 1, 1), " ")]:
        with pytest.raises(PlutoError):
            file.paint(shape, name)


def test_damaged_and_newer_files_are_named(tmp_path):
    found = stored_map(tmp_path, LABELS[:8, :8])
    (tile := next(tmp_path.rglob("0_0.npz"))).write_bytes(tile.read_bytes()[:99])
    with pytest.raises(PlutoError, match=r"0_0\.npz is damaged"):
        found.labels()
    write_record(tmp_path, found.record)
    assert read_record(tmp_path, "made", 0.5) == found.record
    next(tmp_path.rglob("made-*.json")).write_text('{"format_version": 2}')
    with pytest.raises(PlutoError, match="newer"):
        read_record(tmp_path, "made", 0.5)
    (file := StrokeFile(tmp_path, "corrections")).path.write_text('{"strokes": [{"class_name": "a", "wkb": "zz"}]}')
    with pytest.raises(PlutoError, match="is damaged"):
        file.read()
