"""How training tells its caller of its steps, scores and pictures, and learns where to write. Free of torch."""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from napari_pluto.arrays import Pixels
from napari_pluto.progress import Progress

if TYPE_CHECKING:
    from napari_pluto.analysis.contract import Analysis
    from napari_pluto.project.project import Project
    from napari_pluto.slide.listing import ListedSlide

HEAD_FILE, METRICS_FILE, PICTURES_DIR = "head.safetensors", "metrics.jsonl", "pictures"
_Item = TypeVar("_Item")


class Stopped(BaseException):
    """The user has asked for a stop. A training loop saves a checkpoint as this passes through it."""


class Reporter(Progress):
    """The base class shows only warnings. `stage`, `step` and `check` raise `Stopped` once `stopping` is set."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        """Where the job writes its files."""
        self.head, self.checkpoints = folder / HEAD_FILE, folder / "checkpoints"
        self.stopping = threading.Event()

    def check(self) -> None:
        if self.stopping.is_set():
            raise Stopped

    def step(self, number: int, total: int, losses: Mapping[str, float], title: str = "Training") -> None:
        """Steps count from 1. After a resume, a repeated number replaces the earlier reports from that step on."""
        self.check()

    def scores(self, step: int, scores: Mapping[str, float], of: str = "") -> None:
        """Validation after that step, or at 0 before training. `of` tells several validation sets apart."""

    def validation(self, step: int, sets: Mapping[str, Mapping[str, float]]) -> None:
        """The `scores` of each set, with its name if there are several."""
        for name, scores in sets.items():
            self.scores(step, scores, name if len(sets) > 1 else "")

    def picture(self, title: str, views: Mapping[str, Pixels]) -> None:
        """RGB views to be seen side by side, such as "Before" and "After". They replace those of the same title."""

    def note(self, text: str) -> None:
        """Say something that is worth knowing, and is no warning."""

    def alarm(self, text: str) -> None:
        """Say that the run is going wrong, though it goes on. An empty text takes the alarm back."""

    def embed_cohort(self, analysis: "Analysis[Any]", project: "Project", slides: "Iterable[ListedSlide]") -> None:
        """The shell embeds these slides in parallel. Any that are left are then embedded one by one, by the job."""


UNREPORTED = Reporter(Path())
"""The default for functions that take their output paths as arguments."""


def counted(items: Sequence[_Item], title: str, progress: Progress) -> Iterator[_Item]:
    """The items, each reported as a step of one stage."""
    for done, item in enumerate(items):
        progress.stage(title, done, len(items))
        yield item


@contextmanager
def library_warnings(for_user: Callable[[str], None], about_code: Callable[[str], None]) -> Iterator[None]:
    """Pass on what other libraries say with `warnings.warn`."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda text, category, *_: (for_user if category is UserWarning else about_code)(
            str(text)
        )
        yield
