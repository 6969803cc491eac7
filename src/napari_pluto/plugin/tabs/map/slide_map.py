"""Following one slide's stored map: when the slide is opened, while a job writes it, and after the tissue is edited."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from qtpy.QtCore import QObject, Signal

from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.app.job import AnalysisJob
from napari_pluto.plugin.tabs.map.shown import ShownMap
from napari_pluto.plugin.tabs.map.stored import StoredMap, mark_as_latest, read_map
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.storage.maps.store import FOLDER, Tile
from napari_pluto.storage.maps.strokes import StrokeFile


class SlideMap(Part, QObject):
    loaded = Signal()
    """`stored` has been read again."""
    changed = Signal()

    def __init__(self, document: Document, parent: QObject) -> None:
        super().__init__(parent)
        self.document = document
        self.stored: StoredMap | None = None
        self.shown: ShownMap | None = None
        self._job: AnalysisJob | None = None
        self._is_teaching = self._is_chosen = self._is_stale = False
        self._arrived: set[tuple[Path, Tile]] = set()
        """The tiles that were written since loading began, with their folders."""
        self._loading = Background(self)
        self._loading.finished.connect(self._show)
        self.listen(document.stored, self._on_stored)
        self.listen(document.tissue_saved, self._reload)
        if (document.store.folder / FOLDER).exists():
            self._load(None)

    @property
    def is_settled(self) -> bool:
        return not self._loading.is_running and (self.shown is None or self.shown.is_settled)

    def expect(self, job: AnalysisJob) -> None:
        """Show this job's map as soon as it has one."""
        self._job = job
        job.ended.connect(self._reload)

    def show_head(self, head: Path) -> None:
        """Show this head's map of the same area, if it is stored."""
        self._load((self.stored.analysis if self.stored else MapTissue()).model_copy(update={"head": head}), True)

    def set_teaching(self, is_teaching: bool) -> None:
        """Meanwhile the page that teaches says which classes are shown. Afterwards the stored ones come back."""
        was_teaching, self._is_teaching = self._is_teaching, is_teaching
        if was_teaching and not is_teaching and self.shown and self.stored:
            self.shown.show_map(replace(self.shown.found, record=self.stored.found.record))
            self.shown.heatmap.set_shown(True)

    def _load(self, analysis: MapTissue | None, is_chosen: bool = False) -> None:
        self._arrived, self._is_chosen = set(), is_chosen
        self._loading.start(partial(read_map, self.document.store, analysis))

    def _reload(self) -> None:
        if self._loading.is_running:  # What it reads may be out of date already.
            self._is_stale = True
        elif self.stored:
            self._load(self.stored.analysis)

    def _on_stored(self, folder: Path, tile: Tile | None) -> None:
        if tile is not None:
            self._arrived.add((folder, tile))
            if self.stored and self.shown and folder == self.stored.found.stored_tiles.folder:
                self.stored.missing.discard(tile)
                self.shown.outdate([tile])
        elif self._job and self._job.is_running and isinstance(analysis := self._job.analysis, MapTissue):
            is_one_of_several = bool(self.document.store.last_options(MapTissue.name))
            self._load(analysis.model_copy(update={"view": None, "start": None}), is_one_of_several)
            if self.shown:
                self.shown.heatmap.set_shown(True)
        elif folder.parent.name == FOLDER and not (self.stored and folder == self.stored.found.stored_tiles.folder):
            self._load(MapTissue())  # Scoring maps the tissue too.

    def _show(self, stored: StoredMap | None) -> None:
        with self.reporting_errors():
            if stored is not None:
                self._show_stored(stored)
        self.loaded.emit()
        if self._is_stale:
            self._is_stale = False
            self._reload()

    def _show_stored(self, stored: StoredMap) -> None:
        store, folder = self.document.store, stored.found.stored_tiles.folder
        stored.missing.difference_update(tile for where, tile in self._arrived if where == folder)
        found = replace(stored.found, corrections=StrokeFile(store.folder, "corrections").read())
        tiles = set(stored.tiles) - stored.missing
        if self.shown is None:
            self.shown = ShownMap(self.document, found, tiles, self)
            self.shown.changed.connect(self.changed)
        else:
            is_taught = self._is_teaching and found.grid == self.shown.found.grid
            self.shown.show_map(replace(found, record=self.shown.found.record) if is_taught else found, tiles)
        self.stored = stored
        if self._is_chosen:
            mark_as_latest(store, stored.analysis)
