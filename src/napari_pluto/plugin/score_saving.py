"""Saving a slide's report and its figures."""

from functools import partial
from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QMenu, QPushButton, QWidget

from napari_pluto.plugin.background import Background, OnProgress
from napari_pluto.plugin.save_dialog import ask_where_to_save
from napari_pluto.plugin.score_state import Focus
from napari_pluto.plugin.widgets import Progress, column_layout, row, set_blocker
from napari_pluto.results.scoring import Scoring
from napari_pluto.slide.slide import Slide


class Saving(QWidget):
    said = Signal(str)

    def __init__(self, *others: QWidget) -> None:
        """The others share its row."""
        super().__init__()
        self._focus: Focus | None = None
        self._reason = ""
        self.report_button, self.figures_button = QPushButton("Save report"), QPushButton("Save figures…")
        self.progress, menu = Progress(), QMenu(self)
        self.named_action = menu.addAction("With the slide's name…", partial(self._ask_for_report, True))
        self.nameless_action = menu.addAction("Without the slide's name…", partial(self._ask_for_report, False))
        self.report_button.setMenu(menu)
        column_layout(self, row(*others, self.figures_button, self.report_button), self.progress)
        self.work = Background(self, self.progress)
        self.work.finished.connect(lambda path: self.said.emit(f"Saved {path}"))
        self.work.cancelled.connect(lambda: self.said.emit("Cancelled, and nothing was written."))
        self.work.failed.connect(self.said)
        self.work.ended.connect(self._refresh)
        self.figures_button.clicked.connect(self._ask_for_figures)

    def follow(self, focus: Focus | None, reason: str) -> None:
        self._focus, self._reason = focus, reason
        self._refresh()

    def _refresh(self) -> None:
        reason = self._reason or "Wait for the file that is being saved." * self.work.is_running
        set_blocker(self.report_button, reason, "One HTML file with the overview, regions, figures and settings.")
        set_blocker(
            self.figures_button, reason, "The table above as CSV. For each cell, use Export in the Segment tab."
        )

    def _ask_for_report(self, show_name: bool) -> None:
        if focus := self._focus:
            slide = focus.state.document.slide
            suggestion = Path.home() / (f"{slide.path.stem}.report.html" if show_name else "report.html")
            if path := ask_where_to_save(self, "Save the report", suggestion, {"Web page (*.html)": ".html"}):
                self.work.start(partial(_save_report, slide, focus.scoring, path, show_name), "Writing the report")
                self._refresh()

    def _ask_for_figures(self) -> None:
        if focus := self._focus:
            suggestion = Path.home() / f"{focus.state.document.slide.path.stem}.scores.csv"
            if path := ask_where_to_save(self, "Save the figures", suggestion, {"Table (*.csv)": ".csv"}):
                self.work.start(partial(_save_figures, focus.scoring, path), "Saving")
                self._refresh()


def _save_report(slide: Slide, scoring: Scoring, path: Path, show_name: bool, on_progress: OnProgress) -> Path:
    from napari_pluto.inference.report import write_report  # It is slow to import.

    write_report(slide, scoring, path, show_name=show_name, on_progress=on_progress)
    return path


def _save_figures(scoring: Scoring, path: Path, _: OnProgress) -> Path:
    scoring.write_scores(path)
    return path
