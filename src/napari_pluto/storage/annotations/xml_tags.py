"""An XML file's elements, which lxml streams. Names are matched in any letter case and any namespace."""

import io
from collections.abc import Iterator
from contextlib import suppress

from lxml import etree

_SAFE = {"resolve_entities": False, "no_network": True, "remove_comments": True, "remove_pis": True}


class Tag:
    def __init__(self, element: etree._Element) -> None:
        self._element = element
        self._attributes = {key.lower(): value for key, value in element.items()}

    @property
    def name(self) -> str:
        return self._element.tag.rpartition("}")[2].lower()

    def inside(self, *names: str) -> list["Tag"]:
        """The elements of these names at any depth within this one."""
        return list(map(Tag, self._element.iterdescendants(*_spellings(names))))

    def text(self, field: str) -> str:
        """The value of an attribute, or else the text of a child element, as NDP.view stores its values."""
        if field in self._attributes:
            return self._attributes[field].strip()
        return next((child.text or "" for child in self._element.iterchildren(f"{{*}}{field}")), "").strip()

    def number(self, field: str) -> float:
        """These programs write a decimal comma where Windows is set to one, and never group digits."""
        value = self.text(field)
        try:
            return float(value.replace(",", "."))
        except ValueError:
            raise self.fault(f"{field.title()} is {value[:40]!r}, and should be a plain number") from None

    def fault(self, what: str) -> ValueError:
        return ValueError(f"line {self._element.sourceline:,}: {what}")


def root_tag(file: io.BufferedReader) -> Tag:
    """The outermost element, with as much of its content as the file's buffer holds. The file is not advanced."""
    parser = etree.XMLPullParser(["start"], **_SAFE)
    with suppress(etree.XMLSyntaxError):  # Reading the whole file will report it.
        parser.feed(file.peek(1).lstrip())
    for _, element in parser.read_events():
        declared = element.getroottree().docinfo.internalDTD
        if declared is not None and declared.entities():
            raise ValueError("it declares XML entities, which annotation files never need")
        return Tag(element)
    raise ValueError("it starts like XML, but has no sound opening tag")


def xml_tags(file: io.BufferedReader, *names: str) -> Iterator[Tag]:
    """Each element of these names, once it is complete. It is emptied when the next is asked for."""
    start = file.peek(1)
    file.read(len(start) - len(start.lstrip()))
    try:
        for _, element in etree.iterparse(file, tag=_spellings(names), **_SAFE):
            yield Tag(element)
            element.clear(keep_tail=True)
            if (previous := element.getprevious()) is not None and previous.tag == element.tag:
                element.getparent().remove(previous)
    except etree.XMLSyntaxError as error:
        raise ValueError(_described(error)) from error


def _spellings(names: tuple[str, ...]) -> list[str]:
    return [f"{{*}}{spelling}" for name in names for spelling in {name, name.title(), name.upper()}]


def _described(error: etree.XMLSyntaxError) -> str:
    codes = etree.ErrorTypes
    if error.code in (codes.ERR_INVALID_ENCODING, codes.ERR_INVALID_CHAR):
        return f"line {error.lineno:,} is not UTF-8, or has a character that XML forbids"
    return f"the file is cut off at line {error.lineno:,}" if error.code == codes.ERR_TAG_NOT_FINISHED else error.msg
