"""Exporting corrections as a data set: one button, with its choices in a window of their own."""

from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtWidgets import (
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QDoubleSpinBox,
    QFileDialog,
    QFormLayout,
    QLineEdit,
    QPushButton,
    QSpinBox,
    QWidget,
)

from napari_pluto import locations
from napari_pluto.geometry import MPP_RANGE
from napari_pluto.inference.dataset import AnySlide, ExportedDataset, correction_files, export_dataset
from napari_pluto.inference.dataset_tiles import TILE_SIZES, Tiling
from napari_pluto.plugin.background import Background, OnProgress
from napari_pluto.plugin.slide_section import SlideSection
from napari_pluto.plugin.widgets import Progress, column_layout, plain_label, row, set_blocker
from napari_pluto.results.dataset_manifest import DatasetKind
from napari_pluto.slide.slide import Slide

_KINDS = {
    "nuclei": "Nuclei in reviewed regions",
    "glands": "Glands in reviewed regions",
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
        self.folder, browse = QLineEdit(str(locations.datasets_dir())), QPushButton("Choose…")
        browse.setAutoDefault(False)
        self.tile_size, self.tile_mpp, self.most_tiles = QSpinBox(), QDoubleSpinBox(), QSpinBox()
        self.tile_size.setRange(*TILE_SIZES)
        self.tile_mpp.setRange(*MPP_RANGE)
        self.tile_mpp.setSingleStep(0.25)
        self.most_tiles.setRange(1, 1_000_000)
        self.most_tiles.setToolTip("Of one class from one slide. They are spread evenly.")
        self._form = QFormLayout(self)
        self._form.addRow("Export", self.what)
        self._form.addRow("From", self.scope)
        self._form.addRow("Keep in", row(self.folder, browse))
        for text, box, value in (
            ("Tile size", self.tile_size, Tiling.size),
            ("Microns per pixel", self.tile_mpp, Tiling.mpp),
            ("Most tiles a class", self.most_tiles, Tiling.most),
        ):
            box.setValue(value)
            self._form.addRow(text, box)
        self.note, buttons = plain_label(), QDialogButtonBox()
        buttons.addButton("Close", QDialogButtonBox.ButtonRole.RejectRole)
        self.export_button = buttons.addButton("Export", QDialogButtonBox.ButtonRole.AcceptRole)
        self._form.addRow(self.note)
        self._form.addRow(buttons)
        browse.clicked.connect(self._ask_for_folder)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.what.currentIndexChanged.connect(self._refresh)
        self._refresh()

    def place_of(self, kind: str) -> Path:
        return Path(self.folder.text().strip() or locations.datasets_dir()).expanduser() / kind

    def tiling(self) -> Tiling:
        return Tiling(self.tile_size.value(), self.tile_mpp.value(), self.most_tiles.value())

    def _refresh(self) -> None:
        kind = self.what.currentData()
        for box in (self.tile_size, self.tile_mpp, self.most_tiles):
            box.setVisible(kind == "tiles")
            self._form.labelForField(box).setVisible(kind == "tiles")
        self.note.setText(f"The data set is the folder '{kind}' there. Exporting again adds to it, without duplicates.")
        self.adjustSize()

    def _ask_for_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Keep data sets in", self.folder.text()):
            self.folder.setText(folder)


class DatasetSection(QWidget):
    said = Signal(str)
    exported = Signal(object, str)
    """With what to train on, and the kind of job for it."""

    def __init__(self, slides: SlideSection) -> None:
        super().__init__()
        self._slides = slides
        self.export_button, self.more_button = QPushButton("Export annotations for fine-tuning"), QPushButton("More…")
        self.progress, self.dialog = Progress(), DatasetDialog(self)
        self._exporting = Background(self, self.progress)
        self._warnings: list[str] = []
        column_layout(self, row(self.export_button, self.more_button, stretch=self.export_button), self.progress)

        self.export_button.clicked.connect(lambda: self.export(self._corrected_kind))
        self.more_button.clicked.connect(self._ask)
        self.dialog.accepted.connect(lambda: self.export(self.dialog.what.currentData()))
        self._exporting.finished.connect(self._report)
        self._exporting.failed.connect(self.said)
        self._exporting.cancelled.connect(
            lambda: self.said.emit("The export was cancelled. The data set is as it was.")
        )
        self._exporting.ended.connect(self._refresh)
        self.dialog.scope.currentIndexChanged.connect(self._refresh)
        slides.changed.connect(self._refresh)
        self._refresh()

    @property
    def is_running(self) -> bool:
        return self._exporting.is_running

    def export(self, kind: DatasetKind) -> None:
        """In the background, with the dialog's choices."""
        self._slides.settle()
        current, self._warnings = self._slides.current, []
        is_one = current is not None and self.dialog.scope.currentIndex() == 1
        shown = [each.slide for each in self._slides.documents if each is current or not is_one]
        out, root, tiling, warn = (
            self.dialog.place_of(kind),
            self._slides.root,
            self.dialog.tiling(),
            self._warnings.append,
        )

        def work(on_progress: OnProgress) -> ExportedDataset:
            slides = shown if is_one else _all_corrected(root, shown)
            return export_dataset(kind, out, slides, root=root, tiling=tiling, on_progress=on_progress, on_warning=warn)

        self.said.emit("")
        self._exporting.start(work, "Exporting")
        self._refresh()

    def shut_down(self) -> None:
        self._exporting.shut_down()
        self.dialog.close()

    @property
    def _corrected_kind(self) -> DatasetKind:
        current = self._slides.current
        return "glands" if current and current.chosen.kind.name == "glands" else "nuclei"

    def _ask(self) -> None:
        if self.dialog.what.currentData() in ("nuclei", "glands"):
            self.dialog.what.setCurrentIndex(self.dialog.what.findData(self._corrected_kind))
        self.dialog.open()

    def _refresh(self) -> None:
        busy = "Wait for the running export." if self.is_running else ""
        is_one = self.dialog.scope.currentIndex() == 1
        reason = busy or ("Open a slide first." if is_one and not self._slides.current else "")
        source = self.dialog.scope.currentText().lower()
        set_blocker(
            self.export_button, reason, f"Make training data of the reviewed {self._corrected_kind} of {source}."
        )
        set_blocker(self.dialog.export_button, reason, "")
        set_blocker(self.more_button, busy, "Export named regions or slide labels, or choose the slides or the folder.")

    def _report(self, dataset: ExportedDataset) -> None:
        shown, rest = self._warnings[:_SHOWN_WARNINGS], len(self._warnings[_SHOWN_WARNINGS:])
        lines = [
            f"The data set holds {dataset}. It is at {dataset.data}",
            *shown,
            *[f"And {rest} more like those."] * bool(rest),
        ]
        if dataset.manifest.slides:
            self.exported.emit(dataset.data, dataset.manifest.kind)
        self.said.emit("\n".join(lines))


def _all_corrected(root: Path, shown: list[Slide]) -> list[AnySlide]:
    """An open slide may have moved, or have been given another resolution, since its last edit."""
    by_folder = {slide.fingerprint[:16]: slide for slide in shown}
    return [by_folder.get(file.parent.name, file) for file in correction_files(root)]
