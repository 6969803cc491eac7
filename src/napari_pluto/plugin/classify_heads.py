"""Choosing a tile head or a MIL head, and remembering each slide's."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QHBoxLayout, QPushButton, QWidget

from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.html_page import RESEARCH_ONLY
from napari_pluto.locations import slide_folder
from napari_pluto.models.cards import SUFFIX, file_digest, first_version, former_heads, list_heads
from napari_pluto.models.classifier import ClassifierCard, read_classifier_card
from napari_pluto.plugin.document import Document
from napari_pluto.plugin.widgets import narrow_combo


@dataclass(frozen=True)
class Head:
    path: Path
    card: ClassifierCard
    written_ns: int
    """A head that is trained again under its old name is another head."""

    @property
    def purpose(self) -> str:
        tissue = self.card.tissue.rstrip(".")
        return f"For {tissue}." if tissue else "This head does not say what tissue it is for."

    @property
    def limits(self) -> str:
        """Without the words that the panel and its pictures say of every head."""
        return self.card.limits.removesuffix(RESEARCH_ONLY).strip()


class HeadPicker(QWidget):
    changed = Signal()
    """`head` is another."""
    said = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.head: Head | None = None
        self.fault = ""
        """Why there is no head."""
        self._opened: list[Path] = []
        self.combo, self.open_button = narrow_combo(), QPushButton("Open head…")
        self.open_button.setToolTip("Use a tile head or a MIL head from a file.")
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.combo, stretch=1)
        layout.addWidget(self.open_button)
        self.combo.currentIndexChanged.connect(self._read)
        self.open_button.clicked.connect(self._ask)
        self.refresh()

    def refresh(self) -> None:
        """Notice heads that were saved, replaced or deleted."""
        self._list(self.combo.currentData())

    def choose(self, path: Path) -> None:
        """One that is not in the list joins it, or it is said why not."""
        try:
            read_classifier_card(path)
        except PlutoError as error:
            self.said.emit(str(error))
            return
        self._opened.append(path.absolute())
        self._list(path.absolute())

    def _list(self, chosen: Path | None) -> None:
        found = [*list_heads("tiles"), *list_heads("mil"), *(path for path in self._opened if path.is_file())]
        paths = list(dict.fromkeys(path.absolute() for path in found))
        self.combo.blockSignals(True)
        self.combo.clear()
        for index, path in enumerate(paths):
            is_namesake = any(other.stem == path.stem for other in paths[:index])
            self.combo.addItem(f"{path.stem} (in {path.parent.name})" if is_namesake else path.stem, path)
        self.combo.setCurrentIndex(paths.index(chosen) if chosen in paths else 0)
        self.combo.blockSignals(False)
        self._read()

    def _read(self) -> None:
        before = self.head, self.fault
        self.head, self.fault = None, "There is no head. Open one, or teach one in the Explore tab."
        if path := self.combo.currentData():
            try:
                self.head, self.fault = Head(path, read_classifier_card(path), path.stat().st_mtime_ns), ""
            except (PlutoError, OSError) as error:
                self.fault = one_line(error)
        if (self.head, self.fault) != before:
            self.changed.emit()

    def _ask(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open head", str(Path.home()), f"Heads (*{SUFFIX})")[0]:
            self.choose(Path(path))


class _Choice(BaseModel):
    format_version: Literal[1] = 1
    head: Path
    digest: str = ""
    """Empty for the first version of a shipped head."""


def remember_head(document: Document, head: Path) -> None:
    """It only saves a click, so a results folder that cannot be written is no fault."""
    with suppress(OSError, ValueError), replacing(_choice_file(document.root, document.slide.fingerprint)) as scratch:
        scratch.write_text(_Choice(head=head, digest=file_digest(head)).model_dump_json(), encoding="utf-8")


def last_head(document: Document) -> Path | None:
    """The head that last classified this slide, if it is still there. If a new version was shipped, the former."""
    with suppress(OSError, ValueError):
        choice = _Choice.model_validate_json(_choice_file(document.root, document.slide.fingerprint).read_bytes())
        head = former_heads().get(choice.digest, choice.head) if choice.digest else first_version(choice.head)
        return head if head.is_file() else None
    return None


def _choice_file(root: Path, fingerprint: str) -> Path:
    return slide_folder(root, fingerprint) / "classified.json"
