"""The tissue that jobs visit: the user's correction, or else what is detected."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import shapely

from napari_pluto import locations
from napari_pluto.arrays import Mask
from napari_pluto.errors import PlutoError
from napari_pluto.results.tissue import Tissue, correction_path, detection_path, read_mask, write_mask
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.tissue import DETECTOR_VERSION, detect_tissue, margin_of

__all__ = [
    "Tissue",
    "detected_tissue",
    "erased_tissue",
    "find_tissue",
    "forget_correction",
    "save_correction",
    "saved_correction",
    "tissue_without_margin",
]


def find_tissue(slide: Slide, root: Path, on_progress: Callable[[int, int], None] = lambda done, total: None) -> Tissue:
    """A correction under `root` comes first, then one from the viewer. `on_progress` may raise to cancel."""
    if path := saved_correction(slide, root):
        return Tissue(read_mask(path), slide.width, slide.height, slide.require_mpp(), is_corrected=True)
    return detected_tissue(slide, root, on_progress)


def detected_tissue(slide: Slide, root: Path, on_progress: Callable[[int, int], None]) -> Tissue:
    """Without any correction. It is cached under `root`."""
    mpp = slide.require_mpp()
    path = detection_path(root, slide.fingerprint, mpp, DETECTOR_VERSION)
    try:
        mask = read_mask(path)
    except PlutoError:  # Missing or damaged, a cache is made again.
        mask = detect_tissue(slide, on_progress)
        with suppress(OSError):  # Tissue can be looked at where it cannot be written.
            write_mask(path, mask)
    return Tissue(mask, slide.width, slide.height, mpp, is_corrected=False)


def tissue_without_margin(slide: Slide, root: Path) -> shapely.Geometry:
    """What densities are per mm² of. Whatever the user has painted in keeps its size."""
    tissue, detected = find_tissue(slide, root), detected_tissue(slide, root, lambda done, total: None)
    margin = margin_of(detected.mask, slide)
    if margin.shape == tissue.mask.shape:
        return replace(tissue, mask=tissue.mask & ~margin).region
    return tissue.region.difference(replace(detected, mask=margin).region)


def erased_tissue(slide: Slide, root: Path, on_progress: Callable[[int, int], None]) -> shapely.Geometry:
    """What was detected, and the user has taken away."""
    if not saved_correction(slide, root):
        return shapely.Polygon()
    return detected_tissue(slide, root, on_progress).region.difference(find_tissue(slide, root).region)


def saved_correction(slide: Slide, root: Path) -> Path | None:
    paths = (correction_path(folder, slide.fingerprint) for folder in (root, locations.results_dir()))
    return next((path for path in paths if path.exists()), None)


def save_correction(slide: Slide, root: Path, mask: Mask) -> None:
    write_mask(correction_path(root, slide.fingerprint), mask)


def forget_correction(slide: Slide, root: Path) -> None:
    while path := saved_correction(slide, root):
        path.unlink()
