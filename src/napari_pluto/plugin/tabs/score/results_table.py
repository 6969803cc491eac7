"""The results of each region and type, as a table that is also the list of regions."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtGui import QFont, QImage, QKeyEvent
from qtpy.QtWidgets import QHeaderView, QTableView

from napari_pluto.analysis.score.areas import Area, is_left_out
from napari_pluto.analysis.score.counts import ALL, RegionScore
from napari_pluto.colours import Colour
from napari_pluto.figures.scales import scale_colours
from napari_pluto.plugin.tabs.score.maps import COLORMAP
from napari_pluto.plugin.tabs.score.state import Selection, SlideScores
from napari_pluto.plugin.widgets import image_of, plain_tip
from napari_pluto.plugin.widgets.class_list import swatch
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.wording import count_of

_COLUMNS = {
    "Region, type": "Click a row to see its cells below. Double-click a region to rename it.",
    "Cells": "The nuclei whose centres are in the region.",
    "Pos. %": "The share that is 1+, 2+ or 3+.",
    "H-score": "The percentage of 1+, twice that of 2+, and three times that of 3+: from 0 to 300.",
    "/mm²": "Cells per mm² of the region, less its holes.",
    "": "Show a map of these cells' density.",
}
_WIDEST = ("", "", "100.0", "300", "left out", "00")
_GRADED, _DENSITY = (2, 3), 5
_MOST_ROWS_IN_SIGHT = 6
_UNKNOWN, _NO_BREAK = "–", "\N{NO-BREAK SPACE}"


class ResultRow(NamedTuple):
    region: NamedRegion | None
    """The row's region, or None for the whole tissue."""
    area: Area | None = None
    score: RegionScore | None = None

    @property
    def key(self) -> tuple[int, str]:
        return self.region.id if self.region else 0, self.score.type if self.score else ALL

    def texts(self) -> list[str]:
        region, score = self.region, self.score
        if region and is_left_out(region):
            return [region.title, "", "", "", "left out"]
        name = "Whole tissue" if not region else self.area.name if self.area else region.title
        if score is None or not score.is_scored:
            return [name, *[_UNKNOWN] * 4]
        numbers = ((score.count, ","), (score.positive_percent, ".1f"), (score.h_score, ".0f"), (score.per_mm2, ",.0f"))
        texts = (_UNKNOWN if number is None else format(number, style) for number, style in numbers)
        return [name if score.type == ALL else score.type, *texts]


def lines_of(state: SlideScores) -> list[ResultRow]:
    """A region that was just drawn has its line before it has results."""
    areas = {area.region_id: area for area in state.scoring.areas} if state.scoring else {}
    scores = defaultdict(list)
    for score in state.scoring.scores if state.scoring else ():
        scores[score.region].append(score)
    kept: list[NamedRegion | None] = [region for region in state.regions if not is_left_out(region)]
    lines = []
    for region in kept or ([None] if state.regions or areas else []):
        if area := areas.get(region.id if region else 0):
            found = scores[area.name]
            lines += [ResultRow(region, area, score) for score in (found if found[0].count else found[:1])]
        else:
            lines.append(ResultRow(region))
    if totals := state.scoring and state.scoring.totals:
        for area, found in zip(totals.areas, totals.scores_by_area, strict=True):
            joined = NamedRegion(area.geometry, id=area.region_id)
            lines += [ResultRow(joined, replace(area, name=f"All {area.name}"), score) for score in found]
    return lines + [ResultRow(region) for region in state.regions if is_left_out(region)]


def headline(selection: Selection) -> tuple[str, str]:
    """The chosen row's main result, and what it is of."""
    score, area = selection.score, selection.scoring.areas[selection.area_number]
    region = re.sub(r" (?=\d+$)", _NO_BREAK, area.name) + ", " if area.region_id else ""
    place = f"{region}{score.area_mm2:.3g}{_NO_BREAK}mm²"
    if not score.is_scored:
        return ("No cells", "Nothing is so near.") if area.area_mm2 else ("Not scored yet", "")
    if score.positive_percent is None:
        title = count_of(score.count, "cell")
        return title, f"In {place}" if score.type == ALL else f"{score.type}, in {place}"
    name = score.positivity_name if score.is_called_ki67_index else "Positive"
    caption = f"{score.positive:,} of {score.measured:,} {selection.cells} in {place}"
    return f"{name} {score.positive_percent:.1f}%", caption


class _ResultsModel(QAbstractTableModel):
    def __init__(self, parent: QTableView) -> None:
        super().__init__(parent)
        self.lines: list[ResultRow] = []
        self.colours: dict[str, Colour] = {}

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.lines)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(_COLUMNS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal:
            return None
        title, tip = list(_COLUMNS.items())[section]
        roles = Qt.ItemDataRole
        return {roles.DisplayRole: title, roles.ToolTipRole: tip, roles.TextAlignmentRole: _side(section)}.get(role)

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        line, column = self.lines[index.row()], index.column()
        is_type = line.key[1] != ALL
        if column == _DENSITY:
            shown = {Qt.ItemDataRole.DecorationRole: _density_icon(), Qt.ItemDataRole.ToolTipRole: _COLUMNS[""]}
            return shown.get(role) if _has_map(line, column) else None
        if role == Qt.ItemDataRole.DisplayRole:
            return line.texts()[column]
        if role == Qt.ItemDataRole.ToolTipRole:
            is_index = column == _GRADED[0] and line.score and line.score.is_called_ki67_index
            return "Ki-67 index" if is_index else plain_tip(line.texts()[0])
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return _side(column)
        if role == Qt.ItemDataRole.DecorationRole and is_type and not column and line.key[1] in self.colours:
            return swatch(self.colours[line.key[1]])
        if role == Qt.ItemDataRole.FontRole and not is_type and not column:
            (font := QFont()).setBold(True)
            return font
        return None


class ResultsTable(QTableView):
    picked = Signal(object)
    """The user has chosen this line."""
    wants_deletion = Signal()
    wants_density = Signal()
    """Of the chosen line."""

    def __init__(self) -> None:
        super().__init__()
        self._model, self._is_following = _ResultsModel(self), False
        self.setModel(self._model)
        set_up_rows(self)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.selectionModel().selectionChanged.connect(self._announce)
        self.clicked.connect(
            lambda index: _has_map(self.lines[index.row()], index.column()) and self.wants_density.emit()
        )

    @property
    def lines(self) -> list[ResultRow]:
        return self._model.lines

    @property
    def chosen(self) -> ResultRow | None:
        return next((self.lines[index.row()] for index in self.selectionModel().selectedRows()), None)

    def show_lines(self, lines: list[ResultRow], key: tuple[int, str] | None, colours: dict[str, Colour]) -> None:
        """Show these rows, and select the one that has `key`."""
        model, keys, self._is_following = self._model, [line.key for line in lines], True
        if keys == [line.key for line in model.lines]:
            model.lines, model.colours = lines, colours
            self.viewport().update()
        else:
            model.beginResetModel()
            model.lines, model.colours = lines, colours
            model.endResetModel()
        self._fit(has_grades=any(line.score.measured for line in lines if line.score))
        if key in keys and (self.chosen is None or self.chosen.key != key):
            self.selectRow(keys.index(key))
            self.scrollTo(model.index(keys.index(key), 0))
        self._is_following = False

    def keyPressEvent(self, event: QKeyEvent) -> None:
        # Left to napari, these keys would delete a layer.
        if event.key() in (Qt.Key.Key_Delete, Qt.Key.Key_Backspace):
            self.wants_deletion.emit()
        else:
            super().keyPressEvent(event)

    def _fit(self, has_grades: bool) -> None:
        self.setVisible(bool(self.lines))
        self.ensurePolished()
        metrics, header = self.fontMetrics(), self.horizontalHeader()
        most = f"{max((line.score.count for line in self.lines if line.score), default=0):,}"
        for column, (title, widest) in list(enumerate(zip(_COLUMNS, _WIDEST, strict=True)))[1:]:
            texts = (title, widest or most)
            self.setColumnHidden(column, column in _GRADED and not has_grades)
            self.setColumnWidth(column, max(map(metrics.horizontalAdvance, texts)) + (0 if column == _DENSITY else 8))
        rows = min(len(self.lines), _MOST_ROWS_IN_SIGHT) * self.verticalHeader().defaultSectionSize()
        self.setFixedHeight(header.sizeHint().height() + rows + 2 * self.frameWidth())

    def _announce(self) -> None:
        if not self._is_following and (line := self.chosen):
            self.picked.emit(line)


def set_up_rows(table: QTableView) -> None:
    """Give a table low rows of one height, selected one at a time. Nothing here reads the whole model."""
    table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
    table.setSelectionMode(QTableView.SelectionMode.SingleSelection)
    table.setShowGrid(False)
    table.setWordWrap(False)
    table.setTabKeyNavigation(False)
    table.setStyleSheet("QHeaderView::section { padding: 1px 2px; }")
    table.horizontalHeader().setHighlightSections(False)
    table.horizontalHeader().setMinimumSectionSize(16)
    rows = table.verticalHeader()
    rows.hide()
    rows.setMinimumSectionSize(1)
    rows.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
    rows.setDefaultSectionSize(table.fontMetrics().height() + 3)


def _has_map(line: ResultRow, column: int) -> bool:
    return column == _DENSITY and line.score is not None and line.score.count > 0


@cache
def _density_icon() -> QImage:
    from_middle = np.hypot(*np.mgrid[-1:1:11j, -1:1:11j])
    return image_of(scale_colours(COLORMAP, 256)[(255 * (1 - from_middle / 1.42)).astype(int), :3])


def _side(column: int) -> Qt.AlignmentFlag:
    return (Qt.AlignmentFlag.AlignRight if column else Qt.AlignmentFlag.AlignLeft) | Qt.AlignmentFlag.AlignVCenter
