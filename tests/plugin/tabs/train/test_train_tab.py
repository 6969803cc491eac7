"""The Train tab by itself, on a kind of job that it has no code for."""

import shlex
import sys

import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QFileDialog, QMessageBox

from gestures import PATIENCE
from made.embeddings import write_head
from made.job import installed
from napari_pluto.models.cards import find_head, list_heads
from napari_pluto.plugin.tabs.train.curves import thinned
from napari_pluto.plugin.tabs.train.section import TrainingSection
from pluto_training.jobs.command import settings_from_words
from pluto_training.jobs.folder import Ending, job_folders, new_job
from pluto_training.jobs.history import Curve
from pluto_training.jobs.kind import Outcome
from pluto_training.jobs.kinds import job_kinds
from pluto_training.jobs.settings import make_settings


@pytest.fixture
def open_tab(qtbot, tmp_path, monkeypatch):
    tabs = []

    def open_tab(heads_in_use=()):
        qtbot.addWidget(tab := TrainingSection("auto", lambda: heads_in_use))
        tab.resize(295, 500)
        tab.show()
        tabs.append(tab)
        return tab

    with installed(tmp_path / "site", monkeypatch):
        yield open_tab
        for tab in tabs:
            tab.shut_down()


def click(qtbot, widget):
    assert widget.isEnabled()
    assert widget.isVisible()
    qtbot.mouseClick(widget, Qt.MouseButton.LeftButton)


def pick(combo, text):
    combo.setCurrentText(text)
    combo.activated.emit(combo.currentIndex())


def test_a_new_kind_is_set_up_watched_stopped_found_again_and_resumed(qtbot, open_tab, tmp_path, monkeypatch):
    tab = open_tab()
    tab.new.kinds.setCurrentText("Counting")
    fields = tab.new.form.fields
    assert [name for name, field in fields.items() if field.native.isVisible()] == ["data", "steps"]
    assert "How &lt;fast&gt; it learns." in fields["recipe.pace.rate"].native.toolTip()
    assert fields["way"].native.currentText() == "Upwards"
    click(qtbot, tab.new.start_button)
    assert tab.new.note.text() == "Data is not given."

    tab.use_data(tmp_path, "counting")
    fields["recipe.pace.rate"].native.setText("fast")
    click(qtbot, tab.new.start_button)
    assert tab.new.note.text().startswith("Rate: Input should be a valid number")
    assert fields["recipe.pace.rate"].native.isVisible()
    fields["recipe.pace.rate"].native.setText("0,00002")
    fields["wait_at"].native.setText("7")
    tab.new.form.more_box.setChecked(False)
    fields["recipe.pace.widths"].native.setText("[0]")
    click(qtbot, tab.new.start_button)
    qtbot.waitUntil(fields["recipe.pace.widths"].native.isVisible, timeout=PATIENCE)
    assert (tab.new.note.text(), job_folders()) == ("That is too narrow. Give 'Widths' more.", [])
    fields["recipe.pace.widths"].native.clear()

    (tmp_path / "odd").touch()
    click(qtbot, tab.new.start_button)
    qtbot.waitUntil(tab.new.anyway_button.isVisible, timeout=PATIENCE)
    assert (tab.new.note.text(), job_folders()) == ("Some 'Data' is odd.", [])
    (tmp_path / "odd").unlink()
    click(qtbot, tab.new.anyway_button)
    qtbot.waitUntil(lambda: "step 7 of 12: about" in tab.view.state_label.text(), timeout=PATIENCE)
    job, view = tab.chosen, tab.view
    assert job.settings == make_settings(job.kind, {"data": tmp_path, "recipe.pace.rate": 2e-5, "wait_at": 7})
    assert (view.alarm_label.text(), view.views.isVisible()) == ("The <b>features</b> have collapsed.", True)
    qtbot.waitUntil(lambda: not view.curves.image.isNull(), timeout=PATIENCE)
    click(qtbot, view.copy_button)
    assert settings_from_words(job.kind, shlex.split(QApplication.clipboard().text())[6:]) == job.settings
    tab.shut_down()

    tab = open_tab()
    view = tab.view
    assert (tab.chosen, tab.list.item(0).text()) == (job, "counting-1: running")
    click(qtbot, view.stop_button)
    qtbot.waitUntil(lambda: view.state_label.text() == "Stopped at step 7 of 12.", timeout=PATIENCE)
    click(qtbot, view.views)
    view.log_action.trigger()
    click(qtbot, view.resume_button)
    qtbot.waitUntil(view.outcome.isVisible, timeout=PATIENCE)
    assert (view.outcome.verdict.text(), tab.list.item(0).text()) == ("It is worse.", "counting-1: finished, worse")
    assert view.outcome.scores.text().index("0.500") < view.outcome.scores.text().index("0.380")
    assert view.history.losses["$iBOT^"].steps == [*range(1, 13)]
    assert not view.use_button.isVisible()
    assert not view.curves.isVisible()
    view.curves_action.trigger()
    assert view.curves.isVisible()
    view.picture_window.tabs.setCurrentIndex(2)
    assert {name: each.toImage().pixelColor(0, 0).red() for name, each in view.picture_window.views.views.items()} == {
        "After": 12
    }
    qtbot.waitUntil(lambda: "Finished. It is worse." in view.log_window.text.toPlainText(), timeout=PATIENCE)
    assert tab.minimumSizeHint().width() <= 295

    tab.again_action.trigger()
    assert tab.new.form.settings() == job.settings
    tab.new.form.fields["way"].native.setCurrentText("crash")
    click(qtbot, tab.new.start_button)
    qtbot.waitUntil(lambda: tab.list.item(0).text() == "counting-2: failed", timeout=PATIENCE)
    assert view.alarm_label.text().startswith("Something went wrong (KeyError: 'up\\nwards')")
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.Yes)
    tab.delete_action.trigger()
    assert (job_folders(), tab.list.count(), tab.new.isVisible()) == ([job.folder], 1, True)


def test_every_form_gives_its_kinds_defaults_and_lists_heads_of_that_kind(qtbot, open_tab, tmp_path):
    tab = open_tab()
    for kind in job_kinds().values():
        tab.use_data(tmp_path, kind.name)
        tab.new.form.more_box.setChecked(True)
        assert tab.new.form.settings() == make_settings(kind, {"data": tmp_path})
        assert tab.minimumSizeHint().width() <= 295
        if kind.head_kind and "start_from" in tab.new.form.fields:
            combo = tab.new.form.fields["start_from"].native
            assert [combo.itemData(row) for row in range(1, combo.count() - 1)] == list_heads(kind.head_kind)
    assert "torch" not in sys.modules


def test_the_first_head_follows_the_one_in_use_until_another_is_chosen(qtbot, open_tab, tmp_path, monkeypatch):
    in_use = [find_head("nuclei"), find_head("lymph-node")]
    tab = open_tab(in_use)
    tab.use_data(tmp_path, "tiles")
    assert tab.new.form.settings().start_from == in_use[1]
    write_head(own := tmp_path / "lymph-node.safetensors", "tiles")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(own), ""))
    pick(tab.new.form.fields["start_from"].native, "From a file…")
    tab.use_data(tmp_path, "tiles")
    assert tab.new.form.settings().start_from == own


@pytest.mark.parametrize("kind", ["nuclei", "glands"])
def test_a_new_head_may_have_any_architecture(open_tab, tmp_path, kind):
    tab = open_tab()
    assert not tab.new.form.data_hint.isHidden()
    tab.use_data(tmp_path, kind)
    form, chosen = tab.new.form, []
    assert form.data_hint.isHidden()
    for name in ("HoVer", "Mask R-CNN", "Mask2Former", "automatic"):
        form.fields["architecture"].native.setCurrentText(name)
        chosen.append(form.settings().architecture)
    assert chosen == ["hover", "mask-rcnn", "mask2former", None]
    assert form.fields["architecture"].native.count() == 4


def test_what_the_head_to_start_from_settles_is_greyed_out(open_tab, tmp_path):
    tab = open_tab()
    tab.use_data(tmp_path, "counting")
    form = tab.new.form
    way, start = form.fields["way"].native, form.fields["start_from"].native
    way.setCurrentText("deaf")
    pick(start, "lymph-node")
    assert (way.isEnabled(), form.settings().way) == (False, "up")
    pick(start, "Nothing: a new head")
    assert (way.isEnabled(), form.settings().start_from) == (True, None)


def test_a_classifier_that_is_used_is_chosen_in_the_classify_tab(qtbot, panel, tmp_path):
    heads = panel.classifying.heads
    for kind in (job_kinds()["tiles"], job_kinds()["mil"]):
        job, before = new_job(kind, make_settings(kind, {"data": tmp_path})), heads.count()
        write_head(job.folder / "head.safetensors", kind.head_kind)
        job.end(Ending(state="finished", outcome=Outcome(verdict="It is <b>fine</b>.", made="head.safetensors")))
        panel.show_tab("Train")
        qtbot.waitUntil(panel.training.list.isVisible)
        panel.training.list.setCurrentRow(0)
        assert panel.training.view.outcome.verdict.text() == "It is &lt;b&gt;fine&lt;/b&gt;."
        click(qtbot, panel.training.view.use_button)
        assert (heads.isVisible(), heads.head.stem, heads.count()) == (True, job.name, before + 1)


def test_a_long_curve_keeps_its_shape():
    steps, values = thinned({"a": Curve([*range(100_000)], [*range(0, 200_000, 2)])})["a"]
    assert (len(steps), np.allclose(values, 2 * steps), steps[-1] > 99_000) == (120, True, True)
