"""How a finished job did: its verdict, and its scores before and after."""

import html

from qtpy.QtWidgets import QLabel, QVBoxLayout, QWidget

from napari_pluto.plugin.widgets import plain_label
from pluto_training.job_kind import Outcome

WARNING_STYLE = "QLabel { border-left: 3px solid #e8684a; padding-left: 4px; font-weight: bold; }"


class OutcomeView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.verdict, self.scores = plain_label(), QLabel()
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(4)
        column.addWidget(self.verdict)
        column.addWidget(self.scores)
        self.scores.setSizePolicy(self.verdict.sizePolicy())
        self.scores.setWordWrap(True)

    def show_outcome(self, outcome: Outcome | None) -> None:
        self.setVisible(outcome is not None)
        if outcome:
            self.verdict.setText(outcome.verdict)
            self.verdict.setStyleSheet(WARNING_STYLE if outcome.is_worse else "")
            self.scores.setText(_table(outcome))
            self.scores.setVisible(bool(outcome.after))


def _table(outcome: Outcome) -> str:
    """Up to five scores stand side by side, which leaves room for the pictures."""
    columns = {"Before": outcome.before, "After": outcome.after} if outcome.before else {"Held out": outcome.after}
    rows = [["", *columns]]
    for name in outcome.after:
        rows.append([html.escape(name), *(f"{each[name]:.3f}" if name in each else "" for each in columns.values())])
    if len(outcome.after) <= 5 and max(map(len, outcome.after), default=0) <= 8:
        rows = [[*cells] for cells in zip(*rows, strict=True)]
    lines = (
        f"<tr><td>{first}</td>{''.join(f'<td align=right>{cell}</td>' for cell in rest)}</tr>" for first, *rest in rows
    )
    return f"<table width='100%' cellspacing=0>{''.join(lines)}</table>"
