"""The Score tab: regions, the one button, the table of scores, what the nuclei are coloured by, and saving."""

from contextlib import suppress
from functools import partial
from typing import Any

import shapely
from qtpy.QtCore import QPoint, Qt
from qtpy.QtGui import QHideEvent, QShowEvent
from qtpy.QtWidgets import QPushButton

from napari_pluto.analysis.score.analysis import ExistingNuclei
from napari_pluto.analysis.score.areas import is_left_out
from napari_pluto.analysis.score.counts import ALL
from napari_pluto.analysis.score.scoring import H_AND_E_TYPES_NOTE
from napari_pluto.geometry import Box
from napari_pluto.kinds import NUCLEI
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.document import LEFT_OUT_EDITS, Document
from napari_pluto.plugin.tabs.score.display import Display
from napari_pluto.plugin.tabs.score.picking import Picking
from napari_pluto.plugin.tabs.score.regions.tools import RegionTools
from napari_pluto.plugin.tabs.score.results_table import ResultRow, ResultsTable, headline, lines_of
from napari_pluto.plugin.tabs.score.saving import Saving
from napari_pluto.plugin.tabs.score.state import Selection, SlideScores
from napari_pluto.plugin.widgets import (
    MAIN_BUTTON,
    NOTICE_STYLE,
    Note,
    ProgressBar,
    column_layout,
    one_shot,
    set_blocker,
)
from napari_pluto.plugin.widgets.tab import Tab
from napari_pluto.storage.corrections.corrections import NamedRegion

_INTRODUCTION = (
    "Scoring finds each nucleus, measures it and tells its type, and maps the tissue. You get counts, percent "
    "positive, the H-score and the tumour-stroma ratio. Draw regions first to score those alone, which is quicker."
)
_UNTAUGHT = "The types were learned on H&E. To score the tumour cells, teach them under Types."
_GIVEN_REGIONS = "These regions were given to the last run. If you draw here, the drawn regions take their place."
_SHAPES_EVENTS = ("data", "visible", "inserted", "removed")


class ScoreSection(Tab):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self._finds_nuclei = False
        """Whether the job segments too, so that the scores that are shown are soon out of date."""
        self._states: dict[Document, SlideScores] = {}
        self._is_shown = self._lends_colours = False
        self._types_requested_for: object = None
        """The corrections whose types were last requested, so that a job that fails is not started again."""
        self.regions, self.progress = RegionTools(controller, self._chosen_region), ProgressBar()
        self.score_button, self.cells_button = QPushButton(), QPushButton("List cells")
        self.results_table, self.headline, self.caption, self.notes = ResultsTable(), Note(), Note(), Note()
        self.display, self.saving = Display(controller, self.regions), Saving(self.cells_button)
        self.types, self.picking = self.display.types, Picking(controller, self)
        for label in (self.headline, self.caption, self.notes):  # Text that can be selected costs two more frames.
            label.setTextInteractionFlags(Qt.TextInteractionFlag.NoTextInteraction)
        self.score_button.setStyleSheet(f"QPushButton {{ {MAIN_BUTTON} }}")
        self.headline.setStyleSheet("QLabel { font-size: 15pt; font-weight: bold; }")
        self.notes.setStyleSheet(NOTICE_STYLE)
        results = self.results_table, self.headline, self.caption, self.display, self.notes
        column_layout(self, self.regions, self.score_button, self.progress, *results, self.saving)
        self._refresh_timer = one_shot(self, 0, self._refresh)
        self._connect()
        self._refresh()

    @property
    def is_running(self) -> bool:
        return self._scored is not None

    @property
    def _scored(self) -> Document | None:
        """The slide that this tab's job is running on."""
        return job.document if (job := self._controller.job_shown_in(self.progress)) else None

    @property
    def state(self) -> SlideScores | None:
        """The current slide's scores."""
        if (document := self._controller.measurable) and document not in self._states:
            state = self._states[document] = SlideScores(document, partial(self.types.types, document), self)
            state.changed.connect(self._refresh_timer.start)
        return self._states[document] if document else None

    @property
    def is_settled(self) -> bool:
        """Whether all that is shown is up to date."""
        state = self.state
        is_loading = state is not None and (state.is_updating or state.document.is_loading)
        return not (is_loading or self.is_running or self._refresh_timer.isActive())

    def lend_colours(self, is_lent: bool) -> None:
        """Colour a scored slide's nuclei although another tab is shown. A running job keeps the processor."""
        self._lends_colours = is_lent
        self._refresh_timer.start()

    def release(self) -> None:
        self._is_shown = False
        self._refresh_timer.timeout.disconnect()

    def showEvent(self, event: QShowEvent) -> None:
        self._is_shown = True
        self._refresh_timer.start()

    def hideEvent(self, event: QHideEvent) -> None:
        if self._is_shown and not event.spontaneous():
            self._is_shown = False
            self.regions.take()
            self.types.set_teaching(False)
            self.picking.table.close_dock()
            self._refresh_timer.start()

    def _connect(self) -> None:
        controller, types = self._controller, self.types
        for signal in (controller.changed, controller.busy_changed, self.regions.tool_changed, self.display.changed):
            self.listen(signal, self._refresh_timer.start)
        self.listen(controller.closing, self._forget)
        self.listen(controller.flushing, self._flush)
        self.listen(controller.viewer.layers.events, self._follow_layers)
        self.score_button.clicked.connect(self._score)
        self.cells_button.clicked.connect(self.picking.open_table)
        self.results_table.picked.connect(self._choose)
        self.results_table.wants_density.connect(self.display.show_density)
        self.results_table.doubleClicked.connect(lambda _: self.regions.menu.ask_for_name())
        self.results_table.wants_deletion.connect(self.regions.menu.delete)
        self.results_table.customContextMenuRequested.connect(self._show_menu)
        self.regions.editor.picked.connect(self._choose_region)
        self.regions.tool_changed.connect(self._stop_teaching_for_tool)
        types.retyped.connect(self._retype)
        types.wants_types.connect(self._predict_types)

    def _refresh(self) -> None:
        is_wanted = self._is_shown or (self._lends_colours and self._controller.job is None)
        state = self.state if is_wanted else None
        for each in self._states.values():
            each.set_wanted(each is state and each.document is not self._scored)
        is_busy = state is not None and state.document is self._scored and self._finds_nuclei
        selection = state.selection() if state and not is_busy else None
        self.display.follow(selection)
        self.picking.follow(
            selection, self.display.hotspots.hotspots, not self.regions.has_tool and not self.types.is_teaching
        )
        self._show_results(state, selection)
        self.regions.refresh()
        self._offer_scoring(state)
        reason = self._controller.blocker or ("" if selection else "Score the slide first.")
        set_blocker(self.cells_button, reason, "A table of every cell. Click a row to go to it, or a cell to find it.")
        is_stale = state is not None and (state.is_updating or state.document is self._scored)
        self.saving.follow(selection, reason or ("Wait for the scores to be updated." if is_stale else ""))
        if state and selection and self._is_shown and not is_stale:
            self._type_corrections(state)

    def _show_results(self, state: SlideScores | None, selection: Selection | None) -> None:
        lines, key = lines_of(state) if state else [], state.chosen if state else None
        # A hole, or a region without scores, stays chosen although the selection is elsewhere.
        if key and (key[0], ALL) in [line.key for line in lines if line.score is None]:
            key = key[0], ALL
        elif selection:
            key = selection.scoring.areas[selection.area_number].region_id, selection.score.type
        # On IHC the types' colours would be taken for those of the grades.
        colours = self.types.colours(selection.state.document) if selection and not selection.scoring.has_dab else {}
        self.results_table.show_lines(lines, key, colours)
        title, caption = headline(selection) if selection else ("", "" if self.is_running else _INTRODUCTION)
        if state and state.is_loading and state.document.nuclei.count and not self.is_running:
            caption = "Counting…"
        notes = (
            [_UNTAUGHT if note == H_AND_E_TYPES_NOTE else note for note in selection.scoring.notes] if selection else []
        )
        if self.types.isVisible():  # It says so itself.
            notes = [note for note in notes if note != _UNTAUGHT]
        elif selection and (
            hidden := self.types.hidden(selection.state.document) & set(selection.scoring.table.type_names)
        ):
            notes.append(f"Hidden under Types, but counted: {', '.join(sorted(hidden))}.")
        if selection and selection.state.given_regions is not None:
            notes.append(_GIVEN_REGIONS)
        if selection and selection.state.left_out_edits:
            notes.append(LEFT_OUT_EDITS)
        self.headline.setText(title)
        self.caption.setText(caption)
        self.notes.setText(" ".join(notes))

    def _offer_scoring(self, state: SlideScores | None) -> None:
        count = sum(not is_left_out(region) for region in state.regions) if state else 0
        what = "the drawn shapes" if self.regions.menu.has_shapes else "all the tissue"
        self.score_button.setText(f"Score {f'{count:,} regions' if count > 1 else 'the region' if count else what}")
        hint = "Find, measure and type the nuclei, with this slide's head and quality. Nothing is done twice."
        set_blocker(self.score_button, self._controller.job_blocker(self.progress), hint)

    def _score(self) -> None:
        self._controller.apply_typed_mpp()
        self._controller.flush()
        if (state := self.state) is None:
            return
        self.regions.take()
        if (
            all(map(is_left_out, state.regions))
            and self.regions.menu.has_shapes
            and not self.regions.menu.take_shapes()
        ):
            return
        self.say("")
        document = state.document
        document.choose(NUCLEI.name)
        document.nuclei.ensure_outlines()
        document.nuclei.show_outlines(True)
        self._submit(document, start=document.view().centre)
        self._refresh()

    def _predict_types(self, document: Document, region: shapely.Geometry | None = None) -> None:
        """Predict the types of the nuclei that are stored already."""
        if reason := self._controller.job_blocker(self.progress):
            return self.say(f"The nuclei are yet to be typed. {reason} Then score again.")
        outlines = document.nuclei.store.folder.name if document.nuclei.store else ""
        self._submit(document, existing=ExistingNuclei(outlines=outlines, region=region))

    def _submit(self, document: Document, **options: Any) -> None:
        self._flush()
        self._finds_nuclei = "existing" not in options
        with self.reporting_errors():
            score = document.choices.score().model_copy(update=document.choices.options() | options)
            self._controller.submit(score, document, self.progress).ended.connect(lambda: self._on_end(document))

    def _type_corrections(self, state: SlideScores) -> None:
        is_free = self._controller.job is None
        if is_free and self._types_requested_for != (edits := (state, state.document.nuclei.version)):
            self._types_requested_for = edits
            if region := state.untyped_corrections():
                self._predict_types(state.document, region)

    def _on_end(self, document: Document) -> None:
        self._retype(document)
        if state := self._states.get(document):
            state.reload()
        self._refresh_timer.start()

    def _retype(self, document: Document) -> None:
        if state := self._states.get(document):
            state.retype()

    def _chosen_region(self) -> NamedRegion | None:
        """The selected region, if it can be edited. Those that were given to the last run cannot."""
        return line.region if (line := self.results_table.chosen) and line.region and line.region.id > 0 else None

    def _choose(self, line: ResultRow) -> None:
        if state := self.state:
            state.chosen = line.key
            if line.region and not line.region.geometry.intersects(shapely.box(*state.document.view())):
                state.document.look_at(Box(*line.region.geometry.bounds))
            self._refresh_timer.start()

    def _choose_region(self, region: NamedRegion) -> None:
        if state := self.state:
            with suppress(OSError):  # The region's own saving has named the fault.
                state.document.choices.count_edits()
            state.chosen = region.id, state.chosen[1] if state.chosen and state.chosen[1] != ALL else ""
            self._refresh()

    def _show_menu(self, place: QPoint) -> None:
        self.regions.menu.popup(self.results_table.viewport().mapToGlobal(place))

    def _stop_teaching_for_tool(self) -> None:
        if self.regions.has_tool:
            self.types.set_teaching(False)

    def _follow_layers(self, event: Any) -> None:
        if self._is_shown and event.type in _SHAPES_EVENTS:
            self._refresh_timer.start()

    def _flush(self) -> None:
        for state in self._states.values():
            state.flush()

    def _forget(self, document: Document) -> None:
        if state := self._states.pop(document, None):
            self.display.follow(None)
            self.picking.follow(None, [], False)
            self.saving.follow(None, "")
            state.shut_down()
            state.deleteLater()
