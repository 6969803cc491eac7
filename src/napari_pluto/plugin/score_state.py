"""One slide's scores in the viewer, which follow its nuclei, regions, types and settings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from qtpy.QtCore import QObject, Signal

from napari_pluto.arrays import Labels, Mask
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.inference.measure import measure_nuclei
from napari_pluto.inference.stain_estimate import stains_for
from napari_pluto.inference.stored_scoring import scoring_of
from napari_pluto.plugin.background import Background, OnProgress
from napari_pluto.plugin.document import Document
from napari_pluto.plugin.widgets import one_shot
from napari_pluto.results.corrected import CorrectedStore
from napari_pluto.results.correction_draft import FIRST_OWN_ID
from napari_pluto.results.corrections import NamedRegion
from napari_pluto.results.nucleus_facts import Facts
from napari_pluto.results.nucleus_table import MEASUREMENTS, NucleusLoader, NucleusTable, Types
from napari_pluto.results.score_settings import ScoreSettings, read_settings, write_settings
from napari_pluto.results.scores import ALL, Score, Scorer, leading
from napari_pluto.results.scoring import Scoring
from napari_pluto.results.segmentation import Segmentation
from napari_pluto.slide.slide import Slide

_SETTLE_MS, _SAVE_MS = 100, 500
_MOST_CAUGHT_UP = 2000
"""More of the user's nuclei than this are an import, which waits for the Score button."""


@dataclass(frozen=True, eq=False)
class Focus:
    """The row of the figures that is chosen. Histograms, maps and hotspots are of its cells."""

    state: "SlideScores"
    scoring: Scoring
    area_number: int
    score: Score

    @property
    def rows(self) -> Labels:
        return self.scoring.scorer.rows(self.area_number, self.score.type)

    @property
    def cells(self) -> str:
        return "cells" if self.score.type == ALL else f"{self.score.type} cells"


class SlideScores(QObject):
    """Reading and counting are done off the interface thread, and only while `is_wanted`."""

    changed = Signal()
    failed = Signal(str)

    def __init__(self, document: Document, types_of: Callable[[], Types | None], parent: QObject) -> None:
        """`types_of` is called from a thread."""
        super().__init__(parent)
        self.document, self._types_of = document, types_of
        self.scoring: Scoring | None = None
        """None until some nuclei are measured."""
        self.is_counted: Mask = np.zeros(0, bool)
        """For each row of the table, whether it is in any area."""
        self.settings = ScoreSettings()
        self.chosen: tuple[int, str] | None = None
        """The region's id and the type that the user has chosen."""
        self.typings = 0
        """How often the types have changed."""
        self._is_wanted = self._wants_load = self._wants_recount = self._has_settings = self._is_load = False
        self._may_save = True
        """Not over settings that could not be read, which may be a newer version's."""
        self._seen: tuple[int, int] | None = None
        self._loader: NucleusLoader | None = None
        self._work = Background(self)
        self._work.finished.connect(self._take)
        self._work.failed.connect(self._fail)
        self._start_timer, self._save_timer = one_shot(self, 0, self._carry_on), one_shot(self, _SAVE_MS, self._save)
        document.changed.connect(self._notice)

    @property
    def regions(self) -> list[NamedRegion]:
        return remarks.regions if (remarks := self.document.nuclei.remarks) else []

    @property
    def is_updating(self) -> bool:
        return self._wants_load or self._wants_recount or self._work.is_running

    @property
    def is_loading(self) -> bool:
        """Whether the figures may be about to change a lot, or to appear."""
        return self._wants_load or (self._work.is_running and self._is_load)

    def focus(self) -> Focus | None:
        """Unless the user has chosen otherwise, the latest region: its tumour cells, if the types can be trusted."""
        if (scoring := self.scoring) is None:
            return None
        ids, (region_id, type_name) = [area.region_id for area in scoring.areas], self.chosen or (-1, "")
        number = ids.index(region_id) if region_id in ids else len(ids) - 1
        scores = [score for score in scoring.scores if score.region == scoring.areas[number].name]
        wanted = [each for each in scores if each.type == type_name]
        return Focus(self, scoring, number, wanted[0] if wanted else leading(scores))

    def untyped_corrections(self) -> shapely.Geometry | None:
        """Around the nuclei that the user has drawn since the rest were typed."""
        if self.scoring is None or (table := self.scoring.table).types is None:
            return None
        return _around_own(table, self.is_counted & (table.type_codes < 0))

    def set_wanted(self, is_wanted: bool) -> None:
        """Meanwhile the tissue may have been painted, or a script may have scored the slide."""
        was_wanted, self._is_wanted = self._is_wanted, is_wanted
        if is_wanted and not was_wanted:
            self._notice()
            self.reload()

    def reload(self) -> None:
        self._wants_load = True
        self._start_timer.start(0)

    def retype(self) -> None:
        self.typings += 1
        self._recount()

    def change_settings(self, **fields: Any) -> None:
        """Thresholds take effect before this returns."""
        try:
            before, self.settings = self.settings, ScoreSettings.model_validate(dict(self.settings) | fields)
        except ValueError as error:
            self.failed.emit(one_line(error))
            return
        if self.settings != before:
            self.scoring = self.scoring and replace(self.scoring, settings=self.settings)
            if (self.settings.stains, self.settings.has_dab) != (before.stains, before.has_dab):
                self._recount()
            self._save_timer.start()
            self.changed.emit()

    def flush(self) -> None:
        if self._save_timer.isActive():
            self._save()

    def shut_down(self) -> None:
        self.flush()
        self.document.changed.disconnect(self._notice)
        self._start_timer.stop()
        self._work.shut_down()
        self.scoring = self._loader = None
        self.deleteLater()

    def _recount(self) -> None:
        self._wants_recount = True
        self._start_timer.start(0)

    def _notice(self) -> None:
        nuclei = self.document.nuclei
        if nuclei.shown is not (self._loader and self._loader.source):
            self._work.shut_down()
            self._loader, self.scoring, self._seen = NucleusLoader(nuclei.shown) if nuclei.shown else None, None, None
        if nuclei.remarks and self._seen != (seen := (nuclei.version, nuclei.remarks.revision)):
            self._seen, self._wants_load = seen, True
            self._start_timer.start(_SETTLE_MS)

    def _carry_on(self) -> None:
        if self._work.is_running or not self._is_wanted:
            return
        slide, root = self.document.slide, self.document.root
        if not self._has_settings:
            self._read_settings()
        if self._loader and self._wants_load:
            self._work.start(partial(_load, slide, root, self._loader, self.regions, self.settings, self._types_of))
        elif self.scoring and self._wants_recount:
            self._work.start(partial(_recount, slide, root, self.scoring, self._types_of))
        self._is_load, self._wants_load, self._wants_recount = self._wants_load, False, False
        self.changed.emit()

    def _take(self, scoring: Scoring | None) -> None:
        self.scoring = scoring and replace(scoring, settings=self.settings)
        if scoring:
            self.is_counted = np.zeros(len(scoring.table), bool)
            self.is_counted[scoring.scorer.rows()] = True
        if self.is_updating and not self._start_timer.isActive():
            self._start_timer.start(0)
        self.changed.emit()

    def _fail(self, message: str) -> None:
        """Figures that may be out of date are not left standing."""
        self._take(None)
        self.failed.emit(message)

    def _read_settings(self) -> None:
        self._has_settings = True
        try:
            self.settings = read_settings(self.document.root, self.document.slide.fingerprint)
        except PlutoError as error:
            self._may_save = False
            self.failed.emit(f"{error} Until then, changes to the settings are not saved.")

    def _save(self) -> None:
        self._save_timer.stop()
        try:
            if self._may_save:
                write_settings(self.document.root, self.document.slide.fingerprint, self.settings)
        except (OSError, PlutoError) as error:
            self.failed.emit(f"The settings could not be saved: {one_line(error)}")


def _load(
    slide: Slide,
    root: Path,
    loader: NucleusLoader,
    regions: list[NamedRegion],
    settings: ScoreSettings,
    types_of: Callable[[], Types | None],
    on_progress: OnProgress,
) -> Scoring | None:
    source, check = loader.source, partial(on_progress, 0, 0)
    assert isinstance(source, CorrectedStore)
    if not Facts(source, MEASUREMENTS).exists():
        return None
    table = loader.load(types := types_of(), check)
    if drawn := _around_own(table, ~table.is_measured):
        measure_nuclei(slide, source, drawn, on_progress)
        table = loader.load(types, check)
    found = Segmentation(source.store, corrections=source.corrections)
    return _warmed(scoring_of(slide, root, found, regions, settings, table, check))


def _recount(
    slide: Slide, root: Path, scoring: Scoring, types_of: Callable[[], Types | None], on_progress: OnProgress
) -> Scoring:
    """With other types or stains."""
    if (types := types_of()) is not scoring.table.types:
        scoring = replace(scoring, scorer=Scorer(scoring.table.with_types(types), scoring.areas))
    return _warmed(replace(scoring, stains=stains_for(slide, root, scoring.settings, partial(on_progress, 0, 0))))


def _warmed(scoring: Scoring) -> Scoring:
    """These are cached, and would otherwise be worked out on the interface thread."""
    scoring.table.values("dab_od", scoring.stains)
    scoring.scorer.rows()
    return scoring


def _around_own(table: NucleusTable, is_wanted: Mask) -> shapely.Geometry | None:
    rows = np.flatnonzero(is_wanted & (table.id >= FIRST_OWN_ID))
    x, y = table.x[rows], table.y[rows]
    return shapely.union_all(shapely.box(x - 1, y - 1, x + 1, y + 1)) if 0 < len(rows) <= _MOST_CAUGHT_UP else None
