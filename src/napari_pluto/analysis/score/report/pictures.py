"""A part of a slide with regions and nuclei drawn over it, within a page."""

import io
from collections.abc import Sequence

import shapely
from markupsafe import Markup

from napari_pluto.figures.canvas import Drawing
from napari_pluto.figures.render import FigureSpec, render, width_for, with_margin
from napari_pluto.geometry import Box, box_on
from napari_pluto.html_page import data_url, tag
from napari_pluto.slide.slide import Slide

_SIDE = 1000
"""Of the picture, in its own pixels."""


def box_around(geometries: Sequence[shapely.Geometry], slide: Slide) -> Box:
    """With a margin, and within the slide."""
    return box_on(slide, with_margin(Box(*shapely.total_bounds(geometries))))


def slide_figure(slide: Slide, box: Box, caption: str, drawings: Sequence[Drawing]) -> Markup:
    picture = render(FigureSpec(slide, box, width_for(box, _SIDE), drawings))
    picture.save(jpeg := io.BytesIO(), "JPEG", quality=85, subsampling=0)
    return tag("figure", tag("img", alt=caption, src=data_url(jpeg.getvalue(), "jpeg")), tag("figcaption", caption))
