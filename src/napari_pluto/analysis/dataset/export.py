"""Exporting what users have reviewed, named and labelled as data to train on."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import get_args

from PIL import Image

from napari_pluto.analysis.dataset.masks import has_strokes, plan_masks
from napari_pluto.analysis.dataset.pieces import Piece, Plan, plan_pieces, slide_key
from napari_pluto.analysis.dataset.tables import SLIDE_TABLE, write_tables
from napari_pluto.analysis.dataset.tiles import Tiling, plan_tiles
from napari_pluto.errors import PlutoError, UnknownResolutionError
from napari_pluto.geometry import Box
from napari_pluto.kinds import OBJECT_KINDS
from napari_pluto.locations import path_of_uri
from napari_pluto.progress import SILENT, OnProgress, Progress, progress_for
from napari_pluto.project.project import Out, Project
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.listing import ListedSlide
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.datasets.folder import PendingDataset, changing
from napari_pluto.storage.datasets.manifest import DatasetKind, DatasetManifest, ImageOrigin, SlideOrigin
from napari_pluto.wording import count_of, option

AnySlide = Slide | SlideStore | ListedSlide | str | os.PathLike[str]
_NOTHING = {
    "nuclei": "No region is marked as reviewed for nuclei. Correct one in the viewer, and mark it.",
    "glands": "No region is marked as reviewed for glands. Correct one in the viewer, and mark it.",
    "regions": "The map has no strokes and no reviewed area. Correct or teach it in the viewer.",
    "tiles": "There is no named region to cut tiles from. Draw a region in the Score tab, and name it.",
    "mil": "No slide has a label. Label slides in the viewer.",
}
_STEPS_A_SLIDE = 1000


@dataclass(frozen=True)
class ExportedDataset:
    data: Path
    """What `train` takes: the folder, or for `mil` the table in it."""
    manifest: DatasetManifest
    failures: tuple[str, ...]
    """Why some slides could not be exported. The data set keeps what it already had from them."""

    def __str__(self) -> str:
        images, kind = self.manifest.images.values(), self.manifest.kind
        slides = count_of(len(self.manifest.slides), "slide")
        if kind == "mil":
            labels = {slide.label.casefold() for slide in self.manifest.slides.values()}
            return f"{slides} with {count_of(len(labels), 'label')}"
        if kind == "tiles":
            classes = {Path(image.files[0]).parent for image in images}
            return f"{count_of(len(images), 'tile')} in {count_of(len(classes), 'class', 'classes')} from {slides}"
        if kind == "regions":
            named = count_of(len(self.manifest.classes), "class", "classes")
            return f"{count_of(len(images), 'mask')} with {named} from {slides}"
        objects = OBJECT_KINDS[kind].counted(sum(image.objects for image in images))
        return f"{objects} in {count_of(len({(image.slide, image.region) for image in images}), 'region')} of {slides}"


def export_dataset(
    kind: DatasetKind,
    to: str | os.PathLike[str],
    slides: Iterable[AnySlide] | None = None,
    *,
    out: Out = None,
    tiling: Tiling | None = None,
    on_progress: OnProgress | None = None,
) -> ExportedDataset:
    """Add to the data set in `to`, or make it. What it had of these slides is replaced, and other slides stay.

    `kind` is nuclei or glands (reviewed regions), regions (the map's strokes and reviewed areas, as masks), tiles
    (named regions) or mil (slide labels). Without `slides`, all that have corrections are taken. `out` is their
    project, if not the default one. If `on_progress` raises, the data set stays as it was.
    """
    progress = progress_for(on_progress)
    return write_dataset(kind, Path(to), Project.open(out, progress), slides, tiling, progress)


def write_dataset(
    kind: DatasetKind,
    folder: Path,
    project: Project,
    slides: Iterable[AnySlide] | None = None,
    tiling: Tiling | None = None,
    progress: Progress = SILENT,
) -> ExportedDataset:
    if kind not in get_args(DatasetKind):
        raise PlutoError(f"There is no data set for '{kind}'. Give one of: {', '.join(get_args(DatasetKind))}.")
    sources = [*(corrected_slides(project) if slides is None else slides)]
    with changing(folder, kind) as state:
        export, had_slides = _Export(state, project, tiling or Tiling(), progress, [], []), bool(state.manifest.slides)
        if kind == "tiles":
            export.tiling.record_in(state.manifest)
        for number, source in enumerate(sources):
            for share in export.add(source):
                progress.stage("Exporting", int((number + share) * _STEPS_A_SLIDE), len(sources) * _STEPS_A_SLIDE)
        if not state.manifest.slides and not had_slides:
            raise PlutoError([*export.failures, *export.notes, _NOTHING[kind]][0])
        write_tables(state)
        progress.stage("Exporting", 1, 1)
    for text in dict.fromkeys([*export.failures, *export.notes]):
        progress.warn(text)
    data = state.folder / SLIDE_TABLE if kind == "mil" else state.folder
    return ExportedDataset(data, state.manifest, tuple(export.failures))


def corrected_slides(project: Project) -> list[SlideStore | Path]:
    """The slides with corrections or a label. Of several copies of one slide, one whose file is there is taken."""
    stores = sorted(project.stores(), key=lambda store: store.path.exists())
    corrected = {store.folder: store for store in stores if _has_work(store)}
    unopened = [each for each in project.slides.entries() if not each.is_worked_on]
    labelled = [each.located(project.folder) for each in unopened if each.label]
    return [*(corrected[folder] for folder in sorted(corrected)), *labelled]


def _has_work(store: SlideStore) -> bool:
    return bool(store.entry.label) or store.corrections().path.exists() or has_strokes(store)


@dataclass(frozen=True)
class _Export:
    state: PendingDataset
    project: Project
    tiling: Tiling
    progress: Progress
    failures: list[str]
    notes: list[str]

    def add(self, source: AnySlide) -> Iterator[float]:
        """Export one slide, yielding the share that is done. A failure is recorded, and does not stop the others."""
        yield 0
        try:
            store, revision = self._open(source), None
            if not _has_work(store):
                self.notes.append(f"{store.name} has no corrections. Make some in the viewer.")
                return
            # An edit that is made meanwhile could leave a region without its objects, so the slide is gone over again.
            while revision != (revision := store.corrections().revision()):
                yield from self._add(store)
        except PlutoError as error:
            self.failures.append(str(error))

    def _open(self, source: AnySlide) -> SlideStore:
        if not isinstance(source, SlideStore):
            listed = source if isinstance(source, Slide | ListedSlide) else ListedSlide(Path(source))
            slide = listed if isinstance(listed, Slide) else open_slide(listed.path, listed.mpp)
            return self.project.store(slide, self.progress)
        if not source.entry.identity and source.path.exists():  # Version 1 stored it, and it is not hashed yet.
            return self.project.store(source.slide, self.progress, entry=source.entry)
        return source

    def _add(self, store: SlideStore) -> Iterator[float]:
        manifest, label = self.state.manifest, store.label
        corrections, plan = store.corrections(manifest.kind), Plan()
        images: dict[str, ImageOrigin] = {}
        if manifest.kind == "mil":
            if label:
                _require_file(store)
        elif manifest.kind == "regions":
            plan = plan_masks(store, manifest, self.notes.append)
        elif corrections.regions() if manifest.kind == "tiles" else len(corrections.reviewed()):
            if (mpp := store.mpp) is None:
                raise UnknownResolutionError(
                    f"The resolution of {store.name} is unknown. Type it in the viewer, or give {option('mpp')}."
                )
            if manifest.kind == "tiles":
                plan = plan_tiles(corrections, mpp, manifest, self.tiling, self.notes.append)
            else:
                plan = plan_pieces(corrections, mpp, manifest)
        for done, make in enumerate(plan):
            yield done / len(plan)
            if piece := make():
                self._write(piece, store)
                images[piece.name] = piece.origin
        key = slide_key(corrections.slide)
        old_keys = _released_keys(store, manifest) - {key}
        kept = {name: image for name, image in manifest.images.items() if image.slide not in {key, *old_keys}}
        manifest.images = kept | images
        manifest.slides = {each: slide for each, slide in manifest.slides.items() if each not in old_keys}
        if images or (manifest.kind == "mil" and label):
            uri, group = corrections.slide.uri, store.patient
            manifest.slides[key] = SlideOrigin(name=store.name, uri=uri, mpp=store.mpp, label=label, group=group)
        else:
            manifest.slides.pop(key, None)

    def _write(self, piece: Piece, store: SlideStore) -> None:
        if not self.state.has(piece.origin.files):
            try:
                pixels = store.slide.read_resized(Box(*piece.origin.box), *piece.size)
            except PlutoError:
                _require_file(store)
                raise
            for name, values in zip(piece.origin.files, (pixels, *piece.maps()), strict=True):
                self.state.write(name, partial(Image.fromarray(values).save, compress_level=1))


def _released_keys(store: SlideStore, manifest: DatasetManifest) -> set[str]:
    """The key that version 1 gave the slide, if any. Two slides could share a key, so the name is checked too."""
    if store.entry.released_fingerprint:
        return {store.entry.released_fingerprint[:16]}
    if store.identity[:16] in manifest.slides or not manifest.slides or not store.path.exists():
        return set()
    old = manifest.slides.get(key := store.slide.released_fingerprint()[:16])
    return {key} if old and (old.name == store.name or not path_of_uri(old.uri).exists()) else set()


def _require_file(store: SlideStore) -> None:
    if not store.path.exists():
        raise PlutoError(
            f"The slide that was corrected at {store.path} is no longer there. Open it, and export it again."
        )
