"""What a MIL run leaves beside its head: predictions and scores as CSV, and a report in one HTML file."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from markupsafe import Markup

from napari_pluto.html_page import fact_table, joined, plot_figure, table, tag, write_page
from napari_pluto.models.heads.classifier import ClassifierCard
from napari_pluto.plots import as_svg
from napari_pluto.tables import write_table
from pluto_training.common.scores import METRIC_NAMES, class_scores, confusion
from pluto_training.mil.plots import confusion_plot, roc_plot
from pluto_training.mil.recipe import MilRecipe
from pluto_training.mil.scores import BOOTSTRAPS, Evaluation

Rows = Iterable[Sequence[object]]
OUTPUTS = ("report.html", "scores.csv", "out-of-fold.csv", "test-predictions.csv")
"""Each is named `<head's stem>.<this>`."""
_MISTAKES = 20


def output_paths(head: Path) -> list[Path]:
    return [head.with_name(f"{head.stem}.{name}") for name in OUTPUTS]


def write_outputs(head: Path, card: ClassifierCard, recipe: MilRecipe, *evaluations: Evaluation | None) -> None:
    """`evaluations` are the one out of fold, and the one on the test table."""
    report, scores, *predictions = output_paths(head)
    for path, evaluation in zip(predictions, evaluations, strict=True):
        if evaluation:
            write_table(path, _prediction_rows(evaluation))
        else:
            path.unlink(missing_ok=True)  # It would describe an earlier head.
    present = [each for each in evaluations if each]
    write_table(scores, _score_rows(present))
    write_page(report, head.stem, [_method(card, recipe), *map(_section, present)])


def _prediction_rows(evaluation: Evaluation) -> Rows:
    bags, probabilities = evaluation.bags, evaluation.probabilities
    columns = {
        "slide": bags.names,
        "group": bags.group_names,
        "fold": None if evaluation.folds is None else (evaluation.folds + 1).tolist(),
        "label": [bags.classes[label] for label in bags.labels],
        "prediction": [bags.classes[label] for label in probabilities.argmax(axis=1)],
        # In full, since rounding would tie the surest slides and change their AUROC.
        **{f"p_{name}": column.tolist() for name, column in zip(bags.classes, probabilities.T, strict=True)},
    }
    filled = {name: column for name, column in columns.items() if column is not None}
    return [list(filled), *zip(*filled.values(), strict=True)]


def _score_rows(evaluations: list[Evaluation]) -> Rows:
    yield "slides", "metric", "value", "bootstrap_mean", "bootstrap_sd", "low_95", "high_95"
    for evaluation in evaluations:
        for name, each in evaluation.estimates.items():
            numbers = (each.value, each.mean, each.deviation, each.low, each.high)
            yield evaluation.title, name, *(round(number, 5) for number in numbers)


def _method(card: ClassifierCard, recipe: MilRecipe) -> Markup:
    embedding, schedule = card.embedding, recipe.schedule
    facts = {
        "For": card.tissue,
        "Limits": card.limits,
        "Classes": ", ".join(card.classes),
        "Trained on": "; ".join(f"{data.name}: {data.labels}" for data in card.training_data),
        "Embeddings": ", ".join(f"{name} {value}" for name, value in embedding if value is not None),
        "Training": ", ".join(f"{name} {value}" for name, value in (("hidden", recipe.hidden), *schedule)),
    }
    return joined([tag("p", card.description), tag("p", "AdditiveMIL on a frozen backbone."), fact_table(facts)])


def _section(evaluation: Evaluation) -> Markup:
    bags, estimates = evaluation.bags, evaluation.estimates
    patients = f" of {int(bags.groups.max()) + 1:,} patients" if bags.group_names else ""
    source = "the final head" if evaluation.folds is None else "the head that was trained on the other folds"
    plots = (("ROC curves", as_svg(roc_plot(evaluation))), ("Confusion matrix", as_svg(confusion_plot(evaluation))))
    parts = [
        tag("h2", evaluation.title),
        tag(
            "p",
            f"{len(bags.names):,} slides{patients}, each predicted by {source}. "
            f"F1 and AUROC are means over the classes. The spread is over {BOOTSTRAPS:,} bootstrap resamples of the "
            f"{'patients' if patients else 'slides, as no patients were given'}.",
        ),
        table(
            ("Score", "Value", "95% interval", "Mean (SD), %"),
            (
                (title, f"{each.value:.3f}", f"{each.low:.3f} to {each.high:.3f}", each.as_in_paper())
                for title, each in ((title, estimates[name]) for name, title in METRIC_NAMES.items())
            ),
        ),
        *(plot_figure(svg, name) for name, svg in plots),
        table(("Class", "Slides", "Sensitivity", "Specificity"), _class_rows(evaluation)),
        table(("Fold", "Slides", *METRIC_NAMES.values()), _fold_rows(evaluation)),
        table(("Surest mistakes", "Label", "Predicted", "Probability"), _mistake_rows(evaluation), words=3),
    ]
    return joined(parts)


def _class_rows(evaluation: Evaluation) -> Rows:
    counts = confusion(evaluation.bags.labels, evaluation.probabilities)
    for number in np.unique(evaluation.bags.labels):
        right, size, predicted = counts[number, number], counts[number].sum(), counts[:, number].sum()
        specificity = 1 - (predicted - right) / (counts.sum() - size)
        yield evaluation.bags.classes[number], size, f"{right / size:.3f}", f"{specificity:.3f}"


def _fold_rows(evaluation: Evaluation) -> Rows:
    for fold in () if evaluation.folds is None else np.unique(evaluation.folds):
        held_out = evaluation.folds == fold
        scores = class_scores(evaluation.bags.labels[held_out], evaluation.probabilities[held_out])
        yield fold + 1, held_out.sum(), *(f"{scores[name]:.3f}" for name in METRIC_NAMES)


def _mistake_rows(evaluation: Evaluation) -> Rows:
    bags, predicted, confidence = evaluation.bags, evaluation.probabilities.argmax(1), evaluation.probabilities.max(1)
    wrong = np.flatnonzero(predicted != bags.labels)
    for row in wrong[np.argsort(-confidence[wrong])][:_MISTAKES]:
        yield bags.names[row], bags.classes[bags.labels[row]], bags.classes[predicted[row]], f"{confidence[row]:.3f}"
