"""The smart outline on the canvas: its boxes and clicks, and their way through the model process."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import shapely
from qtpy.QtCore import QPointF, Qt, QTimer, Signal
from qtpy.QtGui import QColor, QPainter, QPainterPath, QTransform

from napari_pluto.analysis.outline.smart import SmartOutline, window_for
from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box, box_on
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.canvas.overlay import CanvasOverlay, path_of, stroke
from napari_pluto.plugin.canvas.places import Point
from napari_pluto.plugin.widgets import ProgressBar, one_shot
from napari_pluto.storage.corrections.corrections import Corrections

REFINE_HINT = "Then click what it missed, or what it should leave out."
_BUSY = "The model is busy with another job. Your boxes are outlined as soon as that ends or is cancelled."
_MARK_PX, _BAR_DELAY_MS = 5, 500


@dataclass(eq=False)
class Prompt:
    """One box with its clicks."""

    window: Box
    box: Box
    keep: Callable[["Prompt"], object]
    """Stores `outline`, inside `replacing`."""
    inside: list[Point] = field(default_factory=list)
    outside: list[Point] = field(default_factory=list)
    outline: shapely.Geometry = field(default_factory=shapely.Polygon)
    revision: int | None = None
    """The corrections' revision just after its outline was stored."""

    @contextmanager
    def replacing(self, corrections: Corrections) -> Iterator[None]:
        """The block's edit takes the place of this prompt's last one, so an outline stays one step to undo."""
        if is_undone := self.revision == corrections.revision():
            corrections.undo()
        before = corrections.revision()
        try:
            yield
        finally:
            if is_undone and corrections.revision() == before:
                corrections.redo()
            self.revision = None if corrections.revision() == before else corrections.revision()


class _LateBar(ProgressBar):
    """It shows only for slow work, or the panel would jump at every click."""

    def __init__(self) -> None:
        super().__init__()
        self._timer = one_shot(self, _BAR_DELAY_MS, partial(self.setVisible, True))

    def show(self) -> None:
        if not self._timer.isActive():
            self._timer.start()

    def hide(self) -> None:
        for timer in self.findChildren(QTimer):  # The base class hides it before there is one.
            timer.stop()
        super().hide()


class SmartOutliner(CanvasOverlay):
    """A tool with the gesture "box" hands it presses and trails. Boxes wait their turn, so none is lost."""

    hinted = Signal(str)
    """Gives what the user should know now, or "" once there is nothing."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller.viewer)
        self._controller, self.bar = controller, _LateBar()
        self._latest: Prompt | None = None
        self._waiting: list[Prompt] = []
        self._sent: Prompt | None = None
        self._view: Box | None = None
        """The view that was last sent to be encoded."""
        self._timer = one_shot(self, 0, self._send_next)
        self.listen(controller.busy_changed, self._timer.start)

    @property
    def is_settled(self) -> bool:
        return not self._waiting and self._controller.job_shown_in(self.bar) is None

    def set_active(self, is_active: bool) -> None:
        """The model loads and reads the view while the user aims."""
        if is_active != (self.document is not None):
            self._forget()
            self.lay_over(self._controller.current if is_active else None)
            self.prepare()

    def prepare(self, press: Point | None = None) -> None:
        """Have the view encoded, unless this press may be a click that refines the last outline."""
        if self.document and self._controller.job is None and not (press and self._refined_at(press)):
            with suppress(PlutoError):  # The view is off the slide.
                if (view := box_on(self.document.slide, self.document.view())) != self._view:
                    self._view = view
                    self._submit(SmartOutline(window=view), None)

    def prompt(self, trail: Floats, keep: Callable[[Prompt], object]) -> None:
        """A drag is a new box, whose outline goes to `keep`. A click refines the last one."""
        assert self.document is not None
        if len(trail) > 1:
            slide = self.document.slide
            box = box_on(slide, shapely.MultiPoint(trail[[0, -1]]).bounds)
            earlier = self._latest.window if self._latest else None
            window = window_for(box, box_on(slide, self.document.view()), earlier)
            prompt = self._latest = Prompt(window, box, keep)
        elif refined := self._refined_at(click := (float(trail[0, 0]), float(trail[0, 1]))):
            prompt = refined
            (prompt.outside if shapely.intersects_xy(prompt.outline, *click) else prompt.inside).append(click)
        else:
            raise PlutoError("Drag a box around it first. Clicks in or near the last box refine its outline.")
        if prompt not in self._waiting:
            self._waiting.append(prompt)
        self._timer.start()
        self.update()

    def paint(self, painter: QPainter, to_canvas: QTransform) -> None:
        for prompt in filter(None, dict.fromkeys([*self._waiting, self._sent, self._refinable()])):
            stroke(painter, to_canvas.map(path_of(shapely.box(*prompt.box))), QColor("white"), 1, Qt.PenStyle.DashLine)
            signs = QPainterPath()
            for point in (*prompt.inside, *prompt.outside):
                for arm in (QPointF(_MARK_PX, 0), QPointF(0, _MARK_PX))[: 2 if point in prompt.inside else 1]:
                    signs.moveTo(to_canvas.map(QPointF(*point)) - arm)
                    signs.lineTo(to_canvas.map(QPointF(*point)) + arm)
            stroke(painter, signs, QColor("white"))

    def _refinable(self) -> Prompt | None:
        """The last prompt, unless another edit or an undo has come since."""
        latest, snapshot = self._latest, self.document and self.document.nuclei.snapshot
        return latest if latest and snapshot and latest.revision in (None, snapshot.revision) else None

    def _refined_at(self, point: Point) -> Prompt | None:
        if (prompt := self._refinable()) is None:
            return None
        near = shapely.box(*prompt.box).buffer(max(prompt.box.width, prompt.box.height) / 2)
        return prompt if shapely.intersects_xy([near, shapely.box(*prompt.window)], *point).all() else None

    def _send_next(self) -> None:
        if not self._waiting or self._controller.job_shown_in(self.bar):
            return
        if self._controller.job:
            return self.hinted.emit(_BUSY)
        prompt = self._waiting.pop(0)
        clicks = {"inside": tuple(prompt.inside), "outside": tuple(prompt.outside)}
        self._submit(SmartOutline(window=prompt.window, box=prompt.box, **clicks), prompt)
        self.hinted.emit("")

    def _submit(self, analysis: SmartOutline, prompt: Prompt | None) -> None:
        assert self.document is not None
        job, self._sent = self._controller.submit(analysis, self.document, self.bar), prompt
        self.say("")
        job.finished.connect(partial(self._take, prompt))
        job.failed.connect(self._give_up)
        job.cancelled.connect(lambda: self._give_up("The smart outline was cancelled."))

    def _take(self, prompt: Prompt | None, answer: Mapping[str, str]) -> None:
        self._sent = None
        self.update()
        if prompt is None:
            return
        if (outline := shapely.from_wkb(answer["wkb"])).is_empty:
            return self.hinted.emit("Nothing was found in that box. Click on the object, or drag a closer box.")
        prompt.outline = outline
        prompt.keep(prompt)

    def _give_up(self, reason: str) -> None:
        self._forget()
        self.say(reason)
        self.hinted.emit(reason)

    def _forget(self) -> None:
        self._latest, self._waiting, self._sent, self._view = None, [], None, None
        if job := self._controller.job_shown_in(self.bar):
            job.drop()
        self.update()
