"""The Explore page: embedding a slide, and the maps that need no trained head."""

from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QButtonGroup, QPushButton

from napari_pluto.analysis.explore.features import FeatureCache
from napari_pluto.analysis.teach.examples import examples_path
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.heatmap import HeatmapControls, Heatmaps
from napari_pluto.plugin.tabs.explore.embedding import NOT_EMBEDDED, EmbedBox
from napari_pluto.plugin.tabs.explore.pages import ClustersPage, ColoursPage, EmbeddedSlide, Page, SimilarPage
from napari_pluto.plugin.tabs.explore.teaching import TeachPage
from napari_pluto.plugin.widgets import ProgressBar, column_layout, one_shot, row, set_blocker
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Tab

_SLOW_MS = 700
"""Quicker maps show no progress bar, which would only flicker."""


class ExploreSection(Tab):
    head_saved = Signal(object)
    """Gives the head's file."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self.embedded: EmbeddedSlide | None = None
        self._heatmaps, self.controls = Heatmaps(controller, "Explore", self), HeatmapControls("Show map", self)
        self._is_stale = self._has_map = False
        self.embedding = EmbedBox(controller)
        self.colours, self.clusters = ColoursPage(), ClustersPage()
        self.similar, self.teaching = SimilarPage(controller.viewer), TeachPage(controller.viewer)
        self._views: dict[Page | TeachPage, tuple[QPushButton, str]] = {
            self.colours: (QPushButton("Colours"), "Colour the tiles by their looks."),
            self.clusters: (QPushButton("Clusters"), "Sort the tiles into groups that look alike."),
            self.similar: (QPushButton("Similar"), "Find tissue like the place that you click."),
            self.teaching: (QPushButton("Teach"), "Teach classes of whole tiles. For outlines, use the Map tab."),
        }
        self.page: Page | TeachPage = self.colours
        self.progress, self.mapping = ProgressBar(), Background(self)
        self._slow_timer = one_shot(self, _SLOW_MS, lambda: self.progress.begin("Drawing the map"))
        self._lay_out()

        for page, (button, _) in self._views.items():
            button.clicked.connect(lambda _=False, page=page: self.choose(page))
            page.outdated.connect(self._draw)
        self.embedding.changed.connect(self._follow)
        self.embedding.more_button.toggled.connect(self._refresh)
        self.teaching.head_saved.connect(self.head_saved)
        self.progress.cancelled.connect(self.mapping.cancel)
        self.mapping.finished.connect(self._show_result)
        self.mapping.ended.connect(self._refresh)
        self.listen(controller.closing, self._forget)
        self._follow()

    def choose(self, page: Page | TeachPage) -> None:
        self._switch_to(page)
        self._draw()

    def release(self) -> None:
        self.embedded = None

    def showEvent(self, event: QShowEvent) -> None:
        if self._is_stale:
            self._draw()

    def _lay_out(self) -> None:
        group = QButtonGroup(self)
        for button, _ in self._views.values():
            button.setCheckable(True)
            group.addButton(button)
        self._chooser, self._display = row(*group.buttons()), row(self.controls.show_box, self.controls.opacity)
        column_layout(self, self.embedding, self._chooser, *self._views, self._display, self.progress)

    def _follow(self) -> None:
        """Another slide or other embeddings are current."""
        self.mapping.drop()
        document, embeddings = self.embedding.document, self.embedding.embeddings
        self.embedded = None
        if document and document in self._heatmaps.made:
            self._heatmaps[document].set_shown(False)
        if document is not None and embeddings is not None:
            self.embedded = EmbeddedSlide(document, FeatureCache(embeddings), self._heatmaps[document])
        self.controls.control(self.embedded.heatmap if self.embedded else None)
        for page in self._views:
            page.open(self.embedded)
        self._switch_to(self.teaching if self.teaching.has_work else self.page)
        # Nothing is drawn over the slide until the user comes to this tab.
        self._is_stale = True
        if self.isVisible():
            self._draw()

    def _forget(self, document: Document) -> None:
        others = [each for each in self._controller.documents if each is not document]
        self.teaching.close_histories({examples_path(each.store.folder) for each in others})

    def _switch_to(self, page: Page | TeachPage) -> None:
        if page is not self.page and self.embedded is not None:
            self.embedded.heatmap.set_shown(False)
        self.page, self._has_map = page, False
        self._views[page][0].setChecked(True)
        self._refresh()

    def _draw(self) -> None:
        self._is_stale = False
        self.mapping.drop()
        if self.embedded is not None and (work := self.page.work(self.embedded.features)):
            self.mapping.start(work)
            self._slow_timer.start()
        self._refresh()

    def _show_result(self, result: Any) -> None:
        assert self.embedded is not None
        self.page.show_result(self.embedded, result)
        self._has_map = self.embedded.heatmap.is_shown

    def _refresh(self) -> None:
        embedded, has_room = self.embedded, not self.embedding.more_button.isChecked()
        for page, (button, hint) in self._views.items():
            set_blocker(button, "" if embedded else NOT_EMBEDDED, hint)
            page.setVisible(has_room and embedded is not None and page is self.page)
        self._display.setVisible(has_room and embedded is not None)
        self._chooser.setVisible(has_room)
        reason = "" if self._has_map else "There is no map yet."
        set_blocker(self.controls.show_box, reason, "Show or hide the map.")
        set_blocker(self.controls.opacity, reason, "The map's opacity.")
        if not self.mapping.is_running:
            self._slow_timer.stop()
            self.progress.hide()
