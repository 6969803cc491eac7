"""A slide's objects of one kind, nuclei or glands: their store, and the layer that shows them."""

from dataclasses import dataclass
from typing import Any

import napari
from napari.layers import Image
from qtpy.QtCore import QObject, Signal

from napari_pluto.plugin.outline_layer import Labels, outline_layer
from napari_pluto.plugin.overlay import Overlay, touching
from napari_pluto.plugin.reader import SLIDE_KEY
from napari_pluto.plugin.store_watcher import StoreWatcher
from napari_pluto.plugin.widgets import one_shot
from napari_pluto.results.store import Store
from napari_pluto.results.summaries import Summary, Tile
from napari_pluto.slide.slide import Slide

_REDRAW_MS = 250
_BREATH_MS = 40
"""Between rasterising and showing, so that their times and a frame's do not add up to one stall."""


@dataclass(frozen=True)
class Kind:
    name: str
    singular: str
    is_large: bool
    """Large objects are few, and are outlines at every zoom."""

    def counted(self, count: int) -> str:
        return f"{count:,} {self.singular if count == 1 else self.name}"


KINDS = (Kind("nuclei", "nucleus", is_large=False), Kind("glands", "gland", is_large=True))


class Results(QObject):
    changed = Signal()
    failed = Signal(str)

    def __init__(self, kind: Kind, viewer: napari.Viewer, image: Image, parent: QObject) -> None:
        super().__init__(parent)
        self.kind, self._viewer, self._image = kind, viewer, image
        self.store: Store | None = None
        self.overlay: Overlay | None = None
        self.outlines: Labels | None = None
        self._is_stale = self._showed_density = False
        self._watcher = StoreWatcher(self)
        self._watcher.found.connect(self._put)
        self._watcher.failed.connect(self.failed)
        self._redraw_timer = one_shot(self, _REDRAW_MS, self._redraw)

    @property
    def slide(self) -> Slide:
        return self._image.metadata[SLIDE_KEY]

    @property
    def count(self) -> int:
        return self.overlay.count if self.overlay else 0

    @property
    def exists(self) -> bool:
        return self.store is not None

    @property
    def is_loading(self) -> bool:
        return self._watcher.is_loading or self._is_stale

    @property
    def has_layer(self) -> bool:
        return self.outlines is not None and self.outlines in self._viewer.layers

    @property
    def shows_outlines(self) -> bool:
        return self.outlines is not None and self.has_layer and self.outlines.visible

    @property
    def shows_density(self) -> bool:
        return self.outlines is not None and self.shows_outlines and self.outlines.shows_density

    def ensure_outlines(self) -> None:
        """Add the overlay's layer, if it is not there. That takes a while, so it is done before any job."""
        if self.has_layer:
            return
        name = f"{self.kind.name.capitalize()} ({self.slide.path.stem})"
        self.outlines = outline_layer(self._ensure_overlay(), name, self._image.visible)
        self.outlines.events.visible.connect(self._announce)
        self.outlines.events.set_data.connect(self._announce_density)
        self._viewer.add_layer(self.outlines)

    def show_outlines(self, shown: bool) -> None:
        if self.outlines is not None and self.outlines.visible != shown:
            self.outlines.visible = shown

    def show_store(self, store: Store) -> None:
        if self.store is None or self.store.folder != store.folder:
            self._ensure_overlay().show(store)
            self._watcher.watch(store)
            self.store, self._is_stale = store, True
        store.mark_as_latest()
        self._watcher.survey()

    def show_tiles(self, tiles: list[Tile]) -> None:
        """Show at once tiles that were just written. Any others are noticed within seconds."""
        self._watcher.look_at(tiles)

    def put_away(self) -> None:
        self._watcher.watch(None)
        self._redraw_timer.stop()
        if self.has_layer:
            self._viewer.layers.remove(self.outlines)
        self.store, self.overlay, self.outlines, self._is_stale = None, None, None, False

    def _ensure_overlay(self) -> Overlay:
        slide = self.slide
        self.overlay = self.overlay or Overlay(slide.width, slide.height, slide.require_mpp(), self.failed.emit)
        return self.overlay

    def _announce(self, event: Any) -> None:
        self.changed.emit()

    def _announce_density(self, event: Any) -> None:
        if self._showed_density != self.shows_density:
            self._showed_density = self.shows_density
            self.changed.emit()

    def _put(self, summaries: dict[Tile, Summary | None]) -> None:
        assert self.overlay is not None
        changed = self.overlay.put(summaries)
        if self.outlines is not None:
            self._is_stale |= bool(touching(changed, self.outlines.drawn_box()).any())
        if self._is_stale and not self._redraw_timer.isActive():
            if self.outlines is not None and self.shows_outlines:
                self.outlines.draw_ahead()
            self._redraw_timer.start(_BREATH_MS)
        self.changed.emit()

    def _redraw(self) -> None:
        if self._is_stale and self.outlines is not None:
            self._is_stale = False
            self.outlines.refresh(extent=False, thumbnail=False)
            self._redraw_timer.start(_REDRAW_MS)
            self.changed.emit()
