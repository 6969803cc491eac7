"""Slides to try the product on."""

from pathlib import Path

import pooch
import tifffile
from skimage import data

from napari_pluto import locations
from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError

CMU_URL = "https://openslide.cs.cmu.edu/download/openslide-testdata/Aperio/CMU-1-Small-Region.svs"
CMU_SHA256 = "ed92d5a9f2e86df67640d6f92ce3e231419ce127131697fbbce42ad5e002c8a7"
IHC_MPP = 0.5
"""Judged from the size of its nuclei: the picture records no resolution."""


def ihc_sample() -> Path:
    """scikit-image's colonic glands, in haematoxylin and DAB. Needs no download."""
    path = locations.samples_dir() / "immunohistochemistry.tif"
    if not path.exists():
        with replacing(path) as scratch:
            per_cm = 10_000 / IHC_MPP
            tifffile.imwrite(scratch, data.immunohistochemistry(), resolution=(per_cm, per_cm), resolutionunit=3)
    return path


def cmu_sample() -> Path:
    """Skin in H&E, from OpenSlide's test data (Carnegie Mellon, CC0). Downloads 2 MB, once."""
    folder, name = locations.samples_dir(), CMU_URL.rsplit("/", 1)[1]
    try:
        return Path(pooch.retrieve(CMU_URL, f"sha256:{CMU_SHA256}", name, folder))
    except (OSError, ValueError) as error:
        raise PlutoError(
            f"The sample could not be downloaded ({type(error).__name__}). Save {CMU_URL} in {folder}."
        ) from error
