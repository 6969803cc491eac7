"""The Score tab's page for heatmaps and hotspots."""

from functools import partial

import numpy as np
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QLabel, QPushButton, QSpinBox, QWidget

from napari_pluto.analysis.score.counts import ALL
from napari_pluto.analysis.score.hotspots import Hotspot, find_hotspots
from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.arrays import Labels
from napari_pluto.geometry import Box
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.heatmap import Heatmap
from napari_pluto.plugin.tabs.score.maps import CELLS, COLORMAP, PERCENT, POSITIVE_CELLS, CellMap, map_cells
from napari_pluto.plugin.tabs.score.pages import make_narrow, show_value
from napari_pluto.plugin.tabs.score.regions import RegionTools
from napari_pluto.plugin.tabs.score.state import Focus
from napari_pluto.plugin.widgets import ProgressBar, column_layout, narrow_combo, plain_label, row, set_blocker
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.colour_bar import ColourBar
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress
from napari_pluto.storage.annotations.regions import merge_regions
from napari_pluto.storage.corrections.corrections import NamedRegion

NO_MAP = "None"


class HotspotsPage(Part, QWidget):
    """The heatmap and the hotspots are of the chosen type of cell, in all regions."""

    changed = Signal()

    def __init__(self, regions: RegionTools) -> None:
        super().__init__()
        self._regions = regions
        self._focus: Focus | None = None
        self.heatmaps: dict[Document, Heatmap] = {}
        self.hotspots: list[Hotspot] = []
        self._mapped: object = None
        self._searched: object = None
        """What the heatmap and the hotspots were last worked out from."""
        self.kinds, self.bar, self.about, self.found = narrow_combo(), ColourBar(), plain_label(), narrow_combo()
        self.diameter, self.least = QSpinBox(), QSpinBox()
        self._boxes = {"hotspot_diameter_um": self.diameter, "hotspot_min_cells": self.least}
        for box, suffix, limits in ((self.diameter, " µm", (20, 10_000)), (self.least, " cells", (1, 100_000))):
            box.setRange(*limits)
            box.setSuffix(suffix)
            box.setSingleStep(50)
            make_narrow(box)
        for name, box in self._boxes.items():
            box.valueChanged.connect(partial(self._set, name))
        self.diameter.setToolTip("The diameter of a hotspot's circle.")
        self.least.setToolTip("A circle with fewer cells is no hotspot.")
        self.find_button, self.region_button = QPushButton("Find hotspots"), QPushButton("Make it a region")
        self._found_row, self.progress = row(self.found, self.region_button, stretch=self.found), ProgressBar()
        sizes = row(QLabel("Circles of"), self.diameter, QLabel("with at least"), self.least, stretch=self.least)
        sizes.layout().setStretch(1, 1)
        maps = row(QLabel("Heatmap"), self.kinds, stretch=self.kinds)
        finding = row(self.find_button, self.about, stretch=self.about)
        column_layout(self, maps, self.bar, sizes, finding, self._found_row, self.progress)
        self.mapping, self.searching = Background(self), Background(self, self.progress)
        self.mapping.finished.connect(self._show_map)
        self.searching.finished.connect(self._show_found)
        self.kinds.activated.connect(self.changed)
        self.find_button.clicked.connect(self._find)
        self.found.activated.connect(self._go)
        self.region_button.clicked.connect(self._make_region)

    @property
    def has_map(self) -> bool:
        return self.kinds.currentText() != NO_MAP

    def follow(self, focus: Focus | None) -> None:
        self._focus = focus
        if self._searched != self._basis():
            self.searching.drop()
            self.hotspots = []
        self._found_row.setVisible(bool(self.hotspots))
        if focus:
            kinds = [*([PERCENT, POSITIVE_CELLS] if focus.scoring.has_dab else []), CELLS, NO_MAP]
            if len(kinds) != self.kinds.count():
                self.kinds.clear()
                self.kinds.addItems(kinds)
            for name, box in self._boxes.items():
                show_value(box, min(round(getattr(focus.state.settings, name)), box.maximum()))
            self.about.setText("Among all cells" if focus.score.type == ALL else f"Among {focus.cells}")
            self.about.setToolTip("Click a row of the table above to choose the type of cell.")
            hint = (
                f"The three circles with the {'largest share of positive' if focus.scoring.has_dab else 'most'} cells."
            )
            reason = "Wait for the results to be updated." if focus.state.is_updating else ""
            set_blocker(self.find_button, reason, hint)
        self._follow_with_map()

    def forget(self, document: Document) -> None:
        if heatmap := self.heatmaps.pop(document, None):
            heatmap.remove()

    def _basis(self) -> object:
        if (focus := self._focus) is None:
            return None
        nuclei, scoring = focus.state.document.nuclei, focus.scoring
        edits = nuclei.version, nuclei.snapshot and nuclei.snapshot.revision, focus.state.types_version
        return focus.state, edits, scoring.stains, scoring.settings, focus.score.type

    def _set(self, name: str, value: int) -> None:
        if self._focus:
            self._focus.state.change_settings(**{name: value})

    def _follow_with_map(self) -> None:
        wanted, kind = None, self.kinds.currentText()
        if focus := self._focus if self.has_map else None:
            scoring, settings = focus.scoring, focus.scoring.settings
            wanted = scoring.scorer, scoring.stains, scoring.thresholds, settings.hotspot_diameter_um
        if (mapped := focus and (wanted, focus.score.type, kind)) == self._mapped:
            return
        self._mapped = mapped
        self.mapping.drop()
        self.bar.setVisible(focus is not None)
        self.bar.labels = ()
        for heatmap in self.heatmaps.values():
            heatmap.clear()
        if focus and len(rows := focus.scoring.scorer.rows(None, focus.score.type)):
            self.mapping.start(lambda _: map_cells(scoring, rows, kind))

    def _show_map(self, found: CellMap) -> None:
        assert self._focus is not None
        document = self._focus.state.document
        if document not in self.heatmaps:
            self.heatmaps[document] = Heatmap(document, "Cell map")
        self.heatmaps[document].place(found.tiles, found.raster)
        self.heatmaps[document].show_colours(found.tiles, found.colours)
        self.bar.show_scale(COLORMAP, found.limits)
        unit, high = "%" if self.kinds.currentText() == PERCENT else "", found.limits[1]
        self.bar.labels = "0", f"{high / 2:,g}{unit}", f"{high:,g}{unit}"

    def _find(self) -> None:
        if focus := self._focus:
            self._searched = self._basis()
            rows = focus.scoring.scorer.rows(None, focus.score.type)
            self.searching.start(partial(_search, focus.scoring, rows), "Finding hotspots")

    def _show_found(self, hotspots: list[Hotspot]) -> None:
        assert self._focus is not None
        self.hotspots, has_dab = hotspots, self._focus.scoring.has_dab
        self.found.clear()
        for rank, spot in enumerate(hotspots, start=1):
            share = f"{spot.positive_percent:.1f}% of " if has_dab else ""
            self.found.addItem(f"{rank}: {share}{spot.count:,} cells")
        lacking = f"{self.least.value():,} {self._focus.cells}{', some of them positive' if has_dab else ''}"
        self.say("" if hotspots else f"No circle holds {lacking}. Widen it, or ask for fewer cells.")
        self._go()

    def _go(self) -> None:
        if self._focus and self.hotspots:
            self._focus.state.document.look_at(Box(*self.hotspots[self.found.currentIndex()].geometry.bounds))
        self.changed.emit()

    def _make_region(self) -> None:
        """The region is the part of the circle that was searched.

        The other hotspots stay on offer, although the regions have changed.
        """
        assert self._focus is not None
        hotspots, areas = self.hotspots, self._focus.scoring.areas
        circle = hotspots[self.found.currentIndex()].geometry
        parts = [circle.intersection(area.geometry) for area in areas]
        # Without this, the hotspot would be the only region, and its score be taken for the slide's.
        tissue = [NamedRegion(area.geometry, "Tissue") for area in areas if not area.region_id]
        self._regions.add([*tissue, NamedRegion(merge_regions(part for part in parts if part.area))], "Hotspot")
        self.hotspots, self._searched = hotspots, self._basis()
        self.changed.emit()


def _search(scoring: Scoring, rows: Labels, progress: Progress) -> list[Hotspot]:
    """Where all count as positive, as on H&E, the best circles are the fullest."""
    is_positive = scoring.grades > 0 if scoring.has_dab else np.ones(len(scoring.table), bool)
    size, least = scoring.settings.hotspot_diameter_um, scoring.settings.hotspot_min_cells
    return find_hotspots(scoring.table, rows, is_positive, size, least)
