"""One result of a study, plotted by label or by any other column."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from matplotlib.axes import Axes

from napari_pluto.errors import PlutoError
from napari_pluto.plots import Plot, short_name
from napari_pluto.project.receipts import Cell
from napari_pluto.runner.cases.scores import Row
from napari_pluto.runner.cases.table import UP_TO_DATE

_MOST_GROUPS = 30
_LEAST_FOR_A_BOX = 5
_BLUE = "#0072b2"
_TITLES = {
    "ki67_index": "Ki-67 index (%)",
    "positive_percent": "Positive cells (%)",
    "h_score": "H-score",
    "tumour_stroma_ratio": "Tumour-stroma ratio",
    "count": "Cells",
    "per_mm2": "Cells per mm²",
}


def number_in(cell: Cell) -> float | None:
    """The user's own columns are text, even where they hold numbers."""
    try:
        number = float(cell) if cell is not None else math.nan
    except ValueError:
        return None
    return number if math.isfinite(number) else None


@lru_cache(maxsize=2**14)
def sort_key(cell: Cell) -> tuple[float, str]:
    """Numbers come first, by size, and then text, with "case 2" before "case 10"."""
    number = number_in(cell)
    text = re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(cell or "").casefold())
    return (math.inf, text) if number is None else (number, "")


def result_plot(rows: Sequence[Row], result: str, by: str) -> Plot:
    """A dot for each slide, with each group's median, and its quartiles if it has enough slides."""
    groups: dict[str, list[tuple[float, bool]]] = defaultdict(list)
    for row in rows:
        if (value := number_in(row.get(result))) is not None:
            group = "" if row.get(by) is None else str(row[by])
            groups[group].append((value, row["status"] not in UP_TO_DATE))
    if not groups:
        raise PlutoError("No case has this result yet.")
    if len(groups) > _MOST_GROUPS:
        raise PlutoError(f"{len(groups):,} groups are too many to plot. Choose a column with {_MOST_GROUPS} or fewer.")
    names = sorted(groups, key=lambda name: (not name, sort_key(name)))

    def draw(axes: Axes) -> None:
        for place, name in enumerate(names):
            values, is_old = map(np.array, zip(*groups[name], strict=True))
            if len(values) >= _LEAST_FOR_A_BOX:
                low, high = np.percentile(values, [25, 75])
                axes.bar(place, high - low, 0.6, low, color="0.9", edgecolor="0.6").patches[0].sticky_edges.y.clear()
            axes.hlines(np.median(values), place - 0.3, place + 0.3, "black")
            # Steps of the golden ratio spread the dots evenly, and alike each time.
            across = place + 0.4 * ((np.argsort(np.argsort(values)) * 0.618 + 0.5) % 1 - 0.5)
            axes.scatter(across, values, 22, np.where(is_old, "white", _BLUE), edgecolors=_BLUE, zorder=3)
        is_crowded = sum(len(short_name(name)) + 4 for name in names) > 50
        blank = "none" if len(names) > 1 else "all slides"
        labels = [
            f"{short_name(name) or blank}{' ' if is_crowded else chr(10)}(n = {len(groups[name])})" for name in names
        ]
        axes.set_xticks(range(len(names)), labels, rotation=90 * is_crowded)
        title = _TITLES.get(result) or "".join(filter(str.isprintable, result))
        axes.set(xlim=(-0.6, len(names) - 0.4), xlabel=short_name(by), ylabel=title)
        axes.spines[["top", "right"]].set_visible(False)
        if any(is_old for group in groups.values() for _, is_old in group):
            axes.set_title("Hollow dots may be outdated.", fontsize="small")

    return draw
