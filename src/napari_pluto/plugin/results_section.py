"""The panel's third section: the count, what is under the pointer, hiding the overlay, and export."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtGui import QCursor
from qtpy.QtWidgets import QCheckBox, QFileDialog, QGroupBox, QPushButton, QToolTip, QVBoxLayout

from napari_pluto.plugin.background import Background, OnProgress
from napari_pluto.plugin.density_legend import DensityLegend
from napari_pluto.plugin.slide_section import SlideSection
from napari_pluto.plugin.widgets import Progress, plain_label, row, set_blocker
from napari_pluto.results.segmentation import Segmentation

HIDE_KEY = "H"
_EXPORT_SUFFIXES = {"GeoJSON for QuPath (*.geojson)": ".geojson", "Table (*.csv)": ".csv"}
_HOVER_HINT = "Point at a nucleus to see its area."
_DENSITY_HINT = "Nuclei per mm². Zoom in for outlines."


class ResultsSection(QGroupBox):
    said = Signal(str)

    def __init__(self, slides: SlideSection) -> None:
        super().__init__("Results")
        self._slides = slides
        self._has_tip = False
        self.count_label, self.hover_label = plain_label(), plain_label(_HOVER_HINT)
        self.count_label.setStyleSheet("font-size: 15pt; font-weight: bold;")
        self.show_box = QCheckBox(f"Show outlines ({HIDE_KEY})")
        self.legend, self.export_button, self.progress = DensityLegend(), QPushButton("Export…"), Progress()
        self._exporting = Background(self, self.progress)
        layout, buttons = QVBoxLayout(self), row(self.show_box, self.export_button)
        for widget in (self.count_label, self.hover_label, buttons, self.legend, self.progress):
            layout.addWidget(widget)

        self.show_box.clicked.connect(self._toggle)
        self.export_button.clicked.connect(self._ask_where)
        self._exporting.finished.connect(lambda path: self.said.emit(f"Exported to {path}"))
        self._exporting.cancelled.connect(lambda: self.said.emit("The export was cancelled, and nothing was written."))
        self._exporting.failed.connect(self.said)
        self._exporting.ended.connect(self._refresh)
        slides.changed.connect(self._refresh)
        slides.viewer.bind_key(HIDE_KEY, self._toggle, overwrite=True)
        slides.viewer.cursor.events.position.connect(self._hover)
        self._refresh()

    def export_to(self, path: Path) -> None:
        """Export the current slide's nuclei, in the background."""
        document = self._slides.current
        assert document is not None
        assert document.store is not None
        self._exporting.start(partial(_export, Segmentation(document.store), path), "Exporting")
        self._refresh()

    def shut_down(self) -> None:
        self._exporting.shut_down()
        self._slides.viewer.bind_key(HIDE_KEY, None, overwrite=True)
        self._slides.viewer.cursor.events.position.disconnect(self._hover)

    def _refresh(self) -> None:
        document = self._slides.current
        count = document.count if document else 0
        has_results = document is not None and document.store is not None
        self.count_label.setText(f"{count:,} {'nucleus' if count == 1 else 'nuclei'}" if has_results else "None yet")
        self.hover_label.setVisible(count > 0)
        self.legend.setVisible(count > 0 and document is not None and document.nuclei.shows_density)
        # A job refreshes this section with every tile, which must not wipe what the pointer is on.
        self._describe_pointer(self._slides.viewer.cursor.position if self._has_tip else None)
        self.show_box.setChecked(document is None or document.nuclei.shows_outlines)
        reason = "" if count else "Segment some nuclei first."
        set_blocker(self.show_box, reason, f"The {HIDE_KEY} key does the same.")
        reason = reason or ("Wait for the running export." if self._exporting.is_running else "")
        set_blocker(self.export_button, reason, "Save the outlines for QuPath, or a table of the nuclei.")

    def _toggle(self, _: Any = None) -> None:
        if (document := self._slides.current) and document.overlay:
            shown = not document.nuclei.shows_outlines
            document.ensure_outlines()
            document.show_outlines(shown)
        self._refresh()

    def _hover(self, event: Any) -> None:
        tip = self._describe_pointer(self._slides.viewer.cursor.position)
        if tip:
            QToolTip.showText(QCursor.pos(), tip)
        elif self._has_tip:
            QToolTip.hideText()
        self._has_tip = bool(tip)

    def _describe_pointer(self, position: Any) -> str:
        """Say what is at a place in the world. Returns that in brief, or nothing."""
        document, tip = self._slides.current, ""
        text = _DENSITY_HINT if document and document.nuclei.shows_density else _HOVER_HINT
        if position is not None and document and document.overlay and document.nuclei.shows_outlines:
            x, y = document.to_slide(position)
            if not document.nuclei.shows_density:
                if (area := document.overlay.area_at(x, y)) is not None:
                    tip = f"{area:.1f} µm²"
                    text = f"This nucleus: {tip}"
            elif density := round(document.overlay.density_at(x, y), -1):
                tip = f"{density:,.0f} per mm²"
                text = f"Nuclei here: {tip}"
        self.hover_label.setText(text)
        return tip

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


def _export(nuclei: Segmentation, path: Path, on_progress: OnProgress) -> Path:
    nuclei.export(path, on_progress)
    return path
