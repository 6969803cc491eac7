"""The Map tab's first page: the classes with their areas, a class's heatmap, and the export."""

from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QLabel, QPushButton, QWidget
from superqt.utils import signals_blocked

from napari_pluto.figures.scales import PROBABILITY_LABELS, probability_colours, probability_title
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.tabs.map.picture import CLASS_CODE
from napari_pluto.plugin.tabs.map.shown import ShownMap
from napari_pluto.plugin.tabs.map.stored import StoredMap, read_map
from napari_pluto.plugin.widgets import (
    WAIT_FOR_EXPORT,
    Note,
    PlainLabel,
    ProgressBar,
    column_layout,
    narrow_combo,
    row,
    set_blocker,
)
from napari_pluto.plugin.widgets.background import Exporter
from napari_pluto.plugin.widgets.class_list import ClassList, area_text
from napari_pluto.plugin.widgets.colour_bar import ColourBar
from napari_pluto.plugin.widgets.save_dialog import ask_where_to_save
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress

NO_MAP = "Map the tissue first."
_EXPORT_SUFFIXES = {"Polygons for QuPath (*.geojson)": ".geojson", "Table of areas (*.csv)": ".csv"}
_POINT = "Point at the map to read it."


def area_notes(shown: ShownMap) -> dict[str, str]:
    """Each class's area, as text."""
    if (areas := shown.areas_mm2) is None:
        return dict.fromkeys(shown.found.classes, "…")
    return {name: "<0.001 mm²" if 0 < mm2 < 0.001 else f"{area_text(mm2)} mm²" for name, mm2 in areas.items()}


class AreasPage(Part, QWidget):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self._shown: ShownMap | None = None
        self._stored: StoredMap | None = None
        self.legend, self.note, self.pointed = ClassList(rows=8), Note(), PlainLabel(_POINT)
        self.view, self.scale = narrow_combo(), ColourBar()
        self.export_button, self.progress = QPushButton("Export…"), ProgressBar()
        self.exporting = Exporter(self, self.progress)
        self.legend.setToolTip("Each class's area, and its share of the mapped tissue. Click one for its heatmap.")
        self.scale.show_colours(probability_colours(), PROBABILITY_LABELS)
        chooser = row(QLabel("Show"), self.view, self.export_button, stretch=self.view)
        column_layout(self, self.legend, self.note, chooser, self.scale, self.pointed, self.progress)

        self.view.activated.connect(lambda: self._show_heat(self.view.currentData()))
        self.legend.picked.connect(self._toggle_heat)
        self.export_button.clicked.connect(self._ask_where)
        self.exporting.busy_changed.connect(self._block_export)
        self.listen(controller.viewer.cursor.events.position, self._describe_pointer)

    def follow(self, shown: ShownMap | None, stored: StoredMap | None, notes: list[str]) -> None:
        self._shown, self._stored = shown, stored
        self._block_export()
        if shown is None:
            return
        names, areas = shown.found.classes, shown.areas_mm2 or {}
        shares = [f"{areas[name] / total:.0%}" if (total := sum(areas.values())) else "" for name in names]
        self.legend.show_classes(names, list(shown.colours.values()), list(area_notes(shown).values()), shares)
        self.note.setText(" ".join(notes))
        with signals_blocked(self.view):
            if [self.view.itemData(index) for index in range(self.view.count())] != [None, *names]:
                self.view.clear()
                self.view.addItem("All classes", None)
                for name in names:
                    self.view.addItem(probability_title(name), name)
            self.view.setCurrentIndex([None, *names].index(shown.heat_class))
        self.scale.setVisible(shown.heat_class is not None)

    def export_to(self, path: Path) -> None:
        """Export the map with its corrections, in the background."""
        assert self._shown is not None
        assert self._stored is not None
        store, analysis = self._shown.document.store, self._stored.analysis

        def export(path: Path, progress: Progress) -> None:
            stored = read_map(store, analysis, progress)
            assert stored is not None
            stored.found.export(path, progress)
            if stored.missing:
                progress.warn(f"Exported to {path}. Only part of the tissue is mapped, so the rest is not in it.")

        if self._controller.save_edits():
            self.exporting.export(path, export)

    def _block_export(self) -> None:
        reason = WAIT_FOR_EXPORT if self.exporting.is_running else "" if self._shown else NO_MAP
        set_blocker(self.export_button, reason, "Save the polygons for QuPath, or a table of the areas.")

    def _show_heat(self, class_name: str | None) -> None:
        if self._shown is not None:
            self._shown.show_heat(class_name)
            self.pointed.setText(_POINT)

    def _toggle_heat(self, index: int) -> None:
        if self._shown is not None:
            name = self._shown.found.classes[index]
            self._show_heat(None if name == self._shown.heat_class else name)

    def _describe_pointer(self, event: Any) -> None:
        if (shown := self._shown) is None or not self.isVisible():
            return
        code, text = shown.picture.code_at(*shown.document.to_slide(self._controller.viewer.cursor.position)), _POINT
        if code > CLASS_CODE:
            text = f"Here: {shown.found.classes[code - CLASS_CODE - 1]}"
        elif code and shown.heat_class is not None:
            text = f"Here: {code}% {shown.heat_class}"
        self.pointed.setText(text)

    def _ask_where(self) -> None:
        assert self._shown is not None
        name = f"{self._shown.document.slide.path.stem}.{self._shown.found.record.head_name}.geojson"
        if path := ask_where_to_save(self, "Export the map", Path.home() / name, _EXPORT_SUFFIXES):
            self.export_to(path)
