import numpy as np
import pytest
import shapely
from PIL import Image
from scipy import ndimage
from skimage.data import immunohistochemistry

from made.artefacts import PENS, band, blurred, folded, inked, negative_ihc
from napari_pluto.analysis.artefacts.finding import detect_artefacts, found_artefacts, tile_codes, unspoiled
from napari_pluto.project.project import store_for
from napari_pluto.slide.opening import array_slide
from napari_pluto.storage.artefacts import Artefact

FIELDS = {"ihc/bcdata/valid": 0.25, "ihc/shidc/valid": 0.2, "cell-types/brca-m2c/val": 0.5, "regions/wsss4luad/val": 1}


def at_one_micron(image, mpp):
    return np.asarray(image.resize([round(side * mpp) for side in image.size], Image.Resampling.LANCZOS))


def codes_of(pixels, mpp=1):
    ((_, codes),) = tile_codes(array_slide(np.ascontiguousarray(pixels), mpp, "a"), [(0, 0)])
    return codes


def assert_found(pixels, mask, kind):
    codes, mask = codes_of(pixels), mask[4::8, 4::8]
    assert np.mean(codes[mask] == kind) > 0.95
    assert not codes[~ndimage.maximum_filter(mask, 11)].any()


@pytest.fixture(scope="module")
def made_ihc():
    return at_one_micron(Image.fromarray(negative_ihc()[0]), 0.5)


@pytest.fixture
def ki67(data):
    pixels = at_one_micron(Image.open(min((data / "ihc/bcdata/valid/images").iterdir())), 0.25)
    return np.pad(pixels, ((0, 240), (0, 240), (0, 0)), "symmetric")


@pytest.mark.parametrize("pen", PENS)
def test_ink_is_found_on_glass_and_on_tissue(made_ihc, pen):
    assert_found(*inked(np.full((400, 400, 3), 243, np.uint8), 1, pen, 120, blotches=0.2), Artefact.INK)
    assert_found(*inked(made_ihc, 1, pen, 120, depth=0.5), Artefact.INK)
    if pen != "violet":
        assert_found(*inked(made_ihc, 1, pen, 24), Artefact.INK)


def test_ink_folds_and_blur_are_found_on_real_tissue(ki67):
    assert_found(*inked(ki67, 1, "black", 100, depth=0.4), Artefact.INK)
    assert_found(*folded(ki67, 1, 70), Artefact.FOLDS)
    for sigma in (2.5, 6):
        assert_found(*blurred(ki67, 1, sigma), Artefact.BLUR)
    assert not codes_of(blurred(ki67, 1, 0.8)[0]).any()


def test_a_fold_of_three_layers_is_found_on_h_and_e(data):
    for path in sorted((data / "cell-types/brca-m2c/val/images").iterdir())[2:5:2]:
        pixels = np.pad(at_one_micron(Image.open(path), 0.5), ((0, 400), (0, 400), (0, 0)), "symmetric")
        assert_found(*folded(pixels[:400, :400], 1, 70), Artefact.FOLDS)


@pytest.mark.parametrize("folder", FIELDS)
def test_clean_fields_stay_in_when_dark_dim_or_on_glass(data, folder):
    for path in sorted((data / folder / "images").iterdir())[:4]:
        pixels = at_one_micron(Image.open(path), FIELDS[folder])[:400, :400]
        on_glass = np.pad(pixels, ((50, 50), (50, 50), (0, 0)), constant_values=250)
        for each in (pixels, 255 * (pixels / 255) ** 2, 0.6 * pixels, on_glass):
            assert not codes_of(each.astype(np.uint8)).any(), path


def test_sheets_of_strong_dab_stay_in():
    pixels = 255 * (immunohistochemistry() / 255) ** 2.5
    assert not codes_of(pixels.astype(np.uint8), 0.5).any()


@pytest.mark.parametrize("stain", [(0.14, 0.28, 0.39), (0.2, 0.21, 0.09)])
def test_a_band_of_brown_or_blue_epithelium_is_no_fold(ki67, stain):
    cytoplasm = 10 ** -(band(ki67.shape, 1, 70)[..., None] * np.array(stain))
    assert not codes_of((ki67 * cytoplasm).astype(np.uint8)).any()


def test_a_coarse_scan_is_not_called_blurred(made_ihc):
    assert not codes_of(made_ihc[::4, ::4], 4).any()


def test_a_stroke_across_four_tiles_is_found_as_in_a_picture_and_only_those_are_read(made_ihc):
    picture = inked(made_ihc, 1, "black", 80, depth=0.5)[0]
    scan = np.pad(picture, ((829, 2000), (835, 2000), (0, 0)), constant_values=245)
    found = []
    for pixels, area in ((picture, shapely.box(0, 0, 400, 400)), (scan, shapely.box(835, 829, 1235, 1229))):
        detect_artefacts(store := store_for(array_slide(pixels, 1, "a"), None), area)
        found.append(
            shapely.transform(found_artefacts(store).within(area).region, lambda at, to=area: at - to.bounds[:2])
        )
    assert found[0].area > 80 * 400
    assert found[0].hausdorff_distance(found[1]) < 20
    tiles = sorted(store.folder.glob("tissue/artefacts-*/*"))
    assert [path.stem for path in tiles] == ["0_0", "0_1", "1_0", "1_1"]
    whole = found_artefacts(store).region
    tiles[0].write_bytes(b"damaged")
    detect_artefacts(store, area)
    assert found_artefacts(store).region.equals(whole)


def test_stains_are_estimated_from_fields_without_ink(made_ihc):
    clean = made_ihc[:128, :128]
    assert [each is clean for each in unspoiled([clean // 2, clean, inked(clean, 1, "green", 60)[0]])] == [True]
    assert len(unspoiled([clean // 2])) == 1
