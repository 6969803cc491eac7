"""The classes of the objects being corrected: the overlay's legend, and where they are named and coloured."""

from collections.abc import Callable, Mapping

from qtpy.QtCore import Signal
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import (
    QColorDialog,
    QGridLayout,
    QHeaderView,
    QInputDialog,
    QMenu,
    QPushButton,
    QTreeWidget,
    QTreeWidgetItem,
    QWidget,
)

from napari_pluto.plugin.correct_keys import native
from napari_pluto.plugin.widgets import set_blocker
from napari_pluto.results.correction_notes import Colour
from napari_pluto.results.corrections import Corrections

CLASS_KEYS = [f"Ctrl+{digit}" for digit in range(1, 10)]
Edit = Callable[[Corrections], object]
_ROWS = 4


class ClassBox(QWidget):
    picked = Signal()
    """The user has chosen a class."""

    def __init__(self, edit: Callable[[Edit], bool]) -> None:
        """`edit` makes an edit, and tells whether it went well."""
        super().__init__()
        self._edit = edit
        self._colours: dict[str, Colour] = {}
        self.list, self.add_button, self.edit_button = QTreeWidget(), QPushButton("New class…"), QPushButton("Edit")
        menu = QMenu(self)
        menu.setToolTipsVisible(True)
        self.rename_action = menu.addAction("Rename…", self._rename)
        self.colour_action = menu.addAction("Colour…", self._recolour)
        self.remove_action = menu.addAction("Remove…", self._remove)
        self.edit_button.setMenu(menu)
        self._lay_out()
        self.add_button.clicked.connect(self._add)
        self.list.itemClicked.connect(self.picked)
        self.list.itemDoubleClicked.connect(self._rename)

    @property
    def chosen(self) -> str:
        return item.text(0) if (item := self.list.currentItem()) else ""

    def pick(self, row: int) -> None:
        if item := self.list.topLevelItem(row):
            self.list.setCurrentItem(item)
            self.picked.emit()

    def show_classes(self, colours: Mapping[str, Colour]) -> None:
        if list(colours.items()) == list(self._colours.items()):
            return
        chosen, self._colours = self.chosen, dict(colours)
        self.list.clear()
        for row, (name, colour) in enumerate(colours.items()):
            item = QTreeWidgetItem(self.list, [name, *map(native, CLASS_KEYS[row : row + 1])])
            item.setIcon(0, swatch(colour))
            if not row or name == chosen:
                self.list.setCurrentItem(item)
        set_blocker(self.remove_action, "" if len(colours) > 1 else "The only class cannot be removed.")

    def _lay_out(self) -> None:
        self.list.setColumnCount(2)
        self.list.setHeaderHidden(True)
        self.list.setRootIsDecorated(False)
        self.list.setFixedHeight(_ROWS * (self.fontMetrics().height() + 4) + 6)
        self.list.setMinimumWidth(100)
        self.list.setToolTip("The class that you give to objects. Double-click to rename it.")
        header = self.list.header()
        header.setStretchLastSection(False)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        header.setSectionResizeMode(1, QHeaderView.ResizeMode.ResizeToContents)
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(3)
        grid.addWidget(self.list, 0, 0, 3, 1)
        grid.addWidget(self.add_button, 0, 1)
        grid.addWidget(self.edit_button, 1, 1)
        grid.setColumnStretch(0, 1)

    def _add(self) -> None:
        name, is_wanted = QInputDialog.getText(self, "New class", "Its name, such as tumour or lymphocyte")
        if is_wanted and self._edit(lambda corrections: corrections.add_class(name)):
            self._pick_named(name)

    def _rename(self) -> None:
        old = self.chosen
        name, is_wanted = QInputDialog.getText(self, "Rename class", "Its new name", text=old)
        if is_wanted and self._edit(lambda corrections: corrections.rename_class(old, name)):
            self._pick_named(name)

    def _recolour(self) -> None:
        name = self.chosen
        if (colour := QColorDialog.getColor(QColor(*self._colours[name]), self, "Colour of the class")).isValid():
            self._edit(lambda corrections: corrections.set_colour(name, colour.getRgb()[:3]))

    def _remove(self) -> None:
        name, others = self.chosen, [each for each in self._colours if each != self.chosen]
        heir, is_wanted = QInputDialog.getItem(self, "Remove class", "Its objects become", others, editable=False)
        if is_wanted:
            self._edit(lambda corrections: corrections.remove_class(name, heir))

    def _pick_named(self, name: str) -> None:
        if name.strip() in self._colours:
            self.pick(list(self._colours).index(name.strip()))


def swatch(colour: Colour) -> QIcon:
    """Qt would tint that of the chosen row."""
    square = QPixmap(14, 14)
    square.fill(QColor(*colour))
    icon = QIcon(square)
    icon.addPixmap(square, QIcon.Mode.Selected)
    return icon
