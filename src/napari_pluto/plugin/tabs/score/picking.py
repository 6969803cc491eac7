"""The link between the view and the table of cells, and the rings around the chosen cell and the hotspots."""

from collections.abc import Sequence

import napari
import numpy as np
from qtpy.QtCore import QObject, QPointF, QRect, Qt
from qtpy.QtGui import QColor, QPainter, QPainterPath, QTransform

from napari_pluto.analysis.score.hotspots import Hotspot
from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.figures.shapes import Outline, hotspot_outline
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.canvas.overlay import caption, stroke
from napari_pluto.plugin.canvas.places import centre_on, magnification, set_magnification
from napari_pluto.plugin.canvas.tool import CanvasTool
from napari_pluto.plugin.tabs.score.cells import CellTable
from napari_pluto.plugin.tabs.score.state import Selection
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.storage.positivity import GRADE_NAMES

_CLOSE_MAGNIFICATION = 40
_CLOSE_ENOUGH = 19


_LEAST_RADIUS_PX = 8
_RING_TO_NUCLEUS = 1.9
Ring = tuple[float, float, float, str]
"""Its x, y and radius in level-0 pixels, and its caption."""


def ring_around(scoring: Scoring, row: int) -> Ring:
    table, grade, code = scoring.table, scoring.grades[row], scoring.table.type_codes[row]
    words = [table.type_names[code]] if code >= 0 else []
    if grade >= 0:
        words.append(f"{GRADE_NAMES[grade]} ({scoring.graded.title} {scoring.graded_values[row]:.2f})")
    radius = _RING_TO_NUCLEUS * np.sqrt(table.area_um2[row] / np.pi) / table.mpp
    return table.x[row], table.y[row], float(radius), ", ".join([*words, f"{table.area_um2[row]:.0f} µm²"])


def rings_of(hotspots: Sequence[Hotspot]) -> list[Ring]:
    return [(spot.x, spot.y, spot.radius, f"{rank}") for rank, spot in enumerate(hotspots, start=1)]


class Rings(CanvasTool):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(viewer, "watch")
        self.rings: list[Ring] = []
        self.hotspots: Sequence[Hotspot] = ()

    def outlines(self) -> list[Outline]:
        return [hotspot_outline(spot.geometry, rank) for rank, spot in enumerate(self.hotspots, start=1)]

    def paint(self, painter: QPainter, to_canvas: QTransform) -> None:
        for x, y, radius, text in self.rings:
            centre, path = to_canvas.map(QPointF(x, y)), QPainterPath()
            radius = max(_LEAST_RADIUS_PX, radius * abs(to_canvas.determinant()) ** 0.5)
            path.addEllipse(centre, radius, radius)
            stroke(painter, path, QColor("white"))
            room = QRect(round(centre.x()) - 200, round(centre.y() + radius) + 6, 400, 20)
            flags = Qt.TextFlag.TextSingleLine.value | Qt.AlignmentFlag.AlignHCenter.value
            caption(painter, room, flags, text, QColor("white"))


class Picking(Part, QObject):
    def __init__(self, controller: Controller, parent: QObject) -> None:
        super().__init__(parent)
        self.table, self.rings = self.own(CellTable(controller.viewer)), self.own(Rings(controller.viewer))
        self.nucleus_id: int | None = None
        self._selection: Selection | None = None
        self._hotspots: list[Hotspot] = []
        self._takes_clicks = False
        self.rings.clicked.connect(self._pick_at)
        self.table.picked.connect(self._go_to)

    def open_table(self) -> None:
        self.table.open()
        self.table.follow(self._selection.scoring if self._selection else None)

    def follow(self, selection: Selection | None, hotspots: list[Hotspot], takes_clicks: bool) -> None:
        is_same_slide = selection and self._selection and selection.state is self._selection.state
        self._selection, self._hotspots, self._takes_clicks = selection, hotspots, takes_clicks
        if self.nucleus_id is not None and not (is_same_slide and takes_clicks):
            self.nucleus_id = None
            self.table.choose(None)
        self.table.follow(selection.scoring if selection else None)
        self._mark()

    def _row(self) -> int:
        """The chosen nucleus's row in the table, or -1."""
        if self._selection is None or self.nucleus_id is None:
            return -1
        return int(self._selection.scoring.table.rows_of(np.array([self.nucleus_id]))[0])

    def _mark(self) -> None:
        selection, row = self._selection, self._row()
        self.rings.rings = rings_of(self._hotspots) + (
            [ring_around(selection.scoring, row)] if selection and row >= 0 else []
        )
        self.rings.hotspots = self._hotspots
        self.rings.lay_over(selection.state.document if selection else None)

    def _pick_at(self, x: float, y: float) -> None:
        if self._selection and self._takes_clicks and (overlay := self._selection.state.document.nuclei.overlay):
            found = overlay.object_at(x, y)
            self.nucleus_id = found.table["id"][0].as_py() if found else None
            self.table.choose(self.nucleus_id)
            self._mark()

    def _go_to(self, nucleus_id: int) -> None:
        self.nucleus_id = nucleus_id
        if self._selection and (row := self._row()) >= 0:
            document, table = self._selection.state.document, self._selection.scoring.table
            if magnification(document) < _CLOSE_ENOUGH:
                set_magnification(document, _CLOSE_MAGNIFICATION)
            centre_on(document, (table.x[row], table.y[row]))
        self._mark()
