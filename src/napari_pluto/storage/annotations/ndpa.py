"""Hamamatsu NDP.view's XML, whose coordinates are nanometres from the centre of the glass."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import shapely
import tifffile

from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.storage.annotations.model import Annotation, ConversionNotes, Frame, read_hex
from napari_pluto.storage.annotations.outlines import checked, ellipse, from_path
from napari_pluto.storage.annotations.xml_tags import Tag

VIEW = "ndpviewstate"
_OFFSET_TAGS = (65422, 65423)
"""The nanometres from the centre of the glass to the centre of the image, in x and y."""
_NANOMETRES_IN = {tifffile.RESUNIT.CENTIMETER: 1e7, tifffile.RESUNIT.INCH: 2.54e7}
_BOX = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])

ToPixels = Callable[[Floats], Floats]


def read_ndpa(views: Iterator[Tag], path: Path, slide: Frame | None, report: ConversionNotes) -> Iterator[Annotation]:
    """With no slide, the NDPI is looked for where NDP.view has it: `a.ndpi` beside `a.ndpi.ndpa`."""
    to_pixels = _pixels_of(path.with_suffix("") if slide is None else slide.path, path)
    for view in views:
        if (unit := view.text("coordformat")).lower() not in ("", "nanometers"):
            raise view.fault(f"its coordinates are in {unit[:40]!r}, and only nanometers are read")
        drawings, title = view.inside("annotation"), view.text("title")
        report.count("Left out saved views, which have no shape", not drawings)
        for drawing in drawings:
            shape, colour = _shape(drawing, to_pixels, report), read_hex(drawing.text("color"), report)
            yield Annotation(
                shape,
                title,
                colour if title else None,
                name=title,
                colour=None if title else colour,
                metadata={"details": details} if (details := view.text("details")) else {},
                is_ellipse=drawing.text("type").lower() == "circle",
            )


def _pixels_of(scan: Path, annotations: Path) -> ToPixels:
    try:
        with tifffile.TiffFile(scan) as file:
            page = file.pages.first
            if page.is_ndpi:
                offset = np.array([page.tags.valueof(code, 0) for code in _OFFSET_TAGS], np.int64).astype(np.int32)
                pixels_per_nm = np.divide(page.resolution, _NANOMETRES_IN[tifffile.RESUNIT(page.resolutionunit)])
                centre = np.array([page.imagewidth, page.imagelength]) / 2
                return lambda points: checked((points - offset) * pixels_per_nm + centre)
    except (OSError, ValueError, LookupError):
        pass
    raise PlutoError(
        f"{annotations.name} is NDP.view's, and only the NDPI that it was drawn on records where its shapes lie. "
        "Give that slide."
    )


def _shape(drawing: Tag, to_pixels: ToPixels, report: ConversionNotes) -> shapely.Geometry:
    kind = drawing.text("type").lower()

    def place(tag: Tag, number: str = "") -> tuple[float, float]:
        return tag.number(f"x{number}"), tag.number(f"y{number}")

    if kind == "circle":
        return ellipse(to_pixels(np.array(place(drawing)) + drawing.number("radius") * _BOX))
    if drawing.text("x1"):
        corners = [place(drawing, "1"), place(drawing, "2")]
    else:
        corners = [place(drawing)] if drawing.text("x") else list(map(place, drawing.inside("point")))
    if not corners:
        return shapely.Polygon()
    points = to_pixels(np.array(corners))
    if len(points) > 1 and (kind != "freehand" or drawing.text("closed").lower() in ("0", "false")):
        report.count("Read arrows, rulers and open outlines as lines")
        return shapely.LineString(points)
    return from_path(points)
