"""The heads and options that a slide is segmented and scored with, as the viewer shows and changes them."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.segment.analysis import Segment
from napari_pluto.errors import PlutoError
from napari_pluto.kinds import NUCLEI
from napari_pluto.models.cards import find_head
from napari_pluto.models.cell_types.head import KIND as CELL_TYPES
from napari_pluto.models.instances.card import read_card
from napari_pluto.models.maps.card import KIND as MAP
from napari_pluto.models.runtime.quality import BALANCED
from napari_pluto.project.entry import Options
from napari_pluto.project.store import SlideStore
from napari_pluto.storage.objects.store import stores_of


class SlideChoices:
    """The options of a slide's last run override its settings, until the user chooses another value."""

    def __init__(self, store: SlideStore) -> None:
        self._store = store

    def results_head(self, kind: str) -> Path:
        """The head whose results are shown. Its file may be gone, since stored results need none."""
        run = self._last_run(kind)
        return (run and run.head) or self._store.head(kind) or find_head(kind)

    def head(self, kind: str) -> Path:
        """The head for the next job: that of the shown results, unless its file is gone."""
        heads = self.results_head(kind), self._store.head(kind)
        return next((head for head in heads if head and head.is_file()), None) or find_head(kind)

    def quality(self) -> str:
        run = self._last_run()
        return (run and run.quality) or self._store.settings.quality or BALANCED.name

    def left_out_edits(self) -> bool:
        run = self._last_run()
        return run is not None and not run.is_corrected

    def options(self, kind: str = NUCLEI.name) -> dict[str, Any]:
        """The options that make an analysis use these choices. Those that equal the settings are left out."""
        head, quality, options = self.head(kind), self.quality(), dict[str, Any]()
        if kind != NUCLEI.name or head != self._store.head(kind):
            options["head"] = head
        if quality != (self._store.settings.quality or BALANCED.name):
            options["quality"] = quality
        return options

    def score(self) -> Score:
        """The slide's last scoring, but always with the user's edits, since the viewer shows those."""
        store = self._store
        given = Score.in_force(store).given()
        if not store.last_options(Score.name) and CELL_TYPES not in store.settings.heads:
            # Version 1 remembered no options, so its results say which head typed them.
            found = next((each.types for each in Score.found_in(store)), None)
            if isinstance(found, Path) and found != store.head(CELL_TYPES):
                given["types"] = found
        return Score(
            **{name: value for name, value in given.items() if name not in ("head", "quality", "is_corrected")}
        )

    def choose_head(self, kind: str, head: Path) -> None:
        store = self._store
        store.choose_head(kind, head)
        if kind == CELL_TYPES:
            store.forget_options(Score.name, "types")
        if kind == MAP:
            store.forget_options(Score.name, "map")
        keys = [key for key, run in self._remembered() if run.head and self._kind_of(run) == kind]
        if kind == NUCLEI.name:
            for key in keys:
                store.forget_options(key, "head")
        elif keys:  # A run with no head would be one of nuclei, so its head is replaced instead.
            new: Options = {"head": store.project.heads.keep(head)}
            store.amend_options(lambda old: {key: old[key] | new if key in keys else old[key] for key in old})

    def choose_quality(self, quality: str) -> None:
        self._store.choose(quality=quality)
        for analysis in (Segment, Score):
            self._store.forget_options(analysis.name, "quality")

    def count_edits(self) -> None:
        """An edit in the Score tab is meant to count, even if the last run left edits out."""
        self._store.forget_options(Score.name, "is_corrected")

    def _remembered(self) -> Iterator[tuple[str, Segment | Score]]:
        for key, options in self._store.entry.last_options.items():
            for analysis in (Segment, Score):
                if key.split()[0] == analysis.name:
                    yield key, analysis.from_remembered(options, self._store.project)

    def _last_run(self, kind: str | None = None) -> Segment | Score | None:
        runs = [run for _, run in self._remembered() if kind in (None, self._kind_of(run))]
        if runs:
            return runs[-1]
        # Version 1 remembered no options, so its results say how they were made.
        settings = self._store.settings
        if kind in settings.heads if kind else settings.quality:
            return None
        return next((run for run in Segment.found_in(self._store) if kind in (None, self._kind_of(run))), None)

    def _kind_of(self, run: Segment | Score) -> str:
        if run.head is None:
            return NUCLEI.name
        with suppress(PlutoError):
            return read_card(run.head).kind
        made = (each.manifest for each in stores_of(self._store.folder))
        return next((each.kind for each in made if each.head_name == run.head.stem), NUCLEI.name)
