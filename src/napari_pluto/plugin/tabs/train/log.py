"""A job's log in a window, which follows it as it grows."""

from pathlib import Path

from qtpy.QtGui import QFontDatabase
from qtpy.QtWidgets import QDialog, QPlainTextEdit, QVBoxLayout, QWidget

_TAIL_BYTES = 200_000


class LogWindow(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.resize(860, 480)
        self._shown: tuple[Path, int] | None = None
        self.text = QPlainTextEdit()
        self.text.setReadOnly(True)
        self.text.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        QVBoxLayout(self).addWidget(self.text)

    def follow(self, path: Path) -> None:
        try:
            if (path, size := path.stat().st_size) == self._shown:
                return
            with path.open("rb") as file:
                file.seek(max(0, size - _TAIL_BYTES))
                self._shown, text = (path, size), file.read().decode(errors="replace")
        except OSError:
            self._shown, text = None, "There is no log."
        bar = self.text.verticalScrollBar()
        place, was_at_end = bar.value(), bar.value() == bar.maximum()
        self.text.setPlainText(text)
        bar.setValue(bar.maximum() if was_at_end else place)
