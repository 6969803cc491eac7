"""The Map tab's page for correcting the map with a brush."""

import napari
from qtpy.QtWidgets import QWidget

from napari_pluto.colours import class_colour
from napari_pluto.errors import PlutoError
from napari_pluto.plugin.tabs.map.areas import NO_MAP, area_notes
from napari_pluto.plugin.tabs.map.brush import Brush
from napari_pluto.plugin.tabs.map.histories import CorrectionHistory
from napari_pluto.plugin.tabs.map.shown import ShownMap
from napari_pluto.plugin.teaching.drawing import DrawingPanel
from napari_pluto.plugin.widgets import row
from napari_pluto.storage.maps.strokes import REVIEWED
from napari_pluto.storage.maps.taught import BACKGROUND

_TOOLS = {
    "stroke": ("Brush", "Paint the chosen class over the map."),
    "region": ("Fill", "Drag around an area to give it the chosen class."),
    "erase": ("Erase", "Rub out your corrections, and the head's answer shows again."),
    REVIEWED: ("Mark reviewed", "Drag around an area that is right, for training. A click in one unmarks it."),
}


class CorrectPage(DrawingPanel):
    def __init__(self, viewer: napari.Viewer, exporter: QWidget) -> None:
        """`exporter` has the button that makes a data set of the corrections."""
        super().__init__(brush := Brush(viewer, fill_alpha=0), _TOOLS, rows=6)
        self._shown: ShownMap | None = None
        *painting, reviewing = self.tools.values()
        steps = row(self.undo_button, self.redo_button, reviewing)
        self.lay_out(self.classes, row(*painting, *brush.controls), self.hint, steps, exporter)
        self.classes.setToolTip(f"Choose the class to paint. The {BACKGROUND} is neither drawn nor counted.")
        self.open(None)

    def open(self, shown: ShownMap | None) -> None:
        old, history, self._shown, self.blocker = self.history, None, shown, NO_MAP
        if shown is not None:
            try:
                history = CorrectionHistory(shown.document.store.folder, self)
            except PlutoError as error:
                self.blocker = str(error)
        self.edit_examples(shown and shown.document, history)
        if old is not None:
            old.close()
        self.follow()

    def follow(self) -> None:
        """The map's classes or areas have changed."""
        if self._shown is not None and isinstance(self.history, CorrectionHistory):
            self.history.list_classes({**self._shown.colours, BACKGROUND: class_colour(BACKGROUND)})
            self.class_notes = area_notes(self._shown)
            self.refresh()

    def refit(self) -> None:
        if self._shown is not None and isinstance(self.history, CorrectionHistory):
            self._shown.correct(self.history.strokes)

    def advice(self) -> str:
        if self.tool.mode:
            return super().advice()
        return "Click a class, and paint where the map is wrong. Each stroke is saved at once."
