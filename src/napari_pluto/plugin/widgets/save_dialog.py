"""Asking where to save a file that has several formats."""

from collections.abc import Mapping
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QWidget


def ask_where_to_save(parent: QWidget, title: str, suggestion: Path, suffixes: Mapping[str, str]) -> Path | None:
    """`suffixes` maps each format's title to its suffix, which is added to a name that has none."""
    dialog = QFileDialog(parent, title, str(suggestion), ";;".join(suffixes))
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(suggestion.suffix)
    dialog.filterSelected.connect(lambda chosen: dialog.setDefaultSuffix(suffixes[chosen]))
    path = Path(dialog.selectedFiles()[0]) if dialog.exec() else None
    dialog.deleteLater()
    return path
