"""TCGA's lung adenocarcinoma against squamous cell carcinoma, by AdditiveMIL, with each patient in one part."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence

from pydantic import NonNegativeInt

from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.cards import SUFFIX
from napari_pluto.slide.opening import open_slide
from napari_pluto.tables import write_table
from napari_pluto.wording import option
from pluto_training.mil.head import fit_mil
from pluto_training.mil.plan import plan_mil
from pluto_training.mil.recipe import MilRecipe
from pluto_training.mil.settings import MilSettings
from pluto_training.paper.benchmark import BenchmarkRecipe, BenchmarkResult, BenchmarkRun, check_counts
from pluto_training.paper.gdc import CLASSES, GdcSlide, read_gdc

_PARTS = ("test", "development")


class NsclcRecipe(BenchmarkRecipe):
    seed: NonNegativeInt = 0
    """Of the order in which patients are drawn."""
    training: MilRecipe = MilRecipe()


def run_nsclc(run: BenchmarkRun) -> BenchmarkResult:
    recipe = run.read_recipe(NsclcRecipe)
    usable, left_out = _usable(run, read_gdc(run.download, recipe.expected))
    parts = draw_parts(usable, recipe.counts, recipe.seed)
    counts = {name: len(slides) for name, slides in parts.items()}
    check_counts(run, recipe, counts)
    test, development = (run.out / f"{run.benchmark}-{part}.csv" for part in _PARTS)
    for part, table in zip(_PARTS, (test, development), strict=True):
        slides = [slide for label in CLASSES for slide in parts[f"{part} {label}"]]
        rows = [[str(slide.path and slide.path.absolute()), slide.label, slide.patient] for slide in slides]
        write_table(table, [["slide", "label", "group"], *rows])

    schedule = recipe.training.schedule
    changes = {
        "data_credit": recipe.credit,
        "data_licence": recipe.licence,
        "schedule": schedule.model_copy(update={"steps": run.steps or schedule.steps}),
        "embedding": run.embedding_settings(recipe.training.embedding or EmbeddingSettings()),
    }
    training = recipe.training.model_copy(update=changes)
    job = MilSettings(
        data=development,
        recipe=training,
        test=test,
        embeddings=run.embeddings or run.out / "embeddings",
        device=run.device,
    )
    head = run.out / f"{run.benchmark}{SUFFIX}"
    trained = fit_mil(plan_mil(job, run.reporter), head, run.reporter)
    assert trained.test
    estimates = trained.test.estimates
    scores = {name: each.mean for name, each in estimates.items()}
    scores |= {f"{name}_sd": each.deviation for name, each in estimates.items()}
    details = {"test, without resampling": trained.test.scores}
    settings = training.model_dump(mode="json") | {"split_seed": recipe.seed}
    return BenchmarkResult(run.benchmark, recipe, counts, settings, {"test, in domain": scores}, details, left_out)


def draw_parts(slides: Sequence[GdcSlide], counts: dict[str, int], seed: int) -> dict[str, list[GdcSlide]]:
    """Whole patients fill "test LUAD" and the like to their `counts`, or in proportion if there are too few."""
    parts = {}
    for label in CLASSES:
        patients = defaultdict(list)
        for slide in slides:
            if slide.label == label:
                patients[slide.patient].append(slide)
        # A hash gives the same order on every machine, and one patient more or less moves no other.
        waiting = sorted(patients, key=lambda patient: hashlib.sha256(f"{seed} {patient}".encode()).digest())
        names = [f"{part} {label}" for part in _PARTS]
        if unknown := [name for name in names if name not in counts]:
            raise PlutoError(f"The recipe has no count for '{unknown[0]}'. Add one under [counts].")
        share = min(1, sum(map(len, patients.values())) / sum(counts[name] for name in names))
        for name in names:
            drawn: list[GdcSlide] = []
            for patient in waiting:
                if len(drawn) + len(patients[patient]) <= math.ceil(share * counts[name]):
                    drawn += patients.pop(patient)
            parts[name], waiting = drawn, [patient for patient in waiting if patient in patients]
    return parts


def _usable(run: BenchmarkRun, listed: list[GdcSlide]) -> tuple[list[GdcSlide], list[str]]:
    """The slides to draw from, and the names of the others. A few of TCGA's record no resolution."""
    absent = [slide.name for slide in listed if slide.path is None]
    if absent and not run.allows_partial:
        raise PlutoError(
            f"{len(absent):,} of the {len(listed):,} listed slides are missing from {run.download} or cut short, such "
            f"as {absent[0]}. Run gdc-client again, or give {option('partial')} to draw from the others."
        )
    unscaled = [slide.name for slide in listed if slide.path and open_slide(slide.path).mpp is None]
    if unscaled:
        run.reporter.warn(f"These slides record no resolution, and are left out: {', '.join(unscaled)}.")
    left_out = {*absent, *unscaled}
    return [slide for slide in listed if slide.name not in left_out], sorted(left_out)
