"""One slide's scores in the viewer, which follow its nuclei, regions, types and settings."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import shapely
from qtpy.QtCore import QObject, Signal

from napari_pluto.analysis.score.analysis import Score, save_settings
from napari_pluto.analysis.score.areas import is_left_out
from napari_pluto.analysis.score.counts import ALL, RegionScore, Scorer, leading
from napari_pluto.analysis.score.measure import around_few
from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.analysis.stains.estimate import stains_for
from napari_pluto.arrays import Labels, Mask
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.log import explain
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.widgets import one_shot
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.storage.corrections.corrected import CorrectedStore
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.corrections.pending_edit import FIRST_OWN_ID
from napari_pluto.storage.nuclei.columns import ObjectFeatures
from napari_pluto.storage.nuclei.score_settings import ScoreSettings
from napari_pluto.storage.nuclei.table import MEASUREMENTS_FOLDER, CellTypePredictions, NucleusLoader
from napari_pluto.storage.segmentation.segmentation import Segmentation

TypesOf = Callable[[Progress], CellTypePredictions | None]
_SETTLE_MS, _SAVE_MS = 100, 500


@dataclass(frozen=True, eq=False)
class Selection:
    """The row of the table that is chosen. Histograms, maps and hotspots are of its cells."""

    state: "SlideScores"
    scoring: Scoring
    area_number: int
    score: RegionScore

    @property
    def rows(self) -> Labels:
        return self.scoring.scorer.rows(self.area_number, self.score.type)

    @property
    def cells(self) -> str:
        return "cells" if self.score.type == ALL else f"{self.score.type} cells"


class SlideScores(Part, QObject):
    """Reading and counting are done off the interface thread, and only while `is_wanted`."""

    changed = Signal()

    def __init__(self, document: Document, types_of: TypesOf, parent: QObject) -> None:
        """`types_of` gives the slide's cell types, and is called from a thread."""
        super().__init__(parent)
        self.document, self._types_of = document, types_of
        self.scoring: Scoring | None = None
        """The scores, or None until some nuclei are measured."""
        self.is_counted: Mask = np.zeros(0, bool)
        """For each row of the table, whether it is in any area and passes the filters."""
        self.settings = ScoreSettings()
        with suppress(PlutoError):  # Counting names the fault.
            self.settings = document.store.score_settings()
        self.chosen: tuple[int, str] | None = None
        """The region's id and the type that the user has chosen."""
        self.left_out_edits = False
        """Whether the last run left out the edits that are counted here."""
        self.types_version = 0
        """How often the types have changed."""
        self._is_wanted = self._wants_load = self._wants_recount = self._is_load = False
        self._is_edited = False
        """Whether the settings have changes that are not saved."""
        self._given: tuple[object, list[NamedRegion] | None] = None, None
        """The regions that the last run was given, beside the options that they were read from."""
        self._read_after: ScoreSettings | None = None
        """The settings when the last load began. If the user has changed them since, the loaded ones are stale."""
        self._seen: tuple[int, int] | None = None
        self._loader: NucleusLoader | None = None
        self._work = Background(self)
        self._work.finished.connect(self._take)
        self._work.failed.connect(lambda: self._take(None))  # Scores that may be out of date must not stay in view.
        self._start_timer, self._save_timer = one_shot(self, 0, self._start_next), one_shot(self, _SAVE_MS, self._save)
        self.listen(document.changed, self._notice)
        self.listen(document.areas_changed, self.reload)

    @property
    def regions(self) -> list[NamedRegion]:
        if (given := self.given_regions) is not None:
            return given
        return snapshot.regions if (snapshot := self.document.nuclei.snapshot) else []

    @property
    def given_regions(self) -> list[NamedRegion] | None:
        """The regions that the last run was given, if any. They are not stored, and so have negative ids."""
        store = self.document.store
        if (options := store.last_options(Score.name)) != self._given[0]:
            self._given = options, None
            with suppress(PlutoError):  # Counting names the fault.
                if (score := Score.in_force(store)).regions is not None:
                    numbered = enumerate(score.regions_for(store), start=1)
                    self._given = options, [replace(region, id=-number) for number, region in numbered]
        return self._given[1]

    @property
    def is_updating(self) -> bool:
        return self._wants_load or self._wants_recount or self._work.is_running

    @property
    def is_loading(self) -> bool:
        """Whether the scores may be about to change a lot, or to appear."""
        return self._wants_load or (self._work.is_running and self._is_load)

    def selection(self) -> Selection | None:
        """The row that the user chose, or else the latest region's: its tumour cells if the types are reliable."""
        if (scoring := self.scoring) is None:
            return None
        region_id, type_name = self.chosen or (None, "")
        if region_id in [area.region_id for area in scoring.class_areas]:
            scoring = scoring.totals or scoring
        ids = [area.region_id for area in scoring.areas]
        number = ids.index(region_id) if region_id in ids else len(ids) - 1
        scores = scoring.scores_by_area[number]
        wanted = [each for each in scores if each.type == type_name]
        return Selection(self, scoring, number, wanted[0] if wanted else leading(scores))

    def untyped_corrections(self) -> shapely.Geometry | None:
        """The area around the nuclei that the user has drawn since the rest were typed."""
        if self.scoring is None or (table := self.scoring.table).types is None:
            return None
        return around_few(table, self.is_counted & (table.type_codes < 0) & (table.id >= FIRST_OWN_ID))

    def set_wanted(self, is_wanted: bool) -> None:
        """Reload on becoming wanted, since the tissue may have been painted or a script may have run."""
        was_wanted, self._is_wanted = self._is_wanted, is_wanted
        if is_wanted and not was_wanted:
            self._notice()
            self.reload()

    def reload(self) -> None:
        self._wants_load = True
        self._start_timer.start(0)

    def retype(self) -> None:
        self.types_version += 1
        self._recount()

    def change_settings(self, **fields: Any) -> None:
        """Thresholds take effect before this returns."""
        try:
            before, self.settings = self.settings, ScoreSettings.model_validate(dict(self.settings) | fields)
        except ValueError as error:
            self.say(one_line(error))
            return
        if self.settings != before:
            self._is_edited = True
            self._show(self.scoring)
            if (self.settings.has_dab, self.settings.cell_expansion_um) != (before.has_dab, before.cell_expansion_um):
                self.reload()
            elif self.settings.stains != before.stains:
                self._recount()
            self._save_timer.start()
            self.changed.emit()

    def flush(self) -> None:
        if self._save_timer.isActive():
            self._save()

    def release(self) -> None:
        self.flush()
        self.scoring = self._loader = None

    def _recount(self) -> None:
        self._wants_recount = True
        self._start_timer.start(0)

    def _notice(self) -> None:
        nuclei = self.document.nuclei
        if nuclei.shown is not (self._loader and self._loader.source):
            self._work.drop()
            self._loader, self.scoring, self._seen = NucleusLoader(nuclei.shown) if nuclei.shown else None, None, None
        if nuclei.snapshot and self._seen != (seen := (nuclei.version, nuclei.snapshot.revision)):
            self._seen, self._wants_load = seen, True
            self._start_timer.start(_SETTLE_MS)

    def _start_next(self) -> None:
        if self._work.is_running or not self._is_wanted:
            return
        store = self.document.store
        if self._loader and self._wants_load:
            try:
                self._work.start(partial(_load, store, self._options(), self._loader, self.regions, self._types_of))
            except (PlutoError, OSError) as error:
                self.scoring = None
                self.say(explain(error))
        elif self.scoring and self._wants_recount:
            self.flush()  # The stain decides whether the project's cell types are used.
            self._work.start(partial(_recount, store, self.scoring, self.settings, self._types_of))
        self._is_load, self._wants_load, self._wants_recount = self._wants_load, False, False
        self.changed.emit()

    def _options(self) -> Score:
        """The options as they are stored now, since a script may have scored the slide."""
        self.flush()
        self.document.store.refresh()
        score, self.left_out_edits = self.document.choices.score(), self.document.choices.left_out_edits()
        if self._is_edited:  # They could not be saved.
            return score.model_copy(update={"settings": self.settings.model_dump(mode="json"), "stains": {}})
        self._read_after = self.settings
        return score

    def _take(self, scoring: Scoring | None) -> None:
        if scoring and self._is_load and self.settings is self._read_after:
            self.settings = scoring.settings
        self._show(scoring)
        if self.is_updating and not self._start_timer.isActive():
            self._start_timer.start(0)
        self.changed.emit()

    def _show(self, scoring: Scoring | None) -> None:
        """With the present settings, except that new distances are measured off the interface thread."""
        self.scoring = None
        if scoring:
            if (measured_to := scoring.settings.distance_to) != self.settings.distance_to:
                self._recount()
            self.scoring = replace(scoring, settings=self.settings.model_copy(update={"distance_to": measured_to}))
            self.is_counted = self.scoring.scorer.is_in_any

    def _save(self) -> None:
        self._save_timer.stop()
        try:
            save_settings(self.document.store, self.settings)
            self.document.choices.count_edits()
            self._is_edited = False
        except (OSError, PlutoError) as error:
            self.say(f"The settings could not be saved: {explain(error)}")


def _load(
    store: SlideStore,
    score: Score,
    loader: NucleusLoader,
    regions: list[NamedRegion],
    types_of: TypesOf,
    progress: Progress,
) -> Scoring | None:
    source = loader.source
    assert isinstance(source, CorrectedStore)
    if not ObjectFeatures(source, MEASUREMENTS_FOLDER).exists():
        return None
    table = score.table_of(store, loader, types_of(progress), progress)
    scoring = score.count(store, Segmentation(source.store, corrections=source.corrections), table, progress)
    if score.regions and (kept := [region for region in regions if not is_left_out(region)]):
        areas = [replace(area, region_id=region.id) for area, region in zip(scoring.areas, kept, strict=True)]
        scoring = replace(scoring, scorer=Scorer(table, areas))
    # The table names the regions, so no note need do so.
    return _with_cached_values(replace(scoring, drawn_regions=[]), progress)


def _recount(
    store: SlideStore, scoring: Scoring, settings: ScoreSettings, types_of: TypesOf, progress: Progress
) -> Scoring:
    """Count the same nuclei again, with the present types and settings."""
    if (types := types_of(progress)) is not scoring.table.types:
        scoring = replace(scoring, scorer=Scorer(scoring.table.with_types(types), scoring.areas))
    scoring.distances(settings.distance_to, progress)
    return _with_cached_values(
        replace(scoring, settings=settings, stains=stains_for(store, settings, progress)), progress
    )


def _with_cached_values(scoring: Scoring, progress: Progress) -> Scoring:
    """Fill the caches here, so that the interface thread need not."""
    scoring.values(scoring.graded.name)
    scoring.distances(progress=progress)
    scoring.scorer.of_other(scoring.class_areas)
    return scoring
