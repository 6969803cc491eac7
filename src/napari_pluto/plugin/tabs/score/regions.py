"""Drawing, importing, renaming and deleting the regions that are scored, and cutting holes in them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import shapely
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QInputDialog, QMenu, QPushButton, QWidget

from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.score.areas import LEFT_OUT, MAX_AREAS, is_left_out
from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.plugin.app.controller import NO_MPP, Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.tool import CanvasTool, loop_of
from napari_pluto.plugin.io.annotation_layers import annotations_in
from napari_pluto.plugin.widgets import ProgressBar, column_layout, row, set_blocker
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import SILENT, Progress
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.annotations.files import FILE_SUFFIXES
from napari_pluto.storage.annotations.model import Annotation, ConversionNotes
from napari_pluto.storage.annotations.regions import read_areas
from napari_pluto.storage.annotations.uses import regions_among
from napari_pluto.storage.corrections.corrections import Corrections, NamedRegion

_EDIT_NAME = "Change named regions"
_DRAW_HINT = "Drag around the tissue to score."
_CUT_HINT = "Drag around a fold, necrosis or anything else to leave out."


class RegionTools(Part, QWidget):
    tool_changed = Signal()
    added = Signal()
    """A region has been drawn or renamed, and is now the last."""

    def __init__(self, controller: Controller, chosen: Callable[[], NamedRegion | None]) -> None:
        super().__init__()
        self._controller, self._chosen = controller, chosen
        self._importing_into: Document | None = None
        self.draw_button, self.cut_button = QPushButton("Draw a region"), QPushButton("Cut a hole")
        self.more_button, self.menu, self.progress = QPushButton("More"), QMenu(self), ProgressBar()
        self.menu.addAction("Make the view a region", self._add_view)
        self.shapes_action = self.menu.addAction("Take regions from Shapes layers", self.take_shapes)
        self.file_action = self.menu.addAction("Take regions from a file…", self._ask_for_file)
        self.menu.addSeparator()
        self.rename_action = self.menu.addAction("Rename…", self.ask_for_name)
        self.delete_action = self.menu.addAction("Delete", self.delete)
        self.undo_action = self.menu.addAction("Undo", lambda: self._edit(Corrections.undo))
        self.menu.setToolTipsVisible(True)
        self.more_button.setMenu(self.menu)
        column_layout(self, row(self.draw_button, self.cut_button, self.more_button), self.progress)
        self.tool, self.importing = self.own(CanvasTool(controller.viewer)), Background(self, self.progress)

        for button in (self.draw_button, self.cut_button):
            button.setCheckable(True)
            button.clicked.connect(partial(self._take, button))
        self.menu.aboutToShow.connect(self.refresh)
        self.tool.traced.connect(self._apply)
        self.tool.dropped.connect(self.deactivate)
        self.importing.finished.connect(self._show_imported)
        self.listen(controller.closing, self._leave)

    @property
    def has_tool(self) -> bool:
        return self.draw_button.isChecked() or self.cut_button.isChecked()

    @property
    def has_shapes(self) -> bool:
        layers = document.drawn_layers() if (document := self._controller.current) else []
        return any(kind not in ("line", "path") for layer in layers for kind in layer.shape_type)

    def refresh(self) -> None:
        document, reason = self._controller.current, self._controller.blocker
        if not (snapshot := document and document.nuclei.snapshot):
            reason = reason or ("The slide's regions could not be read." if self._controller.measurable else NO_MPP)
        if self.has_tool and (reason or document is not self.tool.document):
            self.deactivate()
        set_blocker(self.draw_button, reason, f"{_DRAW_HINT} Regions are saved with the slide.")
        set_blocker(self.cut_button, reason, _CUT_HINT)
        set_blocker(self.more_button, reason, "Other ways to add regions; rename, delete and undo.")
        set_blocker(
            self.shapes_action, "" if self.has_shapes else "Draw polygons or rectangles on a Shapes layer first."
        )
        set_blocker(self.file_action, "Wait for the import." if self.importing.is_running else "", "GeoJSON or XML.")
        region = self._chosen()
        for action in (self.rename_action, self.delete_action):
            set_blocker(action, "" if region else "Click a region in the table first.", region.name if region else "")
        is_last = snapshot and snapshot.history[0] == _EDIT_NAME
        set_blocker(self.undo_action, "" if is_last else "The last edit was not of regions.", "The last region edit.")

    def add(self, regions: Sequence[NamedRegion], stem: str = "Region") -> None:
        if self._edit(partial(_add, regions, stem)):
            self.added.emit()

    def take_shapes(self) -> bool:
        """Make regions of the drawn shapes. Their layers are hidden, as the regions are drawn in their place."""
        document = self._controller.require_current()
        layers, image, notes = document.drawn_layers(), document.image.as_layer_data_tuple()[1], ConversionNotes()
        drawn = (list(annotations_in(each.as_layer_data_tuple(), image, notes, SILENT)) for each in layers)
        if is_taken := self._edit(lambda corrections: _add(_named(regions_among(drawn, notes)), "Region", corrections)):
            for layer in layers:
                layer.mode, layer.visible = "pan_zoom", False
        return is_taken

    def take_file(self, path: Path) -> None:
        document = self._importing_into = self._controller.require_current()
        work = partial(_import, path, document.slide, document.store.corrections())
        self.importing.start(work, f"Reading {path.name}")

    def ask_for_name(self) -> None:
        if region := self._chosen():
            old = region.name or region.class_name
            name, is_wanted = QInputDialog.getText(self, "Rename the region", "Its name", text=old)
            if is_wanted and not name.strip():
                self.say("A region needs a name.")
            elif is_wanted and name != region.name:
                new = _renamed(region, name)
                if self._edit(lambda corrections: corrections.change_regions([new], [region.id])):
                    self.added.emit()
                    if is_left_out(new) and not is_left_out(region):
                        self.say(f"A region that is called '{name}' is a hole. More > Undo takes the name back.")

    def delete(self) -> None:
        if (region := self._chosen()) and self._edit(partial(Corrections.change_regions, remove=[region.id])):
            self.say("Deleted. More > Undo brings it back.")

    def deactivate(self) -> None:
        self._take(None, False)

    def _take(self, button: QPushButton | None, is_taken: bool) -> None:
        had_tool = self.tool.document is not None
        for each in (self.draw_button, self.cut_button):
            each.setChecked(is_taken and each is button)
        self.tool.set_gesture("loop" if is_taken else "")
        self.tool.show_hint(f"{_CUT_HINT if button is self.cut_button else _DRAW_HINT} Space pans, and Esc stops.")
        self.tool.lay_over(self._controller.current if is_taken else None)
        if is_taken and self._controller.current:
            self._controller.current.nuclei.show_outlines(True)  # Regions hide with them.
        if had_tool != is_taken:
            self.tool_changed.emit()

    def _apply(self, trail: Floats) -> None:
        is_hole = self.cut_button.isChecked()
        try:
            loop = loop_of(trail, "Hold the mouse button down, and drag right around the area.")
        except PlutoError as error:
            self.tool.show_hint(str(error), is_error=True)
        else:
            self.deactivate()
            self.add([NamedRegion(loop, class_name=LEFT_OUT if is_hole else "")])

    def _add_view(self) -> None:
        if document := self._controller.current:
            whole = shapely.box(0, 0, document.slide.width, document.slide.height)
            self.add([NamedRegion(shapely.box(*document.view()).intersection(whole))])

    def _edit(self, edit: Callable[[Corrections], object]) -> bool:
        document = self._controller.current
        if document and document.nuclei.corrections:
            with self.reporting_errors():
                edit(document.nuclei.corrections)
                _use_own_regions(document)
                self.say("")
                return True
        return False

    def _ask_for_file(self) -> None:
        folder = self._controller.require_current().slide.path.parent
        patterns = " ".join(f"*{each}" for each in FILE_SUFFIXES)
        path, _ = QFileDialog.getOpenFileName(self, "Take regions from", str(folder), f"Annotations ({patterns})")
        if path:
            self.take_file(Path(path))

    def _show_imported(self, summary: str) -> None:
        assert self._importing_into is not None
        with self.reporting_errors():
            _use_own_regions(self._importing_into)
            self.say(summary)

    def _leave(self, document: Document) -> None:
        self.deactivate()
        if document is self._importing_into:
            self.importing.drop()


def _use_own_regions(document: Document) -> None:
    """Once the user edits the slide's regions, they replace any that its last run was given."""
    try:
        document.store.forget_options(Score.name, "regions")
    finally:
        document.show_corrections()


def _named(areas: Sequence[Annotation]) -> list[NamedRegion]:
    return [NamedRegion(each.geometry, each.name, each.class_name, each.colour or each.class_colour) for each in areas]


def _add(regions: Sequence[NamedRegion], stem: str, corrections: Corrections) -> int:
    """Add the regions that are on the slide and new, and return how many. Unnamed ones get `stem` and a number."""
    held, whole = corrections.regions(), shapely.box(0, 0, corrections.slide.width, corrections.slide.height)
    if len(held) + len(regions) > MAX_AREAS:
        raise PlutoError(f"{len(held) + len(regions):,} regions are too many to score. Keep to {MAX_AREAS:,}.")
    if not (regions := [each for each in regions if each.geometry.area and whole.intersects(each.geometry)]):
        raise PlutoError("That encloses nothing on the slide. Regions are in the slide's level-0 pixels.")
    known = {(each.geometry.wkb, is_left_out(each)) for each in held}
    new = [each for each in regions if (each.geometry.wkb, is_left_out(each)) not in known]
    corrections.change_regions(_with_own_names(new, stem, {each.name or each.class_name for each in held}))
    return len(new)


def _with_own_names(regions: list[NamedRegion], stem: str, taken: set[str]) -> list[NamedRegion]:
    """Give each a name of its own. The names are stored, so that deleting one region does not renumber the others."""
    given = [each.name or ("" if each.class_name.endswith("*") else each.class_name) for each in regions]
    free = {name for name, times in Counter(given).items() if name and times == 1} - taken
    taken, numbers = taken | free, defaultdict[str, Iterator[int]](lambda: count(1))

    def named(region: NamedRegion, name: str) -> NamedRegion:
        first = name or ("Hole" if is_left_out(region) else stem)
        if name not in free:
            name = next(new for number in numbers[first] if (new := f"{first} {number}") not in taken)
        return _renamed(region, name)

    return list(map(named, regions, given))


def _renamed(region: NamedRegion, name: str) -> NamedRegion:
    """Rename a region. A hole stays a hole, whatever it is called."""
    return replace(region, name=name, class_name=region.class_name or (LEFT_OUT if is_left_out(region) else ""))


def _import(path: Path, slide: Slide, corrections: Corrections, progress: Progress) -> str:
    notes = ConversionNotes()
    areas = read_areas(path, slide, notes, progress)
    progress.check()
    added = _add(_named(areas), "Region", corrections)
    skipped = ["The others are off the slide, or were there already."] if added < len(areas) else []
    return " ".join([f"Took {added:,} of the {len(areas):,} regions in {path.name}.", *skipped, *notes.lines()])
