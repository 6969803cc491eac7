"""Tables of slides' labels, as people save them: ours (`slide,label`) and CLAM's (`case_id,slide_id,label`)."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_pluto.analysis.resolution import with_given_mpp
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import checked_mpp
from napari_pluto.models.cards import MAX_CLASSES
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.project import Project
from napari_pluto.runner.cases.table import read_cases
from napari_pluto.slide.finder import Finder
from napari_pluto.slide.listing import ListedSlide
from napari_pluto.storage.embeddings.hdf5 import SUFFIXES as FEATURE_SUFFIXES
from napari_pluto.tables import Row, read_table
from napari_pluto.wording import option

_BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "?")
_PATIENT_COLUMNS = ("patient", "patientid", "case", "subject", "subjectid")


@dataclass(frozen=True)
class LabelledSlide:
    name: str
    """As it is written in the table."""
    path: Path | None
    """None if there is no such file."""
    label: str
    group: str | None
    mpp: float | None

    @property
    def is_features(self) -> bool:
        return self.path is not None and self.path.suffix.lower() in FEATURE_SUFFIXES

    @property
    def identity(self) -> tuple[Path, str]:
        """Links to one file under two names are two slides, as they are for the other commands."""
        return (self.path.resolve(), self.path.stem) if self.path else (Path(), self.name)


@dataclass(frozen=True)
class LabelTable:
    path: Path
    folder: Path
    """Where its slides were looked for."""
    classes: tuple[str, ...]
    slides: tuple[LabelledSlide, ...]
    """Their labels and groups each have one spelling."""


def read_labels(
    path: Path,
    folder: Path | None = None,
    mpp: float | None = None,
    classes: Sequence[str] | None = None,
    progress: Progress = SILENT,
) -> LabelTable:
    """`path` is a table, or a project. A table's slides are beside it, or at any depth in `folder`.

    `classes` are a head's, which the labels must match.
    """
    if not (path.is_file() or Project(path).exists):
        raise PlutoError(f"{path} is not a file. Give a CSV table with the columns slide and label, or a project.")
    if folder and not folder.is_dir():
        raise PlutoError(f"{folder} is not a folder. Give {option('slides')} the folder that holds the slides.")
    rows = read_table(path, required=("label",)) if path.is_file() else _project_rows(Project.open(path, progress))
    slide_column, group_column = _columns(path, rows, progress)
    rows = _labelled(path, rows, slide_column, progress)
    labels = _unified_spellings([row.cells["label"] for row in rows], classes or ())
    groups = _groups(rows, group_column)
    finder = Finder(folder or path.parent, is_deep=folder is not None, other_suffixes=FEATURE_SUFFIXES)
    slides: dict[tuple[Path, str], tuple[Row, LabelledSlide]] = {}
    for row, label, group in zip(rows, labels, groups, strict=True):
        name = row.cells[slide_column]
        slide = LabelledSlide(name, finder.find(name, row.place), label, group, _mpp(row))
        _require_agreement(*slides.setdefault(slide.identity, (row, slide)), row, slide)
    if repeats := len(rows) - len(slides):
        progress.warn(f"Rows of {path.name} that repeat an earlier one are left out: {repeats:,}.")
    found = _with_mpp([each for _, each in slides.values()], mpp, progress)
    return LabelTable(path, finder.folder, _classes(path, labels, classes), found)


def _project_rows(project: Project) -> list[Row]:
    """A slide with no patient is its own group."""
    cases = read_cases(project)
    has_patients = any(case.patient for case in cases)
    return [
        Row(
            f"{project.folder.name}, {case.name}",
            {"slide": str(case.path), "label": case.label, "mpp": str(case.entry.mpp or "")}
            | ({"group": case.patient or case.name} if has_patients else {}),
        )
        for case in cases
    ]


def _with_mpp(slides: list[LabelledSlide], mpp: float | None, progress: Progress) -> tuple[LabelledSlide, ...]:
    listed = [ListedSlide(each.path, each.mpp) for each in slides if each.path and not each.is_features]
    given = {each.path: each.mpp for each in with_given_mpp(listed, mpp, progress)}
    return tuple(replace(each, mpp=given.get(each.path, mpp or each.mpp) if each.path else each.mpp) for each in slides)


def normalised(text: str) -> str:
    """A key that ignores case, spaces, character width and invisible marks, and is equal for `1` and `1.0`."""
    text = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", text).casefold())).replace(" ", "")
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", text)


def _columns(path: Path, rows: list[Row], progress: Progress) -> tuple[str, str | None]:
    if not rows:
        raise PlutoError(f"{path.name} lists no slides. Add a row for each, below the header.")
    filled = {re.sub("[ _-]", "", name): name for row in rows for name, cell in row.cells.items() if cell}
    slide = next((filled[name] for name in ("slide", "slideid", "wsi") if name in filled), None)
    if slide is None:
        raise PlutoError(f"{path.name} has no column of slides. Name it slide, or slide_id as CLAM does.")
    # In CLAM's tables the patient is the case, and a group is something else, such as an arm of a trial.
    choices = ("group", "caseid") if slide == "slide" else ("caseid", "group")
    group = next((filled[name] for name in choices if name in filled), None)
    if group is None and (ignored := [filled[name] for name in _PATIENT_COLUMNS if name in filled]):
        progress.warn(
            f"The column {ignored[0]} of {path.name} is ignored. Name it group to keep each patient in one fold."
        )
    return slide, group


def _labelled(path: Path, rows: list[Row], slide_column: str, progress: Progress) -> list[Row]:
    labelled, blank = [], []
    for row in rows:
        if not row.cells.get(slide_column):
            raise PlutoError(f"{row.place} names no slide. Fill it in, or delete the row.")
        if normalised(row.cells.get("label", "")) in _BLANKS:
            blank.append(row.cells[slide_column])
        else:
            labelled.append(row)
    if not labelled:
        raise PlutoError(f"No slide in {path.name} has a label. Fill in the column label.")
    if blank:
        progress.warn(f"These slides have no label in {path.name}, and are left out: {', '.join(blank)}.")
    return labelled


def _groups(rows: list[Row], column: str | None) -> Sequence[str | None]:
    if column is None:
        return [None] * len(rows)
    for row in rows:
        if normalised(row.cells.get(column, "")) in _BLANKS:
            raise PlutoError(f"{row.place} has no {column}, though other rows have. Give every slide its patient.")
    return _unified_spellings([row.cells[column] for row in rows])


def _unified_spellings(texts: list[str], settled: Iterable[str] = ()) -> list[str]:
    """Respell each text as in `settled`, or else in its commonest way. A whole number loses its `.0`."""
    spellings = {normalised(text): text for text in settled}
    for text, _ in Counter(" ".join(text.split()) for text in texts).most_common():
        spellings.setdefault(normalised(text), normalised(text) if re.fullmatch(r"-?\d+[.,]00?", text) else text)
    return [spellings[normalised(text)] for text in texts]


def _mpp(row: Row) -> float | None:
    mpp = row.number("mpp")
    try:
        return None if mpp is None else checked_mpp(mpp)
    except PlutoError as error:
        raise PlutoError(f"{row.place}: {error}") from error


def _require_agreement(first_row: Row, first: LabelledSlide, row: Row, slide: LabelledSlide) -> None:
    for what, field in (("labels", "label"), ("patients", "group"), ("resolutions", "mpp")):
        if (one := getattr(first, field)) != (other := getattr(slide, field)):
            raise PlutoError(
                f"{slide.name} is listed under two {what}: '{one or ''}' ({first_row.place}) and '{other or ''}' "
                f"({row.place}). Keep the right row."
            )


def _classes(path: Path, labels: list[str], known: Sequence[str] | None) -> tuple[str, ...]:
    found = sorted(set(labels), key=lambda label: re.sub(r"\d+", lambda digits: digits[0].zfill(20), normalised(label)))
    if known and (unknown := [label for label in found if label not in known]):
        raise PlutoError(f"{path.name} has the label '{unknown[0]}'. Give one of the head's: {', '.join(known)}.")
    if len(found) < 2:
        raise PlutoError(f"Every slide in {path.name} has the label '{found[0]}'. Add slides of another class.")
    if len(found) > MAX_CLASSES:
        raise PlutoError(
            f"{path.name} has {len(found):,} different labels. Sort them into {MAX_CLASSES} classes or fewer."
        )
    return tuple(known or found)
