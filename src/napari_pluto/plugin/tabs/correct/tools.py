"""The Correct tab's tools, and the edit that each makes. Their keys have Shift, as napari takes most plain letters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from qtpy.QtWidgets import QWidget

from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.places import screen_px
from napari_pluto.plugin.canvas.smart_outline import REFINE_HINT
from napari_pluto.plugin.canvas.tool import Gesture, loop_of
from napari_pluto.plugin.tabs.correct import areas, objects

_REACH_SCREEN_PX = 5
_FURTHEST_PAINTED_PIXELS = 8
"""The most painted pixels to a screen pixel. From further out, objects are too small to click reliably."""


@dataclass(frozen=True)
class Tool:
    name: str
    title: str
    letter: str
    gesture: Gesture
    hint: str
    """It may hold `{one}` and `{many}` for the kind of object, and `{chosen}` for the chosen class."""

    @property
    def keys(self) -> str:
        return f"Shift+{self.letter}"

    @property
    def marks_area(self) -> bool:
        return self.name in ("reviewed", "unsure", "unmark")

    @property
    def mode(self) -> str:
        """The mode of napari's Labels layer for a tool that paints, and "" for the others."""
        return {"brush": "paint", "erase": "erase"}.get(self.name, "")


_PAN = "Hold Space to move the slide."
_SIZE = "[ and ] set the size."
TOOLS = {
    tool.name: tool
    for tool in (
        Tool("delete", "Delete", "D", "click", "Click a {one} to delete it. Shift-drag around several."),
        Tool("class", "Set class", "C", "click", "Click a {one} to make it '{chosen}'. Shift-drag around several."),
        Tool("smart", "Smart outline", "O", "box", f"Drag a box around a {{one}}. {REFINE_HINT} {_PAN}"),
        Tool("add", "Add", "N", "loop", f"Drag around a {{one}} to add it, or to redraw its outline. {_PAN}"),
        Tool("split", "Split", "S", "line", f"Drag a line across a {{one}} to cut it in two. {_PAN}"),
        Tool("merge", "Merge", "M", "line", f"Drag from one {{one}} into the next to join them. {_PAN}"),
        Tool("brush", "Brush", "B", "brush", f"Start in a {{one}} to grow it, or outside to add one. {_SIZE}"),
        Tool("erase", "Erase", "E", "brush", f"Rub out part of a {{one}}. {_SIZE}"),
        Tool("reviewed", "Mark reviewed", "R", "loop", "Drag around an area whose {many} are all right."),
        Tool("unsure", "Mark unsure", "U", "loop", "Drag around what training should leave out."),
        Tool("unmark", "Unmark", "X", "loop", "Click a mark to remove it, or drag around a part."),
    )
}


def apply_gesture(document: Document, tool: Tool, trail: Floats, class_name: str, parent: QWidget) -> None:
    """`trail` is (N, 2) level-0 points. Questions are asked over `parent`."""
    results, reach = document.chosen, _REACH_SCREEN_PX * screen_px(document)
    if not tool.marks_area:
        require_close(document)
        if not results.shows_outlines:
            raise PlutoError("The outlines are hidden. Press H to show them.")
    loop = partial(loop_of, trail, "Drag around the area.")
    actions: dict[str, Callable[[], object]] = {
        "delete": lambda: objects.delete(results, trail, reach),
        "class": lambda: objects.reclassify(results, trail, reach, class_name),
        "add": lambda: objects.add(results, loop_of(trail, f"Drag around the {results.kind.singular}."), class_name),
        "split": lambda: objects.split(results, trail),
        "merge": lambda: objects.merge(results, trail),
        "reviewed": lambda: areas.mark_reviewed(results, loop(), parent),
        "unsure": lambda: objects.shown_of(results).corrections.mark_unsure(loop()),
        "unmark": lambda: areas.unmark(results, trail),
    }
    actions[tool.name]()


def require_close(document: Document) -> None:
    if screen_px(document) > _FURTHEST_PAINTED_PIXELS * objects.map_step(document.chosen):
        raise PlutoError(f"Zoom in until you can see each {document.chosen.kind.singular}.")
