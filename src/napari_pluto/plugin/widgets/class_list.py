"""Classes with their colours and counts: a legend, a list of switches, or a list to choose from."""

import math
from collections.abc import Collection, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from qtpy.QtCore import QModelIndex, QSize, Qt, Signal
from qtpy.QtGui import QColor, QIcon, QPainter, QPixmap
from qtpy.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem
from superqt.utils import signals_blocked

_DARK = 80
"""A darker swatch gets a rim, or it would be lost on napari's dark theme."""
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_LEGEND_STYLE = """
QTreeView { background: transparent; border: none; }
QTreeView::item { background: none; padding: 0 8px 0 0; }
"""


class ClassList(QTreeWidget):
    picked = Signal(int)
    """A class was clicked."""
    renamed = Signal(int, str)
    """A name was typed after `start_renaming`."""
    switched = Signal(str, bool)

    def __init__(self, purpose: Literal["legend", "switch", "choose"] = "legend", rows: int = 4) -> None:
        """With more classes than `rows`, a legend takes two columns and the other lists scroll."""
        super().__init__()
        self._purpose, self._rows = purpose, rows
        self.entries: list[tuple[Any, ...]] = []
        """Each class's name, colour and texts."""
        self.setHeaderHidden(True)
        self.setRootIsDecorated(False)
        self.setEditTriggers(QTreeWidget.EditTrigger.NoEditTriggers)
        self.setMinimumWidth(100)
        self.header().setStretchLastSection(False)
        if purpose != "choose":
            self.setSelectionMode(QTreeWidget.SelectionMode.NoSelection)
        if purpose == "legend":
            self.setStyleSheet(_LEGEND_STYLE)
            self.setIconSize(QSize(11, 11))
            self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.clicked.connect(self._announce_click)
        self.itemChanged.connect(self._announce_change)
        self.show_classes([], None)

    @property
    def chosen(self) -> int:
        """The index of the chosen class, or -1 if there is no class."""
        return self.currentIndex().row()

    def choose(self, index: int) -> None:
        self.setCurrentItem(self.topLevelItem(index))

    def start_renaming(self) -> None:
        self.editItem(self.currentItem(), 0)

    def show_classes(
        self, names: Sequence[str], colours: ArrayLike | None, *texts: Sequence[str], hidden: Collection[str] = ()
    ) -> None:
        """`colours` is (C, 3), from 0 to 255. Each of `texts` is a column beside the names. This emits nothing."""
        swatches = [None] * len(names) if colours is None else np.asarray(colours).tolist()
        self.entries, chosen = list(zip(names, swatches, *texts, strict=True)), self.chosen
        sides = 2 if self._purpose == "legend" and len(names) > self._rows else 1
        rows, width = math.ceil(len(names) / sides), 1 + len(texts)
        blank: tuple[Any, ...] = ("", None, *[""] * len(texts))
        # Only what differs is changed, so that a name which is being typed is not lost.
        with signals_blocked(self):
            self._resize(rows, sides, width)
            for index in range(rows * sides):
                name, colour, *values = self.entries[index] if index < len(names) else blank
                item, first = self.topLevelItem(index % rows), index // rows * width
                for column, text in enumerate([name, *values], first):
                    item.setText(column, text)
                    if column > first:
                        item.setTextAlignment(column, _RIGHT)
                if item.data(first, Qt.ItemDataRole.UserRole) != colour:
                    item.setData(first, Qt.ItemDataRole.UserRole, colour)
                    item.setIcon(first, swatch(colour) if colour else QIcon())
                if self._purpose == "switch":
                    item.setCheckState(0, Qt.CheckState.Unchecked if name in hidden else Qt.CheckState.Checked)
            if self._purpose == "choose" and (wanted := min(max(chosen, 0), rows - 1)) != self.chosen:
                self.choose(wanted)

    def _resize(self, rows: int, sides: int, width: int) -> None:
        self.setColumnCount(sides * width)
        for column in range(sides * width):
            mode = QHeaderView.ResizeMode.ResizeToContents if column % width else QHeaderView.ResizeMode.Stretch
            self.header().setSectionResizeMode(column, mode)
        while self.topLevelItemCount() > rows:
            self.takeTopLevelItem(rows)
        row_height = self.fontMetrics().height() + (0 if self._purpose == "legend" else 4)
        while self.topLevelItemCount() < rows:
            item = QTreeWidgetItem(self)
            item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
        for row in range(rows):
            for side in range(sides):
                self.topLevelItem(row).setSizeHint(side * width, QSize(0, row_height))
        if self._purpose == "legend":
            self.setFixedHeight(rows * row_height)
        else:
            self.setFixedHeight((self._rows if self._purpose == "choose" else min(rows, self._rows)) * row_height + 6)

    def _announce_click(self, place: QModelIndex) -> None:
        side = place.column() // (len(self.entries[0]) - 1)
        if (index := place.row() + side * self.topLevelItemCount()) < len(self.entries):
            self.picked.emit(index)

    def _announce_change(self, item: QTreeWidgetItem) -> None:
        if self._purpose == "switch":
            self.switched.emit(item.text(0), item.checkState(0) == Qt.CheckState.Checked)
        else:
            self.renamed.emit(self.indexOfTopLevelItem(item), item.text(0))


def swatch(colour: Sequence[int]) -> QIcon:
    """A square that keeps its colour in the chosen row, where Qt would tint it."""
    square = QPixmap(14, 14)
    square.fill(QColor(*colour))
    if max(colour) < _DARK:
        with QPainter(square) as painter:
            painter.setPen(QColor("gray"))
            painter.drawRect(0, 0, 13, 13)
    icon = QIcon(square)
    icon.addPixmap(square, QIcon.Mode.Selected)
    return icon


def area_text(mm2: float, least_digits: int = 2) -> str:
    """The number alone, without its unit."""
    digits = 3 if mm2 >= 1 else least_digits
    return f"{mm2:,.0f}" if mm2 >= 100 else np.format_float_positional(mm2, digits, False, False, "-")


def area_column(areas_mm2: ArrayLike) -> list[str]:
    return [f"{area_text(area)} mm²" for area in np.asarray(areas_mm2, float)]
