"""Asking what to call a taught head."""

from qtpy.QtWidgets import QDialog, QDialogButtonBox, QFormLayout, QLineEdit, QWidget

from napari_pluto.errors import PlutoError
from napari_pluto.models.new_names import new_head_path
from napari_pluto.plugin.widgets import PlainLabel


class HeadDialog(QDialog):
    """The dialog stays open until the name is free and safe."""

    def __init__(self, parent: QWidget, tab: str = "Classify") -> None:
        super().__init__(parent)
        self.setWindowTitle("Save as head")
        self.setMinimumWidth(380)
        self.name, self.tissue = QLineEdit(), QLineEdit()
        self.name.setPlaceholderText("tumour-stroma")
        self.tissue.setPlaceholderText("such as H&E breast sections (optional)")
        self.tissue.setMaxLength(200)
        self.note = PlainLabel(f"It will be in the {tab} tab, for any slide.")
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Save | QDialogButtonBox.StandardButton.Cancel)
        form = QFormLayout(self)
        form.addRow("Name", self.name)
        form.addRow("Meant for", self.tissue)
        form.addRow(self.note)
        form.addRow(buttons)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)

    def accept(self) -> None:
        try:
            new_head_path(self.name.text())
        except PlutoError as error:
            self.note.setText(str(error))
            self.name.setFocus()
        else:
            super().accept()
