"""Training as the terminal shows it: a bar, the scores as they come, and the outcome."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_pluto.arrays import Pixels
from napari_pluto.atomic import replacing
from napari_pluto.cli.terminal import LINE_SECONDS, progress_bar, say
from napari_pluto.errors import PlutoError
from pluto_training.common.reporter import Reporter, library_warnings

if TYPE_CHECKING:
    from napari_pluto.analysis.contract import Analysis
    from napari_pluto.project.project import Project
    from napari_pluto.slide.listing import ListedSlide


class TerminalReporter(Reporter):
    """A bar on a terminal, and a line now and then elsewhere."""

    def __init__(self, folder: Path, workers: int | None, scheduler: str | None) -> None:
        super().__init__(folder)
        self.pictures: dict[str, Mapping[str, Pixels]] = {}
        self.bar = progress_bar()
        self._task, self._title, self._said_at = self.bar.add_task("", total=None), "", time.monotonic()
        self._warned: set[str] = set()
        self._workers, self._scheduler = workers, scheduler

    def stage(self, title: str, done: int = 0, total: int = 0) -> None:
        self._show(title, title, done, total)

    def step(self, number: int, total: int, losses: Mapping[str, float], title: str = "Training") -> None:
        values = "".join(f", {name.lower()} {value:.3f}" for name, value in losses.items())
        self._show(title, title + values, number, total)

    def scores(self, step: int, scores: Mapping[str, float], of: str = "") -> None:
        values = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
        say(f"Step {step}, {of or 'held out'}: {values}")

    def picture(self, title: str, views: Mapping[str, Pixels]) -> None:
        self.pictures[title] = views

    def note(self, text: str) -> None:
        say(text)

    def warn(self, text: str) -> None:
        """A check and the run after it may give the same warning, which is said once."""
        if text not in self._warned:
            self._warned.add(text)
            say(f"Warning: {text}")

    def embed_cohort(self, analysis: "Analysis[Any]", project: "Project", slides: "Iterable[ListedSlide]") -> None:
        """Embed as the `embed` command does, with its bars and perhaps on a cluster."""
        from napari_pluto.cli.cohort import run_slides
        from napari_pluto.runner.events import Status

        if not (slides := list(slides)):
            return
        self.bar.stop()
        say(f"Embedding {len(slides):,} slides that are not stored yet.")
        outcomes = run_slides(analysis, project, slides, workers=self._workers, scheduler=self._scheduler)
        if any(outcome.status == Status.STOPPED for outcome in outcomes):
            raise KeyboardInterrupt
        if failed := [outcome.case.path.name for outcome in outcomes if outcome.status == Status.FAILED]:
            raise PlutoError(
                f"These slides could not be embedded: {', '.join(failed)}. Mend them or delete their rows, and run "
                "again: the others are stored."
            )
        self.bar.start()

    def _show(self, title: str, text: str, done: int, total: int) -> None:
        if title != self._title:  # The time left is estimated afresh.
            self._title = title
            self.bar.remove_task(self._task)
            self._task = self.bar.add_task(text, total=None, completed=done)
        self.bar.update(self._task, description=text, completed=done, total=total or None)
        if self.bar.disable and time.monotonic() - self._said_at > LINE_SECONDS:
            self._said_at = time.monotonic()
            say(f"{text} ({done:,} of {total:,})" if total else text)


@contextmanager
def terminal_reporter(
    folder: Path = Path(), workers: int | None = None, scheduler: str | None = None
) -> Iterator[TerminalReporter]:
    reporter = TerminalReporter(folder, workers, scheduler)
    with reporter.bar, library_warnings(reporter.warn, reporter.warn):
        yield reporter


def print_and_save(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(f"{text}\n", encoding="utf-8")
    print(text)
