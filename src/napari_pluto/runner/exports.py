"""A slide's exports in its project's folder, which are current or gone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_pluto.analysis.contract import Analysis, Export
from napari_pluto.atomic import move
from napari_pluto.locks import folder_lock
from napari_pluto.progress import Progress
from napari_pluto.project.entry import SlideEntry
from napari_pluto.project.project import Project
from napari_pluto.project.receipts import (
    WITHDRAWN,
    ExportedFile,
    Failure,
    Receipt,
    choices_digest,
    read_receipts,
    receipts_path,
    set_aside,
    write_receipts,
)
from napari_pluto.project.store import SlideStore
from napari_pluto.runner.own_files import discard, drafts_folder, put_in_place
from napari_pluto.wording import valid_unicode


def inputs_of(analysis: Analysis[Any], store: SlideStore) -> dict[str, str]:
    return {"slide": store.identity, "mpp": repr(store.mpp), **analysis.inputs(store)}


def current_receipt(analysis: Analysis[Any], store: SlideStore) -> Receipt | None:
    """That of an earlier run which left nothing to do."""
    exports = SlideExports(store.project, store.entry)
    receipt = exports.record.receipts.get(analysis.key)
    if receipt is None or exports.record.stem != store.entry.stem or set(analysis.formats) - set(receipt.suffixes):
        return None
    if not all(map(exports.is_intact, receipt.suffixes.values())):
        return None
    return receipt if receipt.inputs == inputs_of(analysis, store) else None


@contextmanager
def editing_exports(project: Project, entry: SlideEntry, progress: Progress) -> Iterator["SlideExports"]:
    """Two runs would otherwise leave one's files under the other's receipt."""
    with folder_lock(receipts_path(project.data, entry).with_suffix(""), progress):
        yield SlideExports(project, entry)


@dataclass(frozen=True)
class _Placement:
    suffix: str
    is_written: bool = True
    """False if the file of a fuller result holds this one too."""


class SlideExports:
    def __init__(self, project: Project, entry: SlideEntry) -> None:
        self._project, self._entry = project, entry
        self.record = read_receipts(project.data, entry)

    def path(self, suffix: str) -> Path:
        return self._project.folder / Path(f"{self.record.stem}.{suffix}").name

    def is_intact(self, suffix: str) -> bool:
        return suffix in self.record.files and self.record.files[suffix].is_unchanged(self.path(suffix))

    def publish(self, key: str, receipt: Receipt, exports: Mapping[str, Export], progress: Progress) -> None:
        """Write a result's files, and withdraw whatever it contradicts. Until all are drafted, nothing changes."""
        self._follow_rename(progress)
        receipts, files = self.record.receipts, self.record.files
        outdated = {each for each, other in receipts.items() if self._contradict(other, receipt)}
        told = {each.split()[0] for each in outdated if each != key and receipts[each].tables}
        displaced = self._make_way(key, receipt, max((each.rank for each in exports.values()), default=0), outdated)
        for each in outdated:
            receipts.pop(each, None)
        places = {form: self._place(key, receipt, export) for form, export in exports.items()}
        to_write = {places[form].suffix: export for form, export in exports.items() if places[form].is_written}

        for suffix, export in to_write.items():
            export.check(self.path(suffix))

        with drafts_folder(receipts_path(self._project.data, self._entry).with_suffix("") / "drafts") as drafts:
            for suffix, export in to_write.items():
                export.write(drafts / self.path(suffix).name)
            # After a kill from here on, no receipt vouches for these files, and the next run writes them again.
            self._save()
            for suffix in filter(self.is_intact, displaced):
                progress.warn(
                    f"The earlier, fuller {self.path(suffix).name} is kept as {set_aside(self.path(suffix))}."
                )
            for suffix, export in to_write.items():
                self._move_holder(suffix, key, receipt, progress)
                put_in_place(drafts / self.path(suffix).name, self.path(suffix), files.get(suffix), progress)
                claim = ExportedFile(owner=key, rank=export.rank, alternative=export.alternative)
                files[suffix] = claim.as_written(self.path(suffix))
        receipt.suffixes |= {form: place.suffix for form, place in places.items()}
        receipts[key] = receipt
        self._drop_notes(key)
        for form, place in places.items():
            if place.suffix != exports[form].suffix:
                own, fuller = self.path(place.suffix).name, self.path(exports[form].suffix).name
                # The receipt keeps it, so that a run which skips the slide says where the result is too.
                receipt.warnings.append(f"This result is in {own}, since {fuller} holds a fuller one.")
                progress.warn(receipt.warnings[-1])
        self._sweep(progress)
        for name in sorted(told):
            progress.warn(f"Its results of '{name}' were out of date, and are removed. Run '{name}' again.")

    def note_current(self, key: str, edits: str, choices: str) -> None:
        if receipt := self.record.receipts.get(key):
            receipt.edits, receipt.choices = edits, choices
            self._drop_notes(key)
            self._save()

    def note_unexported(self, key: str, receipt: Receipt) -> None:
        self._drop_notes(key)
        self.record.unexported[key] = receipt
        self._save()

    def note_failure(self, key: str, cause: str) -> None:
        settings = self._project.settings.overridden_by(self._entry.settings)
        choices = choices_digest(settings, self._entry.mpp, None)
        self.record.failures[key] = Failure(cause=valid_unicode(cause), choices=choices)
        self._save()

    def withdraw_rows(self, key: str) -> None:
        """Take a result out of the tables. The next run does not skip it."""
        if receipt := self.record.receipts.get(key):
            receipt.tables, receipt.inputs = [], receipt.inputs | {WITHDRAWN: ""}
            self._save()

    def withdraw_all(self, progress: Progress) -> None:
        self.record.receipts.clear()
        self.record.unexported.clear()
        self._sweep(progress)

    def is_of_other_pixels(self) -> bool:
        own = (self._entry.identity, self._entry.released_fingerprint)
        return any(receipt.inputs.get("slide") not in own for receipt in self.record.receipts.values())

    def _drop_notes(self, key: str) -> None:
        self.record.unexported.pop(key, None)
        self.record.failures.pop(key, None)

    def _contradict(self, old: Receipt, new: Receipt) -> bool:
        differing = {name for name in old.inputs.keys() & new.inputs.keys() if old.inputs[name] != new.inputs[name]}
        if old.inputs.get("slide") == self._entry.released_fingerprint:
            differing.discard("slide")
        return bool(differing)

    def _make_way(self, key: str, receipt: Receipt, rank: int, outdated: set[str]) -> list[str]:
        """Take out the earlier receipt of this key. Gives those of its files that are fuller, to be set aside."""
        if key in outdated or (earlier := self.record.receipts.pop(key, None)) is None:
            return []
        if earlier.inputs == receipt.inputs:  # Its files in other formats are still right.
            receipt.suffixes |= {form: each for form, each in earlier.suffixes.items() if self.is_intact(each)}
            return []
        return [suffix for suffix, file in self.record.files.items() if file.owner == key and file.rank > rank > 0]

    def _holder(self, suffix: str, key: str) -> Receipt | None:
        """The receipt of another result whose file has this name."""
        file = self.record.files.get(suffix)
        is_held = file is not None and file.owner != key and self.path(suffix).exists()
        return self.record.receipts.get(file.owner) if file and is_held else None

    def _place(self, key: str, receipt: Receipt, export: Export) -> _Placement:
        holder = self._holder(export.suffix, key)
        if holder is None or self.record.files[export.suffix].rank <= export.rank:
            return _Placement(export.suffix)
        if receipt.inputs.items() <= holder.inputs.items() and self.is_intact(export.suffix):
            return _Placement(export.suffix, is_written=False)
        return _Placement(export.alternative or export.suffix)

    def _move_holder(self, suffix: str, key: str, receipt: Receipt, progress: Progress) -> None:
        """A lesser result gives up the name. It keeps a file of its own unless the new one holds it too."""
        holder, files = self._holder(suffix, key), self.record.files
        if holder is None or holder.inputs.items() <= receipt.inputs.items() or "released" in holder.inputs:
            return
        if (other := files[suffix].alternative) in ("", suffix):
            holder.suffixes = {form: each for form, each in holder.suffixes.items() if each != suffix}
            return
        discard(self.path(other), files.get(other), progress)
        move(self.path(suffix), self.path(other))
        files[other] = files.pop(suffix)
        holder.suffixes = {form: other if each == suffix else each for form, each in holder.suffixes.items()}
        progress.warn(f"The earlier {self.path(suffix).name} is now {self.path(other).name}.")

    def _sweep(self, progress: Progress) -> None:
        """Discard the files whose result is withdrawn."""
        for suffix, file in list(self.record.files.items()):
            owner = self.record.receipts.get(file.owner)
            if owner is None or suffix not in owner.suffixes.values():
                discard(self.path(suffix), file, progress)
                del self.record.files[suffix]
        self._save()

    def _follow_rename(self, progress: Progress) -> None:
        if self.record.stem != self._entry.stem:
            old = {suffix: self.path(suffix) for suffix in self.record.files}
            self.record.stem = self._entry.stem
            for suffix, path in old.items():
                if path.exists():
                    if not (self.path(suffix).exists() and path.samefile(self.path(suffix))):
                        discard(self.path(suffix), None, progress)
                    move(path, self.path(suffix))
            self._save()

    def _save(self) -> None:
        write_receipts(self._project.data, self._entry, self.record)
