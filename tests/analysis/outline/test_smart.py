import threading
from concurrent.futures import CancelledError

import pytest
import shapely

from made import discs
from made.outliner import use_dark_outliner
from napari_pluto import Box, PlutoError, outline
from napari_pluto.analysis.outline import smart
from napari_pluto.analysis.warm import LastModel
from napari_pluto.errors import ModelError
from napari_pluto.models.outliner import files
from napari_pluto.progress import Progress
from napari_pluto.slide.opening import array_slide

VIEW = Box(40, 20, 400, 240)


def iou(one, other):
    return one.intersection(other).area / one.union(other).area


@pytest.fixture
def slide():
    pixels = discs([(120, 100), (190, 100), (385, 225)], (240, 400), radius=30)[0]
    pixels[95:105, 115:125] = 240  # A lumen.
    return array_slide(pixels, 0.5, "discs")


def test_a_box_gives_its_object_and_clicks_refine_it_on_one_encoding(slide, monkeypatch):
    network, box, disc = use_dark_outliner(monkeypatch), (85, 65, 175, 135), shapely.Point(120, 100).buffer(30)
    found = outline(slide, box, view=VIEW)
    assert iou(found, disc) > 0.98
    assert found.centroid.distance(disc.centroid) < 0.1
    assert len(outline(slide, box, outside=[(120, 100)], view=VIEW).interiors) == 1
    assert shapely.contains_xy(outline(slide, box, inside=[(200, 100)], view=VIEW), [120, 200], 100).all()
    assert outline(slide, (350, 190, 500, 300), view=VIEW).bounds[2:] == (400, 240)
    assert outline(slide, (250, 30, 300, 80), view=VIEW).is_empty
    assert network.encodings == 1
    with pytest.raises(PlutoError, match="nothing of the slide"):
        outline(slide, (500, 0, 600, 50))


def test_a_small_box_gets_a_closer_window_which_its_neighbours_share():
    view = Box(0, 0, 4000, 3000)
    assert smart.window_for(Box(100, 100, 300, 200), view) == view
    assert (close := smart.window_for(Box(90, 990, 110, 1010), view)) == Box(0, 840, 260, 1160)
    assert smart.window_for(Box(200, 900, 215, 915), view, close) == close
    assert smart.window_for(Box(250, 900, 265, 915), view, close) != close


def test_a_missing_extra_or_network_is_named_and_a_stalled_download_is_cancelled(slide, monkeypatch):
    started, is_released = threading.Event(), threading.Event()

    def download(*_, **__):
        started.set()
        is_released.wait()
        raise ConnectionError

    class Cancelling(Progress):
        def check(self):
            if started.is_set():
                raise CancelledError

    monkeypatch.setattr(smart, "_last", LastModel())
    monkeypatch.setattr(files, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(files, "hf_hub_download", download)
    with pytest.raises(CancelledError):
        files.find_weights(Cancelling())
    is_released.set()
    with pytest.raises(ModelError, match="needs the internet once"):
        outline(slide, VIEW)
    monkeypatch.setattr(files, "find_spec", lambda _: None)
    with pytest.raises(ModelError, match=r"pip install 'napari-pluto\[outline\]'"):
        outline(slide, VIEW)


def test_the_real_network_outlines_a_disc_and_follows_a_click(slide, monkeypatch):
    try:
        files.find_weights()
    except ModelError as error:
        pytest.skip(str(error))
    monkeypatch.setattr(smart, "_last", LastModel())
    assert iou(outline(slide, (157, 66, 224, 133), view=VIEW), shapely.Point(190, 100).buffer(30)) > 0.9
    found = outline(slide, (85, 65, 225, 135), inside=[(190, 100)], outside=[(105, 100)], view=VIEW)
    assert shapely.contains_xy(found, [105, 190], 100).tolist() == [False, True]
