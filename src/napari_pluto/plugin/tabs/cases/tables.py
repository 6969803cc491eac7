"""What the list of cases and the study's table share: their cells' text, sorting and filtering."""

from qtpy.QtCore import QAbstractTableModel, QModelIndex, QObject, QSortFilterProxyModel, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QTableView

from napari_pluto.project.receipts import Cell
from napari_pluto.runner.cases.plot import sort_key

Role = Qt.ItemDataRole
AMBER, GREY = QColor("#e69f00"), QColor("#8a8f98")


def shown_text(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:,.1f}" if abs(cell) >= 10 else f"{cell:.3g}"
    return f"{cell:,}" if isinstance(cell, int) else cell or ""


class CellModel(QAbstractTableModel):
    def cell(self, row: int, column: int) -> Cell:
        raise NotImplementedError


class SortedCells(QSortFilterProxyModel):
    """Empty cells come last either way. A row passes the filter if each word of it is in some cell of text."""

    def __init__(self, source: CellModel, parent: QObject) -> None:
        super().__init__(parent)
        self._source, self._words = source, list[str]()
        self.setSourceModel(source)

    def set_filter(self, text: str) -> None:
        self._words = text.casefold().split()
        self.invalidate()

    def filterAcceptsRow(self, row: int, parent: QModelIndex) -> bool:
        if not self._words:
            return True
        cells = (self._source.cell(row, column) for column in range(self._source.columnCount()))
        text = " ".join(cell for cell in cells if isinstance(cell, str)).casefold()
        return all(word in text for word in self._words)

    def lessThan(self, left: QModelIndex, right: QModelIndex) -> bool:
        one, other = (self._source.cell(each.row(), each.column()) for each in (left, right))
        if (one in (None, "")) != (other in (None, "")):
            return (other in (None, "")) == (self.sortOrder() == Qt.SortOrder.AscendingOrder)
        return sort_key(one) < sort_key(other)


def set_up_table(view: QTableView, rows: SortedCells, row_height: int) -> None:
    view.setModel(rows)
    view.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
    view.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
    view.setWordWrap(False)
    view.setShowGrid(False)
    view.setStyleSheet("QHeaderView::section { padding: 2px 3px; } QHeaderView { font-weight: normal; }")
    view.verticalHeader().hide()
    view.verticalHeader().setDefaultSectionSize(row_height)
    view.horizontalHeader().setHighlightSections(False)
    view.setSortingEnabled(True)
    view.sortByColumn(0, Qt.SortOrder.AscendingOrder)
