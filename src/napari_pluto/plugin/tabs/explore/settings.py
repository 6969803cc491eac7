"""The controls for an embedding's settings."""

import re
from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QFileDialog, QPushButton, QSpinBox, QWidget

from napari_pluto.errors import PlutoError
from napari_pluto.geometry import checked_mpp
from napari_pluto.models.backbone.embedding_settings import DEFAULT_BACKBONE, EmbeddingSettings
from napari_pluto.plugin.widgets import form_layout, narrow_combo, row
from napari_pluto.plugin.widgets.backbone_chooser import BackboneChooser, short_name

_PRESETS = {0.25: "nuclei, 40×", 0.5: "cells, 20×", 1.0: "glands, 10×", 2.0: "layout, 5×"}
_TYPED_MPP = re.compile(r"(\d*[.,]?\d+)\s*((mpp|[uµμ]m)\b.*)?", re.IGNORECASE)
_OWN_PATCH = 3
"""The spin box's lowest value, which stands for the backbone's own patch size."""


class SettingsForm(QWidget):
    """A form of the rarer settings. Its owner places `resolution`."""

    edited = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.resolution, self.patch_size, self.tile_size = narrow_combo(), QSpinBox(), QSpinBox()
        self.backbones, self.browse_button = BackboneChooser(), QPushButton("File…")
        self.backbone = self.backbones.lineEdit()
        self.resolution.setEditable(True)
        self.resolution.setCompleter(None)
        self.resolution.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.resolution.addItems(map(_resolution_text, _PRESETS))
        self.resolution.setToolTip("The tiles' microns per pixel: choose, or type any. Finer tiles take longer.")
        self.patch_size.setRange(_OWN_PATCH, 64)
        self.patch_size.setSpecialValueText("usual")
        self.patch_size.setToolTip("Smaller patches see finer detail. 32 is the quickest, and 8 the most exact.")
        self.tile_size.setRange(16, 2048)
        self.tile_size.setSingleStep(16)
        self.tile_size.setToolTip("The side of a tile, which gets one colour. Smaller tiles give finer maps.")
        self.backbones.setToolTip("Choose one, or type a ViT's Hugging Face id, its timm name, or its file.")
        for box in (self.patch_size, self.tile_size):
            box.setSuffix(" px")
            box.setKeyboardTracking(False)
        backbones = row(self.backbones, self.browse_button)
        form_layout(self, ("Patch size", self.patch_size), ("Tile size", self.tile_size), ("Backbone", backbones))
        self.show_settings(EmbeddingSettings())
        self.browse_button.clicked.connect(self._browse)
        self.resolution.activated.connect(self.edited)
        self.resolution.lineEdit().editingFinished.connect(self.edited)

    def show_settings(self, settings: EmbeddingSettings) -> None:
        self._shown = settings
        text = _resolution_text(settings.tile_mpp)
        self.resolution.setCurrentIndex(self.resolution.findText(text))
        self.resolution.setEditText(text)
        self.resolution.lineEdit().setCursorPosition(0)
        is_usual = settings.patch_size == EmbeddingSettings(backbone=settings.backbone).patch_size
        self.patch_size.setValue(_OWN_PATCH if is_usual else settings.patch_size)
        self.tile_size.setValue(settings.tile_size)
        self.backbone.setText("" if settings.backbone == DEFAULT_BACKBONE else short_name(settings.backbone))

    def settings(self) -> EmbeddingSettings:
        """The chosen settings, or a `PlutoError`. Those that have no control are kept until any is edited."""
        for box in (self.patch_size, self.tile_size):
            box.interpretText()
        text = self.resolution.currentText().strip()
        if not (typed := _TYPED_MPP.fullmatch(text)):
            raise PlutoError(f"'{text}' is not a resolution. Choose one, or type microns per pixel, such as 0.75.")
        chosen = EmbeddingSettings(
            backbone=self.backbone.text().strip() or DEFAULT_BACKBONE,
            patch_size=None if self.patch_size.value() == _OWN_PATCH else self.patch_size.value(),
            tile_size=self.tile_size.value(),
            tile_mpp=checked_mpp(float(typed[1].replace(",", "."))),
        )
        hidden = {"stride", "pooling", "depth"}
        return self._shown if chosen.model_dump(exclude=hidden) == self._shown.model_dump(exclude=hidden) else chosen

    def _browse(self) -> None:
        kinds = "Weights (*.safetensors);;All files (*)"
        if path := QFileDialog.getOpenFileName(self, "Choose a backbone", str(Path.home()), kinds)[0]:
            self.backbone.setText(path)


def _resolution_text(mpp: float) -> str:
    return f"{mpp:.10g} mpp: {_PRESETS[mpp]}" if mpp in _PRESETS else f"{mpp:.10g} mpp"
