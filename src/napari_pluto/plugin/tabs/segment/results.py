"""The Segment tab's second section: the count, what is under the pointer, hiding the overlay, and export."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtGui import QCursor
from qtpy.QtWidgets import QApplication, QCheckBox, QGroupBox, QPushButton, QToolTip

from napari_pluto.errors import PlutoError
from napari_pluto.log import explain
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.app.kind_chooser import KindChooser
from napari_pluto.plugin.layers import palette
from napari_pluto.plugin.widgets import (
    WAIT_FOR_EXPORT,
    PlainLabel,
    ProgressBar,
    column_layout,
    plain_tip,
    row,
    set_blocker,
)
from napari_pluto.plugin.widgets.background import Exporter
from napari_pluto.plugin.widgets.colour_bar import ColourBar
from napari_pluto.plugin.widgets.save_dialog import ask_where_to_save
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress
from napari_pluto.storage.nuclei.columns import ObjectFeatures
from napari_pluto.storage.nuclei.table import MEASUREMENTS_FOLDER, CellTypePredictions, NucleusLoader
from napari_pluto.storage.objects.objects import Objects
from napari_pluto.storage.segmentation.gland_measures import NucleusCounter, describe_gland
from napari_pluto.storage.segmentation.segmentation import Segmentation

HIDE_KEY = "H"
_EXPORT_SUFFIXES = {
    "GeoJSON for QuPath (*.geojson)": ".geojson",
    "Table (*.csv)": ".csv",
    "GeoParquet (*.parquet)": ".parquet",
}
_HOVER_HINT = "Point at a {} to see its area."
_DENSITY_HINT = "Nuclei per mm². Zoom in for outlines."


def _density_legend() -> ColourBar:
    legend = ColourBar()
    legend.show_colours(*palette.heat_scale())
    legend.setToolTip("Nuclei per mm². Zoom in to see each nucleus.")
    return legend


class ResultsSection(Part, QGroupBox):
    def __init__(
        self, controller: Controller, types_of: Callable[[Document, Progress], CellTypePredictions | None]
    ) -> None:
        super().__init__("Results")
        self._controller, self._types_of = controller, types_of
        self._has_tip = False
        self._counter: tuple[object, NucleusCounter | None] = None, None
        self._measured: tuple[object, str] = None, ""
        """Counting a gland's nuclei reads tiles, so the counter and the text are each cached with a key."""
        self.count_label, self.hover_label = PlainLabel(), PlainLabel()
        self.kinds = KindChooser(controller)
        self.count_label.setStyleSheet("font-size: 15pt; font-weight: bold;")
        self.show_box = QCheckBox(f"Show outlines ({HIDE_KEY})")
        self.legend, self.export_button, self.progress = _density_legend(), QPushButton("Export…"), ProgressBar()
        self._exporting = Exporter(self, self.progress)
        counted = row(self.count_label, self.kinds, stretch=self.count_label)
        column_layout(
            self, counted, self.hover_label, row(self.show_box, self.export_button), self.legend, self.progress
        )

        self.show_box.clicked.connect(self._toggle)
        self.export_button.clicked.connect(self._ask_where)
        self._exporting.busy_changed.connect(self._refresh)
        self.listen(controller.changed, self._refresh)
        controller.viewer.bind_key(HIDE_KEY, self._toggle, overwrite=True)
        self.listen(controller.viewer.cursor.events.position, self._hover)
        self._refresh()

    def export_to(self, path: Path) -> None:
        """Export the current slide's objects of the chosen kind, as corrected, in the background."""
        self._controller.flush()
        document = self._controller.require_current()
        results = document.chosen
        found = Segmentation(results.store, None, results.corrections, nuclei=document.nuclei.store)
        score = document.choices.score() if results is document.nuclei else None

        def export(path: Path, progress: Progress) -> None:
            if score and ObjectFeatures(found.source, MEASUREMENTS_FOLDER).exists():
                table = score.table_of(
                    document.store, NucleusLoader(found.source), self._types_of(document, progress), progress
                )
                score.count(document.store, found, table, progress).write_nuclei(path, progress)
            else:
                found.export(path, partial(progress.stage, "Exporting"))

        self._exporting.export(path, export)

    def release(self) -> None:
        self._controller.viewer.bind_key(HIDE_KEY, None, overwrite=True)

    def _refresh(self) -> None:
        document = self._controller.current
        results, count = (document.chosen, document.chosen.count) if document else (None, 0)
        self.count_label.setText(results.kind.counted(count) if results and (count or results.store) else "None yet")
        self.kinds.setVisible(
            document is not None and any(each.count for each in document.results.values() if each is not results)
        )
        self.hover_label.setVisible(count > 0)
        self.legend.setVisible(count > 0 and results is not None and results.shows_density)
        # A job refreshes this section with every tile, which must not wipe what the pointer is on.
        self._describe_pointer(self._controller.viewer.cursor.position if self._has_tip else None)
        self.show_box.setChecked(results is None or results.shows_outlines)
        reason = "" if count else "Segment something first."
        set_blocker(self.show_box, reason, f"The {HIDE_KEY} key does the same.")
        reason = reason or (WAIT_FOR_EXPORT if self._exporting.is_running else "")
        hint = "Save the outlines for QuPath, or a table. Scored nuclei have their measurements."
        set_blocker(self.export_button, reason, hint)

    def _toggle(self, _: Any = None) -> None:
        if (document := self._controller.current) and document.chosen.overlay:
            shown = not document.chosen.shows_outlines
            document.chosen.ensure_outlines()
            for results in document.results.values():
                results.show_outlines(shown)
        self._refresh()

    def _hover(self, event: Any) -> None:
        tip = self._describe_pointer(None if QApplication.mouseButtons() else self._controller.viewer.cursor.position)
        if tip:
            QToolTip.showText(QCursor.pos(), plain_tip(tip))
        elif self._has_tip:
            QToolTip.hideText()
        self._has_tip = bool(tip)

    def _describe_pointer(self, position: Any) -> str:
        """Describe what is at a position in napari's world. Gives a shorter text for a tooltip, which may be empty."""
        if (document := self._controller.current) is None:
            return ""
        results, tip = document.chosen, ""
        text = _DENSITY_HINT if results.shows_density else _HOVER_HINT.format(results.kind.singular)
        if position is not None and results.overlay and results.shows_outlines:
            x, y = document.to_slide(position)
            if not results.shows_density:
                if found := results.overlay.object_at(x, y):
                    name, area = (found.table[column][0].as_py() for column in ("class", "area_um2"))
                    tip = ("" if name == results.kind.singular else f"{name}, ") + f"{area:,.1f} µm²"
                    details = self._measures(document, found) if results.kind.is_large else tip
                    text = f"This {results.kind.singular}: {details}"
            elif density := round(results.overlay.density_at(x, y), -1):
                tip = f"{density:,.0f} per mm²"
                text = f"Nuclei here: {tip}"
        self.hover_label.setText(text)
        return tip

    def _measures(self, document: Document, gland: Objects) -> str:
        nuclei = document.nuclei
        state = nuclei.shown, nuclei.count, nuclei.snapshot
        if state != self._counter[0]:
            self._counter = state, NucleusCounter(nuclei.store) if nuclei.store else None
        if (key := (state, gland.table["geometry"][0].as_py())) != self._measured[0]:
            try:
                self._measured = key, describe_gland(gland, document.slide.require_mpp(), self._counter[1])
            except PlutoError as error:
                self._measured = key, explain(error)
        return self._measured[1]

    def _ask_where(self) -> None:
        document = self._controller.require_current()
        kind, store = document.chosen.kind.name, document.chosen.store
        suggestion = Path.home() / f"{document.slide.path.stem}.{store.manifest.head_name if store else kind}.geojson"
        if path := ask_where_to_save(self, f"Export {kind}", suggestion, _EXPORT_SUFFIXES):
            self.export_to(path)
