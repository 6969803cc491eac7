"""GeoJSON's objects, one at a time. Parsed whole, a million detections would take many gigabytes.

Only the outermost list or collection is walked here. The standard parser does the rest, and unlike ijson it takes
the bare NaN that measurements often are.
"""

import json
import re
import tempfile
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np

from napari_pluto.storage.annotations.unpacking import CHUNK_BYTES

MAX_OBJECT_BYTES = 256_000_000
_LARGE_BYTES = 4_000_000
"""Beyond this, a value is measured before it is parsed, since parsing takes fifteen times its size."""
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
        is_large = held > min(_LARGE_BYTES, MAX_OBJECT_BYTES)
        # Doubling keeps the time for one long value linear.
        if more := self._rest_of_value() if is_large else self._file.read(max(CHUNK_BYTES, held)):
            self._lines_before += self._buffer.count("\n", 0, self._at)
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _rest_of_value(self) -> str:
        """Read past the end of the value that has begun. The text waits on disk, so a refusal takes no memory."""
        start = _encoded(self._buffer[self._at :])
        nesting, size = _Nesting(b"[]" if start.startswith(b"[") else b"{}"), len(start)
        is_closed = nesting.closes_in(start)
        with tempfile.TemporaryFile() as held:
            while not is_closed and (chunk := _encoded(self._file.read(CHUNK_BYTES))):
                if (size := size + held.write(chunk)) > MAX_OBJECT_BYTES:
                    raise self.fault(f"one object takes more than {MAX_OBJECT_BYTES // 10**6} MB; split or simplify it")
                is_closed = nesting.closes_in(chunk)
            held.seek(0)
            return held.read().decode(errors="surrogatepass") + self._file.read(CHUNK_BYTES)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


class _Nesting:
    """Follows one kind of bracket through JSON that comes in chunks, to find where a value ends."""

    def __init__(self, brackets: bytes) -> None:
        self._opening, self._closing = brackets
        self._depth, self._is_in_string, self._escape = 0, False, b""

    def closes_in(self, chunk: bytes) -> bool:
        chunk = self._escape + chunk
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if chunk.endswith(b"\\") else b""
        quote, text = ord('"'), np.frombuffer(chunk, np.uint8)
        if not self._is_in_string and b'"' not in chunk:  # Bare coordinates, which are most of any large value.
            self._depth += int(np.count_nonzero(text == self._opening) - np.count_nonzero(text == self._closing))
            return self._depth <= 0
        marks = text[(text == quote) | (text == self._opening) | (text == self._closing)]
        if not len(marks):
            return False
        in_string = np.logical_xor.accumulate(marks == quote) ^ self._is_in_string
        steps = (marks == self._opening).astype(np.int32) - (marks == self._closing)
        depths = self._depth + np.cumsum(steps * ~in_string)
        self._depth, self._is_in_string = int(depths[-1]), bool(in_string[-1])
        return bool(((depths <= 0) & ~in_string).any())
