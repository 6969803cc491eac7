"""A job's text log. Progress is written at most every few seconds."""

import time
from collections.abc import Callable
from pathlib import Path

from pluto_training.jobs.folder_reporter import Line

_QUIET_SECONDS = 10


class Log:
    def __init__(self, path: Path, echo: Callable[[str], None]) -> None:
        self._path, self._echo = path, echo
        self._title, self._said_at = "", 0.0

    def write(self, text: str) -> None:
        with self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {text}\n")

    def narrate(self, line: Line) -> None:
        if text := self._in_words(line):
            self.write(text)
            self._echo(text)

    def _in_words(self, line: Line) -> str:
        values = ", ".join(f"{name} {value:.3f}" for name, value in line.values.items())
        match line.event:
            case "stage" | "step" if line.text != self._title or line.time - self._said_at > _QUIET_SECONDS:
                self._title, self._said_at = line.text, line.time
                progress = f", {line.number:,} of {line.total:,}" if line.total else ""
                return f"{line.text}{progress}{values and ': '}{values}"
            case "scores":
                return f"{line.text or 'Validation'} at step {line.number:,}: {values}"
            case "note":
                return line.text
            case "alarm":
                return line.text and f"Alarm: {line.text}"
        return ""
