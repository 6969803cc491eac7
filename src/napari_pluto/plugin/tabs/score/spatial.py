"""The Score tab's page for the chosen row's compartments, and for its distances to a border."""

from functools import partial

import numpy as np
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QCheckBox, QLabel, QSpinBox, QWidget
from superqt.utils import signals_blocked

from napari_pluto.analysis.score.counts import ALL
from napari_pluto.analysis.score.spatial.parts import (
    ABOUT_COMPOSITION,
    USUAL_BAND_UM,
    compartments_of,
    composition_of,
    density_curves,
)
from napari_pluto.analysis.score.spatial.places import Distances
from napari_pluto.arrays import Labels
from napari_pluto.colours import GREY_COLOUR
from napari_pluto.figures.legend import ColourScale, Swatches
from napari_pluto.plugin.layers.colouring import Codes
from napari_pluto.plugin.tabs.score.histogram import Histogram
from napari_pluto.plugin.tabs.score.state import Selection
from napari_pluto.plugin.widgets import Fold, Note, column_layout, narrow_combo, one_shot, row
from napari_pluto.plugin.widgets.class_list import ClassList, area_text
from napari_pluto.plugin.widgets.spin_boxes import make_narrow, show_value
from napari_pluto.storage.nuclei.score_settings import REACH_UM
from napari_pluto.wording import number_or_dash

_UNMAPPED = "The tissue here is not mapped yet. Click Score."
_CAVEAT = "Epithelium is tumour or normal."
_STEPS, _STEP_UM = 10, 20
_RAMPS = ((120, 50, 0), (255, 190, 0)), ((0, 230, 255), (60, 0, 170))
_DISTANCE_COLOURS = np.vstack([np.linspace(*ends, _STEPS) for ends in _RAMPS]).astype(np.uint8)
"""Warm inside the border and cold outside, and brightest beside it."""


class SpatialPage(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.summary, self.caption, self.legend, self.distances = Note(), Note(), ClassList(rows=99), DistancePlot()
        self.summary.setStyleSheet("QLabel { font-weight: bold; }")
        for label in (self.summary, self.caption):
            label.setToolTip(f"<p>{ABOUT_COMPOSITION}</p>")
        self.legend.setHeaderHidden(False)
        self.legend.header().setStyleSheet("QHeaderView::section { padding: 0 8px 0 0; background: transparent; }")
        self.legend.setToolTip("The chosen row's cells in each class of the tissue map. Correct it in the Map tab.")
        self.fold = Fold("Distances", self.distances)
        column_layout(self, self.summary, self.caption, self.legend, self.fold)
        self.fold.button.toggled.connect(self.changed)

    def follow(self, selection: Selection | None) -> None:
        is_open = self.fold.button.isChecked()
        self.distances.follow(selection if is_open else None)
        if selection is None:
            return
        scoring, number = selection.scoring, selection.area_number
        made_of, tissue_map = composition_of(scoring, number), scoring.places.tissue_map
        ratio, caption = made_of.tumour_stroma_ratio, [_CAVEAT if tissue_map else _UNMAPPED]
        if made_of.tumour_cellularity is not None:
            caption.insert(0, f"Tumour cellularity {made_of.tumour_cellularity:.0f}%.")
        if selection.score.type != ALL and made_of.counts:
            densities = (number_or_dash(each, "{:,.0f}") for each in made_of.per_mm2(selection.score.type))
            caption.append("These cells per mm²: {} in it, and {} in all stroma.".format(*densities))
        has_ratio = ratio is not None and not is_open
        self.summary.setText(f"Tumour : stroma {ratio:.2f} ({made_of.stroma_percent:.0f}% stroma)" if has_ratio else "")
        self.caption.setText("" if is_open and tissue_map else " ".join(caption))
        parts = [each for each in compartments_of(scoring, number) if each.type == selection.score.type]
        parts = [each for each in parts if each.area_mm2 or each.count]
        self.legend.setVisible(bool(parts) and not is_open)
        if parts and tissue_map:
            columns = {
                "mm²": [area_text(each.area_mm2) for each in parts],
                "Cells": [f"{each.count:,}" for each in parts],
                "Pos. %": [number_or_dash(each.positive_percent, "{:.1f}") for each in parts],
                "/mm²": [number_or_dash(each.per_mm2, "{:,.0f}") for each in parts],
            }
            if not scoring.has_dab:
                del columns["Pos. %"]
            names = [each.compartment for each in parts]
            self.legend.show_classes(names, [tissue_map.colours.get(n, GREY_COLOUR) for n in names], *columns.values())
            self._head_legend(["Compartment", *columns], len(names))

    def codes(self, selection: Selection) -> Codes:
        if self.fold.button.isChecked():
            return self.distances.codes(selection)
        places = selection.scoring.places
        colours = places.tissue_map.colours if places.tissue_map else {}
        key = Swatches("Compartment", colours)
        return places.labels.view(np.int8), np.array([GREY_COLOUR, *colours.values()], np.uint8), [key]

    def _head_legend(self, titles: list[str], rows: int) -> None:
        legend = self.legend
        legend.setHeaderLabels(titles)
        for column in range(1, len(titles)):
            legend.headerItem().setTextAlignment(column, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        legend.setFixedHeight(rows * legend.fontMetrics().height() + legend.header().sizeHint().height() + 4)


class DistancePlot(QWidget):
    """Density against distance, with the filter's limit as a threshold that can be dragged."""

    def __init__(self) -> None:
        super().__init__()
        self._selection: Selection | None = None
        self._plotted: object = None
        self._coded: tuple[Distances | None, Labels] = None, np.zeros(0, np.int8)
        self.targets, self.plot, self.caption = narrow_combo(), Histogram(), Note()
        self.targets.setToolTip("A class of the tissue map, the regions of a class, or the nearest cell of a type.")
        self.fields = {
            "within_um": (QCheckBox("Only within"), QSpinBox()),
            "band_um": (QCheckBox("Bands of"), QSpinBox()),
        }
        tips = (
            "Score only what is inside the border, or this near to it.",
            "Divide each region into bands this wide, inside and outside the border, for the report and bands.csv.",
        )
        for (name, (switch, box)), least, tip in zip(self.fields.items(), (0, 5), tips, strict=True):
            box.setRange(least, REACH_UM)
            box.setValue(USUAL_BAND_UM)
            box.setSingleStep(10)
            box.setSuffix(" µm")
            make_narrow(box)
            for each in (switch, box):
                each.setToolTip(tip)
            switch.toggled.connect(partial(self._set, name))
            box.valueChanged.connect(partial(self._turn_on, name))
        fields = row(*(each for pair in self.fields.values() for each in pair), stretch=(0, 1, 0, 1), spacing=4)
        column_layout(self, row(QLabel("To"), self.targets, stretch=self.targets), self.plot, self.caption, fields)
        self.targets.activated.connect(self._choose_target)
        self._dragged_to = 0
        # The mouse moves more often than the slide can be drawn.
        self._drag_timer = one_shot(self, 0, lambda: self.fields["within_um"][1].setValue(self._dragged_to))
        self.plot.dragged.connect(self._drag)

    def follow(self, selection: Selection | None) -> None:
        self._selection = selection
        if selection is None:
            self._plotted, self._coded = None, (None, np.zeros(0, np.int8))
            return
        scoring, settings = selection.scoring, selection.state.settings
        chosen = scoring.places.find(settings.distance_to, scoring.table)
        targets = list(dict.fromkeys([*scoring.places.targets(scoring.table), chosen]))
        if [*map(str, targets)] != [self.targets.itemData(at) for at in range(self.targets.count())]:
            self.targets.clear()
            for target in targets:
                self.targets.addItem(target.words, str(target))
        self.targets.setCurrentIndex(targets.index(chosen))
        for name, (switch, box) in self.fields.items():
            with signals_blocked(switch):
                switch.setChecked((value := getattr(settings, name)) is not None)
            show_value(box, box.value() if value is None else value)
        self._draw(selection)
        self.plot.thresholds = () if settings.within_um is None else (settings.within_um,)
        self.plot.update()

    def codes(self, selection: Selection) -> Codes:
        if (distances := selection.scoring.distances()) is not self._coded[0]:
            self._coded = distances, np.where(np.isfinite(distances.um), _steps(np.nan_to_num(distances.um)), -1)
        ends = f"-{_STEPS * _STEP_UM}", "0", f"{_STEPS * _STEP_UM}"
        key = ColourScale(f"Distance to {distances.target.words} (µm)", _DISTANCE_COLOURS, ends)
        return self._coded[1], _DISTANCE_COLOURS, [key]

    def _draw(self, selection: Selection) -> None:
        """The plot goes on past the filter's limit, and does not depend on it."""
        scoring, settings, kind = selection.scoring, selection.scoring.settings, selection.score.type
        basis = scoring.scorer.unfiltered, scoring.distances(), settings.filters, selection.area_number, kind
        if basis == self._plotted:
            return
        self._plotted, (edges, (densities,)) = basis, density_curves(scoring, selection.area_number, [kind])
        self.plot.setVisible(bool(len(densities)))
        if not len(heights := np.nan_to_num(densities)):
            return self.caption.setText(f"There is no {scoring.distances().target.words} near this region.")
        self.plot.show_bars(heights**2, edges, _DISTANCE_COLOURS[_steps(edges[1:])])  # Its bars go by the square root.
        self.caption.setText(f"Per mm², up to {heights.max():,.0f}, by µm. Negative is inside.")

    def _set(self, name: str, is_on: bool) -> None:
        if self._selection:
            self._selection.state.change_settings(**{name: self.fields[name][1].value() if is_on else None})

    def _turn_on(self, name: str, _: int) -> None:
        self._set(name, True)

    def _drag(self, _: int, um: float) -> None:
        self._dragged_to = 5 * round(um / 5)
        self._drag_timer.start()

    def _choose_target(self) -> None:
        if self._selection:
            self._selection.state.change_settings(distance_to=self.targets.currentData())


def _steps(microns: np.ndarray) -> Labels:
    return (np.ceil(microns / _STEP_UM) + _STEPS - 1).clip(0, 2 * _STEPS - 1).astype(np.int8)
