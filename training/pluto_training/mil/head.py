"""Training and scoring a MIL head, from tables of slides."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_pluto.analysis.embed.plan import identity_of
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import DataCredit
from napari_pluto.models.heads.additive_mil import predict_bag
from napari_pluto.models.heads.classifier import Classifier, ClassifierCard, save_classifier
from napari_pluto.models.heads.organs import organ_reader
from napari_pluto.models.weights_file import Weights
from pluto_training.common.reporter import UNREPORTED, Reporter, counted
from pluto_training.common.scores import class_scores
from pluto_training.mil.bags import LabelledBags
from pluto_training.mil.cases import case_bags, read_cases
from pluto_training.mil.labels import normalised, read_labels
from pluto_training.mil.made_bags import make_bags
from pluto_training.mil.plan import MilPlan
from pluto_training.mil.settings import MilSettings
from pluto_training.mil.slides import (
    check_slides,
    load_bags,
    missing_slides,
)

if TYPE_CHECKING:
    from pluto_training.mil.cross_validation import TrainedMil


def fit_mil(plan: MilPlan, out: Path, reporter: Reporter = UNREPORTED) -> "TrainedMil":
    """Write the head `out`, and its report beside it. The same call resumes a run that was stopped."""
    job, recipe, runs = plan.job, plan.job.recipe, out.with_suffix(".runs")
    runs.mkdir(parents=True, exist_ok=True)  # This fails early if the folder cannot be written.
    (train, *test), identity, credit = _bags(plan, reporter)
    schedule, start = recipe.schedule.model_copy(update={"steps": recipe.schedule.steps_for(len(train.bags))}), None
    recipe = recipe.model_copy(update={"schedule": schedule})
    if plan.start:
        start = _first_weights(plan.start, train, identity)
        recipe = recipe.model_copy(update={"hidden": len(start["project.bias"])})

    from pluto_training.mil.cross_validation import train_mil
    from pluto_training.mil.report import write_outputs

    reader = organ_reader(plan.settings, identity)
    trained = train_mil(train, plan.folds, test[0] if test else None, recipe, runs, start, job.device, reporter, reader)
    inherited = plan.start.card.training_data if plan.start else ()
    card = ClassifierCard(
        kind="mil",
        description=recipe.description or f"Slide classes from {train.name}",
        tissue=recipe.tissue or (plan.start.card.tissue if plan.start else ""),
        classes=train.classes,
        embedding=plan.settings,
        backbone_identity=identity,
        training_data=tuple(dict.fromkeys((*inherited, credit))),
        licence=recipe.licence,
        limits=recipe.limits or ("" if test else "It has not been tested on slides from anywhere else."),
        scores={each.title: each.scores for each in (trained.out_of_fold, trained.test) if each},
    )
    save_classifier(out, Classifier(card, trained.weights))
    write_outputs(out, card, recipe, trained.out_of_fold, trained.test)
    return trained


def _bags(plan: MilPlan, reporter: Reporter) -> tuple[list[LabelledBags], str, DataCredit]:
    job, recipe = plan.job, plan.job.recipe
    if made := recipe.made_bags:
        made = made.model_copy(update={"mpp": job.mpp or made.mpp})
        *sets, images = make_bags(job.data, made, plan.settings, recipe.schedule.seed, job.device, reporter)
        identity, name = identity_of(plan.settings.backbone), made.name
        labels = f"the labels of {made.count:,} bags of {made.size} tiles"
    elif cases := recipe.cases:
        cases = cases.model_copy(update={"mpp": job.mpp or cases.mpp})
        pictures = read_cases(job.data, cases, cases.train)
        sets = [case_bags(pictures, cases, plan.settings, job.device, reporter)]
        if cases.test:
            test = case_bags(read_cases(job.data, cases, cases.test), cases, plan.settings, job.device, reporter)
            sets.append(replace(test, name=f"{cases.name} test"))
        identity, name, images = identity_of(plan.settings.backbone), cases.name, sum(map(len, pictures.values()))
        labels = f"the diagnoses of {len({case for case, _ in pictures}):,} cases"
    else:
        sets, identity = load_bags(plan.tables, plan.settings, job.project, job.device, reporter)
        name, images = sets[0].name, len(sets[0].bags)
        labels = f"the labels of {images:,} slides"
    credit = DataCredit(name=name, credit=recipe.data_credit, licence=recipe.data_licence, images=images, labels=labels)
    return sets, identity, credit


def _first_weights(start: Classifier, train: LabelledBags, identity: str) -> Weights:
    """The starting head's weights. Its last layer is kept only if it has all of the new classes."""
    _require_own_backbone(start, train, identity)
    weights, known = dict(start.weights), [normalised(name) for name in start.card.classes]
    last, wanted = weights.pop("score.weight"), [normalised(name) for name in train.classes]
    return weights | {"score.weight": last[[*map(known.index, wanted)]]} if set(wanted) <= set(known) else weights


def _require_own_backbone(head: Classifier, bags: LabelledBags, identity: str) -> None:
    if (head.card.backbone_identity, len(head.weights["mean"])) != (identity, bags.bags[0].width):
        raise PlutoError(
            f"The embeddings of {bags.name} are not from the weights of {head.card.embedding.backbone} that the head "
            "was trained on. Use those, or train a new head."
        )


def score_table(head: Classifier, job: MilSettings, reporter: Reporter) -> dict[str, float]:
    """The head's scores on the job's table."""
    table = read_labels(job.data, job.slides, job.mpp, head.card.classes, reporter)
    if missing := missing_slides(table):
        raise PlutoError(missing)
    check_slides([table], head.card.embedding, reporter)
    (bags,), identity = load_bags([table], head.card.embedding, job.project, job.device, reporter)
    _require_own_backbone(head, bags, identity)
    probabilities = np.array(
        [predict_bag(head, bag.batches()).probabilities for bag in counted(bags.bags, "Scoring", reporter)]
    )
    return class_scores(bags.labels, probabilities) | {"slides": len(bags.bags)}
