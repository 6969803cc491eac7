"""Typing a slide's stored nuclei, several tiles at a time. torch is imported only when a nucleus lacks its features."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import shapely

from napari_pluto.analysis.cell_types.heads import classifier_of
from napari_pluto.analysis.cell_types.taught_files import (
    is_blank,
    save_taught_layer,
    saved_taught_layer,
    types_examples_path,
)
from napari_pluto.analysis.cell_types.teach import clicked_area, load_typed_nuclei, teach_types
from napari_pluto.analysis.lanes import in_lanes
from napari_pluto.analysis.resolution import require_detail
from napari_pluto.analysis.seen import Seen
from napari_pluto.analysis.teach.examples import read_examples
from napari_pluto.analysis.warm import LastModel
from napari_pluto.arrays import Pixels
from napari_pluto.errors import Check, ModelError
from napari_pluto.geometry import Box, whole_box
from napari_pluto.locks import folder_lock
from napari_pluto.models.cell_types.head import TypesHead, load_types_head
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.tiling import snapped
from napari_pluto.storage.nuclei.cell_types import (
    CellTypeClassifier,
    StoredFeatures,
    keep_classifier,
    keep_head,
    last_classifier,
    stored_types,
)
from napari_pluto.storage.nuclei.columns import Source, keys_of, store_of, tiles_in
from napari_pluto.storage.nuclei.table import CellTypePredictions
from napari_pluto.storage.objects.objects import Objects
from napari_pluto.storage.objects.summaries import Tile

if TYPE_CHECKING:
    from napari_pluto.models.cell_types.nucleus_tokens import NucleusReader

TYPING = "Typing nuclei"
_last = LastModel["NucleusReader"]()


def slide_types(
    store: SlideStore,
    source: Source,
    head: Path,
    region: shapely.Geometry | None = None,
    progress: Progress = SILENT,
    *,
    device: str = "auto",
    is_taught: bool = True,
    segment_area: Callable[[shapely.Geometry], object] | None = None,
) -> CellTypePredictions | None:
    """Type the nuclei that have no features yet, and give all the types, with what was taught on the slide.

    Where no fit of the clicks is kept, as after a new version of the head, they are fitted again. The clicked nuclei
    may lie outside the region, so `segment_area` is first asked to find them in `source`.
    """
    classifier = untaught = type_nuclei(store, source, head, region, device, progress)
    if not is_taught:
        return stored_types(source, untaught, progress)
    if not is_blank(examples := read_examples(types_examples_path(store.folder, head)), untaught):
        if kept := saved_taught_layer(store.folder, untaught, examples):
            classifier = kept
        else:
            clicked = clicked_area(examples, store.require_mpp()) & shapely.box(*whole_box(store))
            if clicked.area:
                if segment_area:
                    segment_area(clicked)
                # Segmenting redoes whole tiles, which may change a few outlines in the region too.
                type_nuclei(store, source, head, None if region is None else region | clicked, device, progress)
            if (nuclei := load_typed_nuclei(source, untaught, progress)) is None:
                return None
            taught = teach_types(nuclei, untaught, examples)
            classifier = taught.classifier
            # Idle clicks may be on nuclei that are still to come.
            if taught.awaits_dab or (taught.idle and not segment_area):
                return stored_types(source, classifier, progress)
        save_taught_layer(store.folder, untaught, examples, classifier)
    keep_classifier(source, classifier)
    return stored_types(source, classifier, progress)


def type_nuclei(
    store: SlideStore,
    source: Source,
    head: Path,
    region: shapely.Geometry | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> CellTypeClassifier:
    """Store the features of the nuclei that have none, and give the head's own layer, which turns them into types."""
    with Typist.of(store, source, head, progress) as typist:
        stored = typist.stored
        if tiles := stored.lacking(region, progress) if stored.exists() else tiles_in(source, region):
            reader = typist.warm_up(device)
            progress.stage(TYPING, 0, len(tiles))

            def work(task: tuple[Tile, Objects], check: Check) -> None:
                typist.type(*task, check)

            tasks = ((tile, stored.missing(tile, region)) for tile in tiles)
            with (
                reader.lanes(_tile_count(source) or len(tiles)) as lanes,
                closing(in_lanes(work, tasks, lanes.pool, lanes.count, progress.check)) as typed,
            ):
                for done, _ in enumerate(typed, start=1):
                    progress.stage(TYPING, done, len(tiles))
    return typist.classifier


class Typist:
    """Stores the features of a slide's nuclei, a tile at a time and in any lane."""

    _reader: "NucleusReader"

    def __init__(self, store: SlideStore, source: Source, head: Path, progress: Progress) -> None:
        self._head, self._slide, self._progress = load_types_head(head), store.slide, progress
        require_detail(self._slide, self._head.card.tokens.mpp, "cell types need")
        self.classifier = classifier_of(self._head, head.stem)
        self.stored = StoredFeatures(source, self.classifier)

    @classmethod
    @contextmanager
    def of(cls, store: SlideStore, source: Source, head: Path, progress: Progress) -> Iterator[Self]:
        """It is the only one that writes these features meanwhile."""
        typist = cls(store, source, head, progress)
        classifier, last = typist.classifier, last_classifier(source)
        # The last layer of this very head stays, since it may be taught.
        if last is None or (last.head, last.head_sha256) != (classifier.head, classifier.head_sha256):
            keep_classifier(source, classifier)
        keep_head(source, classifier)
        with folder_lock(typist.stored.folder, progress):
            yield typist

    def warm_up(self, device: str) -> "NucleusReader":
        """Call this before `type`."""
        self._reader = warm_reader(self._head, device, self._progress)
        return self._reader

    def type(self, tile: Tile, nuclei: Objects, check: Check, seen: Seen | None = None) -> None:
        if not len(nuclei):
            return
        slide = self._slide
        scale = snapped(self._reader.settings.mpp / slide.require_mpp())
        width, height = (max(1, int(side / scale)) for side in (slide.width, slide.height))

        def read(left: int, top: int, right: int, bottom: int) -> Pixels:
            box = Box(left, top, right, bottom)
            pixels = seen.crop(box, scale) if seen else None
            return (
                slide.read_resized(box.scaled(scale, scale), right - left, bottom - top) if pixels is None else pixels
            )

        points, known = np.divide(nuclei.centres, scale), seen.tokens if seen else None
        tokens = self._reader.read(read, (width, height), points, check, known)
        self.stored.put(tile, keys_of(nuclei), self._head.features(tokens))


def warm_reader(head: TypesHead, device: str, progress: Progress = SILENT) -> "NucleusReader":
    """The last backbone that was used stays loaded."""

    def load() -> "NucleusReader":
        from napari_pluto.models.cell_types.nucleus_tokens import load_token_reader

        return load_token_reader(head.card.tokens, head.card.backbone, device, progress, head.network)

    reader = _last.get((head.features_digest, device), load, progress)
    if head.weights["project"].shape[1] != reader.width:
        raise ModelError("The cell-types head is damaged: its weights do not match its backbone. Train it again.")
    return reader


def _tile_count(source: Source) -> int:
    """That of the segmenter's grid. With its lanes, and so its threads, numbers are rounded as in its pass."""
    if (store := store_of(source)) is None:
        return 0
    side = store.core((0, 0)).bounds[2]
    return math.ceil(store.manifest.width / side) * math.ceil(store.manifest.height / side)
