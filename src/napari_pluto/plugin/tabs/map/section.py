"""The Map tab: mapping a slide's tissue, and the pages that measure, correct and teach the map."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import shapely
from qtpy.QtCore import Signal
from qtpy.QtGui import QHideEvent, QShowEvent
from qtpy.QtWidgets import QButtonGroup, QLabel, QPushButton, QWidget

from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.errors import PlutoError
from napari_pluto.models.maps.card import DEFAULT_HEAD, KIND
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.document import LEFT_OUT_EDITS, Document
from napari_pluto.plugin.app.job import REGIONS, VIEW, WHOLE_SLIDE, AnalysisJob, scope_options
from napari_pluto.plugin.app.project_head import ProjectHeadButton
from napari_pluto.plugin.canvas.heatmap import HeatmapControls
from napari_pluto.plugin.tabs.map.areas import AreasPage
from napari_pluto.plugin.tabs.map.correcting import CorrectPage
from napari_pluto.plugin.tabs.map.shown import ShownMap
from napari_pluto.plugin.tabs.map.slide_map import SlideMap
from napari_pluto.plugin.tabs.map.teaching import TeachPage
from napari_pluto.plugin.widgets import WAIT, PlainLabel, ProgressBar, column_layout, narrow_combo, row, set_blocker
from napari_pluto.plugin.widgets.head_picker import HeadPicker, needs_a_slide
from napari_pluto.plugin.widgets.tab import Tab

_INTRODUCTION = (
    "A map gives all the tissue a class, such as epithelium or stroma, and measures each. "
    "You can then correct it with a brush, or teach it classes of your own."
)
_EPITHELIUM = "Epithelium is tumour or normal: the head does not tell them apart."


class MapSection(Tab):
    ended = Signal(bool)
    """Gives whether the job finished."""

    def __init__(self, controller: Controller, exporter: QWidget) -> None:
        """`exporter` has the button that makes a data set of the corrections."""
        super().__init__()
        self._controller = controller
        self._maps: dict[Document, SlideMap] = {}
        self.current: SlideMap | None = None
        self._opened: ShownMap | None = None
        self._was_in_front = False
        self.scope, self.heads, self.project_button = (
            narrow_combo(),
            HeadPicker(KIND),
            ProjectHeadButton(controller, KIND, DEFAULT_HEAD),
        )
        self.scope.addItems([VIEW, REGIONS, WHOLE_SLIDE])
        self.map_button, self.draw_button = QPushButton("Map tissue"), QPushButton("Draw a region")
        self.progress, self.introduction = ProgressBar(), PlainLabel(_INTRODUCTION)
        self.controls = HeatmapControls("Show map", self)
        self.areas = AreasPage(controller)
        self.correcting, self.teaching = CorrectPage(controller.viewer, exporter), TeachPage(controller.viewer)
        self.page: QWidget = self.areas
        self.page_buttons: dict[QWidget, QPushButton] = {
            self.areas: _page_button("Areas", "Each class's area and heatmap, and the export."),
            self.correcting: _page_button("Correct map", "Paint over what is wrong, on this slide."),
            self.teaching: _page_button(
                "Teach classes", "Paint examples of your own classes, and see them on all the slide."
            ),
        }
        self._lay_out()

        for page, button in self.page_buttons.items():
            button.clicked.connect(lambda _=False, page=page: self.choose(page))
        self.map_button.clicked.connect(self.start)
        self.draw_button.clicked.connect(controller.region_wanted)
        self.scope.currentIndexChanged.connect(self._refresh)
        self.heads.chosen.connect(self._choose_head)
        self.teaching.head_saved.connect(self._use_taught)
        self.teaching.tiles_wanted.connect(self._map_under)
        self.listen(controller.switched, self._follow_slide)
        self.listen(controller.closing, self._forget)
        self.listen(controller.changed, self._block)
        self.listen(controller.busy_changed, self._block)
        self._follow_slide()

    @property
    def shown(self) -> ShownMap | None:
        return self.current.shown if self.current else None

    @property
    def is_settled(self) -> bool:
        """Whether nothing is being mapped, read, counted or learnt for the current slide."""
        is_busy = self._controller.job_shown_in(self.progress) or self.teaching.fitting.is_running
        return not is_busy and (self.current is None or self.current.is_settled)

    def choose(self, page: QWidget) -> None:
        self.page = page
        self._open_pages()

    def start(self) -> None:
        """Map the current slide, where the user has chosen."""
        self._controller.apply_typed_mpp()
        if (current := self.current) is None:
            return
        self.say("")
        with self.reporting_errors():
            options = scope_options(current.document, self.scope.currentText())
            analysis = MapTissue(head=self.heads.head, **options)
            job = self._controller.submit(analysis, current.document, self.progress)
            current.expect(job)
            job.finished.connect(lambda: self._announce(job))
            job.ended.connect(self.ended)

    def release(self) -> None:
        self._maps, self.current = {}, None
        self._open_pages()

    def showEvent(self, event: QShowEvent) -> None:
        self.heads.refresh()
        self._open_pages()

    def hideEvent(self, event: QHideEvent) -> None:
        if self.current and not event.spontaneous():
            self._open_pages()

    def _lay_out(self) -> None:
        group = QButtonGroup(self)
        for button in self.page_buttons.values():
            group.addButton(button)
        self.map_button.setStyleSheet("font-weight: bold;")
        self._head_row = row(QLabel("Head"), self.heads, stretch=self.heads)
        self._setup = column_layout(QWidget(), self.draw_button, self._head_row, self.project_button)
        start = row(QLabel("Where"), self.scope, self.map_button, stretch=(0, 1, 1))
        display = row(self.controls.show_box, self.controls.opacity)
        self._results = column_layout(QWidget(), row(*group.buttons()), *self.page_buttons, display)
        column_layout(self, start, self._setup, self.progress, self.introduction, self._results)

    def _follow_slide(self) -> None:
        if (document := self._controller.measurable) and document not in self._maps:
            self._maps[document] = made = SlideMap(document, self)
            made.loaded.connect(partial(self._on_loaded, made))
            made.changed.connect(self._refresh)
        self.current = self._maps[document] if document else None
        self._show_head()
        self._open_pages()

    def _forget(self, document: Document) -> None:
        if gone := self._maps.pop(document, None):
            if gone is self.current:
                self.current = None
                self._open_pages()
            gone.shut_down()
            gone.deleteLater()

    def _on_loaded(self, loaded: SlideMap) -> None:
        if loaded is self.current:
            self._show_head()
            self._open_pages()

    def _open_pages(self) -> None:
        """Give the pages the current map. What is being taught is shown only while its page is."""
        shown, stored = self.shown, self.current.stored if self.current else None
        is_in_front = not self.isHidden()
        if shown is not None and (shown is not self._opened or is_in_front != self._was_in_front):
            shown.heatmap.set_shown(is_in_front)  # It would cover the tissue that the other tabs work on.
        self._was_in_front = is_in_front
        if shown is not self._opened:
            self._opened = shown
            self.correcting.open(shown)
            self.controls.control(shown and shown.heatmap)
        is_teaching = shown is not None and self.page is self.teaching and self.isVisible()
        self.teaching.open(*((shown, stored) if is_teaching else (None, None)))
        for each in self._maps.values():
            each.set_teaching(is_teaching and each is self.current)
        self._refresh()

    def _show_head(self) -> None:
        """The head that was chosen for this slide, or else that of its map, or else the project's."""
        head = None
        if self.current:
            store, stored = self.current.document.store, self.current.stored
            with suppress(PlutoError):  # Opening the slide has named the fault.
                head = MapTissue().head_for(store)
            if stored and KIND not in store.entry.settings.heads and stored.head.is_file():
                head = stored.head
        self.heads.show_head(head)
        self.project_button.offer(self.heads.head if self.current else None)

    def _choose_head(self, head: Path) -> None:
        if (current := self.current) is None:
            return self.say(needs_a_slide(head))
        with self.reporting_errors():
            current.document.choices.choose_head(KIND, head)
            current.show_head(head)
        self._show_head()
        self.choose(self.areas)

    def _use_taught(self, head: Path) -> None:
        self.heads.choose(head)
        self.say(f"Saved the head '{head.stem}'. It is this slide's now, and can be chosen for any other.")

    def _map_under(self, strokes: shapely.Geometry) -> None:
        """Strokes teach nothing until their tiles are mapped."""
        if self.current and self.current.stored and not self._controller.job_shown_in(self.progress):
            analysis = MapTissue(head=self.current.stored.head, view=strokes, tissue_only=False)
            job = self._controller.submit(analysis, self.current.document, self.progress)
            job.ended.connect(self.teaching.refit)

    def _announce(self, job: AnalysisJob) -> None:
        if not job.warnings and job.document is not self._controller.current:
            self.say(f"{job.document.store.name} is mapped.")

    def _notes(self) -> list[str]:
        if self.current is None or (stored := self.current.stored) is None:
            return []
        found, head, notes = stored.found, self.heads.head, []
        if head is not None and head.stem != stored.head.stem:
            notes.append(f"This map is of '{found.record.head_name}'. Click Map tissue for that of '{head.stem}'.")
        area = "the regions" if found.is_area_strict else "the tissue"
        if stored.missing:
            notes.append(f"Only part of {area} is mapped, and the areas are of that part.")
        elif found.is_area_strict:
            notes.append("The map and its areas are of the regions that were mapped last.")
        if not stored.analysis.is_corrected:
            notes.append(LEFT_OUT_EDITS)
        return [*notes, _EPITHELIUM] if "epithelium" in found.classes and not found.record.taught else notes

    def _refresh(self) -> None:
        shown = self.shown
        is_roomy = shown is None or self.page is self.areas
        self._setup.setVisible(is_roomy)
        self._head_row.setVisible(self.heads.count() > 1)
        self.draw_button.setVisible(self.scope.currentText() == REGIONS)
        self.introduction.setVisible(shown is None)
        self._results.setVisible(shown is not None)
        for page, button in self.page_buttons.items():
            page.setVisible(page is self.page)
            button.setChecked(page is self.page)
        self.areas.follow(shown, self.current and self.current.stored, self._notes())
        self.correcting.follow()
        self.teaching.follow()
        self._block()

    def _block(self) -> None:
        controller, job = self._controller, self._controller.job
        set_blocker(self.map_button, controller.job_blocker(self.progress), "You can keep panning meanwhile.")
        set_blocker(self.draw_button, controller.blocker, "Drag around the tissue to map.")
        reason = WAIT if job and job.document is controller.current else "" if self.current else controller.blocker
        set_blocker(self.heads, reason, "It is chosen for this slide, and saved with it.")


def _page_button(title: str, hint: str) -> QPushButton:
    button = QPushButton(title)
    button.setCheckable(True)
    button.setToolTip(hint)
    return button
