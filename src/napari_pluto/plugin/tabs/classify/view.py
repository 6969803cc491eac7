"""A classified slide's map with the numbers and words beside it, which the panel and the exported picture share."""

from dataclasses import dataclass

import numpy as np

from napari_pluto.arrays import Pixels
from napari_pluto.colours import class_colours
from napari_pluto.figures.classification import ClassificationMap
from napari_pluto.figures.legend import Legend, Note
from napari_pluto.figures.maps import tile_shading
from napari_pluto.figures.render import FigureSpec, width_for
from napari_pluto.geometry import whole_box
from napari_pluto.html_page import RESEARCH_ONLY
from napari_pluto.plugin.tabs.classify.outcome import ClassifiedSlide
from napari_pluto.plugin.widgets.class_list import area_column, area_text

_FIGURE_SIDES = (1600, 5000)
"""The least and the most pixels along the slide's longer side. Between them, each tile gets one."""


@dataclass(frozen=True, eq=False)
class MapView(ClassificationMap):
    outcome: ClassifiedSlide

    def swatches(self) -> Pixels | None:
        """The classes' colours, where the map is drawn in them."""
        return np.array(list(class_colours(self.classes).values()), np.uint8) if self.chosen is None else None

    def legend(self) -> Legend:
        return [*super().legend(), Note(self.threshold_note())]

    def figure(self, opacity: float) -> FigureSpec:
        """The whole slide with this map, and all that is needed to read it."""
        slide, raster, result = self.outcome.slide, self.outcome.raster, self.outcome.classification
        box = whole_box(slide)
        side = int(np.clip(max(box.width, box.height) / raster.step, *_FIGURE_SIDES))
        numbers = "; ".join(f"{name}: {text}" for name, text in zip(self.classes, self.class_results(), strict=True))
        about = f"{slide.path.name}, by the head {result.head_name}. {self.outcome.about_head} {RESEARCH_ONLY}"
        caption = [*map(Note, (f"{self.coverage()}. {numbers}.", self.unknown_note(), about))]
        shading = tile_shading(raster, self.colours(), self.legend(), opacity)
        return FigureSpec(slide, box, width_for(box, side), [shading], caption)

    def class_results(self) -> list[str]:
        """For each class, the slide's probability or else the area where it is the likeliest."""
        outcome, result = self.outcome, self.outcome.classification
        if not outcome.has_answer:
            return ["no answer"] * len(self.classes)
        if result.probabilities is not None:
            return [f"{_percent(each)}{', unreliable' if result.warnings else ''}" for each in result.probabilities]
        areas = np.bincount(outcome.winners, outcome.areas_mm2 * (outcome.highest >= self.cut), len(self.classes))
        return area_column(areas)

    def coverage(self) -> str:
        """A sentence on the area that the results cover."""
        share, area = self.outcome.tissue_share, f"{area_text(self.outcome.areas_mm2.sum())} mm²"
        if share == 1:
            where = "all the tissue" if self.outcome.analysis.tissue_only else "all the slide with its glass"
            figures = "Probabilities for" if self.outcome.is_mil else "Areas in"
            return f"{figures if self.outcome.has_answer else 'No answer for'} {where}, {area}"
        return f"Only part of the slide: {area}, {_percent(share, 0)} of its tissue"

    def unknown_note(self) -> str:
        if not (area := float(self.outcome.areas_mm2 @ ~self.outcome.classification.scores.is_known)):
            return ""
        return f"Grey is unknown tissue, {area_text(area)} mm², which is left out."

    def threshold_note(self) -> str:
        if not self.threshold or not self.outcome.has_answer:
            return ""
        if self.outcome.is_mil:
            return f"Tiles within ±{self.cut:.2g} are left clear."
        area = float(self.outcome.areas_mm2 @ (self.values >= self.cut))
        return f"{area_text(area)} mm² has a probability of {self.cut:.2f} or more."

    def describe(self, tile: int) -> str:
        if (unknown := self.outcome.classification.scores.unknown) is not None and unknown[tile]:
            return "tissue that this head does not know"
        name = self.classes[self.outcome.winners[tile] if self.chosen is None else self.chosen]
        value = self.values[tile]
        if self.outcome.is_mil:
            return f"{value:+.3g}, {'against' if value < 0 else 'for'} {name}"
        return f"{name}, probability {value:.2f}"


def _percent(share: float, decimals: int = 1) -> str:
    """Format a percentage, without ever rounding it to 0% or 100%."""
    least = 0.01 / 10**decimals
    if share < least or share > 1 - least:
        return f"under {least:.{decimals}%}" if share < least else f"over {1 - least:.{decimals}%}"
    return f"{share:.{decimals}%}"
