"""The widgets inside napari's window."""

import napari
from qtpy.QtWidgets import QPushButton, QWidget


def main_window(viewer: napari.Viewer) -> QWidget:
    return viewer.window._qt_window


def canvas_widget(viewer: napari.Viewer) -> QWidget:
    return viewer.window._qt_viewer.canvas.native


def drop_targets(viewer: napari.Viewer) -> list[QWidget]:
    """The widgets on which napari takes dropped files: the canvas's holder, and the welcome screen."""
    return [viewer.window._qt_viewer, viewer.window._qt_viewer._welcome_widget]


def layer_docks(viewer: napari.Viewer) -> list[QWidget]:
    return [viewer.window._qt_viewer.dockLayerControls, viewer.window._qt_viewer.dockLayerList]


def new_labels_button(viewer: napari.Viewer) -> QPushButton:
    return viewer.window._qt_viewer.layerButtons.newLabelsButton


def open_viewers() -> list[napari.Viewer]:
    return list(napari.Viewer._instances)
