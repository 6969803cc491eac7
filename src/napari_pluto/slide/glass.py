"""Where a slide lies in the image that OpenSlide shows, which is what CLAM's and TRIDENT's coordinates count from."""

from contextlib import suppress

import openslide

from napari_pluto.geometry import CROPPED_SUFFIXES, Glass
from napari_pluto.slide.slide import Slide


def glass_of(slide: Slide) -> Glass:
    left, top = slide.origin
    if left or top or slide.path.suffix.lower() in CROPPED_SUFFIXES:
        with suppress(openslide.OpenSlideError), openslide.OpenSlide(slide.path) as whole:
            return Glass(left, top, *whole.dimensions)
    return Glass(left, top, left + slide.width, top + slide.height)
