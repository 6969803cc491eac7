import json
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import shapely
from napari._app_model import get_app_model
from napari.utils.shortcuts import default_shortcuts
from qtpy.QtCore import QPointF, Qt
from qtpy.QtGui import QAction, QColor, QKeySequence
from qtpy.QtWidgets import QColorDialog, QInputDialog, QMessageBox

from gestures import circle, click, click_slide, drag, press, rectangle
from made import write_pyramid
from made.results import made_store
from napari_pluto import Segmentation, open_corrections, open_project, open_slide
from napari_pluto.plugin.canvas.places import canvas_place, set_magnification, slide_point
from napari_pluto.plugin.compat.window import canvas_widget
from napari_pluto.storage.objects.objects import measure
from napari_pluto.storage.objects.store import StoredTile, store_in

CENTRES = [(60, 60), (120, 60), (142, 60), (60, 140), (200, 140), (290, 140)]
_shades = count(250, -1)


@pytest.fixture
def panel(shared_panel, qtbot):
    shared_panel.show_tab("Correct")
    qtbot.waitUntil(shared_panel.correcting.isVisible)
    yield shared_panel
    shared_panel.controller.viewer.layers.clear()
    qtbot.waitUntil(lambda: shared_panel.controller.current is None)


def write_slide(folder, mpp=0.25):
    return write_pyramid(folder / "a.tif", np.full((240, 400, 3), next(_shades), np.uint8), mpp, factors=())


def store_discs(project, path, centres=CENTRES, covered=None, **settings):
    slide = project.store(open_slide(path))
    manifest = made_store(slide.folder, slide.width, slide.height, slide.mpp, slide.identity).manifest
    store = store_in(slide.folder, manifest.model_copy(update=settings))
    discs = shapely.transform(shapely.buffer(shapely.points(centres), 10.3), lambda points: points.round(2))
    store.write((0, 0), StoredTile(measure(discs, settings.get("head_name", "nucleus"), slide.mpp, 1), covered))
    return store


def open_it(qtbot, panel, path):
    document = panel.controller.open(path)
    qtbot.waitUntil(lambda: not document.is_loading)
    return document


@pytest.fixture
def document(qtbot, panel, tmp_path):
    store_discs(panel.controller.project, path := write_slide(tmp_path))
    return open_it(qtbot, panel, path)


def stored(document):
    """Read afresh from the disk: the class of each outline."""
    results = document.chosen
    objects = Segmentation(results.store, None, document.store.corrections(results.kind.name))
    return dict(zip(objects.polygons(), objects.table()["class"].to_pylist(), strict=True))


def at(document, *point):
    return next((each for each in stored(document) if each.intersects(shapely.Point(point))), None)


def colours_near(document, *point):
    """Those on the screen, with whatever is painted over the canvas."""
    picture, place = canvas_widget(document.viewer).grab().toImage(), canvas_place(document, point).toPoint()
    return {picture.pixelColor(place.x() + x, place.y()).getRgb()[:3] for x in range(-6, 7)}


def answer(monkeypatch, text):
    for question in ("getText", "getItem"):
        monkeypatch.setattr(QInputDialog, question, lambda *_, **__: (text, True))


def test_clicks_delete_and_reclassify_and_show_at_once(qtbot, panel, document, monkeypatch):
    tab, before = panel.correcting, stored(document)
    assert (0, 255, 80) in colours_near(document, 70, 60)
    press(panel, "Shift+D")
    assert tab.buttons["delete"].isChecked()
    click_slide(qtbot, panel, (60, 60))
    assert (at(document, 60, 60), document.nuclei.count) == (None, 5)
    assert (0, 255, 80) not in colours_near(document, 70, 60)
    click_slide(qtbot, panel, (60, 60))
    assert panel.message.text() == "There is no nucleus there."
    drag(qtbot, panel, [(200, 140), (205, 140), (215, 140)], pause_ms=25)  # This pans.
    assert document.nuclei.count == 5
    drag(qtbot, panel, rectangle(100, 40, 160, 80), Qt.KeyboardModifier.ShiftModifier)
    assert document.nuclei.count == 3
    for keys, left in (("Ctrl+Z", 5), ("Ctrl+Z", 6), ("Ctrl+Shift+Z", 5), ("Ctrl+Z", 6)):
        press(panel, keys)
        assert document.nuclei.count == left
    assert stored(document) == before
    assert not tab.undo_button.isEnabled()

    answer(monkeypatch, "<b>tumour")
    click(qtbot, tab.classes.add_button)
    click_slide(qtbot, panel, (60, 140))
    monkeypatch.setattr(QColorDialog, "getColor", lambda *_: QColor(255, 0, 200))
    tab.classes.colour_action.trigger()
    assert stored(document) == before | {at(document, 60, 140): "<b>tumour"}
    assert (255, 0, 200) in colours_near(document, 70, 140)
    assert (0, 255, 80) in colours_near(document, 70, 60)
    assert "<b>" not in tab.buttons["class"].toolTip()

    press(panel, "Ctrl+1")
    answer(monkeypatch, "other")
    tab.classes.rename_action.trigger()
    assert sorted(stored(document).values()) == ["<b>tumour", *["other"] * 5]
    press(panel, "Ctrl+2")
    tab.classes.remove_action.trigger()
    assert set(stored(document).values()) == set(document.nuclei.colours()) == {"other"}
    press(panel, "Esc")
    click_slide(qtbot, panel, (60, 140))
    assert not any(button.isChecked() for button in tab.buttons.values())


@pytest.mark.parametrize(("kind", "mpp"), [("nuclei", 0.5), ("glands", 1.0)])
def test_shapes_are_added_split_and_merged_and_no_model_overwrites_them(qtbot, panel, tmp_path, kind, mpp):
    store_discs(panel.controller.project, path := write_slide(tmp_path, mpp), kind=kind)
    document, tools = open_it(qtbot, panel, path), panel.correcting.buttons
    before = stored(document)
    assert panel.correcting.kinds.currentData() == kind
    click(qtbot, tools["add"])
    drag(qtbot, panel, circle(300, 60, 15))
    assert at(document, 300, 60).symmetric_difference(shapely.Point(300, 60).buffer(15)).area < 45
    drag(qtbot, panel, circle(292, 140, 16))  # Around one that is there, this redraws it.
    assert (document.chosen.count, at(document, 290, 140).area) == (7, pytest.approx(np.pi * 16**2, rel=0.04))

    click(qtbot, tools["split"])
    drag(qtbot, panel, [(200, 120), (200, 138)])
    assert "Nothing was split" in panel.message.text()
    drag(qtbot, panel, [(200, 120), (200, 160)])
    halves = at(document, 195, 140), at(document, 205, 140)
    assert [each.area for each in halves] == [pytest.approx(np.pi * 10.3**2 / 2, rel=0.1)] * 2
    assert halves[0].intersection(halves[1]).area < 1

    click(qtbot, tools["merge"])
    drag(qtbot, panel, [(60, 60), (60, 140)])
    assert "too far apart" in panel.message.text()
    drag(qtbot, panel, [(120, 60), (142, 60)])
    assert at(document, 120, 60) == at(document, 142, 60)
    corrected = stored(document)
    assert (len(corrected), len(corrected.keys() & before.keys())) == (7, 2)
    assert panel.results.count_label.text() == f"7 {kind}"
    canvas = canvas_widget(document.viewer)
    patched = canvas.grabFramebuffer()
    document.chosen.outlines.refresh()
    assert canvas.grabFramebuffer() == patched

    document.show_store(store_discs(document.store.project, path, np.add(CENTRES, 1), kind=kind, head_sha256="1"))
    qtbot.waitUntil(lambda: not document.is_loading)
    assert stored(document).keys() & corrected.keys() == corrected.keys() - before.keys()
    assert document.chosen.count == 7


def test_a_checked_out_view_is_painted_and_then_kept_or_discarded(qtbot, panel, document):
    tab, viewer, before = panel.correcting, document.viewer, stored(document)
    viewer.scene.camera.zoom = viewer.canvas.size[1] / (230 * 0.25)
    viewer.scene.camera.center = (0, 100 * 0.25, 175 * 0.25)
    on_edge = at(document, 60, 60), at(document, 290, 140)

    def paint(*points):
        drag(qtbot, panel, points, pause_ms=25)
        panel.controller.flush()

    press(panel, "Shift+B")
    layer = viewer.layers.selection.active
    assert (layer.mode, len(np.unique(layer.data))) == ("paint", 7)
    paint((120, 60), (120, 80), (140, 80), (142, 62))
    assert at(document, 120, 60) == at(document, 135, 80)
    assert at(document, 142, 60) in before
    layer.paint_polygon([(30, 180), (30, 200), (50, 200)], layer.selected_label)  # As napari's own tool does.
    panel.controller.flush()
    assert (document.nuclei.count, tab.editor.edits_since_checkout) == (7, 2)
    click(qtbot, tab.discard_button)
    assert (stored(document), document.nuclei.count, layer in viewer.layers) == (before, 6, False)
    assert viewer.layers.selection.active is document.nuclei.outlines

    click(qtbot, tab.buttons["brush"])
    press(panel, "E")  # napari's own key.
    assert tab.buttons["erase"].isChecked()
    paint((280, 130), (280, 150))
    rubbed = at(document, 290, 140)
    assert rubbed.bounds[0] > 283
    assert rubbed.bounds[2] == pytest.approx(on_edge[1].bounds[2], abs=0.6)
    assert rubbed.bounds[2] > tab.editor.paint.checkout.box.right + 5
    assert at(document, 60, 60) == on_edge[0]
    paint((200, 120), (200, 160))
    press(panel, "Ctrl+Z")
    assert (document.nuclei.count, len(np.unique(tab.editor.paint.layer.data))) == (6, 7)
    press(panel, "Ctrl+Return")
    assert (tab.editor.paint, at(document, 290, 140)) == (None, rubbed)

    click(qtbot, tab.buttons["brush"])
    drag(qtbot, panel, [(240, 40)])
    viewer.layers.remove(document.image)
    qtbot.waitUntil(lambda: not viewer.layers)
    assert open_it(qtbot, panel, document.slide.path).nuclei.count == 7


def test_regions_are_marked_shown_and_unmarked(qtbot, panel, tmp_path, monkeypatch):
    store_discs(panel.controller.project, path := write_slide(tmp_path), covered=shapely.box(0, 0, 320, 240))
    document, tab, questions = open_it(qtbot, panel, path), panel.correcting, []
    corrections, before = document.nuclei.corrections, stored(document)
    monkeypatch.setattr(QMessageBox, "question", lambda *words: questions.append(words[2]))
    click(qtbot, tab.review_view_button)
    assert (questions[0][:38], len(corrections.reviewed())) == ("20% of this area has not been segmente", 0)

    press(panel, "Shift+R")
    drag(qtbot, panel, rectangle(20, 30, 240, 200))
    assert tab.review_label.text() == "Reviewed: 0.00234 mm² in 1 area."
    assert (255, 255, 255) in colours_near(document, 240, 100)
    press(panel, "Shift+U")
    drag(qtbot, panel, rectangle(100, 100, 160, 180))
    assert (255, 160, 0) in colours_near(document, 160, 150)
    document.show_store(store_discs(document.store.project, path, [(100, 170)], head_sha256="1"))
    assert stored(document).keys() == before.keys() - {each for each in before if each.centroid.x > 240}

    press(panel, "Shift+X")
    click_slide(qtbot, panel, (120, 120))
    drag(qtbot, panel, rectangle(130, 10, 260, 220))
    assert len(corrections.unsure()) == 0
    assert shapely.area(corrections.reviewed()).round().tolist() == [110 * 170]
    click_slide(qtbot, panel, (60, 60))
    assert (len(corrections.reviewed()), tab.marks.isVisible(), len(questions)) == (0, False, 1)


def test_a_reviewed_view_leaves_out_what_the_map_hides(qtbot, panel, document):
    set_magnification(document, 160)
    under_map = slide_point(document, QPointF(panel.navigation.map.geometry().center()))
    click(qtbot, panel.correcting.review_view_button)
    (reviewed,), view = document.nuclei.corrections.reviewed(), shapely.box(*document.view())
    assert 0.8 < reviewed.intersection(view).area / view.area == pytest.approx(reviewed.area / view.area, abs=1e-3)
    assert shapely.contains_xy([view, reviewed], *under_map).tolist() == [True, False]


def test_a_slide_without_results_or_a_resolution_is_annotated_from_scratch(qtbot, panel, tmp_path):
    tab, path = panel.correcting, write_slide(tmp_path, mpp=None)
    assert tab.buttons["add"].toolTip() == "Open a slide first."
    document = panel.controller.open(path)
    press(panel, "Shift+N")
    assert (tab.editor.tool, tab.buttons["add"].toolTip()) == (None, "Type the slide's microns per pixel first.")
    for field, text in ((panel.slides.mpp_edit, "0.4"), (tab.label_edit, "Benign"), (tab.patient_edit, "P 7")):
        qtbot.keyClicks(field, text)
        qtbot.keyClick(field, Qt.Key.Key_Return)
    for kind, radius in (("Nuclei", 10), ("Glands", 60)):
        tab.kinds.setCurrentText(kind)
        press(panel, "Shift+N")
        drag(qtbot, panel, circle(200, 120, radius))
        assert list(stored(document).values()) == [document.chosen.kind.singular]
    document.viewer.layers.clear()
    qtbot.waitUntil(lambda: panel.controller.current is None)

    document = open_it(qtbot, panel, path)
    assert (document.slide.mpp, [each.count for each in document.results.values()]) == (0.4, [1, 1])
    assert (tab.label_edit.text(), tab.patient_edit.text()) == ("Benign", "P 7")
    corrections = open_corrections(document.slide, "nuclei", out=document.store.project.folder)
    corrections.add([shapely.box(5, 5, 20, 20)], ["from a script"])
    qtbot.waitUntil(lambda: document.nuclei.count == 2 and tab.classes.list.topLevelItemCount() == 2, timeout=30_000)


def test_an_edit_that_cannot_be_saved_or_seen_says_so(qtbot, panel, document):
    press(panel, "Shift+D")
    camera, zoom = document.viewer.scene.camera, document.viewer.scene.camera.zoom
    camera.zoom = 0.3
    click_slide(qtbot, panel, (60, 60))
    assert panel.message.text() == "Zoom in until you can see each nucleus."
    camera.zoom = zoom
    document.nuclei.corrections.path.mkdir()
    click_slide(qtbot, panel, (60, 60))
    assert ("Check the disk" in panel.message.text(), document.nuclei.count) == (True, 6)


def test_the_keys_are_free_in_napari(panel, document):
    viewer = document.viewer
    taken = [str(keys) for bound in default_shortcuts.values() for keys in bound]
    taken += [str(rule.keybinding) for rule in get_app_model().keybindings]
    taken = {QKeySequence(keys.replace("Enter", "Return")).toString() for keys in taken}
    taken |= {action.shortcut().toString() for action in viewer.window._qt_window.findChildren(QAction)}
    assert {"Shift+V", "Ctrl+O"} < taken
    assert panel.correcting.keys.bound.keys() & taken == {"Esc"}  # It acts only while a tool of ours is in hand.
    panel.show_tab("Train")
    press(panel, "Shift+D")
    assert panel.correcting.editor.tool is None


def test_a_killed_viewer_loses_no_edit_that_it_showed(tmp_path):
    path, root = write_slide(tmp_path), tmp_path / "results"
    store = store_discs(project := open_project(root), path, np.mgrid[20:400:24, 20:240:24].reshape(2, -1).T)
    corrections = project.store(open_slide(path)).corrections()
    command = [sys.executable, Path(__file__).parents[3] / "support" / "busy_corrector.py", path, root]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as viewer:
        shown = [viewer.stdout.readline() for _ in range(8)]
        journal = corrections.path.with_suffix(".sqlite-journal")
        while not journal.exists() and viewer.poll() is None:  # In the middle of writing one.
            pass
        viewer.kill()
        shown = [json.loads(line) for line in [*shown, *viewer.stdout]]
    left = Segmentation(store, None, corrections).polygons()
    assert not any(shapely.intersects_xy(left, *point).any() for point in shown)
    assert len(Segmentation(store).uncorrected()) - len(left) in (len(shown), len(shown) + 1)
    assert open_corrections(open_slide(path), "nuclei", out=root).undo().name == "Delete"
