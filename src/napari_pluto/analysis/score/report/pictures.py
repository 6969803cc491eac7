"""A part of a slide with regions and nuclei drawn over it, as SVG within a page."""

import io
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from markupsafe import Markup
from PIL import Image

from napari_pluto.arrays import Floats
from napari_pluto.geometry import Box
from napari_pluto.html_page import data_url, tag
from napari_pluto.slide.slide import Slide

_SIDE = 1000
"""Of the picture, in its own pixels."""
_MOST_DOTS = 30_000
_MARGIN = 0.06


class Outline(NamedTuple):
    geometry: shapely.Geometry
    label: str
    colour: str


class Dots(NamedTuple):
    places: Floats
    """(N, 2), in level-0 pixels."""
    colour: str


def box_around(geometries: Sequence[shapely.Geometry], slide: Slide) -> Box:
    """With a margin, and within the slide."""
    bounds = Box(*shapely.total_bounds(geometries))
    margin = max(1, _MARGIN * max(bounds.width, bounds.height)) * np.array([-1, -1, 1, 1])
    return Box(*np.clip(bounds + margin, 0, [slide.width, slide.height] * 2).tolist())


def slide_figure(
    slide: Slide, box: Box, caption: str, outlines: Sequence[Outline], dots: Sequence[Dots] = ()
) -> Markup:
    """The pixels come from the pyramid alone, so the label's picture and the file's metadata cannot get in."""
    scale = _SIDE / max(box.width, box.height)
    width, height = (max(1, round(length * scale)) for length in (box.width, box.height))
    Image.fromarray(slide.read_resized(box, width, height)).save(jpeg := io.BytesIO(), "JPEG", quality=85)

    def placed(points: Floats) -> Floats:
        return (points - box[:2]) * scale

    um_a_pixel = slide.require_mpp() / scale
    shapes = [each._replace(geometry=shapely.transform(each.geometry, placed).simplify(0.5)) for each in outlines]
    parts = [
        tag("image", href=data_url(jpeg.getvalue(), "jpeg"), width=width, height=height),
        *_dots([each._replace(places=placed(each.places)) for each in dots], (width, height), um_a_pixel),
        *(_line(_path(each.geometry), each.colour) for each in shapes),
        *(_label(each) for each in shapes if each.label and not each.geometry.is_empty),
        *_scale_bar(width, height, um_a_pixel),
    ]
    picture = tag("svg", *parts, viewBox=f"0 0 {width} {height}", preserveAspectRatio="xMinYMin", role="img")
    return tag("figure", picture, tag("figcaption", caption))


def _dots(groups: Sequence[Dots], size: tuple[int, int], um_a_pixel: float) -> Iterator[Markup]:
    """Subsample all groups with one stride, to at most 30,000 dots."""
    inside = [places[((places >= 0) & (places <= size)).all(axis=1)] for places, _ in groups]
    step = max(1, math.ceil(sum(map(len, inside)) / _MOST_DOTS))
    for places, (_, colour) in zip(inside, groups, strict=True):
        marks = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in places[::step])
        yield tag(
            "path", d=marks, stroke=colour, stroke_width=f"{max(3, 3.5 / um_a_pixel):.1f}", stroke_linecap="round"
        )


def _path(geometry: shapely.Geometry) -> str:
    rings = shapely.get_rings(shapely.get_parts(geometry))
    return "".join("M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in ring.coords) + "Z" for ring in rings)


def _line(path: str, colour: str) -> Markup:
    """With a rim, to stand out on any stain."""
    strokes = (tag("path", d=path, stroke=ink, stroke_width=width) for ink, width in (("white", 8), (colour, 5)))
    return tag("g", *strokes, fill="none", stroke_linejoin="round")


def _label(outline: Outline) -> Markup:
    x, y = outline.geometry.point_on_surface().coords[0]
    return _text(outline.label, x, y, outline.colour, "middle")


def _text(text: str, x: float, y: float, colour: str, anchor: str) -> Markup:
    style = {"font_size": 34, "font_weight": "bold", "stroke": "white", "stroke_width": 6, "paint_order": "stroke"}
    return tag("text", text, x=round(x), y=round(y), fill=colour, text_anchor=anchor, **style)


def _scale_bar(width: int, height: int, um_a_pixel: float) -> list[Markup]:
    longest = width * um_a_pixel / 4
    decade = 10 ** math.floor(math.log10(longest))
    um = max(step * decade for step in (1, 2, 5) if step * decade <= longest)
    words = f"{um / 1000:g} mm" if um >= 1000 else f"{um:g} µm"
    return [_line(f"M20 {height - 20}h{um / um_a_pixel:.1f}", "black"), _text(words, 20, height - 34, "black", "start")]
