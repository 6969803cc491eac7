"""The reviewed, unsure and named regions, drawn over the slide."""

import numpy as np
import shapely
from qtpy.QtCore import QRect, Qt
from qtpy.QtGui import QBrush, QColor, QPainter, QPen, QTransform

from napari_pluto.figures.shapes import Outline, region_outline
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.canvas.overlay import CanvasOverlay, caption, path_of, stroke
from napari_pluto.storage.corrections.corrections import CorrectionsSnapshot

REVIEWED_COLOUR, UNSURE_COLOUR = (255, 255, 255), (255, 160, 0)
_MOST_DRAWN = 300
"""An import may have thousands of regions, so only this many of the largest in view are drawn."""
_LEAST_CAPTIONED_PX = 60
_LEAST_PX = 6
"""Small regions are drawn at least this large, so that they can be found from far out."""
_MOST_RIMMED_CORNERS = 5000
"""An outline with more in view, as from a map, is drawn as a hairline, which is many times quicker."""


class RegionMarks(CanvasOverlay):
    """It follows the current slide's chosen kind of object, and hides with its outlines."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller.viewer)
        self._controller = controller
        self._snapshot: CorrectionsSnapshot | None = None
        self._marks: list[Outline] = []
        self._tree = shapely.STRtree([])
        self._outlines: dict[tuple[int, int], shapely.Geometry] = {}
        """The simplified areas, by their row and the zoom."""
        self.listen(controller.changed, self._follow)

    def paint(self, painter: QPainter, to_canvas: QTransform) -> None:
        self.paint_cached(painter, to_canvas, self._paint_marks, self._snapshot)

    def _paint_marks(self, painter: QPainter, to_canvas: QTransform) -> None:
        assert self.document is not None
        view, pixel = shapely.box(*self.document.view()), abs(to_canvas.determinant()) ** -0.5
        near = self._tree.query(view)
        for row in near[np.argsort(-shapely.area(self._tree.geometries[near]))[:_MOST_DRAWN]]:
            mark = self._marks[row]
            area = shapely.clip_by_rect(self._simplified(row, pixel), *view.buffer(_LEAST_PX * pixel).bounds)
            path, colour = to_canvas.map(path_of(area)), QColor(*mark.colour)
            if mark.is_left_out:
                painter.fillPath(path, QBrush(colour, Qt.BrushStyle.BDiagPattern))
            if path.elementCount() > _MOST_RIMMED_CORNERS:
                painter.strokePath(path, QPen(colour, 0))
            else:
                stroke(painter, path, colour)
            if mark.label and path.boundingRect().width() > _LEAST_CAPTIONED_PX:
                pieces = shapely.get_parts(shapely.clip_by_rect(area, *view.bounds))
                points = shapely.get_coordinates(max(pieces, key=lambda piece: piece.area, default=None))
                x, y = to_canvas.map(*points[points.sum(axis=1).argmin()]) if len(points) else (0, 0)
                # Under the navigation bar, it could not be read.
                room = QRect(round(x) + 6, max(round(y) + 4, 44 if x < 400 else 4), 200, 20)
                text = painter.fontMetrics().elidedText(mark.label, Qt.TextElideMode.ElideRight, room.width())
                caption(painter, room, Qt.TextFlag.TextSingleLine.value, text, colour)

    def outlines(self) -> list[Outline]:
        return self._marks

    def _simplified(self, row: int, pixel: float) -> shapely.Geometry:
        area, level = self._marks[row].geometry, int(np.floor(np.log2(pixel)))
        if (row, level) not in self._outlines:
            self._outlines[row, level] = area.simplify(2.0**level * 0.7, preserve_topology=False)
        if area.length < _LEAST_PX * pixel * 4 or self._outlines[row, level].is_empty:
            return area.centroid.buffer(_LEAST_PX * pixel / 2, cap_style="square")
        return self._outlines[row, level]

    def _follow(self) -> None:
        document = self._controller.current
        results = document.chosen if document else None
        is_hidden = results is None or (results.has_layer and not results.shows_outlines)
        snapshot = None if results is None or is_hidden else results.snapshot
        if snapshot is not self._snapshot:
            self._snapshot, self._marks = snapshot, _marks_of(snapshot) if snapshot else []
            self._tree, self._outlines = shapely.STRtree([mark.geometry for mark in self._marks]), {}
            self.lay_over(document if self._marks else None)


def _marks_of(snapshot: CorrectionsSnapshot) -> list[Outline]:
    return [
        *(Outline(area, "Reviewed", REVIEWED_COLOUR) for area in snapshot.reviewed),
        *(Outline(area, "Unsure", UNSURE_COLOUR, is_left_out=True) for area in snapshot.unsure),
        *map(region_outline, snapshot.regions),
    ]
