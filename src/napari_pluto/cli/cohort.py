"""What the commands that take many slides share: running a cohort, and telling the user how it goes."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rich.progress
import typer

from napari_pluto.analysis.contract import Analysis
from napari_pluto.analysis.resolution import with_given_mpp
from napari_pluto.cli.terminal import LINE_SECONDS, STOPPED_CODE, TERMINAL, aligned, printable, progress_bar, say
from napari_pluto.errors import PlutoError
from napari_pluto.locations import stem_of
from napari_pluto.progress import PREPARATIONS
from napari_pluto.project.project import Project
from napari_pluto.runner.cohort import Cohort
from napari_pluto.runner.events import Advance, Case, Checked, Event, Notice, Outcome, Planned, Status
from napari_pluto.runner.summary import columns_of, write_summary
from napari_pluto.slide.listing import ListedSlide, list_slides

_NAMED_FAILURES = 10


def run_cohort(
    analysis: Analysis[Any],
    slides: Sequence[Path] | None,
    out: Path,
    *,
    mpp: float | None,
    workers: int | None,
    scheduler: str | None,
    then: Sequence[Analysis[Any]] = (),
) -> None:
    """Run `analysis` and then those in `then` on the slides, or else on the project's, and print one summary.

    The exit code is 1 if a slide failed.
    """
    listed = with_given_mpp(list_slides(slides), mpp, TERMINAL) if slides else None
    if mpp and not slides:
        raise PlutoError("--mpp would change every slide of the project. Name the slides that it is for.")
    project, outcomes = Project.open(out, TERMINAL), list[Outcome]()
    for each in (analysis, *then):
        if not any(outcome.status == Status.STOPPED for outcome in outcomes):
            with progress_bar() as bar:
                outcomes += Cohort(each, project, _Display(bar).show).run(listed, workers, scheduler)
    _print_summary(outcomes, project, out)


def run_slides(
    analysis: Analysis[Any],
    project: Project,
    listed: Sequence[ListedSlide],
    *,
    workers: int | None,
    scheduler: str | None,
) -> list[Outcome]:
    """Store the slides' results as a step of other work. Their exports and remembered options stay as they are."""
    with progress_bar() as bar:
        return Cohort(analysis, project, _Display(bar).show, is_exported=False).run(listed, workers, scheduler)


class _Display:
    """Bars on a terminal, and plain lines elsewhere."""

    def __init__(self, bar: rich.progress.Progress) -> None:
        self._bar = bar
        self._overall = bar.add_task("Checking slides", total=None)
        self._rows: dict[Case, rich.progress.TaskID] = {}
        self._last_line: dict[Case | None, float] = {}
        self._warned: set[Notice] = set()
        self._checked = Counter[Status]()
        self._finished = self._to_do = 0

    def show(self, event: Event) -> None:
        match event:
            case Checked(done, total):
                self._bar.update(self._overall, completed=done, total=total)
                self._say_periodically(None, f"Checked {done:,} of {total:,} slides")
            case Planned(to_do):
                self._plan(to_do)
            case Notice():
                self._notice(event)
            case Advance():
                self._advance(event)
            case Outcome():
                self._end(event)

    def _plan(self, to_do: int) -> None:
        self._to_do, skipped, failed = to_do, self._checked[Status.SKIPPED], self._checked[Status.FAILED]
        if to_do and skipped + failed:
            say(f"Slides: {to_do:,} to do, {skipped:,} finished earlier, {failed:,} failed the check.")
        self._bar.reset(self._overall, description="Slides", total=to_do, visible=to_do + skipped + failed > 1)

    def _advance(self, advance: Advance) -> None:
        case, title = advance.case, advance.title
        if case not in self._rows:
            self._rows[case] = self._bar.add_task("", total=None)
        description = f"{printable(case.path.name)}: {title}"
        self._bar.update(self._rows[case], description=description, completed=advance.done, total=advance.total or None)
        if advance.done and advance.total:
            steps = (
                f"{advance.done / advance.total:.0%}"
                if title in PREPARATIONS
                else f"{advance.done:,} of {advance.total:,} tiles"
            )
            self._say_periodically(case, f"{case.path.name}: {steps} ({title.lower()})")

    def _end(self, outcome: Outcome) -> None:
        case = outcome.case
        if outcome.status == Status.FAILED:
            say(f"Error: {_with_slide_name(case, outcome.cause)}")
        else:
            for text in outcome.warnings:
                self._notice(Notice(text, case))
        if not self._to_do:
            self._checked[outcome.status] += 1
            return
        self._finished += 1
        self._bar.advance(self._overall)
        self._last_line.pop(case, None)
        if case in self._rows:
            self._bar.remove_task(self._rows.pop(case))
        if self._bar.disable and outcome.status == Status.DONE:
            say(f"{case.path.name}: done ({self._finished:,} of {self._to_do:,})")

    def _say_periodically(self, subject: Case | None, line: str) -> None:
        now = time.monotonic()
        if self._bar.disable and now - self._last_line.setdefault(subject, now) >= LINE_SECONDS:
            self._last_line[subject] = now
            say(line)

    def _notice(self, notice: Notice) -> None:
        if notice.case is None:
            say(notice.text)
        elif notice not in self._warned:
            self._warned.add(notice)
            say(f"Warning: {_with_slide_name(notice.case, notice.text)}")


def _with_slide_name(case: Case, text: str) -> str:
    return text if case.path.name in text else f"{case.path.name}: {text}"


def _print_summary(outcomes: list[Outcome], project: Project, out: Path) -> None:
    failed = [outcome.case.path.name for outcome in outcomes if outcome.status == Status.FAILED]
    if len(outcomes) == len(failed) == 1:  # Its error has been printed, and a table would only repeat it.
        write_summary(project, outcomes, TERMINAL)
        raise typer.Exit(1)
    print(_table(columns_of(outcomes), outcomes), flush=True)
    # The table is printed first, since Windows refuses this write while a spreadsheet has the last summary open.
    summary = write_summary(project, outcomes, TERMINAL)
    for name in dict.fromkeys(name for outcome in outcomes for name in outcome.case.analysis.table_names[:1]):
        if (project.folder / name).exists():
            say(f"The {Path(name).stem} are in {out / name}.")
    say(f"The results are in {out}, and this table in {out / summary.name}.")
    if failed:
        names = ", ".join(failed[:_NAMED_FAILURES]) + (" and others" if len(failed) > _NAMED_FAILURES else "")
        say(f"{len(failed):,} of {len(outcomes):,} slides failed: {names}")
    is_stopped = any(outcome.status == Status.STOPPED for outcome in outcomes)
    raise typer.Exit(STOPPED_CODE if is_stopped else int(bool(failed)))


def _table(columns: Sequence[str], outcomes: list[Outcome]) -> str:
    rows = [["slide", "status", *(name.replace("_mm2", " mm²") for name in columns), "seconds", "cause"]]
    for outcome in outcomes:
        case, seconds = outcome.case, "" if outcome.seconds is None else f"{outcome.seconds:.1f}"
        name = case.path.name if case.stem in ("", stem_of(case.path)) else f"{case.path.name} (as {case.stem})"
        numbers = [_number(outcome.summary.get(column)) for column in columns]
        rows.append([name, outcome.status, *numbers, seconds, outcome.remark])
    return aligned(rows, numbers=range(2, len(rows[0]) - 1))


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
