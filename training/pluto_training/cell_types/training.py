"""Training a cell-types head: a network, or else logistic regression on cached tokens with a penalty that is chosen."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_pluto.analysis.cell_types.heads import classifier_of
from napari_pluto.analysis.cell_types.predict import warm_reader
from napari_pluto.analysis.stains.fit import looks_like_h_and_e
from napari_pluto.arrays import Floats, Labels
from napari_pluto.class_names import is_tumour
from napari_pluto.colours import class_colours
from napari_pluto.errors import Check
from napari_pluto.models.cards import BackboneRecord
from napari_pluto.models.cell_types.head import BOTH_STAINS, H_AND_E, TypesCard, TypesHead, save_types_head
from napari_pluto.models.cell_types.nucleus_tokens import load_token_reader
from napari_pluto.models.weights_file import Weights
from pluto_training.cell_types.data import labelled_nuclei_of
from pluto_training.cell_types.features import fit_reduction, head_weights
from pluto_training.cell_types.job import CellTypesSettings, TypesPlan, plan_types
from pluto_training.cell_types.network.run import NetworkRun
from pluto_training.cell_types.pictures import dotted
from pluto_training.cell_types.scores import evaluate_types
from pluto_training.cell_types.tokens import TokenCache
from pluto_training.common.datasets import Sample
from pluto_training.common.loop.fit import report_to
from pluto_training.common.probe import Examples, Probe, choose_penalty
from pluto_training.common.reporter import Reporter
from pluto_training.common.scores import named, type_scores
from pluto_training.jobs.kind import Outcome
from pluto_training.jobs.verdict import judge_classifier, paired_margin

_SCENES = 3
_MOSTLY = 0.8
_SAMPLED_NUCLEI = 12_000
"""Enough to find the tokens' principal components."""


class _Item(NamedTuple):
    """One image's typed nuclei."""

    sample: Sample
    points: Floats
    labels: Labels
    copies: int
    is_held: bool


def run_job(job: CellTypesSettings, reporter: Reporter) -> Outcome:
    """The same call carries on from the tokens or the checkpoint that are kept in the reporter's folder."""
    reporter.stage("Reading the data")
    plan = plan_types(job, reporter)
    recipe, start = plan.recipe, plan.start
    if recipe.network:
        return _train_network(plan, reporter)
    reader = warm_reader(start, job.device) if start else load_token_reader(recipe.tokens, recipe.backbone, job.device)
    # A network's values are its own, so they are kept apart from another's.
    folder = reporter.folder / "tokens"
    cache = TokenCache(
        reader, folder / start.features_digest[:12] if start and start.network else folder, recipe.dab, recipe.seed
    )
    items = _items(plan)
    views = [(item, copy) for item in items for copy in range(1 + item.copies)]
    share, random, sampled = _SAMPLED_NUCLEI / sum(len(item.labels) for item, _ in views), np.random.default_rng(0), []
    for done, (item, copy) in enumerate(views):
        check = partial(reporter.stage, "Looking at the nuclei", done, len(views))
        check()
        tokens = cache.tokens(item.sample, item.points, copy, check)
        sampled.append(tokens[random.random(len(tokens)) < share])

    reporter.stage("Choosing features")
    reduction = None if start else fit_reduction(np.concatenate(sampled, dtype=np.float32), recipe.tokens.groups)
    describe = reduction or (start.features if start else None)
    assert describe is not None
    examples = _examples(items, cache, describe, partial(reporter.stage, "Choosing features"))
    probe = Probe(len(plan.classes), recipe.steps, _start_layer(start, plan.classes) if start else None)
    is_held = np.repeat([item.is_held for item in items], [len(item.labels) for item in items])
    labels, penalty = examples.labels[is_held], float(np.median(recipe.penalties))
    answers: dict[str, Labels] = {}
    if all(len(np.unique(examples.labels[rows])) > 1 for rows in (is_held, ~is_held)):
        if start and set(plan.classes) <= set(start.card.classes):
            numbers = np.array([(*plan.classes, name).index(name) for name in start.card.classes])
            answers["Before"] = numbers[classifier_of(start, "").codes(examples.features[: len(is_held)][is_held])]
        best = choose_penalty(probe, examples, np.where(is_held, 0, -1), recipe.penalties, reporter)
        penalty, answers["After"] = best.penalty, best.probabilities.argmax(axis=1)
        _show(plan, [item for item in items if item.is_held], answers | {"Your labels": labels}, reporter)
    scores = {view: type_scores(labels, said, plan.classes) for view, said in answers.items()}

    reporter.stage("Fitting the head")
    layer = probe.fit(examples, ~is_held if recipe.validation else np.ones_like(is_held), penalty)
    weights = head_weights(reduction, layer, examples) if reduction else {**(start.weights if start else {}), **layer}
    write_head(plan, weights, reader.backbone.record, scores.get("After", {}), reporter)
    shutil.rmtree(folder, ignore_errors=True)
    held_out, start_name = f"{len(labels):,} held-out nuclei", job.start_from.stem if job.start_from else ""
    margin = paired_margin(labels, *(said == labels for said in answers.values())) if "Before" in answers else 0
    return judge_classifier(scores.get("Before", {}), scores.get("After", {}), held_out, start_name, margin=margin)


def _train_network(plan: TypesPlan, reporter: Reporter) -> Outcome:
    run = NetworkRun(plan, partial(reporter.stage, "Outlining the nuclei"))
    network = run.train(reporter.checkpoints, report_to(reporter, named))
    reporter.stage("Choosing features")
    scores = run.held_out_scores(network)
    write_head(plan, run.head_weights(network), run.backbone.record, scores, reporter)
    return judge_classifier({}, scores, f"{sum(plan.counts(plan.held_out)):,} held-out nuclei", "")


def write_head(
    plan: TypesPlan, weights: Weights, backbone: BackboneRecord, held_out: dict[str, float], reporter: Reporter
) -> None:
    """With its card, which gains the scores of each test set as they come."""
    card = _card(plan, backbone, held_out)
    save_types_head(reporter.head, head := TypesHead(card, weights))
    for name, images in plan.tests.items():
        found = evaluate_types(head, images, plan.job.device, progress=reporter, title=f"Scoring {name} test")
        card = card.model_copy(update={"scores": card.scores | {f"{name} test": found}})
        save_types_head(reporter.head, replace(head, card=card))


def _items(plan: TypesPlan) -> list[_Item]:
    items = []
    for part in plan.parts:
        for is_held, samples in ((False, part.split.training), (True, part.split.held_out)):
            copies = 0 if is_held and plan.recipe.validation else part.source.copies
            for sample in samples:
                points, labels = labelled_nuclei_of(sample)
                if (labels >= 0).any():
                    items.append(_Item(sample, points[labels >= 0], labels[labels >= 0], copies, is_held))
    return items


def _examples(
    items: list[_Item], cache: TokenCache, describe: Callable[[Floats], np.ndarray], check: Check
) -> Examples:
    """Each nucleus is its own picture. The nuclei as they are come first, in order."""
    firsts, features, owners = np.cumsum([0, *(len(item.labels) for item in items)]), [], []
    for copy in range(1 + max(item.copies for item in items)):
        for first, item in zip(firsts, items, strict=False):
            if copy <= item.copies:
                check()
                features.append(describe(cache.tokens(item.sample, item.points, copy, check)))
                owners.append(first + np.arange(len(item.labels)))
    joined, labels = np.concatenate(owners), np.concatenate([item.labels for item in items])
    return Examples(np.concatenate(features, dtype=np.float32), joined, np.arange(len(joined)) >= firsts[-1], labels)


def _start_layer(start: TypesHead, classes: Sequence[str]) -> Weights:
    """A new type starts as the mean of the known ones."""
    rows = [(*start.card.classes, name).index(name) for name in classes]
    layer = {name: start.weights[name] for name in ("weight", "bias")}
    return {name: np.concatenate([array, array.mean(axis=0, keepdims=True)])[rows] for name, array in layer.items()}


def _show(plan: TypesPlan, held: list[_Item], answers: dict[str, Labels], reporter: Reporter) -> None:
    colours, first = class_colours(plan.classes, plan.start.card.colours if plan.start else None), 0
    for item in held[:_SCENES]:
        rows = slice(first, first := first + len(item.labels))
        views = {view: dotted(item.sample, item.points, said[rows], colours) for view, said in answers.items()}
        reporter.picture(item.sample.name, views)


def _is_h_and_e(plan: TypesPlan) -> bool:
    """Such a head is marked as unreliable on IHC."""
    samples = [sample for part in plan.parts for sample in part.split.training]
    return bool(np.mean([looks_like_h_and_e([sample.pixels[::4, ::4]]) for sample in samples]) > _MOSTLY)


def _card(plan: TypesPlan, backbone: BackboneRecord, held_out: dict[str, float]) -> TypesCard:
    job, recipe, start = plan.job, plan.recipe, plan.start.card if plan.start else None
    parts = plan.parts[:-1] if recipe.validation else plan.parts
    credits = [
        *(start.training_data if start else ()),
        *(part.credit(not (recipe.validation or recipe.network)) for part in parts),
    ]
    tumours = (name for name in plan.classes if (start and name == start.tumour) or is_tumour(name))
    how = f"Fine-tuned from {job.start_from.stem}" if job.start_from else "Trained"
    scored = f"{plan.parts[-1].name} validation" if recipe.validation else "held out"
    return TypesCard(
        description=recipe.description or f"{how} on {' and '.join(part.name for part in parts)}.",
        classes=plan.classes,
        tumour=next(tumours, ""),
        colours={name: colour for name, colour in (start.colours if start else {}).items() if name in plan.classes},
        stain=recipe.stain or (BOTH_STAINS if recipe.network else H_AND_E if _is_h_and_e(plan) else ""),
        tokens=recipe.tokens,
        backbone=backbone,
        training_data=tuple(dict.fromkeys(credits)),
        licence=start.licence if start and recipe.licence == "unstated" else recipe.licence,
        limits=recipe.limits,
        scores={scored: held_out} if held_out else {},
    )
