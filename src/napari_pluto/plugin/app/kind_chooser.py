"""Choosing between a slide's nuclei and its glands."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox

from napari_pluto.kinds import OBJECT_KINDS
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.widgets.tab import Part


class KindChooser(Part, QComboBox):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        for name in OBJECT_KINDS:
            self.addItem(name.capitalize(), name)
        self.setToolTip("The objects that are counted, corrected and exported.")
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.currentIndexChanged.connect(self._choose)
        self.listen(controller.changed, self._follow)

    def _choose(self) -> None:
        if (document := self._controller.current) and document.chosen.kind.name != self.currentData():
            document.choose(self.currentData())

    def _follow(self) -> None:
        if document := self._controller.current:
            self.setCurrentIndex(self.findData(document.chosen.kind.name))
