"""The plots of a MIL report, as SVG or as pixels. They use no pyplot, so they need no display and leave no state."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import roc_curve

from napari_pluto.arrays import Pixels
from pluto_training.mil_scores import Evaluation, auroc, confusion

_MAX_NAMED_CLASSES = 20
_MAX_NAME = 24
# A class's name is neither maths nor TeX. The browser draws it, since it has every script's letters.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "font.size": 10,
}


Plot = Callable[[Axes], None]


def roc_plot(evaluation: Evaluation) -> Plot:
    classes, truth = evaluation.bags.classes, evaluation.bags.labels

    def draw(axes: Axes) -> None:
        axes.plot((0, 1), (0, 1), ":", color="0.6")
        # Of two classes, one's curve is the other's mirrored.
        for number in np.unique(truth)[1 if len(classes) == 2 else 0 :]:
            is_positive, values = truth == number, evaluation.probabilities[:, number]
            label = f"AUROC {auroc(is_positive, values):.3f}, {_short(classes[number])}"
            axes.plot(*roc_curve(is_positive, values)[:2], label=label)
        axes.set(xlabel="1 - specificity", ylabel="Sensitivity", aspect="equal", title="ROC")
        if len(classes) <= _MAX_NAMED_CLASSES:
            axes.legend(loc="lower right", fontsize="small", frameon=False)

    return draw


def confusion_plot(evaluation: Evaluation) -> Plot:
    names = [_short(name) for name in evaluation.bags.classes]
    counts = confusion(evaluation.bags.labels, evaluation.probabilities)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)

    def draw(axes: Axes) -> None:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
        axes.set(xlabel="Predicted", ylabel="Label", title="Confusion")
        if len(names) <= _MAX_NAMED_CLASSES:
            axes.set_xticks(range(len(names)), names, rotation=30, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(len(names)), names)
            for (row, column), count in np.ndenumerate(counts):
                colour = "white" if shares[row, column] > 0.5 else "black"
                axes.text(column, row, str(count), ha="center", va="center", color=colour)

    return draw


def _short(name: str) -> str:
    name = "".join(filter(str.isprintable, name))  # XML has no way to write the others.
    return name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 1]}…"


def as_svg(draw: Plot) -> bytes:
    return _saved(draw, format="svg", metadata={"Date": None})


def as_pixels(draw: Plot) -> Pixels:
    return np.asarray(Image.open(io.BytesIO(_saved(draw, format="png"))).convert("RGB"))


def _saved(draw: Plot, **options: Any) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, file = Figure((4.6, 4.4), layout="constrained"), io.BytesIO()
        draw(figure.add_subplot())
        figure.savefig(file, **options)
    return file.getvalue()
