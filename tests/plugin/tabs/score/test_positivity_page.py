"""Thresholds, stains and the part of a cell that is graded."""

import pytest
import shapely
from qtpy.QtCore import QPoint, Qt

from made.cells import cells_slide, scattered_nuclei
from napari_pluto.analysis.score.measure import measure_nuclei
from napari_pluto.colours import GRADE_COLOURS, GREEN
from napari_pluto.project.project import Project
from napari_pluto.storage.objects.store import stores_of

from .scored import PATIENCE, colour_at, results_table, scored, settle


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
