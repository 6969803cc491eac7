"""How long work tells its caller what it is doing, and learns that it should stop."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

CHECKING_SLIDES = "Checking the slides of the earlier version (once)"
DOWNLOADING = "Downloading the backbone (once)"
FINDING_ARTEFACTS = "Looking for ink, folds and blur"
FINDING_TISSUE = "Finding the tissue"
IDENTIFYING = "Checking the slide's pixels"
LOADING = "Loading the model"
WAITING = "Waiting for another run on this slide"
PREPARATIONS = (CHECKING_SLIDES, DOWNLOADING, FINDING_ARTEFACTS, FINDING_TISSUE, IDENTIFYING, LOADING)
"""The stages that come before the work that was asked for. Their steps are not tiles."""

OnProgress = Callable[[int, int], None]
"""The public functions' `on_progress(done, total)`. It may raise to stop."""


class Progress:
    """The base class only passes warnings to Python's, and never stops.

    The shell, the viewer and training jobs each have a subclass.
    """

    def stage(self, title: str, done: int = 0, total: int = 0) -> None:
        """Say what is being done, as the user should read it. `total` is 0 while it is unknown. Raises to stop."""
        self.check()

    def check(self) -> None:
        """Raises to stop. It is cheap, and any thread may call it."""

    def warn(self, text: str) -> None:
        """Tell the user something that bears on the result."""
        warnings.warn(text, stacklevel=2)

    def stored(self, folder: Path, tile: tuple[int, int] | None = None) -> None:
        """Say that results are being written to a folder, or that one more tile is there, so that it can be shown."""


SILENT = Progress()


class _Quiet(Progress):
    def warn(self, text: str) -> None:
        pass


QUIET = _Quiet()
"""For a mere look at a slide, whose warnings are given when it is worked on."""


@dataclass(frozen=True)
class _Callback(Progress):
    on_progress: OnProgress

    def stage(self, title: str, done: int = 0, total: int = 0) -> None:
        if title not in PREPARATIONS:
            self.on_progress(done, total)


def progress_for(on_progress: OnProgress | None) -> Progress:
    return SILENT if on_progress is None else _Callback(on_progress)
