"""The Correct tab's tools. Their keys have Shift, since napari's own take nearly every plain letter."""

from dataclasses import dataclass

from napari_pluto.plugin.canvas.tool import Gesture


@dataclass(frozen=True)
class Tool:
    name: str
    title: str
    letter: str
    gesture: Gesture
    hint: str
    """With `{one}` and `{many}` for the kind of object, and `{chosen}` for the chosen class."""
    marks_area: bool = False
    mode: str = ""
    """That of napari's Labels layer, for a tool that paints."""

    @property
    def keys(self) -> str:
        return f"Shift+{self.letter}"


_PAN = "Hold Space to move the slide."
_SIZE = "[ and ] set the size."
TOOLS = {
    tool.name: tool
    for tool in (
        Tool("delete", "Delete", "D", "click", "Click a {one} to delete it. Shift-drag around several."),
        Tool("class", "Set class", "C", "click", "Click a {one} to make it '{chosen}'. Shift-drag around several."),
        Tool("add", "Add", "N", "loop", f"Drag around a {{one}} to add it, or to redraw its outline. {_PAN}"),
        Tool("split", "Split", "S", "line", f"Drag a line across a {{one}} to cut it in two. {_PAN}"),
        Tool("merge", "Merge", "M", "line", f"Drag from one {{one}} into the next to join them. {_PAN}"),
        Tool(
            "brush",
            "Brush",
            "B",
            "brush",
            f"Start in a {{one}} to grow it, or outside to add one. {_SIZE}",
            mode="paint",
        ),
        Tool("erase", "Erase", "E", "brush", f"Rub out part of a {{one}}. {_SIZE}", mode="erase"),
        Tool(
            "reviewed", "Mark reviewed", "R", "loop", "Drag around an area whose {many} are all right.", marks_area=True
        ),
        Tool("unsure", "Mark unsure", "U", "loop", "Drag around what training should leave out.", marks_area=True),
        Tool(
            "name",
            "Name region",
            "T",
            "loop",
            "Drag around a region to name it. Click one to rename it.",
            marks_area=True,
        ),
        Tool("unmark", "Unmark", "X", "loop", "Click a mark to remove it, or drag around a part.", marks_area=True),
    )
}
