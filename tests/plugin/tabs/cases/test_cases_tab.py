"""A whole study in the viewer: its list, runs over it, its table, and finding it again."""

import zipfile

import numpy as np
import pytest
from PIL import Image
from qtpy.QtCore import QMimeData, QPointF, Qt, QUrl
from qtpy.QtGui import QDragEnterEvent, QDropEvent, QShortcut
from qtpy.QtWidgets import QApplication, QFileDialog, QLineEdit

import napari_pluto as pluto
from gestures import PATIENCE, click
from made.stains import ihc_slide
from napari_pluto.plugin.compat.window import drop_targets
from napari_pluto.plugin.dock.panel import Panel
from napari_pluto.plugin.tabs.cases.model import LABEL, NAME, RESULT, STATUS
from napari_pluto.project.recent import last_project


def settle(qtbot, cases):
    qtbot.waitUntil(lambda: cases.study.is_settled and not cases.running.is_running, timeout=PATIENCE)


def column(cases, number):
    rows = cases.list.rows
    return [rows.index(row, number).data() for row in range(rows.rowCount())]


def drop(widget, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    rest = Qt.DropAction.CopyAction, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    QApplication.sendEvent(widget, QDragEnterEvent(QPointF(5, 5).toPoint(), *rest))
    QApplication.sendEvent(widget, QDropEvent(QPointF(5, 5), *rest))


@pytest.fixture
def answers(monkeypatch, tmp_path):
    """Each dialog takes the name that it suggests. Gives the list of those that were shown."""
    shown = []

    def save_as(_, title, suggestion, *__, **___):
        shown.append(title)
        return suggestion

    monkeypatch.setattr(
        QFileDialog, "getExistingDirectory", lambda _, title, __: str(save_as(_, title, tmp_path / "slides"))
    )
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *given, **_: (save_as(*given), ""))
    for module in ("study_table", "projects"):
        monkeypatch.setattr(f"napari_pluto.plugin.tabs.cases.{module}.ask_where_to_save", save_as)
    (tmp_path / "slides").mkdir()
    return shown


def test_a_folder_becomes_a_table_in_eight_actions_and_is_found_again(
    qtbot, viewer, panel, data, answers, tmp_path, run
):
    for path in (data / "ihc/bcdata/valid/images").iterdir():
        Image.open(path).crop((240, 240, 400, 400)).save(tmp_path / "slides" / f"{path.stem}.png")
    cases = panel.cases
    actions = [
        lambda: qtbot.mouseClick(panel.tabs, Qt.MouseButton.LeftButton, pos=panel.tabs.tabRect(0).center()),
        lambda: click(qtbot, cases.start_button),
        lambda: qtbot.keyClicks(cases.mpp_edit, "0.25"),
        lambda: click(qtbot, cases.mpp_button),
        lambda: click(qtbot, cases.running.all_button),
        lambda: click(qtbot, cases.table_button),
    ]
    for action in actions:
        action()
        settle(qtbot, cases)
    assert len(actions) + len(answers) <= 8
    assert panel.message.text() == "Cases: 13 done."
    folder, rows = tmp_path / "slides-study", cases.table.model.rows
    indices = {row["slide"]: row["ki67_index"] for row in rows}
    assert cases.table.isVisible()
    assert len(indices) == 13
    assert sum(index is not None for index in indices.values()) >= 12
    assert indices == pytest.approx(
        dict.fromkeys(indices)
        | dict(pluto.open_project(folder).table().dropna(subset="ki67_index")[["slide", "ki67_index"]].values)
    )
    assert column(cases, NAME) == [f"{number}.png" for number in range(0, 26, 2)]
    qtbot.waitUntil(lambda: panel.controller.current.nuclei.count > 0, timeout=PATIENCE)

    for button in (cases.table.table_button, cases.table.plot_button):
        with qtbot.waitSignal(cases.table.exporter.finished, timeout=PATIENCE):
            click(qtbot, button)
    exported = (folder / "slides-study-cases.csv").read_text(encoding="utf-8")
    assert exported.splitlines() == run("project", "table", folder)[1].splitlines()
    assert Image.open(folder / "slides-study-plot.png").width > 1000

    results = column(cases, RESULT)
    viewer.window.remove_dock_widget(panel)
    viewer.layers.clear()
    viewer.window.add_dock_widget(again := Panel(viewer))
    settle(qtbot, again.cases)
    assert (again.page, column(again.cases, RESULT), set(column(again.cases, STATUS))) == ("Cases", results, {"done"})
    again.cases.study.use(None)
    assert (last_project(), again.cases.projects.recent()) == (None, [folder])


def test_cases_keep_their_own_edits_and_settings(qtbot, viewer, panel, answers, tmp_path):
    folder, slides, cases, controller = tmp_path / "slides-study", tmp_path / "slides", panel.cases, panel.controller
    for name, dabs in (("a", [0, 0.3]), ("b", 0.3), ("c", 0)):
        ihc_slide(slides / f"{name}.png", folder, dabs=dabs, columns=4, rows=2 + "abc".index(name))
    (slides / "list.csv").write_text("Slide;Label;Grade\na.png;=low;2\nb.png;<b>high</b>;10\nc.png;;\n")
    drop(drop_targets(viewer)[0], slides / "list.csv")
    qtbot.waitUntil(lambda: controller.current is not None and cases.study.is_settled, timeout=PATIENCE)
    assert (column(cases, LABEL), column(cases, 7)) == (["=low", "<b>high</b>", ""], ["2", "10", ""])
    assert panel.scroller.widget().minimumSizeHint().width() <= panel.scroller.viewport().width()
    cases.list.sortByColumn(7, Qt.SortOrder.DescendingOrder)
    assert column(cases, NAME) == ["b.png", "a.png", "c.png"]
    cases.list.sortByColumn(NAME, Qt.SortOrder.AscendingOrder)
    cases.filter_edit.setText("HIGH png")
    assert column(cases, NAME) == ["b.png"]
    cases.filter_edit.clear()

    # What is half typed, and what is drawn on napari's own layers, outlasts a change of case.
    drawing = viewer.add_shapes([np.array([[0, 0], [9, 9]])], units=("um", "um"))
    cases.list.edit(index := cases.list.rows.index(0, LABEL + 1))
    qtbot.keyClicks(cases.list.indexWidget(index), "P1")
    cases.study.changed.emit()
    assert cases.list.findChild(QLineEdit).text() == "P1"
    panel.correcting.editor.take("brush")
    paint = panel.correcting.editor.paint.layer
    assert paint in viewer.layers
    cases.stepper.findChildren(QShortcut)[1].activated.emit()
    assert (controller.current.store.name, len(controller.images)) == ("b.png", 1)
    assert list(viewer.layers) == controller.current.layers
    click(qtbot, cases.stepper.previous_button)
    qtbot.waitUntil(lambda: drawing in viewer.layers)
    assert controller.current.store.patient == "P1"
    assert paint not in viewer.layers

    click(qtbot, cases.settings_button)
    cases.settings.fields["has_dab"].widget.setCurrentText("IHC (H-DAB)")
    cases.settings.fields["thresholds"].widget.setText("0.4, 0.5")
    cases.settings.accept()
    assert cases.settings.fault.text().startswith("Thresholds")
    cases.settings.fields["thresholds"].widget.setText("0.4, 0.5, 0.6")
    cases.settings.accept()
    settle(qtbot, cases)
    controller.current.store.choose_score_settings(pluto.ScoreSettings(has_dab=True, thresholds=(0.2, 0.4, 0.6)))
    project = cases.study.project
    for entry in project.slides.entries():  # These would need the model.
        project.slides.update(entry, last_options={"score": {"types": "none", "map": "none"}})
    click(qtbot, cases.running.all_button)
    click(qtbot, cases.running.progress.cancel_button)
    assert panel.message.text().startswith("Cancelled.")
    assert "waiting" not in column(cases, STATUS)
    click(qtbot, cases.running.all_button)
    click(qtbot, cases.stepper.next_button)
    settle(qtbot, cases)
    assert column(cases, RESULT) == ["50.0", "0", "0"]
    assert [case.overrides.count("thresholds") for case in cases.list.listed] == [1, 0, 0]
    click(qtbot, cases.stepper.previous_button)
    assert "thresholds" in cases.own_prompt.label.text()
    click(qtbot, cases.follow_button)
    settle(qtbot, cases)
    assert column(cases, STATUS) == ["outdated", "done *", "done *"]
    assert controller.current.store.score_settings().thresholds == (0.4, 0.5, 0.6)

    cases.projects.ask_to_pack(True)
    settle(qtbot, cases)
    assert "slides-study/slides/c/c.png" in zipfile.ZipFile(tmp_path / "slides-study.zip").namelist()
    (slides / "deeper").mkdir()
    (slides / "c.png").rename(slides / "deeper" / "renamed.png")
    cases.study.refresh()
    settle(qtbot, cases)
    assert cases.missing_prompt.label.text() == "1 slide is missing."
    click(qtbot, cases.find_button)
    settle(qtbot, cases)
    assert (panel.message.text(), column(cases, NAME)[2]) == ("Found 1 of 1 missing slide.", "renamed.png")
    (slides / "a.png").rename(moved := slides / "deeper" / "a.png")
    cases.projects.ask_for_moved()
    qtbot.waitUntil(lambda: controller.current.slide.path == moved and drawing in viewer.layers, timeout=PATIENCE)

    # A threshold that is set in the slide's own tab reaches the list without a run.
    click(qtbot, cases.stepper.next_button)
    panel.show_tab("Score")
    qtbot.waitUntil(lambda: panel.scoring.is_settled and panel.scoring.state.scoring is not None, timeout=PATIENCE)
    panel.scoring.state.change_settings(thresholds=(0.2, 0.5, 0.6))
    panel.show_tab("Cases")
    settle(qtbot, cases)
    assert (column(cases, STATUS)[1], column(cases, RESULT)[1]) == ("not exported *", "100.0")
    click(qtbot, cases.train_button)
    assert (panel.page, panel.training.new.form.settings().data) == ("Train", folder)
