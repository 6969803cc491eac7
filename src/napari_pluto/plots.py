"""Plots as SVG or as pixels. They use no pyplot, so they need no display and leave no state."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from napari_pluto.arrays import Pixels
from napari_pluto.atomic import replacing

Plot = Callable[[Axes], None]
_MAX_NAME = 24
_HEIGHT_INCHES = 4.4
# Class names are shown as typed, not as maths. Text stays text in an SVG, since a browser has fonts for every script.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "font.size": 10,
}


def short_name(name: str) -> str:
    name = "".join(filter(str.isprintable, name))  # XML cannot hold control characters.
    return name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 1]}…"


def as_svg(draw: Plot, height_inches: float = _HEIGHT_INCHES) -> bytes:
    return _saved(draw, height_inches, format="svg", metadata={"Date": None})


def as_pixels(draw: Plot) -> Pixels:
    return np.asarray(Image.open(io.BytesIO(_saved(draw, _HEIGHT_INCHES, format="png"))).convert("RGB"))


def save_plot(draw: Plot, path: Path) -> None:
    """In the format of its suffix, and fine enough for print."""
    with replacing(path) as scratch:
        scratch.write_bytes(_saved(draw, _HEIGHT_INCHES, format=path.suffix[1:].lower(), dpi=300))


def _saved(draw: Plot, height_inches: float, **options: Any) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, file = Figure((4.6, height_inches), layout="constrained"), io.BytesIO()
        draw(figure.add_subplot())
        figure.savefig(file, **options)
    return file.getvalue()
