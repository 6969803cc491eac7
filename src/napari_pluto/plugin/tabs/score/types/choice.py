"""What one slide's types come from: a head, and the clicks that were made on top of it."""

from contextlib import suppress
from pathlib import Path

from napari_pluto.analysis.cell_types.heads import typing_of
from napari_pluto.analysis.cell_types.stored import stored_typing
from napari_pluto.analysis.cell_types.taught_files import types_lesson_path, typing_after
from napari_pluto.analysis.teach.examples import Lesson
from napari_pluto.errors import PlutoError
from napari_pluto.models.heads.cell_types import KIND, load_types_head
from napari_pluto.plugin.app.document import Document
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.nuclei.cell_types import Typing, keep_typing, stored_types
from napari_pluto.storage.nuclei.columns import Source
from napari_pluto.storage.nuclei.table import Types


class TypesChoice:
    def __init__(self, document: Document) -> None:
        self._document = document
        self.head: Path | None = None
        """None if the slide was last scored without types. `types` settles it, since that may need the stain."""
        with suppress(PlutoError):  # Reading the types will say so.
            given = document.choices.score().types
            self.head = None if given == "none" else given or document.store.head(KIND)
        self.lesson: Lesson | None = None
        """While it is being taught, and so may be newer than its file."""
        self.preview: Types | None = None
        """While it is being taught: the latest fit's types."""
        self.shown: Typing | None = None
        """What last gave the slide its types."""
        self.hidden: set[str] = set()
        self._untaught: dict[Path, Typing] = {}

    @property
    def lesson_path(self) -> Path:
        assert self.head is not None
        return types_lesson_path(self._document.store.folder, self.head)

    @property
    def untaught(self) -> Typing:
        head = self.head
        assert head is not None
        if head not in self._untaught:
            if not head.is_file():
                raise PlutoError(f"The head '{head.stem}' is no longer there. Choose another to go on.")
            self._untaught[head] = typing_of(load_types_head(head), head.stem)
        return self._untaught[head]

    def types(self, source: Source, progress: Progress = SILENT) -> Types | None:
        """Slow for a large slide, and safe in any thread. Exports then have these types too."""
        if preview := self.preview:
            return preview
        store, typing = self._document.store, None
        if lesson := self.lesson:
            typing = typing_after(store.folder, source, self.untaught, lesson, progress)
        else:
            self.head = head = self._document.choices.score().types_head(store, progress)
            typing = stored_typing(store, source, head, progress) if head else None
        self.shown = typing
        if typing and (types := stored_types(source, typing, progress)):
            keep_typing(source, typing)
            return types
        return None
