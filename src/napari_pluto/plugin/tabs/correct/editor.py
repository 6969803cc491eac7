"""The Correct tab's editor: the active tool, the region that is being painted, and showing each edit."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QWidget

from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.plugin.app.controller import NO_MPP, Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.app.object_results import ObjectResults
from napari_pluto.plugin.canvas.places import Point, centre_on
from napari_pluto.plugin.canvas.smart_outline import Prompt, SmartOutliner
from napari_pluto.plugin.tabs.correct import areas, objects
from napari_pluto.plugin.tabs.correct.classes import Edit
from napari_pluto.plugin.tabs.correct.paint import PaintLayer
from napari_pluto.plugin.tabs.correct.pointer import Pointer
from napari_pluto.plugin.tabs.correct.tools import TOOLS, Tool, apply_gesture, require_close
from napari_pluto.plugin.widgets import one_shot
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.storage.corrections.corrections import Corrections

_MESSAGE_MS = 5000


class Editor(Part, QObject):
    """Each stroke on a checked-out region is saved as it ends. Discarding them undoes them, so nothing is ever lost."""

    changed = Signal()

    def __init__(self, controller: Controller, page: QWidget, chosen_class: Callable[[], str]) -> None:
        super().__init__(page)
        self._controller, self._page, self._chosen_class = controller, page, chosen_class
        self.tool: Tool | None = None
        self.paint: PaintLayer | None = None
        self.edits_since_checkout = 0
        self.is_importing = False
        self._results: ObjectResults | None = None
        self._revision = 0
        """The corrections' revision after this editor's last edit. If they have another, someone else has edited."""
        self.pointer = self.own(Pointer(controller.viewer))
        self.pointer.traced.connect(self._apply)
        self.pointer.pressed.connect(self._begin_stroke)
        self.pointer.dropped.connect(self.take)
        self.smart = self.own(SmartOutliner(controller))
        self.pointer.pressed.connect(self.smart.prepare)
        self.smart.hinted.connect(lambda text: self._show_hint(text, is_error=bool(text)))
        # napari announces a stroke before it has drawn all of it.
        self._stroke_timer = one_shot(self, 0, self._save_stroke)
        self._message_timer = one_shot(self, _MESSAGE_MS, lambda: self._show_hint(""))
        self.listen(controller.changed, self._follow)
        self.listen(controller.closing, self._leave)
        self.listen(controller.flushing, self._save_pending_stroke)
        self.listen_later(self._follow, controller.viewer.layers.events.removed)
        self.listen(controller.viewer.layers.selection.events.active, self._follow_mode)

    @property
    def blocker(self) -> str:
        """Why nothing can be edited."""
        if (document := self._controller.current) is None:
            return self._controller.blocker
        if document.chosen.snapshot is None:
            return "The slide's corrections could not be read." if document.slide.mpp else NO_MPP
        return "Wait for the import, or cancel it." if self.is_importing else ""

    def take(self, name: str = "") -> None:
        """Activate the tool of this name, or with no name deactivate the present one."""
        tool = None if self.blocker else TOOLS.get(name)
        if tool and (tool.marks_area or tool.name == "smart"):
            self.commit()
        try:
            if tool:
                self._document.chosen.ensure_outlines()
                self._document.chosen.show_outlines(True)
            if tool and tool.mode:
                require_close(self._document)
                (self.paint or self._check_out()).take_tool(tool.mode)
            elif self.paint:
                self.paint.layer.mode = "pan_zoom"
        except PlutoError as error:
            self._activate(self.tool)
            self._show_hint(str(error), is_error=True)
        else:
            self._activate(tool)

    def edit(self, edit: Edit, steps: int = 1) -> bool:
        """Make an edit and show it, or say why not. `steps` is how far it moves the history, if it changes anything."""
        if self.blocker:
            return False
        self._save_pending_stroke()
        document, results, fault = self._document, self._document.chosen, ""
        corrections = objects.shown_of(results).corrections
        try:
            before = corrections.revision()
            edit(corrections)
            earlier = self.edits_since_checkout if before == self._revision else 0
            self._revision = corrections.revision()
            self.edits_since_checkout = max(0, earlier + steps * (self._revision != before)) if self.paint else 0
            document.show_corrections()
        except PlutoError as error:
            fault = str(error)
        self._reload_paint()
        self._show_hint(fault, is_error=bool(fault))
        self.say(fault)
        self.changed.emit()
        return not fault

    def step(self, way: int) -> None:
        """Undo (-1) or redo (1), and move the view to the change if it is out of sight."""
        changes = []
        if not self.edit(lambda each: changes.append(each.undo() if way < 0 else each.redo()), way):
            return
        if change := changes[0]:
            if len(change.boxes) and not any(Box(*box).overlaps(self._document.view()) for box in change.boxes):
                centre_on(self._document, Box(*change.boxes[0]).centre)
            if change.kind != self._document.chosen.kind.name and len(change.boxes):
                self._document.choose(change.kind)
            self._show_hint(f"{'Undone' if way < 0 else 'Redone'}: {change.name}.")

    def review_view(self) -> None:
        self.commit()
        self.edit(lambda _: areas.mark_view_reviewed(self._document, self._page))

    def commit(self) -> None:
        """Keep what was painted, and close the layer."""
        self._save_pending_stroke()
        if paint := self.paint:
            self.paint, self.edits_since_checkout, self.pointer.frame = None, 0, None
            paint.layer.events.paint.disconnect(self._save_soon)
            paint.layer.events.mode.disconnect(self._follow_mode)
            paint.close()
            self._activate(None if self.tool and self.tool.mode else self.tool)

    def discard(self) -> None:
        self._save_pending_stroke()
        count = self.edits_since_checkout
        self.commit()

        def undo_all(corrections: Corrections) -> None:
            if corrections.revision() != self._revision:
                raise PlutoError("Nothing was discarded, since another window has edited this slide. Use Undo.")
            for _ in range(count):
                corrections.undo()

        if count and self.edit(undo_all):
            self._show_hint("Discarded. Redo brings those edits back.")

    def release(self) -> None:
        self._leave()

    @property
    def _document(self) -> Document:
        return self._controller.require_current()

    def _leave(self, document: Document | None = None) -> None:
        self.commit()
        self._activate(None)

    def _activate(self, tool: Tool | None) -> None:
        self.tool = tool
        self.pointer.set_gesture(tool.gesture if tool else "")
        self.smart.set_active(tool is TOOLS["smart"])
        self._show_hint("")
        self.changed.emit()

    def _show_hint(self, text: str, is_error: bool = False) -> None:
        """Show a message on the canvas for a while. With no text, show how the tool is used."""
        document = self._controller.current
        self._message_timer.stop()
        if text:
            self._message_timer.start()
        if not text and self.tool and document:
            kind = document.chosen.kind
            text = self.tool.hint.format(one=kind.singular, many=kind.name, chosen=self._chosen_class())
        self.pointer.show_hint(text, is_error)
        self.pointer.lay_over(document if self._page.isVisible() and (text or self.paint) else None)

    def _apply(self, trail: Floats) -> None:
        if (tool := self.tool) is TOOLS["smart"]:
            try:
                require_close(self._document)
                self.smart.prompt(trail, partial(self._keep_outline, self._chosen_class()))
            except PlutoError as error:
                self._show_hint(str(error), is_error=True)
        elif tool:
            self.edit(lambda _: apply_gesture(self._document, tool, trail, self._chosen_class(), self._page))

    def _keep_outline(self, class_name: str, prompt: Prompt) -> None:
        def edit(corrections: Corrections) -> None:
            with prompt.replacing(corrections):
                self._document.chosen.show_corrections()  # The objects that its last outline replaced are back.
                objects.add(self._document.chosen, prompt.outline, class_name)

        if not self.edit(edit):
            self._document.show_corrections()

    def _check_out(self) -> PaintLayer:
        paint = self.paint = PaintLayer(self._document)
        paint.layer.events.paint.connect(self._save_soon)
        paint.layer.events.mode.connect(self._follow_mode)
        for keys, way in (("Control-Z", -1), ("Control-Shift-Z", 1)):
            paint.layer.bind_key(keys, lambda _, way=way: self.step(way), overwrite=True)
        self.pointer.frame, self._revision = paint.checkout.box, areas.snapshot_of(paint.results).revision
        return paint

    def _begin_stroke(self, point: Point) -> None:
        self._save_pending_stroke()
        if self.paint and self.pointer.gesture == "brush":
            try:
                self.paint.begin_stroke(point)
            except PlutoError as error:
                self._show_hint(str(error), is_error=True)
            self.pointer.frame = self.paint.checkout.box
            self.pointer.update()

    def _save_soon(self, event: Any) -> None:
        self._stroke_timer.start()

    def _save_pending_stroke(self) -> None:
        if self._stroke_timer.isActive():
            self._save_stroke()

    def _save_stroke(self) -> None:
        self._stroke_timer.stop()
        if paint := self.paint:
            self.edit(lambda _: paint.save(self._chosen_class()))

    def _reload_paint(self) -> None:
        try:
            if self.paint:
                self.paint.reload()
        except PlutoError as error:
            self.commit()
            self.say(str(error))

    def _follow_mode(self, event: Any) -> None:
        """napari's own buttons and keys choose the brush and the eraser too."""
        paint = self.paint
        mode = paint.layer.mode if paint and self._controller.viewer.layers.selection.active is paint.layer else ""
        tool = next((each for each in TOOLS.values() if mode and each.mode == mode), None)
        if tool or (self.tool and self.tool.mode):
            self._activate(tool)

    def _follow(self) -> None:
        results = self._controller.current.chosen if self._controller.current else None
        if results is not self._results or (self.blocker and (self.tool or self.paint)):
            self._results = results
            self._leave()
        elif self.paint and self.paint.layer not in self._controller.viewer.layers:
            self.commit()
