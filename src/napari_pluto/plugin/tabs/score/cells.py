"""A table of every cell, under the slide. It asks for the rows in sight alone, and sorts off the interface thread."""

from typing import Any

import napari
import numpy as np
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtGui import QKeyEvent
from qtpy.QtWidgets import QTableView

from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.arrays import Labels
from napari_pluto.plugin.tabs.score.results_table import set_up_rows
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.storage.nuclei.measurements import MEASURES
from napari_pluto.storage.positivity import GRADE_NAMES

COLUMNS = {
    "id": "Id",
    "region": "Region",
    "type": "Type",
    "grade": "Positivity",
    # What is graded comes next to the grade.
    **{each.name: each.label for each in sorted(MEASURES.values(), key=lambda each: each.stain != "dab")},
    "compartment": "Compartment",
    "distance": "Distance (µm)",
    "x": "x (px)",
    "y": "y (px)",
}
_NAMES = list(COLUMNS)
_WORDS = ("region", "type", "grade", "compartment")
_HEIGHT = 170


def region_numbers(scoring: Scoring) -> Labels:
    """For each nucleus the last of the areas that it is in, or -1."""
    numbers = np.full(len(scoring.table), -1, np.int32)
    for number in range(len(scoring.areas)):
        numbers[scoring.scorer.rows(number)] = number
    return numbers


def _column(scoring: Scoring, regions: Labels, name: str) -> Any:
    """One column's values. A column of words is given as their codes."""
    if name in ("compartment", "distance"):
        return scoring.places.compartment_codes if name == "compartment" else scoring.distances().um
    if name in _WORDS:
        return regions if name == "region" else scoring.table.type_codes if name == "type" else scoring.grades
    return scoring.values(name) if name in MEASURES else getattr(scoring.table, name)


def _sorted(scoring: Scoring, name: str, is_falling: bool) -> tuple[Scoring, Labels, Labels]:
    """Sort the cells, with unknown values last. Grades sort by DAB, so that thresholds do not reorder them."""
    regions = region_numbers(scoring)
    values = _column(scoring, regions, scoring.graded.name if name == "grade" else name)
    if name in ("region", "type", "compartment"):
        values = np.where(values < 0, np.nan, values)
    return scoring, regions, np.argsort(-values if is_falling else values, kind="stable")


class _CellModel(QAbstractTableModel):
    def __init__(self, parent: QTableView) -> None:
        super().__init__(parent)
        self.scoring: Scoring | None = None
        self.regions: Labels = np.zeros(0, int)
        self.order: Labels = np.zeros(0, int)
        """For each line that is shown, its row in the nucleus table."""

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.order)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(COLUMNS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        is_title = orientation == Qt.Orientation.Horizontal and role == Qt.ItemDataRole.DisplayRole
        return COLUMNS[_NAMES[section]] if is_title else None

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return Qt.AlignmentFlag.AlignCenter
        if role != Qt.ItemDataRole.DisplayRole or (scoring := self.scoring) is None:
            return None
        name = _NAMES[index.column()]
        value = _column(scoring, self.regions, name)[self.order[index.row()]]
        if name not in _WORDS:
            decimals = MEASURES[name].decimals if name in MEASURES else 0
            return str(value) if name == "id" else "" if not np.isfinite(value) else f"{value:.{decimals}f}"
        if value < 0:
            return ""
        if name == "compartment":
            return scoring.places.compartments[value]
        if name == "region":
            return scoring.areas[value].name
        return scoring.table.type_names[value] if name == "type" else GRADE_NAMES[value]


class CellTable(Part, QTableView):
    picked = Signal(object)
    """The id of the nucleus whose row the user has chosen."""

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__()
        self._viewer, self._cells, self.sorting = viewer, _CellModel(self), Background(self)
        self._scoring: Scoring | None = None
        self._chosen_id: int | None = None
        self._is_following = False
        self.setModel(self._cells)
        set_up_rows(self)
        header = self.horizontalHeader()
        header.setSortIndicator(0, Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorShown(True)
        header.setSectionsClickable(True)
        header.sortIndicatorChanged.connect(self._sort)
        self.sorting.finished.connect(lambda found: self._show(*found))
        self.selectionModel().selectionChanged.connect(self._announce)

    @property
    def is_open(self) -> bool:
        """When its dock is closed, napari takes away a widget's parent."""
        return self.parent() is not None

    def open(self) -> None:
        if self.is_open:
            self.parent().show()
            return
        dock = self._viewer.window.add_dock_widget(
            self, name="Cells (PLUTO)", area="bottom", add_vertical_stretch=False
        )
        # The panel keeps its whole height.
        dock.parent().setCorner(Qt.Corner.BottomRightCorner, Qt.DockWidgetArea.RightDockWidgetArea)
        dock.parent().resizeDocks([dock], [_HEIGHT], Qt.Orientation.Vertical)
        for column, (name, title) in enumerate(COLUMNS.items()):
            text = "tumour-or-epithelial" if name == "type" else max(title, "Region 10", key=len)
            self.setColumnWidth(column, self.fontMetrics().horizontalAdvance(text) + 20)

    def close_dock(self) -> None:
        self.follow(None)
        if self.is_open:
            self._viewer.window.remove_dock_widget(self)

    def release(self) -> None:
        self.close_dock()
        self.deleteLater()

    def follow(self, scoring: Scoring | None) -> None:
        before, self._scoring = self._scoring, scoring if self.is_open else None
        if before and scoring and self.is_open and (before.scorer, before.stains) == (scoring.scorer, scoring.stains):
            if not self.sorting.is_running:
                self._cells.scoring = scoring
                self.viewport().update()
        elif before is not self._scoring:
            # Rows that are out of date, or another slide's, must not be clicked meanwhile.
            self._show(None, np.zeros(0, int), np.zeros(0, int))
            self._sort()

    def choose(self, nucleus_id: int | None) -> None:
        self._chosen_id, self._is_following = nucleus_id, True
        self.clearSelection()
        if nucleus_id is not None and (scoring := self._cells.scoring):
            for line in np.flatnonzero(self._cells.order == scoring.table.rows_of(np.array([nucleus_id]))).tolist():
                self.selectRow(line)
                self.scrollTo(self._cells.index(line, self.columnAt(0)), QTableView.ScrollHint.PositionAtCenter)
        self._is_following = False

    def keyPressEvent(self, event: QKeyEvent) -> None:
        # A letter would search every row, and Delete would reach napari's layers.
        if not event.text():
            super().keyPressEvent(event)

    def _sort(self) -> None:
        self.sorting.drop()
        if scoring := self._scoring:
            header = self.horizontalHeader()
            name = _NAMES[header.sortIndicatorSection()]
            is_falling = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
            self.sorting.start(lambda _: _sorted(scoring, name, is_falling))

    def _show(self, scoring: Scoring | None, regions: Labels, order: Labels) -> None:
        cells, is_resorted = self._cells, scoring is not None and self._cells.scoring is not None
        cells.beginResetModel()
        cells.scoring, cells.regions, cells.order = scoring and self._scoring, regions, order
        cells.endResetModel()
        if scoring:
            self.setColumnHidden(_NAMES.index("grade"), not scoring.has_dab)
            self.setColumnHidden(_NAMES.index("compartment"), not scoring.places.compartments)
            for name, measure in MEASURES.items():
                self.setColumnHidden(_NAMES.index(name), measure not in scoring.measures)
        self.choose(self._chosen_id)
        if is_resorted:
            self.scrollToTop()

    def _announce(self) -> None:
        chosen, scoring = self.selectionModel().selection(), self._cells.scoring
        if not self._is_following and scoring and not chosen.isEmpty():
            self._chosen_id = int(scoring.table.id[self._cells.order[chosen[0].top()]])
            self.picked.emit(self._chosen_id)
