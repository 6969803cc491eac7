"""The plots of a MIL report."""

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from napari_pluto.plots import Plot, short_name
from pluto_training.common.scores import auroc, confusion
from pluto_training.mil.scores import Evaluation

_MAX_NAMED_CLASSES = 20


def roc_plot(evaluation: Evaluation) -> Plot:
    classes, truth = evaluation.bags.classes, evaluation.bags.labels

    def draw(axes: Axes) -> None:
        axes.plot((0, 1), (0, 1), ":", color="0.6")
        # With two classes the curves mirror each other, so only one is drawn.
        for number in np.unique(truth)[1 if len(classes) == 2 else 0 :]:
            is_positive, values = truth == number, evaluation.probabilities[:, number]
            label = f"AUROC {auroc(is_positive, values):.3f}, {short_name(classes[number])}"
            axes.plot(*roc_curve(is_positive, values)[:2], label=label)
        axes.set(xlabel="1 - specificity", ylabel="Sensitivity", aspect="equal", title="ROC")
        if len(classes) <= _MAX_NAMED_CLASSES:
            axes.legend(loc="lower right", fontsize="small", frameon=False)

    return draw


def confusion_plot(evaluation: Evaluation) -> Plot:
    names = [short_name(name) for name in evaluation.bags.classes]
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
