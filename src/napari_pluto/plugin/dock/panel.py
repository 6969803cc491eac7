"""The docked panel, whose sections read in the order of the work."""

from collections.abc import Callable
from pathlib import Path

import napari
from qtpy.QtCore import QEvent, Qt
from qtpy.QtWidgets import QFrame, QScrollArea, QTabBar, QVBoxLayout, QWidget

from napari_pluto import wording
from napari_pluto.html_page import RESEARCH_ONLY
from napari_pluto.kinds import HEAD_KINDS
from napari_pluto.models.cards import SHIPPED_DIR
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.warm_up import warm_up
from napari_pluto.plugin.canvas.navigation import Navigation
from napari_pluto.plugin.compat.guards import guard
from napari_pluto.plugin.dock.closing import ClosingWatch
from napari_pluto.plugin.dock.device_chooser import DeviceChooser
from napari_pluto.plugin.dock.slide_section import SlideSection
from napari_pluto.plugin.io.reader import SLIDE_KEY, read_slides
from napari_pluto.plugin.tabs.cases.section import CasesSection
from napari_pluto.plugin.tabs.classify.section import ClassifySection
from napari_pluto.plugin.tabs.correct.annotations import AnnotationsSection
from napari_pluto.plugin.tabs.correct.dataset import DatasetSection
from napari_pluto.plugin.tabs.correct.section import CorrectSection
from napari_pluto.plugin.tabs.explore.section import ExploreSection
from napari_pluto.plugin.tabs.map.section import MapSection
from napari_pluto.plugin.tabs.score.section import ScoreSection
from napari_pluto.plugin.tabs.segment.results import ResultsSection
from napari_pluto.plugin.tabs.segment.section import SegmentSection
from napari_pluto.plugin.tabs.tissue.artefacts import ArtefactSection
from napari_pluto.plugin.tabs.tissue.section import TissueSection
from napari_pluto.plugin.tabs.train.section import TrainingSection
from napari_pluto.plugin.widgets import Note, PlainLabel, column_layout, one_shot, row
from napari_pluto.plugin.widgets.tab import Tab
from napari_pluto.project.project import Out
from pluto_training.jobs.kind import BACKBONE

_SPACING = 4
_WITH_TISSUE = ("Segment", "Map", "Classify", "Explore")
"""These tabs start jobs on the whole slide's tissue."""
_CLASSIFY_PAGES = {"Classify": "Use a head", "Explore": "Explore and teach"}
"""Both work on tiles, so they share a tab."""


class Panel(Tab):
    def __init__(
        self, napari_viewer: napari.Viewer, out: Out = None, device: str = "auto", resumes: bool = True
    ) -> None:
        """`out` is the project. With none, the last one comes back if `resumes` is set and no slide is open.

        While no project is open, each slide opens in the one in which it was last worked on.
        """
        super().__init__()
        wording.set_interface("viewer")
        self._is_shut = False
        # The Plugins menu passes a proxy, whose layers are never identical to the layers themselves.
        viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        guard(viewer, read_slides)
        self.controller = controller = Controller(viewer, out, device, self)
        self.cases = CasesSection(controller)
        self.slides, self.tissue = SlideSection(controller, self.cases), TissueSection(controller)
        self.artefacts = ArtefactSection(controller)
        self.navigation = self.own(Navigation(controller))
        self.segmenting, self.scoring = SegmentSection(controller), ScoreSection(controller)
        self.results = ResultsSection(controller, self.scoring.types.types)
        self.correcting = CorrectSection(controller, lambda *given: self.scoring.types.types(*given))
        self.dataset, self.annotations = DatasetSection(controller), AnnotationsSection(controller)
        self.map_dataset = DatasetSection(controller, "regions")
        self.mapping = MapSection(controller, self.map_dataset)
        self.training = TrainingSection(device, self._heads_in_use)
        self.classifying, self.exploring = ClassifySection(controller), ExploreSection(controller)
        controller.savers += [self.tissue.flush, self.artefacts.flush]
        # A QTabWidget would be as tall as its tallest page, whichever is shown.
        self.tabs, self.classify_pages = QTabBar(), QTabBar()
        self._pages: dict[str, tuple[QWidget, ...]] = {
            "Cases": (self.cases,),
            "Segment": (self.segmenting, self.results),
            "Map": (self.mapping,),
            "Score": (self.scoring,),
            "Classify": (self.classifying,),
            "Correct": (self.correcting, self.dataset, self.annotations),
            "Train": (self.training,),
            "Explore": (self.exploring,),
        }
        self.busy_label, self.message, self.scroller = Note(), Note(), QScrollArea()
        self.device = DeviceChooser(controller)
        self._lay_out()
        # The message has its size only once the layout has caught up.
        self._reveal_timer = one_shot(self, 20, lambda: self.scroller.ensureWidgetVisible(self.message, 0, 0))
        self.said.connect(self._show_message)
        self.annotations.busy_changed.connect(self.correcting.set_importing)
        self.cases.training_wanted.connect(self._train_on)
        self.cases.wanted.connect(lambda: self.show_tab("Cases"))
        self.listen(controller.viewer.layers.events.inserted, self._leave_empty_list)
        self.dataset.exported.connect(self._train_on)
        self.map_dataset.exported.connect(self._train_on)
        self.segmenting.map_wanted.connect(self._map_tissue)
        self.training.head_chosen.connect(self._use_head)
        self.exploring.head_saved.connect(self.classifying.heads.choose)
        for bar in (self.tabs, self.classify_pages):
            bar.currentChanged.connect(lambda: self.say(""))
            bar.currentChanged.connect(lambda: self.scoring.regions.take())
            bar.currentChanged.connect(self._show_page)
        self.listen(controller.device_changed, self.training.new.use_device)
        self.listen(controller.busy_changed, self._say_why_waiting)
        self.listen(controller.switched, self._say_why_waiting)
        has_slide = any(SLIDE_KEY in layer.metadata for layer in viewer.layers)
        self.show_tab("Cases" if resumes and out is None and not has_slide else "Segment")
        self._show_page()
        self.cases.start(out, resumes and not has_slide)
        ClosingWatch(viewer, self.close, self)
        warm_up(self)

    @property
    def page(self) -> str:
        name = self.tabs.tabText(self.tabs.currentIndex())
        return list(_CLASSIFY_PAGES)[self.classify_pages.currentIndex()] if name == "Classify" else name

    def show_tab(self, page: str) -> None:
        if page in _CLASSIFY_PAGES:
            self.classify_pages.setCurrentIndex(list(_CLASSIFY_PAGES).index(page))
        self.tabs.setCurrentIndex(list(self._pages).index(_tab_of(page)))

    def event(self, event: QEvent) -> bool:
        # When its dock is closed, napari does not close a widget: it takes away its parent.
        is_undocked = event.type() == QEvent.Type.ParentChange and self.parent() is None
        if (is_undocked or event.type() == QEvent.Type.Close) and not self._is_shut:
            self._is_shut = True
            self.shut_down()
            self.controller.close()
        return super().event(event)

    def _lay_out(self) -> None:
        for bar, names in (
            (self.tabs, dict.fromkeys(map(_tab_of, self._pages))),
            (self.classify_pages, _CLASSIFY_PAGES.values()),
        ):
            bar.setStyleSheet("QTabBar::tab { padding: 4px 1px; }")
            bar.setUsesScrollButtons(False)
            for name in names:
                bar.addTab(name)
        sections = [section for page in self._pages.values() for section in page]
        top = self.slides, self.tabs, self.classify_pages, self.busy_label
        content = column_layout(QWidget(), *top, self.tissue, self.artefacts, *sections, self.message)
        content.layout().setStretchFactor(self.cases, 1)
        content.layout().addStretch()
        self.scroller.setWidget(content)
        self.scroller.setWidgetResizable(True)
        self.scroller.setFrameShape(QFrame.Shape.NoFrame)
        self.scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(_SPACING, _SPACING, _SPACING, 0)
        layout.addWidget(self.scroller, stretch=1)
        layout.addWidget(row(notice := PlainLabel(RESEARCH_ONLY), self.device, stretch=notice))
        self.setMinimumWidth(355)

    def _show_page(self) -> None:
        for page, sections in self._pages.items():
            for section in sections:
                section.setVisible(page == self.page)
        self.classify_pages.setVisible(self.page in _CLASSIFY_PAGES)
        self.tissue.setVisible(self.page in _WITH_TISSUE)
        self.scoring.lend_colours(self.page == "Cases")
        self.artefacts.set_offered(self.page in ("Segment", "Score"))
        self._say_why_waiting()

    def _leave_empty_list(self) -> None:
        """A slide that is opened outside any project has nothing to do with the cases."""
        if self.page == "Cases" and self.cases.study.project is None:
            self.show_tab("Segment")

    def _map_tissue(self, scope: str) -> None:
        self.show_tab("Map")
        self.mapping.scope.setCurrentText(scope)
        self.mapping.start()

    def _train_on(self, data: Path, kind: str) -> None:
        self.training.use_data(data, kind)
        self.show_tab("Train")

    def _heads_in_use(self) -> list[Path]:
        """The heads that training starts from. A shipped classifier is left out, as it may only be listed first."""
        classifier = self.classifying.heads.head
        own = classifier if classifier and SHIPPED_DIR not in classifier.parents else None
        others = self.mapping.heads.head, self.scoring.types.heads.head, own
        return [*self.segmenting.heads_in_use(), *filter(None, others)]

    def _use_head(self, head: Path, kind: str) -> None:
        choosers: dict[str, Callable[[Path], None]] = {
            "Segment": self.segmenting.use_head,
            "Map": self.mapping.heads.choose,
            "Score": self.scoring.types.heads.choose,
            "Classify": self.classifying.heads.choose,
            "Explore": self.exploring.embedding.use_backbone,
        }
        self.show_tab(tab := "Explore" if kind == BACKBONE else HEAD_KINDS[kind].tab)
        choosers[tab](head)

    def _say_why_waiting(self) -> None:
        controller, shown, text = self.controller, self.page, ""
        if controller.current_image is not None and controller.current is None and shown != "Train":
            text = controller.blocker
        elif job := controller.job:
            owners = [name for name, (first, *_) in self._pages.items() if first.isAncestorOf(job.bar)]
            text = f"The model is busy in the {_tab_of(owners[0])} tab." if owners and owners[0] != shown else ""
        self.busy_label.setText(text)

    def _show_message(self, text: str) -> None:
        self.message.setText(text)
        if text:
            self._reveal_timer.start()


def _tab_of(page: str) -> str:
    return "Classify" if page in _CLASSIFY_PAGES else page
