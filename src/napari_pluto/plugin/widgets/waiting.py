"""Long work whose caller, such as napari's reader, must return its result."""

from concurrent.futures import Future
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QDialog, QVBoxLayout

from napari_pluto.errors import PlutoError
from napari_pluto.plugin.widgets import ProgressBar
from napari_pluto.plugin.widgets.background import Background, Work
from napari_pluto.progress import SILENT


def wait_for(work: Work, text: str) -> Any:
    """Do the work in a thread, behind a dialog with progress and Cancel, while the window goes on drawing."""
    if QApplication.instance() is None:
        return work(SILENT)
    dialog, progress = QDialog(QApplication.activeWindow()), ProgressBar()
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.setWindowTitle("PLUTO")
    dialog.setMinimumWidth(360)
    QVBoxLayout(dialog).addWidget(progress)
    outcome: Future[Any] = Future()
    background = Background(dialog, progress, is_quiet=True)
    background.finished.connect(outcome.set_result)
    background.failed.connect(lambda message: outcome.set_exception(PlutoError(message)))
    background.ended.connect(dialog.accept)
    dialog.rejected.connect(background.drop)
    background.start(work, text)
    dialog.exec()
    if not outcome.done():
        raise PlutoError(f"{text} was cancelled.")
    return outcome.result()
