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
    head: Path
    """Its file may be gone."""
    found: TissueMap
    tiles: list[Tile]
    missing: set[Tile]
    """The tiles that are not mapped yet."""


def read_map(store: SlideStore, analysis: MapTissue | None, progress: Progress) -> StoredMap | None:
    """With no analysis, it is the slide's latest map."""
    if analysis is None:
        analysis, found = MapTissue.latest(store, progress) or (None, None)
    else:
        found = analysis.with_edits().stored(store, progress)
    if analysis is None or found is None:
        return None
    stored = StoredMap(analysis, analysis.head_for(store), found, found.tiles(), set(found.missing_tiles()))
    shapely.destroy_prepared(found.area)  # Threads will share it, which is not safe while it is prepared.
    return stored


def mark_as_latest(store: SlideStore, analysis: MapTissue) -> None:
    """Have this map shown when the slide is reopened. Options that are remembered already stay as they are."""
    key, options = analysis.key, analysis.remembered(store.project)
    store.amend_options(lambda old: {each: old[each] for each in old if each != key} | {key: old.get(key, options)})
