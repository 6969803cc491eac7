"""From slides and images to a backbone file."""

import threading
from contextlib import ExitStack
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from napari_pluto.errors import PlutoError, is_out_of_memory
from napari_pluto.models.runtime.device import choose_device
from napari_pluto.progress import SILENT
from pluto_training.common.reporter import Reporter
from pluto_training.common.scores import named
from pluto_training.jobs.kind import Outcome
from pluto_training.jobs.verdict import compared
from pluto_training.pretraining.data.catalogue import write_catalogue
from pluto_training.pretraining.data.sampler import Sampler
from pluto_training.pretraining.loop import Run, RunState
from pluto_training.pretraining.networks.learner import Learner
from pluto_training.pretraining.plan import Plan, claim_folder
from pluto_training.pretraining.probe_tiles import ProbeTiles, read_probe_tiles
from pluto_training.pretraining.processes import join_processes
from pluto_training.pretraining.recipe import PretrainRecipe
from pluto_training.pretraining.run_files import BACKBONE_FILE, CATALOGUE_FILE, CHECKPOINT_FILE

_NO_DIFFERENCE = 0.002
_MANY_TILES = 500_000


def pretrain(plan: Plan, folder: Path, device: str, stopping: threading.Event, reporter: Reporter | None) -> Outcome:
    """Called again on the same folder, it carries on. Of several processes, only the first has a reporter."""
    fabric = join_processes(choose_device(device, reporter or SILENT), plan.recipe.schedule.precision)
    with ExitStack() as stack:
        probe, is_ready = None, False
        try:
            if reporter:
                _lock(folder, stack)
                probe = _prepare(plan, folder, reporter)
                _warn_of_length(plan.recipe, fabric.device, reporter)
            is_ready = True
        finally:  # The others wait here, and would otherwise each end in a traceback.
            is_ready = fabric.broadcast(is_ready)
        if not is_ready:
            raise PlutoError("The first process could not begin, and has said why.")
        sampler = Sampler(folder / CATALOGUE_FILE, plan.weights, plan.mpps, plan.recipe.tiles)
        try:
            progress = Run(Learner(plan.recipe, fabric), sampler, folder, stopping, reporter, probe).fit()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise PlutoError("The device has run out of memory. Lower at_once in the recipe's schedule.") from error
    return _outcome(progress, probe)


def _lock(folder: Path, stack: ExitStack) -> None:
    try:
        stack.enter_context(FileLock(folder / ".pretraining.lock", timeout=0))
    except Timeout as error:
        raise PlutoError(f"A run is going on in {folder} already. Give another folder.") from error


def _warn_of_length(recipe: PretrainRecipe, device: torch.device, reporter: Reporter) -> None:
    steps, batch_size = recipe.schedule.steps, recipe.schedule.batch_size
    if device.type == "cpu" and steps * batch_size > _MANY_TILES:
        reporter.note(
            f"{steps:,} steps of {batch_size:,} tiles may take weeks on a CPU. What a recipe leaves out is set for "
            'a GPU, unless its first line is base = "pretrain-cpu".'
        )


def _prepare(plan: Plan, folder: Path, reporter: Reporter) -> ProbeTiles | None:
    for scratch in folder.glob(".*.part"):  # A killed run's are as large as a checkpoint.
        scratch.unlink()
    has_learnt = (folder / CHECKPOINT_FILE).exists()
    if (folder / BACKBONE_FILE).exists() and not has_learnt:
        raise PlutoError(f"{folder} has a backbone, but no checkpoint to resume. Give another folder.")
    claim_folder(folder, plan, has_learnt)
    if not (has_learnt and (folder / CATALOGUE_FILE).exists()):
        sources = [plan.files_with_mpp(source, reporter) for source in range(len(plan.paths))]
        write_catalogue(folder / CATALOGUE_FILE, sources, reporter)
    return read_probe_tiles(plan.probe, plan.recipe.probe.patch_size, reporter) if plan.probe else None


def _outcome(progress: RunState, probe: ProbeTiles | None) -> Outcome:
    alarm = progress.health.alarm
    if not (probe and progress.best):
        verdict = f"The backbone is that of the last step, {progress.kept_step:,}. With no probe, it has no score."
        return Outcome(verdict=f"{alarm} {verdict}".strip(), is_worse=bool(alarm), made=BACKBONE_FILE)
    before, after = progress.before["auroc"], progress.best["auroc"]
    how, is_worse = compared(before, after, _NO_DIFFERENCE)
    verdict = (
        f"The new backbone is {how} its start: the probe's AUROC went from {before:.3f} to {after:.3f} on "
        f"{probe.is_held_out.sum():,} held-out tiles, at step {progress.kept_step:,}. {alarm}"
    ).strip()
    scores = named(progress.before), named(progress.best)
    return Outcome(verdict=verdict, is_worse=is_worse, before=scores[0], after=scores[1], made=BACKBONE_FILE)
