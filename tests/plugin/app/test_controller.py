"""Jobs in the model process, and slides that wait for their hash."""

import threading

import numpy as np
import pytest

from gestures import PATIENCE, click
from made import tissue, write_pyramid
from napari_pluto import EmbeddingSettings
from napari_pluto.analysis.embed.analysis import Embed
from napari_pluto.plugin.app.controller import BUSY
from napari_pluto.plugin.app.opening import CHECKING
from napari_pluto.progress import IDENTIFYING, SILENT
from napari_pluto.slide.slide import Slide
from toy_analysis import DarkArea


@pytest.fixture
def case(tmp_path):
    return write_pyramid(tmp_path / "case.tif", tissue(384))


def test_a_job_is_cancelled_resumed_and_then_found_without_the_model(qtbot, panel, case):
    controller, bar = panel.controller, panel.segmenting.progress
    document, process = controller.open(case), controller.process
    # Ten batches, so that the cancel comes before the last.
    embed = Embed.from_settings(EmbeddingSettings(tile_size=32, stride=16, patch_size=8))

    def cancel_once_begun(report):
        if report.text == "Embedding" and report.done:
            assert controller.job is job
            process.replied.disconnect(cancel_once_begun)
            bar.cancel_button.click()

    process.replied.connect(cancel_once_begun)
    job = controller.submit(embed, document, bar)
    with qtbot.waitSignal(job.cancelled, timeout=PATIENCE):
        pass
    assert not any([job.is_running, controller.job, bar.isVisible()])
    assert panel.message.text().startswith("Cancelled")

    replies = []
    process.replied.connect(replies.append)
    with qtbot.waitSignal(controller.submit(embed, document, bar).finished, timeout=PATIENCE):
        pass
    resumed = embed.stored(document.store, SILENT)
    # The cancelled job's last replies may arrive after the next has been asked for.
    totals = [each.total for each in replies if (each.job, each.text) == (replies[-1].job, "Embedding")]
    assert 0 < max(totals) < len(resumed)
    assert np.isfinite(resumed.features()).all()

    coarse = controller.submit(Embed.from_settings(EmbeddingSettings(tile_mpp=0.1)), document, bar)
    with qtbot.waitSignal(coarse.failed, timeout=PATIENCE):
        pass
    assert "too coarse" in panel.message.text()


def test_any_analysis_runs_after_edits_are_saved_and_a_second_is_refused(qtbot, panel, case):
    controller, saved = panel.controller, []
    document = controller.open(case)
    controller.savers.append(lambda: not saved.append(True))
    job = controller.submit(DarkArea(threshold=200), document, panel.scoring.progress)
    assert (saved, panel.busy_label.text()) == ([True], "The model is busy in the Score tab.")
    assert panel.segmenting.segment_button.toolTip() == BUSY
    with qtbot.waitSignal(job.finished, timeout=PATIENCE) as finished:
        with qtbot.waitSignal(controller.submit(DarkArea(), document, panel.segmenting.progress).failed):
            pass
        assert panel.message.text() == BUSY
    assert finished.args == [{"dark_percent": DarkArea(threshold=200).stored(document.store, SILENT).percent}]
    assert document.store.last_options("dark-area") == [{"threshold": 200}]
    assert not panel.busy_label.isVisible()


def test_a_large_slide_shows_before_it_is_hashed_and_is_hashed_once(qtbot, viewer, panel, case, monkeypatch):
    controller, may_finish, identity = panel.controller, threading.Event(), Slide.identity

    def slow_identity(slide, progress=SILENT):
        while not may_finish.wait(0.01):
            progress.stage(IDENTIFYING, 1, 2)
        return identity(slide, progress)

    monkeypatch.setattr(Slide, "identity", slow_identity)
    monkeypatch.setattr("napari_pluto.plugin.app.opening._MOST_PIXELS_AT_ONCE", 1000)
    assert controller.open(case) is None
    assert [layer.name for layer in viewer.layers] == ["case"]
    assert panel.busy_label.text() == panel.segmenting.segment_button.toolTip() == CHECKING
    bar = controller.opener.identity_bar
    qtbot.waitUntil(lambda: bar.bar.value() == 500)
    click(qtbot, bar.cancel_button)
    assert (controller.current, bar.isVisible(), panel.slides.check_button.isVisible()) == (None, False, True)

    click(qtbot, panel.slides.check_button)
    may_finish.set()
    qtbot.waitUntil(panel.segmenting.segment_button.isEnabled, timeout=PATIENCE)
    assert not panel.busy_label.isVisible()
    viewer.layers.clear()
    qtbot.waitUntil(lambda: not controller.images)
    assert controller.open(case) is not None
