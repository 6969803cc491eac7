"""What stands under a figure: classes' colours, colour scales and notes."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from napari_pluto.arrays import Pixels
from napari_pluto.colours import Colour

_RIM = (90, 90, 90)
_WARNING = (255, 210, 77)
_MOST_SWATCHES, _LONGEST_TEXT = 40, 600


class Swatches(NamedTuple):
    title: str
    """Swatches with no title go on the same line as those before them."""
    colours: Mapping[str, Colour]


class ColourScale(NamedTuple):
    title: str
    colours: Pixels
    """(N, 3), or (N, 4) with opacities."""
    labels: Sequence[str]
    """They are spaced evenly, from the low end to the high one."""


class Note(NamedTuple):
    text: str
    is_warning: bool = False


Legend = Sequence[Swatches | ColourScale | Note]


def font(size: float, is_bold: bool = False) -> ImageFont.FreeTypeFont:
    """The one that comes with matplotlib, so a figure is the same on any machine."""
    name = "DejaVuSans-Bold.ttf" if is_bold else "DejaVuSans.ttf"
    return ImageFont.truetype(str(files("matplotlib") / "mpl-data" / "fonts" / "ttf" / name), size)


def plain(text: str) -> str:
    """As one line."""
    return "".join(filter(str.isprintable, " ".join(text.split())))[:_LONGEST_TEXT]


def legend_lines(legend: Legend, width: int, em: int) -> list[Image.Image]:
    """Strips of this width, to be stacked. `em` is the size of the letters."""
    lines = _Lines(width, em)
    for part in legend:
        if isinstance(part, Note):
            lines.add_note(part)
        elif isinstance(part, ColourScale):
            lines.add_scale(part)
        elif part.colours:
            lines.add_swatches(part)
    margin = Image.new("RGB", (width, em // 3), "white")
    return [margin, *lines.strips, margin] if lines.strips else []


class _Lines:
    def __init__(self, width: int, em: int) -> None:
        self.strips: list[Image.Image] = []
        self._width, self._em = width, em
        self._left, self._right = em // 2, width - em // 2
        self._free_from: float = width
        """Where more swatches may follow on the last strip."""
        self._plain, self._bold, self._small = font(em), font(em, is_bold=True), font(0.8 * em)

    def add_note(self, note: Note) -> None:
        for line in self._wrapped(note.text, self._small):
            draw = self._strip(1.2, _WARNING if note.is_warning else (255, 255, 255))
            draw.text((self._left, 0.6 * self._em), line, "black", self._small, "lm")

    def add_swatches(self, swatches: Swatches) -> None:
        em, middle = self._em, 0.75 * self._em
        left = self._add_title(swatches.title) if swatches.title else self._free_from
        for name, colour in list(swatches.colours.items())[:_MOST_SWATCHES]:
            for number, line in enumerate(self._wrapped(name, self._plain, indent=1.3 * em)):
                length = 1.3 * em + self._plain.getlength(line)
                if number or left + length > self._right:
                    self._strip()
                    left = self._left
                draw = ImageDraw.Draw(self.strips[-1])
                if not number:
                    square = left, middle - 0.45 * em, left + 0.9 * em, middle + 0.45 * em
                    draw.rectangle(square, tuple(colour), _RIM, max(1, em // 24))
                draw.text((left + 1.3 * em, middle), line, "black", self._plain, "lm")
                left += length + em
        self._free_from = left
        if (more := len(swatches.colours) - _MOST_SWATCHES) > 0:
            self.add_note(Note(f"And {more:,} more."))

    def add_scale(self, scale: ColourScale) -> None:
        em = self._em
        self._add_title(scale.title)
        length = min(self._right - self._left, 20 * em)
        bar = Image.fromarray(scale.colours[None]).convert("RGBA").resize((length, em), Image.Resampling.NEAREST)
        draw = self._strip(1.1)
        self.strips[-1].paste(bar, (self._left, 0), bar)
        draw.rectangle((self._left, 0, self._left + length, em), None, _RIM, max(1, em // 24))
        draw = self._strip(1.3)
        for share, label in zip(np.linspace(0, 1, len(scale.labels)), scale.labels, strict=True):
            left = self._left + share * (length - self._small.getlength(label))
            draw.text((left, 0.5 * em), label, "black", self._small, "lm")

    def _add_title(self, title: str) -> float:
        """Gives where more may follow on its last line."""
        line = ""
        for line in self._wrapped(title, self._bold):
            self._strip().text((self._left, 0.75 * self._em), line, "black", self._bold, "lm")
        return self._left + self._bold.getlength(line) + self._em if line else self._width

    def _wrapped(self, text: str, face: ImageFont.FreeTypeFont, indent: float = 0) -> Iterator[str]:
        """Lines break at a space, or anywhere in a word that is longer than a line."""
        room, line = self._right - self._left - indent, ""
        for letter in plain(text):
            if letter != " " and face.getlength(line + letter) > room:
                full, _, line = line.rpartition(" ") if " " in line else (line, "", "")
                yield full
            line += letter
        if line:
            yield line

    def _strip(self, ems: float = 1.5, background: Colour = (255, 255, 255)) -> ImageDraw.ImageDraw:
        self._free_from = self._width
        self.strips.append(Image.new("RGB", (self._width, round(ems * self._em)), background))
        return ImageDraw.Draw(self.strips[-1])
