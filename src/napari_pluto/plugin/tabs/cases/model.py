"""The cases as a Qt model."""

from pathlib import Path
from typing import Any

from qtpy.QtCore import QModelIndex, QObject, Qt
from qtpy.QtGui import QColor

from napari_pluto.plugin.tabs.cases.study import OpenStudy
from napari_pluto.plugin.tabs.cases.tables import AMBER, GREY, CellModel, Role, shown_text
from napari_pluto.plugin.tabs.cases.thumbnails import Thumbnails
from napari_pluto.plugin.widgets import plain_tip
from napari_pluto.project.receipts import Cell
from napari_pluto.runner.cases.table import UP_TO_DATE, CaseRecord, CaseStatus

NAME, STATUS, RESULT, LABEL, PATIENT, MPP = range(6)
WAITING, RUNNING = "waiting", "running"
_TITLES = ("Case", "Status", "Result", "Label", "Patient", "mpp", "Own settings")
_TYPED = {LABEL: "label", PATIENT: "patient", MPP: "mpp"}
_RESULT_TITLES = {
    "ki67_index": "Ki-67 %",
    "positive_percent": "Pos. %",
    "h_score": "H-score",
    "tumour_stroma_ratio": "TSR",
    "count": "Cells",
}
_STATUS_COLOURS = {
    CaseStatus.DONE: None,
    CaseStatus.UNEXPORTED: None,
    RUNNING: QColor("#3d9bd6"),
    CaseStatus.NEW: GREY,
    WAITING: GREY,
}
_STATUS_TIPS = {
    CaseStatus.UNEXPORTED: "Its numbers are up to date. Run it to write its exports and its rows of scores.csv, too.",
    CaseStatus.OUTDATED: "Its edits or settings have changed. Run it again to update its results, which is quick.",
    CaseStatus.MISSING: "Its file is not where it was.",
    CaseStatus.NO_MPP: "Its file does not record the microns per pixel.",
}


class CaseModel(CellModel):
    """It is never reset while its project is open, since that would close a cell that is being typed in."""

    def __init__(self, study: OpenStudy, parent: QObject) -> None:
        super().__init__(parent)
        self._study, self.thumbnails = study, Thumbnails(self)
        self.cases: list[CaseRecord] = []
        self.own_columns: list[str] = []
        self.activity: dict[Path, tuple[str, str]] = {}
        """For the cases of the present run: their status, and what there is to say of it."""
        self.subject = "score"
        """The analysis whose status and result are shown, such as "score" or "segment glands"."""
        self.result = self._wanted_result = ""
        study.switched.connect(self._clear)
        study.changed.connect(self._follow)

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.cases)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(_TITLES) + len(self.own_columns)

    def typed_name(self, column: int) -> str | None:
        """The name of a column that the user can type in."""
        return self.own_columns[column - len(_TITLES)] if column >= len(_TITLES) else _TYPED.get(column)

    def result_names(self) -> list[str]:
        """Those of the chosen analysis that some case has, the most telling first."""
        results = [case.results_of(self.subject) for case in self.cases]
        names = dict.fromkeys(name for each in results for name in each)
        return [name for name in names if any(each.get(name) is not None for each in results)]

    def cell(self, row: int, column: int) -> Cell:
        case = self.cases[row]
        if column == NAME:
            return case.name
        if column == STATUS:
            return self.activity[case.path][0] if case.path in self.activity else str(case.status(self.subject))
        if column >= len(_TITLES):
            return case.entry.columns.get(self.own_columns[column - len(_TITLES)], "")
        if column == RESULT:
            return case.results_of(self.subject).get(self.result)
        return (case.label, case.patient, case.entry.mpp, ", ".join(case.overrides))[column - LABEL]

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal or role not in (Role.DisplayRole, Role.ToolTipRole):
            return None
        title = (*_TITLES, *self.own_columns)[section]
        if role == Role.ToolTipRole:
            return plain_tip(f"{self.result or title}. Right-click to show another." if section == RESULT else title)
        if section == RESULT and self.result:
            return _RESULT_TITLES.get(self.result, self.result.rpartition(": ")[2])
        return title

    def data(self, index: QModelIndex, role: int = Role.DisplayRole) -> Any:
        row, column = index.row(), index.column()
        case = self.cases[row]
        if role in (Role.DisplayRole, Role.EditRole):
            cell = self.cell(row, column)
            if column == STATUS and case.overrides:
                return f"{cell} *"
            return f"{cell:g}" if column == MPP and cell else shown_text(cell)
        if role == Role.DecorationRole and column == NAME:
            return self.thumbnails.get(case.path)
        if role == Role.TextAlignmentRole and column == RESULT:
            return Qt.AlignmentFlag.AlignCenter
        if role == Role.ForegroundRole and column == STATUS:
            return _STATUS_COLOURS.get(str(self.cell(row, column)), AMBER)
        if role == Role.ForegroundRole and column == RESULT:
            return None if case.status(self.subject) in UP_TO_DATE else GREY
        return plain_tip(self._tip(row, column)) if role == Role.ToolTipRole else None

    def flags(self, index: QModelIndex) -> Qt.ItemFlag:
        flags = super().flags(index)
        return flags | Qt.ItemFlag.ItemIsEditable if index.isValid() and self.typed_name(index.column()) else flags

    def setData(self, index: QModelIndex, value: Any, role: int = Role.EditRole) -> bool:
        if (name := self.typed_name(index.column())) and value != self.data(index):
            self._study.set_cells([self.cases[index.row()]], name, value)
        return True

    def add_column(self, name: str) -> None:
        if name not in self.own_columns:
            self.beginInsertColumns(QModelIndex(), self.columnCount(), self.columnCount())
            self.own_columns.append(name)
            self.endInsertColumns()

    def show_results(self, subject: str, result: str = "") -> None:
        self.subject, self._wanted_result = subject, result
        self._follow()
        self.show_activity()

    def show_activity(self) -> None:
        self._show_column(STATUS)

    def _tip(self, row: int, column: int) -> str:
        case = self.cases[row]
        if column == NAME:
            return str(case.path)
        if column not in (STATUS, RESULT):
            return self.data(self.index(row, column)) or ("Double-click to type." if self.typed_name(column) else "")
        own = f"* It has its own {', '.join(case.overrides)}." if case.overrides else ""
        why = self.activity[case.path][1] if case.path in self.activity else _STATUS_TIPS.get(case.status(self.subject))
        return "\n".join(filter(None, (why, case.fault, *case.causes, own, *case.warnings)))

    def _clear(self) -> None:
        self.beginResetModel()
        self.cases, self.own_columns, self.activity = [], [], {}
        self.endResetModel()

    def _follow(self) -> None:
        now = dict(self._study.cases)
        for row in reversed(range(len(self.cases))):
            if self.cases[row].entry.id not in now:
                self.beginRemoveRows(QModelIndex(), row, row)
                del self.cases[row]
                self.endRemoveRows()
        before, self.cases = self.cases, [now.pop(case.entry.id) for case in self.cases]
        changed = [row for row, case in enumerate(before) if case != self.cases[row]]
        if changed:
            self.dataChanged.emit(self.index(changed[0], 0), self.index(changed[-1], self.columnCount() - 1))
        if now:
            self.beginInsertRows(QModelIndex(), len(self.cases), len(self.cases) + len(now) - 1)
            self.cases += now.values()
            self.endInsertRows()
        for name in dict.fromkeys(name for case in self.cases for name in case.entry.columns):
            self.add_column(name)
        names = self.result_names()
        result = self._wanted_result if self._wanted_result in names else next(iter(names), "")
        if result != self.result:
            self.result = result
            self.headerDataChanged.emit(Qt.Orientation.Horizontal, RESULT, RESULT)
            self._show_column(RESULT)

    def _show_column(self, column: int) -> None:
        if self.cases:
            self.dataChanged.emit(self.index(0, column), self.index(len(self.cases) - 1, column))
