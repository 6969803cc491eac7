"""What the results of all analyses share."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import napari_pluto
from napari_pluto.errors import PlutoError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from napari_pluto.slide.slide import Slide


class SlideFile(NamedTuple):
    """Unlike an open slide, it can be pickled."""

    path: Path
    mpp: float | None


@dataclass(frozen=True, eq=False)
class Plottable:
    """Slides and figures lie above storage, so it reaches them as a user would, by the public functions."""

    slide_file: SlideFile | None = field(default=None, kw_only=True, compare=False, repr=False)

    def plot(self, show: str | None = None, *, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw this over its slide, on matplotlib axes whose coordinates are level-0 pixels.

        `show` is what to colour by: `types` or `grades` for nuclei, or a class for its heatmap.
        The options are those of `figure`, such as `region` and `width`.
        """
        if (slide := self.opened_slide()) is None:
            raise PlutoError("This result's slide cannot be opened. Draw it with figure(slide, show=result).")
        return napari_pluto.plot(slide, show=[(self, show)], ax=ax, **options)

    def opened_slide(self) -> "Slide | None":
        """None if its file is unknown, or away."""
        with suppress(PlutoError):
            return napari_pluto.open_slide(*self.slide_file) if self.slide_file else None
        return None
