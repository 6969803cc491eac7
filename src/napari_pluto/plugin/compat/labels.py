"""Hooks into how napari draws a Labels layer."""

import inspect
from typing import Any

import napari.layers
import numpy as np

from napari_pluto.arrays import Labels, Mask
from napari_pluto.plugin.compat.patching import attempt

_OVERRIDDEN = ("_update_draw", "_reset_thumbnail_level_data", "_calculate_contour")


class HookedLabels(napari.layers.Labels):
    """A multiscale layer that cannot be painted, and whose data change by themselves."""

    def __init__(self, levels: list[Any], **options: Any) -> None:
        _remove_unfitting_hooks()
        super().__init__(levels, multiscale=True, **options)
        with attempt("add outlines quickly"):
            # Building the visuals of these tools is most of the time that it takes to add the layer.
            for tool in ("polygon", "brush_stroke"):
                self._overlays[tool].visible = False

    def on_zoom(self, world_per_screen_px: float) -> bool:
        """Returns whether the present level now holds other data."""
        return False

    def is_filled(self, labels: Labels) -> bool:
        """Whether these labels are drawn whole, although the layer shows contours."""
        return False

    def thin_contour(self, labels: Labels) -> Mask:
        """The pixels to draw while `contour` is 1."""
        raise NotImplementedError

    def show_changes(self, labels: Labels) -> None:
        """Send the screen only the view's labels that differ, which is several times quicker than a refresh."""
        with attempt("show edits quickly"):
            shown = self._slice.image.raw
            if self.loaded and list(self._slice_input.displayed) == [0, 1] and shown.shape == labels.shape:
                return self._patch(shown, labels)
        self.refresh(extent=False, thumbnail=False)

    def _patch(self, shown: Labels, labels: Labels) -> None:
        if (differs := shown != labels).any():
            shown[:], reach = labels, self.contour
            spans = (np.flatnonzero(differs.any(axis=axis)) for axis in (1, 0))
            self._updated_slice = tuple(
                slice(max(0, span[0] - reach), min(side, span[-1] + 1 + reach))
                for span, side in zip(spans, labels.shape, strict=True)
            )
            # The canvas is told directly. An event would reach the layer list, which would redraw the window.
            with self.events.blocker():
                self._partial_labels_refresh()

    def _update_draw(self, scale_factor: Any, corner_pixels_displayed: Any, shape_threshold: Any) -> None:
        level, is_stale = self.data_level, self.on_zoom(scale_factor)
        # napari picks a level that is finer than the screen, where thin lines break up into dashes.
        # The next level keeps them whole, and has a quarter of the pixels to draw.
        super()._update_draw(scale_factor, corner_pixels_displayed, np.asarray(shape_threshold) // 2)
        if is_stale and level == self.data_level:
            self.refresh(extent=False, thumbnail=False)

    def _reset_thumbnail_level_data(self) -> None:
        # napari would keep its first copy of the coarsest level, and show no new nuclei from far out.
        super()._reset_thumbnail_level_data()
        self._level_materializer = None

    def _calculate_contour(self, labels: Any, data_slice: Any) -> Any:
        if self.is_filled(labels):
            return None
        if self.contour != 1 or labels.ndim != 2:
            return super()._calculate_contour(labels, data_slice)
        return (labels * self.thin_contour(labels))[data_slice]


def _remove_unfitting_hooks() -> None:
    """Leave napari its own method wherever that takes other arguments than the hook does."""
    for name in vars(HookedLabels).keys() & _OVERRIDDEN:
        hook = getattr(HookedLabels, name)
        delattr(HookedLabels, name)
        with attempt("draw outlines at their best"):
            theirs, ours = (list(inspect.signature(each).parameters) for each in (getattr(HookedLabels, name), hook))
            if theirs != ours:
                raise TypeError(f"{name} takes {', '.join(theirs)}")
            setattr(HookedLabels, name, hook)
