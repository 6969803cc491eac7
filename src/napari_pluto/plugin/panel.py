"""The docked panel, whose sections read in the order of the work."""

from pathlib import Path

import napari
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_pluto import locations
from napari_pluto.plugin.results_section import ResultsSection
from napari_pluto.plugin.segment_section import SegmentSection
from napari_pluto.plugin.slide_section import SlideSection
from napari_pluto.plugin.widgets import plain_label


class Panel(QWidget):
    def __init__(self, napari_viewer: napari.Viewer, root: Path | None = None, device: str = "auto") -> None:
        super().__init__()
        self._is_shut = False
        # The Plugins menu passes a proxy, whose layers are never identical to the layers themselves.
        viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.slides = SlideSection(viewer, root or locations.results_dir())
        self.segmenting = SegmentSection(self.slides, device)
        self.results = ResultsSection(self.slides)
        self.message = plain_label()
        layout = QVBoxLayout(self)
        for section in (self.slides, self.segmenting, self.results):
            layout.addWidget(section)
            section.said.connect(self.message.setText)
        layout.addWidget(self.message)
        layout.addStretch()
        layout.addWidget(plain_label("For research, not diagnosis."))
        self.setMinimumWidth(260)

    def event(self, event: QEvent) -> bool:
        # When its dock is closed, napari does not close a widget: it takes away its parent.
        is_undocked = event.type() == QEvent.Type.ParentChange and self.parent() is None
        if (is_undocked or event.type() == QEvent.Type.Close) and not self._is_shut:
            self._is_shut = True
            self.segmenting.process.stop()
            self.results.shut_down()
            self.slides.shut_down()
        return super().event(event)
