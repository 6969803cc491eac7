"""The panel's third section: the count, the nucleus under the pointer, hiding the overlay, and export."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtGui import QCursor
from qtpy.QtWidgets import QCheckBox, QFileDialog, QGroupBox, QPushButton, QToolTip, QVBoxLayout

from napari_pluto.errors import one_line
from napari_pluto.plugin.slide_section import SlideSection
from napari_pluto.plugin.widgets import Progress, plain_label, set_blocker
from napari_pluto.results.export import export
from napari_pluto.results.objects import Objects
from napari_pluto.results.store import Store

HIDE_KEY = "H"
_EXPORT_SUFFIXES = {"GeoJSON for QuPath (*.geojson)": ".geojson", "Table (*.csv)": ".csv"}
_HOVER_HINT = "Point at a nucleus to see its area."


class ResultsSection(QGroupBox):
    said = Signal(str)
    _export_advanced = Signal(int, int)
    _export_ended = Signal(str)

    def __init__(self, slides: SlideSection) -> None:
        super().__init__("Results")
        self._slides = slides
        self._export_cancelled: threading.Event | None = None
        self.count_label, self.hover_label = plain_label(), plain_label(_HOVER_HINT)
        self.count_label.setStyleSheet("font-size: 15pt; font-weight: bold;")
        self.show_box = QCheckBox(f"Show outlines ({HIDE_KEY})")
        self.export_button, self.progress = QPushButton("Export…"), Progress()
        layout = QVBoxLayout(self)
        for widget in (self.count_label, self.hover_label, self.show_box, self.export_button, self.progress):
            layout.addWidget(widget)

        self.show_box.clicked.connect(self._toggle)
        self.export_button.clicked.connect(self._ask_where)
        self.progress.cancelled.connect(self._cancel_export)
        self._export_advanced.connect(self.progress.advance)
        self._export_ended.connect(self._end_export)
        slides.changed.connect(self._refresh)
        slides.viewer.bind_key(HIDE_KEY, self._toggle, overwrite=True)
        slides.viewer.cursor.events.position.connect(self._hover)
        self._refresh()

    def export_to(self, path: Path) -> None:
        """Export the current slide's nuclei, in the background."""
        document = self._slides.current
        assert document is not None
        assert document.store is not None
        self._export_cancelled = threading.Event()
        self.progress.begin("Exporting")
        threading.Thread(target=self._export, args=(document.store, path, self._export_cancelled)).start()
        self._refresh()

    def shut_down(self) -> None:
        self._cancel_export()
        self._slides.viewer.bind_key(HIDE_KEY, None, overwrite=True)
        self._slides.viewer.cursor.events.position.disconnect(self._hover)

    def _refresh(self) -> None:
        document = self._slides.current
        count = document.count if document else 0
        has_results = document is not None and document.store is not None
        self.count_label.setText(f"{count:,} {'nucleus' if count == 1 else 'nuclei'}" if has_results else "None yet")
        self.hover_label.setVisible(count > 0)
        self.show_box.setChecked(document is None or document.shows_outlines)
        reason = "" if count else "Segment some nuclei first."
        set_blocker(self.show_box, reason, f"The {HIDE_KEY} key does the same.")
        reason = reason or ("Wait for the running export." if self._export_cancelled else "")
        set_blocker(self.export_button, reason, "Save the outlines for QuPath, or a table of the nuclei.")

    def _toggle(self, _: Any = None) -> None:
        if (document := self._slides.current) and document.overlay:
            shown = not document.shows_outlines
            document.ensure_outlines()
            document.show_outlines(shown)
        self._refresh()

    def _hover(self, event: Any) -> None:
        document, area = self._slides.current, None
        if document and document.overlay and document.shows_outlines:
            area = document.overlay.area_at(*document.to_slide(self._slides.viewer.cursor.position))
        if area is not None:
            QToolTip.showText(QCursor.pos(), f"{area:.1f} µm²")
        elif self.hover_label.text() != _HOVER_HINT:
            QToolTip.hideText()
        self.hover_label.setText(_HOVER_HINT if area is None else f"This nucleus: {area:.1f} µm²")

    def _ask_where(self) -> None:
        document = self._slides.current
        assert document is not None
        assert document.store is not None
        suggestion = Path.home() / f"{document.slide.path.stem}.{document.store.manifest.head_name}.geojson"
        dialog = QFileDialog(self, "Export nuclei", str(suggestion), ";;".join(_EXPORT_SUFFIXES))
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(".geojson")
        dialog.filterSelected.connect(lambda chosen: dialog.setDefaultSuffix(_EXPORT_SUFFIXES[chosen]))
        if dialog.exec():
            self.export_to(Path(dialog.selectedFiles()[0]))
        dialog.deleteLater()

    def _export(self, store: Store, path: Path, cancelled: threading.Event) -> None:
        def batches() -> Iterator[Objects]:
            tiles = store.tiles()
            for done, tile in enumerate(tiles):
                if cancelled.is_set():
                    raise CancelledError
                self._export_advanced.emit(done, len(tiles))
                yield store.read(tile).objects

        try:
            export(batches(), path)
            self._export_ended.emit(f"Exported to {path}")
        except CancelledError:
            self._export_ended.emit("The export was cancelled, and nothing was written.")
        except Exception as error:  # Whatever it is, the button must come back.
            self._export_ended.emit(one_line(error))

    def _cancel_export(self) -> None:
        if self._export_cancelled:
            self._export_cancelled.set()

    def _end_export(self, message: str) -> None:
        self._export_cancelled = None
        self.progress.hide()
        self._refresh()
        self.said.emit(message)
