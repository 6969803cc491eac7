"""A slide's objects of one kind, nuclei or glands: their store, their corrections, and the layer that shows both."""

from typing import Any

import napari
import numpy as np
from napari.layers import Image
from qtpy.QtCore import QObject, Signal

from napari_pluto.colours import GREEN, Colour, free_colour
from napari_pluto.kinds import ObjectKind
from napari_pluto.plugin.app.store_watcher import StoreWatcher
from napari_pluto.plugin.io.reader import SLIDE_KEY
from napari_pluto.plugin.layers import palette
from napari_pluto.plugin.layers.colouring import Colouring
from napari_pluto.plugin.layers.outlines import Labels, outline_layer
from napari_pluto.plugin.layers.overlay import Overlay, touching
from napari_pluto.plugin.widgets import one_shot
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.corrections.corrected import CorrectedStore
from napari_pluto.storage.corrections.corrections import Corrections, CorrectionsSnapshot
from napari_pluto.storage.nuclei.cell_types import CellTypeLookup
from napari_pluto.storage.objects.store import ObjectStore
from napari_pluto.storage.objects.summaries import Summary, Tile

_REDRAW_MS = 250
_SHOW_DELAY_MS = 40
"""The pause between rasterising and showing, so that the two do not add up to one long stall."""
_TILES_AT_ONCE = 12


class ObjectResults(Part, QObject):
    changed = Signal()
    failed = Signal(str)

    def __init__(
        self, kind: ObjectKind, viewer: napari.Viewer, image: Image, slide_store: SlideStore, parent: QObject
    ) -> None:
        super().__init__(parent)
        self.kind, self._viewer, self._image, self._slide_store = kind, viewer, image, slide_store
        self.shown: CorrectedStore | None = None
        """The objects with their corrections. It is None while the slide's mpp is unknown."""
        self.snapshot: CorrectionsSnapshot | None = None
        self._colours: list[Colour] = []
        """The class colours that the layer's colormap holds."""
        self.overlay: Overlay | None = None
        self.outlines: Labels | None = None
        self.version = 0
        """A counter that grows whenever objects are added, removed or changed."""
        self._is_stale = self._showed_density = False
        self._watcher = StoreWatcher(self)
        self._watcher.found.connect(self._put)
        self.failed.connect(self.say)
        self._watcher.scanned.connect(self._on_revision)
        self._redraw_timer = one_shot(self, _REDRAW_MS, self._redraw)
        # New classes are found while napari is drawing, when its colormap must not be changed.
        self._class_timer = one_shot(self, 0, self._add_new_classes)
        self._class_count = 0

    @property
    def slide(self) -> Slide:
        return self._image.metadata[SLIDE_KEY]

    @property
    def store(self) -> ObjectStore | None:
        return self.shown.store if self.shown else None

    @property
    def corrections(self) -> Corrections | None:
        return self.shown.corrections if self.shown else None

    @property
    def count(self) -> int:
        return self.overlay.count if self.overlay else 0

    @property
    def exists(self) -> bool:
        """Whether a model has been run, or the user has drawn any."""
        return self.shown is not None and (self.store is not None or bool(self.count or self.shown.tiles()))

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

    def colours(self) -> dict[str, Colour]:
        """The colours of the user's classes, and then of the model's classes that have been drawn so far."""
        if self.snapshot is None or self.overlay is None:
            return {}
        colours = {each.name: each.colour for each in self.snapshot.classes.all}
        renamed = self.snapshot.classes.renamed()
        for name in sorted(self.overlay.model_classes - colours.keys() - renamed.keys()):
            colours[name] = free_colour(name, colours.values())
        return colours | self.type_colours

    @property
    def type_colours(self) -> dict[str, Colour]:
        """Those of the cell types, while they are shown."""
        return self.overlay.types.colours if self.overlay and self.overlay.types else {}

    def show_types(self, types: CellTypeLookup | None) -> None:
        """Draw each nucleus with its type as its class, unless the user has given it one."""
        if self.overlay and self.overlay.types is not types:
            self.overlay.show_types(types)
            if self.outlines is not None:
                self.outlines.refresh(extent=False, thumbnail=False)
            self._add_new_classes()

    def ensure_outlines(self) -> None:
        """Add the overlay's layer, if it is not there. That takes a while, so it is done before any job."""
        if self.has_layer:
            return
        name = f"{self.kind.name.capitalize()} ({self.slide.path.stem})"
        self.outlines = outline_layer(self._ensure_overlay(), name, self._image.visible)
        self.outlines.events.visible.connect(self._emit_changed)
        self.outlines.events.set_data.connect(self._follow_drawing)
        self._colours = []
        if colouring := self._ensure_overlay().colouring:
            self.outlines.colormap = palette.coded_colormap(colouring.colours)
        self._viewer.add_layer(self.outlines)
        self._class_timer.start()

    def show_outlines(self, shown: bool) -> None:
        if self.outlines is not None and self.outlines.visible != shown:
            self.outlines.visible = shown

    def colour(self, colouring: Colouring | None) -> None:
        """Draw each object in a colour of its own; or, with None, in that of its class again."""
        if self.overlay is None or (before := self.overlay.colouring) is colouring:
            return
        self.overlay.colour(colouring)
        if self.outlines is None or (colouring and colouring.looks_like(before)):
            return
        # A new colormap makes napari draw the layer again.
        if colouring is None:
            self.outlines.colormap = palette.colormap(self._colours)
            self._colour_classes()
        elif before is None or not np.array_equal(before.colours, colouring.colours):
            self.outlines.colormap = palette.coded_colormap(colouring.colours)
        else:
            self.outlines.refresh_changes()

    def show_store(self, store: ObjectStore | None) -> None:
        """Show a store with the corrections applied. With no store, the corrections are shown alone."""
        if self.shown is None or (self.store and self.store.folder) != (store and store.folder):
            self.colour(None)
            self.shown = CorrectedStore(store, self._slide_store.corrections(self.kind.name))
            self.snapshot = self.shown.corrections.snapshot()
            self._ensure_overlay().show(self.shown)
            self._watcher.watch(self.shown)
            self._is_stale = self.outlines is not None
        if store:
            store.mark_as_latest()
        self._watcher.scan()

    def show_corrections(self) -> None:
        """An edit of a few tiles is drawn before this returns. The caller announces the change."""
        if self.shown is None:
            return
        tiles = self.shown.refresh()
        self.snapshot = self.shown.corrections.snapshot()
        if len(tiles) > _TILES_AT_ONCE:
            self._watcher.read_later(tiles)
        elif tiles:
            self._redraw_timer.start(_REDRAW_MS)  # While it runs, nothing is drawn ahead.
            self._watcher.read_now(tiles)
            if self._is_stale and self.outlines is not None:
                self._is_stale = False
                self.outlines.refresh_changes()
        self._colour_classes()

    def show_tiles(self, tiles: list[Tile]) -> None:
        """Show at once tiles that were just written. Any others are noticed within seconds."""
        self._watcher.read_later(tiles)

    def close(self) -> None:
        self._watcher.watch(None)
        self._redraw_timer.stop()
        self._class_timer.stop()
        if self.has_layer:
            self._viewer.layers.remove(self.outlines)
        self.shown = self.snapshot = self.overlay = self.outlines = None
        self._is_stale = False

    def _ensure_overlay(self) -> Overlay:
        size = self.slide.width, self.slide.height, self.slide.require_mpp()
        self.overlay = self.overlay or Overlay(*size, self.failed.emit, self.kind.is_large)
        return self.overlay

    def _emit_changed(self, event: Any) -> None:
        self.changed.emit()

    def _on_revision(self, revision: int) -> None:
        """Show an edit that another window or a script has made."""
        if self.snapshot and revision != self.snapshot.revision:
            with self.reporting_errors():
                self.show_corrections()
                self.changed.emit()

    def _add_new_classes(self) -> None:
        self._colour_classes()
        self.changed.emit()

    def _colour_classes(self) -> None:
        if self.overlay is not None and self.outlines is not None and self.overlay.colouring is None:
            known = self.colours()
            colours = [known.get(name, GREEN) for name in self.overlay.class_names]
            self._class_count = len(colours)
            if colours != [*self._colours, *[GREEN] * len(colours)][: len(colours)]:
                self._colours, self.outlines.colormap = colours, palette.colormap(colours)

    def _follow_drawing(self, event: Any) -> None:
        if self.overlay and not self.overlay.colouring and len(self.overlay.class_names) != self._class_count:
            self._class_timer.start()
        if self._showed_density != self.shows_density:
            self._showed_density = self.shows_density
            self.changed.emit()

    def _put(self, summaries: dict[Tile, Summary | None]) -> None:
        assert self.overlay is not None
        changed = self.overlay.put(summaries)
        self.version += bool(summaries)
        if self.outlines is None and self.count:  # Objects of this kind have just been imported.
            self.ensure_outlines()
        elif self.outlines is not None:
            self._is_stale |= bool(touching(changed, self.outlines.drawn_box()).any())
        if self._is_stale and not self._redraw_timer.isActive():
            if self.outlines is not None and self.shows_outlines:
                self.outlines.draw_ahead()
            self._redraw_timer.start(_SHOW_DELAY_MS)
        self.changed.emit()

    def _redraw(self) -> None:
        if self._is_stale and self.outlines is not None:
            self._is_stale = False
            self.outlines.refresh(extent=False, thumbnail=False)
            self._redraw_timer.start(_REDRAW_MS)
            self.changed.emit()
