"""The box at the foot of the panel that shows which device the models run on, and chooses it."""

import html

from qtpy.QtWidgets import QComboBox

from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.runner.messages import DeviceReport, Reply

_ARROW_PX = 60
_HINT = "The device that the models run on, from the next job. GPUs are listed once a model has loaded."


class DeviceChooser(Part, QComboBox):
    """Only the model process has torch, so what is known of the devices comes from its replies."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller, self._gpus = controller, dict[str, str]()
        self.setFixedWidth(self.fontMetrics().horizontalAdvance("Device: auto") + _ARROW_PX)
        self.setAccessibleName("Device")
        self.activated.connect(self._choose)
        self.listen(controller.process.replied, self._on_reply)
        self._show(None)

    def _choose(self, index: int) -> None:
        if (name := self.itemData(index)) != self._controller.device:
            self._controller.use_device(name)
            self._show(None)

    def _on_reply(self, reply: Reply) -> None:
        if report := reply.device:
            self._gpus = report.gpus
            self._show(report if report.chosen == self._controller.device else None)

    def _show(self, report: DeviceReport | None) -> None:
        chosen = self._controller.device
        labels = {"auto": "Device: auto", "cpu": "Device: CPU"}
        labels |= {name: label.removeprefix("The ") for name, label in self._gpus.items()}
        labels.setdefault(chosen, f"Device: {chosen}")
        if report and chosen == "auto":
            labels[chosen] = f"Auto: {'GPU' if report.is_gpu else 'CPU'}"
        elif report and chosen != "cpu" and not report.is_gpu:
            labels[chosen] = f"Failed: {labels[chosen]}"
        self.clear()
        for name, label in labels.items():
            self.addItem(label, name)
        self.setCurrentIndex(self.findData(chosen))
        self.view().setMinimumWidth(self.view().sizeHintForColumn(0))
        self.setToolTip(f"<p>{html.escape(report.text if report else _HINT)}</p>")  # As markup, it wraps.
