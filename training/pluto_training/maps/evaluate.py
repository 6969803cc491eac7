"""Scoring a head on a folder of masks, through the very tiles that map a slide."""

import tempfile
from pathlib import Path

import numpy as np

from napari_pluto.analysis.maps.tiles import TileMapper, record_for, warm_mapper
from napari_pluto.arrays import Labels
from napari_pluto.errors import PlutoError
from napari_pluto.models.maps.card import BACKGROUND, read_map_card
from napari_pluto.progress import SILENT, Progress
from napari_pluto.slide.opening import array_slide
from napari_pluto.storage.maps.tissue_map import TissueMap
from napari_pluto.wording import option
from pluto_training.common.class_names import split_names
from pluto_training.maps.labels import LabelledPicture
from pluto_training.maps.masks import read_masks
from pluto_training.maps.scores import overlaps, pooled_dice


def evaluate_head(
    head: Path,
    data: Path,
    progress: Progress = SILENT,
    mpp: float | None = None,
    classes: str | None = None,
    device: str = "auto",
) -> dict[str, float]:
    """Pooled Dice of each class that the masks have, and their mean."""
    card = read_map_card(head)
    masked = read_masks(data, mpp, card.network.mpp, split_names(classes), card.classes, progress)
    own = (BACKGROUND, *(name for name in card.classes if name != BACKGROUND))
    if unknown := [name for name in masked.names.values() if name not in own]:
        raise PlutoError(
            f"{head.stem} has no class '{unknown[0]}'. Give {option('classes')} some of {', '.join(own[1:])}, "
            "with - for a value to leave out."
        )
    pictures, counts = masked.labelled(own), []
    for done, picture in enumerate(pictures):
        progress.stage("Scoring", done, len(pictures))
        counts.append(overlaps(_mapped(picture, head, device, progress), picture.choices, len(own)))
    return {"images": len(pictures), **pooled_dice(counts, own)}


def _mapped(picture: LabelledPicture, head: Path, device: str, progress: Progress) -> Labels:
    """On the picture's own grid."""
    slide, mapper = array_slide(picture.pixels, picture.mpp, picture.name), warm_mapper(head, device, progress)
    with tempfile.TemporaryDirectory() as folder:
        found = TissueMap(Path(folder), record_for(slide, head))
        list(TileMapper(slide, found, mapper).all_of(found.tiles(), progress.check))
        labels = found.labels()
    sides = zip(picture.choices.shape, found.shape, strict=True)
    return labels[np.ix_(*(((np.arange(n) + 0.5) // found.square).astype(int).clip(max=m - 1) for n, m in sides))]
