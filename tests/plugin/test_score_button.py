from gestures import PATIENCE, click
from made.cell_types import SHIPPED_TYPES
from napari_pluto.plugin.io.reader import placement
from napari_pluto.slide.samples import ihc_sample


def test_one_click_takes_a_drawn_shape_to_figures_for_each_type(qtbot, panel):
    tab, document = panel.scoring, panel.controller.open(ihc_sample())
    panel.show_tab("Score")
    document.viewer.add_shapes([[[20, 20], [300, 300]]], **placement(document.slide))
    qtbot.waitUntil(lambda: tab.score_button.text() == "Score the drawn shapes")
    click(qtbot, tab.score_button)
    qtbot.waitUntil(lambda: tab.is_settled, timeout=PATIENCE)
    assert panel.message.text() == ""
    total, *types = (line.score for line in tab.results_table.lines)
    assert (total.region, tab.score_button.text()) == ("Region 1", "Score the region")
    assert document.nuclei.count > total.count == total.measured > 20  # Whole cells need their neighbours outside.
    assert total.staining == "cytoplasmic"
    assert [score.type for score in types] == list(SHIPPED_TYPES)
    assert sum(score.count for score in types) == total.count
    assert tab.notes.text() == "The score of 'Region 1' rests on under 100 tumour cells."
