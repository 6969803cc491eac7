"""Noticing that the viewer is about to go, which neither napari nor Qt tells a docked widget."""

import atexit
from collections.abc import Callable

import napari
from qtpy.QtCore import QEvent, QObject

from napari_pluto.plugin.compat.window import main_window
from napari_pluto.plugin.widgets.tab import Part


class ClosingWatch(Part, QObject):
    """Calls `close` when the window is closed, or when Python exits with it open."""

    def __init__(self, viewer: napari.Viewer, close: Callable[[], object], parent: QObject) -> None:
        super().__init__(parent)
        self._viewer, self._window, self._close = viewer, main_window(viewer), close
        self._window.installEventFilter(self)
        # The viewer stops slicing before it removes layers, which matters since dask's threads are gone by then.
        atexit.register(viewer.close)

    def release(self) -> None:
        self._window.removeEventFilter(self)
        atexit.unregister(self._viewer.close)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() != QEvent.Type.Close:
            return False
        watched.event(event)  # napari may ask first, and the user may say no.
        if event.isAccepted():
            self._close()
        return True
