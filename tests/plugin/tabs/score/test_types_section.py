"""Cell types in the Score tab, on made features. No model runs."""

import sys

import numpy as np
import pytest
import shapely
from qtpy.QtCore import Qt

from gestures import click, click_slide
from made import tissue, write_pyramid
from made.cell_types import CENTRES, GROUPS, SHIPPED_TYPES, featured_store
from napari_pluto.analysis.score.measure import measure_nuclei
from napari_pluto.models.cards import find_head
from napari_pluto.plugin.dock.panel import Panel
from napari_pluto.project.project import Project
from napari_pluto.slide.opening import open_slide
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.nuclei.cell_types import stored_types
from napari_pluto.storage.nuclei.score_settings import ScoreSettings, write_settings
from napari_pluto.storage.nuclei.stains import Stains

PATIENCE = 60_000


@pytest.fixture
def panel(viewer):
    viewer.window.add_dock_widget(panel := Panel(viewer))
    panel.show_tab("Score")
    panel.scoring.display.switch_to("Types")
    yield panel
    panel.close()


def made_slide(path, shift=0):
    store = Project.open().store(open_slide(write_pyramid(path, np.roll(tissue(400)[:320], shift))))
    measure_nuclei(store, featured_store(store.folder, store.identity))
    write_settings(store.folder, ScoreSettings(has_dab=True, stains=Stains()))
    store.corrections().change_regions([NamedRegion(shapely.box(0, 0, 400, 320), "All")])
    return path


def wait_for_counts(qtbot, panel, counts):
    legend = panel.scoring.types.legend

    def check():
        items = map(legend.topLevelItem, range(legend.topLevelItemCount()))
        assert {item.text(0): int(item.text(1)) for item in items} == counts
        assert panel.scoring.is_settled

    qtbot.waitUntil(check, timeout=PATIENCE)


def test_types_are_shown_hidden_taught_kept_and_saved_for_other_slides(qtbot, panel, tmp_path):
    section, teaching = panel.scoring.types, panel.scoring.types.teaching
    first = panel.controller.open(path := made_slide(tmp_path / "a.tif"))
    shipped = dict(zip(SHIPPED_TYPES, (33, 33, 64), strict=True))
    wait_for_counts(qtbot, panel, shipped)
    assert (section.note.text(), section.note.isVisible()) == ("", False)
    section.legend.topLevelItem(1).setCheckState(0, Qt.CheckState.Unchecked)
    qtbot.waitUntil(lambda: first.nuclei.overlay.colouring.is_shown is not None, timeout=PATIENCE)
    assert np.array_equal(first.nuclei.overlay.colouring.is_shown, GROUPS != 1)

    click(qtbot, section.teach_button)
    click(qtbot, teaching.add_button)
    teaching.classes.topLevelItem(3).setText(0, "<b>DCIS")
    click(qtbot, teaching.tumour_box)
    for group, count in ((3, 8), (2, 5)):
        teaching.classes.choose(group)
        for centre in CENTRES[group == GROUPS][10 : 10 + count]:
            click_slide(qtbot, panel, centre)
    taught = shipped | {"stromal": 32, "<b>DCIS": 32}
    wait_for_counts(qtbot, panel, taught)
    qtbot.waitUntil(teaching.save_button.isEnabled, timeout=PATIENCE)
    with qtbot.waitSignal(teaching.head_saved, timeout=PATIENCE):
        teaching.save_head("own")

    second = panel.controller.open(made_slide(tmp_path / "b.tif", 9))
    wait_for_counts(qtbot, panel, shipped)
    section.heads.choose(find_head("own"))
    wait_for_counts(qtbot, panel, taught)
    assert (section.is_teaching, section.heads.currentText(), section.note.isVisible()) == (False, "own", False)
    assert panel.scoring.state.scoring.table.tumour_types == ["<b>DCIS"]
    section.heads.choose(section.heads.itemData(0))
    wait_for_counts(qtbot, panel, shipped)
    assert stored_types(second.nuclei.store).names == SHIPPED_TYPES

    panel.controller.viewer.layers.clear()
    qtbot.waitUntil(lambda: panel.controller.current is None, timeout=PATIENCE)
    panel.controller.open(path)
    wait_for_counts(qtbot, panel, taught)
    assert (section.heads.currentText(), section.note.text()) == ("cell-types", "With what you taught on 13 nuclei.")
    assert "torch" not in sys.modules
