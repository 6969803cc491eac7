import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shapely
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog
from scipy import ndimage

from gestures import PATIENCE, circle, click, drag, segment
from made import features, tissue, write_pyramid
from made.results import made_store, squares
from napari_pluto import Segmentation, open_project, open_slide
from napari_pluto.analysis.tissue.finding import find_tissue, save_correction
from napari_pluto.models.cards import find_head
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.compat.window import main_window
from napari_pluto.project.project import Project
from napari_pluto.storage.objects.store import StoredTile

WARM_UP = Controller.warm_up


def outline_pixels(viewer):
    """Level-0 x and y of each green pixel on the canvas, for a slide whose layer is the first."""
    picture = viewer.screenshot(canvas_only=True, flash=False).astype(int)
    green = np.argwhere((picture[..., 1] > 230) & (picture[..., 0] < 60) & (picture[..., 2] < 130))
    camera = viewer.scene.camera
    world = camera.center[-2:] + (green + 0.5 - np.divide(picture.shape[:2], 2)) / camera.zoom
    return world[:, ::-1] / viewer.layers[0].scale + 0.5


@pytest.fixture
def case(tmp_path):
    return write_pyramid(tmp_path / "case.tif", tissue(300))


def test_one_click_outlines_the_nuclei_of_the_cmu_slide(qtbot, viewer, panel, cmu, monkeypatch, tmp_path):
    assert panel.segmenting.segment_button.toolTip() == "Open a slide first."
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(cmu), ""))
    click(qtbot, panel.slides.open_button)
    viewer.scene.camera.center, viewer.scene.camera.zoom = (0, 2150 * 0.499, 1200 * 0.499), 6
    assert len(outline_pixels(viewer)) == 0
    segment(qtbot, panel)

    document = panel.controller.current
    nuclei = Segmentation(document.nuclei.store)
    polygons, drawn = nuclei.polygons(), shapely.points(outline_pixels(viewer))
    assert len(document.nuclei.store.tiles()) <= 4
    assert panel.results.count_label.text() == f"{len(nuclei):,} nuclei"
    # Every drawn pixel is on an outline, and every nucleus in view has some.
    on_outline = shapely.STRtree(shapely.boundary(polygons)).query(drawn, "dwithin", 0.9)
    assert len(set(on_outline[0])) == len(drawn) > 2000
    in_view = np.flatnonzero(shapely.within(polygons, shapely.box(*document.view())))
    assert set(in_view) <= set(on_outline[1])
    # And the outlined pixels are dark.
    brightness = document.slide.read_resized(document.view(), 100, 100).mean()
    x, y = shapely.get_coordinates(shapely.centroid(polygons[in_view])).astype(int).T
    grey = ndimage.uniform_filter(document.slide.levels[0].read(slice(0, 2967), slice(0, 2220)).mean(axis=2), 3)
    assert grey[y, x].mean() < brightness - 25

    nucleus = polygons[in_view[0]]
    viewer.cursor.position = (np.array(nucleus.point_on_surface().coords[0])[::-1] - 0.5) * 0.499
    assert f"{nucleus.area * 0.499**2:.1f} µm²" in panel.results.hover_label.text()

    qtbot.keyClick(viewer.window._qt_viewer.canvas.native, Qt.Key.Key_H)
    assert len(outline_pixels(viewer)) == 0
    click(qtbot, panel.results.show_box)
    assert len(outline_pixels(viewer)) == len(drawn)
    document.fit_view()
    assert len(outline_pixels(viewer)) > len(nuclei)
    assert document.nuclei.outlines.data_level == len(document.nuclei.outlines.data) - 1

    with qtbot.waitSignal(panel.said):
        panel.results.export_to(tmp_path / "out.geojson")
    assert len(features(tmp_path / "out.geojson")) == len(nuclei)
    assert "torch" not in sys.modules


def test_results_come_back_when_a_slide_is_reopened_under_another_name(qtbot, viewer, panel, case, tmp_path):
    panel.controller.open(case)
    segment(qtbot, panel)
    count, drawn = panel.controller.current.nuclei.count, len(outline_pixels(viewer))
    viewer.layers.remove(panel.controller.current.image)
    qtbot.waitUntil(lambda: len(viewer.layers) == 0)
    viewer.open(shutil.move(case, tmp_path / "moved.tif"), plugin="napari-pluto")
    qtbot.waitUntil(lambda: panel.controller.current is not None and not panel.controller.current.is_loading)
    assert panel.controller.current.nuclei.count == count > 0
    assert drawn > 1000
    assert len(outline_pixels(viewer)) == pytest.approx(drawn, rel=0.02)


def test_results_of_an_earlier_version_of_the_shipped_head_open_without_it(qtbot, panel, case):
    store = Project.open().store(open_slide(case))
    made_store(store.folder, 300, 300, 0.5, store.identity).write((0, 0), StoredTile(squares((20, 20)), None))
    document = panel.controller.open(case)
    qtbot.waitUntil(lambda: not document.is_loading)
    assert document.nuclei.count == 1
    assert panel.segmenting.heads_in_use() == [find_head("nuclei"), find_head("glands")]


@pytest.mark.parametrize("how", ["cancel", "kill"])
def test_a_stopped_job_keeps_its_tiles_and_carries_on(qtbot, panel, tmp_path, how):
    document = panel.controller.open(write_pyramid(tmp_path / "long.tif", np.tile(tissue(190), (1, 65, 1))))
    panel.segmenting.scope.setCurrentText("Whole slide")
    click(qtbot, panel.segmenting.segment_button)
    qtbot.waitUntil(lambda: document.nuclei.count > 0, timeout=PATIENCE)
    qtbot.waitUntil(lambda: "left" in panel.segmenting.progress.label.text(), timeout=PATIENCE)
    with qtbot.waitSignal(panel.segmenting.ended):
        if how == "cancel":
            click(qtbot, panel.segmenting.progress.cancel_button)
        else:
            os.kill(panel.controller.process.pid, signal.SIGTERM)
    assert {"cancel": "Cancelled", "kill": "stopped unexpectedly"}[how] in panel.message.text()
    qtbot.wait(1500)
    assert (6, 0) in document.nuclei.store.tiles()
    assert len(document.nuclei.store.tiles()) < 13
    segment(qtbot, panel, "Whole slide")
    assert len(document.nuclei.store.tiles()) == 13
    assert document.nuclei.count == len(Segmentation(document.nuclei.store))


def test_drawn_regions_and_two_slides_keep_to_themselves(qtbot, panel, case, tmp_path):
    other = panel.controller.open(write_pyramid(tmp_path / "other.tif", tissue(100)))
    document = panel.controller.open(case)
    click(qtbot, panel.segmenting.draw_button)
    click(qtbot, panel.segmenting.segment_button)
    assert "No region is drawn" in panel.message.text()
    drag(qtbot, panel, circle(200, 100, 50))
    assert [region.name for region in document.store.corrections().regions()] == ["Region 1"]
    segment(qtbot, panel, "Drawn regions")
    x, y = shapely.get_coordinates(shapely.centroid(Segmentation(document.nuclei.store).polygons())).T
    assert 35 < np.hypot(x - 200, y - 100).max() <= 51
    assert (other.nuclei.count, other.image.visible) == (0, False)


def test_erased_tissue_loses_its_nuclei_and_each_quality_keeps_its_own(qtbot, panel, case):
    document, quality = panel.controller.open(case), panel.segmenting.quality
    segment(qtbot, panel)
    everywhere = Segmentation(document.nuclei.store).table()["x"].to_numpy()
    mask = find_tissue(document.store).mask.copy()
    mask[:, : mask.shape[1] // 2] = False
    save_correction(document.store, mask)
    border = find_tissue(document.store).region.bounds[0]
    segment(qtbot, panel, "Whole slide")
    balanced = document.nuclei.count
    assert 0 < balanced == (everywhere >= border).sum() < len(everywhere)

    qtbot.keyClick(quality, Qt.Key.Key_Up)
    segment(qtbot, panel, "Current view")
    assert (document.nuclei.store.manifest.quality, document.nuclei.count > balanced) == ("fast", True)
    qtbot.keyClick(quality, Qt.Key.Key_Down)
    qtbot.waitUntil(lambda: document.nuclei.count == balanced)


def test_the_panel_asks_for_an_unknown_resolution_and_remembers_it(qtbot, viewer, panel, tmp_path):
    path = write_pyramid(tmp_path / "a.tif", tissue(), mpp=None)
    document = panel.controller.open(path)
    assert not panel.segmenting.segment_button.isEnabled()
    assert "does not record its resolution" in panel.slides.details.text()
    for typed, mpp in (("40x", None), ("0", None), ("0,4", 0.4)):
        qtbot.keyClicks(panel.slides.mpp_edit, typed)
        qtbot.keyClick(panel.slides.mpp_edit, Qt.Key.Key_Return)
        assert document.slide.mpp == mpp
    assert tuple(document.image.scale) == (0.4, 0.4)
    segment(qtbot, panel)
    viewer.layers.clear()
    qtbot.waitUntil(lambda: panel.controller.current is None)
    assert panel.controller.open(path).slide.mpp == 0.4


def test_a_bad_file_is_one_line_of_plain_text(viewer, panel, tmp_path):
    (tmp_path / "<b>a.svs").write_text("text")
    assert panel.controller.open(tmp_path / "<b>a.svs") is None
    assert panel.message.text().startswith("<b>a.svs is not an image")
    assert panel.message.textFormat() == Qt.TextFormat.PlainText
    assert len(viewer.layers) == 0


def test_closing_the_dock_stops_the_model_and_leaves_the_viewer_usable(qtbot, viewer, case, monkeypatch):
    monkeypatch.setattr(Controller, "warm_up", WARM_UP)
    _, panel = viewer.window.add_plugin_dock_widget("napari-pluto", "Slide analysis")
    panel.controller.open(case)
    assert panel.controller.process.pid
    viewer.window.remove_dock_widget(panel)
    assert panel.controller.process.pid == 0
    assert [layer.name for layer in viewer.layers] == ["case"]
    qtbot.keyClick(viewer.window._qt_viewer.canvas.native, Qt.Key.Key_H)
    _, again = viewer.window.add_plugin_dock_widget("napari-pluto", "Slide analysis")
    qtbot.waitUntil(lambda: again.controller.current is not None)
    assert len(viewer.layers) == 2
    again.close()


@pytest.mark.parametrize("ending", ["exit", "viewer.close()", "close the window", "quit"])
def test_python_exits_cleanly_and_the_last_changes_are_saved(case, tmp_path, ending):
    (project := open_project(tmp_path / "study")).add(case)
    script = Path(__file__).parents[1] / "support" / "abrupt_scorer.py"
    command = [sys.executable, script, project.folder, case, ending]
    run = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (run.returncode, "Traceback" in run.stderr) == (0, False), run.stderr
    (store,) = project.stores()
    assert (store.score_settings().marker, store.entry.mpp) == ("Ki-67", 0.3)
    assert (find_tissue(store).is_corrected, find_tissue(store).mask[2, 2]) == (True, False)


def test_the_panel_works_on_if_the_window_is_not_closed_after_all(qtbot, viewer, panel, case, monkeypatch):
    panel.controller.open(case)
    with monkeypatch.context() as patch:
        patch.setattr(type(main_window(viewer)), "closeEvent", lambda _, event: event.ignore())
        assert not main_window(viewer).close()
    assert panel.controller.current is not None
