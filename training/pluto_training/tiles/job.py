"""The data check and the runner of a `tiles` job."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from napari_pluto.arrays import Pixels
from napari_pluto.models.heads.classifier import load_classifier, save_classifier
from napari_pluto.progress import Progress
from napari_pluto.slide.formats.picture import on_white
from pluto_training.common.reporter import Reporter
from pluto_training.common.scores import class_scores
from pluto_training.jobs.kind import Outcome
from pluto_training.jobs.verdict import judge_classifier, paired_margin
from pluto_training.tiles.head import HeldOut, fit_tiles
from pluto_training.tiles.plan import TilePlan, plan_tiles
from pluto_training.tiles.settings import TilesSettings

_SHEET_SIDE, _SQUARE_PX, _CAPTION_PX, _BORDER_PX = 4, 128, 20, 3
_RIGHT, _WRONG = "#1b7837", "#c51b1b"
_MOST_SHEETS = 12


def check(settings: TilesSettings, progress: Progress) -> str:
    plan = _plan(settings, progress)
    return f"{len(plan.train.labels):,} pictures of {len(plan.train.classes)} classes."


def run(settings: TilesSettings, reporter: Reporter) -> Outcome:
    """Embeddings are cached as they are made, and the fits are quick, so there is no checkpoint."""
    plan = _plan(settings, reporter)
    head, held_out = fit_tiles(plan, settings.device, reporter)
    save_classifier(reporter.head, head)
    start = settings.start_from.stem if settings.start_from else ""
    if held_out is None:
        return judge_classifier({}, {}, "", start)
    classes, before, margin = plan.train.classes, {}, 0.0
    predicted = {"After" if plan.start else "Held out": [classes[each] for each in held_out.after.argmax(axis=1)]}
    if plan.start and held_out.before is not None:
        known = [name.casefold() for name in plan.start.card.classes]
        if all(name.casefold() in known for name in classes):
            places = np.array([known.index(name.casefold()) for name in classes])
            before = class_scores(places[held_out.labels], held_out.before)
            was_right = held_out.before.argmax(axis=1) == places[held_out.labels]
            margin = paired_margin(held_out.labels, was_right, held_out.after.argmax(axis=1) == held_out.labels)
        predicted = {"Before": [plan.start.card.classes[each] for each in held_out.before.argmax(axis=1)]} | predicted
    _show_pictures(held_out, classes, predicted, reporter)
    if plan.split.endswith("by picture"):
        reporter.note("Pictures were held out one by one, not by slide, so other slides will likely score lower.")
    after = class_scores(held_out.labels, held_out.after)
    return judge_classifier(before, after, f"{len(held_out.labels):,} held-out pictures", start, margin=margin)


def _plan(settings: TilesSettings, progress: Progress) -> TilePlan:
    start = load_classifier(settings.start_from) if settings.start_from else None
    return plan_tiles(settings.data, settings.recipe.at_mpp(settings.mpp), start, settings.embedding, progress)


def _show_pictures(
    held_out: HeldOut, classes: Sequence[str], predicted: dict[str, list[str]], reporter: Reporter
) -> None:
    """Show a random sample of each class, so that the share of red frames reflects the error rate."""
    random = np.random.default_rng(0)
    for label in np.unique(held_out.labels)[:_MOST_SHEETS]:
        rows = random.permutation(np.flatnonzero(held_out.labels == label))[: _SHEET_SIDE**2]
        paths = [held_out.pictures[row] for row in rows]
        views = {
            view: _contact_sheet(paths, [names[row] for row in rows], classes[label])
            for view, names in predicted.items()
        }
        reporter.picture(f"Held-out {classes[label]}", views)


def _contact_sheet(paths: Sequence[Path], predictions: Sequence[str], truth: str) -> Pixels:
    width, height = _SQUARE_PX + 2 * _BORDER_PX, _SQUARE_PX + _BORDER_PX + _CAPTION_PX
    sheet = Image.new("RGB", (_SHEET_SIDE * width, -(-len(paths) // _SHEET_SIDE) * height), "white")
    for number, (path, prediction) in enumerate(zip(paths, predictions, strict=True)):
        square = Image.new("RGB", (width, height), _RIGHT if prediction.casefold() == truth.casefold() else _WRONG)
        with Image.open(path) as image:
            square.paste(ImageOps.fit(Image.fromarray(on_white(image)), (_SQUARE_PX,) * 2), (_BORDER_PX,) * 2)
        ImageDraw.Draw(square).text(
            (_BORDER_PX + 2, height - _CAPTION_PX + 1), prediction, font=ImageFont.load_default(14)
        )
        sheet.paste(square, (number % _SHEET_SIDE * width, number // _SHEET_SIDE * height))
    return np.asarray(sheet)
