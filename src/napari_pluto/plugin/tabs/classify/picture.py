"""A slide and its heatmap as one picture, with all that is needed to read it."""

import math
import textwrap
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from napari_pluto.atomic import replacing
from napari_pluto.figures.scales import look_up, scale_colours, scale_labels
from napari_pluto.geometry import Box
from napari_pluto.html_page import RESEARCH_ONLY
from napari_pluto.plugin.tabs.classify.view import MapView, Scale
from napari_pluto.plugin.widgets import WARNING_COLOUR
from napari_pluto.progress import Progress

_SIDES = (1600, 5000)
"""The least and the most pixels along the slide's longer side. Between them, each tile gets one."""
_LETTERS_ACROSS = 100


def save_picture(view: MapView, opacity: float, path: Path, progress: Progress) -> None:
    """Save a PNG with the slide at the top left, and the caption under it."""
    progress.check()
    slide = _slide_with_map(view, opacity)
    progress.check()
    outcome, page = view.outcome, _Caption(max(slide.width, _SIDES[0] * 3 // 4))
    page.write(f"{outcome.slide.path.name}: {outcome.classification.head_name}", is_bold=True)
    for warning in outcome.classification.warnings:
        page.write(f"Warning: {warning}", is_bold=True, background=WARNING_COLOUR)
    page.write(view.coverage())
    page.write_legend(view)
    page.write(view.unknown_note())
    page.write(f"{view.title}. {view.threshold_note()}")
    if view.scale and view.has_values:
        page.write_scale(view.scale)
    page.write(f"{outcome.about_head} {RESEARCH_ONLY}")
    picture = Image.new("RGB", (page.width, slide.height + sum(line.height for line in page.lines)), "white")
    top = 0
    for part in (slide, *page.lines):
        picture.paste(part, (0, top))
        top += part.height
    with replacing(path) as scratch:
        picture.save(scratch, "PNG", compress_level=3)
        progress.check()


def _slide_with_map(view: MapView, opacity: float) -> Image.Image:
    slide, raster = view.outcome.slide, view.outcome.raster
    longest = max(slide.width, slide.height)
    side = np.clip(math.ceil(longest / raster.step), *_SIDES)
    width, height = (max(1, round(length * side / longest)) for length in (slide.width, slide.height))
    picture = Image.fromarray(slide.read_resized(Box(0, 0, slide.width, slide.height), width, height))
    colours = view.colours()
    colours[:, 3] = np.rint(colours[:, 3] * opacity)
    step_x, step_y = slide.width / width / raster.step, slide.height / height / raster.step
    to_squares = (step_x, 0, -raster.left / raster.step, 0, step_y, -raster.top / raster.step)
    squares = Image.fromarray(look_up(colours, raster.index)).transform(
        picture.size, Image.Transform.AFFINE, to_squares
    )
    picture.paste(squares, mask=squares)
    return picture


class _Caption:
    """A caption, built from strips that each hold one line."""

    def __init__(self, width: int) -> None:
        self.width, self._em = width, width // 60
        self.lines: list[Image.Image] = []
        fonts = files("matplotlib") / "mpl-data" / "fonts" / "ttf"
        self._plain, self._bold = (
            ImageFont.truetype(str(fonts / name), self._em) for name in ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf")
        )
        self._line()

    def write(self, text: str, is_bold: bool = False, background: str = "white") -> None:
        font, letters = self._bold if is_bold else self._plain, _LETTERS_ACROSS
        while any(font.getlength(line) > self.width - 2 * self._em for line in textwrap.wrap(text, letters)):
            letters -= 2
        for line in textwrap.wrap(text, letters):
            self._line(background).text((self._em, self._em // 4), line, "black", font)

    def write_legend(self, view: MapView) -> None:
        swatches, em, left = view.swatches(), self._em, math.inf
        for number, (name, result) in enumerate(zip(view.classes, view.class_results(), strict=True)):
            text, indent = f"{' '.join(name.split())}: {result}", 0 if swatches is None else 1.4 * em
            length = indent + self._bold.getlength(text) + 2 * em
            if left + length > self.width:
                draw, left = self._line(), em
            if swatches is not None:
                draw.rectangle((left, em // 3, left + em, em // 3 + em), tuple(swatches[number].tolist()), "black")
            draw.text((left + indent, em // 4), text, "black", self._bold)
            left += length

    def write_scale(self, scale: Scale) -> None:
        em, length = self._em, self.width // 2
        bar = Image.fromarray(scale_colours(scale.colormap)[None]).resize((length, em), Image.Resampling.NEAREST)
        self._line().rectangle((em - 1, em // 2 - 1, em + length, em // 2 + em), outline="black")
        self.lines[-1].paste(bar, (em, em // 2), bar)
        draw = self._line()
        for share, anchor, label in zip((0, 0.5, 1), "lmr", scale_labels(scale.limits, scale.ends), strict=True):
            draw.text((em + share * length, 0), label, "black", self._plain, f"{anchor}a")

    def _line(self, background: str = "white") -> ImageDraw.ImageDraw:
        self.lines.append(Image.new("RGB", (self.width, round(1.7 * self._em)), background))
        return ImageDraw.Draw(self.lines[-1])
