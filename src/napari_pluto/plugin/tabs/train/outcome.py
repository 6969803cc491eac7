"""How a finished job did: its verdict, and its scores before and after."""

import html

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QWidget

from napari_pluto.plugin.widgets import PlainLabel, column_layout
from pluto_training.jobs.kind import Outcome

WARNING_STYLE = "QLabel { border-left: 3px solid #e8684a; padding-left: 4px; font-weight: bold; }"
_MEANINGS = {
    "PQ": "Panoptic quality: F1, times how well the matched outlines overlap.",
    "F1": "Falls with each missed and each false one.",
    "Dice": "The overlap of all outlined pixels, whichever object they belong to.",
    "AJI": "The overlap object by object, so merged and split ones lower it.",
    "PQ by class": "PQ, where a wrong class counts as a miss.",
    "Balanced accuracy": "The share that is right, with each class counting equally.",
    "AUROC": "How well the classes are ranked apart. Chance is 0.5.",
}


class OutcomeView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.verdict, self.scores = PlainLabel(), QLabel()
        column_layout(self, self.verdict, self.scores)
        self.scores.setSizePolicy(self.verdict.sizePolicy())
        self.scores.setWordWrap(True)
        self.verdict.setTextFormat(Qt.TextFormat.RichText)

    def show_outcome(self, outcome: Outcome | None) -> None:
        self.setVisible(outcome is not None)
        if outcome:
            gist, colon, rest = html.escape(outcome.verdict, quote=False).partition(": ")
            self.verdict.setText(f"<b>{gist}{colon}</b>{rest}" if rest else gist)
            self.verdict.setStyleSheet(WARNING_STYLE if outcome.is_worse else "")
            self.scores.setText(_table(outcome))
            meanings = (f"<p><b>{name}</b>: {_MEANINGS[name]}</p>" for name in outcome.after if name in _MEANINGS)
            self.scores.setToolTip("".join(meanings))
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
