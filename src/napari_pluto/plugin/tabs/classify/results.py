"""The lower half of the Classify tab: a head's figures, its heatmap, and their export."""

import html
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtGui import QCursor
from qtpy.QtWidgets import QCheckBox, QLabel, QPushButton, QSlider, QToolTip, QVBoxLayout, QWidget

from napari_pluto.errors import PlutoError
from napari_pluto.locations import stem_of
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.heatmap import OPACITY, Heatmap
from napari_pluto.plugin.canvas.places import centre_on
from napari_pluto.plugin.tabs.classify.gallery import Gallery
from napari_pluto.plugin.tabs.classify.outcome import Outcome
from napari_pluto.plugin.tabs.classify.picture import save_picture
from napari_pluto.plugin.tabs.classify.view import View
from napari_pluto.plugin.widgets import ProgressBar, narrow_combo, one_shot, plain_label, row
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.class_list import ClassList
from napari_pluto.plugin.widgets.colour_bar import ColourBar
from napari_pluto.plugin.widgets.save_dialog import ask_where_to_save
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress

_EXPORT_SUFFIXES = {"Picture (*.png)": ".png", "Table of tiles (*.csv)": ".csv"}
_HOVER_HINT = "Point at the map to see a value."
_TILES_IN_VIEW = 3


class ClassifyResults(Part, QWidget):
    def __init__(self, controller: Controller, progress: ProgressBar) -> None:
        super().__init__()
        self._viewer = controller.viewer
        self.view: View | None = None
        self.heatmap: Heatmap | None = None
        """The one that shows `view`."""
        self._heatmaps: dict[Document, Heatmap] = {}
        self._is_wanted, self._has_tip, self._hint = True, False, _HOVER_HINT
        self.coverage, self.hover_label = plain_label(), plain_label(_HOVER_HINT)
        self.legend, self.colour_bar, self.gallery = ClassList(rows=8), ColourBar(), Gallery()
        self.show_box, self.chooser, self.export_button = QCheckBox("Show"), narrow_combo(), QPushButton("Export…")
        self.opacity, self.threshold = QSlider(Qt.Orientation.Horizontal), QSlider(Qt.Orientation.Horizontal)
        self.exporting = Background(self, progress)
        self._slide_timer = one_shot(self, 0, self._draw)
        self._lay_out()

        self.legend.picked.connect(lambda number: self.chooser.setCurrentIndex(self.chooser.findData(number)))
        self.chooser.currentIndexChanged.connect(self._choose)
        self.show_box.clicked.connect(self._show_map)
        self.opacity.valueChanged.connect(self._set_opacity)
        self.threshold.valueChanged.connect(lambda: self._slide_timer.start())
        self.gallery.picked.connect(self._go_to)
        self.export_button.clicked.connect(self._ask_where)
        self.exporting.finished.connect(lambda path: self.say(f"Exported to {path}"))
        self.exporting.cancelled.connect(lambda: self.say("The export was cancelled, and nothing was written."))
        self.listen(self._viewer.cursor.events.position, self._hover)

    def show_outcome(self, document: Document, outcome: Outcome) -> None:
        if self.view is not None and self.view.outcome is outcome:
            return
        classes, digest = outcome.classification.scores.classes, outcome.classification.head_digest
        keeps_choice = self.view and self.view.outcome.classification.head_digest == digest and not outcome.is_mil
        chosen = self.chooser.currentIndex() if keeps_choice else 0
        if document not in self._heatmaps:
            self._heatmaps[document] = Heatmap(document, "Classes")
            self._heatmaps[document].changed.connect(self._follow_layer)
        self.heatmap = self._heatmaps[document]
        self.heatmap.place(outcome.classification.scores.tiles, outcome.raster)
        self.heatmap.set_opacity(self.opacity.value() / 100)
        numbers = [*([] if outcome.is_mil else [None]), *range(len(classes))]
        if (probabilities := outcome.classification.probabilities) is not None:
            chosen = int(probabilities.argmax())
        self.view = None
        self.chooser.clear()
        for number in numbers:
            self.chooser.addItem("Class map" if number is None else classes[number], number)
        self.chooser.setCurrentIndex(chosen)
        if not keeps_choice:
            self.threshold.setValue(0)
        self.view = View(outcome, None, 0)
        self.gallery.setVisible(outcome.is_mil)
        self._choose()
        self.show()

    def shows_map_on(self, document: Document) -> bool:
        heatmap = self._heatmaps.get(document)
        return heatmap is not None and heatmap.is_shown

    def clear(self, document: Document | None = None) -> None:
        """Empty the figures, and the map on this slide."""
        if document in self._heatmaps:
            self._heatmaps[document].clear()
        self.view = self.heatmap = None
        self.gallery.clear()
        self.hide()

    def bring_forward(self) -> None:
        """Take the slide back from another tab's map, unless the user has turned this one off."""
        if self.heatmap is not None and self._is_wanted:
            self.heatmap.set_shown(True)

    def forget(self, document: Document) -> None:
        if heatmap := self._heatmaps.pop(document, None):
            if heatmap is self.heatmap:
                self.clear()
            heatmap.remove()

    def export_to(self, path: Path) -> None:
        """A picture of what is shown, or a table of every tile's scores, in the background."""
        assert self.view is not None
        self.exporting.start(partial(_export, self.view, self.opacity.value() / 100, path), "Exporting")

    def release(self) -> None:
        for document in list(self._heatmaps):
            self.forget(document)

    def _lay_out(self) -> None:
        self.opacity.setRange(0, 100)
        self.opacity.setValue(round(100 * OPACITY))
        self.threshold.setRange(0, 100)
        self.threshold.setToolTip("Leave weaker tiles clear.")
        self.chooser.setToolTip("What the map shows. A click on a class above does the same.")
        self.export_button.setToolTip("Save a picture of the whole slide with this map, or a table of the tiles.")
        choices = row(self.show_box, self.chooser, self.export_button)
        choices.layout().setStretch(1, 1)
        sliders = row(QLabel("Opacity"), self.opacity, QLabel("Threshold"), self.threshold)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        for widget in (self.coverage, self.legend, choices, self.colour_bar, sliders, self.hover_label, self.gallery):
            layout.addWidget(widget)
        self.hide()

    def _choose(self) -> None:
        self._draw()
        if (view := self.view) is not None and view.outcome.is_mil:
            self.gallery.show_strongest(view.outcome.slide, view.outcome.classification.scores.tiles, view.values)

    def _draw(self) -> None:
        self._slide_timer.stop()
        if self.view is None or self.heatmap is None:
            return
        view = self.view = View(self.view.outcome, self.chooser.currentData(), self.threshold.value() / 100)
        self._is_wanted = True
        self.heatmap.show_colours(view.outcome.classification.scores.tiles, view.colours())
        self.coverage.setText(view.coverage())
        self.coverage.setStyleSheet("font-weight: bold;" if view.outcome.tissue_share < 1 else "")
        self.legend.show_classes(view.classes, view.swatches(), view.class_results())
        self.colour_bar.setVisible(view.scale is not None)
        if view.scale is not None:
            self.colour_bar.show_scale(view.scale.colormap, view.scale.limits, view.scale.ends)
        self._hint = view.threshold_note() or _HOVER_HINT
        self.hover_label.setText(self._hint)
        self._follow_layer()

    def _follow_layer(self) -> None:
        if self.heatmap is not None:
            self.show_box.setChecked(self.heatmap.is_shown)
            self.opacity.blockSignals(True)
            self.opacity.setValue(round(100 * self.heatmap.layer.opacity))
            self.opacity.blockSignals(False)

    def _show_map(self, is_shown: bool) -> None:
        assert self.heatmap is not None
        self._is_wanted = is_shown
        self.heatmap.set_shown(is_shown)

    def _set_opacity(self, percent: int) -> None:
        if self.heatmap is not None:
            self.heatmap.set_opacity(percent / 100)

    def _hover(self, event: Any) -> None:
        tip = ""
        if self.view is not None and self.heatmap is not None and self.heatmap.is_shown:
            tile = self.heatmap.tile_at(*self.heatmap.document.to_slide(self._viewer.cursor.position))
            tip = "" if tile is None else self.view.describe(tile)
        self.hover_label.setText(f"Here: {tip}" if tip else self._hint)
        # On the Segment tab, the tip is a nucleus's.
        if tip and self.isVisible():
            QToolTip.showText(QCursor.pos(), f"<nobr>{html.escape(tip)}</nobr>")
        elif self._has_tip:
            QToolTip.hideText()
        self._has_tip = bool(tip) and self.isVisible()

    def _go_to(self, tile: int) -> None:
        assert self.view is not None
        assert self.heatmap is not None
        tiles, slide = self.view.outcome.classification.scores.tiles, self.view.outcome.slide
        x, y = tiles.corners[tile] + tiles.side / 2
        centre_on(self.heatmap.document, (x, y))
        span_um = _TILES_IN_VIEW * tiles.side * slide.require_mpp()
        self._viewer.scene.camera.zoom = min(self._viewer.canvas.size) / span_um
        self.hover_label.setText(f"In the middle: {self.view.describe(tile)}")

    def _ask_where(self) -> None:
        assert self.view is not None
        outcome = self.view.outcome
        name = f"{stem_of(outcome.slide.path)}.{outcome.classification.head_name}.png"
        path = ask_where_to_save(self, "Export heatmap", Path.home() / name, _EXPORT_SUFFIXES)
        # Another outcome may arrive while the dialog is open.
        if path and self.view is not None:
            self.export_to(path)


def _export(view: View, opacity: float, path: Path, progress: Progress) -> Path:
    if path.resolve() == view.outcome.slide.path.resolve():
        raise PlutoError(f"{path.name} is the slide itself. Give another name.")
    if path.suffix.lower() == ".png":
        save_picture(view, opacity, path, progress)
    elif path.suffix.lower() == ".csv":
        view.outcome.classification.scores.export(path, progress)
    else:
        raise PlutoError(f"Cannot export to {path.name}. End its name with .png or .csv.")
    return path
