"""Drawing and editing regions in the Score tab."""

import json

import numpy as np
import pytest
import shapely
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QInputDialog

from gestures import circle, click, drag, press, rectangle
from napari_pluto.colours import GREY_COLOUR
from napari_pluto.plugin.canvas.places import screen_px
from napari_pluto.storage.corrections.corrections import NamedRegion

from .scored import WHOLE, colour_at, results_table, scored, settle


def test_regions_are_drawn_holed_renamed_and_deleted(qtbot, panel, monkeypatch):
    tab, document = panel.scoring, scored(qtbot, panel, regions=())
    assert results_table(panel)[0][0] == "Whole tissue"
    click(qtbot, tab.regions.buttons["draw"])
    press(panel, "Esc")
    assert not tab.regions.buttons["draw"].isChecked()
    strokes = (
        (tab.regions.buttons["draw"], rectangle(20, 20, 220, 420)),
        (tab.regions.buttons["cut"], circle(200, 200, 15)),
    )
    for button, trail in strokes:
        click(qtbot, button)
        drag(qtbot, panel, trail)
        settle(qtbot, panel)
    assert [line[:2] for line in results_table(panel)] == [["Region 1", "49"], ["Hole 1", ""]]
    assert {colour_at(document, 200, 200), colour_at(document, 400, 40)} == {GREY_COLOUR}

    monkeypatch.setattr(QInputDialog, "getItem", lambda *_, **__: ("<b>Front</b>", True))
    tab.regions.menu.rename_action.trigger()
    settle(qtbot, panel)
    assert "in <b>Front</b>" in tab.caption.text()
    assert tab.caption.textFormat() == Qt.TextFormat.PlainText
    tab.results_table.selectRow(1)
    settle(qtbot, panel)
    qtbot.keyClick(tab.results_table, Qt.Key.Key_Delete)
    settle(qtbot, panel)
    assert [line[:2] for line in results_table(panel)] == [["<b>Front</b>", "50"]]
    click(qtbot, tab.regions.undo_button)
    settle(qtbot, panel)
    assert results_table(panel)[0][1] == "49"


def test_regions_are_reshaped_brushed_and_combined(qtbot, panel, monkeypatch):
    left, right = (
        NamedRegion(shapely.box(20, 20, 220, 420), "Left"),
        NamedRegion(shapely.box(300, 20, 420, 420), "Right"),
    )
    tools, document = panel.scoring.regions, scored(qtbot, panel, regions=(left, right))

    def areas():
        settle(qtbot, panel)
        return {each.name: round(each.geometry.area) for each in document.store.corrections().regions()}

    def gesture(*points, modifiers=Qt.KeyboardModifier.NoModifier):
        drag(qtbot, panel, points, modifiers)
        return areas()

    click(qtbot, tools.buttons["edit"])
    gesture((100, 200))
    assert panel.scoring.results_table.chosen.region.name == "Left"
    assert gesture((220, 20), (260, 20))["Left"] == 80_000 + 8000
    assert gesture((20, 220), (60, 220))["Left"] == 80_000
    assert gesture((60, 220), modifiers=Qt.KeyboardModifier.ShiftModifier)["Left"] == 88_000
    for _ in range(3):
        press(panel, "Ctrl+Z")
        settle(qtbot, panel)
    assert areas() == {"Left": 80_000, "Right": 48_000}

    click(qtbot, tools.buttons["brush"])
    press(panel, "]")
    width = tools.pointer.brush_px * screen_px(document)
    assert gesture((320, 100), (260, 100))["Right"] == pytest.approx(48_000 + 40 * width + np.pi * width**2 / 8, abs=9)
    assert gesture((260, 300))["Region 1"] == pytest.approx(np.pi * width**2 / 4, rel=0.02)
    click(qtbot, tools.buttons["erase"])
    assert "Region 1" not in gesture((260, 290), (260, 310), (255, 300), (265, 300))
    assert gesture((10, 200), (240, 200))["Left"] == pytest.approx(80_000 - 200 * width, abs=3)

    monkeypatch.setattr(QInputDialog, "getDouble", lambda *_: (5.0, True))
    monkeypatch.setattr(QInputDialog, "getItem", lambda *_, **__: ("Right", True))
    before = areas()
    tools.menu.subtract_action.trigger()
    assert (areas(), "does not overlap 'Left'" in panel.message.text()) == (before, True)
    tools.menu.merge_action.trigger()
    assert areas() == {"Left": pytest.approx(sum(before.values()), abs=1)}
    tools.menu.expand_action.trigger()
    settle(qtbot, panel)
    assert tools.editor.chosen.geometry.bounds == document.drawn_region().bounds == (10, 10, 430, 430)


def test_regions_come_from_a_file_once_and_a_bad_file_is_named(qtbot, panel, tmp_path):
    scored(qtbot, panel, regions=())
    shapes = {"Tumour": WHOLE.geometry, "Necrosis": shapely.box(20, 20, 420, 60), "Far": shapely.box(900, 0, 999, 99)}
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"classification": name}}
        for name, shape in shapes.items()
    ]
    (tmp_path / "a.geojson").write_text(json.dumps(features))
    (tmp_path / "b.geojson").write_text("[]")
    for name, said in (("a", "Took 2 of"), ("a", "Took 0 of"), ("b", "b.geojson holds no polygons")):
        panel.scoring.regions.menu.take_file(tmp_path / f"{name}.geojson")
        settle(qtbot, panel)
        assert said in panel.message.text()
        assert [line[:2] for line in results_table(panel)] == [["Tumour", "90"], ["Necrosis", ""]]
