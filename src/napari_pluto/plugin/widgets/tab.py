"""What all parts of the viewer share: a way to tell the user something, and an orderly end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar

from qtpy.QtCore import QObject, QTimer, Signal
from qtpy.QtWidgets import QWidget

from napari_pluto.errors import PlutoError
from napari_pluto.log import explain
from napari_pluto.plugin.widgets import one_shot

_Owned = TypeVar("_Owned", bound="Part")


class Part:
    """A mixin for a QObject. Its messages show in the tab above it, and it is shut down with its parent."""

    _owner: "Part | None" = None

    def say(self, text: str) -> None:
        """Show one line under the tab. An empty line clears it."""
        _say_above(self, text)

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """If the block raises an error that the user can act on, show its message and go on after the block."""
        try:
            yield
        except (PlutoError, OSError) as error:
            self.say(explain(error))

    def listen_later(self, action: Callable[[], None], *sources: Any) -> QTimer:
        """Call `action` once after a burst of events. napari forbids changing its layers while it emits one."""
        timer = one_shot(self, 0, action)
        for source in sources:
            self.listen(source, lambda *_: timer.start())
        return timer

    def listen(self, source: Any, slot: Callable[..., object]) -> None:
        """Connect to a Qt signal or a napari event that outlives this part. Shutting down disconnects it."""
        source.connect(slot)
        self._connections.append((source, slot))

    def own(self, part: _Owned) -> _Owned:
        """Treat a part as a child although Qt gives it another parent, as it does those on the canvas."""
        part._owner = self
        self._owned.append(part)
        return part

    def release(self) -> None:
        """Override this to save or close something at the end. Work, timers and connections need no code."""

    def shut_down(self) -> None:
        """Shut down this part and all inside it: parents before their children, and later children first."""
        family = list(_family(self))
        parts = [each for each in family if isinstance(each, Part)]
        timers = [each for each in family if isinstance(each, QTimer) and isinstance(each.parent(), Part)]
        for part in parts:
            while part._connections:
                source, slot = part._connections.pop()
                with suppress(RuntimeError, TypeError):  # The source has been deleted.
                    source.disconnect(slot)
        for part in parts:
            part.release()
        for timer in timers:
            timer.stop()

    @cached_property
    def _connections(self) -> list[tuple[Any, Callable[..., object]]]:
        return []

    @cached_property
    def _owned(self) -> list["Part"]:
        return []


class Tab(Part, QWidget):
    """A tab, or the panel that holds the tabs."""

    said = Signal(str)
    """Gives each message of this tab, or of any part inside it."""

    def __init__(self, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.said.connect(self._pass_on)

    def say(self, text: str) -> None:
        self.said.emit(text)

    def _pass_on(self, text: str) -> None:
        _say_above(self, text)


def _say_above(node: QObject, text: str) -> None:
    while (node := getattr(node, "_owner", None) or node.parent()) is not None:
        if isinstance(node, Part):
            return node.say(text)


def _family(node: QObject) -> Iterator[QObject]:
    yield node
    owned = node._owned if isinstance(node, Part) else []
    for child in reversed([*(each for each in node.children() if getattr(each, "_owner", None) is None), *owned]):
        yield from _family(child)
