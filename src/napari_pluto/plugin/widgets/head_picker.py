"""Choosing a head."""

import filecmp
from contextlib import suppress
from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QComboBox

from napari_pluto.models.cards import list_heads
from napari_pluto.plugin.widgets import narrow_combo


class HeadPicker(QComboBox):
    """Lists the shipped heads of some kinds, the user's, and any other file that it is given.

    It stores nothing: its owner saves what is `chosen`, and tells it which head to show.
    """

    chosen = Signal(object)
    """The path of the head that the user has chosen."""

    def __init__(self, *kinds: str) -> None:
        super().__init__()
        narrow_combo(self)
        self._kinds = kinds
        self._offered: list[Path] = []
        self._shown: Path | None = None
        self.activated.connect(lambda index: self.choose(self.itemData(index)))
        self.refresh()

    @property
    def head(self) -> Path | None:
        """The shown head, or None if there is no head of these kinds."""
        return self.currentData()

    def show_head(self, head: Path | None) -> None:
        """Show a slide's head, or with None the first. This emits nothing, and is cheap if it is shown already."""
        if head != self._shown:
            self._shown = head
            self.refresh()

    def choose(self, head: Path) -> None:
        """Choose as the user would. A file from elsewhere stays in the list."""
        self._shown = head = head.absolute()
        self._offered.append(head)
        self.refresh()
        self.chosen.emit(head)

    def refresh(self) -> None:
        """Notice heads that were saved or deleted."""
        found = [*(head for kind in self._kinds for head in list_heads(kind)), *filter(Path.is_file, self._offered)]
        heads = list(dict.fromkeys(head.absolute() for head in found))
        shown = self._shown and _listed_as(self._shown.absolute(), heads)
        if shown and shown not in heads and shown.is_file():
            heads.append(shown)
        if heads != [self.itemData(index) for index in range(self.count())]:
            self.clear()
            for index, head in enumerate(heads):
                is_namesake = any(other.stem == head.stem for other in heads[:index])
                self.addItem(f"{head.stem} (in {head.parent.name})" if is_namesake else head.stem, head)
        self.setCurrentIndex(heads.index(shown) if shown in heads else 0)

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()

    def showPopup(self) -> None:
        self.refresh()
        super().showPopup()


def needs_a_slide(head: Path) -> str:
    return f"A head is chosen for a slide. Open one, and choose '{head.stem}' here."


def _listed_as(head: Path, listed: list[Path]) -> Path:
    """A project's copy of a head is shown as the head that it was copied from."""
    if head not in listed:
        with suppress(OSError):
            return next((each for each in listed if each.name == head.name and filecmp.cmp(each, head, False)), head)
    return head
