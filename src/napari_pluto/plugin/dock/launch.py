"""Starting napari with the panel docked."""

from collections.abc import Sequence
from pathlib import Path

import napari
from PIL import Image
from qtpy.QtCore import QEventLoop, QTimer

from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError
from napari_pluto.plugin.compat.window import layer_docks
from napari_pluto.plugin.dock.panel import Panel
from napari_pluto.project.project import Project
from napari_pluto.project.recent import mark_opened
from napari_pluto.slide.listing import ListedSlide


def open_viewer(slides: Sequence[ListedSlide], out: Path | None, device: str) -> Panel:
    viewer = napari.Viewer(title="napari-pluto")
    for dock in layer_docks(viewer):
        dock.hide()
    panel = Panel(viewer, out, device, resumes=not slides)
    # Under the name that the Plugins menu uses, so that the menu does not open a second one.
    viewer.window.add_dock_widget(panel, name="Slide analysis (PLUTO)", area="right")
    _wait(100)  # The canvas takes its final size, which the view is fitted to.
    if not slides:
        panel.show_tab("Cases")
    if out and len(slides) > 1:
        panel.cases.take(slides)
        return panel
    for slide in slides:
        panel.controller.open(slide.path, slide.mpp)
    return panel


def view(slides: Sequence[ListedSlide], out: Path | None, device: str) -> None:
    open_viewer(slides, out, device)
    if out:
        mark_opened(Project(out).folder)
    napari.run()


def demo(slide: Path, device: str, screenshot: Path | None) -> None:
    """Open a slide and click the button. With `screenshot`, save the finished window and close it."""
    panel = open_viewer([ListedSlide(slide)], None, device)
    outcomes: list[bool] = []
    panel.segmenting.ended.connect(outcomes.append)
    if screenshot:
        panel.controller.viewer.window.resize(1366, 768)
        _wait(100)
        if panel.controller.current:
            panel.controller.current.fit_view()
    panel.segmenting.segment_button.click()
    if screenshot is None:
        napari.run()
        return
    try:
        while panel.segmenting.is_running or any(document.is_loading for document in panel.controller.documents):
            _wait(50)
        if outcomes != [True]:
            raise PlutoError(panel.message.text())
        _wait(200)
        picture = Image.fromarray(panel.controller.viewer.screenshot(canvas_only=False, flash=False))
        with replacing(screenshot) as scratch:
            picture.convert("RGB").save(scratch, "PNG")
    finally:
        panel.close()
        panel.controller.viewer.close()


def _wait(milliseconds: int) -> None:
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()
