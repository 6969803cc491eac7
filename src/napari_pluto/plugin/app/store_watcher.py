"""Following a store's tiles, whoever writes them, off the interface thread."""

import time
from dataclasses import dataclass, field
from functools import partial

from qtpy.QtCore import QObject, Signal

from napari_pluto.errors import PlutoError
from napari_pluto.log import explain
from napari_pluto.plugin.widgets import one_shot
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.corrections.corrected import CorrectedStore
from napari_pluto.storage.objects.summaries import Stamp, Summary, Tile

_PORTION_TILES = 2000
_PORTION_SECONDS = 0.5
"""Tiles with no index are slow to summarise, so they are shown in portions."""
_SHORTEST_PAUSE_MS = 1500
_PAUSE_PER_SCAN = 50
"""The pause between scans, in scan durations. A huge store or a slow share is thus scanned less often."""


@dataclass
class _ScanResult:
    left: list[Tile]
    scan_seconds: float | None
    stamps: dict[Tile, Stamp | None] = field(default_factory=dict)
    summaries: dict[Tile, Summary | None] = field(default_factory=dict)
    error: str = ""
    revision: int | None = None


class StoreWatcher(Part, QObject):
    found = Signal(object)
    """The summaries of tiles that are new or changed, by tile. That of a lost or damaged tile is None."""
    scanned = Signal(object)
    """Gives the revision of the corrections, after each scan."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._store: CorrectedStore | None = None
        self._stamps: dict[Tile, Stamp | None] = {}
        self._waiting: list[Tile] = []
        self._read_meanwhile: set[Tile] = set()
        """Tiles that `read_now` has read during the running scan, whose summaries of them may be older."""
        self._wants_scan = False
        self.is_loading = False
        """Whether tiles that were asked for are still to come. A routine scan does not count."""
        self._background = Background(self, is_quiet=True)
        self._background.finished.connect(self._take)
        self._background.failed.connect(self._fail)
        self._scan_timer = one_shot(self, _SHORTEST_PAUSE_MS, self._scan_routinely)

    def watch(self, store: CorrectedStore | None) -> None:
        self._background.drop()
        self._scan_timer.stop()
        self._store, self._stamps, self._waiting = store, {}, []
        self._wants_scan = self.is_loading = False

    def scan(self) -> None:
        """Scan for tiles that have changed."""
        self._wants_scan = True
        self.read_later([])

    def read_later(self, tiles: list[Tile]) -> None:
        if self._store is not None:
            self._waiting += tiles
            self.is_loading = True
            self._start_next()

    def read_now(self, tiles: list[Tile]) -> None:
        """Read tiles on this thread. It is for the few tiles of an edit, which must show at once."""
        if self._store is not None:
            result = _summarise(self._store, tiles, None)
            self._stamps.update(result.stamps)
            self._read_meanwhile.update(result.stamps)
            self.found.emit(result.summaries)
            if result.error:
                self.say(result.error)
            if result.left:
                self.read_later(result.left)

    def _scan_routinely(self) -> None:
        self._wants_scan = True
        self._start_next()

    def _start_next(self) -> None:
        if self._store is not None and not self._background.is_running:
            known = dict(self._stamps) if self._wants_scan else None
            self._background.start(partial(_summarise, self._store, self._waiting, known))
            self._waiting, self._wants_scan, self._read_meanwhile = [], False, set()

    def _take(self, result: _ScanResult) -> None:
        for tile in self._read_meanwhile & result.stamps.keys():
            del result.stamps[tile], result.summaries[tile]
        self._stamps.update(result.stamps)
        self._waiting += result.left
        if result.scan_seconds is not None:
            self._scan_timer.start(max(_SHORTEST_PAUSE_MS, round(1000 * _PAUSE_PER_SCAN * result.scan_seconds)))
        was_loading, self.is_loading = self.is_loading, bool(self._waiting) or self._wants_scan
        if result.summaries or was_loading:
            self.found.emit(result.summaries)
        if result.revision is not None:
            self.scanned.emit(result.revision)
        if result.error:
            self.say(result.error)
        if self.is_loading:
            self._start_next()

    def _fail(self, message: str) -> None:
        self._take(_ScanResult([], 0, error=message))


def _summarise(
    store: CorrectedStore, tiles: list[Tile], known: dict[Tile, Stamp | None] | None, _: Progress = SILENT
) -> _ScanResult:
    """Summarise a portion of `tiles`, and of the tiles whose stamps differ from those in `known`."""
    began, scan_seconds, revision = time.monotonic(), None, None
    if known is not None:
        revision, stamps = store.corrections.revision(), store.stamps()
        tiles = [*tiles, *(tile for tile in {**known, **stamps} if stamps.get(tile) != known.get(tile))]
        scan_seconds = time.monotonic() - began
    result = _ScanResult(list(dict.fromkeys(tiles))[::-1], scan_seconds, revision=revision)
    deadline = time.monotonic() + _PORTION_SECONDS
    while result.left and len(result.stamps) < _PORTION_TILES and time.monotonic() < deadline:
        tile = result.left.pop()
        result.stamps[tile], result.summaries[tile] = store.stamp(tile), None
        try:
            if result.stamps[tile]:
                result.summaries[tile] = store.summary(tile)
        except PlutoError as error:
            result.error = explain(error)
    result.left.reverse()
    return result
