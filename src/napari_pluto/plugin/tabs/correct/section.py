"""The Correct tab, in the order of the work: fix objects, mark what is reviewed, and label the slide."""

from functools import partial

import shapely
from qtpy.QtCore import Qt
from qtpy.QtGui import QHideEvent, QShowEvent
from qtpy.QtWidgets import QGroupBox, QLabel, QLineEdit, QPushButton, QSizePolicy

from napari_pluto.models.outliner.files import missing_extra
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.kind_chooser import KindChooser
from napari_pluto.plugin.app.object_results import ObjectResults
from napari_pluto.plugin.canvas.keys import REDO_KEYS, UNDO_KEYS, Keys, native
from napari_pluto.plugin.tabs.correct.classes import CLASS_KEYS, ClassBox
from napari_pluto.plugin.tabs.correct.editor import Editor
from napari_pluto.plugin.tabs.correct.marks import RegionMarks
from napari_pluto.plugin.tabs.correct.tools import TOOLS
from napari_pluto.plugin.tabs.correct.view import CorrectingView, TypesOf
from napari_pluto.plugin.widgets import PlainLabel, column_layout, row, set_blocker
from napari_pluto.plugin.widgets.tab import Tab
from napari_pluto.storage.corrections.corrections import CorrectionsSnapshot
from napari_pluto.wording import count_of

COMMIT_KEYS, REVIEW_VIEW_KEYS = "Ctrl+Return", "Shift+W"
_SPACING = 3


class CorrectSection(Tab):
    def __init__(self, controller: Controller, types_of: TypesOf) -> None:
        super().__init__()
        self._controller = controller
        self._labelled: tuple[ObjectResults, str, str] | None = None
        """The results, label and patient that the fields were last filled with."""
        self.marks, self.view = self.own(RegionMarks(controller)), CorrectingView(controller, types_of, self)
        self.editor = editor = Editor(controller, self, lambda: self.classes.chosen)
        self.kinds, self.classes, self.review_label = KindChooser(controller), ClassBox(editor.edit), PlainLabel()
        self.buttons = {name: _button(tool.title, tool.keys) for name, tool in TOOLS.items()}
        self.undo_button, self.redo_button = _button("Undo", UNDO_KEYS), _button("Redo")
        self.commit_button, self.discard_button = _button("Commit"), _button("Discard")
        self.review_view_button = _button("Mark view as reviewed", REVIEW_VIEW_KEYS)
        self.label_edit, self.patient_edit = QLineEdit(), QLineEdit()
        self._fixing = QGroupBox()
        self.keys = Keys(self, editor.pointer.canvas)
        self._lay_out()
        self._connect()
        self._refresh()

    def set_importing(self, is_importing: bool) -> None:
        """An import holds the corrections' file, so edits wait."""
        self._deactivate()
        self.editor.is_importing = is_importing
        self._refresh()

    def release(self) -> None:
        self._save_label()

    def showEvent(self, event: QShowEvent) -> None:
        self.view.set_wanted(True)
        self._refresh()

    def hideEvent(self, event: QHideEvent) -> None:
        if not event.spontaneous() and self.keys.bound:
            self._deactivate()
            self.view.set_wanted(False)

    def _lay_out(self) -> None:
        tools = self.buttons
        tight_row, column = partial(row, spacing=_SPACING), partial(column_layout, spacing=_SPACING)
        fixing = [
            tight_row(tools["delete"], tools["class"], tools["smart"], stretch=(3, 4, 5)),
            tight_row(tools["add"], tools["split"], tools["merge"]),
            tight_row(tools["brush"], tools["erase"], self.commit_button, self.discard_button, stretch=(5, 5, 4, 4)),
            self.classes,
            self.editor.smart.bar,
        ]
        reviewing = [
            tight_row(self.review_view_button, tools["unmark"], stretch=(2, 1)),
            tight_row(tools["reviewed"], tools["unsure"]),
            self.review_label,
            tight_row(QLabel("Slide label"), self.label_edit, QLabel("Patient"), self.patient_edit),
        ]
        history = tight_row(self.kinds, self.undo_button, self.redo_button, stretch=(2, 3, 2))
        column(self, history, column(self._fixing, *fixing), column(QGroupBox("2. Review"), *reviewing))

    def _connect(self) -> None:
        editor, keys = self.editor, self.keys
        for name, button in self.buttons.items():
            button.setCheckable(True)
            button.clicked.connect(partial(self._toggle, name))
            keys.bind(TOOLS[name].keys, partial(editor.take, name))
        self.undo_button.clicked.connect(lambda: editor.step(-1))
        self.redo_button.clicked.connect(lambda: editor.step(1))
        self.commit_button.clicked.connect(editor.commit)
        self.discard_button.clicked.connect(editor.discard)
        self.review_view_button.clicked.connect(editor.review_view)
        keys.bind(UNDO_KEYS, self.undo_button.click, self._owns_history)
        keys.bind(REDO_KEYS, self.redo_button.click, self._owns_history)
        keys.bind(COMMIT_KEYS, self.commit_button.click)
        keys.bind(REVIEW_VIEW_KEYS, self.review_view_button.click)
        keys.bind("Esc", editor.take, lambda: editor.tool is not None)
        for place, class_keys in enumerate(CLASS_KEYS):
            keys.bind(class_keys, partial(self.classes.pick, place))
        self.classes.picked.connect(self._use_class)
        for field in (self.label_edit, self.patient_edit):
            field.editingFinished.connect(self._save_label)
            field.returnPressed.connect(editor.pointer.canvas.setFocus)
        editor.changed.connect(self._refresh)
        self.listen(self._controller.changed, self._refresh)
        self.listen(self._controller.flushing, self._save_label)

    def _owns_history(self) -> bool:
        """Whether Undo and Redo are ours. They are napari's while its tools work on another layer."""
        paint, active = self.editor.paint, self._controller.viewer.layers.selection.active
        return not self.editor.pointer.layer_has_tool or (paint is not None and active is paint.layer)

    def _toggle(self, name: str, is_taken: bool) -> None:
        self.editor.take(name if is_taken else "")

    def _deactivate(self) -> None:
        self._save_label()
        self.editor.commit()
        self.editor.take()

    def _use_class(self) -> None:
        """Keep a tool that draws, since it gives the class to new objects. Otherwise switch to Set class."""
        tool = self.editor.tool
        self.editor.take(tool.name if tool and tool.name in ("add", "brush", "smart") else "class")

    def _save_label(self) -> None:
        fields = self.label_edit, self.patient_edit
        document = self._controller.current
        if any(field.isModified() for field in fields) and self._labelled and document:
            results, (label, group) = self._labelled[0], (field.text() for field in fields)
            for field in fields:
                field.setModified(False)
            if results in document.results.values():
                self.editor.commit()
                self.editor.edit(lambda corrections: corrections.set_label(label, group))

    def _refresh(self) -> None:
        if not self.isVisible() and self._labelled:
            return
        document, editor, reason = self._controller.current, self.editor, self.editor.blocker
        results = document.chosen if document else None
        snapshot = results.snapshot if results else None
        self.classes.show_classes(results.colours() if results else {}, results.type_colours if results else {})
        words = {"one": "nucleus", "many": "nuclei", "chosen": self.classes.chosen}
        if results:
            words |= {"one": results.kind.singular, "many": results.kind.name}
        for name, button in self.buttons.items():
            button.setChecked(editor.tool is TOOLS[name])
            lack = missing_extra() if name == "smart" else ""
            set_blocker(button, reason or lack, f"{TOOLS[name].hint.format(**words)} ({native(TOOLS[name].keys)})")
        steps = zip((self.undo_button, self.redo_button), ("undo", "redo"), (UNDO_KEYS, REDO_KEYS), strict=True)
        for (button, verb, keys), step in zip(steps, snapshot.history if snapshot else (None, None), strict=True):
            lack = "" if step else f"There is nothing to {verb}."
            set_blocker(button, reason or lack, f"{verb.capitalize()} '{step}' ({native(keys)})")
        lack = reason or ("" if editor.paint else "Brush and Erase check the view out into a layer to paint on.")
        set_blocker(self.commit_button, lack, f"Keep these edits, and close the layer ({native(COMMIT_KEYS)}).")
        set_blocker(self.discard_button, lack, "Undo every edit since the view was checked out, and close the layer.")
        seen = f"All the {words['many']} in view are right: train on them. What the bar and the map hide is left out."
        set_blocker(self.review_view_button, reason, seen)
        set_blocker(self.kinds, reason, "The objects to correct.")
        set_blocker(self.classes, reason, "")
        self.label_edit.setPlaceholderText((document and document.store.entry.label) or "optional")
        self.patient_edit.setPlaceholderText((document and document.store.entry.patient) or "optional")
        set_blocker(self.label_edit, reason, "The slide's label, such as its diagnosis, for training on whole slides.")
        set_blocker(self.patient_edit, reason, "A patient's slides are never split between training and validation.")
        self._fixing.setTitle(f"1. Fix ({results.kind.counted(results.count)})" if results else "1. Fix")
        self.review_label.setText(_summary(results, snapshot) if results and snapshot else reason)
        labelled = (results, snapshot.label, snapshot.group) if results and snapshot else None
        if labelled != self._labelled:
            self._labelled = labelled
            self.label_edit.setText(snapshot.label if snapshot else "")
            self.patient_edit.setText(snapshot.group if snapshot else "")


def _button(title: str, keys: str = "") -> QPushButton:
    button = QPushButton(f"{title} {native(keys).replace('Shift+', '⇧')}".strip())
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # The keys stay with the canvas.
    button.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    button.setStyleSheet("QPushButton { padding: 4px 0; }")
    return button


def _summary(results: ObjectResults, snapshot: CorrectionsSnapshot) -> str:
    if not (count := len(snapshot.reviewed)):
        return "Only reviewed areas are trained on."
    area = shapely.area(snapshot.reviewed).sum() * results.slide.require_mpp() ** 2 / 1e6
    return f"Reviewed: {area:.3g} mm² in {count_of(count, 'area')}."
