"""The lower half of the Classify tab: a head's results, its heatmap, and their export."""

import html
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtGui import QCursor
from qtpy.QtWidgets import QLabel, QPushButton, QSlider, QToolTip, QWidget

from napari_pluto.errors import PlutoError
from napari_pluto.figures.classification import CLASS_MAP
from napari_pluto.figures.render import DPI
from napari_pluto.locations import stem_of
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.heatmap import Heatmap, HeatmapControls, Heatmaps
from napari_pluto.plugin.canvas.places import centre_on
from napari_pluto.plugin.tabs.classify.gallery import Gallery
from napari_pluto.plugin.tabs.classify.outcome import ClassifiedSlide
from napari_pluto.plugin.tabs.classify.view import MapView
from napari_pluto.plugin.widgets import Note, PlainLabel, ProgressBar, column_layout, narrow_combo, one_shot, row
from napari_pluto.plugin.widgets.background import Exporter
from napari_pluto.plugin.widgets.class_list import ClassList
from napari_pluto.plugin.widgets.colour_bar import ColourBar
from napari_pluto.plugin.widgets.save_dialog import ask_where_to_save
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress
from napari_pluto.project.project import Project
from napari_pluto.runner.figure import save_outside

_EXPORT_SUFFIXES = {"Picture (*.png)": ".png", "Table of tiles (*.csv)": ".csv"}
_HOVER_HINT = "Point at the map to see a value."
_TILES_IN_VIEW = 3


class ClassifyResults(Part, QWidget):
    def __init__(self, controller: Controller, progress: ProgressBar) -> None:
        super().__init__()
        self._viewer = controller.viewer
        self.view: MapView | None = None
        self.heatmaps, self.controls = Heatmaps(controller, "Classes", self), HeatmapControls("Show", self)
        self._is_wanted, self._has_tip, self._hint = True, False, _HOVER_HINT
        self.coverage, self.unknown_note, self.hover_label = PlainLabel(), Note(), PlainLabel(_HOVER_HINT)
        self.legend, self.colour_bar, self.gallery = ClassList(rows=8), ColourBar(), Gallery()
        self.chooser, self.export_button = narrow_combo(), QPushButton("Export…")
        self.threshold, self.exporting = QSlider(Qt.Orientation.Horizontal), Exporter(self, progress)
        self._slide_timer = one_shot(self, 0, self._draw)
        self._lay_out()

        self.legend.picked.connect(lambda number: self.chooser.setCurrentIndex(self.chooser.findData(number)))
        self.chooser.currentIndexChanged.connect(self._choose)
        self.controls.show_box.clicked.connect(self._remember_shown)
        self.threshold.valueChanged.connect(lambda: self._slide_timer.start())
        self.gallery.picked.connect(self._go_to)
        self.export_button.clicked.connect(self._ask_where)
        self.listen(self._viewer.cursor.events.position, self._hover)

    @property
    def heatmap(self) -> Heatmap | None:
        """The one that shows `view`."""
        return self.controls.heatmap

    def show_outcome(self, document: Document, outcome: ClassifiedSlide) -> None:
        if self.view is not None and self.view.outcome is outcome:
            return
        classes, digest = outcome.classification.scores.classes, outcome.classification.head_digest
        keeps_choice = self.view and self.view.outcome.classification.head_digest == digest and not outcome.is_mil
        chosen = self.chooser.currentIndex() if keeps_choice else 0
        self.controls.control(self.heatmaps[document])
        self.heatmaps[document].place(outcome.classification.scores.tiles, outcome.raster)
        numbers = [*([] if outcome.is_mil else [None]), *range(len(classes))]
        if (probabilities := outcome.classification.probabilities) is not None:
            chosen = int(probabilities.argmax())
        self.view = None
        self.chooser.clear()
        for number in numbers:
            self.chooser.addItem(CLASS_MAP if number is None else classes[number], number)
        self.chooser.setCurrentIndex(chosen)
        if not keeps_choice:
            self.threshold.setValue(0)
        self.view = MapView(outcome, None, 0)
        self.gallery.setVisible(outcome.is_mil and outcome.has_answer)
        self._choose()
        self.show()

    def shows_map_on(self, document: Document) -> bool:
        return document in self.heatmaps.made and self.heatmaps[document].is_shown

    def clear(self, document: Document | None = None) -> None:
        """Clear the results, and the map on this slide if one is given."""
        if document and document in self.heatmaps.made:
            self.heatmaps[document].clear()
        self.view = None
        self.controls.control(None)
        self.gallery.clear()
        self.hide()

    def bring_forward(self) -> None:
        """Show this map in place of another tab's, unless the user has turned it off."""
        if self.heatmap is not None and self._is_wanted:
            self.heatmap.set_shown(True)

    def export_to(self, path: Path) -> None:
        """Export a picture of what is shown, or a table of every tile's scores, in the background."""
        assert self.view is not None
        assert self.heatmap is not None
        project, opacity = self.heatmap.document.store.project, self.controls.opacity.value() / 100
        self.exporting.export(path, partial(_export, project, self.view, opacity))

    def _lay_out(self) -> None:
        self.threshold.setRange(0, 100)
        self.threshold.setToolTip("Leave weaker tiles clear.")
        self.chooser.setToolTip("What the map shows. A click on a class above does the same.")
        self.export_button.setToolTip("Save a picture of the whole slide with this map, or a table of the tiles.")
        choices = row(self.controls.show_box, self.chooser, self.export_button, stretch=self.chooser)
        sliders = row(QLabel("Opacity"), self.controls.opacity, QLabel("Threshold"), self.threshold)
        column_layout(
            self,
            self.coverage,
            self.legend,
            self.unknown_note,
            choices,
            self.colour_bar,
            sliders,
            self.hover_label,
            self.gallery,
            spacing=3,
        )
        self.hide()

    def _choose(self) -> None:
        self._draw()
        if (view := self.view) is not None and view.outcome.is_mil:
            self.gallery.show_strongest(view.outcome.slide, view.outcome.classification.scores.tiles, view.values)

    def _draw(self) -> None:
        self._slide_timer.stop()
        if self.view is None or self.heatmap is None:
            return
        view = self.view = MapView(self.view.outcome, self.chooser.currentData(), self.threshold.value() / 100)
        self._is_wanted = True
        self.heatmap.show_colours(view.outcome.classification.scores.tiles, view.colours(), view.legend())
        self.coverage.setText(view.coverage())
        self.coverage.setStyleSheet("font-weight: bold;" if view.outcome.tissue_share < 1 else "")
        self.legend.show_classes(view.classes, view.swatches(), view.class_results())
        self.unknown_note.setText(view.unknown_note())
        self.colour_bar.setVisible(view.scale is not None and view.has_values)
        if view.scale is not None:
            self.colour_bar.show_scale(view.scale.colormap, view.scale.limits, view.scale.ends)
        self._hint = view.threshold_note() or _HOVER_HINT
        self.hover_label.setText(self._hint)

    def _remember_shown(self, is_shown: bool) -> None:
        self._is_wanted = is_shown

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


def _export(project: Project, view: MapView, opacity: float, path: Path, progress: Progress) -> None:
    if path.resolve() == view.outcome.slide.path.resolve():
        raise PlutoError(f"{path.name} is the slide itself. Give another name.")
    if path.suffix.lower() == ".png":
        save_outside(project, view.figure(opacity), path, progress, DPI)
    elif path.suffix.lower() == ".csv":
        view.outcome.classification.scores.export(path, progress)
    else:
        raise PlutoError(f"Cannot export to {path.name}. End its name with .png or .csv.")
