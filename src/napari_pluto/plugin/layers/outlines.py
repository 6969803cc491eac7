"""napari's Labels layer, tuned for outlines."""

from typing import Any

import numpy as np

from napari_pluto.arrays import Mask
from napari_pluto.geometry import Box
from napari_pluto.plugin.compat.labels import HookedLabels
from napari_pluto.plugin.layers import palette
from napari_pluto.plugin.layers.overlay import DENSITY_FROM_MPP, Overlay

_MARGIN = 64
"""In pixels of a level. Objects this far outside the view may still tint the density map."""
_BOLD_UNDER_MPP = 0.35
"""On finer pixels, an outline that is one pixel wide is too thin for its colour to be read."""


class Labels(HookedLabels):
    """napari takes a layer's type from the name of its class."""

    def __init__(self, overlay: Overlay, **options: Any) -> None:
        self._overlay = overlay
        super().__init__(overlay.levels, **options)

    @property
    def shows_density(self) -> bool:
        return self._overlay.shows_density(self._overlay.levels[self.data_level].shape)

    def drawn_box(self) -> Box:
        """In level-0 pixels: what napari has drawn and keeps until the view leaves it, with a margin."""
        height, width = self._overlay.levels[self.data_level].shape
        (top, left), (bottom, right) = self.corner_pixels + np.array([[-_MARGIN], [_MARGIN]])
        return Box(left, top, right, bottom).scaled(self._overlay.width / width, self._overlay.height / height)

    def draw_ahead(self) -> None:
        """Rasterise what the next refresh needs, the view and the thumbnail, so that it only has to show them."""
        self._read_view()
        height, width = self._overlay.levels[-1].shape
        self._overlay.levels[-1].read(Box(0, 0, width, height))

    def refresh_changes(self) -> None:
        if self.visible:
            self.show_changes(self._read_view())

    def on_zoom(self, world_per_screen_px: float) -> bool:
        showed_density = self.shows_density
        self._overlay.is_far = world_per_screen_px >= DENSITY_FROM_MPP
        return showed_density != self.shows_density

    def is_filled(self, labels: Any) -> bool:
        return palette.is_heat(labels)

    def thin_contour(self, labels: Any) -> Mask:
        step_um = self._overlay.mpp * self._overlay.width / self._overlay.levels[self.data_level].shape[1]
        return _widened(edges_of(labels)) if self._overlay.colouring and step_um < _BOLD_UNDER_MPP else edges_of(labels)

    def _read_view(self) -> Any:
        (top, left), (bottom, right) = self.corner_pixels
        level = self._overlay.levels[self.data_level]
        return level.read(Box(left, top, min(right + 1, level.shape[1]), min(bottom + 1, level.shape[0])))


def edges_of(labels: Any) -> Mask:
    """The same edges as napari's grey-scale morphology finds, several times faster."""
    is_edge = np.zeros(labels.shape, bool)
    for edges, ids in ((is_edge, labels), (is_edge.T, labels.T)):
        differs = ids[1:] != ids[:-1]
        edges[1:] |= differs
        edges[:-1] |= differs
    return is_edge


def _widened(mask: Mask) -> Mask:
    wider = mask.copy()
    for new, old in ((wider, mask), (wider.T, mask.T)):
        new[1:] |= old[:-1]
        new[:-1] |= old[1:]
    return wider


def outline_layer(overlay: Overlay, name: str, visible: bool) -> Labels:
    step = overlay.mpp / overlay.fineness
    layer = Labels(
        overlay,
        name=name,
        scale=(step, step),
        translate=((step - overlay.mpp) / 2,) * 2,  # napari places a pixel by its centre.
        units=("um", "um"),
        colormap=palette.colormap(),
        opacity=1.0,
        visible=visible,
    )
    layer.contour = 1
    return layer
