"""One of a job's settings as a magicgui widget."""

import html
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, get_args, get_origin

from magicgui.widgets import create_widget
from qtpy.QtCore import QEvent, QObject, Qt, Signal
from qtpy.QtWidgets import QComboBox, QFileDialog, QSizePolicy

from napari_pluto.models.cards import SUFFIX
from napari_pluto.plugin.widgets.backbone_chooser import BackboneChooser
from napari_pluto.plugin.widgets.head_picker import HeadPicker
from pluto_training.jobs.settings import Setting

_AUTOMATIC, _FROM_A_FILE = "automatic", "From a file…"


class SettingField(QObject):
    """Numbers are typed as text: a spin box would round a small rate, and clamp a wrong value without a word."""

    changed = Signal()

    def __init__(self, setting: Setting, parent: QObject) -> None:
        super().__init__(parent)
        self.setting, self.widget = setting, self._create(setting)
        self.native: Any = self.widget.native
        about = " ".join((setting.field.description or "").split())
        self.tooltip = f"<p>{html.escape(about)}</p><p><i>{setting.name}</i></p>"
        self.native.setToolTip(self.tooltip)
        self.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.native.installEventFilter(self)
        self.set_value(setting.default)
        self._changes().connect(self._on_change)

    def value(self) -> Any:
        return self.widget.value

    def set_value(self, value: Any) -> None:
        self.widget.value = value

    def refresh(self) -> None:
        """Notice what has changed on disk."""

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if is_scrolling := event.type() == QEvent.Type.Wheel:
            event.ignore()  # It scrolls the panel, and changes no setting on its way.
        return is_scrolling

    def _create(self, setting: Setting) -> Any:
        if setting.type is bool and not setting.is_optional:
            return create_widget(annotation=bool, options={"text": ""})
        values = (True, False) if setting.type is bool else get_args(setting.type)
        titles = setting.field.json_schema_extra if isinstance(setting.field.json_schema_extra, dict) else {}
        choices = [(_AUTOMATIC, None)] * setting.is_optional + [(str(titles.get(each, each)), each) for each in values]
        return create_widget(widget_type="ComboBox", options={"choices": choices, "nullable": False})

    def _changes(self) -> Any:
        # magicgui does not announce a choice whose value is None.
        return self.native.currentIndexChanged if isinstance(self.native, QComboBox) else self.widget.changed

    def _on_change(self) -> None:
        self.changed.emit()


class TextField(SettingField):
    def value(self) -> Any:
        if not (text := self.widget.value.strip()):
            return "" if self.setting.type is str and not self.setting.is_optional else self._when_empty()
        if self.setting.type is str:
            return text
        return self.setting.parse(text.replace(",", ".") if self.setting.type is float else text)

    def set_value(self, value: Any) -> None:
        self.widget.value = "" if value is None else value if self.setting.type is str else self.setting.spell(value)
        self.native.setCursorPosition(0)

    def _when_empty(self) -> Any:
        return None if self.setting.is_optional else self.setting.default

    def _create(self, setting: Setting) -> Any:
        widget = create_widget(annotation=str)
        if setting.is_optional:
            widget.native.setPlaceholderText(_AUTOMATIC)
        elif setting.type is not str and setting.default is not None:
            widget.native.setPlaceholderText(setting.spell(setting.default))
        return widget


class PathField(SettingField):
    def value(self) -> str | None:
        return self.widget.line_edit.value.strip().strip('"') or None  # Windows' "Copy as path" adds the quotes.

    def set_value(self, value: Any) -> None:
        self.widget.line_edit.value = str(value or "")

    def _create(self, setting: Setting) -> Any:
        assert setting.chooser
        options = {"mode": "d"} if setting.chooser.picks == "folder" else {"filter": setting.chooser.of or None}
        widget: Any = create_widget(annotation=Path, options=options | {"nullable": True})
        widget.choose_btn.text = "…"
        widget.choose_btn.native.setFixedWidth(28)
        widget.native.layout().setSpacing(2)
        return widget


class BackboneField(SettingField):
    def value(self) -> str | None:
        return self.native.currentText().strip() or None

    def set_value(self, value: Any) -> None:
        self.native.setEditText(value or "")

    def _create(self, setting: Setting) -> Any:
        return SimpleNamespace(native=BackboneChooser(_AUTOMATIC))


class _StartPicker(HeadPicker):
    """It also offers to start from no head, and to open a file."""

    def choose(self, head: Path | str | None) -> None:
        if head == _FROM_A_FILE:
            head = (
                QFileDialog.getOpenFileName(self, "Open head", str(Path.home()), f"Heads (*{SUFFIX})")[0] or self._shown
            )
        if head:
            super().choose(Path(head))
        else:
            self._shown = None
            self.refresh()
            self.chosen.emit(None)

    def refresh(self) -> None:
        super().refresh()  # The list differs from the heads alone, so it is built afresh.
        self.insertItem(0, "Nothing: a new head", None)
        self.addItem(_FROM_A_FILE, _FROM_A_FILE)
        if self._shown is None:
            self.setCurrentIndex(0)


class HeadField(SettingField):
    _head: Path | None = None
    """It is kept even if its file has gone, so that the check says so and no other head is trained from."""

    def value(self) -> Path | None:
        return self._head

    def set_value(self, value: Any) -> None:
        self._head = Path(value).absolute() if value else None
        self.native.show_head(self._head)

    def refresh(self) -> None:
        self.native.refresh()

    def _create(self, setting: Setting) -> Any:
        assert setting.chooser
        picker = _StartPicker(setting.chooser.of)
        picker.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        return SimpleNamespace(native=picker)

    def _changes(self) -> Any:
        return self.native.chosen

    def _on_change(self) -> None:
        self._head = self.native.head
        self.changed.emit()


def field_for(setting: Setting, parent: QObject) -> SettingField:
    if setting.chooser:
        return (HeadField if setting.chooser.picks == "head" else PathField)(setting, parent)
    if setting.name == "backbone" and setting.type is str and setting.is_optional:
        return BackboneField(setting, parent)
    is_choice = setting.type is bool or get_origin(setting.type) is Literal
    return (SettingField if is_choice else TextField)(setting, parent)
