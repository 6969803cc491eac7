"""Exporting what users have reviewed, named and labelled as data to train on."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import get_args

from PIL import Image

from napari_pluto import locations
from napari_pluto.errors import PlutoError, UnknownResolutionError
from napari_pluto.geometry import Box
from napari_pluto.inference.dataset_pieces import Piece, plan_pieces, slide_key
from napari_pluto.inference.dataset_tables import SLIDE_TABLE, write_tables
from napari_pluto.inference.dataset_tiles import Tiling, plan_tiles
from napari_pluto.results.correction_file import FILE_NAME, SlideRecord
from napari_pluto.results.corrections import Corrections, open_corrections, stored_corrections
from napari_pluto.results.dataset_folder import NextState, changing
from napari_pluto.results.dataset_manifest import DatasetKind, DatasetManifest, ImageOrigin, SlideOrigin
from napari_pluto.slide.listing import ListedSlide
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide

AnySlide = Slide | ListedSlide | str | os.PathLike[str]
_NOTHING = {
    "nuclei": "No region is marked as reviewed for nuclei. Correct one in the viewer, and mark it.",
    "glands": "No region is marked as reviewed for glands. Correct one in the viewer, and mark it.",
    "tiles": "There is no named region to cut tiles from. Draw a region in the viewer, and name it.",
    "mil": "No slide has a label. Label slides in the viewer.",
}
_STEPS_A_SLIDE = 1000


@dataclass(frozen=True)
class ExportedDataset:
    data: Path
    """What `train` takes: the folder, or for `mil` the table in it."""
    manifest: DatasetManifest
    failures: tuple[str, ...]
    """Why slides could not be exported. What the data set had of those stays."""

    def __str__(self) -> str:
        images, kind = self.manifest.images.values(), self.manifest.kind
        slides = _some(len(self.manifest.slides), "slide")
        if kind == "mil":
            labels = {slide.label.casefold() for slide in self.manifest.slides.values()}
            return f"{slides} with {_some(len(labels), 'label')}"
        if kind == "tiles":
            classes = {Path(image.files[0]).parent for image in images}
            return f"{_some(len(images), 'tile')} in {_some(len(classes), 'class', 'classes')} from {slides}"
        objects = _some(sum(image.objects for image in images), "nucleus" if kind == "nuclei" else "gland", kind)
        return f"{objects} in {_some(len({(image.slide, image.region) for image in images}), 'region')} of {slides}"


def export_dataset(
    kind: DatasetKind,
    out: str | os.PathLike[str],
    slides: Iterable[AnySlide] | None = None,
    *,
    root: str | os.PathLike[str] | None = None,
    tiling: Tiling | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    on_warning: Callable[[str], None] = warnings.warn,
) -> ExportedDataset:
    """Add to the data set in `out`, or make it. What it had of these slides is replaced, and other slides stay.

    `kind` is nuclei or glands (reviewed regions), tiles (named regions) or mil (slide labels). Without `slides`, all
    that have corrections are taken. `root` is where those are kept, if not where the viewer keeps them. If
    `on_progress` raises, the data set stays as it was.
    """
    if kind not in get_args(DatasetKind):
        raise PlutoError(f"There is no data set for '{kind}'. Give one of: {', '.join(get_args(DatasetKind))}.")
    results = Path(root) if root else locations.results_dir()
    sources = [*(correction_files(results) if slides is None else slides)]
    with changing(Path(out), kind) as state:
        export, had_slides = _Export(state, results, tiling or Tiling(), [], []), bool(state.manifest.slides)
        if kind == "tiles":
            export.tiling.record_in(state.manifest)
        for number, source in enumerate(sources):
            for share in export.add(source):
                on_progress(int((number + share) * _STEPS_A_SLIDE), len(sources) * _STEPS_A_SLIDE)
        if not state.manifest.slides and not had_slides:
            raise PlutoError([*export.failures, *export.notes, _NOTHING[kind]][0])
        write_tables(state)
        on_progress(1, 1)
    for text in dict.fromkeys([*export.failures, *export.notes]):
        on_warning(text)
    data = state.folder / SLIDE_TABLE if kind == "mil" else state.folder
    return ExportedDataset(data, state.manifest, tuple(export.failures))


def correction_files(root: Path) -> list[Path]:
    """Each stands for its slide in `export_dataset`."""
    return sorted(root.glob(f"*/{FILE_NAME}"))


@dataclass(frozen=True)
class _Export:
    state: NextState
    root: Path
    tiling: Tiling
    failures: list[str]
    notes: list[str]

    def add(self, source: AnySlide) -> Iterator[float]:
        """Yields the share that is done. A slide that fails stops no other."""
        yield 0
        try:
            corrections, slide = self._open(source)
            revision = 0
            # An edit that is made meanwhile could leave a region without its objects, so the slide is gone over again.
            while corrections and revision != (revision := corrections.revision()):
                yield from self._add(replace(corrections, kind=self.state.manifest.kind), slide)
        except PlutoError as error:
            self.failures.append(str(error))

    def _open(self, source: AnySlide) -> tuple[Corrections | None, Callable[[], Slide]]:
        """The slide is opened only if its pixels are needed."""
        if isinstance(source, Path) and source.name == FILE_NAME:
            stored = stored_corrections(source)
            return stored, cache(lambda: _reopened(stored))
        listed = source if isinstance(source, Slide | ListedSlide) else ListedSlide(Path(source))
        slide = listed if isinstance(listed, Slide) else open_slide(listed.path, listed.mpp)
        corrections = open_corrections(slide, root=self.root)
        if not (stored := stored_corrections(corrections.path)):
            self.notes.append(f"{slide.path.name} has no corrections. Make some in the viewer.")
            return None, lambda: slide
        # What the user typed in the viewer counts for more than what the file says.
        record = corrections.slide.model_copy(update={"mpp": listed.mpp or stored.slide.mpp or slide.mpp})
        return replace(corrections, slide=record), lambda: slide

    def _add(self, corrections: Corrections, slide: Callable[[], Slide]) -> Iterator[float]:
        manifest, record, notes = self.state.manifest, corrections.slide, corrections.notes()
        images: dict[str, ImageOrigin] = {}
        if manifest.kind == "mil":
            if notes.label and not record.path.exists():
                raise _moved(record)
        elif corrections.regions() if manifest.kind == "tiles" else len(corrections.reviewed()):
            mpp = record.mpp or slide().mpp
            if mpp is None:
                raise UnknownResolutionError(
                    f"The resolution of {record.path.name} is unknown. Type it in the viewer, or give it with --mpp."
                )
            if manifest.kind == "tiles":
                plan = plan_tiles(corrections, mpp, manifest, self.tiling, self.notes.append)
            else:
                plan = plan_pieces(corrections, mpp, manifest)
            for done, make in enumerate(plan):
                yield done / len(plan)
                if piece := make():
                    self._write(piece, slide)
                    images[piece.name] = piece.origin
        key = slide_key(record)
        manifest.images = {name: image for name, image in manifest.images.items() if image.slide != key} | images
        if images or (manifest.kind == "mil" and notes.label):
            name = record.path.name.encode(errors="backslashreplace").decode()
            known = {"label": notes.label, "group": notes.group}
            manifest.slides[key] = SlideOrigin(name=name, uri=record.uri, mpp=record.mpp, **known)
        else:
            manifest.slides.pop(key, None)

    def _write(self, piece: Piece, slide: Callable[[], Slide]) -> None:
        if not self.state.has(piece.origin.files):
            pixels = slide().read_resized(Box(*piece.origin.box), *piece.size)
            for name, values in zip(piece.origin.files, (pixels, *piece.maps()), strict=True):
                self.state.write(name, partial(Image.fromarray(values).save, compress_level=1))


def _reopened(corrections: Corrections | None) -> Slide:
    assert corrections is not None
    record = corrections.slide
    if not record.path.exists() or (slide := open_slide(record.path)).fingerprint != record.fingerprint:
        raise _moved(record)
    return slide


def _moved(slide: SlideRecord) -> PlutoError:
    return PlutoError(f"The slide that was corrected at {slide.path} is no longer there. Open it, and export it again.")


def _some(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
