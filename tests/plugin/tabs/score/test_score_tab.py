import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QInputDialog

from gestures import circle, click, click_slide, drag, press, rectangle
from made_cells import cells_slide, scattered_nuclei
from made_stains import WHITE, ihc_slide
from napari_pluto.analysis.score.measure import measure_nuclei
from napari_pluto.colours import GRADE_COLOURS, GREEN, GREY_COLOUR, class_colour
from napari_pluto.plugin.canvas.heatmap import Heatmap
from napari_pluto.plugin.canvas.places import screen_px
from napari_pluto.plugin.layers import palette
from napari_pluto.plugin.layers.colouring import Colouring
from napari_pluto.plugin.layers.overlay import Overlay
from napari_pluto.plugin.tabs.score.maps import CELLS, PERCENT, map_cells
from napari_pluto.project.project import Project
from napari_pluto.runner.messages import Reply
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.embeddings.tiles import Tiles
from napari_pluto.storage.nuclei.score_settings import ScoreSettings, write_settings
from napari_pluto.storage.nuclei.stains import Stains
from napari_pluto.storage.nuclei.table import CellTypePredictions, NucleusLoader
from napari_pluto.storage.objects.store import stores_of

PATIENCE = 60_000
WHOLE = NamedRegion(shapely.box(20, 20, 420, 420), "Biopsy")
"""0.04 mm², with 100 nuclei. Their columns' DAB is 0, 0.1, 0.3, 0.5 and 0.8, twice over."""


@pytest.fixture
def panel(shared_panel, qtbot, tmp_path, monkeypatch):
    """No model runs. What is asked of it is in `requests`, and the types are in `typed`."""
    panel, process = shared_panel, shared_panel.controller.process
    panel.folder, panel.requests, panel.typed = tmp_path, [], {}
    monkeypatch.setattr(panel.controller.opener, "out", tmp_path)

    def record(request):
        if request["analysis"]:
            panel.requests.append(request)

    monkeypatch.setattr(process, "_ensure_started", lambda: None)
    monkeypatch.setattr(process._process, "write", lambda line: record(json.loads(line)))
    monkeypatch.setattr(panel.scoring.types, "types", lambda document, _: panel.typed.get(document.slide.path.name))
    panel.show_tab("Score")
    panel.scoring.display.switch_to("Positivity")
    yield panel
    panel.controller.viewer.layers.clear()
    qtbot.waitUntil(lambda: panel.controller.current is None, timeout=PATIENCE)


def settle(qtbot, panel):
    tab, hotspots = panel.scoring, panel.scoring.display.hotspots
    works = hotspots.mapping, hotspots.searching, tab.picking.table.sorting, tab.saving.work, tab.regions.editor.work
    qtbot.wait(5)
    qtbot.waitUntil(lambda: tab.is_settled and not any(work.is_running for work in works), timeout=PATIENCE)


def scored(qtbot, panel, name="a.png", regions=(WHOLE,), is_typed=False, **picture):
    """If it is typed, the three left columns are tumour, and the rest stromal."""
    slide, objects = ihc_slide(panel.folder / name, panel.folder, **picture)
    store = Project.open(panel.folder).store(slide)
    measure_nuclei(store, objects)
    write_settings(store.folder, ScoreSettings(has_dab=True, stains=Stains(white=WHITE)))
    store.corrections().change_regions(regions)
    if is_typed:
        table = NucleusLoader(objects).load()
        names = "tumour", "stromal"
        panel.typed[name] = CellTypePredictions(
            table.key, (table.x > 140).astype(int), names, is_from_h_and_e=True, tumour="tumour"
        )
    document = panel.controller.open(slide.path, 0.5)
    settle(qtbot, panel)
    return document


def results_table(panel):
    return [line.texts() for line in panel.scoring.results_table.lines]


def colour_at(document, x, y):
    """As the layer has it now. None where there is no nucleus."""
    label = document.nuclei.outlines.get_value(document.image.data_to_world((y, x)), world=True)
    label = label[1] if isinstance(label, tuple) else label
    return tuple(np.rint(255 * document.nuclei.outlines.get_color(label)[:3]).astype(int)) if label else None


def report(panel, kind, **fields):
    panel.controller.process.replied.emit(Reply(job=panel.requests[-1]["job"], kind=kind, **fields))


def test_a_dragged_threshold_recolours_and_recounts_without_a_model_and_is_kept(qtbot, panel):
    tab, document = panel.scoring, scored(qtbot, panel)
    assert results_table(panel) == [["Biopsy", "100", "60.0", "120", "2,500"]]
    assert tab.headline.text() == "Positive 60.0%"
    assert [colour_at(document, x, 40) for x in (80, 120, 160, 200)] == list(GRADE_COLOURS)

    histogram = tab.display.positivity.histogram
    qtbot.mousePress(
        histogram, Qt.MouseButton.LeftButton, pos=QPoint(round(histogram.place_of(histogram.thresholds[0])), 20)
    )
    histogram.dragged.emit(0, 0.551)
    qtbot.mouseRelease(histogram, Qt.MouseButton.LeftButton)
    qtbot.waitUntil(lambda: tab.headline.text() == "Positive 20.0%", timeout=PATIENCE)
    assert [box.value() for box in tab.display.positivity.boxes] == [0.55, 0.55, 0.6]
    assert colour_at(document, 160, 40) == GRADE_COLOURS[0]
    assert not panel.requests

    panel.show_tab("Segment")
    qtbot.waitUntil(lambda: colour_at(document, 160, 40) == GREEN, timeout=PATIENCE)
    path = document.slide.path
    panel.controller.viewer.layers.clear()
    qtbot.waitUntil(lambda: panel.controller.current is None, timeout=PATIENCE)
    panel.controller.open(path)
    panel.show_tab("Score")
    settle(qtbot, panel)
    assert results_table(panel) == [["Biopsy", "100", "20.0", "60", "2,500"]]
    tab.display.positivity.stains.reset_button.click()
    settle(qtbot, panel)
    assert tab.headline.text() == "Positive 60.0%"


def test_only_tumour_cells_have_a_ki67_index_and_a_type_can_be_hidden(qtbot, panel):
    tab, document = panel.scoring, scored(qtbot, panel, is_typed=True)
    assert [line[:3] for line in results_table(panel)[1:]] == [["tumour", "30", "33.3"], ["stromal", "70", "71.4"]]
    assert tab.headline.text() == "Positive 60.0%"
    assert "learned on H&E" in tab.notes.text()
    assert not panel.scroller.verticalScrollBar().maximum()
    assert panel.scroller.widget().minimumSizeHint().width() <= panel.scroller.viewport().width()
    panel.typed["a.png"] = replace(panel.typed["a.png"], is_from_h_and_e=False)
    tab.types.retyped.emit(document)
    settle(qtbot, panel)
    assert tab.headline.text() == "Positive 33.3%"
    qtbot.keyClicks(tab.display.positivity.staining.marker, "ki67\r")
    settle(qtbot, panel)
    assert tab.headline.text() == "Ki-67 index 33.3%"
    assert tab.notes.text().endswith("rests on under 100 tumour cells.")
    tab.results_table.selectRow(2)
    click(qtbot, tab.display.buttons["Types"])
    settle(qtbot, panel)
    assert tab.headline.text() == "Positive 71.4%"
    colours = tab.types.colours(document)
    assert [colour_at(document, x, 40) for x in (40, 400)] == [colours["tumour"], colours["stromal"]]
    tab.types.legend.switched.emit("stromal", False)
    qtbot.waitUntil(lambda: colour_at(document, 400, 40) is None, timeout=PATIENCE)
    assert results_table(panel)[0][1] == "100"


def test_stains_are_typed_or_refused_and_h_and_e_has_no_positivity(qtbot, panel):
    tab, stains = panel.scoring, panel.scoring.display.positivity.stains
    scored(qtbot, panel)

    def h_score_with(field, text):
        stains.edits[field].setText(text)
        stains.edits[field].setModified(True)
        stains.edits[field].editingFinished.emit()
        settle(qtbot, panel)
        return int(results_table(panel)[0][3])

    for text, complaint in (("brown", "three numbers"), ("0,65 0,7 0,29", "too alike")):
        assert h_score_with("dab", text) == 120
        assert complaint in panel.message.text()
    assert h_score_with("white", "122, 119, 113") < 120
    stains.kind.activated.emit(2)
    settle(qtbot, panel)
    assert tab.headline.text() == "100 cells"
    assert tab.results_table.isColumnHidden(2)
    assert not tab.display.positivity.histogram.isVisible()


def test_the_correct_tab_shows_the_types_and_no_heatmap(qtbot, panel):
    document, tab = scored(qtbot, panel, is_typed=True), panel.correcting
    heatmap, tumour, stromal = Heatmap(document, "Classes"), class_colour("tumour"), class_colour("stromal")
    heatmap.show_classes(Tiles(np.zeros((1, 2)), 400, 400), np.zeros(1, int), [tumour])
    panel.show_tab("Correct")
    qtbot.waitUntil(lambda: [colour_at(document, x, 40) for x in (80, 200)] == [tumour, stromal], timeout=PATIENCE)
    assert [entry[0] for entry in tab.classes.list.entries] == ["nucleus", "tumour", "stromal"]
    assert not heatmap.is_shown
    heatmap.set_shown(True)  # As a job does when it ends.
    assert not heatmap.is_shown
    tab.classes.pick(1)
    click_slide(qtbot, panel, (200, 40))
    qtbot.waitUntil(lambda: colour_at(document, 200, 40) == tumour, timeout=PATIENCE)
    panel.show_tab("Segment")
    assert (heatmap.is_shown, document.nuclei.type_colours) == (True, {})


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


def test_figures_follow_corrections_and_a_new_nucleus_is_sent_to_be_typed(qtbot, panel):
    document = scored(qtbot, panel, is_typed=True)
    corrections, shown = document.nuclei.corrections, document.nuclei.shown
    corrections.delete(shown.touching(shapely.box(190, 0, 210, 440)))
    document.show_corrections()
    settle(qtbot, panel)
    assert results_table(panel)[0][1:3] == ["90", "55.6"]
    assert not panel.requests
    corrections.add([shapely.Point(200, 40).buffer(7)])
    document.show_corrections()
    qtbot.waitUntil(lambda: bool(panel.requests), timeout=PATIENCE)
    assert results_table(panel)[0][1:3] == ["91", "56.0"]
    assert shapely.from_wkb(panel.requests[0]["options"]["existing"]["region"]["wkb"]).contains(shapely.Point(200, 40))
    report(panel, "failed", text="No memory.")
    settle(qtbot, panel)
    assert (len(panel.requests), panel.message.text()) == (1, "No memory.")


def test_two_slides_keep_their_own_figures_settings_and_jobs(qtbot, panel):
    tab, first = panel.scoring, scored(qtbot, panel)
    tab.display.positivity.boxes[0].setValue(0.05)
    qtbot.waitUntil(lambda: tab.headline.text() == "Positive 80.0%", timeout=PATIENCE)
    click(qtbot, tab.score_button)
    qtbot.waitUntil(lambda: bool(panel.requests), timeout=PATIENCE)
    second = panel.controller.open(ihc_slide(first.slide.path.with_name("c.png"), panel.folder, rows=2)[0].path, 0.5)
    assert panel.requests[-1]["slide"] == first.store.path.as_uri() != second.store.path.as_uri()
    qtbot.waitUntil(lambda: not results_table(panel), timeout=PATIENCE)
    assert "running job" in tab.score_button.toolTip()
    click(qtbot, tab.progress.cancel_button)
    assert "Cancelled" in panel.message.text()

    scored(qtbot, panel, "b.png", dabs=(0.1, 0.3))
    assert (tab.headline.text(), tab.display.positivity.boxes[0].value()) == ("Positive 50.0%", 0.2)
    panel.slides.chooser.activated.emit(0)
    settle(qtbot, panel)
    assert (tab.headline.text(), tab.display.positivity.boxes[0].value()) == ("Positive 80.0%", 0.05)


def test_the_table_of_cells_sorts_and_is_linked_to_the_view(qtbot, panel):
    tab, document = panel.scoring, scored(qtbot, panel, dabs=np.arange(100) / 100)
    click(qtbot, tab.cells_button)
    table, model = tab.picking.table, tab.picking.table.model()
    titles = [model.headerData(column, Qt.Orientation.Horizontal) for column in range(model.columnCount())]
    table.sortByColumn(titles.index("DAB (OD)"), Qt.SortOrder.DescendingOrder)
    settle(qtbot, panel)
    table.selectRow(1)
    assert document.view().centre == pytest.approx((360, 400), abs=1)
    click_slide(qtbot, panel, (320, 360))
    assert table.currentIndex().row() == 12
    cell = {title: model.index(12, column).data() for column, title in enumerate(titles)}
    assert (cell["Region"], cell["Positivity"], cell["x (px)"]) == ("Biopsy", "3+", "320")
    assert float(cell["DAB (OD)"]) == pytest.approx(0.87, abs=0.01)
    panel.show_tab("Correct")
    assert not table.is_open


def test_a_hotspot_is_found_shown_and_made_a_region(qtbot, panel):
    dabs = np.zeros((10, 10))
    dabs[6:9, 1:4] = dabs[0, 9] = 0.5
    tab, document, page = panel.scoring, scored(qtbot, panel, dabs=dabs.ravel()), panel.scoring.display.hotspots
    click(qtbot, tab.display.buttons["Hotspots"])
    settle(qtbot, panel)
    page.diameter.setValue(64)
    settle(qtbot, panel)
    heatmap, scoring = page.heatmaps[document], tab.state.scoring
    assert heatmap.is_shown
    percent, cells = (map_cells(scoring, scoring.scorer.rows(), kind).values for kind in (PERCENT, CELLS))
    assert percent[heatmap.tile_at(120, 320)] > 85
    assert percent[heatmap.tile_at(360, 320)] < 1
    assert cells[[heatmap.tile_at(220, 220), heatmap.tile_at(30, 220)]] == pytest.approx([2500, 2500], rel=0.1)
    assert np.isnan(cells[heatmap.tile_at(10, 220)])

    click(qtbot, page.find_button)
    settle(qtbot, panel)
    assert "holds 100 cells" in panel.message.text()
    page.least.setValue(8)
    settle(qtbot, panel)
    click(qtbot, page.find_button)
    settle(qtbot, panel)
    assert document.view().centre == pytest.approx((120, 320), abs=25)
    count = page.hotspots[0].count
    click(qtbot, page.region_button)
    settle(qtbot, panel)
    assert results_table(panel)[1][:3] == ["Hotspot 1", str(count), "100.0"]
    document.nuclei.corrections.change_regions(remove=[region.id for region in tab.state.regions])
    document.show_corrections()
    settle(qtbot, panel)
    whole = results_table(panel)[0][1:3]
    for button in (page.find_button, page.region_button):
        click(qtbot, button)
        settle(qtbot, panel)
    assert [line[:3] for line in results_table(panel)] == [["Tissue", *whole], ["Hotspot 1", str(count), "100.0"]]
    click(qtbot, tab.display.buttons["Measures"])
    settle(qtbot, panel)
    assert not heatmap.is_shown


def test_what_is_saved_has_the_thresholds_on_the_screen(qtbot, panel, tmp_path, monkeypatch):
    tab = panel.scoring
    settle(qtbot, panel)
    assert tab.saving.report_button.toolTip() == tab.score_button.toolTip() == "Open a slide first."
    scored(qtbot, panel, "patient-17.png")
    monkeypatch.setattr("napari_pluto.plugin.tabs.score.saving.ask_where_to_save", lambda *ask: tmp_path / ask[2].name)
    tab.display.positivity.boxes[0].setValue(0.35)
    qtbot.waitUntil(lambda: tab.headline.text() == "Positive 40.0%", timeout=PATIENCE)
    panel.results.export_to(tmp_path / "cells.csv")
    for act in (tab.saving.table_actions["scores.csv"].trigger, tab.saving.nameless_action.trigger):
        act()
        settle(qtbot, panel)
    qtbot.waitUntil((tmp_path / "cells.csv").exists, timeout=PATIENCE)
    scores, cells = (
        list(csv.DictReader((tmp_path / name).read_text(encoding="utf-8").splitlines()))
        for name in ("patient-17.scores.csv", "cells.csv")
    )
    assert (scores[0]["region"], scores[0]["positive"]) == ("Biopsy", "40")
    assert sum(float(cell["dab_od"]) > 0.35 for cell in cells) == 40
    assert sum(cell["positivity"] != "Negative" for cell in cells) == 40
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "40.0" in page
    assert "patient-17" not in page


def test_a_colouring_shows_on_every_level_and_new_colours_draw_nothing_again(tmp_path, monkeypatch):
    _, store = ihc_slide(tmp_path / "a.png", tmp_path, columns=2, rows=1, step=300)
    overlay, table = Overlay(40_000, 40_000, 0.5, pytest.fail), NucleusLoader(store).load()
    overlay.show(store)
    overlay.put({tile: store.summary(tile) for tile in store.tiles()})

    def codes_on_each_level(codes, is_shown=None):
        overlay.colour(Colouring(table, np.array(codes), np.zeros((9, 3), np.uint8), is_shown))
        drawings = [level[:700, :1300] for level in overlay.levels]
        return {tuple(np.unique((labels[labels > 0] - 1) % palette.SIZE).tolist()) for labels in drawings}

    assert codes_on_each_level([3, 5], np.array([False, True])) == {(5,)}
    assert codes_on_each_level([3, 5]) == {(3, 5)}
    monkeypatch.setattr(overlay, "_draw_block", pytest.fail)
    assert codes_on_each_level([8, -1]) == {(8, palette.GREY)}


def test_an_unclear_slide_asks_and_whole_cells_are_drawn_and_follow_a_correction(qtbot, panel):
    nuclei = scattered_nuclei(4, 4, 16)
    slide = cells_slide(panel.folder / "a.png", nuclei, out=panel.folder, nucleus=(0.5, 0), membrane=(0, 0.7), out_um=3)
    store = Project.open(panel.folder).store(slide)
    measure_nuclei(store, stores_of(store.folder)[0], expansion_um=5)
    tab, document, page = panel.scoring, panel.controller.open(slide.path, 0.5), panel.scoring.display.positivity
    settle(qtbot, panel)
    assert (tab.headline.text(), page.staining.part.currentText()) == ("16 cells", "Where is the DAB?")
    assert "Choose it under Positivity" in tab.notes.text()
    page.staining.part.setCurrentIndex(3)
    page.staining.part.activated.emit(3)
    settle(qtbot, panel)
    assert tab.headline.text() == "Positive 50.0%"
    assert "Complete: 0.0% 1+, 0.0% 2+, 50.0% 3+" in page.shares.text()
    (x, y), (_, below) = shapely.get_coordinates(shapely.centroid(nuclei[:2]))
    midway = x, (y + below) / 2
    assert [colour_at(document, x, at) for at in (y, y - 14, midway[1] + 4)] == [None, *GRADE_COLOURS[::3]]

    before = tab.state.scoring.values("cell_area_um2")[1]
    store.corrections().delete(tab.state.scoring.segmentation.source.at(x, y))
    tab.state.reload()
    settle(qtbot, panel)
    assert tab.state.scoring.values("cell_area_um2")[0] > before
    page.stains.expansion.setValue(1)
    settle(qtbot, panel)
    assert tab.state.scoring.values("cell_area_um2") == pytest.approx(3.14 * 5**2, abs=2)
    assert not panel.requests
