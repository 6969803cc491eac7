"""From a table's slides, or its CLAM and TRIDENT files, to bags of embeddings. Free of torch."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from napari_pluto.arrays import Labels
from napari_pluto.errors import ModelError, PlutoError
from napari_pluto.geometry import SAME_SCALE
from napari_pluto.inference.embed import embed, identity_of, stored_embeddings
from napari_pluto.inference.embed_plan import cell_grid_for
from napari_pluto.inference.jobs import store_root
from napari_pluto.models.embedding_settings import EmbeddingSettings
from napari_pluto.progress import Progress
from napari_pluto.results.embeddings import IMPORTED, Embeddings
from napari_pluto.results.hdf5 import read_h5
from napari_pluto.slide.listing import ListedSlide
from napari_pluto.slide.opening import open_slide
from napari_pluto.wording import option
from pluto_training.mil_bags import LabelledBags
from pluto_training.mil_labels import LabelledSlide, LabelTable

EmbedAll = Callable[[Sequence[ListedSlide], EmbeddingSettings], None]
"""Stores these slides' embeddings, perhaps on a cluster."""


def missing_slides(table: LabelTable) -> str:
    """Names every one, or is empty."""
    names = [slide.name for slide in table.slides if slide.path is None]
    return (
        f"{len(names):,} of the {len(table.slides):,} slides in {table.path.name} cannot be found in {table.folder}: "
        f"{', '.join(names)}. Correct the table, or name their folder with {option('slides')}."
        if names
        else ""
    )


def label_and_group_numbers(table: LabelTable) -> tuple[Labels, Labels]:
    """With no patients given, each slide is its own. Their numbers do not depend on the order of the rows."""
    labels = np.array([table.classes.index(slide.label) for slide in table.slides])
    return labels, np.unique([slide.group or slide.name for slide in table.slides], return_inverse=True)[1]


def settings_of_files(tables: Sequence[LabelTable]) -> EmbeddingSettings | None:
    """What made the first feature file, if the tables list any."""
    path = next((slide.path for table in tables for slide in table.slides if slide.is_features), None)
    return EmbeddingSettings(**read_h5(path).origin.settings) if path else None


def settings_of_imports(table: LabelTable, asked: EmbeddingSettings, out: Path | None) -> EmbeddingSettings:
    """Imported features have no patch size to choose, and their own tiles where those are known."""
    if not asked.backbone.startswith(IMPORTED) or (first := _stored(table.slides[0], asked, out)) is None:
        return asked
    return EmbeddingSettings(**asked.model_dump(include={"tile_size", "tile_mpp"}) | first.origin.settings)


def check_slides(tables: Sequence[LabelTable], settings: EmbeddingSettings, progress: Progress) -> None:
    """Open every slide without reading its pixels, and name all that are unfit."""
    faults: dict[str, list[str]] = defaultdict(list)
    copies: dict[str, list[str]] = defaultdict(list)
    for table in tables:
        for slide in table.slides:
            try:
                if fingerprint := _check(slide, settings):
                    copies[fingerprint].append(slide.name)
            except ModelError:
                raise
            except PlutoError as error:
                # A whole cohort often has one fault, which is then said once.
                faults[str(error).replace(_path(slide).name, "\0")].append(_path(slide).name)
    if faults:
        raise PlutoError(" ".join(_fault_of(names, fault) for fault, names in faults.items()))
    if same := [" and ".join(names) for names in copies.values() if len(names) > 1]:
        progress.warn(f"These slides are copies of each other, which flatters the scores: {'; '.join(same)}.")


def _fault_of(names: list[str], fault: str) -> str:
    others = f" The same goes for {', '.join(names[1:])}." if names[1:] else ""
    return fault.replace("\0", names[0]) + others


def _check(slide: LabelledSlide, settings: EmbeddingSettings) -> str:
    """Gives the slide's fingerprint, if it is known."""
    path = _path(slide)
    if not slide.is_features:
        opened = open_slide(path, slide.mpp)
        if not settings.backbone.startswith(IMPORTED):
            cell_grid_for(opened, settings)
        return opened.fingerprint
    origin = read_h5(path).origin
    own = EmbeddingSettings(**origin.settings)
    # A file of ours may name a backbone that is not to be had here, and needs none.
    is_same_backbone = own.backbone == settings.backbone or origin.backbone_identity == identity_of(settings.backbone)
    if differing := [
        (name, value, getattr(settings, name))
        for name, value in own
        if name in origin.settings
        and not (is_same_backbone if name == "backbone" else value == getattr(settings, name))
    ]:
        name, value, wanted = differing[0]
        raise PlutoError(f"{path.name} was made with {name} {value}, not {wanted}. Extract all features in one way.")
    return origin.slide_fingerprint


def load_bags(
    tables: Sequence[LabelTable],
    settings: EmbeddingSettings,
    out: Path | None,
    device: str,
    embed_all: EmbedAll | None,
    progress: Progress,
) -> tuple[list[LabelledBags], str]:
    """Each table's bags, and their backbone's identity. What is not stored under `out` is embedded first."""
    slides = [slide for table in tables for slide in table.slides]
    found = {slide: _stored(slide, settings, out) for slide in slides}
    if embed_all and (to_do := [ListedSlide(_path(slide), slide.mpp) for slide in slides if found[slide] is None]):
        embed_all(to_do, settings)
    bags = {
        slide: embed(open_slide(_path(slide), slide.mpp), settings, out=out, device=device) if bag is None else bag
        for slide, bag in found.items()
    }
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
    """Another tool may have cut 256 px from 20× and 40× slides alike, and a head would learn to tell the scanners."""
    widths_um = {slide.name: bag.tiles.side * bag.origin.mpp for slide, bag in bags.items() if bag.origin.mpp}
    if widths_um and max(widths_um.values()) > SAME_SCALE * min(widths_um.values()):
        narrow, wide = (pick(widths_um, key=widths_um.__getitem__) for pick in (min, max))
        raise PlutoError(
            f"The tiles of {narrow} are {widths_um[narrow]:.0f} µm wide, and those of {wide} {widths_um[wide]:.0f}. "
            "Extract all features at one magnification."
        )


def _stored(slide: LabelledSlide, settings: EmbeddingSettings, out: Path | None) -> Embeddings | None:
    if slide.is_features:
        return read_h5(_path(slide))
    return stored_embeddings(open_slide(_path(slide), slide.mpp), settings, store_root(out))


def _path(slide: LabelledSlide) -> Path:
    assert slide.path, "Missing slides are refused first."
    return slide.path
