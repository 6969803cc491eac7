"""The Score tab's page for the grades of DAB, and their thresholds."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QDoubleSpinBox, QLabel, QWidget

from napari_pluto.colours import GRADE_COLOURS
from napari_pluto.figures.shapes import GRADE_KEY
from napari_pluto.plugin.layers.colouring import Codes
from napari_pluto.plugin.tabs.score.histogram import Histogram, LastCounts
from napari_pluto.plugin.tabs.score.stains import StainFields, StainingFields
from napari_pluto.plugin.tabs.score.state import Selection
from napari_pluto.plugin.widgets import Fold, Note, PlainLabel, column_layout, one_shot, row
from napari_pluto.plugin.widgets.class_list import ClassList
from napari_pluto.plugin.widgets.spin_boxes import make_narrow, show_value
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.storage.positivity import GRADE_NAMES, grades

_GRADE_COLOURS = np.array(GRADE_COLOURS, np.uint8)
_DAB_STEP, _LOWEST_DAB, _USUAL_HIGHEST_DAB, _HIGHEST_DAB = 0.02, -0.1, 1.2, 5.0
_NO_DAB = "This is taken for H&E, so no cell is positive or negative. If it is IHC, choose that under Stains."
_NO_COLOUR = "This picture has no colour, so no cell is positive or negative."


def grade_codes(selection: Selection) -> Codes:
    return selection.scoring.grades, _GRADE_COLOURS, [GRADE_KEY]


class PositivityPage(Part, QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._selection: Selection | None = None
        self._counts = LastCounts()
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
            self._counts = LastCounts()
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
