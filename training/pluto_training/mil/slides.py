"""From a table's slides, or its CLAM and TRIDENT files, to bags of embeddings. Free of torch."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_pluto.analysis.embed.analysis import Embed
from napari_pluto.analysis.embed.plan import identity_of, tile_grid_for
from napari_pluto.arrays import Labels
from napari_pluto.errors import ModelError, PlutoError
from napari_pluto.geometry import SAME_SCALE
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.progress import Progress
from napari_pluto.project.project import Project
from napari_pluto.slide.listing import ListedSlide
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.embeddings.embeddings import IMPORTED, Embeddings
from napari_pluto.storage.embeddings.hdf5 import read_h5
from napari_pluto.wording import option
from pluto_training.common.reporter import Reporter, counted
from pluto_training.mil.bags import LabelledBags
from pluto_training.mil.labels import LabelledSlide, LabelTable


def missing_slides(table: LabelTable) -> str:
    """A message that names every slide whose file is missing, or an empty string."""
    names = [slide.name for slide in table.slides if slide.path is None]
    return (
        f"{len(names):,} of the {len(table.slides):,} slides in {table.path.name} cannot be found in {table.folder}: "
        f"{', '.join(names)}. Correct the table, or name their folder with {option('slides')}."
        if names
        else ""
    )


def label_and_group_numbers(table: LabelTable) -> tuple[Labels, Labels]:
    """If no patients are given, each slide is its own group. The numbers do not depend on the rows' order."""
    labels = np.array([table.classes.index(slide.label) for slide in table.slides])
    return labels, np.unique([slide.group or slide.name for slide in table.slides], return_inverse=True)[1]


def settings_of_files(tables: Sequence[LabelTable]) -> EmbeddingSettings | None:
    """The settings that made the first feature file, if the tables list any."""
    path = next((slide.path for table in tables for slide in table.slides if slide.is_features), None)
    return EmbeddingSettings(**read_h5(path).origin.settings) if path else None


def settings_of_imports(
    table: LabelTable, asked: EmbeddingSettings, out: Path | None, progress: Progress
) -> EmbeddingSettings:
    """For imported features, take the tile settings from the first slide's file. They have no patch size."""
    if not asked.backbone.startswith(IMPORTED):
        return asked
    if (first := _stored(table.slides[0], Embed.from_settings(asked), Project.open(out, progress), progress)) is None:
        return asked
    return EmbeddingSettings(**asked.model_dump(include={"tile_size", "tile_mpp"}) | first.origin.settings)


def check_slides(tables: Sequence[LabelTable], settings: EmbeddingSettings, progress: Progress) -> None:
    """Open every slide, and name all that are unfit."""
    faults: dict[str, list[str]] = defaultdict(list)
    for table in tables:
        for slide in table.slides:
            try:
                _check(slide, settings)
            except ModelError:
                raise
            except PlutoError as error:
                # A whole cohort often has the same fault, so messages are grouped without their slides' names.
                faults[str(error).replace(_path(slide).name, "\0")].append(_path(slide).name)
    if faults:
        raise PlutoError(" ".join(_fault_of(names, fault) for fault, names in faults.items()))
    _warn_of_copies([slide for table in tables for slide in table.slides], progress)


def _warn_of_copies(slides: Sequence[LabelledSlide], progress: Progress) -> None:
    """Only slides of the same size can be copies, so only those are hashed."""
    sizes = {slide: _size(_open(slide)) for slide in slides if not slide.is_features}
    counts, copies = Counter(sizes.values()), defaultdict(list)
    for slide in slides:
        identity: str | None
        if slide.is_features:
            identity = read_h5(_path(slide)).origin.slide_fingerprint
        else:
            identity = _open(slide).identity(progress) if counts[sizes[slide]] > 1 else _open(slide).known_identity()
        if identity:
            copies[identity].append(slide.name)
    if same := [" and ".join(names) for names in copies.values() if len(names) > 1]:
        progress.warn(f"These slides are copies of each other, which flatters the scores: {'; '.join(same)}.")


def _size(slide: Slide) -> tuple[int, int]:
    return slide.width, slide.height


def _fault_of(names: list[str], fault: str) -> str:
    others = f" The same goes for {', '.join(names[1:])}." if names[1:] else ""
    return fault.replace("\0", names[0]) + others


def _check(slide: LabelledSlide, settings: EmbeddingSettings) -> None:
    path = _path(slide)
    if not slide.is_features:
        opened = _open(slide)
        if not settings.backbone.startswith(IMPORTED):
            tile_grid_for(opened, settings)
        return
    origin = read_h5(path).origin
    own = EmbeddingSettings(**origin.settings)
    # The names are compared first, since the file's backbone may not be available here, and is not needed.
    is_same_backbone = own.backbone == settings.backbone or origin.backbone_identity == identity_of(settings.backbone)
    if differing := [
        (name, value, getattr(settings, name))
        for name, value in own
        if name in origin.settings
        and not (is_same_backbone if name == "backbone" else value == getattr(settings, name))
    ]:
        name, value, wanted = differing[0]
        raise PlutoError(f"{path.name} was made with {name} {value}, not {wanted}. Extract all features in one way.")


def load_bags(
    tables: Sequence[LabelTable],
    settings: EmbeddingSettings,
    out: Path | None,
    device: str,
    reporter: Reporter,
) -> tuple[list[LabelledBags], str]:
    """Each table's bags, and their backbone's identity. What is not stored under `out` is embedded first."""
    slides = [slide for table in tables for slide in table.slides]
    bags = {slide: read_h5(_path(slide)) for slide in slides if slide.is_features}
    if to_embed := [slide for slide in slides if not slide.is_features]:
        analysis = Embed.from_settings(settings, device=device, is_for_head=True)
        bags |= _embedded(to_embed, analysis, Project.open(out, reporter), reporter)
    if empty := [slide.name for slide in slides if not len(bags[slide])]:
        raise PlutoError(f"No tissue was found in {', '.join(empty)}. Correct the tissue, or delete those rows.")
    first = bags[slides[0]]
    for slide, bag in bags.items():
        if (bag.width, bag.origin.backbone_identity) != (first.width, first.origin.backbone_identity):
            raise PlutoError(
                f"{slide.name} ({bag.width} features a tile) and {slides[0].name} ({first.width}) come from "
                "different backbones. Extract all features in one way."
            )
    _require_one_tile_width(bags)
    labelled = [
        LabelledBags(
            table.path.name,
            table.classes,
            [slide.name for slide in table.slides],
            [bags[slide] for slide in table.slides],
            *label_and_group_numbers(table),
            [slide.group for slide in table.slides if slide.group] or None,
        )
        for table in tables
    ]
    return labelled, first.origin.backbone_identity


def _require_one_tile_width(bags: dict[LabelledSlide, Embeddings]) -> None:
    """Another tool may cut 256 px from 20× and 40× slides alike. A head would then learn the magnification."""
    widths_um = {slide.name: bag.tiles.side * bag.origin.mpp for slide, bag in bags.items() if bag.origin.mpp}
    if widths_um and max(widths_um.values()) > SAME_SCALE * min(widths_um.values()):
        narrow, wide = (pick(widths_um, key=widths_um.__getitem__) for pick in (min, max))
        raise PlutoError(
            f"The tiles of {narrow} are {widths_um[narrow]:.0f} µm wide, and those of {wide} {widths_um[wide]:.0f}. "
            "Extract all features at one magnification."
        )


def _embedded(
    slides: Sequence[LabelledSlide], analysis: Embed, project: Project, reporter: Reporter
) -> dict[LabelledSlide, Embeddings]:
    # A slide that has never been hashed is left to the workers, which hash in parallel.
    missing = (
        ListedSlide(_path(slide), slide.mpp)
        for slide in counted(slides, "Looking for stored embeddings", reporter)
        if not _open(slide).known_identity() or _stored(slide, analysis, project, reporter) is None
    )
    reporter.embed_cohort(analysis, project, missing)
    bags = {}
    for done, slide in enumerate(slides):
        within = _WithinStage(reporter, "Embedding slides", done, len(slides))
        store = project.store(_open(slide), within, is_fresh=True)
        stored = analysis.stored(store, within)
        bags[slide] = analysis.run(store, within) if stored is None else stored
    return bags


@dataclass(frozen=True)
class _WithinStage(Progress):
    """Reports one slide's work as a single step of the cohort's."""

    outer: Progress
    title: str
    done: int
    total: int

    def stage(self, title: str, done: int = 0, total: int = 0) -> None:
        self.outer.stage(self.title, self.done, self.total)

    def check(self) -> None:
        self.outer.check()

    def warn(self, text: str) -> None:
        self.outer.warn(text)


def _stored(slide: LabelledSlide, analysis: Embed, project: Project, progress: Progress) -> Embeddings | None:
    if slide.is_features:
        return read_h5(_path(slide))
    return analysis.stored(project.store(_open(slide), progress, is_fresh=True), progress)


def _open(slide: LabelledSlide) -> Slide:
    return open_slide(_path(slide), slide.mpp)


def _path(slide: LabelledSlide) -> Path:
    assert slide.path, "Missing slides are refused first."
    return slide.path
