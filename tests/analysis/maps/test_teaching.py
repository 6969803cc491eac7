import numpy as np
import pytest
import shapely

import napari_pluto as pluto
from made import write_pyramid
from made.maps import store_labels
from napari_pluto.analysis.maps import analysis
from napari_pluto.analysis.maps.teach import MapTeacher
from napari_pluto.analysis.maps.tiles import record_for, with_margin
from napari_pluto.models.cards import read_any_card
from napari_pluto.project.project import store_for
from napari_pluto.storage.maps.strokes import StrokeFile
from napari_pluto.storage.maps.taught import inputs_at
from napari_pluto.storage.maps.tissue_map import TissueMap

NETWORK = np.repeat([0, 1, 2], [16, 48, 32])[:, None].repeat(320, 1)
"""From the top: glass, epithelium and stroma."""
IS_ODD = np.broadcast_to(np.arange(320) // 40 % 2 == 1, NETWORK.shape)
"""Stripes that only the features show."""


@pytest.fixture
def mapped(tmp_path, small_head, monkeypatch):
    monkeypatch.setattr(analysis, "warm_mapper", None)

    def make(seed):
        write_pyramid(
            path := tmp_path / f"{seed}.tif", np.full((384, 1280, 3), (200, 100 + seed, 180), np.uint8), mpp=1.0
        )
        store, features = store_for(path, None), np.random.default_rng(seed).normal(0, 15, (64, 24, 80))
        features[:8] += 40 * IS_ODD[::4, ::4]
        store_labels(
            TissueMap(store.folder, record_for(store, small_head)), NETWORK, features := features.astype(np.int8)
        )
        return store, StrokeFile(store.folder, "examples"), features

    return make


def test_classes_from_two_slides_carry_over_to_a_third_as_a_head(mapped, small_head):
    (first, strokes, _), (second, more, _), (third, _, features) = mapped(1), mapped(2), mapped(3)
    teacher = MapTeacher(small_head)
    strokes.paint(shapely.box(10, 100, 150, 350), "even")
    assert (teacher.fit([first, second]), teacher.unmapped(first)) == (None, None)
    more.paint(shapely.box(170, 100, 310, 350), "odd"), more.set_colour("odd", (1, 2, 3))
    taught = teacher.fit([first, second])
    preview = taught.preview(third)
    assert (preview.classes, preview.colours["odd"]) == (("even", "odd"), (1, 2, 3))
    assert (preview.labels() == (1 + IS_ODD) * (NETWORK > 0)).mean() > 0.95

    # Across the seam of two tiles, it is the layer on the whole slide's features.
    rows, columns = np.full(40, 50), np.arange(236, 276)
    inputs = inputs_at(
        with_margin(features), np.tile(np.uint8([[5], [245], [5]]), 40), preview.grid.classes, rows, columns
    )
    odds = np.exp(inputs @ taught.layer["weight"].T + taught.layer["bias"])
    np.testing.assert_allclose(preview.heatmap("odd")[50, columns], odds[:, 2] / odds.sum(axis=1), atol=0.005)

    card = read_any_card(pluto.teach_map(head=small_head).save("stripes"))
    assert (card.classes, card.training_data[-1].images) == (("background", "even", "odd"), 2)
    np.testing.assert_array_equal(pluto.classify(third.path, "stripes").labels(), preview.labels())
    with pytest.raises(pluto.PlutoError, match="already"):
        taught.save("Stripes")


def test_one_class_can_be_added_to_the_heads_own(mapped, small_head):
    store, strokes, _ = mapped(1)
    for left in (170, 490):
        strokes.paint(shapely.box(left, 70, left + 140, 250), "necrosis")
    with pytest.raises(pluto.PlutoError, match="two classes"):
        pluto.teach_map([store.path], small_head)
    preview = pluto.teach_map([store.path], small_head, keeps_classes=True).preview(store)
    assert preview.classes == ("epithelium", "stroma", "necrosis")
    assert (preview.labels() == np.where(IS_ODD & (NETWORK == 1), 3, NETWORK)).mean() > 0.9
