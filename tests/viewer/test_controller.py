import numpy as np
from gestures import PATIENCE
from napari_pluto.plugin.embedding_job import EmbeddingJob

from made import tissue, write_pyramid
from napari_pluto import EmbeddingSettings
from napari_pluto.plugin.widgets import Progress


def test_a_job_is_cancelled_resumed_and_then_found_without_the_model(qtbot, viewer, panel, tmp_path):
    viewer.open(write_pyramid(tmp_path / "case.tif", tissue(384)), plugin="napari-pluto")
    qtbot.waitUntil(lambda: panel.slides.current is not None)
    document, process, progress = panel.slides.current, panel.segmenting.process, Progress()
    qtbot.addWidget(progress)
    # Ten batches, so that the cancel comes before the last.
    settings = EmbeddingSettings(tile_size=32, stride=16, patch_size=8)
    job = EmbeddingJob(process, "cpu", progress, panel)

    def cancel_once_begun(report):
        if report.kind == "tile" and report.done:
            assert process.is_busy
            process.reported.disconnect(cancel_once_begun)
            progress.cancel_button.click()

    process.reported.connect(cancel_once_begun)
    with qtbot.waitSignal(job.cancelled, timeout=PATIENCE):
        job.start(document, settings)
    assert not any([job.is_running, process.is_busy, progress.isVisible()])

    totals = []
    process.reported.connect(lambda report: totals.append(report.total * (report.kind == "tile")))
    with qtbot.waitSignal(job.finished, timeout=PATIENCE) as resumed:
        job.start(document, settings)
    assert totals[-2] < len(resumed.args[0])
    assert not process.is_busy

    latest = process.latest_job
    with qtbot.waitSignal(job.finished, timeout=PATIENCE) as stored:
        job.start(document, settings)
    assert process.latest_job == latest
    np.testing.assert_array_equal(stored.args[0].features(), resumed.args[0].features())
    with qtbot.waitSignal(job.failed) as failed:
        job.start(document, EmbeddingSettings(tile_mpp=0.1))
    assert "too coarse" in failed.args[0]
