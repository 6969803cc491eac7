"""The classes of the objects being corrected: the overlay's legend, and where they are named and coloured."""

from collections.abc import Callable, Collection, Mapping

from qtpy.QtCore import Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QColorDialog, QInputDialog, QMenu, QPushButton, QWidget

from napari_pluto.colours import Colour
from napari_pluto.plugin.canvas.keys import native
from napari_pluto.plugin.widgets import column_layout, row, set_blocker
from napari_pluto.plugin.widgets.class_list import ClassList
from napari_pluto.storage.corrections.corrections import Corrections

CLASS_KEYS = [f"Ctrl+{digit}" for digit in range(1, 10)]
Edit = Callable[[Corrections], object]


class ClassBox(QWidget):
    picked = Signal()
    """The user has chosen a class."""

    def __init__(self, edit: Callable[[Edit], bool]) -> None:
        """`edit` makes an edit, and tells whether it went well."""
        super().__init__()
        self._edit = edit
        self._colours: dict[str, Colour] = {}
        self._types: Collection[str] = ()
        self.list = ClassList("choose")
        self.add_button, self.edit_button = QPushButton("New class…"), QPushButton("Edit")
        menu = QMenu(self)
        menu.setToolTipsVisible(True)
        self.rename_action = menu.addAction("Rename…", self._rename)
        self.colour_action = menu.addAction("Colour…", self._recolour)
        self.remove_action = menu.addAction("Remove…", self._remove)
        self.edit_button.setMenu(menu)
        self.list.setToolTip("The class that you give to objects. Double-click to rename it.")
        buttons = column_layout(QWidget(), self.add_button, self.edit_button, spacing=3)
        buttons.layout().addStretch()
        column_layout(self, row(self.list, buttons, stretch=self.list, spacing=3))
        self.add_button.clicked.connect(self._add)
        self.list.picked.connect(self.picked)
        self.list.itemDoubleClicked.connect(lambda: self._rename() if self.edit_button.isEnabled() else None)
        self.picked.connect(self._offer_editing)

    @property
    def chosen(self) -> str:
        return self.list.entries[self.list.chosen][0] if self.list.entries else ""

    def pick(self, index: int) -> None:
        if index < len(self._colours):
            self.list.choose(index)
            self.picked.emit()

    def show_classes(self, colours: Mapping[str, Colour], types: Collection[str]) -> None:
        """`types` are those of the classes that are the slide's cell types."""
        self._types = types
        self._offer_editing()
        if list(colours.items()) == list(self._colours.items()):
            return
        chosen, names, self._colours = self.chosen, list(colours), dict(colours)
        keys = [*map(native, CLASS_KEYS), *[""] * len(names)][: len(names)]
        self.list.show_classes(names, list(colours.values()), keys)
        self.list.choose(names.index(chosen) if chosen in names else 0)
        set_blocker(self.remove_action, "" if len(colours) > 1 else "The only class cannot be removed.")
        self._offer_editing()

    def _offer_editing(self) -> None:
        reason = "Cell types are changed in the Score tab, under Types." if self.chosen in self._types else ""
        set_blocker(self.edit_button, reason, "Rename, colour or remove the chosen class.")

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
        replacement, is_wanted = QInputDialog.getItem(
            self, "Remove class", "Its objects become", others, editable=False
        )
        if is_wanted:
            self._edit(lambda corrections: corrections.remove_class(name, replacement))

    def _pick_named(self, name: str) -> None:
        if name.strip() in self._colours:
            self.pick(list(self._colours).index(name.strip()))
