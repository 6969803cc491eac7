import os
import subprocess
import sys

import dask.array
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from napari_pluto import PlutoError
from napari_pluto.plugin.overlay import Overlay
from napari_pluto.results.objects import measure


def squares(*corners):
    return measure(np.array([shapely.box(x, y, x + 16, y + 16) for x, y in corners]), "nucleus", 0.25, 1)


def test_the_reader_gives_a_lazy_multiscale_layer_in_microns(viewer, cmu):
    (layer,) = viewer.open(cmu, plugin="napari-pluto")
    assert layer.multiscale
    assert all(isinstance(level, dask.array.Array) for level in layer.data)
    assert (tuple(layer.scale), str(layer.units[0])) == ((0.499, 0.499), "micrometer")
    assert viewer.canvas.overlays.scale_bar.visible


def test_the_bundled_sample_is_in_naparis_menu(viewer):
    (layer,) = viewer.open_sample("napari-pluto", "ihc")
    assert layer.data[0].shape == (512, 512, 3)


def test_a_nucleus_in_the_far_corner_is_in_its_place_on_every_level():
    overlay = Overlay(200_001, 150_003, 0.25)
    overlay.put({(0, 0): squares((199_900, 149_900))})
    for level in overlay.levels:
        row, column = np.multiply(level.shape, [149_908 / 150_003, 199_908 / 200_001]).astype(int)
        assert level[row, column] == 1
        assert level[row - 20, column] == 0
    with pytest.raises(PlutoError, match="too much"):
        np.asarray(overlay.levels[0])


@given(st.slices(300), st.slices(400))
def test_the_overlay_is_indexed_as_an_array_is(rows, columns):
    overlay, expected = Overlay(400, 300, 0.25), np.zeros((300, 400))
    assert not overlay.levels[0][rows, columns].any()
    overlay.put({(0, 0): squares((248, 250)), (1, 0): squares((0, 10))})
    expected[250:266, 248:264], expected[10:26, 0:16] = 1, 2
    assert np.array_equal(overlay.levels[0][rows, columns], expected[rows, columns])


def test_the_demo_draws_outlines_in_a_fresh_process_without_a_display(tmp_path):
    """Import order can hide the crash of timm beside Mesa, so this starts afresh."""
    environment = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "XAUTHORITY")}
    command = [sys.executable, "-m", "napari_pluto", "demo", "--screenshot", "out.png"]
    subprocess.run(command, env=environment, cwd=tmp_path, check=True, timeout=300)
    picture = np.asarray(Image.open(tmp_path / "out.png"))
    assert (picture == (0, 255, 80)).all(axis=2).sum() > 10_000
