"""The list of cases, and its menus."""

import os
from functools import partial

from qtpy.QtCore import QModelIndex, QPoint, Qt, Signal
from qtpy.QtWidgets import (
    QInputDialog,
    QLineEdit,
    QMenu,
    QMessageBox,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTableView,
)

from napari_pluto.plugin.tabs.cases import thumbnails
from napari_pluto.plugin.tabs.cases.model import LABEL, NAME, RESULT, STATUS, CaseModel
from napari_pluto.plugin.tabs.cases.study import OpenStudy
from napari_pluto.plugin.tabs.cases.tables import SortedCells, set_up_table
from napari_pluto.plugin.widgets import one_shot, plain_tip, plain_title
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.runner.cases.table import CaseRecord
from napari_pluto.wording import count_of

_WIDTHS = {NAME: 132, STATUS: 88, RESULT: 60, LABEL: 60}
_SETTLE_MS = 120
"""A key that is held down runs through the list, and only the case that it stops at is opened."""


class _CellDelegate(QStyledItemDelegate):
    def initStyleOption(self, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        super().initStyleOption(option, index)
        if index.column() == NAME:  # A study's file names often begin alike.
            option.text = os.path.splitext(option.text)[0]  # noqa: PTH122
            option.textElideMode = Qt.TextElideMode.ElideMiddle

    def setEditorData(self, editor: QLineEdit, index: QModelIndex) -> None:
        if not editor.isModified():  # A run updates the rows while the user types.
            super().setEditorData(editor, index)


class CaseList(Part, QTableView):
    moved = Signal()
    """Other cases are chosen or listed, or they are in another order."""

    def __init__(self, study: OpenStudy) -> None:
        super().__init__()
        self._study = study
        self.source = CaseModel(study, self)
        self.rows = SortedCells(self.source, self)
        set_up_table(self, self.rows, thumbnails.SIZE.height() + 2)
        self.setIconSize(thumbnails.SIZE)
        self.setItemDelegate(_CellDelegate(self))
        self.setTabKeyNavigation(False)
        self.setMinimumHeight(120)
        self.horizontalHeader().setDefaultSectionSize(80)
        for column, width in _WIDTHS.items():
            self.setColumnWidth(column, width)
        for widget, menu in ((self, self._case_menu), (self.horizontalHeader(), self._header_menu)):
            widget.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
            widget.customContextMenuRequested.connect(menu)
        self._show_timer = one_shot(self, _SETTLE_MS, self._show_chosen)
        self._is_marking = False
        self.selectionModel().selectionChanged.connect(self._on_selection)
        self.clicked.connect(self._show_chosen)
        self.source.thumbnails.changed.connect(self.viewport().update)
        for signal in (self.rows.layoutChanged, self.rows.rowsInserted, self.rows.rowsRemoved):
            signal.connect(self.moved)
        self.listen_later(self._mark_shown, study.controller.switched, self.rows.rowsInserted)
        self.listen(study.controller.flushing, self._save_typing)

    @property
    def listed(self) -> list[CaseRecord]:
        """Those that pass the filter, in the order in which they are shown."""
        return [self._case_at(row) for row in range(self.rows.rowCount())]

    @property
    def chosen(self) -> list[CaseRecord]:
        rows = {row for part in self.selectionModel().selection() for row in range(part.top(), part.bottom() + 1)}
        return [self._case_at(row) for row in sorted(rows)]

    @property
    def shown_row(self) -> int | None:
        if (shown := self._study.shown) is None:
            return None
        row = next((row for row, case in enumerate(self.source.cases) if case.entry.id == shown.entry.id), -1)
        return index.row() if (index := self.rows.mapFromSource(self.source.index(row, 0))).isValid() else None

    def step(self, by: int) -> None:
        """Show the next case, or with -1 the one before. It goes on from a case that did not open, too."""
        here = self.shown_row
        if here is None and self.selectionModel().hasSelection():
            here = self.currentIndex().row()
        if 0 <= (row := 0 if here is None else here + by) < self.rows.rowCount():
            case = self._case_at(row)
            self._mark(row)
            self._study.switcher.show(case.path)

    def release(self) -> None:
        self._save_typing()

    def _case_at(self, row: int) -> CaseRecord:
        return self.source.cases[self.rows.mapToSource(self.rows.index(row, 0)).row()]

    def _on_selection(self) -> None:
        self.moved.emit()
        if not self._is_marking and self.hasFocus():  # Filtering and removing change the selection too.
            self._show_timer.start()

    def _show_chosen(self) -> None:
        self._show_timer.stop()
        if len(chosen := self.chosen) == 1 and self.state() != QTableView.State.EditingState:
            self._study.switcher.show(chosen[0].path)

    def _mark_shown(self) -> None:
        is_free = len(self.chosen) <= 1 and not self._show_timer.isActive()
        if is_free and self.state() != QTableView.State.EditingState and (row := self.shown_row) is not None:
            self._mark(row)
        self.moved.emit()

    def _mark(self, row: int) -> None:
        self._is_marking = True
        self.setCurrentIndex(self.rows.index(row, max(0, self.currentIndex().column())))
        self._is_marking = False

    def _save_typing(self) -> None:
        for editor in self.findChildren(QLineEdit):
            if editor.isModified():
                editor.setModified(False)
                self.commitData(editor)

    def _case_menu(self, place: QPoint) -> None:
        menu, cases = self._menu(), self.chosen
        for column in range(self.source.columnCount()) if cases else ():
            if name := self.source.typed_name(column):
                title = "microns per pixel" if name == "mpp" else plain_title(name)
                menu.addAction(f"Set {title}…", partial(self._ask_for_cells, cases, name))
        menu.addAction("Add a column…", self.ask_for_column)
        if own := [case for case in cases if case.overrides]:
            menu.addAction("Use the project's settings", partial(self._study.follow_project, own))
        if cases:
            menu.addSeparator()
            menu.addAction(f"Remove {count_of(len(cases), 'case')} from the project…", partial(self._remove, cases))
        menu.popup(self.viewport().mapToGlobal(place))

    def _header_menu(self, place: QPoint) -> None:
        menu, model = self._menu(), self.source
        menu.addAction("Add a column…", self.ask_for_column)
        results = menu.addMenu("Show the result")
        for name in model.result_names():
            results.addAction(plain_title(name), partial(model.show_results, model.subject, name))
        menu.popup(self.horizontalHeader().mapToGlobal(place))

    def _menu(self) -> QMenu:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        return menu

    def ask_for_column(self) -> None:
        text, is_given = QInputDialog.getText(self, "Add a column", "Its name, such as grade or stage:")
        # A CSV list may fill this column in later, and its names are read in lower case.
        if is_given and (name := text.strip().lower()) not in ("", "slide", "label", "patient", "mpp"):
            self.source.add_column(name)
            self.horizontalScrollBar().setValue(self.horizontalHeader().length())

    def _ask_for_cells(self, cases: list[CaseRecord], name: str) -> None:
        question = plain_tip(f"The {name} of {count_of(len(cases), 'case')}:")
        text, is_given = QInputDialog.getText(self, "Set for the chosen cases", question)
        if is_given:
            self._study.set_cells(cases, name, text)

    def _remove(self, cases: list[CaseRecord]) -> None:
        study, project = self._study, self._study.require_project()
        question = (
            f"Remove {count_of(len(cases), 'case')} from the list and the tables, with the exports? "
            "The slides' files are not touched, and your edits return if you add them again."
        )
        if reason := study.blocker:
            return self.say(reason)
        if QMessageBox.question(self, "Remove", question) == QMessageBox.StandardButton.Yes:
            paths, ids = [case.path for case in cases], {case.entry.id for case in cases}
            is_open = study.switcher.shown in paths or any(
                each.store.entry.id in ids for each in study.controller.documents
            )
            if not is_open or study.switcher.leave(waits=False):
                study.do(lambda _: project.remove(*paths), "Removing")
