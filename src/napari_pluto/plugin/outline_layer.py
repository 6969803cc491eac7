"""napari's Labels layer, tuned for outlines."""

from typing import Any

import napari.layers
import numpy as np

from napari_pluto.arrays import Mask
from napari_pluto.geometry import Box
from napari_pluto.plugin import palette
from napari_pluto.plugin.overlay import DENSITY_FROM_MPP, Overlay

_MARGIN = 64
"""In pixels of a level. Objects this far off may still tint the heat map."""
_BOLD_UNDER_MPP = 0.35
"""On finer pixels, an outline that is one pixel wide is too thin for its colour to be read."""


class Labels(napari.layers.Labels):
    """napari takes a layer's type from the name of its class."""

    def __init__(self, overlay: Overlay, **options: Any) -> None:
        self._overlay = overlay
        super().__init__(overlay.levels, multiscale=True, **options)
        # This layer cannot be painted, and building the visuals of these tools is most of the time to add it.
        for tool in ("polygon", "brush_stroke"):
            self._overlays[tool].visible = False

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
        """Send the screen only the pixels that differ. After an edit, that is several times quicker than a refresh."""
        if not self.visible:
            return
        shown, labels = self._slice.image.raw, self._read_view()
        if not self.loaded or list(self._slice_input.displayed) != [0, 1] or shown.shape != labels.shape:
            self.refresh(extent=False, thumbnail=False)
        elif (differs := shown != labels).any():
            shown[:], reach = labels, self.contour
            spans = (np.flatnonzero(differs.any(axis=axis)) for axis in (1, 0))
            self._updated_slice = tuple(
                slice(max(0, span[0] - reach), min(side, span[-1] + 1 + reach))
                for span, side in zip(spans, labels.shape, strict=True)
            )
            # The canvas hears of it directly. So would the layer list, and have the window drawn a second time.
            with self.events.blocker():
                self._partial_labels_refresh()

    def _read_view(self) -> Any:
        (top, left), (bottom, right) = self.corner_pixels
        level = self._overlay.levels[self.data_level]
        return level.read(Box(left, top, min(right + 1, level.shape[1]), min(bottom + 1, level.shape[0])))

    def _update_draw(self, scale_factor: Any, corner_pixels_displayed: Any, shape_threshold: Any) -> None:
        level, showed_density = self.data_level, self.shows_density
        self._overlay.is_far = scale_factor >= DENSITY_FROM_MPP
        # napari picks a level that is finer than the screen, where thin lines break up into dashes.
        # The next level keeps them whole, and has a quarter of the pixels to draw.
        super()._update_draw(scale_factor, corner_pixels_displayed, np.asarray(shape_threshold) // 2)
        if level == self.data_level and showed_density != self.shows_density:
            self.refresh(extent=False, thumbnail=False)

    def _reset_thumbnail_level_data(self) -> None:
        # napari would keep its first copy of the coarsest level, and show no new nuclei from far out.
        super()._reset_thumbnail_level_data()
        self._level_materializer = None

    def _calculate_contour(self, labels: Any, data_slice: Any) -> Any:
        if palette.is_heat(labels):
            return None
        if self.contour != 1 or labels.ndim != 2:
            return super()._calculate_contour(labels, data_slice)
        is_edge = edges_of(labels)
        step_um = self._overlay.mpp * self._overlay.width / self._overlay.levels[self.data_level].shape[1]
        if self._overlay.colouring and step_um < _BOLD_UNDER_MPP:
            is_edge = _widened(is_edge)
        return (labels * is_edge)[data_slice]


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
