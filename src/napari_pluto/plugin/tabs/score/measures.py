"""The Score tab's page that colours and filters the nuclei by a measurement."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QDoubleSpinBox, QLabel, QPushButton, QWidget
from superqt.utils import signals_blocked

from napari_pluto.arrays import Floats
from napari_pluto.figures.legend import ColourScale
from napari_pluto.figures.scales import scale_colours
from napari_pluto.plugin.layers.colouring import Codes
from napari_pluto.plugin.tabs.score.histogram import Histogram, LastCounts
from napari_pluto.plugin.tabs.score.state import Selection
from napari_pluto.plugin.widgets import PlainLabel, column_layout, narrow_combo, row, set_blocker
from napari_pluto.plugin.widgets.spin_boxes import make_narrow, show_value
from napari_pluto.storage.nuclei.measurements import MEASURES
from napari_pluto.storage.nuclei.score_settings import FILTERED

_MEASURE_STEPS, _SAMPLED = 50, 50_000


class MeasuresPage(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._counts = LastCounts()
        # The ends of the scale are too dark to see on a nucleus.
        self._colours = scale_colours("turbo")[np.linspace(20, 230, _MEASURE_STEPS).astype(int), :3]
        self.chooser, self.histogram, self.summary = narrow_combo(), Histogram(), PlainLabel()
        for measure in MEASURES.values():
            self.chooser.addItem(measure.label, measure.name)
        self._selection: Selection | None = None
        self.limits, self.clear_button = (QDoubleSpinBox(), QDoubleSpinBox()), QPushButton("Clear")
        for number, box in enumerate(self.limits):
            make_narrow(box)
            box.setSpecialValueText("any")
            box.setToolTip("Nuclei outside this range are not scored. 0 is no limit.")
            box.valueChanged.connect(partial(self._limit, number))
        self.clear_button.clicked.connect(lambda: self._selection and self._selection.state.change_settings(filters={}))
        fields = QLabel("Count from"), self.limits[0], QLabel("to"), self.limits[1], self.clear_button
        self._filter = row(*fields, stretch=(0, 1, 0, 1, 0), spacing=4)
        column_layout(self, self.chooser, self.histogram, self.summary, self._filter)
        self.chooser.currentIndexChanged.connect(self.changed)

    def follow(self, selection: Selection | None) -> None:
        self._selection = selection
        if selection is None:
            self._counts = LastCounts()
            return
        self._show_filter(selection.state.settings.filters, self.chooser.currentData())
        edges, values = self._edges(selection), self._values(selection)[selection.rows]
        self.histogram.show_bars(self._counts.of(selection, self.chooser.currentData(), edges), edges, self._colours)
        if len(values := values[~np.isnan(values)]):
            self.summary.setText(f"Mean {values.mean(dtype=float):.3g}, standard deviation {values.std():.2g}")
        else:
            self.summary.setText("No cell here has this measurement.")

    def codes(self, selection: Selection) -> Codes:
        low, high = self._edges(selection)[[0, -1]].astype(np.float32)
        steps = ((self._values(selection) - low) * (_MEASURE_STEPS / (high - low))).clip(0, _MEASURE_STEPS - 1)
        key = ColourScale(
            self.chooser.currentText(), self._colours, [f"{each:.3g}" for each in np.linspace(low, high, 3)]
        )
        return np.where(np.isnan(steps), -1, steps).astype(np.int8), self._colours, [key]

    def _show_filter(self, filters: Mapping[str, tuple[float | None, float | None]], name: str) -> None:
        self._filter.setVisible(name in FILTERED)
        set_blocker(
            self.clear_button, "" if filters else "No filter is set.", "Take away every filter on size and shape."
        )
        for box, limit in zip(self.limits, filters.get(name, (None, None)), strict=True):
            with signals_blocked(box):
                box.setRange(0, 1e6 if MEASURES[name].unit else 1)
                box.setSingleStep(1 if MEASURES[name].unit else 0.05)
            show_value(box, limit or 0)

    def _limit(self, number: int, value: float) -> None:
        """A limit that passes the other takes that away."""
        if self._selection:
            state, name = self._selection.state, self.chooser.currentData()
            limits = list(state.settings.filters.get(name, (None, None)))
            limits[number] = value or None
            if limits[0] and limits[1] and limits[0] > limits[1]:
                limits[1 - number] = None
            state.change_settings(filters=state.settings.filters | {name: limits})

    def _values(self, selection: Selection) -> Floats:
        return selection.scoring.values(self.chooser.currentData())

    def _edges(self, selection: Selection) -> Floats:
        """The bins span all the slide's nuclei, so that colours hold still from region to region."""
        values = self._values(selection)
        sample = values[:: len(values) // _SAMPLED + 1]
        low, high = np.percentile(sample, [0.5, 99.5]) if len(sample := sample[~np.isnan(sample)]) else (0, 1)
        return np.linspace(low, max(high, low + 0.01), _MEASURE_STEPS + 1)
