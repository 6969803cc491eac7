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
_SHORTEST_REST_MS = 1500
_REST_PER_SURVEY = 50
"""The pause is this many times a survey's duration, so a huge store or a slow share is surveyed less often."""


@dataclass
class _Findings:
    left: list[Tile]
    survey_seconds: float | None
    stamps: dict[Tile, Stamp | None] = field(default_factory=dict)
    summaries: dict[Tile, Summary | None] = field(default_factory=dict)
    error: str = ""
    revision: int | None = None


class StoreWatcher(Part, QObject):
    found = Signal(object)
    """The summaries of tiles that are new or changed, by tile. That of a lost or damaged tile is None."""
    surveyed = Signal(object)
    """With the revision of the corrections."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._store: CorrectedStore | None = None
        self._stamps: dict[Tile, Stamp | None] = {}
        self._waiting: list[Tile] = []
        self._overtaken: set[Tile] = set()
        """Tiles that were read on this thread while the other was running. The other's summaries may be older."""
        self._wants_survey = False
        self.is_loading = False
        """Whether tiles that were asked for are still to come. A routine survey does not count."""
        self._background = Background(self, is_quiet=True)
        self._background.finished.connect(self._take)
        self._background.failed.connect(self._fail)
        self._rest_timer = one_shot(self, _SHORTEST_REST_MS, self._survey_by_routine)

    def watch(self, store: CorrectedStore | None) -> None:
        self._background.drop()
        self._rest_timer.stop()
        self._store, self._stamps, self._waiting = store, {}, []
        self._wants_survey = self.is_loading = False

    def survey(self) -> None:
        """Look for any tile that has changed."""
        self._wants_survey = True
        self.look_at([])

    def look_at(self, tiles: list[Tile]) -> None:
        if self._store is not None:
            self._waiting += tiles
            self.is_loading = True
            self._carry_on()

    def look_now(self, tiles: list[Tile]) -> None:
        """On this thread, for the few tiles of an edit, which must show at once."""
        if self._store is not None:
            findings = _look(self._store, tiles, None)
            self._stamps.update(findings.stamps)
            self._overtaken.update(findings.stamps)
            self.found.emit(findings.summaries)
            if findings.error:
                self.say(findings.error)
            if findings.left:
                self.look_at(findings.left)

    def _survey_by_routine(self) -> None:
        self._wants_survey = True
        self._carry_on()

    def _carry_on(self) -> None:
        if self._store is not None and not self._background.is_running:
            known = dict(self._stamps) if self._wants_survey else None
            self._background.start(partial(_look, self._store, self._waiting, known))
            self._waiting, self._wants_survey, self._overtaken = [], False, set()

    def _take(self, findings: _Findings) -> None:
        for tile in self._overtaken & findings.stamps.keys():
            del findings.stamps[tile], findings.summaries[tile]
        self._stamps.update(findings.stamps)
        self._waiting += findings.left
        if findings.survey_seconds is not None:
            self._rest_timer.start(max(_SHORTEST_REST_MS, round(1000 * _REST_PER_SURVEY * findings.survey_seconds)))
        was_loading, self.is_loading = self.is_loading, bool(self._waiting) or self._wants_survey
        if findings.summaries or was_loading:
            self.found.emit(findings.summaries)
        if findings.revision is not None:
            self.surveyed.emit(findings.revision)
        if findings.error:
            self.say(findings.error)
        if self.is_loading:
            self._carry_on()

    def _fail(self, message: str) -> None:
        self._take(_Findings([], 0, error=message))


def _look(
    store: CorrectedStore, tiles: list[Tile], known: dict[Tile, Stamp | None] | None, _: Progress = SILENT
) -> _Findings:
    """Summarise a portion of `tiles`, and of the tiles whose stamps differ from those in `known`."""
    began, survey_seconds, revision = time.monotonic(), None, None
    if known is not None:
        revision, stamps = store.corrections.revision(), store.stamps()
        tiles = [*tiles, *(tile for tile in {**known, **stamps} if stamps.get(tile) != known.get(tile))]
        survey_seconds = time.monotonic() - began
    findings = _Findings(list(dict.fromkeys(tiles))[::-1], survey_seconds, revision=revision)
    deadline = time.monotonic() + _PORTION_SECONDS
    while findings.left and len(findings.stamps) < _PORTION_TILES and time.monotonic() < deadline:
        tile = findings.left.pop()
        findings.stamps[tile], findings.summaries[tile] = store.stamp(tile), None
        try:
            if findings.stamps[tile]:
                findings.summaries[tile] = store.summary(tile)
        except PlutoError as error:
            findings.error = explain(error)
    findings.left.reverse()
    return findings
