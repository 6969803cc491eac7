"""The work of the Correct tab: the tool in hand, the region that is checked out, and each edit's way to the screen."""

from collections.abc import Callable
from typing import Any

import shapely
from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QWidget

from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.plugin import correct_areas, correct_objects
from napari_pluto.plugin.canvas_places import Point, centre_on
from napari_pluto.plugin.correct_classes import Edit
from napari_pluto.plugin.correct_gestures import apply_gesture, require_close
from napari_pluto.plugin.correct_paint import PaintLayer
from napari_pluto.plugin.correct_sheet import ToolSheet
from napari_pluto.plugin.correct_tools import TOOLS, Tool
from napari_pluto.plugin.document import Document
from napari_pluto.plugin.kind_results import Results
from napari_pluto.plugin.slide_section import NO_MPP, SlideSection
from napari_pluto.plugin.widgets import one_shot
from napari_pluto.results.corrections import Corrections

_REMARK_MS = 5000


class Editor(QObject):
    """Each stroke on a checked-out region is saved as it ends. Discarding them undoes them, so nothing is ever lost."""

    changed = Signal()
    said = Signal(str)

    def __init__(self, slides: SlideSection, page: QWidget, chosen_class: Callable[[], str]) -> None:
        super().__init__(page)
        self._slides, self._page, self._chosen_class = slides, page, chosen_class
        self.tool: Tool | None = None
        self.paint: PaintLayer | None = None
        self.edits_in_hand = 0
        """Since the region was checked out."""
        self.is_importing = False
        self._results: Results | None = None
        self._revision = 0
        """That of this editor's last edit. With any other, the history is no longer its own to discard."""
        self.sheet = ToolSheet(slides.viewer, self._outline_at)
        self.sheet.traced.connect(self._apply)
        self.sheet.pressed.connect(self._begin_stroke)
        self.sheet.dropped.connect(self.take)
        # napari announces a stroke before it has drawn all of it, and a layer's removal before that is done.
        self._stroke_timer, self._follow_timer = one_shot(self, 0, self._save_stroke), one_shot(self, 0, self._follow)
        self._remark_timer = one_shot(self, _REMARK_MS, lambda: self._tell(""))
        slides.changed.connect(self._follow)
        slides.closing.connect(self._leave)
        slides.settling.connect(self._save_stroke_in_hand)
        slides.viewer.layers.events.removed.connect(self._follow_soon)
        slides.viewer.layers.selection.events.active.connect(self._follow_mode)

    @property
    def blocker(self) -> str:
        """Why nothing can be edited."""
        if (document := self._slides.current) is None:
            return "Open a slide first."
        if document.chosen.remarks is None:
            return "The slide's corrections could not be read." if document.slide.mpp else NO_MPP
        return "Wait for the import, or cancel it." if self.is_importing else ""

    def take(self, name: str = "") -> None:
        """With no name, the tool is put down."""
        tool = None if self.blocker else TOOLS.get(name)
        if tool and tool.marks_area:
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
            self._hold(self.tool)
            self._tell(str(error), is_complaint=True)
        else:
            self._hold(tool)

    def edit(self, edit: Edit, steps: int = 1) -> bool:
        """Make an edit and show it, or say why not. `steps` is how far it moves the history, if it changes anything."""
        if self.blocker:
            return False
        self._save_stroke_in_hand()
        document, results, fault = self._document, self._document.chosen, ""
        corrections = correct_objects.shown_of(results).corrections
        try:
            before = corrections.revision()
            edit(corrections)
            in_hand = self.edits_in_hand if before == self._revision else 0
            self._revision = corrections.revision()
            self.edits_in_hand = max(0, in_hand + steps * (self._revision != before)) if self.paint else 0
            document.show_corrections()
        except PlutoError as error:
            fault = str(error)
        self._reload_paint()
        self._tell(fault, is_complaint=bool(fault))
        self.said.emit(fault)
        self.changed.emit()
        return not fault

    def step(self, way: int) -> None:
        """Undo (-1) or redo (1), in sight of the user."""
        changes = []
        if not self.edit(lambda each: changes.append(each.undo() if way < 0 else each.redo()), way):
            return
        if change := changes[0]:
            if len(change.boxes) and not any(Box(*box).overlaps(self._document.view()) for box in change.boxes):
                centre_on(self._document, Box(*change.boxes[0]).centre)
            if change.kind != self._document.chosen.kind.name and len(change.boxes):
                self._document.choose(change.kind)
            self._tell(f"{'Undone' if way < 0 else 'Redone'}: {change.name}.")

    def review_view(self) -> None:
        self.commit()
        self.edit(lambda _: correct_areas.mark_view_reviewed(self._document, self._page))

    def commit(self) -> None:
        """Keep what was painted, and put the layer away."""
        self._save_stroke_in_hand()
        if paint := self.paint:
            self.paint, self.edits_in_hand, self.sheet.frame = None, 0, None
            paint.layer.events.paint.disconnect(self._save_soon)
            paint.layer.events.mode.disconnect(self._follow_mode)
            paint.close()
            self._hold(None if self.tool and self.tool.mode else self.tool)

    def discard(self) -> None:
        self._save_stroke_in_hand()
        count = self.edits_in_hand
        self.commit()

        def undo_all(corrections: Corrections) -> None:
            if corrections.revision() != self._revision:
                raise PlutoError("Nothing was discarded, since another window has edited this slide. Use Undo.")
            for _ in range(count):
                corrections.undo()

        if count and self.edit(undo_all):
            self._tell("Discarded. Redo brings those edits back.")

    def shut_down(self) -> None:
        self._leave()
        self._slides.changed.disconnect(self._follow)
        self._slides.viewer.layers.events.removed.disconnect(self._follow_soon)
        self._slides.viewer.layers.selection.events.active.disconnect(self._follow_mode)
        self._follow_timer.stop()
        self._remark_timer.stop()
        self.sheet.shut_down()

    @property
    def _document(self) -> Document:
        assert self._slides.current is not None
        return self._slides.current

    def _leave(self, document: Document | None = None) -> None:
        self.commit()
        self._hold(None)

    def _hold(self, tool: Tool | None) -> None:
        self.tool = tool
        self.sheet.expect(tool.gesture if tool else "")
        self._tell("")
        self.changed.emit()

    def _tell(self, text: str, is_complaint: bool = False) -> None:
        """With no text, how the tool is used."""
        document = self._slides.current
        self._remark_timer.stop()
        if text:
            self._remark_timer.start()
        if not text and self.tool and document:
            kind = document.chosen.kind
            text = self.tool.hint.format(one=kind.singular, many=kind.name, chosen=self._chosen_class())
        self.sheet.show_hint(text, is_complaint)
        self.sheet.lay_over(document if self._page.isVisible() and (text or self.paint) else None)

    def _apply(self, trail: Floats) -> None:
        if tool := self.tool:
            self.edit(lambda _: apply_gesture(self._document, tool, trail, self._chosen_class(), self._page))

    def _outline_at(self, point: Point) -> shapely.Geometry | None:
        results = self._document.chosen
        is_in_sight = results.shows_outlines and not results.shows_density
        found = results.overlay.object_at(*point) if results.overlay and is_in_sight else None
        return found.polygons()[0] if found else None

    def _check_out(self) -> PaintLayer:
        paint = self.paint = PaintLayer(self._document)
        paint.layer.events.paint.connect(self._save_soon)
        paint.layer.events.mode.connect(self._follow_mode)
        for keys, way in (("Control-Z", -1), ("Control-Shift-Z", 1)):
            paint.layer.bind_key(keys, lambda _, way=way: self.step(way), overwrite=True)
        self.sheet.frame, self._revision = paint.checkout.box, correct_areas.remarks_of(paint.results).revision
        return paint

    def _begin_stroke(self, point: Point) -> None:
        self._save_stroke_in_hand()
        if self.paint:
            try:
                self.paint.begin_stroke(point)
            except PlutoError as error:
                self._tell(str(error), is_complaint=True)
            self.sheet.frame = self.paint.checkout.box
            self.sheet.update()

    def _save_soon(self, event: Any) -> None:
        self._stroke_timer.start()

    def _save_stroke_in_hand(self) -> None:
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
            self.said.emit(str(error))

    def _follow_mode(self, event: Any) -> None:
        """napari's own buttons and keys choose the brush and the eraser too."""
        paint = self.paint
        mode = paint.layer.mode if paint and self._slides.viewer.layers.selection.active is paint.layer else ""
        tool = next((each for each in TOOLS.values() if mode and each.mode == mode), None)
        if tool or (self.tool and self.tool.mode):
            self._hold(tool)

    def _follow_soon(self, event: Any) -> None:
        self._follow_timer.start()

    def _follow(self) -> None:
        results = self._slides.current.chosen if self._slides.current else None
        if results is not self._results or (self.blocker and (self.tool or self.paint)):
            self._results = results
            self._leave()
        elif self.paint and self.paint.layer not in self._slides.viewer.layers:
            self.commit()
