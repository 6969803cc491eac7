"""Changing what a project's list says of a slide."""

from napari_pluto.errors import PlutoError
from napari_pluto.geometry import checked_mpp
from napari_pluto.project.entry import Settings, SlideEntry
from napari_pluto.project.project import Project
from napari_pluto.project.store import SlideStore
from napari_pluto.storage.corrections.notes import checked_name


def typed_mpp(text: str) -> float:
    try:
        return checked_mpp(float(text.replace(",", ".")))
    except ValueError as error:
        raise PlutoError(f"'{text}' is not a number. Type the microns per pixel, such as 0.25.") from error


def set_cell(project: Project, entry: SlideEntry, column: str, text: str) -> SlideEntry:
    """`column` is `label`, `patient`, `mpp` or one of the user's own."""
    if column == "mpp":
        chosen = Settings(mpp=typed_mpp(text))
        return project.slides.change(
            entry, lambda now: {"settings": now.settings.overridden_by(chosen), "mpp": chosen.mpp}
        )
    if column not in ("label", "patient"):
        return project.slides.change(entry, lambda now: {"columns": now.columns | {column: text.strip()}})
    entry = project.slides.update(entry, **{column: checked_name(text)})
    if entry.is_worked_on:
        # What was typed in the Correct tab comes first, so it is changed too.
        corrections = SlideStore(project, entry).corrections()
        notes = corrections.notes()
        if (typed := {"label": notes.label, "patient": notes.group})[column]:
            corrections.set_label(*(typed | {column: text}).values())
    return entry
