"""Making an edit of the shown slide's regions, in a thread if it may be slow, and showing it."""

from collections.abc import Callable

import shapely
from qtpy.QtCore import QObject, Signal

from napari_pluto.analysis.outline.regions import Regions
from napari_pluto.analysis.score.areas import is_left_out
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.widgets import ProgressBar
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.storage.corrections.corrections import NamedRegion

_MOST_CORNERS_AT_ONCE = 20_000
"""If the regions have more, as those from a map may, every edit is made in a thread."""


class RegionEditor(Part, QObject):
    picked = Signal(object)
    """This region was clicked, made or changed, and should be the chosen one."""

    def __init__(
        self, controller: Controller, chosen: Callable[[], NamedRegion | None], bar: ProgressBar, parent: QObject
    ) -> None:
        super().__init__(parent)
        self._controller, self._chosen = controller, chosen
        self._edited: Document | None = None
        self._ids_before: set[int] = set()
        self._waiting: list[tuple[Callable[[Regions], object], str]] = []
        self.work = Background(self, bar)
        self.work.finished.connect(self._show)
        self.work.cancelled.connect(lambda: self._waiting.clear())
        self.work.ended.connect(self._edit_next)
        self.listen(controller.closing, self._leave)

    @property
    def regions(self) -> list[NamedRegion]:
        document = self._controller.current
        return document.nuclei.snapshot.regions if document and document.nuclei.snapshot else []

    @property
    def chosen(self) -> NamedRegion | None:
        """The region that is chosen in the table, or else the only one."""
        return self._chosen() or (self.regions[0] if len(self.regions) == 1 else None)

    def touching(self, shape: shapely.Geometry, prefers_chosen: bool = True) -> NamedRegion | None:
        """The chosen region if the shape touches it, or else the smallest that it touches."""
        if prefers_chosen and (chosen := self.chosen) and chosen.geometry.intersects(shape):
            return chosen
        touched = [each for each in self.regions if each.geometry.intersects(shape)]
        return min(touched, key=lambda each: each.geometry.area, default=None)

    def edit(self, edit: Callable[[Regions], object], title: str = "") -> bool:
        """False if the edit is refused. With a `title` it runs in a thread. Any text that it returns is shown."""
        if self.work.is_running and self._edited is not self._controller.current:
            self.say("Wait for the edit of the other slide's regions, or cancel it.")
        elif self.work.is_running:
            self._waiting.append((edit, title))
            return True
        elif (document := self._controller.current) and document.nuclei.snapshot:
            self._edited, self._ids_before = document, {each.id for each in self.regions}
            corners = shapely.get_num_coordinates([each.geometry for each in self.regions]).sum()
            if title or corners > _MOST_CORNERS_AT_ONCE:
                self.work.start(lambda progress: edit(Regions(document.store, progress)), title or "Editing the region")
                return True
            with self.reporting_errors():
                self._show(edit(Regions(document.store)))
                return True
        return False

    def _edit_next(self) -> None:
        if self._edited is not self._controller.current:
            self._waiting.clear()
        while self._waiting and not self.work.is_running:
            self.edit(*self._waiting.pop(0))

    def _show(self, outcome: object) -> None:
        assert self._edited is not None
        with self.reporting_errors():
            self._edited.show_corrections()
            self.say(outcome if isinstance(outcome, str) else "")
        new = [each for each in self.regions if each.id not in self._ids_before]
        if len(self.regions) > len(self._ids_before):  # After a hole is cut, the scores in view stay the region's.
            new = [each for each in new if not is_left_out(each)]
        if new and self._edited is self._controller.current:
            self.picked.emit(new[-1])

    def _leave(self, document: Document) -> None:
        if document is self._edited:
            self.work.drop()
            self._waiting.clear()
            self._edited = None
