"""Refusing regions that do not fit their slide, since they would give a plausible count of the wrong place."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import shapely

from napari_pluto.arrays import Floats, Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import MPP_RANGE, SAME_SCALE, Box, whole_box
from napari_pluto.storage.annotations.left_out import leaves_out
from napari_pluto.storage.annotations.model import AREA_UM2, Annotation, ConversionNotes, Frame

_MOST_OFF = 0.5
_MOST_OFF_AROUND = 0.9
"""The limit for shapes that come from no file, and for a file's only region if it surrounds the whole slide."""
_DOWNSAMPLES = (2, 4, 8, 16, 32, 64)
_CORNER = 4
"""Regions that would fit at this many times their scale are remarked on. They may just as well be small."""
_PROBES = 48
_GLASS_LEVEL, _GLASS_SPREAD = 200, 16
"""Glass is brighter and flatter than this. The palest tissue has more texture."""


class ReadableSlide(Frame, Protocol):
    @property
    def mpp(self) -> float | None: ...
    @property
    def recorded_mpp(self) -> float | None: ...
    def read_resized(self, box: Box, width: int, height: int) -> Pixels: ...


def require_fit(regions: Sequence[Annotation], slide: ReadableSlide, file_name: str, report: ConversionNotes) -> None:
    """Check a file's regions against the slide's resolution, its edges and its pixels."""
    subject, name = f"The regions of {file_name}", slide.path.name
    drawn_mpp, known = _drawn_mpp(regions) or report.stated_mpp, (slide.recorded_mpp, slide.mpp)
    # On a slide with no resolution of its own, the other tool's figure was a placeholder too.
    is_comparable = slide.recorded_mpp and drawn_mpp and MPP_RANGE[0] <= drawn_mpp <= MPP_RANGE[1]
    if is_comparable and drawn_mpp and not any(mpp and 1 / SAME_SCALE < drawn_mpp / mpp < SAME_SCALE for mpp in known):
        raise PlutoError(
            f"{subject} were drawn at {drawn_mpp:.3g} microns per pixel, and {name} has {slide.mpp:.3g}. "
            "Give the image that they were drawn on, or scale them to this slide's level-0 pixels."
        )
    shapes = [each.geometry for each in regions]
    kept = [each.geometry for each in regions if not leaves_out(each.label)]
    if max(shapely.total_bounds(shapes)) <= 1:
        raise PlutoError(f"{subject} lie within one pixel, so they may be fractions of {name}. Give level-0 pixels.")
    is_around = len(shapes) == 1 and shapes[0].covers(_whole(slide))
    _require_on_slide(kept or shapes, slide, subject, _MOST_OFF_AROUND if is_around else _MOST_OFF)
    if kept:
        _require_on_tissue(kept, shapely.total_bounds(shapes), slide, subject)
    if kept and not is_comparable and _fits(shapely.total_bounds(shapes) * _CORNER, slide):
        report.say(
            "Its regions all lie in the slide's top-left corner. If they were drawn on a reduced image, "
            "scale them to level-0 pixels"
        )


def require_on_slide(shapes: Sequence[shapely.Geometry], slide: Frame) -> None:
    """The check for shapes that come from no file. One that surrounds the slide means all of it."""
    if not shapely.covers(shapes, _whole(slide)).any():
        _require_on_slide(shapes, slide, "The regions", _MOST_OFF_AROUND)


def _drawn_mpp(regions: Sequence[Annotation]) -> float | None:
    """QuPath and ImageScope may store a region's area in square microns, which gives the size of their pixels."""
    areas = [(each.measurements.get(AREA_UM2, 0), each.geometry.area) for each in regions]
    ratios = [microns / pixels for microns, pixels in areas if microns > 0]
    return float(np.sqrt(np.median(ratios))) if ratios else None


def _whole(slide: Frame) -> shapely.Polygon:
    return shapely.box(*whole_box(slide))


def _fits(bounds: Floats, slide: Frame) -> bool:
    """With some slack, since outlines are often drawn a little past the edge."""
    shares = np.reshape(bounds, (2, 2)) / (slide.width, slide.height)
    return bool((np.abs(shares - 0.5) < 0.55).all())


def _require_on_slide(shapes: Sequence[shapely.Geometry], slide: Frame, subject: str, most_off: float) -> None:
    if not (area := shapely.area(shapes).sum()):
        return
    off = 1 - shapely.area(shapely.intersection(shapes, _whole(slide))).sum() / area
    if off <= most_off:
        return
    bounds = shapely.total_bounds(shapes)
    cause = "They may be another slide's, or drawn on a finer scan. Give them in this slide's level-0 pixels."
    if any(slide.origin) and _fits(bounds - np.tile(slide.origin, 2), slide):
        cause = _offset_cause(slide)
    left, top, right, bottom = bounds
    raise PlutoError(
        f"{subject} lie {100 * off:.3g}% outside {slide.path.name}: they run from ({left:.0f}, {top:.0f}) to "
        f"({right:.0f}, {bottom:.0f}), and it is {slide.width} × {slide.height} px. {cause}"
    )


def _offset_cause(slide: Frame) -> str:
    return f"They seem to count from the corner of the whole glass, as OpenSlide does. Subtract {slide.origin}."


def _require_on_tissue(shapes: list[shapely.Geometry], bounds: Floats, slide: ReadableSlide, subject: str) -> None:
    """Regions on blank glass are refused only if another scale or origin puts them on tissue."""
    if not (readings := list(_other_readings(bounds, slide))):
        return
    points, side = _points_in(shapes), float(np.sqrt(shapely.area(shapes).max())) / 8
    if (share := _tissue_share(points, side, slide)) > 0.2:
        return
    tried = [(_tissue_share(points * scale - shift, side * scale, slide), cause) for scale, shift, cause in readings]
    best, cause = max(tried, key=lambda each: each[0])
    if best >= (0.6 if share else 0.25):
        raise PlutoError(f"{subject} lie {100 * (1 - share):.0f}% on the blank glass of {slide.path.name}. {cause}")


def _other_readings(bounds: Floats, slide: Frame) -> Iterator[tuple[int, Floats, str]]:
    """Each scale and shift that would also fit the slide, with what it would mean."""
    if any(slide.origin) and _fits(bounds - np.tile(slide.origin, 2), slide):
        yield 1, np.array(slide.origin, float), _offset_cause(slide)
    for scale in _DOWNSAMPLES:
        if _fits(bounds * scale, slide):
            cause = (
                f"At {scale} times their scale they lie on tissue, so they may be in microns, or drawn on a reduced "
                "image. Give them in the slide's level-0 pixels."
            )
            yield scale, np.zeros(2), cause


def _points_in(shapes: list[shapely.Geometry]) -> Floats:
    """Points that are spread evenly over the shapes, and are the same in every run."""
    random, parts, points = np.random.default_rng(0), shapely.get_parts(shapes), []
    for part in random.choice(parts, _PROBES, p=shapely.area(parts) / shapely.area(parts).sum()):
        tried = random.uniform(part.bounds[:2], part.bounds[2:], (32, 2))
        inside = tried[shapely.contains_xy(part, *tried.T)]
        points.append(inside[0] if len(inside) else shapely.get_coordinates(part.point_on_surface())[0])
    return np.array(points)


def _tissue_share(points: Floats, side: float, slide: ReadableSlide) -> float:
    """The share of the points around which the slide is not blank."""
    reach = min(max(side, 16), 256) / 2
    patches = [slide.read_resized(Box(x - reach, y - reach, x + reach, y + reach), 16, 16) for x, y in points.tolist()]
    dark, light = np.percentile(np.min(patches, axis=3), [5, 95], axis=(1, 2))
    return float(np.mean((dark < _GLASS_LEVEL) | (light - dark > _GLASS_SPREAD)))
