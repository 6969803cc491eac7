"""The lesson's classes, to choose and rename. With their areas, it is the map's legend."""

from collections.abc import Sequence

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from napari_pluto.inference.teach_lesson import TaughtClass

_HEIGHT = 84


class ClassList(QTreeWidget):
    renamed = Signal(int, str)

    def __init__(self) -> None:
        super().__init__()
        self.setColumnCount(2)
        self.setHeaderHidden(True)
        self.setRootIsDecorated(False)
        self.setFixedHeight(_HEIGHT)
        self.setEditTriggers(QTreeWidget.EditTrigger.NoEditTriggers)
        self.setToolTip("Choose the class to draw. Double-click to rename it.")
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.header().setSectionResizeMode(1, QHeaderView.ResizeMode.ResizeToContents)
        self.itemDoubleClicked.connect(lambda item: self.editItem(item, 0))
        self.itemChanged.connect(lambda item: self.renamed.emit(self.indexOfTopLevelItem(item), item.text(0)))

    @property
    def chosen(self) -> int:
        """-1 if there is no class."""
        return self.currentIndex().row()

    def choose(self, index: int) -> None:
        self.setCurrentItem(self.topLevelItem(index))

    def show_classes(self, classes: Sequence[TaughtClass], figures: Sequence[str]) -> None:
        """Rows are kept, so that a name which is being typed is not lost."""
        chosen = self.chosen
        self.blockSignals(True)
        while self.topLevelItemCount() > len(classes):
            self.takeTopLevelItem(len(classes))
        for at, (each, figure) in enumerate(zip(classes, figures, strict=True)):
            if (item := self.topLevelItem(at)) is None:
                item = QTreeWidgetItem(self)
                item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
            item.setText(0, each.name)
            item.setData(0, Qt.ItemDataRole.DecorationRole, QColor(each.colour))
            item.setText(1, figure)
            item.setTextAlignment(1, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        if (wanted := min(max(chosen, 0), len(classes) - 1)) != self.chosen:
            self.choose(wanted)
        self.blockSignals(False)
