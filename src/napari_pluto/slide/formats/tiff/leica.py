"""SCN files that OpenSlide will not take, such as those whose regions were scanned unalike."""

from functools import partial
from pathlib import Path

import numpy as np

from napari_pluto.arrays import Pixels
from napari_pluto.slide.faults import unsupported
from napari_pluto.slide.formats.reduced_levels import without_holes
from napari_pluto.slide.formats.resolution import believable_mpp
from napari_pluto.slide.formats.stored_pixels import vendor_tiff_parts
from napari_pluto.slide.formats.tiff.colours import tile_colours
from napari_pluto.slide.formats.tiff.level import tiled_level
from napari_pluto.slide.identity import PixelSource
from napari_pluto.slide.misread import COLOURS, HOLES, Misread, causes_of
from napari_pluto.slide.slide import Level, Scan, read_padded, require_readable


def open_leica(path: Path) -> Scan:
    """tiffslide places the regions on the glass, and we crop to their bounds."""
    from tiffslide import TiffSlide

    # An open file, because tiffslide would take some characters of a path for a URL's or a pattern's.
    slide = TiffSlide(path.open("rb"))
    try:
        file, properties = slide.ts_tifffile, slide.properties
    except ValueError as error:
        if "resolution" not in str(error):
            raise
        way_round = "Convert each region to an OME-TIFF, for example with QuPath or bfconvert."
        raise unsupported(path, "is a Leica SCN with regions at different magnifications", way_round) from error
    left, top, width, height = (properties[f"tiffslide.bounds-{edge}"] for edge in ("x", "y", "width", "height"))
    places = properties["tiffslide.series-composition"]["located_series"]

    pyramids = {
        series: without_holes([tiled_level(path, level.pages[:1]) for level in file.series[series].levels])
        for series in places
    }

    def misread() -> Misread:
        has_other_colours = any(tile_colours(file.series[series].keyframe).was_misread for series in places)
        return Misread(causes_of({COLOURS: has_other_colours, HOLES: any(holed() for _, holed in pyramids.values())}))

    def level(index: int, downsample: float) -> Level:
        regions = [
            (
                pyramids[series][0][index],
                corners[index][1] - round(left / downsample),
                corners[index][0] - round(top / downsample),
            )
            for series, corners in places.items()
        ]

        def read(rows: slice, columns: slice) -> Pixels:
            require_readable(columns.stop - columns.start, rows.stop - rows.start)
            pixels = np.full((rows.stop - rows.start, columns.stop - columns.start, 3), 255, np.uint8)
            for region, x, y in regions:
                part = read_padded(region, columns.start - x, rows.start - y, columns.stop - x, rows.stop - y)
                np.minimum(pixels, part, out=pixels)
            return pixels

        return Level(round(width / downsample), round(height / downsample), read)

    levels = tuple(level(index, downsample) for index, downsample in enumerate(slide.level_downsamples))
    source = PixelSource([path], partial(vendor_tiff_parts, path, "leica"))
    return Scan(
        levels,
        source,
        believable_mpp(properties["tiffslide.mpp-x"], None),
        origin=(int(left), int(top)),
        misread=misread,
    )
