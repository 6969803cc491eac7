"""A slide's stored cell types, with what was taught on it. It needs no model, nor the head's file."""

from pathlib import Path

from napari_pluto.analysis.cell_types.heads import typing_of
from napari_pluto.analysis.cell_types.taught_files import (
    digest_of,
    is_blank,
    kept_taught,
    types_lesson_path,
    typing_after,
)
from napari_pluto.analysis.teach.examples import read_lesson
from napari_pluto.models.heads.cell_types import load_types_head
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.storage.nuclei.cell_types import (
    StoredFeatures,
    Typing,
    head_name,
    kept_head,
    last_typing,
    stored_types,
)
from napari_pluto.storage.nuclei.columns import Source
from napari_pluto.storage.nuclei.table import Types


def stored_slide_types(
    store: SlideStore, source: Source, head: Path | None, progress: Progress = SILENT, is_taught: bool = True
) -> Types | None:
    """None if the head has typed none of these nuclei. With no `head`, they are the types that were last used."""
    typing = stored_typing(store, source, head, progress, is_taught)
    return stored_types(source, typing, progress) if typing else None


def stored_typing(
    store: SlideStore, source: Source, head: Path | None, progress: Progress = SILENT, is_taught: bool = True
) -> Typing | None:
    """If the head's file is gone, or is a new version that has typed nothing yet, its stored layer stands in."""
    if head is None:
        return last_typing(source)
    name = head_name(head.stem)
    current = typing_of(load_types_head(head), head.stem) if head.is_file() else None
    untaught = current if current and StoredFeatures(source, current).exists() else kept_head(source, name)
    if untaught is None:
        # Earlier releases kept only the last layer that was used, with its teaching.
        last = last_typing(source)
        return last if last and last.head == name and (is_taught or not last.clicks) else None
    if not is_taught:
        return untaught
    return typing_after(store.folder, source, untaught, read_lesson(types_lesson_path(store.folder, head)), progress)


def types_inputs(store: SlideStore, head: Path, is_taught: bool = True) -> dict[str, str]:
    """What the slide's types are made from, for `Analysis.inputs`."""
    untaught = typing_of(load_types_head(head), head.stem)
    inputs = {f"head {untaught.head}": untaught.head_sha256}
    if not is_taught:
        return inputs
    lesson = read_lesson(types_lesson_path(store.folder, head))
    layer = untaught if is_blank(lesson, untaught) else kept_taught(store.folder, untaught, lesson)
    return inputs | {f"types taught on {untaught.head}": digest_of(layer or lesson)}
