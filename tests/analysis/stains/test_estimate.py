"""The estimate of a slide's stains and first threshold, and what may not change it."""

import numpy as np
import pytest
from PIL import Image

import napari_pluto as pluto
from made.stains import WHITE, grid_of_nuclei, stained, store_nuclei
from napari_pluto import ScoreSettings
from napari_pluto.analysis.stains.estimate import renew_estimate, slide_thresholds, stains_for
from napari_pluto.analysis.stains.fit import around_nuclei, fit_stains, has_colour, looks_like_h_and_e
from napari_pluto.project.project import store_for
from napari_pluto.slide.opening import array_slide
from napari_pluto.storage.nuclei.stains import ABSORBANCE_OF, DAB, HAEMATOXYLIN, unit

NUCLEI, SHAPE = grid_of_nuclei(), (440, 440)


def scored(pixels, path, **settings):
    Image.fromarray(pixels).save(path)
    store_nuclei(slide := pluto.open_slide(path, 0.5), NUCLEI)
    return pluto.score(slide, types=None, settings=ScoreSettings(**settings))


@pytest.mark.parametrize(
    ("dabs", "least", "positive"),
    [
        ([0, 0.03, 0.13, 0.4], 0.08, 50),
        ([0, 0.13, 0.3, 1.2], 0.2, 50),
        ([0, 0.26, 0.5, 1.9], 0.33, 50),
        ([0, 0, 0.05, 0.12], 0.2, 0),
    ],
    ids=["faint", "usual", "black", "negative"],
)
def test_the_first_threshold_goes_by_the_strong_dab_unless_it_is_set(dabs, least, positive, tmp_path):
    pixels = stained(NUCLEI, SHAPE, 0.2, dabs)
    scoring = scored(pixels, tmp_path / "a.png")
    assert (scoring.thresholds, scoring.scores[0].positive) == ((least, 0.4, 0.6), positive)
    assert least in scoring.score_rows("a")[0]
    assert scored(pixels, tmp_path / "a.png", thresholds=(0.2, 0.4, 0.6)).thresholds == (0.2, 0.4, 0.6)


def test_grey_haematoxylin_keeps_the_threshold_up_on_a_faint_stain(tmp_path):
    pixels = stained(NUCLEI, SHAPE, [0.9, 0.9, 0.9, 0.1], [0, 0, 0, 0.45], haematoxylin=unit((0.66, 0.62, 0.45)))
    assert scored(pixels, tmp_path / "a.png").scores[0].positive == 25


@pytest.mark.parametrize("glass", [255, 238, 215])
@pytest.mark.parametrize(
    ("name", "factor"), [("bcdata/valid/images/10.jpg", 4), ("shidc/valid/images/p1_0299_1.jpg", 5)]
)
def test_glass_around_a_picture_does_not_change_its_dab(name, factor, glass, data):
    field = np.asarray(Image.open(data / "ihc" / name).reduce(factor))
    (alone, least), (inside, least_inside) = (
        fit_stains(around_nuclei([each]))
        for each in (field, np.pad(field, ((90, 40), (60, 70), (0, 0)), constant_values=glass))
    )
    change = alone.density(ABSORBANCE_OF[field], "dab") - inside.density(ABSORBANCE_OF[field], "dab")
    assert np.abs(change).max() < 0.008
    assert least == pytest.approx(least_inside, abs=0.011)


@pytest.mark.parametrize("lamp", [(1, 1, 1), (1, 0.93, 0.75)])
@pytest.mark.parametrize("has_dab", [None, True])
def test_a_grey_picture_gets_no_positivity(lamp, has_dab, tmp_path):
    pixels = (stained(NUCLEI, SHAPE, [0.4, 0.9], 0).mean(axis=2, keepdims=True) * lamp).astype(np.uint8)
    pixels[410:416, 300:400] = (255, 0, 0)  # A scale bar.
    scoring = scored(pixels, tmp_path / "a.png", has_dab=has_dab)
    assert (scoring.scores[0].count, scoring.scores[0].positive_percent) == (100, None)
    assert ["no colour" in note for note in (*scoring.notes, *scoring.advice)] == [True]


def test_camera_fields_with_violet_haematoxylin_are_ihc_and_pale_h_and_e_is_not(data):
    def are_h_and_e(folder, step):
        files = sorted((data / folder / "images").iterdir())[::step]
        return {looks_like_h_and_e([np.asarray(Image.open(file).reduce(4))]) for file in files}

    assert (are_h_and_e("ihc/shidc/valid", 1), are_h_and_e("cell-types/brca-m2c/train", 3)) == ({False}, {True})


def test_pale_blue_black_dab_and_blank_glass_are_not_grey():
    for first, second in ((0.12, 0), (0.15, [0, 2.2]), (0, 0)):
        assert has_colour(around_nuclei([stained(NUCLEI, SHAPE, first, second)[::2, ::2]]))


def test_an_earlier_estimate_stands_until_the_slide_is_scored_again(tmp_path):
    store = store_for(array_slide(stained(NUCLEI, SHAPE, 0.3, [0, 0.4]), 0.5, "made"), tmp_path)
    (folder := store.folder / "scoring").mkdir(parents=True)
    (folder / "stains-v1-0.5mpp.json").write_text('{"stains": {"white": [200, 200, 200]}, "has_dab": true}')
    assert (stains_for(store, ScoreSettings()).white, slide_thresholds(store)) == ((200, 200, 200), (0.2, 0.4, 0.6))
    renew_estimate(store)
    stains = stains_for(store, ScoreSettings())
    assert (stains.white, stains.dab, slide_thresholds(store)[0]) == (pytest.approx(WHITE, abs=3), DAB, 0.08)


def test_brown_that_fills_the_picture_is_not_eosin():
    y, x = np.indices((128, 128))
    is_nucleus = np.hypot(x % 16 - 8, y % 16 - 8) < 4
    blue = np.where(is_nucleus, np.random.default_rng(0).normal(0.6, 0.11, x.shape), 0.08)
    densities = blue[..., None] * HAEMATOXYLIN + 0.5 * ~is_nucleus[..., None] * np.array(DAB)
    assert not looks_like_h_and_e([(243 * 10**-densities).astype(np.uint8)])
