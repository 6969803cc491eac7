"""The plots of a scored slide."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes

from napari_pluto.analysis.score.counts import RegionScore
from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.colours import GRADE_COLOURS
from napari_pluto.plots import Plot, short_name
from napari_pluto.storage.nuclei.measurements import MEASURES
from napari_pluto.storage.positivity import GRADE_NAMES, grades

GRADE_INKS = [f"#{bytes(colour).hex()}" for colour in GRADE_COLOURS]
_BINS, _MOST_BARS = 60, 12


def histogram_plot(scoring: Scoring) -> Plot:
    """A histogram of the graded measurement with its thresholds, or on H&E of the nuclei's areas."""
    name, thresholds = scoring.graded.name if scoring.staining else "area_um2", scoring.thresholds
    values = scoring.values(name)
    top = float(np.quantile(np.nan_to_num(values[scoring.scorer.rows()]), 0.995))
    edges = np.linspace(0, max(top, 1.2 * thresholds[-1], 0.1), _BINS + 1)
    counts, middles = scoring.scorer.histogram(values, edges), (edges[1:] + edges[:-1]) / 2

    def draw(axes: Axes) -> None:
        inks = [GRADE_INKS[grade] for grade in grades(middles, thresholds)] if scoring.staining else GRADE_INKS[0]
        axes.bar(middles, counts, edges[1], color=inks)
        axes.set(xlabel=MEASURES[name].label, ylabel="Nuclei", xlim=edges[[0, -1]])
        axes.spines[["top", "right"]].set_visible(False)
        if scoring.staining:
            for threshold, grade in zip(thresholds, GRADE_NAMES[1:], strict=True):
                axes.axvline(threshold, color="0.2", linestyle=":", linewidth=1)
                axes.text(threshold, 1, f" {grade}", transform=axes.get_xaxis_transform(), va="top")

    return draw


def bar_plot(scores: Sequence[RegionScore], has_dab: bool, name_of: Callable[[RegionScore], str]) -> Plot:
    """The first scores' shares of each grade; or, without DAB, their densities."""
    shown = [score for score in scores if score.count][:_MOST_BARS]
    places = range(len(shown))

    def draw(axes: Axes) -> None:
        if has_dab:
            shares = np.array([100 * np.divide(score.grades, score.measured or 1) for score in shown])
            # The strongest come first, so that the positive share reads off the axis.
            for grade in reversed(range(len(GRADE_NAMES))):
                left = shares[:, grade + 1 :].sum(axis=1)
                axes.barh(places, shares[:, grade], 0.6, left, color=GRADE_INKS[grade], label=GRADE_NAMES[grade])
            axes.set(xlabel="% of nuclei", xlim=(0, 100))
            axes.figure.legend(loc="outside upper center", ncols=len(GRADE_NAMES), frameon=False, fontsize="small")
        else:
            axes.barh(places, [score.per_mm2 or 0 for score in shown], 0.6, color=GRADE_INKS[0])
            axes.set(xlabel="Nuclei per mm²")
        axes.set_yticks(places, [short_name(name_of(score)) for score in shown])
        axes.set_ylim(max(len(shown), 3) - 0.5, -0.5)
        axes.spines[["top", "right"]].set_visible(False)

    return draw
