"""napari's Labels layer, tuned for outlines."""

from typing import Any

import napari.layers
import numpy as np
from napari.utils.colormaps import CyclicLabelColormap

from napari_pluto.plugin.overlay import Overlay
from napari_pluto.results.export import COLOUR


class Labels(napari.layers.Labels):
    """napari takes a layer's type from the name of its class."""

    def _update_draw(self, scale_factor: Any, corner_pixels_displayed: Any, shape_threshold: Any) -> None:
        # napari picks a level that is finer than the screen, where thin lines break up into dashes.
        # The next level keeps them whole, and has a quarter of the pixels to draw.
        super()._update_draw(scale_factor, corner_pixels_displayed, np.asarray(shape_threshold) // 2)

    def _reset_thumbnail_level_data(self) -> None:
        # napari would keep its first copy of the coarsest level, and show no new nuclei from far out.
        super()._reset_thumbnail_level_data()
        self._level_materializer = None

    def _calculate_contour(self, labels: Any, data_slice: Any) -> Any:
        if self.contour != 1 or labels.ndim != 2:
            return super()._calculate_contour(labels, data_slice)
        # The same edges as napari's grey-scale morphology finds, several times faster.
        is_edge = np.zeros(labels.shape, bool)
        for edges, ids in ((is_edge, labels), (is_edge.T, labels.T)):
            differs = ids[1:] != ids[:-1]
            edges[1:] |= differs
            edges[:-1] |= differs
        return (labels * is_edge)[data_slice]


def outline_layer(overlay: Overlay, name: str, visible: bool) -> Labels:
    step = overlay.mpp / overlay.fineness
    layer = Labels(
        overlay.levels,
        multiscale=True,
        name=name,
        scale=(step, step),
        translate=((step - overlay.mpp) / 2,) * 2,  # napari places a pixel by its centre.
        units=("um", "um"),
        colormap=CyclicLabelColormap(colors=np.array([(0, 0, 0, 0), (*COLOUR, 255)]) / 255),
        opacity=1.0,
        visible=visible,
    )
    layer.contour = 1
    return layer
