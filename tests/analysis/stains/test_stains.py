import numpy as np
import pytest
import shapely
from pydantic import ValidationError
from shapely import affinity

from made.stains import DABS, WHITE, grid_of_nuclei, stained
from napari_pluto import PlutoError, ScoreSettings, Stains
from napari_pluto.analysis.score.measure import mean_absorbance, read_pixels
from napari_pluto.analysis.stains.estimate import estimate_stains, stains_for, white_of
from napari_pluto.geometry import Box
from napari_pluto.project.project import store_for
from napari_pluto.slide.opening import array_slide
from napari_pluto.storage.nuclei.score_settings import read_settings, settings_path, write_settings
from napari_pluto.storage.nuclei.stains import DAB, EOSIN, HAEMATOXYLIN, unit
from napari_pluto.storage.objects.objects import measure
from napari_pluto.storage.objects.shape_measures import measure_shapes

NUCLEI, SHAPE = grid_of_nuclei(), (440, 440)
ALL = shapely.box(0, 0, 440, 440)


def densities(slide, stains, nuclei=NUCLEI):
    return stains.densities(
        mean_absorbance(
            *read_pixels(slide, Box(0, 0, slide.width, slide.height)), measure(nuclei, "nucleus", slide.mpp, 1)
        ).T
    )


def automatic(slide, root):
    return stains_for(store_for(slide, root), ScoreSettings())


@pytest.mark.parametrize("white", [(255, 255, 255), WHITE, (200, 185, 140)])
def test_densities_are_those_that_were_generated(white, tmp_path):
    first, second = np.resize([0.3, 0.6, 0.9], 100), np.resize(DABS, 100)
    slide = array_slide(stained(NUCLEI, SHAPE, first, second, white), 0.5, "made")
    for stains in (Stains(white=white), automatic(slide, tmp_path)):
        np.testing.assert_allclose(densities(slide, stains), [first, second], atol=0.03)
    np.testing.assert_allclose(white_of(slide, ALL), white, atol=1)


def test_a_mean_is_of_densities_and_not_of_light():
    pixels = stained(NUCLEI, SHAPE, 0, 1.0, (255, 255, 255))
    pixels[::2] = 255
    rows = shapely.box(36, 36, 44, 44)
    assert densities(array_slide(pixels, 0.5, "made"), Stains(), np.array([rows]))[1] == pytest.approx(0.5, abs=0.01)


def test_outlines_that_are_tiny_off_the_slide_or_on_a_fine_scan_are_measured():
    odd = np.array([shapely.box(40.1, 40.1, 40.3, 40.3), shapely.box(-30, -30, -20, -20), shapely.box(76, 36, 84, 44)])
    for mpp in (0.5, 0.1):
        slide = array_slide(stained(NUCLEI, SHAPE, 0.2, 0.4), mpp, "made")
        np.testing.assert_allclose(densities(slide, Stains(white=WHITE), odd)[1], [0.4, 0, 0.4], atol=0.02)


def test_shapes_are_in_microns():
    disc, bar = shapely.Point(0, 0).buffer(10, 64), affinity.rotate(shapely.box(0, 0, 40, 10), 30)
    found = measure_shapes(np.array([disc, bar, shapely.box(0, 0, 20, 20) - shapely.box(10, 10, 20, 20)]), 0.25)
    np.testing.assert_allclose(found["perimeter_um"], [5 * np.pi, 25, 20], atol=0.01)
    np.testing.assert_allclose([found["length_um"][:2], found["width_um"][:2]], [[5, 10], [5, 2.5]], atol=0.01)
    assert found["circularity"][0] == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(found["solidity"], [1, 1, 300 / 350], atol=1e-3)


def test_dark_grey_blue_haematoxylin_is_not_dab(tmp_path):
    is_brown = np.arange(100) < 10
    pixels = stained(NUCLEI, SHAPE, np.where(is_brown, 0.2, 1), 0.6 * is_brown, haematoxylin=unit((0.66, 0.62, 0.45)))
    slide = array_slide(pixels, 0.5, "made")
    assert (densities(slide, Stains(white=WHITE))[1] > 0.2).all()
    assert np.array_equal(densities(slide, automatic(slide, tmp_path))[1] > 0.2, is_brown)


@pytest.mark.parametrize(("first", "second"), [(0.2, 0.5), (0.7, 0), (0.6, [0, 0.3, 0.3, 0.3, 0.3])])
def test_one_kind_of_nucleus_does_not_turn_the_stains(first, second, tmp_path):
    stains = automatic(array_slide(stained(NUCLEI, SHAPE, first, second), 0.5, "made"), tmp_path)
    np.testing.assert_allclose([stains.haematoxylin, stains.dab], [HAEMATOXYLIN, DAB], atol=0.01)


def test_other_stain_vectors_are_estimated_from_an_area():
    blue, brown = unit((0.74, 0.6, 0.3)), unit((0.36, 0.55, 0.75))
    slide = array_slide(stained(NUCLEI, SHAPE, [0.7, 0], [0, 0.8], haematoxylin=blue, dab=brown), 0.5, "made")
    stains = estimate_stains(slide, ALL)
    np.testing.assert_allclose([stains.haematoxylin, stains.dab], [blue, brown], atol=0.03)
    with pytest.raises(PlutoError, match="blue or brown"):
        estimate_stains(slide, shapely.box(0, 0, 20, 20))
    with pytest.raises(PlutoError, match="outside"):
        white_of(slide, shapely.box(500, 0, 600, 20))


def test_h_and_e_has_no_dab_unless_the_user_says_so(tmp_path):
    pixels = stained(NUCLEI, SHAPE, 0.6, 0.2, dab=EOSIN)
    pixels[:300][(pixels[:300] == WHITE).all(axis=2)] = np.array(WHITE) * 10 ** (-0.3 * np.array(EOSIN))
    slide = array_slide(pixels, 0.5, "made")
    first, second = densities(slide, automatic(slide, tmp_path))
    assert np.isnan(second).all()
    assert first == pytest.approx(0.6, abs=0.03)
    assert stains_for(store_for(slide, tmp_path), ScoreSettings(has_dab=True)).dab == DAB


@pytest.mark.parametrize(
    "fields", [{"dab": HAEMATOXYLIN}, {"dab": (0, 0, 0)}, {"dab": (-1, 1, 1)}, {"white": (0, 9, 9)}, {"white": (9, 9)}]
)
def test_impossible_stains_are_refused(fields):
    with pytest.raises(ValidationError):
        Stains(**fields)


def test_settings_come_back_and_a_bad_file_is_named(tmp_path):
    settings = ScoreSettings(stains=Stains(dab=(3, 6, 8), white=WHITE), thresholds=(0.15, 0.3, 0.5))
    assert read_settings(tmp_path) == ScoreSettings()
    write_settings(tmp_path, settings)
    assert read_settings(tmp_path) == settings
    for text, cause in (("{", "damaged"), ('{"thresholds": [3, 2, 1]}', "rising"), ('{"format_version": 2}', "newer")):
        settings_path(tmp_path).write_text(text)
        with pytest.raises(PlutoError, match=cause):
            read_settings(tmp_path)
