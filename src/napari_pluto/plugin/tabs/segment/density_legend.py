"""The scale of the overlay's heat map."""

import numpy as np

from napari_pluto.plugin.layers import palette
from napari_pluto.plugin.widgets.colour_bar import ColourBar


class DensityLegend(ColourBar):
    def __init__(self) -> None:
        super().__init__()
        colours = np.rint(255 * palette.heat_colours(np.linspace(0, 1, 255))).astype(np.uint8)
        thousands = np.linspace(0, 1, 5)[1:] ** 2 * palette.DENSEST_PER_MM2 / 1000
        self.show_colours(colours, ["0", *(f"{each:g}k" for each in thousands)])
        self.setToolTip("Nuclei per mm². Zoom in to see each nucleus.")
