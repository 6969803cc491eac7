"""The reporter of a running job, which appends a line of JSON to its run folder for each event."""

import hashlib
import json
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

from PIL import Image
from pydantic import BaseModel, Field

from napari_pluto.arrays import Pixels
from napari_pluto.atomic import replacing
from pluto_training.common.reporter import METRICS_FILE, PICTURES_DIR, Reporter

_STAGE_SECONDS = 0.2


class Line(BaseModel):
    event: Literal["start", "stage", "step", "scores", "picture", "note", "alarm"]
    time: float
    """Seconds since 1970."""
    text: str = ""
    """A stage's or a picture's title, a validation set's name, or a message."""
    number: int = 0
    total: int = 0
    values: dict[str, float] = Field(default_factory=dict)
    """Losses or scores."""
    files: dict[str, str] = Field(default_factory=dict)
    """A picture's views, by their names."""


class FolderReporter(Reporter):
    def __init__(self, folder: Path, on_line: Callable[[Line], None] = lambda line: None) -> None:
        super().__init__(folder)
        self._on_line = on_line
        self._warned: set[str] = set()
        self.has_stepped = False
        self._stage, self._stage_at = "", 0.0
        folder.mkdir(parents=True, exist_ok=True)
        # A killed job may have left half a line.
        self._append(Line(event="start", time=time.time()), lead="\n")

    def warn(self, text: str) -> None:
        """A job's check and its run may give the same warning, which is noted once."""
        if text not in self._warned:
            self._warned.add(text)
            self.note(text)

    def stage(self, title: str, done: int = 0, total: int = 0) -> None:
        if title != self._stage or time.monotonic() - self._stage_at > _STAGE_SECONDS:
            self._stage, self._stage_at = title, time.monotonic()
            self._append(Line(event="stage", time=time.time(), text=title, number=done, total=total))
        self.check()

    def step(self, number: int, total: int, losses: Mapping[str, float], title: str = "Training") -> None:
        self.has_stepped, self._stage = True, ""
        self._append(
            Line(event="step", time=time.time(), text=title, number=number, total=total, values=_finite(losses))
        )
        self.check()

    def scores(self, step: int, scores: Mapping[str, float], of: str = "") -> None:
        self._append(Line(event="scores", time=time.time(), text=of, number=step, values=_finite(scores)))

    def picture(self, title: str, views: Mapping[str, Pixels]) -> None:
        files = {}
        for name, pixels in views.items():
            files[name] = f"{hashlib.sha256(ascii((title, name)).encode()).hexdigest()[:16]}.png"
            with replacing(self.folder / PICTURES_DIR / files[name]) as scratch:
                Image.fromarray(pixels).save(scratch, format="png", compress_level=1)
        self._append(Line(event="picture", time=time.time(), text=title, files=files))

    def note(self, text: str) -> None:
        self._append(Line(event="note", time=time.time(), text=text))

    def alarm(self, text: str) -> None:
        self._append(Line(event="alarm", time=time.time(), text=text))

    def _append(self, line: Line, lead: str = "") -> None:
        with (self.folder / METRICS_FILE).open("ab") as file:
            file.write(f"{lead}{json.dumps(line.model_dump(exclude_defaults=True))}\n".encode())
        self._on_line(line)


def _finite(values: Mapping[str, float]) -> dict[str, float]:
    return {name: float(value) for name, value in values.items() if math.isfinite(value)}
