"""Checking and running one case of a cohort, so that its fault stops no other."""

import gc
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from napari_pluto.analysis.contract import Analysis
from napari_pluto.errors import ModelError, PlutoError
from napari_pluto.log import explain
from napari_pluto.progress import Progress
from napari_pluto.project.edits import edits_digest
from napari_pluto.project.entry import SlideEntry
from napari_pluto.project.project import Project
from napari_pluto.project.receipts import EDITED_MEANWHILE, Receipt, choices_digest
from napari_pluto.project.store import SlideStore
from napari_pluto.runner.events import Advance, Case, Notice, OnEvent, Outcome, Status
from napari_pluto.runner.exports import current_receipt, editing_exports, inputs_of
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide
from napari_pluto.wording import interface, valid_unicode


class CaseProgress(Progress):
    """Turns a case's progress into events, and keeps its warnings."""

    def __init__(self, case: Case, on_event: OnEvent, check: Callable[[], None] = lambda: None) -> None:
        self._case, self._on_event, self._check = case, on_event, check
        self.warnings: list[str] = []

    def stage(self, title: str, done: int = 0, total: int = 0) -> None:
        self.check()
        self._on_event(Advance(self._case, title, done, total))

    def check(self) -> None:
        self._check()

    def warn(self, text: str) -> None:
        if (text := valid_unicode(" ".join(text.split()))) not in self.warnings:
            self.warnings.append(text)
            self._on_event(Notice(text, self._case))


def outcome_of(case: Case, progress: CaseProgress, work: Callable[[], Outcome | Case | None]) -> Outcome | Case | None:
    """Raises only what would spoil every other slide too."""
    with _leaving_nothing_open(), _catching_warnings(progress):
        try:
            ended = work()
        except ModelError:
            raise
        except Exception as error:  # Such as memory running out: the next slide may still succeed.
            ended = Outcome(case, Status.FAILED, cause=explain(error))
    return replace(ended, warnings=tuple(progress.warnings)) if isinstance(ended, Outcome) else ended


def check_case(
    case: Case, project: Project, slide: Slide, entry: SlideEntry, may_have_work: bool, progress: Progress
) -> Case | Outcome:
    """The case, ready to run, or its outcome if it is finished.

    Hashing is left to the workers, unless the slide may have work in the default project, which they may not see.
    """
    case = replace(case, path=slide.path, analysis=case.analysis.for_slide(slide), stem=entry.stem)
    is_known = bool(entry.identity) and entry.stamp == slide.stamp()
    if may_have_work and not is_known:
        _require_same_pixels(case, slide, entry, progress)
        entry, is_known = project.enter(slide, entry, progress), True
    mpp = project.mpp_for(slide, entry, is_fresh=not case.is_repeat)
    case.analysis.check(slide.with_mpp(mpp) if mpp else slide)
    return (is_known and _skipped(case, _store(case, project, slide, entry, progress), progress)) or case


def attempt(case: Case, on_event: OnEvent, check: Callable[[], None] = lambda: None) -> Outcome:
    start, progress = time.monotonic(), CaseProgress(case, on_event, check)
    outcome = outcome_of(case, progress, lambda: _run(case, progress))
    assert isinstance(outcome, Outcome)
    return outcome if outcome.status == Status.SKIPPED else replace(outcome, seconds=time.monotonic() - start)


def _run(case: Case, progress: CaseProgress) -> Outcome:
    project, analysis = Project(case.out), case.analysis
    slide, entry = open_slide(case.path, case.mpp, progress=progress), project.slides.get(case.stem)
    was_checked = entry is not None and entry.stamp == slide.stamp()
    store = _store(case, project, slide, entry, progress)
    if not was_checked and (skipped := _skipped(case, store, progress)):
        return skipped

    edits, told_before = edits_digest(store.folder), len(progress.warnings)
    choices = _choices(analysis, store) if case.is_exported else ""
    result = analysis.run(store, progress)
    summary = dict(analysis.summary(result))
    if case.is_exported:
        inputs = inputs_of(analysis, store)
        tables = list(analysis.tables(result, store.name))
        wanted = {form: each for form, each in analysis.exports(result, progress).items() if form in analysis.formats}
        told = progress.warnings[told_before:]
        receipt = Receipt(inputs=inputs, edits=edits, choices=choices, summary=summary, warnings=told, tables=tables)
        # The result may lack a change that was made meanwhile, so the next run must not skip it.
        if (edits, choices) != (edits_digest(store.folder), _choices(analysis, store)):
            receipt.inputs[EDITED_MEANWHILE] = ""
        with editing_exports(project, store.entry, progress) as exports:
            exports.publish(analysis.key, receipt, wanted, progress)
            _remember(analysis, store)
    return Outcome(case, Status.DONE, summary)


def _store(case: Case, project: Project, slide: Slide, entry: SlideEntry | None, progress: Progress) -> SlideStore:
    _require_same_pixels(case, slide, entry, progress)
    return project.store(slide, progress, entry=entry, is_fresh=not case.is_repeat)


def _require_same_pixels(case: Case, slide: Slide, entry: SlideEntry | None, progress: Progress) -> None:
    """The options that are repeated were those of other pixels, and may hold their regions."""
    is_in_doubt = case.is_repeat and entry and entry.identity and entry.stamp != slide.stamp()
    if is_in_doubt and entry and slide.identity(progress) != entry.identity:
        cure = f"{'Open it' if interface() == 'viewer' else 'Name it'} to analyse it as new"
        raise PlutoError(f"{slide.path} has other pixels than when it was last analysed. {cure}.")


def _skipped(case: Case, store: SlideStore, progress: Progress) -> Outcome | None:
    analysis = case.analysis
    if not case.is_exported:
        result = analysis.stored(store, progress)
        return None if result is None else Outcome(case, Status.SKIPPED, analysis.summary(result))
    if (receipt := current_receipt(analysis, store)) is None:
        return None
    for text in receipt.warnings:
        progress.warn(text)
    _remember(analysis, store)
    now = edits_digest(store.folder), _choices(analysis, store)
    if (receipt.edits, receipt.choices) != now:  # What has changed did not bear on it.
        with suppress(OSError), editing_exports(store.project, store.entry, progress) as exports:
            exports.note_current(analysis.key, *now)
    return Outcome(case, Status.SKIPPED, receipt.summary)


def _choices(analysis: Analysis[Any], store: SlideStore) -> str:
    return choices_digest(store.settings, store.mpp, analysis.remembered(store.project))


def _remember(analysis: Analysis[Any], store: SlideStore) -> None:
    store.remember_options(analysis.key, analysis.remembered(store.project))


@contextmanager
def _catching_warnings(progress: Progress) -> Iterator[None]:
    """Slide readers and libraries have no `Progress`. Of their warnings, only those meant for users are passed on."""
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_, **__: progress.warn(str(message))
        yield


@contextmanager
def _leaving_nothing_open() -> Iterator[None]:
    """Readers keep their files and caches in reference cycles. Freezing spares the collector all older objects."""
    gc.freeze()
    try:
        yield
    finally:
        gc.collect()
        gc.unfreeze()
