"""The buttons that step through the cases from any tab."""

from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QPushButton, QWidget

from napari_pluto.plugin.canvas.keys import native
from napari_pluto.plugin.tabs.cases.case_list import CaseList
from napari_pluto.plugin.tabs.cases.study import OpenStudy
from napari_pluto.plugin.widgets import PlainLabel, column_layout, plain_tip, row, set_blocker
from napari_pluto.plugin.widgets.tab import Part


class Stepper(Part, QWidget):
    """The shown case's name, between Previous and Next."""

    def __init__(self, study: OpenStudy, cases: CaseList) -> None:
        super().__init__()
        self._study, self._cases = study, cases
        self.previous_button, self.next_button, self.label = QPushButton("◀"), QPushButton("▶"), PlainLabel()
        self.label.setWordWrap(False)
        self.label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        column_layout(self, row(self.previous_button, self.label, self.next_button, stretch=self.label))
        self._steps = {self.previous_button: (-1, "Alt+Left"), self.next_button: (1, "Alt+Right")}
        for button, (by, keys) in self._steps.items():
            button.setFixedWidth(36)
            button.clicked.connect(lambda _=False, by=by: cases.step(by))
            QShortcut(QKeySequence(keys), self, partial(cases.step, by)).setAutoRepeat(False)
        for signal in (cases.moved, study.changed, study.controller.switched):
            self.listen(signal, self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        shown, at, count = self._study.shown, self._cases.shown_row, self._cases.rows.rowCount()
        self.setVisible(bool(self._study.cases))
        place = "" if at is None else f"{at + 1:,} of {count:,}:  "
        self.label.setText(f"{place}{shown.name}" if shown else "Choose a case")
        self.label.setToolTip(plain_tip(str(shown.path)) if shown else "")
        for button, (by, keys) in self._steps.items():
            is_end = not count or (at is not None and not 0 <= at + by < count)
            hint = f"{'Next' if by > 0 else 'Previous'} case ({native(keys)})"
            set_blocker(button, "There are no more cases that way." if is_end else "", hint)
