"""A resolution that a TIFF's text and its tags both state."""

import pytest
import tifffile

from made import slides as made
from made.pixels import PIXELS
from napari_pluto import open_slide

OME = (
    '<OME><Image><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="256" SizeY="256" SizeC="3" SizeZ="1" SizeT="1" '
    'PhysicalSizeX="1"><Channel SamplesPerPixel="3"/><TiffData/></Pixels></Image></OME>'
)
APERIO = "Aperio Image Library v12\n{} (64x64) JPEG/RGB|MPP = 0.25"


@pytest.mark.parametrize(
    ("text", "tagged", "mpp", "released"),
    [
        (APERIO.format("256x256"), 0.251, 0.25, None),
        (APERIO.format("256x256"), 25_400 / 600, 0.25, None),
        (APERIO.format("512x512 [0,0 256x256]"), None, 0.25, None),
        (f'<?xml version="1.0"?><image><value>{APERIO.format("512x512")}</value></image>', 0.5, 0.5, 0.25),
        (APERIO.format("512x512"), 0.5, 0.5, 0.25),
        (APERIO.format("512x512"), 0.25, None, 0.25),
        (APERIO.format("256x256"), 0.5, None, 0.25),
        (f"Converted from {APERIO.format('')}", 0.5, 0.5, 0.25),
        (APERIO.format("1024x1024 -> 256x256"), None, None, 0.25),
        (APERIO.format("256x256 -> 256x256"), None, 0.25, None),
        (OME, 0.5, None, 1),
    ],
)
def test_a_resolution_counts_unless_its_sources_conflict(tmp_path, text, tagged, mpp, released):
    tags = {"resolution": (10_000 / tagged,) * 2, "resolutionunit": 3} if tagged else {}
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, description=text, **made.TILED | tags)
    slide = open_slide(tmp_path / "a.tif")
    assert (slide.mpp, slide.misread().mpp) == (mpp, released)
