"""The Score tab's pages for positivity and for measurements. Each page colours the nuclei in its own way."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QAbstractSpinBox, QDoubleSpinBox, QLabel, QPushButton, QSizePolicy, QWidget
from superqt.utils import signals_blocked

from napari_pluto.arrays import Floats, Labels, Pixels
from napari_pluto.colours import GRADE_COLOURS
from napari_pluto.figures.legend import ColourScale, Legend
from napari_pluto.figures.scales import scale_colours
from napari_pluto.figures.shapes import GRADE_KEY
from napari_pluto.plugin.tabs.score.histogram import Histogram
from napari_pluto.plugin.tabs.score.stains import StainFields, StainingFields
from napari_pluto.plugin.tabs.score.state import Selection
from napari_pluto.plugin.widgets import Fold, Note, PlainLabel, column_layout, narrow_combo, one_shot, row, set_blocker
from napari_pluto.plugin.widgets.class_list import ClassList
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.storage.nuclei.measurements import MEASURES
from napari_pluto.storage.nuclei.score_settings import FILTERED
from napari_pluto.storage.positivity import GRADE_NAMES, grades

Codes = tuple[Labels, Pixels, Legend]
"""Each nucleus's index into the colours, or -1; those colours; and a figure's legend."""
_GRADE_COLOURS = np.array(GRADE_COLOURS, np.uint8)
_DAB_STEP, _LOWEST_DAB, _USUAL_HIGHEST_DAB, _HIGHEST_DAB = 0.02, -0.1, 1.2, 5.0
_MEASURE_STEPS, _SAMPLED = 50, 50_000
_NO_DAB = "This is taken for H&E, so no cell is positive or negative. If it is IHC, choose that under Stains."
_NO_COLOUR = "This picture has no colour, so no cell is positive or negative."


def grade_codes(selection: Selection) -> Codes:
    return selection.scoring.grades, _GRADE_COLOURS, [GRADE_KEY]


def make_narrow(box: QAbstractSpinBox) -> None:
    """Remove a spin box's buttons, which leave no room for the number. The arrow keys still step it."""
    box.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
    box.setStyleSheet("QAbstractSpinBox { min-width: 34px; padding: 1px 0; }")
    box.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    box.setAlignment(Qt.AlignmentFlag.AlignCenter)
    box.setKeyboardTracking(False)


def show_value(box: QAbstractSpinBox, value: float) -> None:
    """Set a value without a signal, and without wiping what is being typed."""
    if box.value() != value:
        with signals_blocked(box):
            box.setValue(value)


class _Counts:
    """Keeps the last histogram, which a threshold does not change."""

    def __init__(self) -> None:
        self._key: object = None
        self._counts: Labels = np.zeros(0, int)

    def of(self, selection: Selection, name: str, edges: Floats) -> Labels:
        scorer, stains = selection.scoring.scorer, selection.scoring.stains
        if (key := (scorer, stains, selection.area_number, selection.score.type, name, edges.tobytes())) != self._key:
            values = scorer.table.values(name, stains)
            self._key, self._counts = key, scorer.histogram(values, edges, selection.area_number, selection.score.type)
        return self._counts


class PositivityPage(Part, QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._selection: Selection | None = None
        self._counts = _Counts()
        self.histogram, self.legend, self.stains = Histogram(), ClassList(rows=2), StainFields()
        self.staining, self.shares, self.area = StainingFields(), Note(), QLabel()
        self.shares.setTextInteractionFlags(Qt.TextInteractionFlag.NoTextInteraction)
        self.histogram.setToolTip("The cells by their DAB optical density. Drag a threshold.")
        self.boxes = [QDoubleSpinBox() for _ in GRADE_NAMES[1:]]
        fields: list[QWidget] = []
        for number, (name, box) in enumerate(zip(GRADE_NAMES[1:], self.boxes, strict=True)):
            box.setRange(0, _HIGHEST_DAB)
            box.setSingleStep(0.01)
            make_narrow(box)
            box.setToolTip(f"A cell is {name} from this DAB optical density.")
            box.valueChanged.connect(partial(self.move_threshold, number))
            fields += [QLabel(f"{name} ≥"), box]
        self._graded, self._no_dab = QWidget(), PlainLabel(_NO_DAB)
        self.fold = Fold("Stains", self.stains, beside=self.area)
        thresholds = row(*fields, stretch=(0, 1) * len(self.boxes), spacing=4)
        column_layout(self._graded, self.staining, self.histogram, thresholds, self.legend, self.shares, spacing=2)
        column_layout(self, self._graded, self._no_dab, self.fold)
        self._wanted: tuple[float, ...] | None = None
        # The mouse moves more often than the slide can be drawn.
        self._apply_timer = one_shot(self, 0, self._apply)
        self.histogram.dragged.connect(self.move_threshold)

    def move_threshold(self, number: int, value: float) -> None:
        """A threshold that passes another pushes it along."""
        if self._selection:
            value = max(0.0, round(value, 2))
            now = self._wanted or (self._selection.state.scoring or self._selection.scoring).thresholds
            lower = [min(each, value) for each in now[:number]]
            higher = [max(each, value) for each in now[number + 1 :]]
            self._wanted = (*lower, value, *higher)
            self._apply_timer.start()

    def follow(self, selection: Selection | None) -> None:
        if selection is None or self._selection is None or selection.state is not self._selection.state:
            self._wanted = None
        self._selection = selection
        self.stains.follow(selection)
        self.staining.follow(selection)
        if selection is None:
            self._counts = _Counts()
            return
        self._graded.setVisible(selection.scoring.has_dab)
        self._no_dab.setVisible(not selection.scoring.has_dab)
        self._no_dab.setText(_NO_DAB if selection.scoring.has_colour else _NO_COLOUR)
        thresholds, edges = selection.scoring.thresholds, self.histogram.edges
        if not self.histogram.is_held:
            highest = max(_USUAL_HIGHEST_DAB, min(_HIGHEST_DAB, thresholds[-1] + 0.2))
            edges = np.arange(_LOWEST_DAB, highest + _DAB_STEP / 2, _DAB_STEP)
        colours = _GRADE_COLOURS[grades(edges[:-1] + _DAB_STEP / 2, thresholds)]
        counts = self._counts.of(selection, selection.scoring.graded.name, edges)
        self.histogram.show_bars(counts * bool(selection.scoring.staining), edges, colours, thresholds)
        self.legend.show_classes(GRADE_NAMES, GRADE_COLOURS, [f"{count:,}" for count in selection.score.grades])
        self.shares.setText("\n".join(_shares(selection)))
        percent = selection.scoring.dab_area_percents[selection.area_number]
        self.area.setText("" if percent is None else f"DAB covers {percent:.1f}% of the area")
        for box, threshold in zip(self.boxes, thresholds, strict=True):
            show_value(box, threshold)

    def _apply(self) -> None:
        thresholds, self._wanted = self._wanted, None
        if self._selection and thresholds:
            self._selection.state.change_settings(thresholds=thresholds)


def _shares(selection: Selection) -> Iterator[str]:
    if shares := selection.scoring.membrane_shares(selection.score):
        for name, percents in shares._asdict().items():
            words = (f"{percent:.1f}% {grade}" for grade, percent in zip(GRADE_NAMES[1:], percents, strict=True))
            yield f"{name.capitalize()}: {', '.join(words)}"


class MeasuresPage(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._counts = _Counts()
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
            self._counts = _Counts()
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
