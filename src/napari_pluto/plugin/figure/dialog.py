"""The dialog that saves a figure."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QPixmap
from qtpy.QtWidgets import QCheckBox, QDialog, QLabel, QPushButton, QSpinBox, QVBoxLayout, QWidget

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.figures.render import DPI, DPI_RANGE, LEAST_WIDTH, FigureSpec, render, widest, width_for, with_margin
from napari_pluto.geometry import Box, box_on, whole_box
from napari_pluto.locations import stem_of
from napari_pluto.plugin.app.controller import NO_MPP
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.figure.shown import shown_drawings
from napari_pluto.plugin.widgets import (
    WAIT,
    PlainLabel,
    ProgressBar,
    form_layout,
    image_of,
    narrow_combo,
    one_shot,
    row,
    set_blocker,
)
from napari_pluto.plugin.widgets.background import Background, Exporter
from napari_pluto.plugin.widgets.save_dialog import ask_where_to_save
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress
from napari_pluto.runner.figure import save_outside
from napari_pluto.storage.annotations.left_out import leaves_out

_SUFFIXES = {"PNG (*.png)": ".png", "TIFF (*.tif)": ".tif", "JPEG (*.jpg)": ".jpg"}
_PREVIEW_SIZE, _PREVIEW_MS = (520, 380), 150
_MOST_PREVIEWED = 2000
"""A figure with a longer side is previewed at this size."""


class FigureDialog(Part, QDialog):
    """It blocks its window, so the view and the overlays stay as they were when it opened."""

    def __init__(self, document: Document, in_srgb: bool, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Save a figure")
        self._project, slide = document.store.project, document.slide
        whole = whole_box(slide)
        self._shown = FigureSpec(slide, whole, LEAST_WIDTH, shown_drawings(document), in_srgb=in_srgb)
        self._boxes, self._usual_width = _areas(document), 0
        self.areas, self.width_box, self.dpi_box = narrow_combo(), QSpinBox(), QSpinBox()
        self.bar_box, self.legend_box = QCheckBox("Scale bar"), QCheckBox("Legend")
        self.preview, self.size_label, self.message = QLabel(), PlainLabel(), PlainLabel()
        self.save_button, self.close_button, self.progress = QPushButton("Save…"), QPushButton("Close"), ProgressBar()
        self.previewing, self.saving = Background(self), Exporter(self, self.progress)
        self._preview_timer = one_shot(self, _PREVIEW_MS, self._start_preview)
        self._lay_out()
        self._choose_area()

        self.areas.currentIndexChanged.connect(self._choose_area)
        for signal in (self.width_box.valueChanged, self.bar_box.toggled, self.legend_box.toggled):
            signal.connect(self._refresh)
        self.dpi_box.valueChanged.connect(self._show_size)
        self.previewing.finished.connect(self._show_preview)
        self.saving.busy_changed.connect(lambda: set_blocker(self.save_button, WAIT if self.saving.is_running else ""))
        self.save_button.clicked.connect(self._ask_where)
        self.close_button.clicked.connect(self.reject)
        self.finished.connect(self._end)

    @property
    def spec(self) -> FigureSpec:
        parts = {"has_scale_bar": self.bar_box.isChecked(), "has_legend": self.legend_box.isChecked()}
        return replace(self._shown, box=self._box, width=self.width_box.value(), **parts)

    def say(self, text: str) -> None:
        self.message.setText(text)

    def save_to(self, path: Path) -> None:
        self.say("")
        write = partial(save_outside, self._project, self.spec, dpi=self.dpi_box.value())
        self.saving.export(path, write, "Drawing the figure")

    @property
    def _box(self) -> Box:
        return self._boxes[self.areas.currentIndex()][1]

    def _lay_out(self) -> None:
        self.areas.addItems([name for name, _ in self._boxes])
        self.dpi_box.setRange(*DPI_RANGE)
        self.dpi_box.setValue(DPI)
        for box, suffix, step in ((self.width_box, " px", 500), (self.dpi_box, " dpi", 150)):
            box.setSuffix(suffix)
            box.setSingleStep(step)
            box.setKeyboardTracking(False)
            box.setCorrectionMode(QSpinBox.CorrectionMode.CorrectToNearestValue)
        self.bar_box.setChecked(bool(self._shown.slide.mpp))
        set_blocker(self.bar_box, "" if self._shown.slide.mpp else NO_MPP)
        self.legend_box.setChecked(True)
        self.size_label.setWordWrap(False)
        self.preview.setFixedSize(*_PREVIEW_SIZE)
        self.preview.setAlignment(Qt.AlignmentFlag.AlignCenter)
        for button in (self.save_button, self.close_button):
            button.setAutoDefault(False)  # Enter ends the typing of a size.
        sizes = row(self.width_box, self.dpi_box, stretch=(1, 1))
        parts = row(self.bar_box, self.legend_box, QWidget(), stretch=(0, 0, 1))
        form_layout(fields := QWidget(), ("Area", self.areas), ("Width", sizes), ("", self.size_label), ("", parts))
        buttons = row(self.message, self.save_button, self.close_button, stretch=self.message)
        layout = QVBoxLayout(self)
        for widget in (self.preview, fields, self.progress, buttons):
            layout.addWidget(widget)

    def _choose_area(self) -> None:
        """A width that the user has typed stays, as far as the area allows."""
        is_typed = self.width_box.value() != self._usual_width
        self.width_box.setRange(LEAST_WIDTH, max(LEAST_WIDTH, widest(self._box)))
        self.width_box.setToolTip(f"This area can be up to {self.width_box.maximum():,} px wide.")
        if not is_typed:
            self._usual_width = width_for(self._box)
            self.width_box.setValue(self._usual_width)
        self._refresh()

    def _refresh(self) -> None:
        self._show_size()
        self.previewing.drop()
        self._preview_timer.start()

    def _show_size(self) -> None:
        spec = self.spec
        size = f"{spec.width:,} × {spec.height:,} px{' + legend' if spec.has_legend else ''}"
        printed = f"{size}; prints {25.4 * spec.width / self.dpi_box.value():.0f} mm wide"
        scale = f"; {spec.slide.mpp * spec.box.width / spec.width:.3g} µm a pixel" if spec.slide.mpp else ""
        self.size_label.setText(printed + scale)

    def _start_preview(self) -> None:
        spec = self.spec
        if self.preview.pixmap().isNull():
            self.preview.setText("Drawing…")
        self.previewing.start(
            partial(_preview, replace(spec, width=min(spec.width, width_for(spec.box, _MOST_PREVIEWED))))
        )

    def _show_preview(self, pixels: Pixels) -> None:
        ratio, smooth = self.devicePixelRatioF(), Qt.TransformationMode.SmoothTransformation
        picture = QPixmap(
            image_of(pixels).scaled(self.preview.size() * ratio, Qt.AspectRatioMode.KeepAspectRatio, smooth)
        )
        picture.setDevicePixelRatio(ratio)
        self.preview.setPixmap(picture)

    def _ask_where(self) -> None:
        name = f"{stem_of(self._shown.slide.path)}.figure.png"
        if path := ask_where_to_save(self, "Save the figure", Path.home() / name, _SUFFIXES):
            self.save_to(path)

    def _end(self) -> None:
        self.shut_down()
        self.deleteLater()


def _areas(document: Document) -> list[tuple[str, Box]]:
    """The view, the whole slide and each region, cut down to the slide. Any that is off the slide is left out."""
    slide, snapshot = document.slide, document.nuclei.snapshot
    wanted = [("Current view", document.view()), ("Whole slide", whole_box(slide))]
    for region in (each for each in (snapshot.regions if snapshot else ()) if not leaves_out(each.label)):
        wanted.append((f"Region: {region.title}", with_margin(Box(*region.geometry.bounds))))
    areas = []
    for name, box in wanted:
        with suppress(PlutoError):
            areas.append((name, box_on(slide, box)))
    return areas


def _preview(spec: FigureSpec, progress: Progress) -> Pixels:
    return np.asarray(render(spec, progress))
