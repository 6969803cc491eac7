"""What a run shows of itself, to the Training panel and to TensorBoard alike."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from napari_pluto.arrays import Pixels
from pluto_training.common.reporter import Reporter, Stopped
from pluto_training.common.scores import named
from pluto_training.pretraining.data.batches import Batch
from pluto_training.pretraining.networks.collapse import Health
from pluto_training.pretraining.networks.student import LOSS_TITLES, Student

BOARD_DIR = "tensorboard"
PICTURED_TILES = 4
_MOST_FAULTS = 200
_GREY = 128


class Dashboard:
    """Nothing here raises `Stopped`: the processes must agree on when to stop."""

    def __init__(self, reporter: Reporter, first_step: int) -> None:
        self.reporter = reporter
        # What a killed run logged after its last checkpoint is struck out.
        self._board = SummaryWriter(reporter.folder / BOARD_DIR, purge_step=first_step, flush_secs=10)
        self._alarm = ""
        self._faults: set[str] = set()

    def close(self) -> None:
        self._board.close()

    def step(
        self, step: int, total: int, losses: Mapping[str, float], health: Health, speed: Mapping[str, float]
    ) -> None:
        titled = {LOSS_TITLES[name]: value for name, value in losses.items()}
        signs = dict(zip(("Spread", "Information"), health.means, strict=True))
        for group, values in {"Losses": titled, "Health": signs, "Speed": speed}.items():
            for name, value in values.items():
                self._board.add_scalar(f"{group}/{name}", value, step)
        if health.alarm != self._alarm:
            self._alarm = health.alarm
            self.reporter.alarm(health.alarm)
            self._board.add_text("Alarm", health.alarm or "The alarm has ended.", step)
        with suppress(Stopped):
            self.reporter.step(step, total, titled, "Pretraining")

    def faults(self, faults: list[str]) -> None:
        for fault in faults:
            if fault not in self._faults and len(self._faults) < _MOST_FAULTS:
                self._faults.add(fault)
                self.reporter.note(f"Skipped: {fault}")

    def scores(self, step: int, scores: Mapping[str, float]) -> None:
        self.reporter.scores(step, named(scores), "Probe")
        for name, value in named(scores).items():
            self._board.add_scalar(f"Probe/{name}", value, step)

    @torch.no_grad()
    def reconstructions(self, step: int, student: Student, batch: Batch) -> None:
        painted, truth, hidden = student.reconstruct(batch)
        tiles, is_hidden = batch.global_views[0], hidden.bool().permute(0, 2, 3, 1)
        views = {
            "Tile": _sheet(tiles),
            "Masked": _sheet(tiles.masked_fill(is_hidden, _GREY)),
            "Reconstructed": _sheet(student.encoder.to_bytes(torch.where(hidden.bool(), painted.float(), truth))),
        }
        title = f"Patch {batch.patch_size}"
        self.reporter.picture(title, views)
        self._board.add_image(f"{', '.join(views)}/{title}", np.hstack([*views.values()]), step, dataformats="HWC")


def _sheet(tiles: Tensor) -> Pixels:
    framed = np.pad(tiles.cpu().numpy(), ((0, 0), (2, 2), (2, 2), (0, 0)), constant_values=255)
    return np.vstack([np.hstack([*row]) for row in np.split(framed, 2)])
