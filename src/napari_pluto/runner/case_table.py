"""The whole study as one table, with a row for each slide. The viewer, the shell and Python all give this one."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from napari_pluto.analysis.score.counts import ALL
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.edits import edits_digest
from napari_pluto.project.entry import Settings, SlideEntry
from napari_pluto.project.overrides import overrides
from napari_pluto.project.project import Project
from napari_pluto.project.receipts import Cell, Receipt, Table, choices_digest, read_receipts
from napari_pluto.project.store import SlideStore

Row = dict[str, Cell]
KEY_SCORES = ("ki67_index", "positive_percent", "h_score", "count", "per_mm2", "area_mm2")
_GRADES = ("negative", "weak", "moderate", "strong")
_NAMING = ("slide", "region", "class", "mpp")
_FIRST, _LAST = ("slide", "status", "label", "patient"), ("mpp", "own_settings", "warnings", "path")


class CaseStatus(StrEnum):
    NEW = "not run"
    DONE = "done"
    OUTDATED = "outdated"
    NO_MPP = "needs mpp"
    MISSING = "missing"
    DAMAGED = "damaged"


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
    is_current: Mapping[str, bool] = field(default_factory=dict)
    """By the key of each result."""
    results: Row = field(default_factory=dict)
    tables: Sequence[Table] = ()
    warnings: Sequence[str] = ()
    fault: str = ""

    def status(self, subject: str = "") -> CaseStatus:
        """Of the results whose keys begin so."""
        if self.fault or self.is_missing:
            return CaseStatus.DAMAGED if self.fault else CaseStatus.MISSING
        if found := [is_current for key, is_current in self.is_current.items() if key.startswith(subject)]:
            return CaseStatus.DONE if all(found) else CaseStatus.OUTDATED
        return CaseStatus.NEW if self.entry.mpp else CaseStatus.NO_MPP


def read_cases(project: Project, stems: Iterable[str] | None = None, progress: Progress = SILENT) -> list[CaseRecord]:
    shared, cases = project.settings, []
    for entry in project.slides.entries() if stems is None else filter(None, map(project.slides.get, stems)):
        progress.check()
        cases.append(_read_case(project, shared, entry))
    return cases


def _read_case(project: Project, shared: Settings, entry: SlideEntry) -> CaseRecord:
    """`shared` are the project's settings. One slide's damaged files do not hide the others."""
    name, path = entry.table_name(project.folder), entry.located(project.folder)
    case = CaseRecord(entry, name, path, project.slides.is_missing(entry), entry.label, entry.patient)
    try:
        case = replace(case, overrides=overrides(project, shared, entry))
        if not (entry.identity or entry.released_fingerprint):
            return case
        store, receipts = SlideStore(project, entry), read_receipts(project.data, entry).receipts
        notes, edits = store.corrections().notes(), edits_digest(store.folder) if receipts else ""
    except (PlutoError, OSError) as error:
        return replace(case, fault=one_line(error))
    settings = shared.overridden_by(entry.settings)
    # A run that is no longer repeated, as with a head that was given up, is no part of the study.
    receipts = {key: each for key, each in receipts.items() if key in entry.last_options or not each.choices}
    # A slide that was scored in its own tab has no rows until it is run with the others.
    is_current = {"score": False} if "score" in entry.last_options else {}
    for key, receipt in receipts.items():
        choices = choices_digest(settings, entry.mpp, entry.last_options.get(key))
        is_whole = not receipt.inputs.keys() & {"withdrawn", "edited meanwhile"}
        is_current[key] = is_whole and receipt.edits in ("", edits) and receipt.choices in ("", choices)
    kept = {key: each for key, each in sorted(receipts.items()) if "withdrawn" not in each.inputs}
    results = _scores(kept["score"]) if "score" in kept else {}
    for key in (key for key in kept if key != "score"):
        results |= {f"{key}: {name}": value for name, value in _summary(kept[key]).items()}
    return replace(
        case,
        label=notes.label or entry.label,
        patient=notes.group or entry.patient,
        is_current=is_current,
        results=results,
        tables=[table for receipt in kept.values() for table in receipt.tables],
        warnings=list(dict.fromkeys(text for receipt in kept.values() for text in receipt.warnings)),
    )


def result_key(column: str) -> str:
    """That of the analysis which a column of results comes from."""
    return column.partition(": ")[0] if ": " in column else "score"


def case_rows(cases: Sequence[CaseRecord]) -> list[Row]:
    """All the rows have the same columns."""
    names = dict.fromkeys(name for case in cases for name in case.results)
    # The many columns of single classes come last.
    results = sorted(names, key=lambda name: (" " in name) + (" " in name and result_key(name) == "score"))
    own, rows = _own_columns(cases, [*_FIRST, *results, *_LAST]), []
    for case in cases:
        row: Row = {"slide": case.name, "status": str(case.status()), **_description(case, own)}
        row |= {name: case.results.get(name) for name in results}
        last = case.entry.mpp, "; ".join(case.overrides), case.fault or " ".join(case.warnings), str(case.path)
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


def _scores(receipt: Receipt) -> Row:
    """A slide's rows as one. The cells of its regions are pooled, unless some are in two regions."""
    tables = {table.name: table.rows for table in receipt.tables}
    rows = tables.get("scores.csv", [])
    totals = [row for row in rows if row["class"] == ALL]
    results: Row = dict.fromkeys(KEY_SCORES)
    if totals and (len(totals) == 1 or _sum(totals, "count") == receipt.summary.get("nuclei")):
        indices = [row for row in rows if row.get("ki67_index") is not None]
        tumour = [row for row in indices if row["class"] == indices[0]["class"]]
        results["ki67_index"] = _mean_of_cells(tumour, "ki67_index")
        results |= {name: _mean_of_cells(totals, name) for name in ("positive_percent", "h_score")}
        results |= {name: _sum(totals, name) for name in ("count", "area_mm2", "positive", *_GRADES)}
        results["per_mm2"] = _density(totals)
        results |= _by_class([row for row in rows if row["class"] != ALL], "class")
        results |= _by_class(tables.get("compartments.csv", []), "compartment", "class")
    results["regions"] = len(totals)
    # Any other column, such as a marker or a ratio, is taken if it has one value for the whole slide.
    for name in dict.fromkeys(name for row in totals for name in row if name not in (*results, *_NAMING)):
        values = {row.get(name) for row in totals}
        results[name] = values.pop() if len(values) == 1 else None
    return {name: value for name, value in results.items() if value is not None or name in KEY_SCORES}


def _by_class(rows: Iterable[Row], *columns: str) -> Row:
    groups, results = defaultdict(list), Row()
    for row in rows:
        groups[" ".join(str(row[column]) for column in columns).replace(": ", ":")].append(row)
    for name, group in groups.items():
        results |= {f"{name} count": _sum(group, "count"), f"{name} per_mm2": _density(group)}
        results[f"{name} positive_percent"] = _mean_of_cells(group, "positive_percent")
    return results


def _sum(rows: Iterable[Row], *columns: str) -> float | None:
    values = [value for row in rows for name in columns if isinstance(value := row.get(name), int | float)]
    return round(sum(values), 6) if values else None


def _density(rows: Sequence[Row]) -> Cell:
    if len(rows) == 1:
        return rows[0].get("per_mm2")
    return round((_sum(rows, "count") or 0) / area, 3) if (area := _sum(rows, "area_mm2")) else None


def _mean_of_cells(rows: Sequence[Row], column: str) -> float | None:
    """Each region counts by its graded cells."""
    known = [(value, row) for row in rows if isinstance(value := row.get(column), int | float)]
    weights = [_sum([row], *_GRADES) or _sum([row], "count") or 0 for _, row in known]
    total = sum(value * weight for (value, _), weight in zip(known, weights, strict=True))
    return round(total / sum(weights), 3) if sum(weights) else None
