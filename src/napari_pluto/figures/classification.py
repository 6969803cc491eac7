"""A classification's maps: the likeliest class of each tile, or one class's scores."""

from dataclasses import dataclass

import numpy as np

from napari_pluto.arrays import Floats, Labels, Pixels
from napari_pluto.colours import GREY_COLOUR, class_colours
from napari_pluto.errors import PlutoError
from napari_pluto.figures.legend import ColourScale, Legend, Note, Swatches
from napari_pluto.figures.maps import Shading, tile_shading
from napari_pluto.figures.scales import (
    DIVERGING,
    UNKNOWN_COLOUR,
    Limits,
    look_up,
    opaque,
    probability_title,
    robust_limit,
    scale_colours,
    scale_labels,
    value_colours,
)
from napari_pluto.storage.embeddings.classifications import Classification

CLASS_MAP = "Class map"


@dataclass(frozen=True)
class Scale:
    colormap: str
    limits: Limits
    ends: tuple[str, str]


@dataclass(frozen=True, eq=False)
class RankedClassification:
    classification: Classification
    winners: Labels
    """(N,), each tile's highest class."""
    highest: Floats
    """(N,), its score for that class. From a tile head, it is NaN for unknown tissue."""
    limit: float
    """Where a scale of contributions ends, on either side of zero."""

    @property
    def is_mil(self) -> bool:
        return self.classification.kind == "mil"


def ranks_of(result: Classification) -> tuple[Labels, Floats, float]:
    """The `winners`, `highest` and `limit`, which are too slow to work out at each move of a threshold."""
    values = result.scores.values
    return values.argmax(axis=1), values.max(axis=1), robust_limit(values[result.scores.is_known])


@dataclass(frozen=True, eq=False)
class ClassificationMap:
    outcome: RankedClassification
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
            return CLASS_MAP
        name = self.classes[self.chosen]
        return f"For and against {name}" if self.outcome.is_mil else probability_title(name)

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

    def legend(self) -> Legend:
        result, scale = self.outcome.classification, self.scale
        keys: list[Swatches | ColourScale] = [] if scale else [Swatches(self.title, class_colours(self.classes))]
        if scale and self.has_values:
            keys.append(ColourScale(self.title, scale_colours(scale.colormap), scale_labels(scale.limits, scale.ends)))
        unknown = Swatches("", {"Unknown tissue": GREY_COLOUR} if result.unknown_share else {})
        return [*keys, unknown, *(Note(f"Warning: {text}", is_warning=True) for text in result.warnings)]


def classification_shading(result: Classification, heat_class: str | None, opacity: float) -> Shading:
    """A tile head's class map, or one class's scores. For a MIL head, the default class is the predicted one."""
    classes, ranked = result.scores.classes, RankedClassification(result, *ranks_of(result))
    if heat_class not in (None, *classes):
        raise PlutoError(f"{result.head_name} has no class '{heat_class}'. Give one of: {', '.join(classes)}.")
    name = (heat_class or result.prediction or classes[0]) if ranked.is_mil else heat_class
    shown = ClassificationMap(ranked, None if name is None else classes.index(name), 0)
    return tile_shading(result.scores.tiles.raster(), shown.colours(), shown.legend(), opacity)
