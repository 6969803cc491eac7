"""The cell that was clicked, and the hotspots, drawn over the slide."""

from collections.abc import Sequence

import napari
import numpy as np
from qtpy.QtCore import QPointF, QRect, Qt
from qtpy.QtGui import QColor, QPainter, QPainterPath, QTransform

from napari_pluto.analysis.score.hotspots import Hotspot
from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.plugin.canvas.overlay import caption, stroke
from napari_pluto.plugin.canvas.tool import CanvasTool
from napari_pluto.storage.positivity import GRADE_NAMES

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

    def paint(self, painter: QPainter, to_canvas: QTransform) -> None:
        for x, y, radius, text in self.rings:
            centre, path = to_canvas.map(QPointF(x, y)), QPainterPath()
            radius = max(_LEAST_RADIUS_PX, radius * abs(to_canvas.determinant()) ** 0.5)
            path.addEllipse(centre, radius, radius)
            stroke(painter, path, QColor("white"))
            room = QRect(round(centre.x()) - 200, round(centre.y() + radius) + 6, 400, 20)
            flags = Qt.TextFlag.TextSingleLine.value | Qt.AlignmentFlag.AlignHCenter.value
            caption(painter, room, flags, text, QColor("white"))
