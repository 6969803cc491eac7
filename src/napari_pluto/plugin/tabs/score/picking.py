"""The link between the view and the table of cells: a click on either finds the cell in the other."""

import numpy as np
from qtpy.QtCore import QObject

from napari_pluto.analysis.score.hotspots import Hotspot
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.canvas.places import centre_on, magnification, set_magnification
from napari_pluto.plugin.tabs.score.cells import CellTable
from napari_pluto.plugin.tabs.score.marks import Rings, ring_around, rings_of
from napari_pluto.plugin.tabs.score.state import Focus
from napari_pluto.plugin.widgets.tab import Part

_CLOSE_MAGNIFICATION = 40
_CLOSE_ENOUGH = 19


class Picking(Part, QObject):
    def __init__(self, controller: Controller, parent: QObject) -> None:
        super().__init__(parent)
        self.table, self.rings = self.own(CellTable(controller.viewer)), self.own(Rings(controller.viewer))
        self.nucleus_id: int | None = None
        self._focus: Focus | None = None
        self._hotspots: list[Hotspot] = []
        self._takes_clicks = False
        self.rings.clicked.connect(self._pick_at)
        self.table.picked.connect(self._go_to)

    def open_table(self) -> None:
        self.table.open()
        self.table.follow(self._focus.scoring if self._focus else None)

    def follow(self, focus: Focus | None, hotspots: list[Hotspot], takes_clicks: bool) -> None:
        is_same_slide = focus and self._focus and focus.state is self._focus.state
        self._focus, self._hotspots, self._takes_clicks = focus, hotspots, takes_clicks
        if self.nucleus_id is not None and not (is_same_slide and takes_clicks):
            self.nucleus_id = None
            self.table.choose(None)
        self.table.follow(focus.scoring if focus else None)
        self._mark()

    def _row(self) -> int:
        """The chosen nucleus's row in the table, or -1."""
        if self._focus is None or self.nucleus_id is None:
            return -1
        return int(self._focus.scoring.table.rows_of(np.array([self.nucleus_id]))[0])

    def _mark(self) -> None:
        focus, row = self._focus, self._row()
        self.rings.rings = rings_of(self._hotspots) + ([ring_around(focus.scoring, row)] if focus and row >= 0 else [])
        self.rings.lay_over(focus.state.document if focus else None)

    def _pick_at(self, x: float, y: float) -> None:
        if self._focus and self._takes_clicks and (overlay := self._focus.state.document.nuclei.overlay):
            found = overlay.object_at(x, y)
            self.nucleus_id = found.table["id"][0].as_py() if found else None
            self.table.choose(self.nucleus_id)
            self._mark()

    def _go_to(self, nucleus_id: int) -> None:
        self.nucleus_id = nucleus_id
        if self._focus and (row := self._row()) >= 0:
            document, table = self._focus.state.document, self._focus.scoring.table
            if magnification(document) < _CLOSE_ENOUGH:
                set_magnification(document, _CLOSE_MAGNIFICATION)
            centre_on(document, (table.x[row], table.y[row]))
        self._mark()
