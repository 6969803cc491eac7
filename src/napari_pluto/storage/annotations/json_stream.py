"""GeoJSON's objects, one at a time. Parsed whole, a million detections would take many gigabytes.

Only the outermost list or collection is walked here. The standard parser does the rest, and unlike ijson it takes
the bare NaN that measurements often are.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from napari_pluto.storage.annotations.unpacking import CHUNK_BYTES

MAX_OBJECT_BYTES = 256_000_000
_CONTENT = re.compile(r"[^ \t\r\n]")
_LONGEST_WORD = 32
"""A number or a word that ends this near the end of the buffer may have been cut."""
_decode = json.JSONDecoder(strict=False).raw_decode


def json_objects(file: TextIO) -> Iterator[Any]:
    """The items of a list or of a collection's `features`, or else the value itself. Values may follow each other."""
    text = _Text(file)
    if not text.peek():
        raise ValueError("it is empty")
    while mark := text.peek():
        if mark == "[":
            yield from (text.value() for _ in text.items("]"))
        elif mark == "{":
            members: dict[str, Any] = {}
            for _ in text.items("}"):
                key = str(text.value())
                text.take(":")
                if key.lower() == "features" and text.peek() == "[":
                    yield from (text.value() for _ in text.items("]"))
                    members[key] = []
                else:
                    members[key] = text.value()
            yield members
        else:
            raise text.fault("this is neither JSON nor XML")


class _Text:
    def __init__(self, file: TextIO) -> None:
        self._file, self._buffer, self._at, self._lines_before = file, "", 0, 0

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while not (found := _CONTENT.search(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def take(self, marks: str) -> str:
        mark = self.peek()
        if not mark or mark not in marks:
            raise self.fault(f"expecting {' or '.join(map(repr, marks))}" if mark else "the file is cut off")
        self._at += 1
        return mark

    def items(self, closing: str) -> Iterator[None]:
        """Stops before each item of the list or object that opens here, for the caller to read it."""
        self._at += 1
        while self.peek() != closing:
            yield
            if self.take("," + closing) == closing:
                return
        self._at += 1

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.pos > len(self._buffer) - _LONGEST_WORD or error.msg.startswith("Unterminated")
                if may_be_cut and self._read_more():
                    continue
                self._at = error.pos
                raise self.fault(error.msg + (", or the file is cut off" if may_be_cut else "")) from error
            if end < len(self._buffer) - _LONGEST_WORD or not self._read_more():
                self._at = end
                return value

    def fault(self, what: str) -> ValueError:
        line = 1 + self._lines_before + self._buffer.count("\n", 0, self._at)
        return ValueError(f"line {line:,}: {what}")

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._at
        if held > MAX_OBJECT_BYTES:
            raise self.fault(f"one object takes more than {MAX_OBJECT_BYTES // 10**6} MB")
        # Doubling keeps the time for one huge object linear.
        if more := self._file.read(max(CHUNK_BYTES, held)):
            self._lines_before += self._buffer.count("\n", 0, self._at)
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)
