"""The project's heads and settings. The form follows `ScoreSettings`, so a new field there needs no code here."""

from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ValidationError
from qtpy.QtWidgets import QCheckBox, QComboBox, QDialog, QDialogButtonBox, QLineEdit, QPushButton, QWidget

from napari_pluto.errors import PlutoError, first_fault
from napari_pluto.kinds import CLASSIFIER
from napari_pluto.log import explain
from napari_pluto.models.runtime.quality import BALANCED, QUALITIES
from napari_pluto.plugin.tabs.cases.study import OpenStudy
from napari_pluto.plugin.widgets import WARNING_COLOUR, Note, PlainLabel, column_layout, form_layout, row, set_blocker
from napari_pluto.plugin.widgets.head_picker import HeadPicker
from napari_pluto.project.entry import Options, Settings
from napari_pluto.project.overrides import choose_for_project, follow_project, heads_of, slide_settings
from napari_pluto.project.store import changed_fields, score_settings_of
from napari_pluto.storage.nuclei.score_settings import ScoreSettings
from napari_pluto.wording import count_of
from pluto_training.jobs.settings import Setting

_HEADS = {
    "nuclei": "Nuclei",
    "glands": "Glands",
    "cell-types": "Cell types",
    "regions": "Tissue map",
    CLASSIFIER: "Classifier",
}
_AUTOMATIC = "automatic"
_LABELS = {
    "has_dab": "Stain",
    "stains": "Stain colours",
    "staining": "Where the DAB is",
    "thresholds": "Thresholds (1+, 2+, 3+)",
    "hotspot_min_cells": "Least cells in a hotspot",
    "within_um": "Score only within (µm)",
    "band_um": "Width of bands (µm)",
    "filters": "Filters of size and shape",
}
_WORDS = {"auto": _AUTOMATIC}
_UNSET = {"thresholds": _AUTOMATIC, "cell_expansion_um": _AUTOMATIC}
_CHOICES = {"has_dab": {None: _AUTOMATIC, True: "IHC (H-DAB)", False: "H&E"}}


class _Field:
    """One field's control. What cannot be typed, such as the stains' colours, can only be taken from a slide."""

    def __init__(self, setting: Setting) -> None:
        self._setting, self._taken, kind = setting, None, setting.type
        self.label = _LABELS.get(setting.name, setting.label.replace(" um", " (µm)"))
        self.widget: QComboBox | QCheckBox | QLineEdit
        words = [word for each in (kind, *get_args(kind)) if get_origin(each) is Literal for word in get_args(each)]
        if kind is bool or words:
            self.widget = QComboBox()
            values = {True: "yes", False: "no"} if kind is bool else {each: _WORDS.get(each, each) for each in words}
            choices = _CHOICES.get(setting.name) or ({None: _AUTOMATIC} if setting.is_optional else {}) | values
            for value, title in choices.items():
                self.widget.addItem(title, value)
        elif get_origin(kind) is dict or (isinstance(kind, type) and issubclass(kind, BaseModel)):
            self.widget = QCheckBox("As taken from a slide")
        else:
            self.widget = QLineEdit()
            self.widget.setPlaceholderText(_spelt(setting.default) or _UNSET.get(setting.name, "not set"))

    def value(self) -> Any:
        if isinstance(self.widget, QComboBox):
            return self.widget.currentData()
        if isinstance(self.widget, QCheckBox):
            return self._taken if self.widget.isChecked() else self._setting.default
        if not (text := self.widget.text().strip()):
            return self._setting.default
        is_many = get_origin(self._setting.type) in (tuple, list)
        return [each.strip() for each in text.split(",")] if is_many else text

    def show(self, value: Any) -> None:
        is_default = value == self._setting.default
        if isinstance(self.widget, QComboBox):
            self.widget.setCurrentIndex(max(0, self.widget.findData(value)))
        elif isinstance(self.widget, QCheckBox):
            self._taken = value
            self.widget.setChecked(not is_default)
            set_blocker(self.widget, "Set this on a slide, and take that slide's settings." if is_default else "")
        else:
            self.widget.setText("" if is_default else _spelt(value))


def _spelt(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_spelt, value))
    return "" if value is None else str(value).removesuffix(".0" if isinstance(value, float) else "")


class SettingsDialog(QDialog):
    def __init__(self, study: OpenStudy, parent: QWidget) -> None:
        super().__init__(parent)
        self._study = study
        self.setWindowTitle("Settings for the project")
        self.heads = {kind: HeadPicker(*(("mil", "tiles") if kind == CLASSIFIER else (kind,))) for kind in _HEADS}
        self.classifies, self.quality = QCheckBox(_HEADS[CLASSIFIER]), QComboBox()
        for quality in QUALITIES:
            self.quality.addItem(quality.name.capitalize(), quality.name)
        defaults = ScoreSettings().model_dump(mode="json", exclude={"format_version"})
        self.fields = {
            name: _Field(Setting(name, ScoreSettings.model_fields[name], each)) for name, each in defaults.items()
        }
        self.take_button, self.everywhere, self.fault = QPushButton("Take the shown slide's"), QCheckBox(), Note()
        self.take_button.setAutoDefault(False)
        self.fault.setStyleSheet(f"color: {WARNING_COLOUR};")
        heads, scoring = QWidget(), QWidget()
        pickers = [(self.classifies if kind == CLASSIFIER else _HEADS[kind], each) for kind, each in self.heads.items()]
        form_layout(heads, *pickers, ("Quality", self.quality)).addRow(self.take_button)
        form_layout(scoring, *((field.label, field.widget) for field in self.fields.values()))
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Save | QDialogButtonBox.StandardButton.Cancel)
        about = PlainLabel(
            "These hold for every case that has none of its own. What you set in a tab is one slide's own."
        )
        column_layout(
            self,
            about,
            row(heads, scoring, stretch=(1, 1), spacing=20),
            self.everywhere,
            self.fault,
            buttons,
            spacing=10,
        )
        self.layout().setContentsMargins(12, 12, 12, 12)
        self.setMinimumWidth(640)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.take_button.clicked.connect(self._take_shown)
        self.heads[CLASSIFIER].chosen.connect(lambda: self.classifies.setChecked(True))

    def edit(self) -> None:
        """Open it with the project's present settings."""
        study = self._study
        study.controller.flush()
        self._show(study.require_project().settings)
        count = sum(bool(case.overrides) for case in study.cases.values())
        self.everywhere.setText(f"Also for the {count_of(count, 'case')} with other settings, which are then dropped")
        self.everywhere.setChecked(False)
        self.everywhere.setVisible(bool(count))
        self.fault.setText("")
        hint = "Fill in this form with the heads and settings of the slide that is shown."
        set_blocker(self.take_button, "" if study.controller.current else "No slide is shown.", hint)
        self.open()

    def accept(self) -> None:
        study, project = self._study, self._study.require_project()
        try:
            chosen = {
                kind: each.head
                for kind, each in self.heads.items()
                if kind != CLASSIFIER or self.classifies.isChecked()
            }
            scoring, heads = self._scoring(), {kind: project.heads.keep(head) for kind, head in chosen.items() if head}
            # A default that was not changed is not stored, so saving an untouched form outdates no result.
            before = project.settings
            heads = {
                kind: head for kind, head in heads.items() if kind in before.heads or head != heads_of(before).get(kind)
            }
            quality = self.quality.currentData()
            quality = quality if before.quality or quality != BALANCED.name else None
            choose_for_project(project, Settings(heads=heads, quality=quality, mpp=before.mpp, scoring=scoring))
        except (PlutoError, OSError) as error:
            return self.fault.setText(explain(error))
        super().accept()
        cases = list(study.cases.values()) if self.everywhere.isChecked() else []
        study.change(cases, follow_project, study.reload_slides)

    def _scoring(self) -> Options:
        try:
            return changed_fields(
                ScoreSettings.model_validate({name: each.value() for name, each in self.fields.items()})
            )
        except ValidationError as error:
            place, cause = first_fault(error)
            field = self.fields.get(place.partition(".")[0])
            if error.errors()[0]["type"] == "missing":
                cause = "give more numbers, with commas between"
            raise PlutoError(f"{field.label if field else 'Scoring'}: {cause}.") from error

    def _take_shown(self) -> None:
        store = self._study.controller.require_current().store
        try:
            self._show(slide_settings(store.project, store.project.settings, store.entry))
        except PlutoError as error:
            self.fault.setText(explain(error))

    def _show(self, settings: Settings) -> None:
        heads, files = heads_of(settings), self._study.require_project().heads
        for kind, picker in self.heads.items():
            picker.show_head(files.file(heads[kind]) if kind in heads else None)
            picker.refresh()
        self.classifies.setChecked(CLASSIFIER in heads)
        self.quality.setCurrentIndex(self.quality.findData(settings.quality or BALANCED.name))
        values = score_settings_of(settings.scoring).model_dump(mode="json")
        for name, field in self.fields.items():
            field.show(values[name])
