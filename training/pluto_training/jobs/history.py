"""What a job has reported so far: its curves, its progress and its pictures. Only new lines are read."""

from bisect import bisect_left
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from pluto_training.common.reporter import METRICS_FILE, PICTURES_DIR
from pluto_training.jobs.folder_reporter import Line

_PACE_LINES = 500


@dataclass
class Curve:
    steps: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)

    def forget_from(self, step: int) -> None:
        kept = bisect_left(self.steps, step)
        del self.steps[kept:], self.values[kept:]

    def add(self, step: int, value: float) -> None:
        place = bisect_left(self.steps, step)
        end = place + (self.steps[place : place + 1] == [step])
        self.steps[place:end], self.values[place:end] = [step], [value]


class History:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.losses: dict[str, Curve] = defaultdict(Curve)
        self.scores: dict[str, Curve] = defaultdict(Curve)
        self.step, self.steps = 0, 0
        self.latest: Line | None = None
        """The last stage or step since the job was started or resumed."""
        self.pictures: dict[str, dict[str, Path]] = {}
        self.pictures_time = 0.0
        self.notes: list[str] = []
        self.alarm = ""
        self.is_caught_up = False
        self._pace: deque[Line] = deque(maxlen=_PACE_LINES)
        self._offset = 0

    def read(self, most_lines: int | None = None) -> bool:
        """Take in new lines, and say whether there were any."""
        taken = 0
        with suppress(OSError), (self.folder / METRICS_FILE).open("rb") as file:
            file.seek(self._offset)
            while taken != most_lines and (text := file.readline()).endswith(b"\n"):
                self._offset, taken = self._offset + len(text), taken + 1
                with suppress(ValidationError):  # Half a line from a killed job, or a later version's new event.
                    self._take(Line.model_validate_json(text))
        self.is_caught_up = taken != most_lines
        return taken > 0

    @property
    def seconds_left(self) -> float | None:
        """An estimate for the training steps, or else the current stage, from their recent pace."""
        if not self._pace or self._pace[-1] is not self.latest:
            return None
        first, last = self._pace[0], self._pace[-1]
        if last.number <= first.number or last.number >= last.total:
            return None
        return (last.time - first.time) / (last.number - first.number) * (last.total - last.number)

    def _take(self, line: Line) -> None:
        match line.event:
            case "start":
                self.latest, self.alarm = None, ""
                self._pace.clear()
            case "stage" | "step":
                self._advance(line)
            case "scores":
                for name, value in line.values.items():
                    self.scores[f"{name}, {line.text}" if line.text else name].add(line.number, value)
            case "picture":
                folder = self.folder / PICTURES_DIR
                self.pictures[line.text] = {view: folder / Path(name).name for view, name in line.files.items()}
                self.pictures_time = line.time
            case "note" if line.text not in self.notes:
                self.notes.append(line.text)
            case "alarm":
                self.alarm = line.text

    def _advance(self, line: Line) -> None:
        self.latest = line
        if line.event == "step":
            if line.number <= self.step:  # The job was resumed from an earlier checkpoint.
                for curve in (*self.losses.values(), *self.scores.values()):
                    curve.forget_from(line.number)
            self.step, self.steps = line.number, line.total
            for name, value in line.values.items():
                self.losses[name].add(line.number, value)
        elif self._pace and self._pace[-1].event == "step" and self.step < self.steps:
            return  # The time of a validation between two steps counts towards the steps' pace.
        if self._pace and _series(self._pace[-1]) != _series(line):
            self._pace.clear()
        self._pace.append(line)


def _series(line: Line) -> str | None:
    return line.text if line.event == "stage" else None
