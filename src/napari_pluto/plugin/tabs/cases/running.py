"""Running an analysis on all the cases, or the chosen ones, while the user goes on looking at slides."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QComboBox, QPushButton, QSizePolicy, QWidget

from napari_pluto.analysis.classify.analysis import Classify
from napari_pluto.analysis.contract import Analysis
from napari_pluto.analysis.embed.analysis import Embed
from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.segment.analysis import Segment
from napari_pluto.kinds import CLASSIFIER, GLANDS, NUCLEI
from napari_pluto.locations import path_of_uri
from napari_pluto.plugin.app.controller import BUSY
from napari_pluto.plugin.app.job import ModelJob
from napari_pluto.plugin.tabs.cases.case_list import CaseList
from napari_pluto.plugin.tabs.cases.model import RUNNING, WAITING
from napari_pluto.plugin.tabs.cases.study import NO_CASES, OpenStudy
from napari_pluto.plugin.widgets import MAIN_BUTTON, Note, ProgressBar, column_layout, row, set_blocker
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import PREPARATIONS
from napari_pluto.project.entry import Options
from napari_pluto.project.overrides import heads_of, segmenting_heads, slide_settings
from napari_pluto.runner.cases.table import CaseRecord, CaseStatus
from napari_pluto.runner.events import Status
from napari_pluto.runner.messages import ChosenCases, Reply
from napari_pluto.wording import count_of

_ANALYSES: dict[str, tuple[type[Analysis[Any]], str]] = {
    "Score": (Score, ""),
    "Segment nuclei": (Segment, NUCLEI.name),
    "Segment glands": (Segment, GLANDS.name),
    "Map the tissue": (MapTissue, ""),
    "Classify": (Classify, ""),
    "Embed": (Embed, ""),
}
"""Each with the kind of object that it finds, since one analysis finds both."""
_LONGEST_STAGE = 0.8
"""About the share of a case's time that its first stage takes, such as segmenting before measuring."""


class _CohortJob(ModelJob):
    """Its bar counts the cases. What happens to each is shown in its row."""

    def follow(self, reply: Reply) -> None:
        if not reply.slide:
            super().follow(reply)


class RunSection(Part, QWidget):
    def __init__(self, study: OpenStudy, cases: CaseList) -> None:
        super().__init__()
        self._study, self._cases, self._model = study, cases, cases.source
        self._outcomes, self._total, self._job_number = Counter[Status](), 0, 0
        self._first_fault, self._share = "", 0.0
        """`_share` is how much of the running case is done."""
        self.analysis, self.progress, self.stage = QComboBox(), ProgressBar(), Note()
        self.stage.setWordWrap(False)
        self.analysis.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.analysis.addItems(_ANALYSES)
        self.analysis.setToolTip("What is run, and whose status and result the list shows.")
        self.all_button, self.chosen_button = QPushButton("Run for all"), QPushButton()
        self.all_button.setStyleSheet(f"QPushButton {{ {MAIN_BUTTON} padding: 5px 8px; }}")
        buttons = row(self.analysis, self.all_button, self.chosen_button, stretch=self.analysis, spacing=4)
        column_layout(self, buttons, self.progress, self.stage)
        self.all_button.clicked.connect(lambda: self.run([*cases.listed, *study.cases.values()]))
        self.chosen_button.clicked.connect(lambda: self.run(cases.chosen))
        self.analysis.currentTextChanged.connect(self._show_results)
        self.listen(study.controller.process.replied, self._follow)
        for signal in (study.changed, study.work.busy_changed, study.controller.busy_changed, cases.moved):
            self.listen(signal, self._refresh)
        self._refresh()

    @property
    def is_running(self) -> bool:
        return self._study.controller.job_shown_in(self.progress) is not None

    def run(self, cases: Sequence[CaseRecord]) -> None:
        """In their order. Finished cases are skipped, so this also resumes a run."""
        controller, project = self._study.controller, self._study.require_project()
        controller.apply_typed_mpp()
        controller.flush()
        self.say("")
        with self.reporting_errors():
            (kind, head_kind), shared = _ANALYSES[self.analysis.currentText()], project.settings
            options: dict[str, Options] = {}
            for case in cases:
                entry = case.entry
                heads = heads_of(shared.overridden_by(entry.settings))
                # With no head named, the last one would run again, whatever it finds.
                options[entry.id] = {"head": heads[head_kind]} if head_kind else {}
                if head_kind and not case.fault:
                    own = slide_settings(project, shared, entry)
                    options[entry.id] = {"head": segmenting_heads(project, shared, own, entry)[head_kind]}
                if kind is Classify and CLASSIFIER not in heads and "classify" not in " ".join(entry.last_options):
                    return self.say("Choose the project's classifier under 'Settings…' first.")
            job = _CohortJob(kind(), self.progress)
            job.ended.connect(lambda is_finished: self._end(job, is_finished))
            self._outcomes, self._total, self._first_fault, self._share = Counter(), len(options), "", 0
            self._model.activity |= {case.path: (WAITING, "") for case in cases}
            self._model.show_activity()
            controller.start(job, ChosenCases(project, options))
            self._job_number = controller.job_number

    def _follow(self, reply: Reply) -> None:
        if not reply.slide or self._study.project is None:
            return
        path, activity = path_of_uri(reply.slide), self._model.activity
        if reply.kind == "case":  # One that ended just before a cancel has its results too.
            self._show_outcome(path, reply)
        if not self.is_running or reply.job != self._job_number:
            return
        if reply.status == Status.FAILED:
            activity[path], self._first_fault = (CaseStatus.FAILED, reply.text), self._first_fault or reply.text
        elif reply.status:
            activity.pop(path, None)
        else:
            activity[path] = RUNNING, reply.text
        self._model.show_activity()
        self._advance(path, reply)

    def _advance(self, path: Path, reply: Reply) -> None:
        if reply.status:
            self._outcomes[reply.status] += 1
            self._share = 0
        else:
            share = reply.done / reply.total if reply.total else 0
            self._share = max(self._share, 0 if reply.text in PREPARATIONS else _LONGEST_STAGE * share)
            self.stage.setText(f"{path.name}: {reply.text}{f', {share:.0%}' if share else '…'}")
        # Cases that were finished earlier take no time, and must not count towards the time that is left.
        done, left = self._outcomes[Status.DONE], max(1, self._total - self._outcomes.total())
        if reply.kind == "stage" or done:
            self.progress.begin(f"Running {count_of(self._total, 'case')}")
            self.progress.advance(round(100 * (done + self._share)), 100 * (done + left))

    def _show_outcome(self, path: Path, reply: Reply) -> None:
        self._study.refresh(case.entry.stem for case in self._study.cases.values() if case.path == path)
        if reply.status == Status.DONE:
            self._study.reload_slides([path])

    def _end(self, job: ModelJob, is_finished: bool) -> None:
        self._model.activity = {}
        self._model.show_activity()
        self.stage.setText("")
        self._study.refresh()
        if is_finished:
            counts = self._outcomes
            parts = {"done": Status.DONE, "up to date already": Status.SKIPPED, "failed": Status.FAILED}
            line = ", ".join(f"{counts[status]:,} {text}" for text, status in parts.items() if counts[status])
            self.say(" ".join(filter(None, (f"Cases: {line}.", self._first_fault, *job.warnings))))

    def _show_results(self) -> None:
        kind, head_kind = _ANALYSES[self.analysis.currentText()]
        self._model.show_results(f"{kind.name} {head_kind}".strip())

    def _refresh(self) -> None:
        study, chosen = self._study, len(self._cases.chosen)
        reason = study.blocker or (BUSY if study.controller.job else "" if study.cases else NO_CASES)
        self.chosen_button.setText(f"For {chosen:,} chosen" if chosen else "For chosen")
        hint = "With the project's settings, and each case's own. Nothing is done twice, so this also resumes a run."
        set_blocker(self.all_button, reason, hint)
        set_blocker(self.chosen_button, reason or ("" if chosen else "Choose some cases in the list first."), hint)
