"""One open slide: its layers, and the results that its overlay shows."""

from pathlib import Path
from typing import Any

import napari
import numpy as np
import shapely
from napari.layers import Image, Layer, Shapes
from qtpy.QtCore import QObject, Signal

from napari_pluto.geometry import Box
from napari_pluto.plugin.outline_layer import Labels, outline_layer
from napari_pluto.plugin.overlay import Overlay, forget_tiles, touching
from napari_pluto.plugin.reader import SLIDE_KEY, placement
from napari_pluto.plugin.shapes import shapes_region
from napari_pluto.plugin.store_watcher import StoreWatcher
from napari_pluto.plugin.widgets import one_shot
from napari_pluto.results.store import Store, stores_of
from napari_pluto.results.summaries import Summary
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.tiling import TileIndex

_REDRAW_MS = 250
_BREATH_MS = 40
"""Between rasterising and showing, so that their times and a frame's do not add up to one stall."""
_OWNER_KEY = "napari_pluto.drawn_on"


class Document(QObject):
    changed = Signal()
    failed = Signal(str)

    def __init__(self, viewer: napari.Viewer, image: Image, root: Path, parent: QObject) -> None:
        super().__init__(parent)
        self.viewer, self.image, self.root = viewer, image, root
        self.store: Store | None = None
        self.overlay: Overlay | None = None
        self.outlines: Labels | None = None
        self.regions: Shapes | None = None
        self._attached: list[Layer] = []
        self._put_away: list[Layer] | None = None
        """While another slide is shown: the layers that were visible."""
        self._is_stale = self._showed_density = False
        self._watcher = StoreWatcher(self)
        self._watcher.found.connect(self._put)
        self._watcher.failed.connect(self.failed)
        self._redraw_timer = one_shot(self, _REDRAW_MS, self._redraw)

    @property
    def slide(self) -> Slide:
        return self.image.metadata[SLIDE_KEY]

    @property
    def count(self) -> int:
        return self.overlay.count if self.overlay else 0

    @property
    def is_loading(self) -> bool:
        return self._watcher.is_loading or self._is_stale

    @property
    def layers(self) -> list[Layer]:
        mine = (self.image, self.outlines, self.regions, *self._attached)
        return [layer for layer in mine if layer is not None and layer in self.viewer.layers]

    def attach(self, layer: Layer) -> None:
        """Have a layer hidden, rescaled and closed with this slide. The caller adds it to the viewer."""
        if layer not in self._attached:
            self._attached.append(layer)
        if self._put_away is not None and layer.visible:
            self._put_away.append(layer)
            layer.visible = False

    def set_shown(self, shown: bool) -> None:
        """Hide all of this slide's layers, or bring back those that were visible then."""
        if shown:
            layers, self._put_away = self._put_away or [], None
        else:
            layers = [layer for layer in self.layers if layer.visible]
            self._put_away = [*(self._put_away or []), *layers]
            if self.overlay:
                self.overlay.drop_drawings()
        for layer in layers:
            layer.visible = shown

    def restore(self, keep_mpp: bool) -> None:
        """Show the latest results, and take up the resolution that they were made at."""
        stores = stores_of(self.root, self.slide.fingerprint)
        mpp = stores[0].manifest.mpp if stores and not keep_mpp else self.slide.mpp
        if mpp:
            if mpp != self.slide.mpp:
                self._rescale(mpp)
            self._show_latest(stores)

    def set_mpp(self, mpp: float) -> None:
        """Rescale the layers without moving the view. Results that were made at another mpp are put away."""
        self._rescale(mpp)
        self._show_latest(stores_of(self.root, self.slide.fingerprint))

    def _rescale(self, mpp: float) -> None:
        slide = self.image.metadata[SLIDE_KEY] = self.slide.with_mpp(mpp)
        before = self.image.scale[-1]
        factor = mpp / before
        self.store, self.overlay = None, None
        self._watcher.watch(None)
        if self.outlines in self.layers:
            self.viewer.layers.remove(self.outlines)
        for layer in dict.fromkeys([*self.layers, *self._attached]):
            # Dividing first keeps a scale that was the old mpp exactly at the new one.
            layer.scale, layer.translate = layer.scale / before * mpp, layer.translate * factor
            layer.units = placement(slide)["units"]
        camera = self.viewer.scene.camera
        camera.center, camera.zoom = tuple(np.multiply(camera.center, factor)), camera.zoom / factor

    def _show_latest(self, stores: list[Store]) -> None:
        if store := next((each for each in stores if each.manifest.mpp == self.slide.mpp), None):
            self.show_store(store)
        self.ensure_outlines()  # The index is read meanwhile.
        self.changed.emit()

    def ensure_outlines(self) -> None:
        """Add the overlay's layer, if it is not there. That takes a while, so it is done before any job."""
        if self.outlines in self.layers:
            return
        self.outlines = outline_layer(self._ensure_overlay(), f"Nuclei ({self.slide.path.stem})", self.image.visible)
        self.outlines.events.visible.connect(self._announce)
        self.outlines.events.set_data.connect(self._announce_density)
        self.viewer.add_layer(self.outlines)

    def _ensure_overlay(self) -> Overlay:
        slide = self.slide
        self.overlay = self.overlay or Overlay(slide.width, slide.height, slide.require_mpp(), self.failed.emit)
        return self.overlay

    @property
    def shows_outlines(self) -> bool:
        return self.outlines is not None and self.outlines in self.layers and self.outlines.visible

    @property
    def shows_density(self) -> bool:
        return self.shows_outlines and self.outlines is not None and self.outlines.shows_density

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

    def show_tiles(self, tiles: list[TileIndex]) -> None:
        """Show at once tiles that were just written. Any others are noticed within seconds."""
        self._watcher.look_at(tiles)

    def start_drawing(self) -> None:
        if self.regions not in self.layers:
            self.regions = self.viewer.add_shapes(
                name=f"Regions ({self.slide.path.stem})",
                face_color="transparent",
                edge_color="yellow",
                metadata={_OWNER_KEY: self.slide.fingerprint},
                **placement(self.slide),
            )
        assert self.regions is not None
        self.regions.current_edge_width = 3 / self.viewer.scene.camera.zoom / self.regions.scale[-1]
        self.regions.visible = True
        self.viewer.layers.selection.active = self.regions
        self.regions.mode = "add_polygon_lasso"

    def drawn_region(self) -> shapely.Geometry:
        """What is drawn on every visible Shapes layer but another slide's, in level-0 pixels."""
        shapes = [layer for layer in self.viewer.layers if isinstance(layer, Shapes) and layer.visible]
        mine = self.slide.fingerprint
        return shapes_region([layer for layer in shapes if layer.metadata.get(_OWNER_KEY, mine) == mine], self.to_slide)

    def view(self) -> Box:
        """What the canvas shows, in level-0 pixels. It may reach past the slide."""
        camera = self.viewer.scene.camera
        half = np.divide(self.viewer.canvas.size, 2 * camera.zoom)
        corners = np.array(
            [self.to_slide(camera.center[-2:] + half * signs) for signs in ((1, 1), (1, -1), (-1, 1), (-1, -1))]
        )
        return Box(*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist())

    def fit_view(self) -> None:
        corners = self.image.extent.world[:, -2:]
        camera = self.viewer.scene.camera
        camera.center = (0, *corners.mean(axis=0))
        camera.zoom = 0.95 * (self.viewer.canvas.size / (np.ptp(corners, axis=0) + self.image.scale[-2:])).min()

    def to_slide(self, world: Any) -> tuple[float, float]:
        row, column = self.image.world_to_data(world)[-2:]
        return float(column) + 0.5, float(row) + 0.5

    def close(self) -> None:
        self._watcher.watch(None)
        self._redraw_timer.stop()
        forget_tiles()
        # The user's drawings stay: they are the user's to delete.
        for layer in self.layers:
            if layer is not self.image and layer is not self.regions:
                self.viewer.layers.remove(layer)
        self.deleteLater()

    def _announce(self, event: Any) -> None:
        self.changed.emit()

    def _announce_density(self, event: Any) -> None:
        if self._showed_density != self.shows_density:
            self._showed_density = self.shows_density
            self.changed.emit()

    def _put(self, summaries: dict[TileIndex, Summary | None]) -> None:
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
