"""What one slide's types come from: a head, and the clicks that were made on top of it."""

from contextlib import suppress
from pathlib import Path

from napari_pluto.analysis.cell_types.heads import classifier_of
from napari_pluto.analysis.cell_types.stored import stored_classifier
from napari_pluto.analysis.cell_types.taught_files import taught_classifier, types_examples_path
from napari_pluto.analysis.teach.examples import TrainingExamples
from napari_pluto.errors import PlutoError
from napari_pluto.models.cell_types.head import KIND, load_types_head
from napari_pluto.plugin.app.document import Document
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.nuclei.cell_types import CellTypeClassifier, keep_classifier, stored_types
from napari_pluto.storage.nuclei.columns import Source
from napari_pluto.storage.nuclei.table import CellTypePredictions


class TypesChoice:
    def __init__(self, document: Document) -> None:
        self._document = document
        self.head: Path | None = None
        """The head, or None if the slide was scored without types. `types` updates it, as that needs the stain."""
        with suppress(PlutoError):  # Reading the types will say so.
            given = document.choices.score().types
            self.head = None if given == "none" else given or document.store.head(KIND)
        self.examples: TrainingExamples | None = None
        """The examples during teaching, when they may be newer than their file."""
        self.preview: CellTypePredictions | None = None
        """The latest fit's types during teaching."""
        self.shown: CellTypeClassifier | None = None
        """What last gave the slide its types."""
        self.hidden: set[str] = set()
        self._untaught: dict[Path, CellTypeClassifier] = {}

    @property
    def examples_path(self) -> Path:
        assert self.head is not None
        return types_examples_path(self._document.store.folder, self.head)

    @property
    def untaught(self) -> CellTypeClassifier:
        head = self.head
        assert head is not None
        if head not in self._untaught:
            if not head.is_file():
                raise PlutoError(f"The head '{head.stem}' is no longer there. Choose another to go on.")
            self._untaught[head] = classifier_of(load_types_head(head), head.stem)
        return self._untaught[head]

    def types(self, source: Source, progress: Progress = SILENT) -> CellTypePredictions | None:
        """Get the types, and store their classifier for exports. This is slow, and safe in any thread."""
        if preview := self.preview:
            return preview
        store, classifier = self._document.store, None
        if examples := self.examples:
            classifier = taught_classifier(store.folder, source, self.untaught, examples, progress)
        else:
            self.head = head = self._document.choices.score().types_head(store, progress)
            classifier = stored_classifier(store, source, head, progress) if head else None
        self.shown = classifier
        if classifier and (types := stored_types(source, classifier, progress)):
            keep_classifier(source, classifier)
            return types
        return None
