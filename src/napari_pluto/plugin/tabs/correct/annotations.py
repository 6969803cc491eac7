"""The panel's buttons for other tools' annotation files."""

from functools import partial
from pathlib import Path

import numpy as np
from napari.layers import Layer
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QMenu, QPushButton, QWidget

from napari_pluto.analysis.annotations.exporting import write_slide_annotations
from napari_pluto.analysis.annotations.importing import ImportedAnnotations, import_into
from napari_pluto.arrays import Floats
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.io.annotation_layers import OBJECTS_KEY, annotations_in, fits_shapes_layer, layers_of
from napari_pluto.plugin.io.reader import OWNER_KEY, owner_name, placement
from napari_pluto.plugin.layers.shapes import shapes_region
from napari_pluto.plugin.widgets import ProgressBar, column_layout, row, set_blocker
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.save_dialog import ask_where_to_save
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress
from napari_pluto.storage.annotations.files import FILE_SUFFIXES
from napari_pluto.storage.annotations.label_image import IMAGE_SUFFIXES
from napari_pluto.storage.annotations.model import ConversionNotes
from napari_pluto.storage.annotations.uses import Use
from napari_pluto.storage.segmentation.segmentation import Segmentation
from napari_pluto.wording import count_of

_USES = {
    Use.REGIONS: ("As regions…", "Areas to analyse. Those with a class or a name are also kept as named regions."),
    Use.OBJECTS: ("As objects to correct…", "They take the place of the model's beneath them. Undo takes them back."),
    Use.LABELS: ("As training labels…", "As objects, and the regions around them are marked as reviewed."),
}
_EXPORT_SUFFIXES = {"GeoJSON for QuPath (*.geojson)": ".geojson", "XML for ASAP (*.xml)": ".xml"}


class AnnotationsSection(Part, QWidget):
    busy_changed = Signal(bool)
    """Gives whether an import or export is running. Other edits wait meanwhile."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self._target: Document | None = None
        self.import_button, self.export_button = QPushButton("Import from file"), QPushButton("Export to file…")
        self.progress, menu = ProgressBar(), QMenu(self)
        self._importing, self._exporting = Background(self, self.progress), Background(self, self.progress)
        for use, (text, hint) in _USES.items():
            menu.addAction(text, partial(self._ask_what, use)).setToolTip(hint)
        menu.setToolTipsVisible(True)
        self.import_button.setMenu(menu)
        column_layout(self, row(self.import_button, self.export_button), self.progress)

        self.export_button.clicked.connect(self._ask_where)
        self._importing.finished.connect(self._show)
        self._exporting.finished.connect(self.say)
        for work in (self._importing, self._exporting):
            work.cancelled.connect(lambda: self.say("Cancelled. Nothing was changed."))
            work.busy_changed.connect(self._announce)
        self._adopt_timer = self.listen_later(self._adopt_layers, controller.viewer.layers.events.inserted)
        self.listen(controller.changed, self._refresh)
        self.listen(controller.closing, self._leave)
        self._refresh()

    @property
    def is_running(self) -> bool:
        return self._importing.is_running or self._exporting.is_running

    def import_from(self, path: Path, use: Use) -> None:
        """Import a file into the current slide's chosen kind of object, in the background."""
        document = self._controller.require_current()
        self._controller.flush()
        # If the file is open too, its own nuclei must not pass for the areas that were reviewed.
        layers = [each for each in document.drawn_layers() if not each.name.startswith(path.name)]
        drawn = shapes_region(layers, document.to_slide) if use == Use.LABELS else None
        store, kind = document.store, document.chosen.kind.name

        def work(progress: Progress) -> tuple[ImportedAnnotations, str]:
            done = import_into(store, path, use, kind=kind, reviewed=drawn, progress=progress)
            return done, path.name if use == Use.REGIONS else ""

        self._target = document
        self.say("")
        self._importing.start(work, f"Importing {path.name}")

    def export_to(self, path: Path) -> None:
        """Export the current slide's corrected objects, regions and drawn shapes, in the background."""
        document = self._controller.require_current()
        self._controller.flush()
        slide, image, notes = document.slide, document.image.as_layer_data_tuple()[1], ConversionNotes()
        corrections = document.store.corrections(document.chosen.kind.name)
        objects = Segmentation(document.chosen.store, corrections=corrections, nuclei=document.nuclei.store)
        layers = [layer.as_layer_data_tuple() for layer in document.drawn_layers(with_points=True)]

        def work(progress: Progress) -> str:
            drawn = [each for layer in layers for each in annotations_in(layer, image, notes, progress)]
            done = write_slide_annotations(objects, slide, path, drawn, progress)
            summary = f"Exported {count_of(done.count, 'object')} to {path}"
            return "\n".join([summary, *notes.lines(), *done.notes])

        self._target = document
        self.say("")
        self._exporting.start(work, "Exporting")

    def _announce(self) -> None:
        self._refresh()
        self.busy_changed.emit(self.is_running)

    def _leave(self, document: Document) -> None:
        if document is self._target:
            self._importing.cancel()
            self._exporting.cancel()

    def _show(self, outcome: tuple[ImportedAnnotations, str]) -> None:
        imported, layer_name = outcome
        document = self._target
        assert document is not None
        lines = [imported.summary, *imported.notes]
        document.show_corrections()
        if layer_name and not fits_shapes_layer(imported.regions):
            lines.append(
                "They are too many for a Shapes layer. To analyse them, give the file to a command's --region."
            )
        elif layer_name:
            for each in layers_of(imported.regions, layer_name, document.slide):
                if not any(_holds(layer, each[0]) for layer in document.drawn_layers(with_points=True)):
                    document.attach(layer := Layer.create(*each))
                    self._controller.viewer.add_layer(layer)
        self.say("\n".join(lines))

    def _adopt_layers(self) -> None:
        """Files that were opened through napari follow their slide, even one that is opened after them."""
        layers = self._controller.viewer.layers
        for layer in (each for each in layers if OBJECTS_KEY in each.metadata):
            if OWNER_KEY not in layer.metadata and (current := self._controller.current):
                layer.metadata[OWNER_KEY] = owner_name(current.slide)
                layer.scale, layer.units = placement(current.slide).values()
                layers.move(layers.index(layer), len(layers))
                self._adopt_timer.start()
                if any(current.slide.origin):
                    self.say(f"If {layer.name} is from ASAP, open it again now, to have this scan's offset applied.")
                return
            for document in self._controller.documents:
                if owner_name(document.slide) == layer.metadata.get(OWNER_KEY):
                    document.attach(layer)

    def _refresh(self) -> None:
        reason = self._controller.blocker if self._controller.current is None else ""
        reason = reason or ("Wait for the running import or export." if self.is_running else "")
        set_blocker(self.import_button, reason, "From QuPath, ASAP, ImageScope, HALO or NDP.view, or a label image.")
        set_blocker(self.export_button, reason, "Save the corrected objects and your regions, for QuPath or ASAP.")

    def _ask_what(self, use: Use) -> None:
        document = self._controller.require_current()
        patterns = " ".join(f"*{suffix}" for suffix in (*FILE_SUFFIXES, *IMAGE_SUFFIXES))
        title, folder = f"Import {_USES[use][0].lower()}".rstrip("…"), str(document.slide.path.parent)
        path, _ = QFileDialog.getOpenFileName(self, title, folder, f"Annotations ({patterns});;All files (*)")
        if path:
            self.import_from(Path(path), use)

    def _ask_where(self) -> None:
        document = self._controller.require_current()
        suggestion = Path.home() / f"{document.slide.path.stem}.geojson"
        if path := ask_where_to_save(self, "Export annotations", suggestion, _EXPORT_SUFFIXES):
            self.export_to(path)


def _holds(layer: Layer, shapes: list[Floats]) -> bool:
    return len(layer.data) == len(shapes) and all(
        one.shape == other.shape and np.allclose(one, other) for one, other in zip(layer.data, shapes, strict=True)
    )
