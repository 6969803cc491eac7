"""The smart outline: from a box and some clicks to the shape of what is in the box."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import shapely
from scipy.ndimage import gaussian_filter
from skimage.measure import find_contours

from napari_pluto.analysis.contract import Analysis
from napari_pluto.analysis.warm import LastModel
from napari_pluto.arrays import Floats
from napari_pluto.errors import ModelError
from napari_pluto.geometry import Box, box_on
from napari_pluto.models.outliner.files import SIDE, find_weights, missing_extra
from napari_pluto.progress import LOADING, SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.corrections.pending_edit import mended

if TYPE_CHECKING:
    from napari_pluto.models.outliner.network import Outliner

Point = tuple[float, float]
_MOST_BOXES_ACROSS, _CLOSE_BOXES_ACROSS = 48, 16
"""The mask has only 256 squares a side, so a view of over `_MOST_BOXES_ACROSS` gives way to a closer window."""
_MARGIN = 0.02
"""How far an outline may reach past its box, as a share of the box's size."""
_THRESHOLD = -1.0
"""A logit. At 0 the network's outlines lie inside the glands of GlaS's training images."""
_SMOOTHING = 0.02
"""As a share of the box's size. Without it, an outline is frayed."""
_TOLERANCE_SQUARES = 0.1
_KEPT_WINDOWS = 4
"""An encoded window takes 17 MB."""
_last = LastModel["Outliner"]()
_encoded: dict[tuple[str, Box], Any] = {}


class SmartOutline(Analysis[shapely.Geometry]):
    """It stores nothing. Everything is in level-0 pixels."""

    name: ClassVar[str] = "outline"

    window: Box
    """What the network sees. Its encoding is kept, so further prompts in it are quick."""
    box: Box | None = None
    """With none, the window is only encoded."""
    inside: tuple[Point, ...] = ()
    outside: tuple[Point, ...] = ()

    @property
    def is_remembered(self) -> bool:
        return False

    def run(self, store: SlideStore, progress: Progress) -> shapely.Geometry:
        return self.outline(store.slide, progress)

    def answer(self, result: shapely.Geometry) -> Mapping[str, str]:
        return {"wkb": result.wkb_hex}

    def outline(self, slide: Slide, progress: Progress = SILENT) -> shapely.Geometry:
        """A valid polygon, which is empty if nothing was found."""
        outliner = _warm_outliner(self.device, progress)
        if (encoded := _encoded.pop(key := (slide.stamp(), self.window), None)) is None:
            progress.stage("Reading the view")
            encoded = outliner.encode(slide.read_resized(self.window, SIDE, SIDE))
        _encoded[key] = encoded
        for old in list(_encoded)[:-_KEPT_WINDOWS]:
            del _encoded[old]
        if self.box is None:
            return shapely.Polygon()
        progress.stage("Outlining")
        origin, size = np.reshape(self.window[:2], (1, 2)), np.array([self.window.width, self.window.height])
        corners = np.reshape(shapely.MultiPoint([self.box[:2], self.box[2:], *self.inside]).bounds, (2, 2))
        clicks = np.reshape([*self.inside, *self.outside], (-1, 2))
        is_inside = [True] * len(self.inside) + [False] * len(self.outside)
        logits = outliner.logits(encoded, (corners - origin) / size * SIDE, (clicks - origin) / size * SIDE, is_inside)
        logits = gaussian_filter(logits, (_SMOOTHING * np.ptp(corners, axis=0) / size * len(logits))[::-1])
        found = shapely.transform(_positive_part(logits - _THRESHOLD), lambda points: origin + points * size)
        allowed = shapely.box(*(corners + _MARGIN * np.ptp(corners, axis=0) * [[-1], [1]]).ravel())
        return self._meant_part(found.intersection(allowed))

    def _meant_part(self, found: shapely.Geometry) -> shapely.Geometry:
        """The largest piece and any that was clicked. Holes, such as a gland's lumen, are filled unless clicked."""
        pieces = sorted(shapely.get_parts(mended([found])), key=lambda piece: -piece.area)
        inside, outside = shapely.MultiPoint(self.inside), shapely.MultiPoint(self.outside)
        kept = [
            shapely.Polygon(
                piece.exterior, [ring for ring in piece.interiors if shapely.Polygon(ring).intersects(outside)]
            )
            for piece in pieces
            if piece is pieces[0] or piece.intersects(inside)
        ]
        return shapely.union_all([shapely.Polygon(), *kept])


def _positive_part(logits: Floats) -> shapely.Geometry:
    """Where the logits are over 0, in shares of the picture's side. The border runs smoothly between the squares."""
    contours = find_contours(np.pad(np.pad(logits, 1, "edge"), 1, constant_values=-1), 0)
    lines = shapely.MultiLineString([contour[:, ::-1] - 1.5 for contour in contours])
    area = shapely.clip_by_rect(shapely.build_area(lines).simplify(_TOLERANCE_SQUARES), 0, 0, *logits.shape)
    return shapely.transform(shapely.make_valid(area), lambda points: points / len(logits))


def _warm_outliner(device: str, progress: Progress) -> "Outliner":
    if reason := missing_extra():
        raise ModelError(reason)

    def load() -> "Outliner":
        folder = find_weights(progress)
        progress.stage(LOADING)  # A download has its own stage.
        from napari_pluto.models.outliner.network import load_outliner

        return load_outliner(folder, device, progress)

    return _last.get(device, load, progress)


def window_for(box: Box, view: Box, earlier: Box | None = None) -> Box:
    """The view, unless the box is too small in it. Then a closer window, which is the `earlier` one if that will do."""
    side = max(box.width, box.height)
    for window in filter(None, (view, earlier)):
        if (
            shapely.box(*window).covers(shapely.box(*box))
            and max(window.width, window.height) <= _MOST_BOXES_ACROSS * side
        ):
            return window
    corners = np.reshape(shapely.MultiPoint([box[:2], box[2:], view[:2], view[2:]]).bounds, (2, 2))
    close = np.add(box.centre, [[-_CLOSE_BOXES_ACROSS * side / 2], [_CLOSE_BOXES_ACROSS * side / 2]])
    return Box(*close.clip(*corners).ravel().tolist())


def outline(
    slide: Slide | str | os.PathLike[str],
    box: Sequence[float],
    inside: Sequence[Point] = (),
    outside: Sequence[Point] = (),
    *,
    view: Sequence[float] | None = None,
    device: str = "auto",
) -> shapely.Geometry:
    """The outline of the region, gland or nucleus in a box (left, top, right, bottom). It is empty if none is found.

    `inside` and `outside` are points that it should hold, or leave out. `view` is the box that the network sees, by
    default four times as wide and high. Calls on the same view share its encoding, which is the slow part.
    """
    slide = slide if isinstance(slide, Slide) else open_slide(slide)
    box = box_on(slide, box)
    reach = 2 * max(box.width, box.height)
    seen = box_on(slide, np.add(box.centre, [[-reach], [reach]]).ravel() if view is None else view)
    prompt = SmartOutline(window=window_for(box, seen), box=box, inside=inside, outside=outside, device=device)
    return prompt.outline(slide)
