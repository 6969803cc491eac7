"""The tools on the canvas: magnification buttons, the ruler and the overview map."""

from functools import partial
from typing import Any

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QFrame, QHBoxLayout, QLabel, QPushButton

from napari_pluto.plugin.app.controller import NO_MPP, Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.overview_map import OverviewMap
from napari_pluto.plugin.canvas.places import magnification, set_magnification
from napari_pluto.plugin.canvas.ruler import Ruler
from napari_pluto.plugin.compat.window import canvas_widget, layer_docks
from napari_pluto.plugin.widgets import set_blocker
from napari_pluto.plugin.widgets.tab import Part

MAGNIFICATIONS = (2, 5, 10, 20, 40)
_MARGIN = 6


class Navigation(Part, QFrame):
    """A bar in the canvas's corner, where it takes no room from the panel."""

    def __init__(self, controller: Controller) -> None:
        self._canvas = canvas_widget(controller.viewer)
        super().__init__(self._canvas)
        self._controller = controller
        self._document: Document | None = None
        self.ruler, self.map = self.own(Ruler(controller.viewer)), self.own(OverviewMap(self._canvas))
        self.fit_button, self.ruler_button, self.map_button = map(QPushButton, ("Fit", "Ruler", "Overview"))
        self.layers_button, self._docks = QPushButton("Layers"), layer_docks(controller.viewer)
        self.buttons = {power: QPushButton(f"{power}×") for power in MAGNIFICATIONS}
        self.power_label = QLabel()
        self._lay_out()

        self.fit_button.clicked.connect(self._fit)
        for power, button in self.buttons.items():
            button.clicked.connect(partial(self._magnify, power))
        self.ruler_button.toggled.connect(self._toggle_ruler)
        self.map_button.toggled.connect(self._refresh)
        self.layers_button.clicked.connect(self._toggle_layers)
        self.listen(controller.changed, self._refresh)
        self.listen(controller.viewer.scene.camera.events, self._follow_view)
        self.listen(controller.viewer.canvas.events.size, self._follow_view)
        self._canvas.installEventFilter(self)
        self._refresh()

    def release(self) -> None:
        self._canvas.removeEventFilter(self)
        self.hide()
        self.deleteLater()

    def eventFilter(self, canvas: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._place()
        return False

    def _lay_out(self) -> None:
        layout = QHBoxLayout(self)
        layout.setContentsMargins(3, 3, 3, 3)
        layout.setSpacing(3)
        layout.setSizeConstraint(QHBoxLayout.SizeConstraint.SetFixedSize)
        tools = self.ruler_button, self.map_button, self.layers_button
        for widget in (self.fit_button, *self.buttons.values(), self.power_label, *tools):
            widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # napari's keys stay with the canvas.
            layout.addWidget(widget)
        for button in (*self.buttons.values(), self.ruler_button, self.map_button):
            button.setCheckable(True)
        self.map_button.setChecked(True)
        self.setStyleSheet("QPushButton { padding: 3px 6px; } QLabel { min-width: 3.2em; }")
        self.power_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.power_label.setToolTip("The present magnification.")
        self.fit_button.setToolTip("Show the whole slide.")
        self.ruler_button.setToolTip("Drag on the slide to measure a length.")
        self.map_button.setToolTip("Show the overview map while only part of the slide is in view.")
        self.layers_button.setToolTip("Show or hide napari's own list of layers, and their controls.")
        self.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)
        self.setCursor(Qt.CursorShape.ArrowCursor)
        self.move(_MARGIN, _MARGIN)
        self.raise_()

    def _place(self) -> None:
        left = self._canvas.width() - self.map.width() - _MARGIN
        bar = self.sizeHint()
        self.map.move(left, _MARGIN if left > bar.width() + _MARGIN else bar.height() + 2 * _MARGIN)

    def _refresh(self) -> None:
        document = self._controller.current
        if document is not self._document:
            self._document = document
            self.ruler_button.setChecked(False)
            self.map.set_document(document)
            self._place()
        self.setVisible(document is not None)
        reason = "" if self._controller.measurable else NO_MPP
        for power, button in self.buttons.items():
            set_blocker(button, reason, f"{10 / power:g} µm a screen pixel")
        self._follow_view()

    def _follow_view(self, event: Any = None) -> None:
        self._show_power()
        self.map.setVisible(self.map_button.isChecked() and self.map.shows_more_than_view())
        self.map.update()

    def _show_power(self) -> None:
        now = magnification(self._document) if self._document and self._document.slide.mpp else 0
        self.power_label.setText("?×" if not now else f"{now:.2f}×" if now < 1 else f"{now:.1f}×")
        for power, button in self.buttons.items():
            button.setChecked(abs(now - power) < 0.005 * power)

    def _fit(self) -> None:
        if self._document:
            self._document.fit_view()

    def _magnify(self, power: int) -> None:
        if self._document:
            set_magnification(self._document, power)
        self._show_power()

    def _toggle_layers(self) -> None:
        are_shown = any(dock.isVisible() for dock in self._docks)
        for dock in self._docks:
            dock.setVisible(not are_shown)

    def _toggle_ruler(self, is_on: bool) -> None:
        self.ruler.measure_on(self._document if is_on else None)
