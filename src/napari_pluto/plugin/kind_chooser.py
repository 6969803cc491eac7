"""Choosing between a slide's nuclei and its glands."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox

from napari_pluto.models.kinds import OBJECT_KINDS
from napari_pluto.plugin.slide_section import SlideSection
from napari_pluto.plugin.widgets.tab import Part


class KindChooser(Part, QComboBox):
    def __init__(self, slides: SlideSection) -> None:
        super().__init__()
        self._slides = slides
        for name in OBJECT_KINDS:
            self.addItem(name.capitalize(), name)
        self.setToolTip("The objects that are counted, corrected and exported.")
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.currentIndexChanged.connect(self._choose)
        self.listen(slides.changed, self._follow)

    def _choose(self) -> None:
        if (document := self._slides.current) and document.chosen.kind.name != self.currentData():
            document.choose(self.currentData())

    def _follow(self) -> None:
        if document := self._slides.current:
            self.setCurrentIndex(self.findData(document.chosen.kind.name))
