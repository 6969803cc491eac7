"""The panel's first section: opening slides, choosing among them, and their resolution."""

from collections import deque
from functools import partial
from pathlib import Path
from typing import Any

import napari
from napari.layers import Image
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QFileDialog, QLabel, QLineEdit, QPushButton, QWidget

from napari_pluto.errors import PlutoError
from napari_pluto.plugin.background import Background
from napari_pluto.plugin.canvas_places import canvas_widget
from napari_pluto.plugin.document import Document
from napari_pluto.plugin.reader import BUILDING_OVERVIEW, SLIDE_KEY, slide_layer_data
from napari_pluto.plugin.widgets import Progress, column_layout, narrow_combo, one_shot, plain_label, row
from napari_pluto.slide.opening import SUFFIXES, open_slide
from napari_pluto.slide.overview import build_overview, needs_overview
from napari_pluto.slide.pyramid import dask_pyramid
from napari_pluto.slide.slide import Slide

NO_MPP = "Type the slide's microns per pixel first."
_ASK_FOR_MPP = (
    "This file does not record its resolution. Type its microns per pixel above: "
    "about 0.25 for a 40× scan, 0.5 for 20×."
)
_SRGB_KEY = "napari_pluto.in_srgb"


class SlideSection(QWidget):
    changed = Signal()
    """Another slide is current, or its resolution or results changed."""
    closing = Signal(object)
    settling = Signal()
    """Results are about to be read or replaced, so work in hand should be saved."""
    said = Signal(str)

    def __init__(self, viewer: napari.Viewer, root: Path) -> None:
        super().__init__()
        self.viewer, self.root = viewer, root
        self.documents: list[Document] = []
        self.open_button, self.folder_button = QPushButton(), QPushButton()
        self.folder_button.setToolTip("For a slide that is a folder: DICOM or OME-Zarr.")
        self.colour_box, self.progress = QCheckBox("Apply the colour profile"), Progress()
        self.colour_box.setToolTip("Show the colours as the scanner's profile corrects them. Analysis is not affected.")
        self.building = Background(self, self.progress)
        self._waiting: deque[tuple[Slide, bool]] = deque()
        """Slides that need an overview, the first being built, and whether each one's mpp was given."""
        self.chooser, self.mpp_edit, self.details = narrow_combo(), QLineEdit(), plain_label()
        self.mpp_edit.setPlaceholderText("?")
        self.mpp_edit.setFixedWidth(self.fontMetrics().horizontalAdvance("0.2500") + 14)
        self.chooser.setToolTip("The slide that is shown. Each keeps its own results.")
        self.size_label = plain_label()
        self.size_label.setWordWrap(False)
        self._mpp_row = row(QLabel("Microns per pixel"), self.mpp_edit, self.size_label, stretch=self.size_label)
        top = row(self.chooser, self.open_button, self.folder_button, stretch=self.chooser)
        column_layout(self, top, self.progress, self._mpp_row, self.details, self.colour_box)

        self.open_button.clicked.connect(self._ask_for_slide)
        self.folder_button.clicked.connect(self._ask_for_folder)
        self.colour_box.clicked.connect(self._apply_profile)
        self.building.finished.connect(self._show_built)
        self.building.failed.connect(self.said)
        self.building.cancelled.connect(self._give_up_building)
        self.building.ended.connect(self._build_next)
        self.chooser.activated.connect(lambda: self.said.emit(""))  # What was last said is of another slide.
        self.chooser.activated.connect(self._choose)
        self.mpp_edit.editingFinished.connect(self.apply_typed_mpp)
        self.mpp_edit.textEdited.connect(self.changed)
        # Layers cannot be added or removed while napari is still announcing another.
        self._sync_timer = one_shot(self, 0, self._sync)
        viewer.layers.events.inserted.connect(self._sync_soon)
        viewer.layers.events.removed.connect(self._sync_soon)
        self._describe()
        self._sync_soon()

    @property
    def current(self) -> Document | None:
        return self.documents[self.chooser.currentIndex()] if self.documents else None

    @property
    def measurable(self) -> Document | None:
        """The current slide, once it has a resolution."""
        return self.current if self.current and self.current.slide.mpp else None

    @property
    def blocker(self) -> str:
        """Why no job can start. A resolution that is being typed counts, since a job applies it first."""
        if self.current is None:
            return "Open a slide first."
        return "" if self.measurable or self.mpp_edit.isModified() else NO_MPP

    def open(self, path: Path, mpp: float | None = None) -> Document | None:
        """Open a slide and show it, or say why not. One that needs an overview is shown later, once that is built."""
        try:
            slide = open_slide(path, mpp)
        except PlutoError as error:
            self.said.emit(str(error))
            return None
        self.said.emit("")
        if not needs_overview(slide):
            return self._show(slide, keep_mpp=mpp is not None)
        self._waiting.append((slide, mpp is not None))
        if not self.building.is_running:
            self._build()
        return None

    def settle(self) -> None:
        self.settling.emit()

    def shut_down(self) -> None:
        self.building.shut_down()
        self.viewer.layers.events.inserted.disconnect(self._sync_soon)
        self.viewer.layers.events.removed.disconnect(self._sync_soon)
        self._sync_timer.stop()
        while self.documents:
            self.documents.pop().close()

    def _ask_for_slide(self) -> None:
        patterns = " ".join(f"*{suffix}" for suffix in SUFFIXES)
        path, _ = QFileDialog.getOpenFileName(self, "Open slide", self._folder(), f"Slides ({patterns});;All files (*)")
        if path:
            self.open(Path(path))

    def _ask_for_folder(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Open a DICOM or OME-Zarr folder", self._folder()):
            self.open(Path(path))

    def _folder(self) -> str:
        return str(self.current.slide.path.parent) if self.current else ""

    def _show(self, slide: Slide, keep_mpp: bool) -> Document | None:
        known = [each.slide.path for each in self.documents]
        try:
            if slide.path in known:
                self._choose(known.index(slide.path))
            else:
                data, options, _ = slide_layer_data(slide)
                self._adopt(self.viewer.add_layer(Image(data, **options)), keep_mpp)
        except PlutoError as error:
            self.said.emit(str(error))
            return None
        return self.current

    def _build(self) -> None:
        self.building.start(partial(build_overview, self._waiting[0][0]), BUILDING_OVERVIEW)

    def _show_built(self, slide: Slide) -> None:
        self._show(slide, keep_mpp=self._waiting[0][1])

    def _give_up_building(self) -> None:
        self.said.emit(f"Cancelled. {self._waiting[0][0].path.name} is too large to show without an overview.")

    def _build_next(self) -> None:
        self._waiting.popleft()
        if self._waiting:
            self._build()

    def _apply_profile(self, is_applied: bool) -> None:
        assert self.current is not None
        try:
            levels = dask_pyramid(self.current.slide, to_srgb=is_applied)
        except PlutoError as error:
            self.colour_box.setChecked(False)
            self.said.emit(str(error))
            return
        image = self.current.image
        image.metadata[_SRGB_KEY] = is_applied
        image.data = levels if image.multiscale else levels[0]

    def _sync_soon(self, event: Any = None) -> None:
        self._sync_timer.start()

    def _sync(self) -> None:
        """Follow slides that are opened or closed through napari itself."""
        for document in [each for each in self.documents if each.image not in self.viewer.layers]:
            self.closing.emit(document)
            index = self.documents.index(document)
            del self.documents[index]
            self.chooser.removeItem(index)
            document.close()
            self._choose(self.chooser.currentIndex())
        for layer in list(self.viewer.layers):
            if SLIDE_KEY in layer.metadata and all(layer is not each.image for each in self.documents):
                self._adopt(layer, keep_mpp=False)

    def _adopt(self, image: Image, keep_mpp: bool) -> None:
        image.visible = True  # An earlier panel may have put it away.
        document = Document(self.viewer, image, self.root, self)
        document.changed.connect(self.changed)
        document.failed.connect(self.said)
        # The overlay and the scale bar take as long again to set up, so the slide is drawn without waiting for them.
        if self.current:
            self.current.set_shown(False)
        document.fit_view()
        canvas_widget(self.viewer).repaint()
        self.documents.append(document)
        self.chooser.addItem(document.slide.path.name)
        self.viewer.canvas.overlays.scale_bar.visible = True
        try:
            recorded = document.slide.mpp
            document.restore(keep_mpp)
            if recorded and document.slide.mpp != recorded:
                self.said.emit(f"This uses the microns per pixel that you last chose. The file says {recorded:g}.")
        except PlutoError as error:
            self.said.emit(str(error))
        self._choose(len(self.documents) - 1)

    def _choose(self, index: int) -> None:
        """Slides share one canvas, so only the chosen one is shown."""
        self.chooser.setCurrentIndex(index)
        for document in self.documents:
            document.set_shown(document is self.current)
        if self.current:
            self.current.fit_view()
        self._describe()
        self.changed.emit()

    def apply_typed_mpp(self) -> None:
        if self.current is None or not self.mpp_edit.isModified():
            return
        self.mpp_edit.setModified(False)
        text = self.mpp_edit.text().strip()
        try:
            mpp = float(text.replace(",", "."))
            if mpp != self.current.slide.mpp:
                self.current.slide.with_mpp(mpp)
                self.closing.emit(self.current)
                self.said.emit("")
                self.current.set_mpp(mpp)
        except ValueError:
            self.said.emit(f"'{text}' is not a number. Type the microns per pixel, such as 0.25.")
        except PlutoError as error:
            self.said.emit(str(error))
        self._describe()
        self.changed.emit()

    def _describe(self) -> None:
        self.open_button.setText("Open…" if self.current else "Open slide…")
        self.folder_button.setText("Folder…" if self.current else "Open folder…")
        self.details.setVisible(self.measurable is None)
        self.chooser.setVisible(self.current is not None)
        self._mpp_row.setVisible(self.current is not None)
        self.colour_box.setVisible(self.current is not None and self.current.slide.icc_profile is not None)
        if self.current is None:
            self.details.setText("A scanner's file, or a picture. There are samples under File > Open Sample > PLUTO.")
            return
        self.colour_box.setChecked(self.current.image.metadata.get(_SRGB_KEY, False))
        slide = self.current.slide
        self.mpp_edit.setText(f"{slide.mpp:g}" if slide.mpp else "")
        if slide.mpp:
            width, height = (length * slide.mpp / 1000 for length in (slide.width, slide.height))
            decimals = 2 if max(width, height) < 10 else 1
            self.size_label.setText(f"{width:.{decimals}f} × {height:.{decimals}f} mm")
            self.size_label.setToolTip(f"{slide.width:,} × {slide.height:,} pixels")
        else:
            self.size_label.clear()
            self.details.setText(_ASK_FOR_MPP)
            self.mpp_edit.setFocus()
