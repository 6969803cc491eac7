import numpy as np
import pytest
from PIL import Image
from skimage.data import immunohistochemistry

from napari_pluto import Box, open_slide
from napari_pluto.models.instances.blank_fill import mirrored_into_fill

PICTURE = immunohistochemistry()[:200, :230]


@pytest.mark.parametrize("grey", [0, 255])
def test_a_padded_picture_is_seen_as_it_is_alone(grey):
    widths = (37, 50), (61, 29), (0, 0)
    pixels, is_fill = mirrored_into_fill(np.pad(PICTURE, widths, constant_values=grey))
    assert np.mean(pixels == np.pad(PICTURE, widths, "symmetric")) > 0.97
    assert np.mean(is_fill == np.pad(np.zeros(PICTURE.shape[:2], bool), widths[:2], constant_values=True)) > 0.98


def test_an_edge_between_pixels_is_found_and_pictures_share_a_narrow_gap():
    padded = np.pad(PICTURE, ((0, 0), (0, 51), (0, 0)), constant_values=255)
    halved = np.asarray(Image.fromarray(np.hstack([padded, padded])).resize((281, 100), Image.Resampling.LANCZOS))
    _, is_fill = mirrored_into_fill(halved)
    assert not is_fill[:, np.r_[:114, 142:254]].any()
    assert is_fill[:, np.r_[116:140, 257:281]].mean() > 0.95


@pytest.mark.parametrize("radius", [5, 9, 14, 20])
def test_rows_of_round_nuclei_on_even_glass_are_no_edge(radius):
    for spacing in (2 * radius + 17, 32, 48, 64):
        y, x = np.indices((300, 300)) % spacing - spacing // 2
        pixels = np.where(np.hypot(y, x)[..., None] < radius, 90, 240).repeat(3, axis=2).astype(np.uint8)
        assert not mirrored_into_fill(pixels)[1].any()


def test_real_glass_is_no_fill(data):
    slide = open_slide(data / "slides/CMU-1-Small-Region.svs")
    glass = slide.read(Box(0, 0, slide.width, slide.height), 0.5)
    for each in (glass, PICTURE, PICTURE[:1, :1], PICTURE[:3, :17]):
        pixels, is_fill = mirrored_into_fill(each)
        assert not is_fill.any()
        assert np.array_equal(pixels, each)
