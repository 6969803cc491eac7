"""The docked panel, whose sections read in the order of the work."""

from itertools import chain
from pathlib import Path

import napari
from qtpy.QtCore import QEvent, Qt
from qtpy.QtWidgets import QFrame, QScrollArea, QTabBar, QVBoxLayout, QWidget

from napari_pluto import locations
from napari_pluto.html_page import RESEARCH_ONLY
from napari_pluto.models.cards import SHIPPED_DIR
from napari_pluto.plugin.annotations_section import AnnotationsSection
from napari_pluto.plugin.classify_section import ClassifySection
from napari_pluto.plugin.correct_section import CorrectSection
from napari_pluto.plugin.dataset_section import DatasetSection
from napari_pluto.plugin.explore_section import ExploreSection
from napari_pluto.plugin.guards import guard
from napari_pluto.plugin.navigation import Navigation
from napari_pluto.plugin.reader import read_slides
from napari_pluto.plugin.results_section import ResultsSection
from napari_pluto.plugin.score_section import ScoreSection
from napari_pluto.plugin.segment_section import SegmentSection
from napari_pluto.plugin.slide_section import SlideSection
from napari_pluto.plugin.tissue_section import TissueSection
from napari_pluto.plugin.training_section import TrainingSection
from napari_pluto.plugin.warm_up import warm_up
from napari_pluto.plugin.widgets import one_shot, plain_label
from pluto_training.job_kind import BACKBONE

_SPACING = 4
_FORMER_NAMES = {"Nuclei": "Segment"}
_WITH_TISSUE = ("Segment", "Classify", "Explore")
"""These tabs start jobs on the whole slide's tissue."""


class Panel(QWidget):
    def __init__(self, napari_viewer: napari.Viewer, root: Path | None = None, device: str = "auto") -> None:
        super().__init__()
        self._is_shut = False
        # The Plugins menu passes a proxy, whose layers are never identical to the layers themselves.
        viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        guard(viewer, read_slides)
        self.slides = SlideSection(viewer, root or locations.results_dir())
        self.navigation = Navigation(self.slides)
        self.tissue = TissueSection(self.slides)
        self.segmenting = SegmentSection(self.slides, device, self.tissue.flush)
        self.scoring = ScoreSection(self.slides, self.segmenting, device, self.tissue.flush)
        self.results = ResultsSection(self.slides, self.scoring.types.types)
        self.correcting = CorrectSection(self.slides)
        self.dataset, self.annotations = DatasetSection(self.slides), AnnotationsSection(self.slides)
        self.training = TrainingSection(device, self._heads_in_use)
        process = self.segmenting.process
        self.classifying = ClassifySection(self.slides, process, device, self.tissue.flush)
        self.exploring = ExploreSection(self.slides, process, device, self.tissue.flush)
        # A QTabWidget would be as tall as its tallest page, whichever is shown.
        self.tabs = QTabBar()
        self._pages: dict[str, tuple[QWidget, ...]] = {
            "Segment": (self.segmenting, self.results),
            "Score": (self.scoring,),
            "Correct": (self.correcting, self.dataset, self.annotations),
            "Train": (self.training,),
            "Classify": (self.classifying,),
            "Explore": (self.exploring,),
        }
        self.busy_label, self.message, self.scroller = plain_label(), plain_label(), QScrollArea()
        self._lay_out()
        # The message has its size only once the layout has caught up.
        self._reveal_timer = one_shot(self, 20, lambda: self.scroller.ensureWidgetVisible(self.message, 0, 0))
        sections: list[QWidget] = [self.slides, self.tissue, *chain(*self._pages.values())]
        for section in sections:
            section.said.connect(self._say)
        self.annotations.busy_changed.connect(self.correcting.set_importing)
        self.dataset.exported.connect(self._train_on)
        self.training.head_chosen.connect(self._use_head)
        self.exploring.head_saved.connect(self.classifying.heads.choose)
        self.tabs.currentChanged.connect(lambda: self._say(""))
        self.tabs.currentChanged.connect(self._turn_page)
        # A section knows that the job is its own only once it has submitted it.
        process.busy_changed.connect(one_shot(self, 0, self._say_who_is_busy).start)
        self._turn_page()
        warm_up(self)

    def show_tab(self, name: str) -> None:
        self.tabs.setCurrentIndex(list(self._pages).index(_FORMER_NAMES.get(name, name)))

    def event(self, event: QEvent) -> bool:
        # When its dock is closed, napari does not close a widget: it takes away its parent.
        is_undocked = event.type() == QEvent.Type.ParentChange and self.parent() is None
        if (is_undocked or event.type() == QEvent.Type.Close) and not self._is_shut:
            self._is_shut = True
            self.segmenting.process.stop()
            sections = [each for each in chain(*self._pages.values()) if each is not self.segmenting]
            for part in (*reversed(sections), self.navigation, self.tissue, self.slides):
                part.shut_down()
        return super().event(event)

    def _lay_out(self) -> None:
        content = QWidget()
        column = QVBoxLayout(content)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(_SPACING)
        self.tabs.setStyleSheet("QTabBar::tab { padding: 4px 2px; }")
        self.tabs.setUsesScrollButtons(False)
        for section in (self.segmenting, self.results):
            section.layout().setSpacing(_SPACING)
        for widget in (self.slides, self.tabs, self.busy_label, self.tissue):
            column.addWidget(widget)
        for name, sections in self._pages.items():
            self.tabs.addTab(name)
            for section in sections:
                column.addWidget(section)
        column.addWidget(self.message)
        column.addStretch()
        self.scroller.setWidget(content)
        self.scroller.setWidgetResizable(True)
        self.scroller.setFrameShape(QFrame.Shape.NoFrame)
        self.scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(_SPACING, _SPACING, _SPACING, 0)
        layout.addWidget(self.scroller, stretch=1)
        layout.addWidget(plain_label(RESEARCH_ONLY))
        self.setMinimumWidth(325)

    def _turn_page(self) -> None:
        for index, sections in enumerate(self._pages.values()):
            for section in sections:
                section.setVisible(index == self.tabs.currentIndex())
        self.tissue.setVisible(self.tabs.tabText(self.tabs.currentIndex()) in _WITH_TISSUE)
        self._say_who_is_busy()

    def _train_on(self, data: Path, kind: str) -> None:
        self.training.use_data(data, kind)
        self.show_tab("Train")

    def _heads_in_use(self) -> list[Path]:
        """A shipped classifier may merely be first in its list, and is for one tissue alone."""
        classifier = self.classifying.heads.head
        own = [classifier.path] if classifier and SHIPPED_DIR not in classifier.path.parents else []
        return [*self.segmenting.heads_in_use(), self.scoring.types.head_in_use, *own]

    def _use_head(self, head: Path, kind: str) -> None:
        if kind == BACKBONE:
            self.exploring.embedding.use_backbone(head)
            self.show_tab("Explore")
        elif kind in ("tiles", "mil"):
            self.classifying.heads.choose(head)
            self.show_tab("Classify")
        elif kind == "cell-types":
            self.scoring.types.use_head(head)
            self.show_tab("Score")
        else:
            self.segmenting.use_head(head)
            self.show_tab("Segment")

    def _say_who_is_busy(self) -> None:
        running = (name for name, (first, *_) in self._pages.items() if getattr(first, "is_running", False))
        owner = next(running, "Explore")
        self.busy_label.setText(f"The model is busy in the {owner} tab.")
        is_elsewhere = owner != self.tabs.tabText(self.tabs.currentIndex())
        self.busy_label.setVisible(self.segmenting.process.is_busy and is_elsewhere)

    def _say(self, text: str) -> None:
        self.message.setText(text)
        self.message.setVisible(bool(text))
        if text:
            self._reveal_timer.start()
