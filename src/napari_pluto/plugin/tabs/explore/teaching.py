"""Teaching classes of tissue by drawing on an embedded slide."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import napari
from qtpy.QtCore import Signal

from napari_pluto.analysis.explore.features import FeatureCache
from napari_pluto.analysis.teach.examples import MAX_CLASSES, examples_path
from napari_pluto.analysis.teach.fit import TaughtClassifier, teach
from napari_pluto.analysis.teach.head import save_taught_head
from napari_pluto.colours import from_hex
from napari_pluto.errors import PlutoError
from napari_pluto.plugin.tabs.explore.embedding import NOT_EMBEDDED
from napari_pluto.plugin.tabs.explore.pages import EmbeddedSlide
from napari_pluto.plugin.teaching.history import ExampleHistory
from napari_pluto.plugin.teaching.panel import TeachingPanel, TeachingTerms
from napari_pluto.plugin.teaching.tool import ExampleTool
from napari_pluto.plugin.widgets.background import Work
from napari_pluto.plugin.widgets.class_list import area_column
from napari_pluto.wording import count_of

_TERMS = TeachingTerms(
    one="class",
    many="classes",
    drawings="drawings",
    tools={
        "stroke": ("Stroke", "Click or drag over tissue of the chosen class."),
        "region": ("Region", "Drag around tissue of the chosen class."),
        "move": ("Move", "Drag a drawing to another place."),
        "erase": ("Erase", "Click a drawing to delete it."),
    },
    most_classes=MAX_CLASSES,
    fewest_classes=0,
    tab="Classify",
)


class TeachPage(TeachingPanel):
    """Like the tab's other pages, it gives `work` to be run in a thread, and is handed the result."""

    outdated = Signal()

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(ExampleTool(viewer), _TERMS)
        self.taught: TaughtClassifier | None = None
        """The fit that the map shows, or None while that is out of date."""
        self._histories: dict[Path, ExampleHistory] = {}
        self.head_saved.connect(self._announce_head)
        self.open(None)

    @property
    def has_work(self) -> bool:
        """Whether the user has drawn on this slide before."""
        return bool(self.examples.drawings) if self.history else self.blocker != NOT_EMBEDDED

    def open(self, embedded: EmbeddedSlide | None) -> None:
        self.embedded, self.taught, self.blocker, history = embedded, None, NOT_EMBEDDED, None
        if embedded is not None:
            try:
                history = self._history_at(examples_path(embedded.document.store.folder))
            except PlutoError as error:
                self.blocker = str(error)
        self.edit_examples(embedded.document if embedded else None, history)

    def work(self, features: FeatureCache) -> Work | None:
        return partial(teach, features, self.history.examples) if self.history else None

    def show_result(self, embedded: EmbeddedSlide, result: TaughtClassifier) -> None:
        self.taught, classes = result, self.examples.classes
        if result.winners is None:
            embedded.heatmap.set_shown(False)
            notes = [f"{count_of(count, 'tile')} marked" for count in result.marked.tolist()]
        else:
            colours = [from_hex(each.colour) for each in classes]
            embedded.heatmap.show_classes(
                embedded.features.tiles, result.winners, colours, [each.name for each in classes]
            )
            notes = area_column(embedded.areas_mm2(result.winners, len(classes)))
        named = zip(classes, notes, result.marked, strict=True)
        self.class_notes = {each.name: note if count else "no examples" for each, note, count in named}
        self.refresh()

    def refit(self) -> None:
        self.taught = None
        self.outdated.emit()

    def head_writer(self, name: str, meant_for: str) -> Callable[[], Path] | None:
        if self.embedded is None or self.taught is None:
            return None
        slide, features = self.embedded.document.slide, self.embedded.features
        return partial(save_taught_head, name, meant_for, slide.path, features, self.examples, self.taught)

    def why_not_save(self) -> str:
        if self.taught is None:
            return "Wait a moment for the map."
        return "Draw on the tissue for at least two classes." if self.taught.weights is None else ""

    def advice(self) -> str:
        if self.taught and len(self.examples.drawings) - 1 in self.taught.idle:
            return "The last drawing is on no embedded tile, so it teaches nothing."
        if not self.tool.mode:
            return "Click a class, then draw on it. This teaches whole tiles: the Map tab teaches far finer outlines."
        return super().advice()

    def close_histories(self, keep: set[Path]) -> None:
        for path in self._histories.keys() - keep:
            if (history := self._histories.pop(path)) is self.history:
                self.open(None)
            history.close()

    def release(self) -> None:
        self.close_histories(set())

    def _history_at(self, path: Path) -> ExampleHistory:
        if path not in self._histories:
            history = self._histories[path] = ExampleHistory(path, self)
            if not history.examples.classes:
                history.examples = history.examples.with_new_class().with_new_class()
        return self._histories[path]

    def _announce_head(self, path: Path) -> None:
        self.say(f"Saved the head '{path.stem}'. Use it on any slide, in the Classify tab.")
