"""The panel's first section: opening slides, choosing among them, and their resolution."""

from pathlib import Path
from typing import Any

import napari
from napari.layers import Image
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QGroupBox, QLabel, QLineEdit, QPushButton, QVBoxLayout

from napari_pluto.errors import PlutoError
from napari_pluto.plugin.document import Document
from napari_pluto.plugin.reader import SLIDE_KEY, slide_layer_data
from napari_pluto.plugin.widgets import narrow_combo, one_shot, plain_label, row
from napari_pluto.slide.opening import SUFFIXES, open_slide

_ASK_FOR_MPP = (
    "This file does not record its resolution. Type its microns per pixel above: "
    "about 0.25 for a 40× scan, 0.5 for 20×."
)


class SlideSection(QGroupBox):
    changed = Signal()
    """Another slide is current, or its resolution or results changed."""
    closing = Signal(object)
    said = Signal(str)

    def __init__(self, viewer: napari.Viewer, root: Path) -> None:
        super().__init__("Slide")
        self.viewer, self.root = viewer, root
        self.documents: list[Document] = []
        self.open_button = QPushButton("Open slide…")
        self.chooser, self.mpp_edit, self.details = narrow_combo(), QLineEdit(), plain_label()
        self.mpp_edit.setPlaceholderText("unknown")
        self._mpp_row = row(QLabel("Microns per pixel"), self.mpp_edit)
        layout = QVBoxLayout(self)
        for widget in (self.open_button, self.chooser, self._mpp_row, self.details):
            layout.addWidget(widget)

        self.open_button.clicked.connect(self._ask_for_slide)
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

    def open(self, path: Path, mpp: float | None = None) -> Document | None:
        """Open a slide and show it, or say why not."""
        try:
            data, options, _ = slide_layer_data(open_slide(path, mpp))
            known = [each.slide.path for each in self.documents]
            if (opened := options["metadata"][SLIDE_KEY].path) in known:
                self._choose(known.index(opened))
            else:
                self.said.emit("")
                self._adopt(self.viewer.add_layer(Image(data, **options)), keep_mpp=mpp is not None)
        except PlutoError as error:
            self.said.emit(str(error))
            return None
        return self.current

    def shut_down(self) -> None:
        self.viewer.layers.events.inserted.disconnect(self._sync_soon)
        self.viewer.layers.events.removed.disconnect(self._sync_soon)
        self._sync_timer.stop()
        while self.documents:
            self.documents.pop().close()

    def _ask_for_slide(self) -> None:
        patterns = " ".join(f"*{suffix}" for suffix in SUFFIXES)
        folder = str(self.current.slide.path.parent) if self.current else ""
        path, _ = QFileDialog.getOpenFileName(self, "Open slide", folder, f"Slides ({patterns});;All files (*)")
        if path:
            self.open(Path(path))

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
        document = Document(self.viewer, image, self.root, self)
        document.changed.connect(self.changed)
        document.failed.connect(self.said)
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
            for layer in document.layers:
                layer.visible = document is self.current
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
        self.chooser.setVisible(self.current is not None)
        self._mpp_row.setVisible(self.current is not None)
        if self.current is None:
            self.details.setText("SVS, TIFF, PNG or JPEG. There are samples under File > Open Sample > PLUTO.")
            return
        slide = self.current.slide
        self.mpp_edit.setText(f"{slide.mpp:g}" if slide.mpp else "")
        if slide.mpp:
            size = f"{slide.width * slide.mpp / 1000:.2f} × {slide.height * slide.mpp / 1000:.2f} mm"
            self.details.setText(f"{slide.width:,} × {slide.height:,} px, {size}")
        else:
            self.details.setText(_ASK_FOR_MPP)
            self.mpp_edit.setFocus()
