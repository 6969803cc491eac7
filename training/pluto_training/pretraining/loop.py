"""A pretraining run: steps, probes, checkpoints and stopping, synchronised over all processes."""

import signal
import threading
import time
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import torch

from napari_pluto.atomic import copy_whole
from napari_pluto.models.cards import Record
from napari_pluto.progress import Progress
from pluto_training.common.loop.allocator import keep_freed_memory
from pluto_training.common.loop.loading import load_ahead
from pluto_training.common.reporter import Reporter, Stopped
from pluto_training.pretraining.dashboard import PICTURED_TILES, Dashboard
from pluto_training.pretraining.data.batches import Batch, Batches, TileSource
from pluto_training.pretraining.networks.collapse import Health
from pluto_training.pretraining.networks.learner import Learner
from pluto_training.pretraining.networks.starting_point import save_encoder
from pluto_training.pretraining.probe import run_probe
from pluto_training.pretraining.probe_tiles import ProbeTiles
from pluto_training.pretraining.processes import count_workers, parts_of_batch
from pluto_training.pretraining.recipe import SCRATCH
from pluto_training.pretraining.run_files import BACKBONE_FILE, CHECKPOINT_FILE


class RunState(Record):
    step: int = 0
    looked_at: int = -1
    """The last step whose probe and pictures are done."""
    kept_step: int = 0
    """The step that the backbone file was saved at."""
    before: dict[str, float] = {}  # noqa: RUF012 - pydantic copies it.
    best: dict[str, float] = {}  # noqa: RUF012
    health: Health = Health()
    is_finished: bool = False


@dataclass(frozen=True)
class _JointProgress(Progress):
    """Stops all processes at the same call, whichever of them was asked to. Every process must make each call."""

    learner: Learner
    stopping: threading.Event
    reporter: Reporter | None

    def stage(self, title: str, done: int = 0, total: int = 0) -> None:
        if self.reporter:
            with suppress(Stopped):
                self.reporter.stage(title, done, total)
        self.check()

    def check(self) -> None:
        if self.learner.summed(torch.tensor(float(self.stopping.is_set()))):
            raise Stopped


class Run:
    """Every process makes a Run. Only the first process has a reporter and a probe, and only it writes files."""

    def __init__(
        self,
        learner: Learner,
        source: TileSource,
        folder: Path,
        stopping: threading.Event,
        reporter: Reporter | None,
        probe: ProbeTiles | None = None,
    ) -> None:
        self.learner, self.folder, self.stopping, self.reporter, self.probe = learner, folder, stopping, reporter, probe
        self.recipe, self.batches = learner.recipe, Batches(source, learner.recipe)
        self.state = RunState()
        self._together = _JointProgress(learner, stopping, reporter)
        self._waited = 0.0

    def fit(self) -> RunState:
        """Train, or carry on from the folder's checkpoint. After a stop there is one, and `Stopped` is raised."""
        keep_freed_memory()
        if (checkpoint := self.folder / CHECKPOINT_FILE).exists():
            self.state = RunState.model_validate(self.learner.load(checkpoint))
            self._keep_backbone()
        elif self.recipe.start != SCRATCH and self.learner.student.heads:
            self.learner.fit_heads(self.batches, self._together)
        first = 0 if self.state.looked_at < 0 else self.state.step + 1
        schedule, fabric = self.recipe.schedule, self.learner.fabric
        parts = parts_of_batch(schedule.batch_size, schedule.at_once, fabric.global_rank, fabric.world_size)
        steps = range(self.state.step + 1, schedule.steps + 1)
        with (
            closing(Dashboard(self.reporter, first)) if self.reporter else nullcontext() as dashboard,
            # Closed even after an error, or its workers, which outlast signals, would keep the process from ending.
            closing(self._load(steps, parts, dashboard)) as loaded,
        ):
            try:
                self._steps(steps, len(parts), loaded, dashboard)
            except Stopped:
                self._save()
                fabric.barrier()  # A scheduler may kill all processes once one has left.
                raise
        self._update(is_finished=True)
        self._save()
        fabric.barrier()
        return self.state

    def _keep_backbone(self) -> None:
        """Copy the backbone before further steps replace it, since heads may have been trained on it."""
        if self.state.step < self.recipe.schedule.steps:
            self._update(is_finished=False)
            if self.reporter and (backbone := self.folder / BACKBONE_FILE).exists():
                copy = backbone.with_stem(f"{backbone.stem}-step-{self.state.kept_step}")
                if not copy.exists():
                    copy_whole(backbone, copy)
                self.reporter.note(f"The backbone so far is kept as {copy.name}.")

    def _steps(self, steps: range, turns: int, loaded: Iterator[Batch], dashboard: Dashboard | None) -> None:
        schedule, saved_at = self.recipe.schedule, time.monotonic()
        self._evaluate_if_due(dashboard)
        self._save()  # From here on, a backbone in the folder has a checkpoint beside it.
        for step in steps:
            began, self._waited = time.perf_counter(), 0
            losses, signs = self.learner.learn(step, islice(loaded, turns), turns, self._together)
            self._update(step=step, health=self.state.health.after(signs))
            if dashboard:
                took = time.perf_counter() - began
                speed = {"Tiles a second": schedule.batch_size / took, "Share spent loading": self._waited / took}
                try:
                    dashboard.step(step, schedule.steps, losses, self.state.health, speed)
                except OSError:  # A log that cannot be written need not cost the steps.
                    self._save()
                    raise
            if self._evaluate_if_due(dashboard) or time.monotonic() - saved_at >= schedule.checkpoint_seconds:
                self._save()
                saved_at = time.monotonic()

    def _load(self, steps: range, parts: list[range], dashboard: Dashboard | None) -> Generator[Batch, None, None]:
        order = ((step, places) for step in steps for places in parts)
        began = time.perf_counter()
        workers = count_workers(self.learner.fabric.device)
        for batch in load_ahead(self.batches, order, workers, worker_init_fn=_outlast_signals):
            if isinstance(batch, Exception):
                raise batch
            self._waited += time.perf_counter() - began
            if dashboard:
                dashboard.faults(batch.faults)
            else:  # Python shows each once.
                for fault in batch.faults:
                    warnings.warn(f"Skipped: {fault}", stacklevel=1)
            yield batch
            began = time.perf_counter()

    def _evaluate_if_due(self, dashboard: Dashboard | None) -> bool:
        step, total, times = self.state.step, self.recipe.schedule.steps, self.recipe.probe.times
        is_due = self.state.looked_at < step and (step * times % total < times or step >= total)
        if is_due:
            with suppress(Stopped):
                if dashboard:
                    self._evaluate(step, dashboard)
                self._update(looked_at=step)
            self._together.check()
        return is_due

    def _evaluate(self, step: int, dashboard: Dashboard) -> None:
        learner, scores = self.learner, {}
        with learner.fabric.autocast():
            for size in self.recipe.views.patch_sizes if step and learner.student.decoder else ():
                batch = learner.fabric.to_device(self.batches.make(0, range(PICTURED_TILES), size))
                dashboard.reconstructions(step, learner.student, batch)
            if self.probe:
                scores = run_probe(
                    learner.teacher.encoder, self.probe, self.recipe.probe.patch_size, dashboard.reporter
                )
                dashboard.scores(step, scores)
        if not step:
            self._update(before=scores)
        # AUROC is the steadiest of the scores. Without a probe, the newest teacher is kept.
        elif scores.get("auroc", 1) >= self.state.best.get("auroc", 0):
            save_encoder(self.folder / BACKBONE_FILE, learner.teacher.encoder, learner.config, self.recipe, step)
            self._update(kept_step=step, best=scores)

    def _update(self, **changes: object) -> None:
        self.state = self.state.model_copy(update=changes)

    def _save(self) -> None:
        if self.reporter:
            self.learner.save(self.folder / CHECKPOINT_FILE, self.state.model_dump())


def _outlast_signals(worker: int) -> None:
    """A scheduler signals every process, and the run needs its loaders until it has saved."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
