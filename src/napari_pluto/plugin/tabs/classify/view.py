"""The choice of map for a classified slide. The panel and the exported picture both draw it, so they agree."""

from dataclasses import dataclass

import numpy as np

from napari_pluto.arrays import Floats, Pixels
from napari_pluto.colours import class_colours
from napari_pluto.figures.legend import ColourScale, Legend, Note, Swatches
from napari_pluto.figures.maps import doubts_about, tile_shading
from napari_pluto.figures.render import FigureSpec, width_for
from napari_pluto.figures.scales import (
    DIVERGING,
    UNKNOWN_COLOUR,
    Limits,
    look_up,
    opaque,
    scale_colours,
    scale_labels,
    value_colours,
)
from napari_pluto.geometry import whole_box
from napari_pluto.html_page import RESEARCH_ONLY
from napari_pluto.plugin.tabs.classify.outcome import ClassifiedSlide
from napari_pluto.plugin.widgets.class_list import area_column, area_text

_FIGURE_SIDES = (1600, 5000)
"""The least and the most pixels along the slide's longer side. Between them, each tile gets one."""


@dataclass(frozen=True)
class Scale:
    colormap: str
    limits: Limits
    ends: tuple[str, str]


@dataclass(frozen=True, eq=False)
class MapView:
    outcome: ClassifiedSlide
    chosen: int | None
    """The class whose values are shown, or None for a tile head's class map."""
    threshold: float
    """The threshold, as a share of the scale's upper end."""

    @property
    def classes(self) -> tuple[str, ...]:
        return self.outcome.classification.scores.classes

    @property
    def values(self) -> Floats:
        scores = self.outcome.classification.scores
        return self.outcome.highest if self.chosen is None else scores.values[:, self.chosen]

    @property
    def title(self) -> str:
        if self.chosen is None:
            return "Class map"
        return f"{'For and against' if self.outcome.is_mil else 'Probability of'} {self.classes[self.chosen]}"

    @property
    def scale(self) -> Scale | None:
        if self.outcome.is_mil:
            return Scale(DIVERGING, (-self.outcome.limit, self.outcome.limit), ("against", "for"))
        return None if self.chosen is None else Scale("viridis", (0, 1), ("", ""))

    @property
    def has_values(self) -> bool:
        return self.outcome.classification.unknown_share != 1

    @property
    def cut(self) -> float:
        """The threshold, in the values' own units."""
        return self.threshold * (self.outcome.limit if self.outcome.is_mil else 1)

    def colours(self) -> Pixels:
        """(N, 4)"""
        if scale := self.scale:
            colours = value_colours(self.values, scale.colormap, scale.limits, self.cut)
        else:
            winners = np.where(self.outcome.highest >= self.cut, self.outcome.winners, -1)
            colours = look_up(opaque(list(class_colours(self.classes).values())), winners)
        if (unknown := self.outcome.classification.scores.unknown) is not None:
            colours[unknown] = UNKNOWN_COLOUR
        return colours

    def swatches(self) -> Pixels | None:
        """The classes' colours, where the map is drawn in them."""
        return np.array(list(class_colours(self.classes).values()), np.uint8) if self.chosen is None else None

    def legend(self) -> Legend:
        """For a figure."""
        result, scale = self.outcome.classification, self.scale
        keys: list[Swatches | ColourScale] = [] if scale else [Swatches(self.title, class_colours(self.classes))]
        if scale and self.has_values:
            keys.append(ColourScale(self.title, scale_colours(scale.colormap), scale_labels(scale.limits, scale.ends)))
        return [*keys, *doubts_about(result), Note(self.threshold_note())]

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
