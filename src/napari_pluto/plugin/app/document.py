"""One open slide: its layers, and its results for each kind of object."""

from pathlib import Path
from typing import Any

import napari
import numpy as np
import shapely
from napari.layers import Image, Layer, Points, Shapes
from qtpy.QtCore import QObject, Signal

from napari_pluto.analysis.segment.lookup import find_store
from napari_pluto.geometry import Box
from napari_pluto.kinds import NUCLEI, OBJECT_KINDS
from napari_pluto.models.runtime.quality import BALANCED
from napari_pluto.plugin.app.choices import SlideChoices
from napari_pluto.plugin.app.object_results import ObjectResults
from napari_pluto.plugin.io.reader import OWNER_KEY, SLIDE_KEY, owner_name, placement
from napari_pluto.plugin.layers.overlay import forget_tiles
from napari_pluto.plugin.layers.shapes import shapes_region
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.project.project import Project
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.tiling import TileIndex
from napari_pluto.storage.annotations.regions import kept_and_left_out
from napari_pluto.storage.objects.store import ObjectStore, open_store, stores_of

LEFT_OUT_EDITS = (
    "The last run left out your corrections and other edits. They are counted here, so its numbers may differ."
)


def fit_view(viewer: napari.Viewer, image: Image) -> None:
    corners, camera = image.extent.world[:, -2:], viewer.scene.camera
    camera.center = (0, *corners.mean(axis=0))
    camera.zoom = 0.95 * (viewer.canvas.size / (np.ptp(corners, axis=0) + image.scale[-2:])).min()


class Document(Part, QObject):
    changed = Signal()
    stored = Signal(object, object)
    """A job has written to this folder. It also gives the tile, or None."""
    tissue_saved = Signal()
    """An edit of the tissue has reached the disk."""
    areas_changed = Signal()
    """The user has changed which artefacts are left out."""

    def __init__(self, viewer: napari.Viewer, image: Image, store: SlideStore, parent: QObject) -> None:
        super().__init__(parent)
        self.viewer, self.image, self.store = viewer, image, store
        self.choices = SlideChoices(store)
        self.results = {name: ObjectResults(kind, viewer, image, store, self) for name, kind in OBJECT_KINDS.items()}
        self.nuclei = self.chosen = self.results[NUCLEI.name]
        """`chosen` is the kind of object that is counted, exported and corrected."""
        self._attached: list[Layer] = []
        self._hidden_layers: list[Layer] | None = None
        """The layers to show again when the user returns to this slide. It is None while the slide is shown."""
        for results in self.results.values():
            results.changed.connect(self.changed)

    @property
    def slide(self) -> Slide:
        return self.image.metadata[SLIDE_KEY]

    @property
    def is_loading(self) -> bool:
        return any(results.is_loading for results in self.results.values())

    @property
    def layers(self) -> list[Layer]:
        mine = (self.image, *(results.outlines for results in self.results.values()), *self._attached)
        return [layer for layer in mine if layer is not None and layer in self.viewer.layers]

    def attach(self, layer: Layer) -> None:
        """Have a layer hidden, rescaled and closed with this slide. The caller adds it to the viewer."""
        if layer not in self._attached:
            self._attached.append(layer)
        if self._hidden_layers is not None and layer.visible:
            self._hidden_layers.append(layer)
            layer.visible = False

    def detach(self, layer: Layer) -> None:
        self._attached.remove(layer)

    def set_shown(self, shown: bool) -> None:
        """Hide all of this slide's layers, or bring back those that were visible then."""
        if shown:
            layers, self._hidden_layers = self._hidden_layers or [], None
        else:
            layers = [layer for layer in self.layers if layer.visible]
            self._hidden_layers = [*(self._hidden_layers or []), *layers]
            for results in self.results.values():
                if results.overlay:
                    results.overlay.drop_drawings()
        for layer in layers:
            layer.visible = shown

    def restore(self) -> None:
        """Show the slide's latest results, at the resolution that it has in its project."""
        if self.store.mpp and self.store.mpp != self.slide.mpp:
            self._rescale(self.store.mpp)
        self.image.metadata[SLIDE_KEY] = self.store.slide
        if self.store.mpp:
            self._show_latest()

    def reload(self) -> None:
        self.store.refresh()
        if (mpp := self.store.entry.settings.mpp) not in (None, self.store.mpp) and mpp == self.store.entry.mpp:
            self.store.choose(mpp=mpp)
        self._close_results()
        self.restore()

    def opening_notes(self) -> list[str]:
        """How the slide's last run differs from what the user would expect."""
        mpp, recorded, notes = self.slide.mpp, self.slide.recorded_mpp, []
        if recorded and mpp != recorded:
            notes.append(f"This uses the microns per pixel that you last chose. The file says {recorded:g}.")
        for kind, results in self.results.items():
            if results.store and not self.choices.results_head(kind).is_file():
                old, new = results.store.manifest.head_name, self.choices.head(kind).stem
                notes.append(f"The head '{old}', which found these {kind}, is gone. Segmenting again uses '{new}'.")
            elif results.store and kind in self.store.settings.heads:
                old, new = results.store.manifest.head_name, self.choices.head(kind).stem
                if old != new:
                    notes.append(f"The head '{old}' found these {kind}. Run it again for those of '{new}'.")
        if self.choices.left_out_edits():
            notes.append(LEFT_OUT_EDITS)
        return notes

    def set_mpp(self, mpp: float) -> None:
        """Store the slide's mpp. The view does not move, and results that were made at another mpp are hidden."""
        self.store.choose(mpp=mpp)
        self.restore()

    def import_edits(self, source: Project) -> list[str]:
        self._close_results()
        try:
            before = self.store.entry.settings.mpp
            copied = self.store.project.import_edits(self.store, source)
            if (mpp := self.store.entry.settings.mpp) != before:
                self.store.choose(mpp=mpp)
            return copied
        finally:
            self.restore()

    def _close_results(self) -> None:
        for results in self.results.values():
            results.close()
        forget_tiles()

    def _rescale(self, mpp: float) -> None:
        slide = self.image.metadata[SLIDE_KEY] = self.slide.with_mpp(mpp)
        before = self.image.scale[-1]
        factor = mpp / before
        for results in self.results.values():
            results.close()
        for layer in dict.fromkeys([*self.layers, *self._attached]):
            # Dividing first keeps a scale that was the old mpp exactly at the new one.
            layer.scale, layer.translate = layer.scale / before * mpp, layer.translate * factor
            layer.units = placement(slide)["units"]
        if self.image.visible:
            camera = self.viewer.scene.camera
            camera.center, camera.zoom = tuple(np.multiply(camera.center, factor)), camera.zoom / factor

    def _show_latest(self) -> None:
        usable = [store for store in stores_of(self.store.folder) if store.manifest.mpp == self.slide.mpp]
        for name, results in self.results.items():
            latest = next((store for store in usable if store.manifest.kind == name), None)
            results.show_store(latest and (self._made_as_chosen(name) or latest))
            if results.exists or results is self.nuclei:
                results.ensure_outlines()  # The index is read meanwhile.
        self.choose(next((name for name, results in self.results.items() if results.exists), NUCLEI.name))

    def _made_as_chosen(self, kind: str) -> ObjectStore | None:
        """Find the results of the chosen head and quality. File times cannot decide, as a copy changes them."""
        quality = self.choices.quality()
        found = find_store(self.store, self.choices.results_head(kind), quality) if self.store.mpp else None
        return found if found and (found.manifest.quality or BALANCED.name) == quality else None

    def show_chosen(self, kind: str) -> bool:
        """Show the stored results of the slide's head and quality. Gives whether there are any."""
        if found := self._made_as_chosen(kind):
            self.show_store(found)
        return found is not None

    def choose(self, kind: str) -> None:
        self.chosen = self.results[kind]
        self.changed.emit()

    def show_store(self, store: ObjectStore) -> None:
        """Show a store's objects, and make their kind the chosen one."""
        results = self.results[store.manifest.kind]
        results.show_store(store)
        results.ensure_outlines()
        self.choose(results.kind.name)

    def show_stored(self, folder: Path, tile: TileIndex | None) -> None:
        """Show objects that a job is writing, in a folder within the slide's. Other results go to `stored`."""
        folder = self.store.folder / folder
        self.stored.emit(folder, tile)
        showing = [each for each in self.results.values() if each.store and each.store.folder == folder]
        if showing and tile is not None:
            showing[0].show_tiles([tile])
        elif folder.parent == self.store.folder and (folder / "manifest.json").exists():
            self.show_store(open_store(folder))

    def show_corrections(self) -> None:
        """Show at once what was just written to the corrections. Any other edit is noticed within seconds."""
        for results in self.results.values():
            results.show_corrections()
        self.changed.emit()

    def drawn_region(self) -> shapely.Geometry:
        """What is drawn on every visible Shapes layer but another slide's, or else the slide's regions less holes."""
        drawn, snapshot = shapes_region(self.drawn_layers(), self.to_slide), self.nuclei.snapshot
        return (kept_and_left_out(snapshot.regions)[0] or drawn) if snapshot and drawn.is_empty else drawn

    def drawn_layers(self, with_points: bool = False) -> list[Layer]:
        """The visible Shapes layers, and Points layers if wanted, except those of other slides."""
        kinds = (Shapes, Points) if with_points else Shapes
        shapes = [layer for layer in self.viewer.layers if isinstance(layer, kinds) and layer.visible]
        mine = owner_name(self.slide)
        return [layer for layer in shapes if layer.metadata.get(OWNER_KEY, mine) == mine]

    def view(self) -> Box:
        """What the canvas shows, in level-0 pixels. It may reach past the slide."""
        camera = self.viewer.scene.camera
        half = np.divide(self.viewer.canvas.size, 2 * camera.zoom)
        corners = np.array(
            [self.to_slide(camera.center[-2:] + half * signs) for signs in ((1, 1), (1, -1), (-1, 1), (-1, -1))]
        )
        return Box(*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist())

    def fit_view(self) -> None:
        fit_view(self.viewer, self.image)

    def look_at(self, box: Box) -> None:
        """Fill the view with a level-0 box, and a margin around it."""
        camera, (x, y) = self.viewer.scene.camera, box.centre
        camera.center = (0, *self.image.data_to_world((y - 0.5, x - 0.5)))
        camera.zoom = 0.8 * (self.viewer.canvas.size / (self.image.scale[-2:] * [box.height, box.width])).min()

    def to_slide(self, world: Any) -> tuple[float, float]:
        row, column = self.image.world_to_data(world)[-2:]
        return float(column) + 0.5, float(row) + 0.5

    def close(self) -> None:
        self._close_results()
        for layer in self.layers:
            if layer is not self.image:
                self.viewer.layers.remove(layer)
        self.deleteLater()
