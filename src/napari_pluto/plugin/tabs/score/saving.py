"""Saving a slide's report and its table of scores."""

from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QMenu, QPushButton, QWidget

from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.analysis.score.tables import BANDS, COMPARTMENTS, SCORES, TOTALS
from napari_pluto.plugin.tabs.score.state import Selection
from napari_pluto.plugin.widgets import ProgressBar, column_layout, row, set_blocker
from napari_pluto.plugin.widgets.background import Exporter
from napari_pluto.plugin.widgets.save_dialog import ask_where_to_save
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress
from napari_pluto.slide.slide import Slide

_TABLES = {SCORES: "Scores", COMPARTMENTS: "Compartments", BANDS: "Bands", TOTALS: "Totals of region classes"}


class Saving(Part, QWidget):
    def __init__(self, *others: QWidget) -> None:
        """`others` are further widgets for its row of buttons."""
        super().__init__()
        self._selection: Selection | None = None
        self._reason = ""
        self.report_button, self.table_button = QPushButton("Save report"), QPushButton("Save table")
        self.progress, menu = ProgressBar(), QMenu(self)
        menu.addAction("With the slide's name…", partial(self._ask_for_report, True))
        self.nameless_action = menu.addAction("Without the slide's name…", partial(self._ask_for_report, False))
        self.report_button.setMenu(menu)
        column_layout(self, row(*others, self.table_button, self.report_button), self.progress)
        self.work = Exporter(self, self.progress)
        self.work.busy_changed.connect(self._refresh)
        self.table_button.setMenu(tables := QMenu(self))
        self.table_actions = {
            name: tables.addAction(f"{title}…", partial(self._ask_for_table, name)) for name, title in _TABLES.items()
        }

    @property
    def _scoring(self) -> Scoring | None:
        """That of the regions, even while a total is chosen."""
        return self._selection.state.scoring if self._selection else None

    def follow(self, selection: Selection | None, reason: str) -> None:
        self._selection, self._reason = selection, reason
        self._refresh()

    def _refresh(self) -> None:
        reason = self._reason or ("Wait for the file that is being saved." if self.work.is_running else "")
        set_blocker(self.report_button, reason, "One HTML file with the overview, regions, scores and settings.")
        set_blocker(self.table_button, reason, "The scores as CSV. For each cell, use Export in the Segment tab.")
        if scoring := self._scoring:
            actions = self.table_actions
            set_blocker(actions[COMPARTMENTS], "" if scoring.places.tissue_map else "Click Score, to map the tissue.")
            set_blocker(actions[BANDS], "" if scoring.settings.band_um else "Tick 'Bands of', under Spatial.")
            set_blocker(actions[TOTALS], "" if scoring.class_areas else "No class has several regions.")

    def _ask_for_report(self, show_name: bool) -> None:
        if self._selection and (scoring := self._scoring):
            slide = self._selection.state.document.slide
            suggestion = Path.home() / (f"{slide.path.stem}.report.html" if show_name else "report.html")
            if path := ask_where_to_save(self, "Save the report", suggestion, {"Web page (*.html)": ".html"}):
                self.work.export(path, partial(_save_report, slide, scoring, show_name), "Writing the report")

    def _ask_for_table(self, table: str) -> None:
        if self._selection and (scoring := self._scoring):
            suggestion = Path.home() / f"{self._selection.state.document.slide.path.stem}.{table}"
            if path := ask_where_to_save(self, "Save the table", suggestion, {"Table (*.csv)": ".csv"}):
                self.work.export(path, lambda path, _: scoring.write_scores(path, table))


def _save_report(slide: Slide, scoring: Scoring, show_name: bool, path: Path, progress: Progress) -> None:
    from napari_pluto.analysis.score.report.page import save_report  # It is slow to import.

    save_report(slide, scoring, path, show_name, progress)
