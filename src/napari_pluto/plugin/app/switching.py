"""Showing one case at a time, so that a project of any size has the layers of one slide."""

import gc
from contextlib import suppress
from functools import cache
from pathlib import Path

from napari.layers import Image, Layer
from qtpy.QtCore import QObject

from napari_pluto.errors import PlutoError
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.io.reader import SLIDE_KEY
from napari_pluto.plugin.widgets import one_shot
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Part

_RETRY_MS = 300


@cache
def _spare_lasting_objects() -> None:
    """napari collects garbage whenever a layer goes. That is quick only if it skips the window and the modules."""
    gc.freeze()


class CaseSwitcher(Part, QObject):
    """A slide that is left while a job, an import or an export runs on it stays open, unseen, until that ends."""

    def __init__(self, controller: Controller, parent: QObject) -> None:
        """Work that is inside `parent` is for the whole project, and keeps no slide open."""
        super().__init__(parent)
        self._controller = controller
        self._left: dict[Image, list[Background]] = {}
        """The slides that are to be closed, each with the work that it waits for."""
        self._drawings: dict[Path, tuple[float, list[Layer]]] = {}
        """The user's own layers are not saved, so they are put away with their slide and its scale."""
        self._retry_timer = one_shot(self, _RETRY_MS, self._close_left)
        self.listen_later(self._bring_back_drawings, controller.switched)

    @property
    def shown(self) -> Path | None:
        image = self._controller.current_image
        return None if image is None else image.metadata[SLIDE_KEY].path

    def show(self, path: Path) -> None:
        if path != self.shown and self.leave():
            for image in [each for each in self._left if each.metadata[SLIDE_KEY].path == path]:
                del self._left[image]
            if not self._controller.viewer.layers:
                _spare_lasting_objects()
            entry = None
            with suppress(PlutoError):  # Opening it names the fault.
                entry = self._controller.project.slides.at_path(path)
            self._controller.open(path, entry.mpp if entry else None)  # It is quicker than rescaling the layers.

    def follow_move(self) -> None:
        """Show the slide from where its project has it now."""
        if document := self._controller.current:
            old, project = document.slide.path, document.store.project
            entry = next((each for each in project.slides.entries() if each.id == document.store.entry.id), None)
            if entry and not old.exists() and (new := entry.located(project.folder)) != old and self.leave(waits=False):
                if old in self._drawings:
                    self._drawings[new] = self._drawings.pop(old)
                self.show(new)

    def leave(self, waits: bool = True) -> bool:
        """Close every slide. False if some edit could not be saved, which the user has been told."""
        controller = self._controller
        controller.apply_typed_mpp()
        controller.flush()
        if not controller.save_edits():
            return False
        controller.opener.forget_unbuilt()
        others = {*controller.findChildren(Background), *self.parent().findChildren(Background)}
        running = [each for each in controller.parent().findChildren(Background) if each.shows_progress]
        for image in controller.images:
            if image not in self._left or not waits:
                self._left[image] = [each for each in running if waits and each not in others]
        self._put_away_drawings()
        if controller.job and not waits:
            controller.job.cancel()
        self._close_left(is_leaving=True)
        if controller.current_image is not None:
            controller.choose(None)
        return True

    def _close_left(self, is_leaving: bool = False) -> None:
        controller = self._controller
        busy = controller.job.document.image if controller.job and controller.job.document else None
        for image, work in list(self._left.items()):
            if image not in controller.images or (image is controller.current_image and not is_leaving):
                del self._left[image]
            elif image is not busy and not any(each.is_running for each in work):
                del self._left[image]
                controller.close_slide(image)
        if self._left:
            self._retry_timer.start()

    def _put_away_drawings(self) -> None:
        controller, layers = self._controller, self._controller.viewer.layers
        if (image := controller.current_image) is None:
            return
        ours = [layer for each in controller.documents for layer in each.layers]
        theirs = [layer for layer in layers if layer not in ours and SLIDE_KEY not in layer.metadata]
        for layer in theirs:
            layers.remove(layer)
        if theirs:
            self._drawings[image.metadata[SLIDE_KEY].path] = image.scale[-1], theirs

    def _bring_back_drawings(self) -> None:
        if (document := self._controller.current) and document.slide.path in self._drawings:
            scale, layers = self._drawings.pop(document.slide.path)
            factor = document.image.scale[-1] / scale
            for layer in layers:
                if factor != 1:
                    layer.scale, layer.translate = layer.scale * factor, layer.translate * factor
                self._controller.viewer.add_layer(layer)
