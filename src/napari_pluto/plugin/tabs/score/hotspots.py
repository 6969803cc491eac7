"""The Score tab's page for heatmaps and hotspots."""

from functools import partial

import numpy as np
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QLabel, QPushButton, QSpinBox, QWidget

from napari_pluto.analysis.score.counts import ALL
from napari_pluto.analysis.score.hotspots import Hotspot, find_hotspots
from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.arrays import Labels
from napari_pluto.figures.legend import ColourScale
from napari_pluto.figures.scales import scale_colours
from napari_pluto.geometry import Box
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.canvas.heatmap import Heatmaps
from napari_pluto.plugin.tabs.score.maps import CELLS, COLORMAP, PERCENT, POSITIVE_CELLS, CellMap, map_cells
from napari_pluto.plugin.tabs.score.regions.tools import RegionTools
from napari_pluto.plugin.tabs.score.state import Selection
from napari_pluto.plugin.widgets import PlainLabel, ProgressBar, column_layout, narrow_combo, row, set_blocker
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.colour_bar import ColourBar
from napari_pluto.plugin.widgets.spin_boxes import make_narrow, show_value
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress
from napari_pluto.storage.annotations.regions import merge_regions
from napari_pluto.storage.corrections.corrections import NamedRegion

NO_MAP = "None"


class HotspotsPage(Part, QWidget):
    """The heatmap and the hotspots are of the chosen type of cell, in all regions."""

    changed = Signal()

    def __init__(self, controller: Controller, regions: RegionTools) -> None:
        super().__init__()
        self._regions = regions
        self._selection: Selection | None = None
        self.heatmaps = Heatmaps(controller, "Cell map", self)
        self.hotspots: list[Hotspot] = []
        self.wanted_kind = ""
        """The heatmap that was asked for from elsewhere, until it is shown."""
        self._mapped: object = None
        self._searched: object = None
        """What the heatmap and the hotspots were last worked out from."""
        self.kinds, self.bar, self.about, self.found = narrow_combo(), ColourBar(), PlainLabel(), narrow_combo()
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
        sizes = row(QLabel("Circles of"), self.diameter, QLabel("with at least"), self.least, stretch=(0, 1, 0, 1))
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

    def follow(self, selection: Selection | None) -> None:
        self._selection = selection
        if self._searched != self._basis():
            self.searching.drop()
            self.hotspots = []
        self._found_row.setVisible(bool(self.hotspots))
        if selection:
            kinds = [*([PERCENT, POSITIVE_CELLS] if selection.scoring.staining else []), CELLS, NO_MAP]
            if len(kinds) != self.kinds.count():
                self.kinds.clear()
                self.kinds.addItems(kinds)
            if self.wanted_kind:
                self.kinds.setCurrentText(self.wanted_kind)
                self.wanted_kind = ""
            for name, box in self._boxes.items():
                show_value(box, min(round(getattr(selection.state.settings, name)), box.maximum()))
            self.about.setText("Among all cells" if selection.score.type == ALL else f"Among {selection.cells}")
            self.about.setToolTip("Click a row of the table above to choose the type of cell.")
            best = "largest share of positive" if selection.scoring.staining else "most"
            reason = "Wait for the results to be updated." if selection.state.is_updating else ""
            set_blocker(self.find_button, reason, f"The three circles with the {best} cells.")
        self._follow_with_map()

    def _basis(self) -> object:
        if (selection := self._selection) is None:
            return None
        nuclei, scoring = selection.state.document.nuclei, selection.scoring
        edits = nuclei.version, nuclei.snapshot and nuclei.snapshot.revision, selection.state.types_version
        return selection.state, edits, scoring.stains, scoring.settings, selection.score.type

    def _set(self, name: str, value: int) -> None:
        if self._selection:
            self._selection.state.change_settings(**{name: value})

    def _follow_with_map(self) -> None:
        wanted, kind = None, self.kinds.currentText()
        if selection := self._selection if self.has_map else None:
            scoring, settings = selection.scoring, selection.scoring.settings
            wanted = scoring.scorer, scoring.stains, scoring.thresholds, settings.hotspot_diameter_um
        if (mapped := selection and (wanted, selection.score.type, kind)) == self._mapped:
            return
        self._mapped = mapped
        self.mapping.drop()
        self.bar.setVisible(selection is not None)
        self.bar.labels = ()
        for heatmap in self.heatmaps.made.values():
            heatmap.clear()
        if selection and len(rows := selection.scoring.scorer.rows(None, selection.score.type)):
            self.mapping.start(lambda _: map_cells(scoring, rows, kind))

    def _show_map(self, found: CellMap) -> None:
        assert self._selection is not None
        heatmap = self.heatmaps[self._selection.state.document]
        heatmap.place(found.tiles, found.raster)
        self.bar.show_scale(COLORMAP, found.limits)
        unit, high = "%" if self.kinds.currentText() == PERCENT else "", found.limits[1]
        self.bar.labels = "0", f"{high / 2:,g}{unit}", f"{high:,g}{unit}"
        cells = "" if self._selection.score.type == ALL else f", among {self._selection.cells}"
        key = ColourScale(self.kinds.currentText() + cells, scale_colours(COLORMAP), self.bar.labels)
        heatmap.show_colours(found.tiles, found.colours, [key])

    def _find(self) -> None:
        if selection := self._selection:
            self._searched = self._basis()
            rows = selection.scoring.scorer.rows(None, selection.score.type)
            self.searching.start(partial(_search, selection.scoring, rows), "Finding hotspots")

    def _show_found(self, hotspots: list[Hotspot]) -> None:
        assert self._selection is not None
        self.hotspots, is_graded = hotspots, self._selection.scoring.staining
        self.found.clear()
        for rank, spot in enumerate(hotspots, start=1):
            share = f"{spot.positive_percent:.1f}% of " if is_graded else ""
            self.found.addItem(f"{rank}: {share}{spot.count:,} cells")
        lacking = f"{self.least.value():,} {self._selection.cells}{', some of them positive' if is_graded else ''}"
        self.say("" if hotspots else f"No circle fits in what was scored and holds {lacking}. Change either number.")
        self._go()

    def _go(self) -> None:
        if self._selection and self.hotspots:
            self._selection.state.document.look_at(Box(*self.hotspots[self.found.currentIndex()].geometry.bounds))
        self.changed.emit()

    def _make_region(self) -> None:
        """The region is the part of the circle that was searched.

        The other hotspots stay on offer, although the regions have changed.
        """
        assert self._selection is not None
        hotspots, areas = self.hotspots, self._selection.scoring.areas
        circle = hotspots[self.found.currentIndex()].geometry
        parts = [circle.intersection(area.geometry) for area in areas]
        # Without this, the hotspot would be the only region, and its score be taken for the slide's.
        tissue = [NamedRegion(area.geometry, "Tissue") for area in areas if not area.region_id]
        self._regions.add([*tissue, NamedRegion(merge_regions(part for part in parts if part.area))], "Hotspot")
        self.hotspots, self._searched = hotspots, self._basis()
        self.changed.emit()


def _search(scoring: Scoring, rows: Labels, progress: Progress) -> list[Hotspot]:
    """Find the hotspots. On H&E all cells count as positive, so the fullest circles are found."""
    is_positive = scoring.grades > 0 if scoring.staining else np.ones(len(scoring.table), bool)
    size, least = scoring.settings.hotspot_diameter_um, scoring.settings.hotspot_min_cells
    return find_hotspots(scoring.table, scoring.areas, rows, is_positive, size, least)
