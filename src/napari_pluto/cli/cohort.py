"""What the commands that take many slides share: choosing where they run, and telling the user how it goes."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import typer
from rich.cells import cell_len
from rich.progress import Progress, TaskID

from napari_pluto.cli.terminal import printable, progress_bar, say
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.inference.cohort import (
    Advance,
    Case,
    Event,
    Notice,
    Outcome,
    SlideTask,
    Status,
    check_slides,
    run_here,
)
from napari_pluto.inference.summary import remark, write_summary
from napari_pluto.locations import stem_of
from napari_pluto.slide.listing import ListedSlide, list_slides

_LINE_SECONDS = 15
_NAMED_FAILURES = 10
_INTERRUPTED = 130


def run_cohort(
    task: SlideTask,
    slides: Sequence[Path],
    out: Path,
    *,
    mpp: float | None,
    device: str,
    workers: int | None,
    scheduler: str | None,
    gather: Callable[[list[Outcome]], None] = lambda outcomes: None,
) -> None:
    """Check, run, `gather` what the slides gave and sum up, then exit: with 1 if a slide failed."""
    listed = [replace(entry, mpp=mpp or entry.mpp) for entry in list_slides(slides)]
    out.mkdir(parents=True, exist_ok=True)
    gather(outcomes := run_slides(task, listed, device, workers, scheduler))
    _sum_up(task.columns, outcomes, out)


def run_slides(
    task: SlideTask, listed: Sequence[ListedSlide], device: str, workers: int | None, scheduler: str | None
) -> list[Outcome]:
    """Check and run, telling the user how it goes."""
    if workers is not None and scheduler is not None:
        raise PlutoError("--workers starts a cluster, and --scheduler joins one. Give only one of them.")
    with progress_bar() as bar:
        report = _Report(bar)
        cases = report.check(task, listed)
        try:
            if cases:
                _run(task, cases, report, device, workers, scheduler)
        except KeyboardInterrupt:
            say("Stopped. Run the same command again to carry on.")
        except PlutoError as error:
            if not report.finished:
                raise
            report.fail_the_rest(one_line(error))
    return [report.outcomes[number] for number in sorted(report.outcomes)]


def _run(
    task: SlideTask, cases: list[Case], report: "_Report", device: str, workers: int | None, scheduler: str | None
) -> None:
    if workers is None and scheduler is None:
        run_here(task, cases, report.show)
        return
    from napari_pluto.inference import cluster

    if scheduler is not None:
        cluster.run_on_scheduler(task, cases, report.show, scheduler)
    elif workers is not None:
        cluster.run_on_local_cluster(task, cases, report.show, workers, device)


class _Report:
    """Bars on a terminal, and plain lines elsewhere."""

    def __init__(self, bar: Progress) -> None:
        self.outcomes: dict[int, Outcome] = {}
        self._bar = bar
        self._overall = bar.add_task("Checking slides", total=None)
        self._rows: dict[Case, TaskID] = {}
        self._last_line: dict[Case | None, float] = {}
        self._warned: set[Notice] = set()
        self.finished = self._to_do = 0

    def check(self, task: SlideTask, listed: Sequence[ListedSlide]) -> list[Case]:
        cases = []
        for count, checked in enumerate(check_slides(task, listed), start=1):
            self._bar.update(self._overall, completed=count, total=len(listed))
            self._now_and_then(None, f"Checked {count:,} of {len(listed):,} slides")
            if isinstance(checked, Outcome):
                self._record(checked)
            else:
                cases.append(checked)
        if cases and self.outcomes:
            counts = Counter(outcome.status for outcome in self.outcomes.values())
            skipped, failed = counts[Status.SKIPPED], counts[Status.FAILED]
            say(f"Slides: {len(cases):,} to do, {skipped:,} finished earlier, {failed:,} failed the check.")
        self.outcomes |= {case.number: Outcome(case, Status.STOPPED) for case in cases}
        self._to_do = len(cases)
        self._bar.reset(self._overall, description="Slides", total=len(cases), visible=len(self.outcomes) > 1)
        return cases

    def show(self, event: Event) -> None:
        case = event.case
        if isinstance(event, Notice):
            self._notice(event)
        elif isinstance(event, Advance):
            self._advance(event)
        else:
            self.finished += 1
            self._bar.advance(self._overall)
            self._last_line.pop(event.case, None)
            if case in self._rows:
                self._bar.remove_task(self._rows.pop(event.case))
            self._record(event)
            if self._bar.disable and event.status == Status.DONE:
                say(f"{event.case.path.name}: done ({self.finished:,} of {self._to_do:,} slides)")

    def fail_the_rest(self, cause: str) -> None:
        """After a fault that ends the run, such as a lost scheduler, the finished slides are still summed up."""
        say(f"Error: {cause}")
        for number, outcome in self.outcomes.items():
            if outcome.status == Status.STOPPED:
                self.outcomes[number] = replace(outcome, status=Status.FAILED, cause=cause)

    def _advance(self, advance: Advance) -> None:
        case = advance.case
        if case not in self._rows:
            self._rows[case] = self._bar.add_task(printable(case.path.name), total=None)
        self._bar.update(self._rows[case], completed=advance.done, total=advance.total or None)
        if advance.done:
            self._now_and_then(case, f"{case.path.name}: {advance.done:,} of {advance.total:,} tiles")

    def _now_and_then(self, subject: Case | None, line: str) -> None:
        now = time.monotonic()
        if self._bar.disable and now - self._last_line.setdefault(subject, now) >= _LINE_SECONDS:
            self._last_line[subject] = now
            say(line)

    def _notice(self, notice: Notice) -> None:
        if notice.case is None:
            say(notice.text)
        elif notice not in self._warned:
            self._warned.add(notice)
            say(f"Warning: {_naming(notice.case, notice.text)}")

    def _record(self, outcome: Outcome) -> None:
        self.outcomes[outcome.case.number] = outcome
        if outcome.status == Status.FAILED:
            say(f"Error: {_naming(outcome.case, outcome.cause)}")
        else:
            for text in outcome.warnings:
                self._notice(Notice(text, outcome.case))


def _naming(case: Case, text: str) -> str:
    return text if case.path.name in text else f"{case.path.name}: {text}"


def _sum_up(columns: Sequence[str], outcomes: list[Outcome], out: Path) -> None:
    failed = [outcome.case.path.name for outcome in outcomes if outcome.status == Status.FAILED]
    if len(outcomes) == len(failed) == 1:  # Its one line has said it all.
        write_summary(out, columns, outcomes)
        raise typer.Exit(1)
    # Output that goes to a file may have an encoding that lacks a name's letters.
    encoding = sys.stdout.encoding
    print(_table(columns, outcomes).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    # After the table, since Windows refuses this while a spreadsheet has the last summary open.
    summary = write_summary(out, columns, outcomes)
    say(f"The results are in {out}, and this table in {summary}.")
    if failed:
        names = ", ".join(failed[:_NAMED_FAILURES]) + (" and others" if len(failed) > _NAMED_FAILURES else "")
        say(f"{len(failed):,} of {len(outcomes):,} slides failed: {names}")
    is_stopped = any(outcome.status == Status.STOPPED for outcome in outcomes)
    raise typer.Exit(_INTERRUPTED if is_stopped else int(bool(failed)))


def _table(columns: Sequence[str], outcomes: list[Outcome]) -> str:
    """A line a slide, never cut or wrapped, so that it can be searched."""
    rows = [["slide", "status", *(name.replace("_mm2", " mm²") for name in columns), "seconds", "cause"]]
    for outcome in outcomes:
        case, seconds = outcome.case, "" if outcome.seconds is None else f"{outcome.seconds:.1f}"
        name = case.path.name if case.stem in ("", stem_of(case.path)) else f"{case.path.name} (as {case.stem})"
        figures = [_figure(outcome.figures.get(column)) for column in columns]
        rows.append([printable(name), outcome.status, *figures, seconds, printable(remark(outcome))])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad(index: int, cell: str) -> str:
        gap = " " * (widths[index] - cell_len(cell))
        return gap + cell if 2 <= index < len(widths) - 1 else cell + gap

    return "\n".join("  ".join(pad(index, cell) for index, cell in enumerate(row)).rstrip() for row in rows)


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
