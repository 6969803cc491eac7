"""From a click or a drag with a tool to its edit."""

from collections.abc import Callable
from functools import partial

from qtpy.QtWidgets import QWidget

from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.places import screen_px
from napari_pluto.plugin.canvas.tool import loop_of
from napari_pluto.plugin.tabs.correct import areas, objects
from napari_pluto.plugin.tabs.correct.tools import Tool

_REACH_SCREEN_PX = 5
_FURTHEST_PAINTED_PIXELS = 8
"""To a screen pixel. From further out an object is a speck, and a click would be a guess."""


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
        "add": lambda: objects.add(results, trail, class_name),
        "split": lambda: objects.split(results, trail),
        "merge": lambda: objects.merge(results, trail),
        "reviewed": lambda: areas.mark_reviewed(results, loop(), parent),
        "unsure": lambda: objects.shown_of(results).corrections.mark_unsure(loop()),
        "name": lambda: areas.name_region(results, trail, parent),
        "unmark": lambda: areas.unmark(results, trail),
    }
    actions[tool.name]()


def require_close(document: Document) -> None:
    if screen_px(document) > _FURTHEST_PAINTED_PIXELS * objects.map_step(document.chosen):
        raise PlutoError(f"Zoom in until you can see each {document.chosen.kind.singular}.")
