"""The Map tab's page for teaching the map the user's own classes, by strokes."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import napari
import shapely
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox

from napari_pluto.analysis.maps.teach import MapTeacher, TaughtMap
from napari_pluto.colours import Colour, class_colours, from_hex
from napari_pluto.errors import PlutoError
from napari_pluto.models.maps.card import MAX_CLASSES, read_map_card
from napari_pluto.plugin.tabs.map.areas import NO_MAP, area_notes
from napari_pluto.plugin.tabs.map.brush import Brush
from napari_pluto.plugin.tabs.map.histories import ExampleStrokes
from napari_pluto.plugin.tabs.map.shown import ShownMap
from napari_pluto.plugin.tabs.map.stored import StoredMap
from napari_pluto.plugin.teaching.panel import TeachingPanel, TeachingTerms
from napari_pluto.plugin.widgets import set_blocker
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.progress import Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.storage.maps.store import MapRecord
from napari_pluto.storage.maps.strokes import StrokeFile, Teaching
from napari_pluto.storage.maps.taught import BACKGROUND
from napari_pluto.wording import count_of

_TERMS = TeachingTerms(
    one="class",
    many="classes",
    drawings="strokes",
    tools={
        "stroke": ("Brush", "Paint over tissue of the chosen class, above all where the map is wrong."),
        "region": ("Fill", "Drag around tissue of the chosen class."),
        "erase": ("Erase", "Rub out strokes."),
    },
    most_classes=MAX_CLASSES - 1,
    fewest_classes=1,
    tab="Map",
    rows=8,
)
_FILL_ALPHA = 150


@dataclass(frozen=True)
class _Fit:
    taught: TaughtMap | None
    record: MapRecord | None
    unmapped: shapely.Geometry | None


class _Teacher:
    """A fit that is no longer wanted goes on in its thread, so the next one must wait for it."""

    def __init__(self, head: Path) -> None:
        self.head, self._lock = head, threading.Lock()
        self._teacher: MapTeacher | None = None

    def fit(self, stores: list[SlideStore], keeps_classes: bool, progress: Progress) -> _Fit:
        """The first slide is the one that is shown."""
        with self._lock:
            progress.check()
            teacher = self._teacher = self._teacher or MapTeacher(self.head)
            taught = teacher.fit(stores, keeps_classes)
            return _Fit(taught, taught.record_for(stores[0]) if taught else None, teacher.unmapped(stores[0]))


class TeachPage(TeachingPanel):
    """While it is open, what was taught is shown in place of the slide's map."""

    tiles_wanted = Signal(object)
    """Gives the strokes that lie on tiles which are not mapped yet."""

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(Brush(viewer, _FILL_ALPHA), _TERMS)
        self.taught: TaughtMap | None = None
        """The fit that the map shows, or None while that is out of date."""
        self.fitting = Background(self)
        self._shown: ShownMap | None = None
        self._stored: StoredMap | None = None
        self._teacher: _Teacher | None = None
        self._head_colours: dict[str, Colour] = {}
        self._others: list[SlideStore] = []
        """The project's other slides that have strokes."""
        self._squares: dict[str, int] = {}
        self._has_map: bool | None = None
        self._asked_for: shapely.Geometry | None = None
        self.keep_box, self.others_box = QCheckBox("Keep the map's own classes"), QCheckBox()
        self.keep_box.setToolTip("Your strokes then add classes to the head's, or refine them.")
        for box in (self.keep_box, self.others_box):
            box.clicked.connect(self._choose)
            self.layout().insertWidget(self.layout().count() - 1, box)
        self.fitting.finished.connect(self._show_fit)
        self.fitting.ended.connect(self.refresh)
        self.open(None, None)

    def open(self, shown: ShownMap | None, stored: StoredMap | None) -> None:
        """With None, teaching ends. The caller then shows the slide's own map again."""
        is_same = shown is self._shown and stored and self._stored and stored.head == self._stored.head
        self._shown, self._stored = shown, stored
        if is_same:
            return self.refit()
        old, history, self.blocker = self.history, None, NO_MAP
        self.fitting.drop()
        self.taught = self._asked_for = self._has_map = None
        self._squares, self._others = {}, []
        if shown is not None and stored is not None:
            try:
                self._prepare(shown.document.store, stored.head)
                history = ExampleStrokes(shown.document.store.folder, self)
                # A slide that has no choices of its own goes on with the last slide's.
                if chosen := history.file.teaching():
                    self.keep_box.setChecked(chosen.keeps_classes)
                    self.others_box.setChecked(chosen.uses_other_slides)
            except PlutoError as error:
                self.blocker = str(error)
        self.edit_examples(shown and shown.document, history)
        if old is not None:
            old.close()
        self._share()

    def follow(self) -> None:
        """The map's areas have changed."""
        areas = area_notes(self._shown) if self._shown and self._squares else {}
        self.class_notes = {
            each.name: areas.get(each.name, "" if self._has_strokes(each.name) else "no strokes")
            for each in (self.examples.classes if self.history else ())
        }
        self.refresh()

    def refit(self) -> None:
        if self.history is not None and self._teacher is not None and self._shown is not None:
            self._shown.pause()
            self.taught, others = None, self._others if self.others_box.isChecked() else []
            self.fitting.start(
                partial(self._teacher.fit, [self._shown.document.store, *others], self.keep_box.isChecked())
            )
            self.follow()

    def head_writer(self, name: str, meant_for: str) -> Callable[[], Path] | None:
        return partial(self.taught.save, name, meant_for) if self.taught else None

    def why_not_save(self) -> str:
        if self.fitting.is_running:
            return "Wait a moment for the map."
        return "" if self.taught else f"Paint {'a class' if self.keep_box.isChecked() else 'two classes'} first."

    def advice(self) -> str:
        if not self._squares and not self.keep_box.isChecked():
            return "Double-click a class to name it, and paint some of it. The map follows once two have strokes."
        return super().advice() if self.tool.mode else "Click a class, and paint some of it. The map follows."

    def refresh(self) -> None:
        super().refresh()
        self.others_box.setText(f"Learn from {count_of(len(self._others), 'other slide')} too")
        if self._others:
            set_blocker(self.others_box, "", f"Use the strokes on {', '.join(each.name for each in self._others[:9])}.")
        else:
            self.others_box.setText("Learn from other slides too")
            set_blocker(self.others_box, "No other slide of this project has strokes. Open one, and paint on it too.")

    def _prepare(self, store: SlideStore, head: Path) -> None:
        if not head.is_file():
            raise PlutoError(f"The head '{head.stem}' is gone. Map the tissue again, to teach.")
        card, others = read_map_card(head), (each for each in store.project.stores() if each.folder != store.folder)
        names = [name for name in card.network_classes if name != BACKGROUND]
        self._head_colours = class_colours([*names, BACKGROUND], card.colours)
        self._others = [each for each in others if each.mpp and len(StrokeFile(each.folder, "examples").read())]
        if self._teacher is None or self._teacher.head != head:
            self._teacher = _Teacher(head)
        self.reserved_colours = list(self._head_colours.values())

    def _choose(self) -> None:
        if isinstance(self.history, ExampleStrokes):
            self._share()
            self.history.save_teaching()

    def _share(self) -> None:
        if isinstance(self.history, ExampleStrokes):
            chosen = Teaching(keeps_classes=self.keep_box.isChecked(), uses_other_slides=self.others_box.isChecked())
            others = [StrokeFile(each.folder, "examples") for each in self._others if chosen.uses_other_slides]
            self.history.share(self._head_colours, chosen, others)

    def _has_strokes(self, name: str) -> bool:
        is_here = isinstance(self.history, ExampleStrokes) and name in self.history.strokes.by_class
        return is_here or name in self._squares or (self.keep_box.isChecked() and name in self._head_colours)

    def _show_fit(self, fit: _Fit) -> None:
        assert self._shown is not None
        assert self._stored is not None
        had_map, self._has_map = self._has_map, fit.taught is not None or self.keep_box.isChecked()
        self.taught, self._squares = fit.taught, fit.taught.squares if fit.taught else {}
        record = self._stored.found.record
        if fit.taught and fit.record:
            listed = {each.name: from_hex(each.colour) for each in self.examples.classes}
            colours = {name: listed.get(name, colour) for name, colour in fit.taught.colours.items()}
            self.taught, record = (
                replace(fit.taught, colours=colours),
                fit.record.model_copy(update={"colours": colours}),
            )
        self._shown.show_map(replace(self._shown.found, record=record))
        # Until there is something to tell apart, the head's colours would be taken for those of the user's classes.
        if self._has_map != had_map:
            self._shown.heatmap.set_shown(self._has_map)
        if fit.unmapped is not None and fit.unmapped != self._asked_for:  # A job that was cancelled is not repeated.
            self._asked_for = fit.unmapped
            self.tiles_wanted.emit(fit.unmapped)
        self.follow()
