"""Opening slides in the viewer, and the work that this leaves to a thread."""

import threading
import time

import numpy as np
import pytest
import tifffile
from npe2 import PluginManifest
from PIL import ImageCms
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication, QFileDialog, QPushButton

from made import tissue, write_pyramid
from napari_pluto import PlutoError
from napari_pluto.plugin.io import reader
from napari_pluto.plugin.widgets import ProgressBar
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.slide.opening import SUFFIXES


def test_the_manifest_and_the_reader_take_the_same_files(tmp_path):
    listed = PluginManifest.from_distribution("napari-pluto").contributions.readers[0]
    assert sorted(listed.filename_patterns) == sorted(f"*{suffix}" for suffix in SUFFIXES)
    assert all(reader.get_reader(f"case{suffix.upper()}") for suffix in SUFFIXES)
    (tmp_path / "case.zarr").mkdir()
    assert listed.accepts_directories
    assert reader.get_reader(str(tmp_path / "case.zarr"))
    assert reader.get_reader(str(tmp_path)) is reader.get_reader("table.csv") is None


def test_a_dicom_folder_opens_by_the_button_and_by_either_reader(viewer, panel, data, monkeypatch):
    folder = data / "slides" / "dicom"
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(folder))
    panel.slides.folder_button.click()
    for path, plugin in ((folder, "napari-pluto"), (next(folder.iterdir()), "napari")):
        (layer,) = viewer.open(path, plugin=plugin)
        assert layer.scale[0] == panel.controller.current.slide.mpp == pytest.approx(29, abs=1)


def test_the_colour_profile_is_offered_only_where_there_is_one(qtbot, viewer, panel, tmp_path):
    # sRGB with its red and blue primaries swapped.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    pixels = np.full((2400, 2400, 3), (200, 90, 40), np.uint8)
    tifffile.imwrite(tmp_path / "profiled.tif", pixels, tile=(256, 256), iccprofile=profile)

    def shown():
        qtbot.wait(50)
        picture = viewer.screenshot(flash=False)
        return picture[picture.shape[0] // 2, picture.shape[1] // 2, :3].astype(int)

    panel.controller.open(tmp_path / "profiled.tif")
    viewer.scene.camera.center, viewer.scene.camera.zoom = (0, 2200, 2200), 4
    assert shown() == pytest.approx((200, 90, 40), abs=2)
    panel.slides.colour_box.click()
    assert shown() == pytest.approx((40, 90, 200), abs=2)
    panel.controller.open(write_pyramid(tmp_path / "plain.tif", tissue(), mpp=None))
    assert not panel.slides.colour_box.isVisible()
    panel.controller.open(tmp_path / "profiled.tif")
    assert (panel.slides.colour_box.isVisible(), panel.slides.colour_box.isChecked()) == (True, True)
    panel.slides.colour_box.click()
    assert shown() == pytest.approx((200, 90, 40), abs=2)


def test_a_missing_overview_is_built_before_the_slide_is_shown(qtbot, viewer, panel, tmp_path, monkeypatch):
    monkeypatch.setattr("napari_pluto.slide.overview.LARGE_PIXELS", 500_000)
    first, second, third = (
        write_pyramid(tmp_path / f"{side}.tif", np.tile(tissue(side), (1, 10, 1)), None, ()) for side in (300, 301, 302)
    )
    assert panel.controller.open(first) is None
    assert panel.controller.opener.overview_bar.isVisible()
    panel.controller.opener.overview_bar.cancel_button.click()
    assert panel.message.text().startswith("Cancelled. 300.tif")
    assert (len(viewer.layers), panel.controller.opener.overview_bar.isVisible()) == (0, False)

    panel.controller.open(first)
    panel.controller.open(second)
    qtbot.waitUntil(lambda: len(panel.controller.documents) == 2, timeout=60_000)
    (layer,) = viewer.open(third, plugin="napari-pluto")
    slides = [*(document.slide for document in panel.controller.documents[:2]), layer.metadata[reader.SLIDE_KEY]]
    assert [(slide.path, slide.levels[-1].cached) for slide in slides] == [(first, True), (second, True), (third, True)]


def test_the_sample_downloads_while_the_interface_runs(viewer, tmp_path, monkeypatch):
    arrived = threading.Event()

    def download():
        assert arrived.wait(30)
        return write_pyramid(tmp_path / f"{threading.get_ident()}.tif", tissue())

    monkeypatch.setattr(reader, "cmu_sample", download)
    QTimer.singleShot(50, arrived.set)
    (layer,) = viewer.open_sample("napari-pluto", "cmu")
    assert layer.data[0].shape == (200, 200, 3)

    arrived.clear()
    QTimer.singleShot(50, lambda: QApplication.activeModalWidget().findChild(QPushButton).click())
    with pytest.raises(PlutoError, match="was cancelled"):
        viewer.open_sample("napari-pluto", "cmu")
    arrived.set()


def test_background_work_reports_and_stops(qtbot):
    progress, stopped = ProgressBar(), threading.Event()
    qtbot.addWidget(progress)
    background = Background(progress, progress)

    def endless(work):
        try:
            while True:
                work.stage("Working", 1, 4)
                time.sleep(0.005)
        finally:
            stopped.set()

    background.start(endless, "Working")
    qtbot.waitUntil(lambda: progress.bar.value() == 250)
    with qtbot.waitSignals([background.cancelled, background.ended]):
        progress.cancel_button.click()
    assert stopped.wait(30)
    assert progress.isHidden()

    with qtbot.waitSignal(background.failed) as failed:
        background.start(lambda _: int("two\nlines"))
    assert "invalid literal" in failed.args[0]
    with qtbot.assertNotEmitted(background.failed), qtbot.waitSignal(background.finished) as finished:
        background.start(endless)
        background.start(lambda _: threading.current_thread() is threading.main_thread())
    assert finished.args == [False]
