"""From places on napari's canvas to a slide's level-0 pixels, and back."""

import napari
import numpy as np
from qtpy.QtCore import QPointF

from napari_pluto.arrays import Floats
from napari_pluto.plugin.app.document import Document

Point = tuple[float, float]
_MPP_AT_1X = 10.0
"""By convention 40× is 0.25 µm a pixel."""


def slide_point(document: Document, place: QPointF) -> Point:
    viewer = document.viewer
    offset = np.array([place.y(), place.x()]) - np.divide(viewer.canvas.size, 2)
    return document.to_slide(viewer.scene.camera.center[-2:] + offset / _signed_zoom(viewer))


def canvas_place(document: Document, point: Point) -> QPointF:
    viewer = document.viewer
    offset = (_world(document, point) - viewer.scene.camera.center[-2:]) * _signed_zoom(viewer)
    y, x = offset + np.divide(viewer.canvas.size, 2)
    return QPointF(x, y)


def centre_on(document: Document, point: Point) -> None:
    document.viewer.scene.camera.center = (0, *_world(document, point))


def screen_px(document: Document) -> float:
    """The side of a screen pixel, in level-0 pixels."""
    return 1 / float(document.viewer.scene.camera.zoom * document.image.scale[-1])


def magnification(document: Document) -> float:
    return _MPP_AT_1X / (screen_px(document) * document.slide.require_mpp())


def set_magnification(document: Document, wanted: float) -> None:
    document.viewer.scene.camera.zoom *= wanted / magnification(document)


def _world(document: Document, point: Point) -> Floats:
    return np.array(document.image.data_to_world((point[1] - 0.5, point[0] - 0.5)))


def _signed_zoom(viewer: napari.Viewer) -> Floats:
    """The zoom along y and x, which is negative where the camera is flipped."""
    camera = viewer.scene.camera
    return camera.zoom * np.where(np.equal(tuple(map(str, camera.orientation2d)), ("down", "right")), 1.0, -1.0)
