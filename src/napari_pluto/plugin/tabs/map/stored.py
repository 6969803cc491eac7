"""Which of a slide's stored maps the viewer shows, and reading it."""

from dataclasses import dataclass
from pathlib import Path

import shapely

from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.progress import Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.storage.maps.store import Tile
from napari_pluto.storage.maps.tissue_map import TissueMap


@dataclass(frozen=True)
class StoredMap:
    analysis: MapTissue
    """As it was run. The viewer always shows the user's edits, even if the run left them out."""
    head: Path
    """Its file may be gone."""
    found: TissueMap
    tiles: list[Tile]
    missing: set[Tile]
    """The tiles that are not mapped yet."""


def read_map(store: SlideStore, analysis: MapTissue | None, progress: Progress) -> StoredMap | None:
    """With no analysis, it is the slide's latest map."""
    for each in [analysis] if analysis else _runs(store):
        if found := each.model_copy(update={"is_corrected": True}).stored(store, progress):
            stored = StoredMap(each, each.head_for(store), found, found.tiles(), set(found.missing_tiles()))
            shapely.destroy_prepared(found.area)  # Threads will share it, which is not safe while it is prepared.
            return stored
    return None


def mark_as_latest(store: SlideStore, analysis: MapTissue) -> None:
    """Have this map shown when the slide is reopened. Options that are remembered already stay as they are."""
    key, options = analysis.key, analysis.remembered(store.project)
    store.amend_options(lambda old: {each: old[each] for each in old if each != key} | {key: old.get(key, options)})


def _runs(store: SlideStore) -> list[MapTissue]:
    """The latest first."""
    remembered = [MapTissue.from_remembered(each, store.project) for each in store.last_options(MapTissue.name)]
    return [*reversed(remembered), *MapTissue.found_in(store)]
