"""Backbones and patch sizes side by side, on the same folds, as in Table 1 of the PLUTO paper."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from napari_pluto.analysis.embed.plan import identity_of
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.cards import SUFFIX
from napari_pluto.progress import Progress
from napari_pluto.wording import option
from pluto_training.common.reporter import Reporter
from pluto_training.common.scores import METRIC_NAMES
from pluto_training.mil.head import fit_mil
from pluto_training.mil.plan import MilPlan, plan_mil
from pluto_training.mil.scores import Estimate
from pluto_training.mil.settings import MilSettings

_METRICS = ("f1", "auroc")
_DOMAINS = {"in_domain": "In-domain", "ood": "OOD"}


@dataclass(frozen=True)
class ComparedHead:
    settings: EmbeddingSettings
    head: Path
    estimates: tuple[dict[str, Estimate], ...]
    """Out of fold, and then on any test table."""


def compare_heads(
    job: MilSettings, backbones: Sequence[str], patch_sizes: Sequence[int], reporter: Reporter
) -> list[ComparedHead]:
    """Train a head for each backbone and patch size, in the reporter's folder."""
    plans, heads = _plan_comparison(job, backbones, patch_sizes, reporter.folder, reporter), []
    for number, (head, plan) in enumerate(plans.items(), start=1):
        reporter.note(f"Head {number} of {len(plans)}: {head.name}")
        trained = fit_mil(plan, head, reporter)
        estimates = tuple(each.estimates for each in (trained.out_of_fold, trained.test) if each)
        heads.append(ComparedHead(plan.settings, head, estimates))
    return heads


def _plan_comparison(
    job: MilSettings, backbones: Sequence[str], patch_sizes: Sequence[int], out: Path, progress: Progress
) -> dict[Path, MilPlan]:
    """Check and plan every backbone at every patch size, before any is run. The keys are the heads to write."""
    if job.recipe.folds == 0 or job.recipe.made_bags:
        raise PlutoError(f"A comparison needs a table of slides, and folds. Give {option('folds', 2)} or more.")
    plans: dict[Path, MilPlan] = {}
    for backbone, patch_size in product([*backbones] or (None,), [*patch_sizes] or (None,)):
        plan = plan_mil(job.model_copy(update={"backbone": backbone, "patch_size": patch_size}), progress)
        identity_of(plan.settings.backbone)
        if all(plan.settings != other.settings for other in plans.values()):
            name = re.sub(r"[^\w-]+", "-", Path(plan.settings.backbone).name.removesuffix(SUFFIX))
            plans[out / f"{len(plans) + 1}-{name}-patch-{plan.settings.patch_size or 'own'}{SUFFIX}"] = plan
    return plans


def table_rows(heads: Sequence[ComparedHead]) -> list[list[str]]:
    """Percentages: the mean over the bootstrap resamples, and their standard deviation in brackets."""
    domains = list(_DOMAINS.values())[: len(heads[0].estimates)]
    rows = [["Model", "Patch size", *(f"{domain} {METRIC_NAMES[name]}" for domain in domains for name in _METRICS)]]
    for each in heads:
        cells = (estimates[name].as_in_paper() for estimates in each.estimates for name in _METRICS)
        rows.append([each.settings.backbone, str(each.settings.patch_size or "own"), *cells])
    return rows


def csv_rows(heads: Sequence[ComparedHead]) -> list[list[object]]:
    """The numbers of `table_rows` as fractions, with a column for each mean and each deviation."""
    domains = list(_DOMAINS)[: len(heads[0].estimates)]
    names = (f"{domain}_{name}{part}" for domain in domains for name in _METRICS for part in ("", "_sd"))
    rows: list[list[object]] = [["backbone", "patch_size", *names, "head"]]
    for each in heads:
        found = [estimates[name] for estimates in each.estimates for name in _METRICS]
        numbers = (round(number, 5) for estimate in found for number in (estimate.mean, estimate.deviation))
        rows.append([each.settings.backbone, each.settings.patch_size, *numbers, each.head.name])
    return rows
