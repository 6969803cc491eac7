"""One slide's map on the canvas. A thread reads its tiles and counts its areas, and begins with what is in view."""

import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import shapely
from qtpy.QtCore import QObject, Signal

from napari_pluto.colours import Colour
from napari_pluto.errors import PlutoError
from napari_pluto.figures.maps import map_shading
from napari_pluto.log import explain
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.heatmap import OPACITY, HeatmapLayer
from napari_pluto.plugin.io.reader import DRAWING_KEY, placement
from napari_pluto.plugin.tabs.map.picture import COARSE, FINE, Labels, MapPicture, colormap, read_codes
from napari_pluto.plugin.widgets import one_shot
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress
from napari_pluto.storage.maps.store import SIDE, Tile
from napari_pluto.storage.maps.strokes import Strokes
from napari_pluto.storage.maps.tissue_map import TissueMap

_AREAS = 0
_Task = tuple[int, Tile]
"""The step at which to read a tile, or `_AREAS` to count it."""
_PORTION_CPU_SECONDS, _PORTION_SECONDS = 0.3, 1.5
"""Each portion costs a frame, so a busy machine gets no more of them. A slow disk still shows progress."""
_SETTLE_MS = 30
_FEW_TILES, _MOST_FINE_TILES = 16, 256


class ShownMap(Part, QObject):
    changed = Signal()
    """Its classes or its areas have changed."""

    def __init__(self, document: Document, found: TissueMap, tiles: Iterable[Tile], parent: QObject) -> None:
        """`tiles` are those that are mapped."""
        super().__init__(parent)
        slide, self.document, self.found = document.slide, document, found
        self.picture = MapPicture(slide.width, slide.height)
        self.colours: dict[str, Colour] = found.colours
        self.heat_class: str | None = None
        """The class whose probability is shown. With None, the classes are."""
        self._tiles = {*tiles, *_changed_tiles(Strokes(), found)}
        self._areas: dict[Tile, Any] = {}
        self._done: set[_Task] = set()
        self._outdated_meanwhile: set[Tile] = set()
        """Tiles that changed while the thread may have been reading them."""
        self.picture.square = found.square
        options = {"name": f"Tissue map ({slide.path.stem})", "colormap": colormap(list(self.colours.values()))}
        self.layer = Labels(self.picture.levels, opacity=OPACITY, **options, **placement(slide))
        self.layer.metadata[DRAWING_KEY] = lambda: map_shading(self.found, self.heat_class, self.layer.opacity)
        self.heatmap = HeatmapLayer(document, self.layer)
        self._reading = Background(self)
        self._reading.finished.connect(self._take)
        self._timer = one_shot(self, _SETTLE_MS, self._read_next)
        self.listen(document.viewer.scene.camera.events, self._read_soon)
        self.listen(self.layer.events.set_data, self._read_soon)
        self._read_soon()

    @property
    def is_drawn(self) -> bool:
        """Whether all that is in view is up to date."""
        return self._done.issuperset(self._in_view())

    @property
    def areas_mm2(self) -> dict[str, float] | None:
        """None until every tile has been counted once, and if one is damaged."""
        total = sum(self._areas.values(), np.zeros(len(self.found.classes)))
        if len(self._areas) < len(self._tiles) or np.isnan(total).any():
            return None
        return dict(zip(self.found.classes, total.tolist(), strict=True))

    @property
    def is_settled(self) -> bool:
        return not self._reading.is_running and not self._timer.isActive()

    def show_map(self, found: TissueMap, tiles: Iterable[Tile] | None = None) -> None:
        """Show another map of the slide. The old colours stay until the new ones are read, if they mean the same."""
        old, self.found = self.found, found
        if _looks(old) != _looks(found):
            self._reading.drop()
            self._done, self._areas = set(), {}
            if (old.classes, old.square) != (found.classes, found.square):
                self.picture.square, self.picture.tiles = found.square, {FINE: {}, COARSE: {}}
                self.heat_class = self.heat_class if self.heat_class in found.classes else None
            self._drop_fine_tiles()
        if tiles is not None:
            self._tiles = {*tiles, *_changed_tiles(Strokes(), found)}
            for kept in (self._areas, *self.picture.tiles.values()):
                for tile in kept.keys() - self._tiles:
                    del kept[tile]
            self._done = {task for task in self._done if task[1] in self._tiles}
            self._redraw()
        if (colours := found.colours) != self.colours:
            self.colours, self.layer.colormap = colours, colormap(list(colours.values()))
        self.outdate(_changed_tiles(old.corrections, found))
        self.changed.emit()

    def correct(self, corrections: Strokes) -> None:
        self.show_map(replace(self.found, corrections=corrections))

    def show_heat(self, class_name: str | None) -> None:
        self._reading.drop()
        self.heat_class, self._done = class_name, {task for task in self._done if task[0] == _AREAS}
        self._drop_fine_tiles()
        self.heatmap.set_shown(True)
        self._read_next()
        self.changed.emit()

    def outdate(self, tiles: list[Tile]) -> None:
        """Read these tiles again, or for the first time."""
        for tile in set(tiles) - self._tiles:
            self._tiles.add(tile)
            self._areas[tile] = 0
        self._outdated_meanwhile.update(tiles)
        self._done.difference_update((step, tile) for tile in tiles for step in (FINE, COARSE, _AREAS))
        self._read_next()

    def pause(self) -> None:
        """Leave the processor to a fit, whose map will be shown next."""
        self._reading.drop()

    def release(self) -> None:
        self.heatmap.remove()

    def _in_view(self) -> list[_Task]:
        """From the middle outwards."""
        if not self.heatmap.is_shown:
            return []
        side, step = SIDE * self.found.square, self.picture.step_of(self.picture.levels[self.layer.data_level].shape)
        view = self.document.view().scaled(1 / side, 1 / side)
        x, y = view.centre
        seen = [(c, r) for c, r in self._tiles if view.left - 1 < c < view.right and view.top - 1 < r < view.bottom]
        seen.sort(key=lambda tile: (tile[0] + 0.5 - x) ** 2 + (tile[1] + 0.5 - y) ** 2)
        return [(step, tile) for tile in seen]

    def _unread(self) -> list[Tile]:
        """The tiles in view that are not up to date at any step."""
        return [tile for _, tile in self._in_view() if self._done.isdisjoint([(FINE, tile), (COARSE, tile)])]

    def _read_soon(self, event: Any = None) -> None:
        if not self._timer.isActive():
            self._timer.start()

    def _read_next(self) -> None:
        if self._reading.is_running:
            return
        tasks = [task for task in self._in_view() if task not in self._done]
        if len(tasks) > _FEW_TILES:  # A coarse tile takes an eighth of the time, so the whole view follows at once.
            tasks = list(dict.fromkeys([*((COARSE, tile) for tile in self._unread()), *tasks]))
        for step in (_AREAS, COARSE):
            tasks = tasks or [(step, tile) for tile in self._tiles if (step, tile) not in self._done]
        if tasks:
            self._outdated_meanwhile = set()
            self._reading.start(partial(_read, self.found, self.heat_class, tasks))

    def _take(self, results: dict[_Task, Any]) -> None:
        results = {task: value for task, value in results.items() if task[1] in self._tiles}
        awaited = {*self._in_view(), *((COARSE, tile) for tile in self._unread())}
        for (step, tile), value in results.items():
            (self._areas if step == _AREAS else self.picture.tiles[step])[tile] = value
            if step == COARSE and (FINE, tile) not in self._done:
                self.picture.tiles[FINE].pop(tile, None)
            if tile not in self._outdated_meanwhile:
                self._done.add((step, tile))
        if len(self.picture.tiles[FINE]) > _MOST_FINE_TILES:
            self._drop_fine_tiles()
        if not awaited.isdisjoint(results):
            self._redraw()
        self._read_next()
        self.changed.emit()

    def _drop_fine_tiles(self) -> None:
        """Forget those that are out of view."""
        for tile in self.picture.tiles[FINE].keys() - {tile for step, tile in self._in_view() if step == FINE}:
            del self.picture.tiles[FINE][tile]
            self._done.discard((FINE, tile))

    def _redraw(self) -> None:
        self.layer.refresh(extent=False, thumbnail=self.is_drawn)


def _looks(found: TissueMap) -> tuple[object, ...]:
    """All that its labels depend on, besides the corrections."""
    return found.grid, found.record.classes, found.record.taught, found.area, found.is_area_strict


def _changed_tiles(old: Strokes, found: TissueMap) -> list[Tile]:
    """Those under the corrections from the first that differs."""
    new = found.corrections
    before, after = (list(zip(each.class_names, each.shapes, strict=True)) for each in (old, new))
    pairs = enumerate(zip(before, after, strict=False))
    same = next((at for at, (one, other) in pairs if one != other), min(len(old), len(new)))
    changed = [*old.shapes[same:], *new.shapes[same:]]
    return found.tiles_under(shapely.union_all(shapely.envelope(changed))) if changed else []


def _read(found: TissueMap, heat_class: str | None, tasks: list[_Task], progress: Progress) -> dict[_Task, Any]:
    """Do as many tasks as there is time for."""
    results, fault, deadline = dict[_Task, Any](), "", time.monotonic() + _PORTION_SECONDS
    cpu_deadline = time.thread_time() + _PORTION_CPU_SECONDS
    for step, tile in tasks:
        progress.check()
        try:
            results[step, tile] = read_codes(found, tile, step, heat_class) if step else found.tile_areas_mm2(tile)
        except (PlutoError, OSError) as error:  # The other tiles are still shown.
            results[step, tile] = np.zeros((1, 1), np.uint8) if step else np.nan
            fault = explain(error)
        if time.monotonic() > deadline or time.thread_time() > cpu_deadline:
            break
    if fault:
        progress.warn(fault)
    return results
