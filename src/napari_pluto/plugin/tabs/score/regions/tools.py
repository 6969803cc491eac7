"""The buttons that draw and edit regions, and what each gesture on the slide does."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import shapely
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QPushButton, QWidget

from napari_pluto.analysis.outline.regions import Regions
from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.models.outliner.files import missing_extra
from napari_pluto.plugin.app.controller import NO_MPP, Controller
from napari_pluto.plugin.canvas.keys import REDO_KEYS, UNDO_KEYS, Keys, native
from napari_pluto.plugin.canvas.places import screen_px
from napari_pluto.plugin.canvas.smart_outline import REFINE_HINT, Prompt, SmartOutliner
from napari_pluto.plugin.canvas.tool import CanvasTool, Gesture, loop_of
from napari_pluto.plugin.tabs.score.regions.editor import RegionEditor
from napari_pluto.plugin.tabs.score.regions.menu import RegionMenu
from napari_pluto.plugin.tabs.score.regions.pointer import REACH_SCREEN_PX, RegionPointer
from napari_pluto.plugin.widgets import ProgressBar, column_layout, row, set_blocker
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.storage.corrections.corrections import REGION_EDIT, NamedRegion
from napari_pluto.storage.maps.strokes import brush_shape


class _Tool(NamedTuple):
    title: str
    gesture: Gesture
    hint: str


_SHIFT, _SIZE = "With Shift, it joins the chosen region.", "[ and ] set the size."
_TOOLS = {
    "draw": _Tool("Draw a region", "loop", f"Drag around the tissue. {_SHIFT}"),
    "smart": _Tool("Smart outline", "box", f"Drag a box around a region. {REFINE_HINT}"),
    "cut": _Tool("Cut a hole", "loop", "Drag around a fold, necrosis or anything else to leave out."),
    "edit": _Tool("Corners", "click", "Click a region, then drag its corners or sides. Shift-click removes a corner."),
    "brush": _Tool("Brush", "line", f"Start on a region to grow it, or outside to paint a new one. {_SIZE}"),
    "erase": _Tool("Erase", "line", f"Rub out part of a region. {_SIZE}"),
}
_SPACING = 3


class RegionTools(Part, QWidget):
    tool_changed = Signal()

    def __init__(self, controller: Controller, chosen: Callable[[], NamedRegion | None]) -> None:
        super().__init__()
        self._controller, self._tool = controller, ""
        self.buttons = {name: QPushButton(tool.title) for name, tool in _TOOLS.items()}
        self.undo_button, self.more_button, self.progress = QPushButton("Undo"), QPushButton("More"), ProgressBar()
        self.editor = RegionEditor(controller, chosen, self.progress, self)
        self.menu, self.pointer = RegionMenu(controller, self.editor, self), self.own(RegionPointer(controller.viewer))
        self.smart = self.own(SmartOutliner(controller))
        self.more_button.setMenu(self.menu)
        *making, edit, brush, erase = self.buttons.values()
        rows = making, (edit, brush, erase, self.undo_button, self.more_button)
        column_layout(
            self, *(row(*each, spacing=_SPACING) for each in rows), self.progress, self.smart.bar, spacing=_SPACING
        )

        for name, button in self.buttons.items():
            button.setCheckable(True)
            button.clicked.connect(lambda is_taken, name=name: self.take(name if is_taken else ""))
        self.undo_button.clicked.connect(lambda: self.editor.edit(Regions.undo))
        keys = Keys(self, self.pointer.canvas)
        for step_keys, step in ((UNDO_KEYS, self.undo_button.click), (REDO_KEYS, self.menu.redo_action.trigger)):
            keys.bind(step_keys, step, self._owns_history)
        for key, factor in (("[", 0.8), ("]", 1.25)):
            keys.bind(key, partial(self.pointer.scale_brush, factor), lambda: self.pointer.gesture == "line")
        self.pointer.traced.connect(self._apply)
        self.pointer.clicked.connect(self._choose_at)
        self.pointer.pressed.connect(self.smart.prepare)
        self.smart.hinted.connect(self._show_hint)
        self.pointer.dropped.connect(self.take)
        self.editor.work.busy_changed.connect(self.refresh)
        self.listen(controller.closing, lambda _: self.take())
        self.listen(controller.region_wanted, self._lend)

    @property
    def has_tool(self) -> bool:
        return bool(self._tool)

    def refresh(self) -> None:
        document, reason = self._controller.current, self._controller.blocker
        if not (snapshot := document and document.nuclei.snapshot):
            reason = reason or ("The slide's regions could not be read." if self._controller.measurable else NO_MPP)
        if self.has_tool and (reason or document is not self.pointer.document):
            self.take()
        for name, button in self.buttons.items():
            lack = "Draw a region first." if name in ("edit", "erase") and not self.editor.regions else ""
            lack = missing_extra() if name == "smart" else lack
            set_blocker(button, reason or ("" if name == self._tool else lack), _TOOLS[name].hint)
        lack = "" if snapshot and snapshot.history[0] == REGION_EDIT else "The last edit was not of regions."
        set_blocker(self.undo_button, reason or lack, f"Undo the last edit of regions ({native(UNDO_KEYS)}).")
        set_blocker(self.more_button, reason, "Merge, subtract, expand, rename, and other ways to add regions.")
        self.menu.refresh()
        # During an edit its corners are out of date, and dragging one would undo that edit.
        chosen = self.editor.chosen if self._tool == "edit" and not self.editor.work.is_running else None
        self.pointer.show_corners(chosen.geometry if chosen else None)

    def add(self, regions: Sequence[NamedRegion], stem: str = "Region") -> None:
        self.editor.edit(lambda each: each.add_all(regions, stem))

    def take(self, name: str = "") -> None:
        """Activate the tool of this name, or with no name deactivate the present one."""
        document, had, self._tool = self._controller.current, self._tool, name
        for each, button in self.buttons.items():
            button.setChecked(each == name)
        self.pointer.use(_TOOLS[name].gesture if name else "")
        self.pointer.lay_over(document if name else None)
        self.smart.set_active(name == "smart")
        self._show_hint()
        if name and document:
            document.nuclei.show_outlines(True)  # Regions hide with them.
        if had != name:
            self.tool_changed.emit()

    def _lend(self) -> None:
        self._controller.apply_typed_mpp()
        if self._controller.measurable:
            self.take("draw")

    def _owns_history(self) -> bool:
        """Undo and Redo are napari's while one of its tools is in use, and another tool's while that is."""
        tools = self.pointer.canvas.findChildren(CanvasTool)
        return self.has_tool or not (self.pointer.layer_has_tool or any(each.is_active for each in tools))

    def _show_hint(self, fault: str = "") -> None:
        hint = f"{_TOOLS[self._tool].hint} Space pans, and Esc stops." if self._tool else ""
        self.pointer.show_hint(fault or hint, bool(fault))

    def _apply(self, trail: Floats) -> None:
        try:
            edit = self._edit_for(trail)
        except PlutoError as error:
            return self._show_hint(str(error))
        if self._tool in ("draw", "cut") and not self.pointer.is_shifted:
            self.take()
        self._show_hint()
        if edit and self.editor.edit(edit) and not self.isVisible():
            self.say("The region is saved with the slide. The Score tab edits and deletes regions.")

    def _edit_for(self, trail: Floats) -> Callable[[Regions], object] | None:
        pixel, chosen, held = screen_px(self._controller.require_current()), self.editor.chosen, self.pointer.held
        if self._tool == "edit":
            if chosen is None or held is None or (len(trail) == 1 and not self.pointer.is_shifted):
                return None
            shape = held.moved_to(trail[-1]) if len(trail) > 1 else held.removed()
            return lambda regions: regions.reshape(chosen, shape)
        if self._tool == "smart":
            self.smart.prompt(trail, partial(self._keep_outline, chosen if self.pointer.is_shifted else None))
            return None
        if self._tool in ("draw", "cut"):
            # Few corners are easier to edit, and the hand is no steadier than this.
            loop = loop_of(trail, "Hold the mouse button down, and drag right around the area.").simplify(pixel / 2)
            return partial(Regions.add, shape=loop, is_hole=True) if self._tool == "cut" else self._adding(loop)
        radius = self.pointer.brush_px / 2 * pixel
        shape = brush_shape(trail, radius)
        if self._tool == "brush":
            return self._adding(shape, self.editor.touching(shapely.Point(trail[0]).buffer(radius)))
        if (region := self.editor.touching(shape)) is None:
            raise PlutoError("There is no region there.")
        is_gone = shape.covers(region.geometry)
        return lambda regions: regions.delete(region) if is_gone else regions.subtract(region, shape)

    def _adding(self, shape: shapely.Geometry, to: NamedRegion | None = None) -> Callable[[Regions], object]:
        region = self.editor.chosen if self.pointer.is_shifted else to
        return lambda regions: regions.merge(region, shape) if region else regions.add(shape)

    def _keep_outline(self, joined: NamedRegion | None, prompt: Prompt) -> None:
        def edit(regions: Regions) -> object:
            with prompt.replacing(regions.store.corrections()):
                return regions.merge(joined, prompt.outline) if joined else regions.add(prompt.outline)

        self.editor.edit(edit)

    def _choose_at(self, x: float, y: float) -> None:
        if self._tool == "edit" and self.pointer.held is None:
            place = shapely.Point(x, y).buffer(REACH_SCREEN_PX * screen_px(self._controller.require_current()))
            if region := self.editor.touching(place, prefers_chosen=False):
                self.editor.picked.emit(region)
