"""Refusing a slide that is too coarse for a model."""

from napari_pluto.errors import PlutoError
from napari_pluto.geometry import MAX_ENLARGEMENT
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide


def require_detail(slide: Slide | SlideStore, wanted_mpp: float, who_needs: str) -> None:
    if (mpp := slide.require_mpp()) > MAX_ENLARGEMENT * wanted_mpp:
        raise PlutoError(
            f"{slide.path.name} is too coarse at {mpp:g} microns per pixel: {who_needs} "
            f"{MAX_ENLARGEMENT * wanted_mpp:g} or finer. Check the mpp, or use a closer scan."
        )
