"""Turning the receipts of version 1 into a project's receipts, options and record of tables."""

import csv
import hashlib
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_pluto.project.entry import Options
from napari_pluto.project.migration.version1 import OldReceipt, OldSlide, embedding_settings
from napari_pluto.project.receipts import ExportedFile, FolderRecord, Receipt, SlideReceipts, Table
from napari_pluto.tables import write_table

_NO_REGIONS = hashlib.sha256(b"[]").hexdigest()
_PREDICTIONS = "predictions.csv"

HeadReference = Callable[[str, str], str]
"""Takes a head's name and hash, and gives the project's reference to it."""


@dataclass
class Converted:
    """One slide's receipts, and the options that repeat them.

    Edits go into a receipt's inputs under the analyses' own names, so that a run after further edits withdraws it.
    """

    slide: OldSlide
    folder: Path
    """The project's."""
    head: HeadReference
    revision: int
    """Of the corrections that version 1 would use for the slide now."""
    tissue_edit: str
    """The hash of the mask that it would use, if any."""
    record: SlideReceipts = field(init=False)
    options: dict[str, Options] = field(default_factory=dict)
    mpp: float | None = None
    tables: list[tuple[str, Table]] = field(default_factory=list)
    """Each with what slides had to share to be in one table."""
    lost_regions: list[str] = field(default_factory=list)
    """The commands that were given regions, of which only a hash was kept."""

    def __post_init__(self) -> None:
        self.record = SlideReceipts(stem=self.slide.stem)
        by_field = {"rows": self._score, "prediction": self._classify, "area": self._segment}
        for old in self.slide.receipts:
            with suppress(LookupError, ValueError, TypeError):  # It is damaged, so its files count as the user's.
                next((by_field[name] for name in by_field if name in old.settings), self._embed)(old)

    def _segment(self, old: OldReceipt) -> None:
        made = old.settings
        options: Options = {"head": self._head(made["head"], old.name), "quality": made.get("quality")}
        if "types" in made:
            options["types"] = self.head(old.name, made["types"])
        if made.get("corrections") == "0" and self._was_corrected_before(old):
            options["is_corrected"] = False
        rank, variant = {"tissue": (3, "tissue"), "all": (5, "all-area")}.get(made["area"], (1, "regions"))
        if made["area"] == "all":
            options["tissue_only"] = False
        elif made["area"] != "tissue":
            self.lost_regions.append("segment")
        suffixes = {form: f"{old.name}.{form}" for form in _formats(old)}
        key = f"segment {old.name}" + (" #all-area" if made["area"] == "all" else "")
        receipt = self._add(key, old, options, suffixes, rank, variant, made["slide"], made["mpp"])
        if "is_corrected" not in options:
            kinds = (each.kind for each in self.slide.work.outlines.values() if each.head_sha256 == made["head"])
            receipt.inputs[f"{next(kinds, 'nuclei')} corrections"] = made.get("corrections", "0")
            receipt.inputs |= {"tissue edit": self.tissue_edit} if made["area"] == "tissue" else {}

    def _score(self, old: OldReceipt) -> None:
        made = old.settings
        (head, *types), quality, settings, stains, columns = json.loads(made["method"])
        options: Options = {
            "head": (reference := self._head(head, "nuclei")),
            "types": self._head(types[0], "cell-types") if types else "none",
            "quality": quality,
            "settings": settings,
            "stains": stains,
            "is_corrected": made["corrections"] != "False",
            "shows_name": made.get("named") != "False",
        }
        notes, has_regions = json.loads(made["notes"]), made["regions"] != _NO_REGIONS
        if has_regions and not any(re.match("Your .*regions.* from the viewer", note) for note in notes):
            self.lost_regions.append("score")
        name = Path(reference).name.removesuffix(".safetensors")
        if any(note.startswith("The regions' nuclei are in") for note in notes):
            name += ".regions"
        suffixes = {form: "report.html" if form == "html" else f"{name}.{form}" for form in _formats(old)}
        tables = [_table(table, columns[table], rows) for table, rows in json.loads(made["rows"]).items()]
        receipt = self._add("score", old, options, suffixes, 2 if has_regions else 4, "regions", *made["slide"].split())
        receipt.tables, receipt.warnings = tables, notes
        if options["is_corrected"]:
            receipt.inputs |= {"nuclei corrections": made["corrections"], "tissue edit": self.tissue_edit}
        self.tables += [(made["method"], table) for table in tables]

    def _classify(self, old: OldReceipt) -> None:
        made, suffixes = old.settings, {form: f"{old.name}.{form}" for form in _formats(old)}
        receipt = self._add(f"classify {old.name}", old, {"head": self.head(old.name, made["head"])}, suffixes)
        receipt.warnings = made.get("warnings", "").splitlines()
        if made["prediction"]:
            chances = [f"{value:.7g}" for name, value in old.figures.items() if name != "tiles"]
            row = [made["slide"], made["prediction"], *chances, " ".join(receipt.warnings)]
            columns = ["slide", "prediction", *self._class_columns(old), "warning"]
            receipt.tables = [_table(_PREDICTIONS, columns, [row], variant=old.name, version=made["head"])]
            self.tables.append(("", receipt.tables[0]))

    def _embed(self, old: OldReceipt) -> None:
        if old.name != "h5":
            return
        options: Options = {}
        with suppress(OSError, LookupError, ValueError):
            options["settings"] = {**embedding_settings(self.folder / f"{self.slide.stem}.h5")}
        self._add("embed", old, options, {"h5": "h5"})

    def _add(
        self,
        key: str,
        old: OldReceipt,
        options: Options,
        suffixes: dict[str, str],
        rank: int = 3,
        variant: str = "tissue",
        fingerprint: str = "",
        mpp: str = "",
    ) -> Receipt:
        inputs = {"slide": fingerprint or self.slide.fingerprint, "released": ""} | ({"mpp": mpp} if mpp else {})
        self.mpp = float(mpp) if mpp else self.mpp
        for form, suffix in suffixes.items():
            alternative = f"{suffix.removesuffix(form).removesuffix('regions.')}{variant}.{form}"
            file = (
                ExportedFile(owner=key)
                if form == "html"
                else ExportedFile(owner=key, rank=rank, alternative=alternative)
            )
            with suppress(OSError):
                stat = (self.folder / f"{self.slide.stem}.{suffix}").stat()
                # Exports were written just before their receipt. Hashing them all would hold up the opening.
                if stat.st_size == old.file_bytes[f".{form}"] and stat.st_mtime_ns <= old.written_ns:
                    self.record.files[suffix] = file.model_copy(
                        update={"size": stat.st_size, "mtime_ns": stat.st_mtime_ns}
                    )
                self.record.files.setdefault(suffix, file)
        self.options[key] = options | {"formats": [*suffixes]}
        self.record.receipts[key] = Receipt(inputs=inputs, suffixes=suffixes, summary=old.figures)
        return self.record.receipts[key]

    def _head(self, digest: str, usual_name: str) -> str:
        work = self.slide.work
        names = {each.head_sha256: each.head_name for each in work.outlines.values()}
        names |= {each.head_sha256: each.head for each in map(work.types_head, work.outlines) if each}
        return self.head(names.get(digest, usual_name), digest)

    def _was_corrected_before(self, old: OldReceipt) -> bool:
        """A receipt does not tell a run that left the corrections out from one that came before them."""
        folder = self.slide.work.folder / old.settings.get("store", "")
        if not self.revision or folder not in self.slide.work.outlines:
            return False
        created = self.slide.work.outlines[folder].created.timestamp()
        has_kept_times = abs((folder / "manifest.json").stat().st_mtime - created) < 3600
        return self.revision / 1e6 < (old.written_ns / 1e9 if has_kept_times else created)

    def _class_columns(self, old: OldReceipt) -> list[str]:
        """A receipt has the classes' names without their punctuation, and the table has them whole."""
        plain = [name for name in old.figures if name != "tiles"]
        for name in (f"predictions-{old.name}.csv", _PREDICTIONS):
            with suppress(OSError, StopIteration), (self.folder / name).open(encoding="utf-8-sig", newline="") as file:
                whole = [column for column in next(csv.reader(file)) if column.startswith("p_")]
                starts = ["p_" + re.sub(r"\W+", "_", column[2:]) for column in whole]
                if len(whole) == len(plain) and all(map(str.startswith, plain, starts)):
                    return whole
        return plain


def folder_record(folder: Path, data: Path, slides: Sequence[Converted]) -> FolderRecord:
    """A table is known to be unchanged only if the receipts give it again, byte for byte."""
    record, groups = FolderRecord(), defaultdict[tuple[str, ...], list[Table]](list)
    for slide in sorted(slides, key=lambda each: f"{each.slide.stem}."):
        for method, table in slide.tables:
            groups[table.name, table.variant, table.version, method].append(table)
    latest = ""
    with suppress(OSError):
        latest = (data / "predictions-head.txt").read_text("utf-8", "backslashreplace")
    with tempfile.TemporaryDirectory() as scratch:
        for (name, variant, version, _), parts in groups.items():
            file = name if variant in ("", latest) else f"predictions-{variant}.csv"
            if not (folder / file).is_file():
                continue
            rows = [parts[0].columns, *(row.values() for part in parts for row in part.rows)]
            write_table(again := Path(scratch, "table.csv"), rows)
            is_unchanged = again.read_bytes() == (folder / file).read_bytes()
            if is_unchanged or file not in record.files:
                unverified = ExportedFile(owner="tables")
                record.files[file] = unverified.as_written(folder / file) if is_unchanged else unverified
                if file == name:
                    record.latest[name], record.columns[name] = (variant, version), parts[0].columns
    record.files |= {path.name: ExportedFile().as_written(path) for path in _summaries(folder)}
    return record


def _summaries(folder: Path) -> list[Path]:
    """Version 1 wrote over them at each run, so nobody kept work in them."""
    named = (path for path in folder.glob("summary*.csv") if re.fullmatch(r"summary(-\d+)?", path.stem))
    return [path for path in sorted(named) if path.is_file() and path.read_bytes().startswith(b"slide_name,status,")]


def _formats(old: OldReceipt) -> list[str]:
    return [suffix.removeprefix(".") for suffix in old.file_bytes]


def _table(name: str, columns: list[str], rows: list[list[Any]], **fields: Any) -> Table:
    return Table(
        name=name, columns=tuple(columns), rows=[dict(zip(columns, row, strict=True)) for row in rows], **fields
    )
