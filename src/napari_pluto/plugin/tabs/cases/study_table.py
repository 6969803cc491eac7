"""The window with the table of the whole study, and a plot of any result by label."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QModelIndex, QObject, Qt
from qtpy.QtGui import QPixmap, QShowEvent
from qtpy.QtWidgets import QComboBox, QDialog, QLabel, QPushButton, QTableView, QWidget

from napari_pluto.arrays import Pixels
from napari_pluto.plots import as_pixels, save_plot
from napari_pluto.plugin.tabs.cases.study import OpenStudy
from napari_pluto.plugin.tabs.cases.tables import AMBER, GREY, CellModel, Role, SortedCells, set_up_table, shown_text
from napari_pluto.plugin.widgets import (
    Note,
    PlainLabel,
    ProgressBar,
    column_layout,
    image_of,
    narrow_combo,
    one_shot,
    plain_tip,
    row,
    set_blocker,
)
from napari_pluto.plugin.widgets.background import Background, Exporter
from napari_pluto.plugin.widgets.save_dialog import ask_where_to_save
from napari_pluto.plugin.widgets.tab import Tab
from napari_pluto.project.receipts import Cell
from napari_pluto.runner.cases.plot import number_in, result_plot
from napari_pluto.runner.cases.scores import Row
from napari_pluto.runner.cases.table import UP_TO_DATE, CaseStatus, case_rows, table_rows
from napari_pluto.tables import write_table
from napari_pluto.wording import count_of

_CASES = "One row for each case"
_PLOT_FORMATS = {"PNG picture (*.png)": ".png", "SVG drawing (*.svg)": ".svg", "PDF (*.pdf)": ".pdf"}
_NO_RESULTS = ("slide", "status", "label", "patient", "mpp", "path")
_NO_GROUPS = ("slide", "warnings", "path")
_PLOT_SIZE = (460, 440)
_WIDEST_COLUMN = 200
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_SETTLE_MS = 300


class _RowsModel(CellModel):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.rows: list[Row] = []
        self.columns: list[str] = []

    def show_rows(self, rows: list[Row]) -> None:
        self.beginResetModel()
        self.rows, self.columns = rows, list(rows[0]) if rows else []
        self.endResetModel()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.columns)

    def cell(self, row: int, column: int) -> Cell:
        return self.rows[row][self.columns[column]]

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole) -> Any:
        return self.columns[section] if orientation == Qt.Orientation.Horizontal and role == Role.DisplayRole else None

    def data(self, index: QModelIndex, role: int = Role.DisplayRole) -> Any:
        cell, status = self.cell(index.row(), index.column()), self.rows[index.row()]["status"]
        if role == Role.DisplayRole:
            return shown_text(cell)
        if role == Role.ToolTipRole and cell is not None:
            return plain_tip(str(cell))
        if role == Role.ForegroundRole and status not in UP_TO_DATE:
            return AMBER if self.columns[index.column()] == "status" else GREY
        return _RIGHT if role == Role.TextAlignmentRole and isinstance(cell, int | float) else None


class StudyTable(Tab):
    """It follows the cases while it is in sight, so a run fills it in."""

    def __init__(self, study: OpenStudy, parent: QWidget) -> None:
        super().__init__()
        self._study = study
        self._cases: list[Row] = []
        self._drawn: tuple[list[Row], str, str] | None = None
        self.dialog = QDialog(parent)
        self.model, self.view = _RowsModel(self), QTableView()
        self.sorted = SortedCells(self.model, self)
        set_up_table(self.view, self.sorted, self.fontMetrics().height() + 8)
        self.view.horizontalHeader().setMaximumSectionSize(_WIDEST_COLUMN)
        self.view.horizontalHeader().setResizeContentsPrecision(20)
        self.tables, self.result, self.by = QComboBox(), narrow_combo(), narrow_combo()
        self.table_button, self.plot_button = QPushButton("Export the table…"), QPushButton("Export the plot…")
        self.plot, self.summary, self.message, bar = PlainLabel(), PlainLabel(), Note(), ProgressBar()
        self.plot.setFixedSize(*_PLOT_SIZE)
        self.plot.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.plotting, self.exporter = Background(self, is_quiet=True), Exporter(self, bar)
        table = column_layout(
            QWidget(), row(self.tables, self.summary, self.table_button, stretch=self.summary), self.view
        )
        choices = row(QLabel("Plot"), self.result, QLabel("by"), self.by, stretch=(0, 3, 0, 2))
        plot = column_layout(QWidget(), choices, self.plot, self.plot_button)
        plot.layout().addStretch()
        plot.setFixedWidth(_PLOT_SIZE[0])
        column_layout(self, row(table, plot, stretch=table, spacing=12), bar, self.message)
        column_layout(self.dialog, self).layout().setContentsMargins(10, 10, 10, 10)
        self.dialog.resize(1200, 530)
        for button in (self.table_button, self.plot_button):
            button.setAutoDefault(False)

        self._refresh_timer = one_shot(self, _SETTLE_MS, self._refresh)
        self.said.disconnect()  # Its messages stay in its own window.
        self.said.connect(self.message.setText)
        self.tables.activated.connect(self._refresh)
        self.result.activated.connect(self._draw)
        self.by.activated.connect(self._draw)
        self.plotting.finished.connect(self._show_plot)
        self.plotting.failed.connect(self.plot.setText)
        self.plotting.ended.connect(self._offer_plot)
        self.table_button.clicked.connect(self._export_table)
        self.plot_button.clicked.connect(self._export_plot)
        self.view.doubleClicked.connect(self._show_case)
        study.changed.connect(self._refresh_soon)
        study.switched.connect(self.dialog.close)

    def open(self) -> None:
        self._study.catch_up()
        self.dialog.setWindowTitle(f"The study: {self._study.require_project().folder.name}")
        self.dialog.show()
        self.dialog.raise_()

    def release(self) -> None:
        self.dialog.close()

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _refresh_soon(self) -> None:
        if self.isVisible() and not self._refresh_timer.isActive():
            self._refresh_timer.start()

    def _refresh(self) -> None:
        cases = sorted(self._study.cases.values(), key=lambda case: case.entry.stem.casefold())
        names = dict.fromkeys(table.name for case in cases for table in case.tables if table.rows and not table.variant)
        _offer(self.tables, [_CASES, *names])
        self._cases = case_rows(cases)
        rows = self._cases if self.tables.currentIndex() == 0 else table_rows(cases, self.tables.currentText())
        if rows != self.model.rows:
            self.model.show_rows(rows)
            for column, name in enumerate(self.model.columns):  # Such as positivity on H&E. Exports have them all.
                self.view.setColumnHidden(column, all(row[name] in (None, "") for row in rows))
            self.view.resizeColumnsToContents()
        statuses = [row["status"] for row in self._cases]
        others = [
            f"{statuses.count(each):,} {each}" for each in CaseStatus if each != CaseStatus.DONE and each in statuses
        ]
        self.summary.setText(", ".join([count_of(len(cases), "case"), *others]))
        cells = {
            name: [row[name] for row in self._cases if row[name] not in (None, "")] for name in (self._cases or [{}])[0]
        }
        numbers = [
            name
            for name, each in cells.items()
            if name not in _NO_RESULTS and any(number_in(cell) is not None for cell in each)
        ]
        # Results come before the user's own columns, so that the first plot is of the key result.
        _offer(self.result, sorted(numbers, key=lambda name: isinstance(cells[name][0], str)))
        texts = [name for name, each in cells.items() if each and isinstance(each[0], str) and name not in _NO_GROUPS]
        _offer(self.by, list(dict.fromkeys(["label", *texts])))
        self._draw()

    def _draw(self) -> None:
        rows, result, by = self._cases, self.result.currentText(), self.by.currentText()
        if (drawn := (rows, result, by)) != self._drawn:
            self._drawn = drawn
            self.plotting.start(lambda _: as_pixels(result_plot(rows, result, by)))

    def _show_plot(self, pixels: Pixels) -> None:
        self.plot.setPixmap(QPixmap.fromImage(image_of(pixels)))

    def _offer_plot(self) -> None:
        set_blocker(self.plot_button, self.plot.text(), "As PNG, SVG or PDF.")

    def _export_table(self) -> None:
        name = "cases.csv" if self.tables.currentIndex() == 0 else self.tables.currentText()
        if path := self._ask("Export the table", name, {"CSV table (*.csv)": ".csv"}):
            self._refresh()
            lines = [self.model.columns, *(row.values() for row in self.model.rows)]
            self.exporter.export(path, lambda path, _: write_table(path, lines))

    def _export_plot(self) -> None:
        if path := self._ask("Export the plot", "plot.png", _PLOT_FORMATS):
            draw = partial(result_plot, self._cases, self.result.currentText(), self.by.currentText())
            self.exporter.export(path, lambda path, _: save_plot(draw(), path))

    def _ask(self, title: str, name: str, formats: dict[str, str]) -> Path | None:
        folder = self._study.require_project().folder
        path = ask_where_to_save(self, title, folder / f"{folder.name}-{name}", formats)
        if path and path.suffix.lower() not in formats.values():
            self.say(f"{path.name} must end in {' or '.join(formats.values())}.")
            return None
        return path

    def _show_case(self, index: QModelIndex) -> None:
        name = self.model.rows[self.sorted.mapToSource(index).row()]["slide"]
        if case := next((each for each in self._study.cases.values() if each.name == name), None):
            self._study.switcher.show(case.path)


def _offer(combo: QComboBox, names: list[str]) -> None:
    """The choice stays, if it is still there."""
    if names != [combo.itemText(index) for index in range(combo.count())]:
        chosen = combo.currentText()
        combo.clear()
        combo.addItems(names)
        combo.setCurrentIndex(max(0, combo.findText(chosen)))
