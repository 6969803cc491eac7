"""The types' colours and counts, each with a switch."""

from collections.abc import Collection, Mapping

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from napari_pluto.results.correction_notes import Colour

_MOST_ROWS = 5


class TypesLegend(QTreeWidget):
    switched = Signal(str, bool)

    def __init__(self) -> None:
        super().__init__()
        self.setColumnCount(3)
        self.setHeaderHidden(True)
        self.setRootIsDecorated(False)
        self.setSelectionMode(QTreeWidget.SelectionMode.NoSelection)
        self.setToolTip("Untick a type to hide its nuclei. They still count.")
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.itemChanged.connect(self._announce)

    def show_types(self, counts: Mapping[str, int], colours: Mapping[str, Colour], hidden: Collection[str]) -> None:
        """Rows are kept, since this may be called while one announces its switch."""
        self.blockSignals(True)
        while self.topLevelItemCount() > len(counts):
            self.takeTopLevelItem(len(counts))
        total = max(1, sum(counts.values()))
        for at, (name, count) in enumerate(counts.items()):
            item = self.topLevelItem(at) or QTreeWidgetItem(self)
            item.setCheckState(0, Qt.CheckState.Unchecked if name in hidden else Qt.CheckState.Checked)
            item.setData(0, Qt.ItemDataRole.DecorationRole, QColor(*colours[name]))
            item.setText(0, name)
            for column, text in ((1, f"{count:,}"), (2, f"{count / total:.0%}")):
                item.setText(column, text)
                item.setTextAlignment(column, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.blockSignals(False)
        self.ensurePolished()
        self.setFixedHeight(min(len(counts), _MOST_ROWS) * self.sizeHintForRow(0) + 2 * self.frameWidth() + 2)

    def _announce(self, item: QTreeWidgetItem) -> None:
        self.switched.emit(item.text(0), item.checkState(0) == Qt.CheckState.Checked)
