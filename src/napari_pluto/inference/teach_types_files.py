"""Keeping taught types: for their slide, beside the clicks, and for any slide, as a head."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from napari_pluto.errors import Check
from napari_pluto.inference.teach_head import new_head_path
from napari_pluto.inference.teach_lesson import Lesson, lesson_path
from napari_pluto.inference.teach_types import TaughtTypes, first_lesson, hold_nuclei, teach_types
from napari_pluto.models.cards import DataCredit
from napari_pluto.models.types_head import H_AND_E, TypesCard, TypesHead, load_types_head, save_types_head
from napari_pluto.results.nucleus_facts import Source, facts_folder
from napari_pluto.results.stored_types import Typing
from napari_pluto.versioned import write_versioned


def types_lesson_path(root: Path, slide_fingerprint: str, head: Path) -> Path:
    """Clicks are made on top of one head, so each head has its own."""
    name = hashlib.sha256(ascii(head.stem).encode()).hexdigest()[:12]
    return lesson_path(root, slide_fingerprint).with_name(f"types-{name}.json")


def keep_taught(source: Source, head: Typing, lesson: Lesson, taught: Typing) -> None:
    """So that the slide's numbers stay as they were seen, when it is reopened or more of it is typed."""
    path = _taught_path(source, head, lesson)
    write_versioned(path, taught, indent=None)
    for older in set(path.parent.glob("*.json")) - {path}:
        older.unlink(missing_ok=True)


def typing_after(source: Source, head: Typing, lesson: Lesson, check: Check = lambda: None) -> Typing:
    """The head with what a lesson has taught it."""
    if not lesson.classes or lesson == first_lesson(head):
        return head
    with suppress(OSError, ValueError):
        return Typing.model_validate_json(_taught_path(source, head, lesson).read_bytes())
    if (nuclei := hold_nuclei(source, head, check)) is None:
        return head
    taught = teach_types(nuclei, head, lesson)
    if not taught.idle:  # Or some of the clicked nuclei may be still to come.
        keep_taught(source, head, lesson, taught.typing)
    return taught.typing


def _taught_path(source: Source, head: Typing, lesson: Lesson) -> Path:
    names = [hashlib.sha256(each.model_dump_json().encode()).hexdigest()[:12] for each in (head, lesson)]
    return facts_folder(source) / f"taught-{names[0]}" / f"{names[1]}.json"


def save_taught_types(
    name: str, meant_for: str, start: Path, slide_path: Path, taught: TaughtTypes, is_ihc: bool
) -> Path:
    """The head has the very layer that typed the slide, and shares the features of the one it started from."""
    head, typing = load_types_head(start), taught.typing
    slide = slide_path.name.encode(errors="replace").decode()
    marked = ", ".join(f"{each} {count:,}" for each, count in taught.marked.items())
    credit = DataCredit(name=slide, credit="the user", licence="unstated", images=1, labels=f"Clicked nuclei: {marked}")
    purpose = f" For {' '.join(meant_for.split())}." if meant_for.strip() else ""
    card = TypesCard(
        description=f"Taught by example on {typing.clicks:,} nuclei of {slide}, starting from {typing.head}.{purpose}",
        classes=typing.names,
        tumour=typing.tumour,
        colours=dict(zip(typing.names, typing.colours, strict=True)),
        stain=H_AND_E if typing.is_from_h_and_e or (head.card.stain == H_AND_E and not is_ihc) else "",
        tokens=head.card.tokens,
        backbone=head.card.backbone,
        training_data=(*head.card.training_data, credit),
        licence=head.card.licence,
        limits="Taught on few nuclei, and not validated. Check its types on every other slide.",
    )
    layer = {"weight": np.array(typing.weight, np.float32), "bias": np.array(typing.bias, np.float32)}
    save_types_head(path := new_head_path(name), TypesHead(card, head.weights | layer))
    return path
