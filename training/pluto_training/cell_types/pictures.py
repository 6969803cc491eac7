"""Types drawn as dots on held-out tissue. Free of torch."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from napari_pluto.arrays import Floats, Labels, Pixels
from napari_pluto.colours import Colour
from pluto_training.common.datasets import Sample

_FIELD_UM, _SHOWN_MPP = 160, 0.25
_DOT_PX, _LINE_PX = 6, 20


def dotted(sample: Sample, points: Floats, codes: Labels, colours: Mapping[str, Colour]) -> Pixels:
    """The field around the middle nucleus, with a legend. A code past `colours` is grey."""
    size, scale = np.array(sample.pixels.shape[1::-1]), sample.mpp / _SHOWN_MPP
    field = np.minimum(size, round(_FIELD_UM / sample.mpp))
    middle = points[np.abs(points - np.median(points, axis=0)).sum(axis=1).argmin()]
    corner = (middle - field / 2).clip(0, size - field)
    picture = Image.fromarray(sample.pixels).resize(np.ceil(field * scale).astype(int), box=(*corner, *corner + field))
    draw, inks = ImageDraw.Draw(picture), [*colours.values(), (150, 150, 150)]
    for point, code in zip((points - corner) * scale, codes, strict=True):
        draw.circle(tuple(point), _DOT_PX, inks[code], "black")
    for line, (name, colour) in enumerate(colours.items()):
        draw.text((4, line * _LINE_PX), name, colour, ImageFont.load_default(16), stroke_width=2, stroke_fill="black")
    return np.asarray(picture)
