"""The tissue that analyses visit: the user's edit of it, or else what is detected."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import shapely

from napari_pluto.arrays import Mask
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import file_digest
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.tissue import DETECTOR_VERSION, detect_tissue, margin_of
from napari_pluto.storage.tissue import Tissue, correction_path, detection_path, read_mask, write_mask


def find_tissue(store: SlideStore, progress: Progress = SILENT, *, is_corrected: bool = True) -> Tissue:
    """With `is_corrected=False`, it is the detected tissue even if the user has edited it."""
    if is_corrected and (path := saved_correction(store)):
        return Tissue(read_mask(path), store.width, store.height, store.require_mpp(), is_corrected=True)
    return detected_tissue(store, progress)


def detected_tissue(store: SlideStore, progress: Progress = SILENT) -> Tissue:
    """It is kept in the slide's folder, so the slide's pixels are read only the first time."""
    mpp = store.require_mpp()
    path = detection_path(store.folder, mpp, DETECTOR_VERSION)
    try:
        mask = read_mask(path)
    except PlutoError:  # A mask that is missing or damaged is made again.
        mask = detect_tissue(store.slide, progress)
        with suppress(OSError):  # Tissue can be looked at where it cannot be written.
            write_mask(path, mask)
    return Tissue(mask, store.width, store.height, mpp, is_corrected=False)


def tissue_without_margin(
    store: SlideStore, progress: Progress = SILENT, *, is_corrected: bool = True
) -> shapely.Geometry:
    """The area that densities are measured in. It lacks the rim of glass that detection adds to the tissue."""
    tissue, detected = find_tissue(store, progress, is_corrected=is_corrected), detected_tissue(store, progress)
    margin = margin_of(detected.mask, store)
    if margin.shape == tissue.mask.shape:
        return replace(tissue, mask=tissue.mask & ~margin).region
    return tissue.region.difference(replace(detected, mask=margin).region)


def erased_tissue(store: SlideStore, progress: Progress = SILENT) -> shapely.Geometry:
    """The detected tissue that the user has taken away."""
    if not saved_correction(store):
        return shapely.Polygon()
    return detected_tissue(store, progress).region.difference(find_tissue(store).region)


def tissue_inputs(store: SlideStore, *, is_corrected: bool = True) -> dict[str, str]:
    """What `find_tissue` depends on, for an analysis's `inputs`. It reads no pixels."""
    detector = {"tissue detector": str(DETECTOR_VERSION)}
    if not is_corrected:
        return detector
    return detector | {"tissue edit": file_digest(path) if (path := saved_correction(store)) else ""}


def saved_correction(store: SlideStore) -> Path | None:
    return path if (path := correction_path(store.folder)).exists() else None


def save_correction(store: SlideStore, mask: Mask) -> None:
    write_mask(correction_path(store.folder), mask)


def forget_correction(store: SlideStore) -> None:
    correction_path(store.folder).unlink(missing_ok=True)
