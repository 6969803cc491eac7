"""The menu of regions: the other ways to add them, and the edits of a whole region."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import shapely
from qtpy.QtWidgets import QFileDialog, QInputDialog, QMenu, QWidget

from napari_pluto.analysis.outline.regions import Regions
from napari_pluto.analysis.score.areas import is_left_out
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.io.annotation_layers import annotations_in
from napari_pluto.plugin.tabs.score.regions.editor import RegionEditor
from napari_pluto.plugin.widgets import set_blocker
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import SILENT
from napari_pluto.storage.annotations.files import FILE_SUFFIXES
from napari_pluto.storage.annotations.model import Annotation, ConversionNotes
from napari_pluto.storage.annotations.regions import read_areas
from napari_pluto.storage.annotations.uses import regions_among
from napari_pluto.storage.corrections.corrections import REGION_EDIT, NamedRegion
from napari_pluto.storage.maps.store import FOLDER as MAPS_FOLDER
from napari_pluto.storage.maps.tissue_map import TissueMap

_DISTANCES_UM = -10_000, 10_000


class RegionMenu(Part, QMenu):
    def __init__(self, controller: Controller, editor: RegionEditor, page: QWidget) -> None:
        super().__init__(page)
        self._controller, self._editor, self._page = controller, editor, page
        self._distance_um = 100.0
        self.addAction("Make the view a region", self._add_view)
        self.rest_action = self.addAction("Make a region of everything else", self._add_rest)
        self.map_action = self.addAction("Make a region from the tissue map…", self._read_map)
        self.shapes_action = self.addAction("Take regions from Shapes layers", self.take_shapes)
        self.file_action = self.addAction("Take regions from a file…", self._ask_for_file)
        self.addSeparator()
        self.merge_action = self.addAction("Merge with…", partial(self._combine, Regions.merge, "Merge it with"))
        self.subtract_action = self.addAction("Subtract…", partial(self._combine, Regions.subtract, "Subtract from it"))
        self.expand_action = self.addAction("Expand or shrink…", self._expand)
        self.rename_action = self.addAction("Rename…", self.ask_for_name)
        self.delete_action = self.addAction("Delete", self.delete)
        self.addSeparator()
        self.redo_action = self.addAction("Redo", lambda: editor.edit(Regions.redo))
        self.setToolTipsVisible(True)
        self.aboutToShow.connect(self.refresh)
        editor.work.finished.connect(self._ask_for_class)

    @property
    def has_shapes(self) -> bool:
        layers = document.drawn_layers() if (document := self._controller.current) else []
        return any(kind not in ("line", "path") for layer in layers for kind in layer.shape_type)

    def refresh(self) -> None:
        document, region = self._controller.current, self._editor.chosen
        has_map = document and (document.store.folder / MAPS_FOLDER).exists()
        set_blocker(self.rest_action, "", "The tissue that is in no region.")
        set_blocker(self.map_action, "" if has_map else "Map the tissue first, in the Map tab.", "All of one class.")
        lack = "" if self.has_shapes else "Draw polygons or rectangles on a Shapes layer first."
        set_blocker(self.shapes_action, lack)
        set_blocker(self.file_action, "", "GeoJSON or XML.")
        reason, name = ("", _name(region)) if region else ("Click a region in the table first.", "")
        for action in (self.expand_action, self.rename_action, self.delete_action):
            set_blocker(action, reason, name)
        for action in (self.merge_action, self.subtract_action):
            set_blocker(action, reason or ("" if self._editor.regions[1:] else "There is no other region."), name)
        is_undone = document and document.nuclei.snapshot and document.nuclei.snapshot.history[1] == REGION_EDIT
        set_blocker(self.redo_action, "" if is_undone else "No edit of regions has been undone.")

    def take_shapes(self) -> bool:
        """Make regions of the drawn shapes. Their layers are hidden, as the regions are drawn in their place."""
        document = self._controller.require_current()
        layers, image, notes = document.drawn_layers(), document.image.as_layer_data_tuple()[1], ConversionNotes()
        drawn = [list(annotations_in(each.as_layer_data_tuple(), image, notes, SILENT)) for each in layers]
        if is_taken := self._editor.edit(lambda regions: regions.add_all(_named(regions_among(drawn, notes)))):
            for layer in layers:
                layer.mode, layer.visible = "pan_zoom", False
        return is_taken

    def take_file(self, path: Path) -> None:
        self._editor.edit(partial(_import, path), f"Reading {path.name}")

    def ask_for_name(self) -> None:
        if region := self._editor.chosen:
            names = list(dict.fromkeys(map(_name, [region, *reversed(self._editor.regions)])))
            name, is_wanted = QInputDialog.getItem(self._page, "Rename the region", "Its name, such as tumour", names)
            if is_wanted:
                self._editor.edit(partial(_rename, region, name))

    def delete(self) -> None:
        if region := self._editor.chosen:
            self._editor.edit(partial(_delete, region))

    def _add_view(self) -> None:
        view = shapely.box(*self._controller.require_current().view())
        self._editor.edit(lambda regions: regions.add(view))

    def _add_rest(self) -> None:
        self._editor.edit(Regions.add_rest, "Outlining the rest of the tissue")

    def _read_map(self) -> None:
        self._editor.edit(Regions.latest_map, "Reading the map")

    def _ask_for_class(self, found: object) -> None:
        document = self._controller.current
        if not (isinstance(found, TissueMap) and document and found.slide_folder == document.store.folder):
            return
        if name := self._ask("Region from the tissue map", "Make one region of all the", found.classes):
            self._editor.edit(lambda regions: regions.add_from_map(name, found), "Outlining the map")

    def _combine(self, combine: Callable[..., NamedRegion], question: str) -> None:
        if (region := self._editor.chosen) is None:
            return
        others = [each for each in reversed(self._editor.regions) if each.id != region.id]
        others.sort(key=lambda each: not each.geometry.envelope.intersects(region.geometry.envelope))
        choices: dict[str, list[NamedRegion]] = {}
        for each in others:
            choices.setdefault(_name(each), []).append(each)
        if len(alike := [each for each in others if is_left_out(each) == is_left_out(region)]) > 1:
            choices[f"All the other {'holes' if is_left_out(region) else 'regions'}"] = alike
        if choice := self._ask(_name(region), question, list(choices)):
            self._editor.edit(lambda regions: combine(regions, region, *choices[choice]))

    def _expand(self) -> None:
        if region := self._editor.chosen:
            question = "Move its border out by this many µm.\nA negative number shrinks it."
            um, is_wanted = QInputDialog.getDouble(
                self._page, _name(region), question, self._distance_um, *_DISTANCES_UM
            )
            if is_wanted:
                self._distance_um = um
                self._editor.edit(lambda regions: regions.expand(region, um), "Moving the border")

    def _ask(self, title: str, question: str, choices: Sequence[str]) -> str:
        choice, is_wanted = QInputDialog.getItem(self._page, title, question, choices, editable=False)
        return choice if is_wanted else ""

    def _ask_for_file(self) -> None:
        folder = self._controller.require_current().slide.path.parent
        patterns = " ".join(f"*{each}" for each in FILE_SUFFIXES)
        path, _ = QFileDialog.getOpenFileName(self._page, "Take regions from", str(folder), f"Annotations ({patterns})")
        if path:
            self.take_file(Path(path))


def _name(region: NamedRegion) -> str:
    return region.title or "Region"


def _named(areas: Sequence[Annotation]) -> list[NamedRegion]:
    return [NamedRegion(each.geometry, each.name, each.class_name, each.colour or each.class_colour) for each in areas]


def _rename(region: NamedRegion, name: str, regions: Regions) -> str:
    is_new_hole = is_left_out(regions.rename(region, name)) and not is_left_out(region)
    return f"A region that is called '{name}' is a hole. Undo takes the name back." if is_new_hole else ""


def _delete(region: NamedRegion, regions: Regions) -> str:
    regions.delete(region)
    return "Deleted. Undo brings it back."


def _import(path: Path, regions: Regions) -> str:
    notes = ConversionNotes()
    areas = read_areas(path, regions.store.slide, notes, regions.progress)
    added = len(regions.add_all(_named(areas)))
    skipped = ["The others are off the slide, or were there already."] if added < len(areas) else []
    return " ".join([f"Took {added:,} of the {len(areas):,} regions in {path.name}.", *skipped, *notes.lines()])
