"""XML as a stream of opening tags. ASAP and ImageScope keep everything in attributes."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.parsers import expat

from napari_pluto.storage.annotations.unpacking import CHUNK_BYTES, MAX_DEPTH

_MAX_TAG_BYTES = 10_000_000


class Tag(NamedTuple):
    name: str
    """In lower case, as are the names of the attributes."""
    attributes: dict[str, str]
    line: int

    def text(self, attribute: str) -> str:
        return self.attributes.get(attribute, "").strip()

    def number(self, attribute: str) -> float:
        """These programs write a decimal comma where Windows is set to one, and never group digits."""
        try:
            return float(self.attributes.get(attribute, "").replace(",", "."))
        except ValueError:
            value = self.text(attribute)[:40]
            raise self.fault(f"{attribute.title()} is {value!r}, and should be a plain number") from None

    def fault(self, what: str) -> ValueError:
        return ValueError(f"line {self.line:,}: {what}")


def xml_tags(file: io.BufferedReader, only: str = "") -> Iterator[Tag]:
    """All, or `only` those of one name."""
    parser, depth, pending_bytes = expat.ParserCreate(), 0, 0
    tags: list[Tag] = []

    def start(name: str, attributes: dict[str, str]) -> None:
        nonlocal depth, pending_bytes
        depth, pending_bytes, name = depth + 1, 0, name.rpartition(":")[2].lower()
        if depth > MAX_DEPTH:
            raise RecursionError
        if not only or name == only:
            tags.append(Tag(name, {key.lower(): value for key, value in attributes.items()}, parser.CurrentLineNumber))

    def end(name: str) -> None:
        nonlocal depth
        depth -= 1

    def refuse(*_: Any) -> None:
        raise ValueError("it declares XML entities or defaults, which annotation files never need")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.EntityDeclHandler = parser.AttlistDeclHandler = refuse
    chunk = file.read(CHUNK_BYTES).lstrip()
    while chunk:
        pending_bytes += len(chunk)
        _parse(parser, chunk)
        if pending_bytes > _MAX_TAG_BYTES:
            raise ValueError(f"it has over {_MAX_TAG_BYTES // 10**6} MB without a tag")
        yield from tags
        tags.clear()
        chunk = file.read(CHUNK_BYTES)
    parser.Parse(b"", True)
    yield from tags


def _parse(parser: expat.XMLParserType, chunk: bytes) -> None:
    try:
        parser.Parse(chunk)
    except expat.ExpatError as error:
        if expat.ErrorString(error.code) != expat.errors.XML_ERROR_INVALID_TOKEN:
            raise
        raise ValueError(f"line {error.lineno:,} is not UTF-8, or has a stray character such as & or <") from error


def sections(tags: Iterator[Tag], *names: str) -> Iterator[tuple[Tag, list[Tag]]]:
    """Each tag of these names, with the tags between it and the next."""
    head, body = None, list[Tag]()
    for tag in tags:
        if tag.name in names:
            if head:
                yield head, body
            head, body = tag, []
        elif head:
            body.append(tag)
    if head:
        yield head, body
