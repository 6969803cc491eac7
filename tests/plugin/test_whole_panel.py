"""What holds for every tab: it fits a laptop, says why a control is disabled, and keeps slides apart."""

import re
from pathlib import Path

import numpy as np
import shapely
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QAbstractButton, QToolTip, QWidget

from gestures import PATIENCE, click
from made import tissue, write_pyramid
from made.embeddings import write_head
from made.scene import SETTINGS, store_stripes
from made.stains import ihc_slide
from napari_pluto import NamedRegion, ScoreSettings, Segmentation, open_corrections, plugin, score
from napari_pluto.project.project import Project
from napari_pluto.storage.nuclei.score_settings import write_settings

TABS = ["Cases", "Segment", "Map", "Score", "Classify", "Correct", "Train", "Explore"]
SHOWN = {
    "Segment": lambda panel: panel.results.count_label.text(),
    "Score": lambda panel: panel.scoring.headline.text(),
    "Correct": lambda panel: panel.correcting.label_edit.text(),
    "Classify": lambda panel: len(panel.classifying.results.view.values),
    "Explore": lambda panel: len(panel.exploring.embedded.features.tiles),
}


def prepared(path, columns, dab, label):
    """A slide with stored nuclei, measurements, a named region, a label, settings and embeddings."""
    slide, _ = ihc_slide(path, dabs=dab, columns=columns, rows=5)
    corrections = open_corrections(slide)
    corrections.change_regions([NamedRegion(shapely.box(0, 0, slide.width, slide.height), label)])
    corrections.set_label(label, "")
    store = Project.open().store(slide)
    write_settings(store.folder, ScoreSettings(has_dab=True))
    score(slide, types=None, map=None)
    return path, len(store_stripes(store))


def settle(qtbot, panel, tab):
    panel.show_tab(tab)
    work = panel.classifying.loading, panel.exploring.embedding.finding, panel.exploring.mapping

    def is_settled():
        is_loading = any(document.is_loading for document in panel.controller.documents)
        return not is_loading and panel.scoring.is_settled and not any(each.is_running for each in work)

    qtbot.waitUntil(is_settled, timeout=PATIENCE)


def assert_fits_and_explains(qtbot, panel, tab):
    qtbot.waitUntil(lambda: not panel.scroller.verticalScrollBar().maximum(), timeout=30_000)
    assert panel.scroller.widget().width() <= panel.scroller.viewport().width(), tab
    needed = panel.scroller.widget().minimumSizeHint().width() + panel.scroller.verticalScrollBar().sizeHint().width()
    assert needed <= panel.scroller.width(), f"On a lower screen, the scroll bar would hide part of {tab}."
    assert panel.tabs.sizeHint().width() <= panel.tabs.width()
    assert panel.window().width() <= 1366
    for control in filter(QWidget.isVisible, panel.findChildren(QWidget)):
        if control.testAttribute(Qt.WidgetAttribute.WA_ForceDisabled) and not control.objectName().startswith("qt_"):
            assert control.toolTip(), (tab, control)
        if isinstance(control, QAbstractButton):
            assert control.fontMetrics().horizontalAdvance(control.text()) <= control.width(), control.text()


def test_controls_are_disabled_in_one_way():
    sources = {path: path.read_text(encoding="utf-8") for path in Path(plugin.__file__).parent.rglob("*.py")}
    assert [path.parent.name for path, text in sources.items() if re.search(r"set(En|Dis)abled\(", text)] == ["widgets"]


def test_every_tab_fits_explains_itself_and_keeps_two_slides_apart(qtbot, viewer, panel, tmp_path):
    assert [panel.tabs.tabText(index) for index in range(panel.tabs.count())] == TABS[:-1]
    qtbot.mouseClick(panel.segmenting.segment_button, Qt.MouseButton.LeftButton)
    assert QToolTip.text() == "Open a slide first."
    for tab in TABS:
        settle(qtbot, panel, tab)
        assert_fits_and_explains(qtbot, panel, tab)

    cases = {"first": (4, 0.3, "100.0%"), "second": (8, 0, "0.0%")}
    made = {name: prepared(tmp_path / f"{name}.png", *cases[name][:2], name) for name in cases}
    assert made["first"][1] != made["second"][1]
    write_head(tmp_path / "mine.safetensors", "tiles", SETTINGS, width=24)
    for visit, name in enumerate(("first", "second", "first")):
        (path, tiles), (columns, _, percent) = made[name], cases[name]
        expected = dict(zip(SHOWN, (f"{5 * columns} nuclei", f"Positive {percent}", name, tiles, tiles), strict=True))
        document = panel.controller.open(path, 0.5)
        panel.classifying.heads.choose(tmp_path / "mine.safetensors")
        for tab in TABS[:: -1 if visit == 1 else 1]:  # So that a change of slide is also seen by the open tab.
            settle(qtbot, panel, tab)
            assert_fits_and_explains(qtbot, panel, tab)
            assert tab not in SHOWN or SHOWN[tab](panel) == expected[tab], (name, tab, panel.message.text())
            assert all(layer in document.layers for layer in viewer.layers if layer.visible)


def test_a_job_stays_with_its_slide_while_another_is_shown(qtbot, panel, tmp_path):
    other = panel.controller.open(write_pyramid(tmp_path / "other.tif", np.flipud(tissue(100))))
    document = panel.controller.open(write_pyramid(tmp_path / "case.tif", tissue(150)))
    with qtbot.waitSignal(panel.segmenting.ended, timeout=PATIENCE):
        click(qtbot, panel.segmenting.segment_button)
        panel.controller.open(other.slide.path)
    settle(qtbot, panel, "Segment")
    assert panel.message.text() == "case.tif is segmented."
    assert (other.nuclei.count, panel.results.count_label.text(), document.nuclei.outlines.visible) == (
        0,
        "None yet",
        False,
    )
    assert document.nuclei.count == len(Segmentation(document.nuclei.store)) > 0
