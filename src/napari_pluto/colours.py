"""One colour for each class, wherever it is drawn or exported.

The usual classes stand out on eosin, and stay apart for colour-blind readers. Reds and pinks are kept for the grades.
"""

import colorsys
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, count, islice

from napari_pluto.class_names import is_tumour, words_of

Colour = tuple[int, int, int]

GREEN = (0, 255, 80)
"""A nucleus with no class. Neither H&E nor DAB comes near this colour."""
GREY_COLOUR = (150, 150, 150)
"""Whatever has no answer."""
GRADE_COLOURS = ((30, 70, 255), (255, 175, 205), (255, 70, 110), (175, 0, 0))
"""Negative, 1+, 2+ and 3+. The positive ones darken in turn, so their order needs no colour vision."""

_AMBER, _JADE, _CYAN, _VIOLET = (255, 170, 0), (0, 145, 90), (0, 200, 255), (105, 30, 200)
_CREAM, _BLACK, _WHITE = (255, 255, 150), (0, 0, 0), (255, 255, 255)
_USUAL = {
    r"epitheli(al|um)|adenocarcinoma": _AMBER,
    r"stromal?|connective|spindle|fibroblasts?": _JADE,
    r"lymphocyte(s| rich)?|immune|inflammatory|tils?": _CYAN,
    r"normal|benign|mucosa": _VIOLET,
    r"fat|adipose": _CREAM,
    r"debris|necrosis|dead": _BLACK,
    r"background|glass": _WHITE,
    r"unknown": GREY_COLOUR,
    r"nucleus": GREEN,
    r"gland": (0, 255, 220),
}
_OTHERS = ((240, 228, 66), (0, 114, 178), (150, 85, 0), (140, 220, 170), (70, 0, 90))
"""For classes with other names, which are offered these before any usual class's colour."""
_GOLDEN_TURN = 0.381966


def class_colour(name: str) -> Colour:
    """A name has the same colour on every slide and in every file."""
    return usual_colour(name) or _OTHERS[zlib.crc32(name.encode(errors="replace")) % len(_OTHERS)]


def free_colour(name: str, used: Collection[Colour]) -> Colour:
    """The class's own colour, or if that is used, one that is not."""
    return next(colour for colour in chain([class_colour(name)], _sequence()) if colour not in used)


def class_colours(names: Iterable[str], chosen: Mapping[str, Colour] | None = None) -> dict[str, Colour]:
    """Colours for classes that are drawn together, so no two share one unless they were `chosen` so."""
    names = list(names)
    colours = {name: colour for name, colour in (chosen or {}).items() if name in names}
    for name in sorted(names, key=lambda name: usual_colour(name) is None):
        if name not in colours:
            colours[name] = free_colour(name, colours.values())
    return {name: colours[name] for name in names}


def distinct_colours(number: int) -> list[Colour]:
    """For classes that have no names yet, such as clusters. Each keeps its colour when more are added."""
    return list(islice(_sequence(), number))


def to_hex(colour: Colour) -> str:
    return f"#{bytes(colour).hex()}"


def from_hex(text: str) -> Colour:
    red, green, blue = bytes.fromhex(text.strip().removeprefix("#"))
    return red, green, blue


def usual_colour(name: str) -> Colour | None:
    """The colour of a class whose name has a known meaning."""
    if is_tumour(name):
        return _AMBER
    words = words_of(name)
    return next((colour for stem, colour in _USUAL.items() if re.fullmatch(f"({stem})( cells?)?", words)), None)


def _sequence() -> Iterator[Colour]:
    yield from (*_OTHERS, _CYAN, _JADE, _VIOLET, _AMBER, _BLACK)
    for extra in count():
        red, green, blue = colorsys.hsv_to_rgb((0.22 + extra * _GOLDEN_TURN) % 1, 0.85, 1 - 0.25 * (extra % 3))
        yield round(255 * red), round(255 * green), round(255 * blue)
