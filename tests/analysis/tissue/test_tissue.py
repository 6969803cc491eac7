import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo
from scipy import ndimage
from skimage.measure import regionprops

import made
from napari_pluto import Box, PlutoError, open_slide
from napari_pluto.analysis.tissue import finding
from napari_pluto.analysis.tissue.finding import find_tissue, forget_correction, save_correction, saved_correction
from napari_pluto.progress import Progress
from napari_pluto.project.project import store_for
from napari_pluto.slide import tissue as detector
from napari_pluto.slide.opening import array_slide
from napari_pluto.storage.tissue import Tissue

MPP, SIDE = 4.0, 600
SECTION = np.s_[200:328, 200:328]
SECTION_PIXELS = np.asarray(Image.fromarray(made.tissue(512)).reduce(4))
PENS = {"green": (40, 150, 110), "blue": (30, 80, 190), "black": (35, 33, 42), "red": (225, 50, 65)}


def detect(pixels, mpp=MPP):
    slide = array_slide(pixels.clip(0, 255).astype(np.uint8), mpp, "made")
    return Tissue(detector.detect_tissue(slide), slide.width, slide.height, mpp, False)


def pixels_kept(tissue):
    return np.asarray(Image.fromarray(tissue.mask).resize((tissue.width, tissue.height)))


def scan(density=1.0):
    """2.4 mm of noisy glass with a section on it."""
    pixels = np.random.default_rng(0).normal(243, 0.7, (SIDE, SIDE, 3))
    pixels[SECTION] *= (SECTION_PIXELS / 255) ** density
    return pixels


def assert_keeps_the_section_alone(pixels, stray=0.002):
    kept = pixels_kept(detect(pixels)).copy()
    assert kept[SECTION][SECTION_PIXELS.min(axis=2) < 190].all()
    kept[185:343, 185:343] = False
    assert kept.mean() <= stray


def with_stroke(pixels, colour, ends):
    """Translucent and streaky, with a soft rim."""
    stroke = Image.new("L", (SIDE, SIDE))
    ImageDraw.Draw(stroke).line(ends, 255, 100, joint="curve")
    streaks = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(SIDE, SIDE)), (2, 15))
    thickness = ndimage.gaussian_filter(np.asarray(stroke) / 255, 3) * (1 + 0.06 * streaks / streaks.std())
    return pixels * (np.array(colour) / 255) ** thickness[..., None]


@pytest.mark.parametrize("density", [0.2, 1, 3])
def test_pale_and_dark_tissue_is_kept_and_glass_dropped(density):
    assert_keeps_the_section_alone(scan(density), stray=0)


@pytest.mark.parametrize("tint", [(0.7, 0.7, 0.7), (1, 0.96, 0.85), (0.9, 0.95, 1), (1, 0.95, 0.98)])
def test_tinted_and_vignetted_glass_is_dropped(tint):
    y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    assert_keeps_the_section_alone(scan() * tint * (1 - 0.15 * (x**2 + y**2))[..., None])


@pytest.mark.parametrize("pen", PENS)
def test_pen_on_glass_is_dropped(pen):
    stroke = [(60, 90), (300, 70), (500, 150), (520, 400), (300, 520)]
    assert_keeps_the_section_alone(with_stroke(scan(), PENS[pen], stroke), stray=0.01)


def test_tissue_that_shows_through_pen_is_kept():
    assert_keeps_the_section_alone(with_stroke(scan(), (130, 200, 170), [(20, 260), (580, 270)]), stray=0.01)


def test_a_coverslips_edge_dust_and_black_background_are_dropped():
    pixels = scan()
    for row in range(SIDE):
        pixels[row, 500 + row // 20 : 506 + row // 20] *= 0.5
    pixels[50:53, 300:303] *= 0.3
    pixels[:, :80] = np.random.default_rng(2).integers(0, 4, (SIDE, 80, 3))
    assert_keeps_the_section_alone(pixels, stray=0)


def test_fat_is_kept():
    y, x = np.mgrid[:1200, :1200]
    walls = (np.minimum(x % 60, (y + x // 60 * 30) % 60) == 0) & (np.maximum(abs(x - 600), abs(y - 600)) <= 300)
    kept = pixels_kept(detect(np.where(walls[..., None], (225, 195, 215), 243), mpp=2.0))
    assert kept[330:870, 330:870].all()
    assert kept.mean() < 0.3


def test_transparent_pixels_are_not_tissue(tmp_path):
    pixels = np.dstack([np.tile(made.tissue(256), (2, 2, 1)), np.full((512, 512), 255, np.uint8)])
    pixels[150:350, 150:350, 3] = 0
    Image.fromarray(pixels).save(tmp_path / "holed.png")
    kept = pixels_kept(find_tissue(store_for(open_slide(tmp_path / "holed.png", 1.0), tmp_path)))
    assert kept[pixels[..., 3] > 0].all()
    assert not kept[200:300, 200:300].any()


@pytest.mark.parametrize("value", [0, 128, 243, 255])
@pytest.mark.parametrize("mpp", [0.25, 8.0])
def test_a_blank_picture_has_no_tissue(value, mpp):
    tissue = detect(np.full((200, 300, 3), value), mpp)
    assert tissue.region.is_empty
    assert tissue.area_mm2 == 0


@given(st.integers(1, 200), st.integers(1, 200), st.sampled_from([0.1, 0.25, 0.5, 2.0, 30.0]))
def test_a_picture_that_is_all_tissue_is_kept_to_its_corners(width, height, mpp):
    tissue = detect(made.discs([(20, 20)], (height, width))[0], mpp)
    assert tissue.region.equals(shapely.box(0, 0, width, height))
    assert tissue.area_mm2 == pytest.approx(width * height * mpp**2 / 1e6)


@pytest.mark.parametrize("colour", [(70, 40, 130), (175, 185, 215), (110, 70, 40)])
def test_sparse_cells_on_glass_are_kept(colour):
    centres = np.vstack([np.random.default_rng(0).uniform(0, 1200, (20, 2)), [(1, 1), (1199, 600)]])
    is_cell = made.discs(centres, (1200, 1200), radius=3.5)[1] > 0
    tissue = detect(np.where(is_cell[..., None], colour, 243), mpp=1.0)
    assert shapely.contains_xy(tissue.region, centres).all()
    assert tissue.mask.mean() < 0.25


def test_blocks_leave_no_seams(monkeypatch):
    pixels = with_stroke(scan(), PENS["blue"], [(20, 20), (580, 500)])
    whole = detect(pixels).mask
    monkeypatch.setattr(detector, "_BLOCK_SQUARES", 70)
    assert np.mean(detect(pixels).mask != whole) < 1e-4


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=14), fill=st.nothing()), st.integers(14, 200_000))
def test_the_region_is_valid_and_follows_the_mask(mask, side):
    region = Tissue(mask, side, side + 1, 0.5, True).region
    assert region.is_valid
    assert region.is_empty or shapely.box(0, 0, side, side + 1).covers(region)
    rows, columns = np.indices(mask.shape) + 0.5
    inside = shapely.contains_xy(region, columns * side / mask.shape[1], rows * (side + 1) / len(mask))
    assert np.array_equal(inside, mask)


def test_islands_within_holes_are_outlined():
    mask = np.abs(np.indices((21, 21)) - 10).max(axis=0) % 4 < 2
    region = Tissue(mask, 21, 21, 0.5, True).region
    assert region.is_valid
    assert sorted(len(part.interiors) for part in region.geoms) == [0, 1, 1]


@pytest.fixture
def slide(tmp_path):
    return open_slide(made.write_pyramid(tmp_path / "scan.tif", scan().astype(np.uint8), MPP))


@pytest.fixture
def store(slide, tmp_path):
    return store_for(slide, tmp_path)


class Cancelled(Progress):
    def check(self):
        raise KeyboardInterrupt


def test_a_detection_is_cached_for_its_mpp_and_detector(slide, store, tmp_path, monkeypatch):
    cancel = Cancelled()
    with pytest.raises(KeyboardInterrupt):
        find_tissue(store, cancel)
    assert not list(tmp_path.rglob("*.png"))
    mask = find_tissue(store).mask
    assert np.array_equal(find_tissue(store, cancel).mask, mask)
    (cache,) = tmp_path.rglob("*.png")
    cache.write_bytes(cache.read_bytes()[:100])
    assert np.array_equal(find_tissue(store).mask, mask)
    with pytest.raises(KeyboardInterrupt):
        find_tissue(store_for(slide.with_mpp(2.0), tmp_path), cancel)
    monkeypatch.setattr(finding, "DETECTOR_VERSION", 99)
    with pytest.raises(KeyboardInterrupt):
        find_tissue(store, cancel)


def test_a_correction_holds_at_any_mpp_and_is_reset_in_one_project_alone(slide, tmp_path):
    default, left_half = store_for(slide, None), np.tile(np.arange(100) < 50, (100, 1))
    earlier = store_for(slide, tmp_path / "earlier")
    save_correction(default, left_half)
    assert not find_tissue(earlier).is_corrected
    with pytest.warns(UserWarning, match="copied into this project"):
        store = store_for(slide.with_mpp(1.0), tmp_path / "out")
    tissue = find_tissue(store)
    assert tissue.is_corrected
    assert tissue.region.bounds == pytest.approx((0, 0, SIDE / 2, SIDE), abs=3)
    assert tissue.area_mm2 == pytest.approx(0.18)
    assert not find_tissue(store, is_corrected=False).is_corrected
    save_correction(store, np.zeros((10, 10), bool))
    assert find_tissue(store).region.is_empty
    forget_correction(store)
    assert not find_tissue(store).is_corrected
    assert np.array_equal(find_tissue(default).mask, left_half)


def test_a_correction_that_cannot_be_read_is_never_passed_over(store):
    save_correction(store, find_tissue(store).mask)
    path = saved_correction(store)
    whole = path.read_bytes()
    for spoilt in (b"", whole[: len(whole) // 2]):
        path.write_bytes(spoilt)
        with pytest.raises(PlutoError, match="damaged"):
            find_tissue(store)
    text = PngInfo()
    text.add_text("napari_pluto.format_version", "2")
    Image.new("1", (4, 4)).save(path, pnginfo=text)
    with pytest.raises(PlutoError, match="newer"):
        find_tissue(store)


@pytest.mark.parametrize(("folder", "mpp", "every"), [("tnbc", 0.25, 6), ("nuinsseg", 0.22, 30)])
def test_labelled_nuclei_are_kept(data, folder, mpp, every):
    for path in sorted((data / "nuclei" / folder / "train" / "images").iterdir())[::every]:
        labels = np.asarray(Image.open(path.parent.parent / "instances" / f"{path.stem}.png"))
        rows, columns = np.reshape([each.centroid for each in regionprops(labels)], (-1, 2)).T + 0.5
        for density in (0.4, 1, 3):
            region = detect(255 * (np.asarray(Image.open(path).convert("RGB")) / 255) ** density, mpp).region
            assert shapely.contains_xy(region, columns, rows).all(), (path.name, density)


def test_a_real_slide_has_the_same_tissue_at_half_the_resolution(cmu, tmp_path):
    slide = open_slide(cmu)
    halved = slide.read(Box(0, 0, slide.width, slide.height), 1.0)
    fine, coarse = find_tissue(store_for(slide, tmp_path)), detect(halved, 1.0)
    assert coarse.area_mm2 == pytest.approx(fine.area_mm2, rel=0.03)
    assert pixels_kept(coarse)[halved.min(axis=2) < 150].mean() > 0.9995
    assert 0.35 < fine.mask.mean() < 0.6
    assert shapely.get_num_coordinates(fine.region) < 300


def test_fragments_on_a_nearly_blank_slide_are_kept(data, tmp_path):
    tissue = find_tissue(store_for(next((data / "slides").glob("luna-*.svs")), tmp_path))
    assert shapely.contains_xy(tissue.region, [(2850, 2000), (5000, 6330), (8200, 7300)]).all()
    assert tissue.mask.mean() < 0.04
