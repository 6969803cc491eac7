"""napari's ways to hold a whole slide in memory, tried on one of 200,000 px a side."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from napari.layers._layer_actions import _convert_to_labels
from napari.settings import get_settings
from napari.utils.notifications import notification_manager
from qtpy.QtWidgets import QComboBox

from made import tissue
from napari_pluto import PlutoError

SIDE = 200_000


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    """Each level stores its first tile alone."""
    path = tmp_path_factory.mktemp("slides") / "huge.svs"
    tile = imagecodecs.jpeg8_encode(tissue(512))
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for side in (SIDE // 4**level for level in range(5)):
            file.write(
                (b"" if number else tile for number in range((-(-side // 512)) ** 2)),
                shape=(side, side, 3),
                dtype=np.uint8,
                tile=(512, 512),
                compression="jpeg",
                subfiletype=int(side < SIDE),
                resolution=(40_000, 40_000),
                resolutionunit="centimeter",
                metadata=None,
            )
    return path


@pytest.fixture
def viewer(fresh_viewer):
    return fresh_viewer


def last_notice():
    return notification_manager.records[-1].message


def choose_resolution(viewer, layer, level):
    """Returns what the dropdown shows afterwards."""
    viewer.layers.selection.active = layer
    controls = viewer.window._qt_viewer.controls.currentWidget()
    (dropdown,) = [each for each in controls.findChildren(QComboBox) if each.itemText(0).startswith("Auto (")]
    dropdown.setCurrentIndex(level + 1)
    return dropdown.currentData()


def new_labels(viewer, beside):
    viewer.layers.selection.active = beside
    viewer.window._qt_viewer.layerButtons.newLabelsButton.click()
    return viewer.layers.selection.active


def test_naparis_reader_hands_large_slides_over_and_keeps_the_rest(viewer, panel, huge, tmp_path):
    preferences = dict(get_settings().plugins.extension2reader)
    (layer,) = viewer.open(huge)
    assert (layer.multiscale, tuple(layer.scale)) == (True, (0.25, 0.25))
    assert "PLUTO's reader" in last_notice()
    with pytest.raises(PlutoError, match="one at a time"):
        viewer.open(huge.parent)
    tifffile.imwrite(tmp_path / "small.tif", tissue())
    (small,) = viewer.open(tmp_path / "small.tif")
    assert np.array_equal(small.data, tissue())
    assert new_labels(viewer, small).data.shape == (200, 200)
    assert get_settings().plugins.extension2reader == preferences


@pytest.mark.parametrize("with_panel", [True, False])
def test_the_dropdown_and_new_labels_stay_within_memory(request, qtbot, viewer, huge, with_panel):
    if with_panel:
        (controller := request.getfixturevalue("panel").controller).open(huge)
        qtbot.waitUntil(lambda: controller.current is not None, timeout=120_000)
        layers = controller.current.layers
    else:
        layers = viewer.open(huge, plugin="napari-pluto")
    assert len(layers) == 1 + with_panel
    for layer in layers:
        for level in (0, 4):
            assert choose_resolution(viewer, layer, level) is layer.locked_data_level is None
            assert "too large to draw" in last_notice()
        assert choose_resolution(viewer, layer, 8) == layer.data_level == 8
        layer.locked_data_level = None

    labels = new_labels(viewer, layers[0])
    assert labels.data.size <= 2**24
    assert labels.extent.world == pytest.approx(layers[0].extent.world, abs=labels.scale[0])
    assert "cover the present view" in last_notice()
    viewer.layers.remove(labels)

    viewer.scene.camera.center, viewer.scene.camera.zoom = (0, 30_000, 45_000), 4
    labels = new_labels(viewer, layers[-1])
    assert (tuple(labels.scale), labels.editable) == ((0.25, 0.25), True)
    assert labels.data.shape == pytest.approx(viewer.canvas.size, abs=2)
    assert labels.extent.world.mean(axis=0) == pytest.approx((30_000, 45_000), abs=0.25)

    if not with_panel:
        viewer.add_shapes([[0, 0], [50, 50]], scale=(0.25, 0.25), units="um")
        with pytest.raises(PlutoError, match="Keep these as shapes"):
            _convert_to_labels(viewer.layers)
