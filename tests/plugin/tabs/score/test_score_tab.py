"""The Score tab's numbers, cells, hotspots and files."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import shapely
from qtpy.QtCore import Qt

from gestures import click, click_slide
from made.stains import ihc_slide
from napari_pluto.plugin.tabs.score.maps import CELLS, PERCENT, map_cells
from napari_pluto.runner.messages import Reply

from .scored import PATIENCE, colour_at, results_table, scored, settle


def report(panel, kind, **fields):
    panel.controller.process.replied.emit(Reply(job=panel.requests[-1]["job"], kind=kind, **fields))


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
