"""Where a slide's tissue is, found without hashing the slide or adding it to a project."""

from contextlib import suppress

from napari_pluto import locations
from napari_pluto.analysis.tissue.finding import saved_correction
from napari_pluto.arrays import Mask
from napari_pluto.errors import PlutoError
from napari_pluto.project.project import Project
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.tissue import DETECTOR_VERSION, detect_tissue
from napari_pluto.storage.tissue import detection_path, read_mask, write_mask


def tissue_mask(slide: Slide) -> Mask:
    """The user's edited mask in the default project, or else the detected tissue, which is cached."""
    if identity := slide.known_identity():
        for store in Project.open().stores():
            if store.identity == identity and (edit := saved_correction(store)):
                return read_mask(edit)
    path = detection_path(locations.cache_dir() / "pretraining" / slide.stamp(), slide.require_mpp(), DETECTOR_VERSION)
    with suppress(PlutoError):  # A mask that is missing or damaged is made again.
        return read_mask(path)
    mask = detect_tissue(slide)
    with suppress(OSError):
        write_mask(path, mask)
    return mask
