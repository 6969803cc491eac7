"""A kind of job's form, made from its typed settings: a few up front, and the rest folded away."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFormLayout, QLabel, QWidget

from napari_pluto import locations
from napari_pluto.analysis.dataset.tables import SLIDE_TABLE
from napari_pluto.errors import PlutoError
from napari_pluto.kinds import HEAD_KINDS
from napari_pluto.models.cards import head_kind
from napari_pluto.plugin.tabs.train.fields import HeadField, field_for
from napari_pluto.plugin.widgets import Fold, PlainLabel, form_layout, set_blocker
from napari_pluto.storage.datasets.manifest import MANIFEST
from napari_pluto.wording import option, worded_for
from pluto_training.jobs.kind import JobKind, JobSettings
from pluto_training.jobs.settings import SettingError, list_settings, make_settings

_LABEL_PX = 100
_SETTLED = "The head to start from settles this. To choose it, start from nothing."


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
        self._more, self.data_hint = QWidget(), PlainLabel()
        self.folded = Fold("More settings", self._more)
        """The caller places it under its buttons and messages, which it would otherwise push out of sight."""
        self.more_box = self.folded.button
        self._add_rows(front := form_layout(self), kind.up_front)
        if data := self.fields.get("data"):
            self.data_hint.setText(_how_to_get_data(kind))
            front.addRow(self.data_hint)
            data.changed.connect(lambda: self.data_hint.setVisible(not self.fields["data"].value()))
        more, folded = form_layout(self._more), [name for name in self.fields if name not in kind.up_front]
        for group, names in groupby(sorted(folded, key=lambda name: (_group(name), name == "device")), _group):
            if group:
                more.addRow(QLabel(f"<b>{group.replace('_', ' ').replace('.', ': ').capitalize()}</b>"))
            self._add_rows(more, list(names))
        self.fill({"device": device})
        if start := self.fields.get("start_from"):
            start.changed.connect(self._keep_start)

    def settings(self) -> JobSettings:
        """The form's settings. One that is not valid is brought into sight, and raises a `SettingError`."""
        try:
            return make_settings(self.kind, self._unshown | {name: each.value() for name, each in self.fields.items()})
        except SettingError as error:
            self.reveal(error.name)
            raise

    def reveal(self, name: str) -> None:
        if name in self.fields:
            self.more_box.setChecked(self.more_box.isChecked() or name not in self.kind.up_front)
            self.fields[name].native.setFocus()

    def reveal_named_in(self, message: str) -> None:
        """Bring into sight the settings that a message from the job's check names."""
        with worded_for("viewer"):
            for name in self.fields:
                if option(name.rpartition(".")[2]) in message:
                    self.reveal(name)

    def fill(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if name in self.fields:
                self.fields[name].set_value(value)
            else:
                self._unshown[name] = value
        self._is_start_chosen |= "start_from" in values
        self._grey_out_settled()

    def refresh(self, heads_in_use: Sequence[Path]) -> None:
        """The head to start from follows the one in use, until the user has chosen another."""
        for field in self.fields.values():
            field.refresh()
        if (data := self.fields.get("data")) and not data.value():
            data.set_value(_usual_export(self.kind))
        start = self.fields.get("start_from")
        if isinstance(start, HeadField) and start.setting.chooser and not self._is_start_chosen:
            for head in heads_in_use:
                with suppress(PlutoError):
                    if head_kind(head) == start.setting.chooser.of:
                        start.set_value(head)
        self._grey_out_settled()

    def _keep_start(self) -> None:
        self._is_start_chosen = True
        self._grey_out_settled()

    def _grey_out_settled(self) -> None:
        for field in map(self.fields.__getitem__, self.kind.settled_by_start):
            is_settled = self.fields["start_from"].value() is not None
            if is_settled:
                field.set_value(field.setting.default)
            set_blocker(field.native, _SETTLED if is_settled else "")
            if not is_settled:
                field.native.setToolTip(field.tooltip)  # Unlike a hint, this tooltip is markup.

    def _add_rows(self, layout: QFormLayout, names: Sequence[str]) -> None:
        for field in map(self.fields.__getitem__, names):
            layout.addRow(label := form_label(field.setting.label), field.native)
            label.setToolTip(field.tooltip)


def form_label(text: str) -> QLabel:
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setFixedWidth(_LABEL_PX)
    return label


def _usual_export(kind: JobKind) -> Path | None:
    """The data set in the Correct tab's default folder, if one was exported there."""
    folder = locations.datasets_dir().absolute() / kind.name
    if not (folder / MANIFEST).is_file():
        return None
    return folder / SLIDE_TABLE if (folder / SLIDE_TABLE).is_file() else folder


def _how_to_get_data(kind: JobKind) -> str:
    field = kind.settings.model_fields.get("data")
    about = " ".join((field.description or "").split()) if field else ""
    export = f"To make one, {HEAD_KINDS[kind.head_kind].how_to_label}." if kind.head_kind in HEAD_KINDS else ""
    return f"It needs {about[:1].lower()}{about[1:]} {export}".strip() if about else ""


def _group(name: str) -> str:
    return name.removeprefix("recipe.").rpartition(".")[0]
