"""A kind of job's form, made from its typed settings: a few up front, and the rest folded away."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QFormLayout, QLabel, QVBoxLayout, QWidget

from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import head_kind
from napari_pluto.plugin.training_fields import HeadField, field_for
from pluto_training.job_kind import JobKind, JobSettings
from pluto_training.job_settings import SettingError, list_settings, make_settings

LABEL_PX = 92


class JobForm(QWidget):
    def __init__(self, kind: JobKind, device: str) -> None:
        super().__init__()
        self.kind = kind
        self.fields = {
            name: field_for(setting, self)
            for name, setting in list_settings(kind).items()
            if not f"{name}.".startswith(tuple(f"{each}." for each in kind.left_out))
        }
        self._unshown: dict[str, Any] = {}
        self._is_start_chosen = False
        self.more_box, self._more = QCheckBox("More settings"), QWidget()
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(4)
        column.addWidget(front := QWidget())
        column.addWidget(self.more_box)
        column.addWidget(self._more)
        self._add_rows(form_layout(front), kind.up_front)
        more, folded = form_layout(self._more), [name for name in self.fields if name not in kind.up_front]
        for group, names in groupby(sorted(folded, key=_group), _group):
            if group:
                more.addRow(QLabel(f"<b>{group.replace('_', ' ').replace('.', ': ').capitalize()}</b>"))
            self._add_rows(more, list(names))
        self._more.hide()
        self.more_box.toggled.connect(self._more.setVisible)
        self.fill({"device": device})
        if start := self.fields.get("start_from"):
            start.changed.connect(self._keep_start)

    def settings(self) -> JobSettings:
        """A setting that cannot be used is brought into sight."""
        try:
            return make_settings(self.kind, self._unshown | {name: each.value() for name, each in self.fields.items()})
        except SettingError as error:
            if error.name in self.fields:
                self.more_box.setChecked(self.more_box.isChecked() or error.name not in self.kind.up_front)
                self.fields[error.name].native.setFocus()
            raise

    def fill(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if name in self.fields:
                self.fields[name].set_value(value)
            else:
                self._unshown[name] = value
        self._is_start_chosen |= "start_from" in values

    def refresh(self, heads_in_use: Sequence[Path]) -> None:
        """The head to start from follows the one in use, until the user has chosen another."""
        for field in self.fields.values():
            field.refresh()
        start = self.fields.get("start_from")
        if isinstance(start, HeadField) and start.setting.chooser and not self._is_start_chosen:
            for head in heads_in_use:
                with suppress(PlutoError):
                    if head_kind(head) == start.setting.chooser.of:
                        start.set_value(head)

    def _keep_start(self) -> None:
        self._is_start_chosen = True

    def _add_rows(self, layout: QFormLayout, names: Sequence[str]) -> None:
        for field in map(self.fields.__getitem__, names):
            layout.addRow(label := form_label(field.setting.label), field.native)
            label.setToolTip(field.tooltip)


def form_layout(holder: QWidget) -> QFormLayout:
    layout = QFormLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    return layout


def form_label(text: str) -> QLabel:
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setFixedWidth(LABEL_PX)
    return label


def _group(name: str) -> str:
    return name.removeprefix("recipe.").rpartition(".")[0]
