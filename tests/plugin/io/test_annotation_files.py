"""Annotation files through napari's menus and the panel's buttons."""

import numpy as np
import pytest
import shapely
from napari.layers import Shapes
from PIL import Image
from qtpy.QtWidgets import QFileDialog

import made
import napari_pluto as pluto
from made.annotations import detection, feature, write_geojson
from napari_pluto.plugin.io import annotation_layers
from napari_pluto.plugin.layers.shapes import shapes_region

RING = shapely.box(10, 20, 210, 220) - shapely.box(150, 150, 190, 190)
PAIR = shapely.box(300, 10, 340, 50) | shapely.box(300.25, 100, 340, 150)


@pytest.fixture
def slide(tmp_path):
    made.write_pyramid(tmp_path / "a.tif", made.tissue(400))
    return pluto.open_slide(tmp_path / "a.tif")


@pytest.fixture
def qupath(tmp_path):
    ring = feature(RING, classification={"name": "Tumor", "color": [200, 0, 0]}, measurements={"a": 1})
    others = feature(PAIR, name="pair"), feature(shapely.MultiPoint([(1, 2), (3, 4)])), detection(30, 40)
    return write_geojson(tmp_path / "a.geojson", ring, *others)


def test_shapes_that_leave_an_area_out_are_holes_in_the_drawn_region(viewer, slide, tmp_path):
    outer, hole = shapely.box(10, 20, 210, 220), shapely.box(150, 150, 190, 190)
    path = write_geojson(tmp_path / "a.geojson", feature(hole, classification="Ignore*"), feature(outer))
    (image,) = viewer.open(slide.path, plugin="napari-pluto")
    layers = viewer.open(path, plugin="napari-pluto")
    assert shapes_region(layers, lambda world: image.world_to_data(world)[::-1] + 0.5).equals(RING)


def test_naparis_menus_open_edit_and_save_annotations(viewer, slide, qupath, tmp_path, monkeypatch):
    (image,) = viewer.open(slide.path, plugin="napari-pluto")
    shapes, points = viewer.open(qupath, plugin="napari-pluto")
    assert image.world_to_data(points.data_to_world(points.data[0])).tolist() == [1.5, 0.5]
    assert shapes.features["class"].tolist() == ["Tumor", "", "", "Tumor"]
    assert (shapes.get_value((50, 100))[0], shapes.get_value((170, 170))[0]) == (0, None)
    viewer.layers.selection = {shapes, points}
    viewer.layers.save(str(tmp_path / "b.geojson"), selected=True)
    ring, pair, dots, nucleus = pluto.read_annotations(qupath)
    assert list(pluto.read_annotations(tmp_path / "b.geojson")) == [ring, pair, nucleus, dots]

    shapes.data = [shapes.data[0] + 5, *shapes.data[1:]]
    shapes.selected_data = {3}
    shapes.add_ellipses(np.array([[99.5, 49.5], [10, 20]]))
    shapes.save(str(tmp_path / "b.xml"))
    moved, _, _, drawn = pluto.read_annotations(tmp_path / "b.xml")
    assert (moved.geometry.bounds, moved.geometry.area, moved.class_colour) == (
        (15, 25, 215, 225),
        RING.area,
        (200, 0, 0),
    )
    assert drawn.geometry.bounds == (30, 90, 70, 110)

    labels = np.zeros((100, 100), np.uint16)
    labels[10:20, 30:35] = 7
    Image.fromarray(labels).save(tmp_path / "labels.png")
    (traced,) = viewer.open(tmp_path / "labels.png", plugin="napari-pluto")
    painted = viewer.add_labels(labels, scale=(2, 2), translate=(0.75, 0.75), units=image.units)
    for layer in (traced, painted):
        layer.save(str(tmp_path / "c.geojson"))
        assert [each.geometry.bounds for each in pluto.read_annotations(tmp_path / "c.geojson")] == [(120, 40, 140, 80)]

    monkeypatch.setattr(annotation_layers, "MAX_SHAPES", 3)
    many = write_geojson(tmp_path / "many.geojson", feature(RING), *(detection(20 * n, 300) for n in range(9)))
    outlines, regions = viewer.open(many, plugin="napari-pluto")
    assert (isinstance(outlines, Shapes), len(regions.data)) == (False, 1)
    label = outlines.data[0][616, 16]
    assert (outlines.colormap.map(label)[:3] * 255).round().tolist() == [200, 0, 0]
    outlines.save(str(tmp_path / "d.geojson"))
    assert len(pluto.read_annotations(tmp_path / "d.geojson")) == 9
    assert pluto.open_corrections(slide).revision() == 0


def test_the_panel_imports_regions_and_labels_and_exports_them(
    panel, viewer, qtbot, slide, qupath, tmp_path, monkeypatch
):
    section = panel.annotations
    assert (section.import_button.isEnabled(), section.import_button.toolTip()) == (False, "Open a slide first.")
    early, _ = viewer.open(qupath, plugin="napari-pluto")
    document = panel.controller.open(slide.path)
    qtbot.waitUntil(lambda: early in document.layers)
    assert document.drawn_region().equals(RING | PAIR)
    for layer in [each for each in viewer.layers if each.name.startswith(qupath.name)]:
        viewer.layers.remove(layer)

    def finish():
        qtbot.waitUntil(lambda: not section.is_running, timeout=30_000)
        return panel.message.text()

    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(qupath), ""))
    as_regions, _, as_labels = section.import_button.menu().actions()
    as_labels.trigger()
    section.progress.cancel_button.click()
    assert finish().startswith("Cancelled")
    lone = write_geojson(tmp_path / "lone.geojson", detection(30, 40))
    (opened,) = viewer.open(lone, plugin="napari-pluto")
    section.import_from(lone, "labels")
    assert "Draw that region first" in finish()
    viewer.layers.remove(opened)
    for _ in range(2):
        as_regions.trigger()
        assert finish().startswith("Imported 2 regions")
    assert sum(isinstance(layer, Shapes) for layer in viewer.layers) == 1
    assert document.drawn_region().equals(RING | PAIR)
    as_labels.trigger()
    assert finish().startswith("Imported 2 nuclei")
    qtbot.waitUntil(lambda: document.nuclei.count == 2, timeout=30_000)
    section.export_to(tmp_path / "b.geojson")
    assert finish().startswith("Exported 5 objects")
    written = pluto.read_annotations(tmp_path / "b.geojson")
    assert [each.class_name for each in written if each.geometry.equals(RING)] == ["Tumor", "Region*"]
    viewer.open(lone, plugin="napari-pluto")  # It holds one of the imported nuclei.
    section.export_to(tmp_path / "c.geojson")
    assert finish().startswith("Exported 5 objects")
    (tmp_path / "bad.xml").write_text("<b>")
    section.import_from(tmp_path / "bad.xml", "objects")
    assert finish().startswith("bad.xml cannot be read")
