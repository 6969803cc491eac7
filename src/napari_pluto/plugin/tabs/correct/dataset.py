"""Exporting corrections as a data set: one button, with its choices in a window of their own."""

from functools import partial
from pathlib import Path
from typing import cast

from magicgui.types import FileDialogMode
from magicgui.widgets import FileEdit
from qtpy.QtCore import Signal
from qtpy.QtWidgets import (
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QDoubleSpinBox,
    QFormLayout,
    QPushButton,
    QSpinBox,
    QWidget,
)

from napari_pluto import locations
from napari_pluto.analysis.dataset.export import ExportedDataset, write_dataset
from napari_pluto.analysis.dataset.tiles import TILE_SIZES, Tiling
from napari_pluto.geometry import MPP_RANGE
from napari_pluto.kinds import NUCLEI, OBJECT_KINDS
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.widgets import WAIT_FOR_EXPORT, PlainLabel, ProgressBar, column_layout, row, set_blocker
from napari_pluto.plugin.widgets.background import Background, WarningCollector
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress
from napari_pluto.storage.datasets.manifest import DatasetKind

_KINDS = {
    "nuclei": "Nuclei in reviewed regions",
    "glands": "Glands in reviewed regions",
    "regions": "The tissue map's strokes and reviewed areas",
    "tiles": "Tiles from named regions",
    "mil": "Slide labels",
}
_SHOWN_WARNINGS = 3


class DatasetDialog(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Export annotations for fine-tuning")
        self.setMinimumWidth(440)
        self.what, self.scope = QComboBox(), QComboBox()
        for kind, text in _KINDS.items():
            self.what.addItem(text, kind)
        self.scope.addItems(["All corrected slides", "This slide"])
        self.folder = FileEdit(mode=FileDialogMode.EXISTING_DIRECTORY, value=locations.datasets_dir())
        self.folder.choose_btn.text = "Choose…"
        self.folder.choose_btn.native.setAutoDefault(False)
        self.tile_size, self.tile_mpp, self.most_tiles = QSpinBox(), QDoubleSpinBox(), QSpinBox()
        self.tile_size.setRange(*TILE_SIZES)
        self.tile_mpp.setRange(*MPP_RANGE)
        self.tile_mpp.setSingleStep(0.25)
        self.most_tiles.setRange(1, 1_000_000)
        self.most_tiles.setToolTip("Of one class from one slide. They are spread evenly.")
        self._form = QFormLayout(self)
        self._form.addRow("Export", self.what)
        self._form.addRow("From", self.scope)
        self._form.addRow("Keep in", self.folder.native)
        for text, box, value in (
            ("Tile size", self.tile_size, Tiling.size),
            ("Microns per pixel", self.tile_mpp, Tiling.mpp),
            ("Most tiles a class", self.most_tiles, Tiling.most),
        ):
            box.setValue(value)
            self._form.addRow(text, box)
        self.note, buttons = PlainLabel(), QDialogButtonBox()
        buttons.addButton("Close", QDialogButtonBox.ButtonRole.RejectRole)
        self.export_button = buttons.addButton("Export", QDialogButtonBox.ButtonRole.AcceptRole)
        self._form.addRow(self.note)
        self._form.addRow(buttons)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.what.currentIndexChanged.connect(self._refresh)
        self._refresh()

    def place_of(self, kind: str) -> Path:
        return Path(self.folder.line_edit.value.strip() or locations.datasets_dir()).expanduser() / kind

    def tiling(self) -> Tiling:
        return Tiling(self.tile_size.value(), self.tile_mpp.value(), self.most_tiles.value())

    def _refresh(self) -> None:
        kind = self.what.currentData()
        for box in (self.tile_size, self.tile_mpp, self.most_tiles):
            self._form.setRowVisible(box, kind == "tiles")
        self.note.setText(f"The data set is the folder '{kind}' there. Exporting again adds to it, without duplicates.")
        self.adjustSize()


class DatasetSection(Part, QWidget):
    exported = Signal(object, str)
    """Gives the path of the data set, and the kind of training job for it."""

    def __init__(self, controller: Controller, kind: DatasetKind | None = None) -> None:
        """With no `kind`, the button exports the kind of object that is being corrected."""
        super().__init__()
        self._controller, self._kind = controller, kind
        self.export_button, self.more_button = QPushButton("Export annotations for fine-tuning"), QPushButton("More…")
        self.progress, self.dialog = ProgressBar(), DatasetDialog(self)
        self._exporting = Background(self, self.progress)
        column_layout(self, row(self.export_button, self.more_button, stretch=self.export_button), self.progress)

        self.export_button.clicked.connect(lambda: self.export(self._corrected_kind))
        self.more_button.clicked.connect(self._ask)
        self.dialog.accepted.connect(lambda: self.export(self.dialog.what.currentData()))
        self._exporting.finished.connect(self._report)
        self._exporting.cancelled.connect(lambda: self.say("The export was cancelled. The data set is as it was."))
        self._exporting.busy_changed.connect(self._refresh)
        self.dialog.scope.currentIndexChanged.connect(self._refresh)
        self.listen(controller.changed, self._refresh)
        self._refresh()

    @property
    def is_running(self) -> bool:
        return self._exporting.is_running

    def export(self, kind: DatasetKind) -> None:
        """Export a data set in the background, with the dialog's choices."""
        self._controller.flush()
        current, project = self._controller.current, self._controller.project
        slides = [current.store] if current and self.dialog.scope.currentIndex() == 1 else None
        write = partial(write_dataset, kind, self.dialog.place_of(kind), project, slides, self.dialog.tiling())

        def work(progress: Progress) -> tuple[ExportedDataset, list[str]]:
            collector = WarningCollector(progress)  # A cohort can give more warnings than the panel has room for.
            return write(collector), collector.warnings

        self.say("")
        self._exporting.start(work, "Exporting")

    def release(self) -> None:
        self.dialog.close()

    @property
    def _corrected_kind(self) -> DatasetKind:
        current = self._controller.current
        return self._kind or cast(DatasetKind, (current.chosen.kind if current else NUCLEI).name)

    def _ask(self) -> None:
        if self._kind or self.dialog.what.currentData() in OBJECT_KINDS:
            self.dialog.what.setCurrentIndex(self.dialog.what.findData(self._corrected_kind))
        self.dialog.open()

    def _refresh(self) -> None:
        busy = WAIT_FOR_EXPORT if self.is_running else ""
        is_one = self.dialog.scope.currentIndex() == 1
        reason = busy or (self._controller.blocker if is_one and not self._controller.current else "")
        source = self.dialog.scope.currentText().lower()
        set_blocker(
            self.export_button, reason, f"Make training data of the reviewed {self._corrected_kind} of {source}."
        )
        set_blocker(self.dialog.export_button, reason, "")
        set_blocker(self.more_button, busy, "Export named regions or slide labels, or choose the slides or the folder.")

    def _report(self, outcome: tuple[ExportedDataset, list[str]]) -> None:
        dataset, warnings = outcome
        lines = [f"The data set holds {dataset}. It is at {dataset.data}", *warnings[:_SHOWN_WARNINGS]]
        if rest := warnings[_SHOWN_WARNINGS:]:
            lines.append(f"And {len(rest)} more like those.")
        if dataset.manifest.slides:
            self.exported.emit(dataset.data, dataset.manifest.kind)
        self.say("\n".join(lines))
