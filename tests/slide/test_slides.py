import functools
import http.server
import threading

import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from made import tissue, write_pyramid
from napari_pluto import Box, PlutoError, open_slide
from napari_pluto.slide import samples
from napari_pluto.slide.identity import PixelSource
from napari_pluto.slide.opening import array_slide
from napari_pluto.slide.pyramid import dask_pyramid
from napari_pluto.slide.slide import Level, Slide


@pytest.mark.parametrize("name", ["CMU-1-Small-Region", "TCGA-CR-7395-01A-01-TS1", "luna-1065626"])
def test_pixels_and_resolution_are_openslides(data, name):
    path = data / "slides" / f"{name}.svs"
    slide, oracle = open_slide(path), openslide.OpenSlide(path)
    assert [(level.width, level.height) for level in slide.levels] == list(oracle.level_dimensions)
    assert slide.mpp == (float(oracle.properties.get("openslide.mpp-x", 0)) or None)
    for index, level in enumerate(slide.levels[1:], start=1):
        expected = np.asarray(oracle.read_region((0, 0), index, (200, 200)).convert("RGB"))
        assert np.abs(level.read(slice(0, 200), slice(0, 200)) - expected.astype(int)).mean() < 1
    expected = np.asarray(oracle.read_region((1000, 900), 0, (300, 200)).convert("RGB"))
    assert np.abs(slide.read_resized(Box(1000, 900, 1300, 1100), 300, 200) - expected.astype(int)).mean() < 1


@pytest.mark.parametrize("factors", [(4,), (3, 16)])
def test_a_dot_in_the_far_corner_lines_up_on_every_level(tmp_path, factors):
    pixels = np.full((2301, 2503, 3), 255, np.uint8)
    pixels[2200:2240, 2400:2440] = 0
    slide = open_slide(write_pyramid(tmp_path / "é [odd] name::1.tif", pixels, factors=factors))
    levels = dask_pyramid(slide)
    assert (len(levels), len(slide.levels)) == (3, 1 + len(factors))
    for level in (*levels, *(slide.read_resized(Box(0, 0, 2503, 2301), 2503 // n, 2301 // n) for n in factors)):
        ink = 255 - np.asarray(level)[..., 0].astype(float)
        centre = [np.average(np.arange(len(sums)) + 0.5, weights=sums) for sums in (ink.sum(1), ink.sum(0))]
        scale = np.divide(pixels.shape[:2], ink.shape)
        assert centre * scale == pytest.approx([2220, 2420], abs=max(0.3, scale[0] / 8))


def test_every_pixel_of_an_odd_level_is_read_from_its_own_place(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (403, 1001, 3), np.uint8)
    path = write_pyramid(tmp_path / "a.tif", pixels)
    level, stored = open_slide(path).levels[1], tifffile.imread(path, key=1)
    for x in range(0, level.width, 7):
        assert (level.read(slice(x % 99, x % 99 + 1), slice(x, x + 1)) == stored[x % 99, x]).all()


@given(st.floats(0.3, 3), st.integers(0, 20), st.integers(0, 20))
def test_a_pixel_is_the_same_in_any_box(scale, x, y):
    slide = array_slide(tissue(), 0.5, "a")
    whole = slide.read_resized(Box(0, 0, 60, 60).scaled(scale, scale), 60, 60)
    part = slide.read_resized(Box(x, y, x + 30, y + 30).scaled(scale, scale), 30, 30)
    assert np.abs(whole[y : y + 30, x : x + 30] - part.astype(int)).max() <= 1


@pytest.mark.parametrize(("downsample", "index"), [(1, 0), (3.9, 0), (4, 1), (60, 1), (64, 2)])
def test_the_level_is_chosen_through_odd_downsamples(tmp_path, downsample, index):
    sides = [40_003, 10_000, 624]  # 4.0003 and 64.1
    levels = [
        Level(side, side, lambda y, x, n=n: np.full((y.stop - y.start, x.stop - x.start, 3), n, np.uint8))
        for n, side in enumerate(sides)
    ]
    slide = Slide(tmp_path, PixelSource([], tuple), 0.25, tuple(levels))
    assert (slide.read(Box(0, 0, 640, 640), 0.25 * downsample) == index).all()


@given(st.floats(0, 40), st.floats(0, 40), st.floats(5, 160), st.integers(1, 90), st.integers(1, 90))
def test_resizing_is_pillows_lanczos(x, y, side, width, height):
    # Not quite black or white, where Pillow clips between its two passes.
    pixels, box = tissue().clip(20, 235), Box(x, y, x + side, y + side)
    expected = np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.LANCZOS, box=box))
    assert np.abs(array_slide(pixels, 1, "a").read_resized(box, width, height) - expected.astype(int)).max() <= 1


def test_reading_at_an_mpp_is_white_past_the_edge():
    pixels = array_slide(np.zeros((40, 40, 3), np.uint8), 0.25, "a").read(Box(-40, 0, 80, 40), mpp=1)
    assert pixels.shape == (10, 30, 3)
    assert pixels[5, [0, 15, 29], 0].tolist() == [255, 0, 255]


@pytest.mark.parametrize("dpi", [None, 72, 96, 300, 600, 1200])
def test_a_printers_resolution_is_no_mpp(tmp_path, dpi):
    slide = open_slide(write_pyramid(tmp_path / "a.tif", tissue(), mpp=dpi and 25_400 / dpi))
    assert slide.mpp is None
    with pytest.raises(PlutoError, match="with mpp="):
        slide.require_mpp()


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
def test_plain_pictures_of_any_mode_open_as_rgb(tmp_path, mode, suffix):
    image = Image.fromarray(tissue()).convert(mode)
    expected = np.array(image.convert("RGB"))
    if mode == "RGBA":
        image.putpixel((0, 0), (0, 0, 0, 0))
        expected[0, 0] = 255
    image.save(tmp_path / f"a.{suffix}")
    assert (open_slide(tmp_path / f"a.{suffix}", mpp=1).read(Box(0, 0, 200, 200), 1) == expected).all()


def test_odd_bytes_in_vendor_text_do_not_hide_the_resolution(tmp_path):
    text = b"Aperio Image Library v11\r\n200x200 (128x128) RAW|User = \x81\xb5|MPP = 0.2520"
    tifffile.imwrite(tmp_path / "a.svs", tissue(), tile=(128, 128), description=text, metadata=None)
    assert open_slide(tmp_path / "a.svs").mpp == 0.252


def test_oblong_pixels_have_no_mpp(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", tissue(), resolution=(40_000, 20_000), resolutionunit=3)
    assert open_slide(tmp_path / "a.tif").mpp is None


def test_rgb_that_is_stored_plane_by_plane_keeps_its_resolution(tmp_path):
    planes = tissue().transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", resolution=(20_000, 20_000), resolutionunit=3)
    assert (open_slide(tmp_path / "a.tif").read(Box(0, 0, 200, 200), 0.5) == tissue()).all()


@pytest.mark.parametrize("kept", [0.0001, 0.3, 0.9])
@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg", "a.svs"])
def test_a_cut_off_file_is_named(tmp_path, request, name, kept):
    path = tmp_path / name
    if name == "a.svs":
        path.write_bytes(request.getfixturevalue("cmu").read_bytes())
        kept /= 2  # Its last third holds the label and the macro picture.
    else:
        Image.fromarray(tissue()).save(path)
    path.write_bytes(path.read_bytes()[: 120 + int(kept * path.stat().st_size)])
    with pytest.raises(PlutoError, match="cut off"):
        open_slide(path)


@pytest.mark.parametrize("pixels", [np.zeros((50, 50), np.uint16), np.zeros((5, 50, 50), np.uint8)])
def test_fluorescence_is_named(tmp_path, pixels):
    tifffile.imwrite(tmp_path / "a.tif", pixels)
    with pytest.raises(PlutoError, match="fluorescence"):
        open_slide(tmp_path / "a.tif")


def test_the_sample_slide_is_downloaded_once_and_checked(cmu, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=cmu.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(samples, "CMU_URL", f"{address}/luna-1065626.svs")
        with pytest.raises(PlutoError, match="could not be downloaded"):
            samples.cmu_sample()
        monkeypatch.setattr(samples, "CMU_URL", f"{address}/{cmu.name}")
        assert samples.cmu_sample().read_bytes() == cmu.read_bytes()
        server.shutdown()
    assert open_slide(samples.cmu_sample()).mpp == 0.499
