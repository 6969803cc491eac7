"""Which slides a given resolution is for, and refusing a slide that is too coarse for a model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from napari_pluto.errors import PlutoError
from napari_pluto.geometry import MAX_ENLARGEMENT
from napari_pluto.progress import QUIET, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.formats.resolution import is_same_mpp
from napari_pluto.slide.listing import ListedSlide
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide
from napari_pluto.wording import option


def with_given_mpp(listed: Sequence[ListedSlide], mpp: float | None, progress: Progress) -> list[ListedSlide]:
    """If some of the slides have no resolution, `mpp` is for those. If all have one, it is meant to override them."""
    if not mpp:
        return list(listed)
    own: dict[ListedSlide, float | None] = {}
    for each in listed:
        progress.check()
        with suppress(PlutoError):  # Its turn will say what is wrong.
            own[each] = each.mpp or open_slide(each.path, progress=QUIET).recorded_mpp
    differing = {each: found for each, found in own.items() if found and not is_same_mpp(found, mpp)}
    kept = differing if None in own.values() else {}
    if differing:
        first, found = next(iter(differing.items()))
        which = f"{first.path.name} ({found:g})" + (f" and {len(differing) - 1:,} more" if len(differing) > 1 else "")
        progress.warn(
            f"{option('mpp')} is used for the slides with no resolution, and not for {which}. To override a slide's "
            "own, give it apart from those."
            if kept
            else f"{option('mpp')} overrides the microns per pixel of {which} with {mpp:g}."
        )
    return [each if each in kept else replace(each, mpp=mpp) for each in listed]


def require_detail(slide: Slide | SlideStore, wanted_mpp: float, who_needs: str) -> None:
    if (mpp := slide.require_mpp()) > MAX_ENLARGEMENT * wanted_mpp:
        raise PlutoError(
            f"{slide.path.name} is too coarse at {mpp:g} microns per pixel: {who_needs} "
            f"{MAX_ENLARGEMENT * wanted_mpp:g} or finer. Check the mpp, or use a closer scan."
        )
