"""Making a figure, and saving it. Memory goes by the figure's size, and not by the slide's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin
from tifffile import TiffFile

from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError
from napari_pluto.figures.canvas import Canvas, Drawing
from napari_pluto.figures.legend import Legend, font, legend_lines, plain
from napari_pluto.geometry import Box
from napari_pluto.progress import SILENT, Progress
from napari_pluto.slide.overview import build_overview, with_cached_overview
from napari_pluto.slide.pyramid import srgb_transform
from napari_pluto.slide.slide import LARGE_PIXELS, Slide
from napari_pluto.wording import option

LEAST_WIDTH, MOST_SIDE, MOST_PIXELS = 200, 20_000, 64_000_000
USUAL_SIDE, DPI, DPI_RANGE = 2000, 300, (10, 4800)
SUFFIXES = (".png", ".tif", ".tiff", ".jpg", ".jpeg")
_SOFTWARE = "napari-pluto figure"
_LONGEST_LABEL, _MARGIN = 30, 0.05


@dataclass(frozen=True)
class FigureSpec:
    slide: Slide
    box: Box
    """In level-0 pixels, within the slide."""
    width: int
    drawings: Sequence[Drawing] = ()
    """From the lowest to the topmost."""
    caption: Legend = ()
    """It follows the drawings' legends."""
    has_scale_bar: bool = True
    has_legend: bool = True
    in_srgb: bool = False
    """Whether the scanner's colour profile is applied."""

    @property
    def height(self) -> int:
        """Without the legend."""
        return max(1, round(self.width * self.box.height / self.box.width))


def with_margin(box: Box) -> Box:
    return box.widened(max(1, _MARGIN * max(box.width, box.height)))


def width_for(box: Box, longer_side: int | None = None) -> int:
    return max(LEAST_WIDTH, round((longer_side or USUAL_SIDE) * min(1, box.width / box.height)))


def widest(box: Box) -> int:
    shape = box.width / box.height
    return int(min(MOST_SIDE, MOST_SIDE * shape, math.sqrt(MOST_PIXELS * shape)))


def render(spec: FigureSpec, progress: Progress = SILENT) -> Image.Image:
    """The pixels come from the pyramid alone, so the label's picture and the file's metadata cannot get in."""
    if (most := widest(spec.box)) < LEAST_WIDTH:
        raise PlutoError("That area is too narrow for a figure. Give a wider one.")
    if not LEAST_WIDTH <= spec.width <= most:
        raise PlutoError(
            f"A figure of this area can be {LEAST_WIDTH} to {most:,} px wide, and not {spec.width:,}. "
            f"Give {option('width')} within that."
        )
    canvas = Canvas(spec.box, spec.width, spec.height, spec.slide.mpp, progress)
    _draw_slide(canvas, spec)
    legend = [part for drawing in spec.drawings for part in drawing.draw(canvas)]
    lines = legend_lines([*legend, *spec.caption], spec.width, canvas.em) if spec.has_legend else []
    picture = Image.new("RGB", (spec.width, spec.height + sum(line.height for line in lines)))
    picture.paste(Image.frombuffer("RGBX", (spec.width, spec.height), canvas.pixels, "raw", "RGBX", 0, 1))
    _draw_labels(ImageDraw.Draw(picture), canvas)
    if spec.has_scale_bar and canvas.um_per_pixel:
        _draw_scale_bar(ImageDraw.Draw(picture), canvas, canvas.um_per_pixel)
    elif spec.has_scale_bar:
        progress.warn(f"The figure has no scale bar, since the slide's resolution is unknown. Give {option('mpp')}.")
    top = spec.height
    for line in lines:
        picture.paste(line, (0, top))
        top += line.height
    return picture


def save_figure(spec: FigureSpec, path: Path, progress: Progress = SILENT, dpi: int = DPI) -> Image.Image:
    """The file records the printed resolution, and the microns per pixel in its description."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise PlutoError(f"Cannot save a figure as {path.name}. End its name with .png, .tif or .jpg.")
    if not DPI_RANGE[0] <= dpi <= DPI_RANGE[1]:
        raise PlutoError(f"Give {option('dpi')} from {DPI_RANGE[0]} to {DPI_RANGE[1]:,}, such as {DPI}.")
    if path.exists():
        _require_replaceable(path, spec.slide)
    picture = render(spec, progress)
    scale = f"{spec.slide.mpp * spec.box.width / spec.width:.6g} um per pixel" if spec.slide.mpp else ""
    progress.stage("Saving the figure")
    with replacing(path) as scratch:
        if suffix == ".png":
            texts = PngImagePlugin.PngInfo()
            texts.add_text("Description", scale)
            picture.save(scratch, "PNG", dpi=(dpi, dpi), pnginfo=texts, compress_level=3)
        elif suffix.startswith(".tif"):
            picture.save(scratch, "TIFF", dpi=(dpi, dpi), description=scale, software=_SOFTWARE, compression="tiff_lzw")
        else:
            picture.save(scratch, "JPEG", dpi=(dpi, dpi), comment=scale, quality=95, subsampling=0)
        progress.check()
    return picture


def _require_replaceable(path: Path, slide: Slide) -> None:
    if any(path.samefile(each) for each in slide.files()):
        raise PlutoError(f"{path.name} is the slide itself. Give another name.")
    if path.suffix.lower().startswith(".tif") and _software_of(path) != _SOFTWARE:
        raise PlutoError(f"{path.name} is there already, and may be a slide. Give another name.")


def _software_of(tiff: Path) -> str:
    try:
        with TiffFile(tiff) as file:
            return str(file.pages.first.software)
    except ValueError:
        return ""


def _draw_slide(canvas: Canvas, spec: FigureSpec) -> None:
    slide, box = with_cached_overview(spec.slide), spec.box
    if box.width * box.height * (slide.levels[-1].width / slide.width) ** 2 > LARGE_PIXELS:
        slide = build_overview(slide, canvas.progress)
    transform = srgb_transform(slide) if spec.in_srgb and slide.icc_profile else np.asarray
    for part, block in canvas.blocks("Reading the slide"):
        block[:] = transform(slide.read_resized(part, block.shape[1], block.shape[0]))


def _draw_labels(draw: ImageDraw.ImageDraw, canvas: Canvas) -> None:
    """A label that would cover another is left out."""
    face, pad, taken = font(0.8 * canvas.em, is_bold=True), canvas.em / 5, list[Box]()
    for x, y, label, colour in canvas.labels:
        if len(text := plain(label)) > _LONGEST_LABEL:
            text = f"{text[: _LONGEST_LABEL - 1]}…"
        width, height = face.getlength(text) + 2 * pad, 1.1 * canvas.em
        left, top = max(0, min(x, canvas.width - width)), max(0, min(y, canvas.height - height))
        if not any(map((plate := Box(left, top, left + width, top + height)).overlaps, taken)):
            taken.append(plate)
            draw.rectangle(plate, tuple(colour))
            is_light = np.dot(colour, (0.3, 0.59, 0.11)) > 130
            draw.text(plate.centre, text, "black" if is_light else "white", face, "mm")


def _draw_scale_bar(draw: ImageDraw.ImageDraw, canvas: Canvas, um_per_pixel: float) -> None:
    """Black on a white plate at the lower left: a round length of at most a quarter of the width."""
    longest, em = canvas.width * um_per_pixel / 4, canvas.em
    decade = 10.0 ** math.floor(math.log10(longest))
    um = max(step * decade for step in (1, 2, 5) if step * decade <= longest * (1 + 1e-9))
    length, words = round(um / um_per_pixel), f"{um / 1000:g} mm" if um >= 1000 else f"{um:g} µm"
    face, pad, thickness = font(em), em // 3, max(2, em // 4)
    room = max(length, math.ceil(face.getlength(words)))
    left, bottom = em // 2 + pad, canvas.height - em // 2 - pad
    draw.rectangle((left - pad, bottom - thickness - 1.3 * em - pad / 2, left + room + pad, bottom + pad), "white")
    start = left + (room - length) // 2
    draw.rectangle((start, bottom - thickness, start + length - 1, bottom - 1), "black")
    draw.text((left + room / 2, bottom - thickness - 0.35 * em), words, "black", face, "ms")
