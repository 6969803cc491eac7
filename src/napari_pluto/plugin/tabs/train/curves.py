"""A job's losses and validation scores as a plot, which is drawn off the interface thread."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import QSize
from qtpy.QtGui import QImage, QPainter, QPaintEvent, QPalette, QResizeEvent, QShowEvent
from qtpy.QtWidgets import QWidget

from napari_pluto.arrays import Floats
from napari_pluto.plugin.widgets import one_shot
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress
from pluto_training.jobs.history import Curve, History

Points = dict[str, Floats]
"""Each curve's (2, n) steps and values."""

_MOST_POINTS, _MOST_CURVES, _NAME_LETTERS = 120, 8, 18
_REDRAW_MS = 1500
"""Plots are this far apart, because plotting takes processor time from the job."""
_SETTLE_MS = 50
"""The wait for the layout to give the plot its size."""
_COLOURS = ("#56b4e9", "#e69f00", "#2ec4a0", "#e07bb0", "#c9b800", "#a98fe8", "#e8684a", "#9aa0a6")


class Curves(Part, QWidget):
    def __init__(self, height: int) -> None:
        super().__init__()
        self.setMinimumHeight(height)
        self.image = QImage()
        self._history: History | None = None
        self._is_stale = False
        self._drawing = Background(self)
        self._redraw_timer = one_shot(self, _REDRAW_MS, self._draw)
        self._drawing.finished.connect(self._show)
        self._drawing.ended.connect(lambda: self._redraw_timer.start(_REDRAW_MS))

    def plot(self, history: History) -> None:
        if history is not self._history:
            self._history, self.image = history, QImage()
            self._drawing.drop()
            self._draw_afresh()
            self.update()
        self._is_stale = True
        self._draw()

    def showEvent(self, event: QShowEvent) -> None:
        self._draw_afresh()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._draw_afresh()

    def paintEvent(self, event: QPaintEvent) -> None:
        QPainter(self).drawImage(self.rect(), self.image)

    def _draw_afresh(self) -> None:
        self._is_stale = True
        if not self._drawing.is_running:
            self._redraw_timer.start(_SETTLE_MS)

    def _draw(self) -> None:
        history, is_busy = self._history, self._drawing.is_running or self._redraw_timer.isActive()
        if history and self._is_stale and self.isVisible() and not is_busy:
            self._is_stale = False
            panels = {"Loss": thinned(history.losses), "Validation": thinned(history.scores)}
            text_colour = self.palette().color(QPalette.ColorRole.WindowText).name()
            self._drawing.start(
                partial(_render, panels, history.steps, self.size(), self.devicePixelRatioF(), text_colour)
            )

    def _show(self, image: QImage) -> None:
        self.image = image
        self.update()


def thinned(curves: Mapping[str, Curve]) -> Points:
    """A long curve becomes the means of runs of steps, which also calms a noisy loss."""
    points: Points = {}
    for name, curve in [*curves.items()][:_MOST_CURVES]:
        if count := len(curve.steps):
            starts = np.linspace(0, count, min(count, _MOST_POINTS), endpoint=False).astype(int)
            sums = np.add.reduceat(np.array([curve.steps, curve.values]), starts, axis=1)
            points[name] = sums / np.diff(starts, append=count)
    return points


def _render(panels: dict[str, Points], steps: int, size: QSize, ratio: float, text_colour: str, _: Progress) -> QImage:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure((size.width() / 100, size.height() / 100), dpi=100 * ratio, facecolor="none", layout="constrained")
    font = 6.5 if size.width() < 500 else 10
    shown = {title: points for title, points in panels.items() if points} or {"Loss": {}}
    rows = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    for axes, (title, points) in zip(rows, shown.items(), strict=True):
        _plot(axes, title, points, font, text_colour)
    rows[-1].set_xlim(0, max(steps, 1))
    rows[-1].set_xlabel("Step", fontsize=font, color=text_colour, labelpad=0)
    rows[-1].locator_params(axis="x", integer=True, nbins=4)
    (canvas := FigureCanvasAgg(figure)).draw()
    pixels = np.asarray(canvas.buffer_rgba())
    return QImage(pixels.tobytes(), pixels.shape[1], pixels.shape[0], QImage.Format.Format_RGBA8888).copy()


def _plot(axes: Any, title: str, points: Points, font: float, text_colour: str) -> None:
    lines = [
        axes.plot(*curve, color=colour, linewidth=1, marker="." if curve.shape[1] < 30 else "", clip_on=False)[0]
        for curve, colour in zip(points.values(), _COLOURS, strict=False)
    ]
    axes.set_facecolor("none")
    axes.set_ylabel(title, fontsize=font, color=text_colour, labelpad=2)
    axes.tick_params(colors=text_colour, labelsize=font, length=2, pad=1)
    axes.locator_params(axis="y", nbins=3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(text_colour)
    if lines and [*points] != [title]:
        letters = _NAME_LETTERS * (1 if font < 10 else 3)
        names = [name if len(name) <= letters else f"{name[: letters - 1]}…" for name in points]
        spacing = {"handlelength": 0.8, "handletextpad": 0.4, "labelspacing": 0.1, "borderpad": 0, "borderaxespad": 0.5}
        legend = axes.legend(
            lines, names, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=font, **spacing
        )
        for text in legend.get_texts():
            text.set(color=text_colour, parse_math=False)
