"""The whole study as one table, with a row for each slide. The viewer, the shell and Python all give this one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.segment.analysis import Segment
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.edits import edits_digest
from napari_pluto.project.entry import Settings, SlideEntry
from napari_pluto.project.overrides import overrides, segmenting_heads, slide_settings
from napari_pluto.project.project import Project
from napari_pluto.project.receipts import EDITED_MEANWHILE, WITHDRAWN, Receipt, Table, choices_digest, read_receipts
from napari_pluto.project.store import SlideStore
from napari_pluto.runner.cases.scores import Row, pooled_scores
from napari_pluto.runner.exports import editing_exports

_FIRST, _LAST = ("slide", "status", "label", "patient"), ("mpp", "own_settings", "warnings", "path")


class CaseStatus(StrEnum):
    NEW = "not run"
    DONE = "done"
    UNEXPORTED = "not exported"
    """It was counted in the viewer, so its numbers are up to date, but its files are not."""
    FAILED = "failed"
    OUTDATED = "outdated"
    NO_MPP = "needs mpp"
    MISSING = "missing"
    DAMAGED = "damaged"


UP_TO_DATE = CaseStatus.DONE, CaseStatus.UNEXPORTED


@dataclass(frozen=True)
class CaseRecord:
    """What a project knows of one slide. Reading it opens no slide."""

    entry: SlideEntry
    name: str
    path: Path
    is_missing: bool
    label: str = ""
    patient: str = ""
    overrides: Sequence[str] = ()
    subjects: Mapping[str, str] = field(default_factory=dict)
    """A result is named after its head, so this case's "segment glands" may be "segment mine"."""
    statuses: Mapping[str, CaseStatus] = field(default_factory=dict)
    """By the key of each result."""
    causes: Sequence[str] = ()
    """Why each failed result failed."""
    results: Row = field(default_factory=dict)
    tables: Sequence[Table] = ()
    warnings: Sequence[str] = ()
    fault: str = ""

    def status(self, subject: str = "") -> CaseStatus:
        """The worst of the results of that subject, or of all."""
        if self.fault or self.is_missing:
            return CaseStatus.DAMAGED if self.fault else CaseStatus.MISSING
        found = {status for key, status in self.statuses.items() if self._is_of(key, subject)}
        worst_first = CaseStatus.FAILED, CaseStatus.OUTDATED, CaseStatus.UNEXPORTED, CaseStatus.DONE
        status = next((each for each in worst_first if each in found), CaseStatus.NEW)
        return CaseStatus.NO_MPP if status in (CaseStatus.NEW, CaseStatus.FAILED) and not self.entry.mpp else status

    def results_of(self, subject: str) -> Row:
        """Named by the subject and not by the head, so that cases with different heads share their columns."""
        own = self.subjects.get(subject, subject)
        found = {name: cell for name, cell in self.results.items() if self._is_of(_result_key(name), subject)}
        return {subject + name.removeprefix(own) if own != subject else name: cell for name, cell in found.items()}

    def _is_of(self, key: str, subject: str) -> bool:
        return key.partition(" #")[0] == self.subjects[subject] if subject in self.subjects else key.startswith(subject)


def read_cases(project: Project, stems: Iterable[str] | None = None, progress: Progress = SILENT) -> list[CaseRecord]:
    shared, cases = project.settings, []
    for entry in project.slides.entries() if stems is None else filter(None, map(project.slides.get, stems)):
        progress.check()
        cases.append(_read_case(project, shared, entry))
    return cases


def count_stored(project: Project, stem: str, progress: Progress) -> None:
    """Score an outdated or failed case again from what is stored, if that needs no model. Its exports stay."""
    behind = CaseStatus.OUTDATED, CaseStatus.FAILED
    entry = next((case.entry for case in read_cases(project, [stem]) if case.status(Score.name) in behind), None)
    if entry is None:
        return
    store = SlideStore(project, entry)
    edits, choices = (
        edits_digest(store.folder),
        choices_digest(store.settings, entry.mpp, entry.last_options.get("score")),
    )
    score = Score.in_force(store)
    if (scoring := score.stored(store, progress)) is None or not score.is_whole(scoring, store, progress):
        return
    tables, summary = list(score.tables(scoring, store.name)), dict(score.summary(scoring))
    receipt = Receipt(inputs={}, edits=edits, choices=choices, summary=summary, warnings=scoring.notes, tables=tables)
    with editing_exports(project, entry, progress) as exports:
        exports.note_unexported(score.key, receipt)


def _read_case(project: Project, shared: Settings, entry: SlideEntry) -> CaseRecord:
    """`shared` are the project's settings. One slide's damaged files do not hide the others."""
    name, path = entry.table_name(project.folder), entry.located(project.folder)
    case = CaseRecord(entry, name, path, project.slides.is_missing(entry), entry.label, entry.patient)
    try:
        own = slide_settings(project, shared, entry)
        subjects = {
            f"{Segment.name} {kind}": f"{Segment.name} {project.heads.file(head).stem if head else kind}"
            for kind, head in segmenting_heads(project, shared, own, entry).items()
        }
        case = replace(case, overrides=overrides(shared, own, entry), subjects=subjects)
        record, edits = read_receipts(project.data, entry), ""
        if entry.is_worked_on:
            store = SlideStore(project, entry)
            notes = store.corrections().notes()
            case = replace(case, label=notes.label or entry.label, patient=notes.group or entry.patient)
            edits = edits_digest(store.folder) if record.receipts or record.unexported else ""
    except (PlutoError, OSError) as error:
        return replace(case, fault=one_line(error))
    settings = shared.overridden_by(entry.settings)
    statuses = {"score": CaseStatus.OUTDATED} if "score" in entry.last_options else {}
    receipts, causes = dict[str, Receipt](), []
    for made, status in ((record.receipts, CaseStatus.DONE), (record.unexported, CaseStatus.UNEXPORTED)):
        for key, receipt in made.items():
            # A run that is no longer repeated, as with a head that was given up, is no part of the study.
            if statuses.get(key) != CaseStatus.DONE and (key in entry.last_options or not receipt.choices):
                choices = choices_digest(settings, entry.mpp, entry.last_options.get(key))
                is_whole = not receipt.inputs.keys() & {WITHDRAWN, EDITED_MEANWHILE}
                is_current = is_whole and receipt.edits in ("", edits) and receipt.choices in ("", choices)
                receipts[key], statuses[key] = receipt, status if is_current else CaseStatus.OUTDATED
    for key, failure in record.failures.items():
        if statuses.get(key) != CaseStatus.DONE and failure.choices == choices_digest(settings, entry.mpp, None):
            statuses[key] = CaseStatus.FAILED
            causes.append(failure.cause)
    kept = {key: each for key, each in sorted(receipts.items()) if WITHDRAWN not in each.inputs}
    results = pooled_scores(kept["score"]) if "score" in kept else {}
    for key in (key for key in kept if key != "score"):
        results |= {f"{key}: {name}": value for name, value in _summary(kept[key]).items()}
    return replace(
        case,
        statuses=statuses,
        causes=causes,
        results=results,
        tables=[table for receipt in kept.values() for table in receipt.tables],
        warnings=list(dict.fromkeys(text for receipt in kept.values() for text in receipt.warnings)),
    )


def _result_key(column: str) -> str:
    """The key of the result that a column comes from."""
    return column.partition(": ")[0] if ": " in column else "score"


def case_rows(cases: Sequence[CaseRecord]) -> list[Row]:
    """All the rows have the same columns."""
    names = dict.fromkeys(name for case in cases for name in case.results)
    # The many columns of single classes come last.
    results = sorted(names, key=lambda name: (" " in name) + (" " in name and _result_key(name) == "score"))
    own, rows = _own_columns(cases, [*_FIRST, *results, *_LAST]), []
    for case in cases:
        row: Row = {"slide": case.name, "status": str(case.status()), **_description(case, own)}
        row |= {name: case.results.get(name) for name in results}
        last = (
            case.entry.mpp,
            "; ".join(case.overrides),
            case.fault or " ".join([*case.causes, *case.warnings]),
            str(case.path),
        )
        rows.append(row | dict(zip(_LAST, last, strict=True)))
    return rows


def table_rows(cases: Sequence[CaseRecord], name: str) -> list[Row]:
    """One of the project's tables, such as scores.csv, with each slide's status, label, patient and columns."""
    parts = [(case, table) for case in cases for table in case.tables if table.name == name and not table.variant]
    columns = list(dict.fromkeys(column for _, table in parts for column in table.columns if column != "slide"))
    own = _own_columns(cases, [*_FIRST, *columns])
    return [
        {"slide": case.name, "status": str(case.status()), **_description(case, own)}
        | {column: row.get(column) for column in columns}
        for case, table in parts
        for row in table.rows
    ]


def _own_columns(cases: Sequence[CaseRecord], taken: Collection[str]) -> dict[str, str]:
    """What the table calls each of the user's columns. One may have a result's name, such as a Ki-67 index by eye."""
    names = dict.fromkeys(name for case in cases for name in case.entry.columns)
    return {name: f"{name} (yours)" if name in taken else name for name in names}


def _description(case: CaseRecord, own: Mapping[str, str]) -> Row:
    columns = {title: case.entry.columns.get(name, "") for name, title in own.items()}
    return {"label": case.label, "patient": case.patient, **columns}


def _summary(receipt: Receipt) -> Row:
    predicted = [row["prediction"] for table in receipt.tables for row in table.rows if "prediction" in row]
    numbers: Row = {name: round(value, 6) for name, value in receipt.summary.items()}
    return {"prediction": predicted[0]} | numbers if predicted else numbers
