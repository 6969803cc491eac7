"""A box that lists the backbones at hand, and takes any other that is typed."""

from qtpy.QtWidgets import QComboBox, QSizePolicy

from napari_pluto.models.backbone.embedding_settings import DEFAULT_BACKBONE
from napari_pluto.models.backbone.files import list_backbones
from napari_pluto.models.backbone.starting_weights import REPOSITORY


class BackboneChooser(QComboBox):
    def __init__(self, placeholder: str = DEFAULT_BACKBONE) -> None:
        super().__init__()
        self.setEditable(True)
        self.setCompleter(None)
        self.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.lineEdit().setPlaceholderText(placeholder)
        self._fill()

    def showPopup(self) -> None:
        self._fill()
        super().showPopup()

    def _fill(self) -> None:
        typed = self.currentText()
        self.clear()
        self.addItems([*(path.stem for path in list_backbones()), REPOSITORY])
        self.setCurrentIndex(self.findText(typed))
        self.setEditText(typed)


def short_name(backbone: str) -> str:
    """The name of one of the user's backbones, given its path. Any other backbone is returned as it is."""
    return next((path.stem for path in list_backbones() if str(path.absolute()) == backbone), backbone)
