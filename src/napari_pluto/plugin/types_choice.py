"""What one slide's types come from: a head, and the clicks that were made on top of it."""

from functools import cached_property
from pathlib import Path

from napari_pluto.inference.teach_lesson import Lesson, read_lesson
from napari_pluto.inference.teach_types_files import types_lesson_path, typing_after
from napari_pluto.inference.types_heads import typing_of
from napari_pluto.models.types_head import load_types_head
from napari_pluto.plugin.document import Document
from napari_pluto.results.nucleus_facts import Source
from napari_pluto.results.nucleus_table import Types
from napari_pluto.results.stored_types import Typing, keep_typing, stored_types


class TypesChoice:
    def __init__(self, document: Document, head: Path) -> None:
        self.head = head
        self.lesson_path = types_lesson_path(document.root, document.slide.fingerprint, head)
        self.lesson: Lesson | None = None
        """While it is being taught, and so may be newer than its file."""
        self.preview: Types | None = None
        """While it is being taught: the latest fit's types."""
        self.shown: Typing | None = None
        """What last gave the slide its types."""
        self.hidden: set[str] = set()

    @cached_property
    def untaught(self) -> Typing:
        return typing_of(load_types_head(self.head), self.head.stem)

    def types(self, source: Source) -> Types | None:
        """Slow for a large slide, and safe in any thread. Exports then have these types too."""
        if preview := self.preview:
            return preview
        typing = self.shown = typing_after(source, self.untaught, self.lesson or read_lesson(self.lesson_path))
        if types := stored_types(source, typing):
            keep_typing(source, typing)
        return types
