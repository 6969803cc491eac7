import json
import os
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import openslide
import pytest
import shapely
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from made import tissue, write_pyramid
from made.embeddings import SMALL
from napari_pluto import EmbeddingSettings, PlutoError, Slide, embed, open_slide
from napari_pluto.analysis.embed import encoding
from napari_pluto.analysis.embed.analysis import Embed
from napari_pluto.analysis.embed.plan import plan_embedding
from napari_pluto.analysis.tissue.finding import save_correction
from napari_pluto.models.backbone.starting_weights import REPOSITORY
from napari_pluto.progress import SILENT
from napari_pluto.project.project import store_for
from napari_pluto.slide.embedding_grid import EmbeddingGrid
from napari_pluto.slide.opening import array_slide
from napari_pluto.storage.embeddings.tiles import Tiles

pytestmark = pytest.mark.usefixtures("two_cores")


@pytest.fixture
def slide(tmp_path):
    """Its 950 small tiles take two reads, and fill more than one of the store's chunks."""
    return open_slide(write_pyramid(tmp_path / "case.tif", np.tile(tissue(200), (2, 3, 1))))


def stored_embeddings(slide, settings, out, **options):
    return Embed.from_settings(settings, **options).stored(store_for(slide, out))


def pictures(embeddings):
    side = embeddings.origin.settings["tile_size"]
    return embeddings.features().reshape(-1, side, side, 3)


def assert_same(found, expected):
    np.testing.assert_array_equal(found.tiles.corners, expected.tiles.corners)
    np.testing.assert_array_equal(found.features(), expected.features())


def stop_after(count):
    def on_progress(done, total):
        if done >= count:
            raise CancelledError

    return on_progress


grids = st.builds(
    lambda width, height, scale, stride, overlap: EmbeddingGrid(width, height, scale, stride + overlap, stride),
    st.integers(20, 300),
    st.integers(20, 300),
    st.sampled_from([0.5, 1, 1.944, 2]),
    st.integers(12, 40),
    st.integers(0, 70),
)


def labelled_nuclei_of(grid, chosen):
    tiles = Tiles(grid.corners(np.argwhere(chosen)[:, ::-1]), grid.side, grid.step)
    return shapely.box(*tiles.square_corners.T, *(tiles.square_corners + tiles.stride).T)


@given(grids, st.integers(0, 1000))
def test_cells_are_those_that_touch_the_tissue_or_the_region_and_they_cover_it(grid, seed):
    random = np.random.default_rng(seed)
    mask = random.random(random.integers(1, 12, 2)) < 0.2
    mask[-1, -1] = True
    size = np.divide([grid.width, grid.height], mask.shape[::-1])
    places = np.argwhere(mask)[:, ::-1]
    specks = shapely.union_all(shapely.box(*(places * size).T, *((places + 1) * size).T))
    ring = shapely.Point(random.uniform(0, 20, 2)).buffer(90).difference(shapely.Point(0, 0).buffer(15))
    on_slide = ring.intersection(shapely.box(0, 0, grid.width, grid.height))
    for chosen, area in ((grid.squares_on(mask), specks), (grid.squares_in(ring), on_slide)):
        overlaps = shapely.area(shapely.intersection(labelled_nuclei_of(grid, chosen), area))
        assert overlaps.min() > 0
        assert overlaps.sum() == pytest.approx(area.area, rel=1e-5)


@pytest.mark.parametrize(("size", "stride"), [(32, 32), (48, 16), (32, 21)])
def test_tiles_hold_the_pixels_at_their_corners_and_a_mirror_past_the_edge(encoder, size, stride):
    pixels = tissue(150)[:97]
    found = embed(array_slide(pixels, 0.5, "a"), EmbeddingSettings(tile_size=size, stride=stride), tissue_only=False)
    padded = np.pad(pixels, ((size, size), (size, size), (0, 0)), "symmetric")
    expected = [padded[y : y + size, x : x + size] for x, y in found.tiles.corners.astype(int) + size]
    np.testing.assert_array_equal(pictures(found), expected)
    raster = found.tiles.raster()
    assert raster.index.ravel().tolist() == list(range(len(found)))
    assert -stride < raster.left <= 0 < raster.left + raster.index.shape[1] * stride - 150 + 1 <= stride


@pytest.mark.parametrize("tile_mpp", [0.5, 0.97, 1.3])
def test_tiles_of_a_real_slide_match_openslide(encoder, cmu, tile_mpp):
    found = embed(cmu, EmbeddingSettings(tile_size=64, tile_mpp=tile_mpp), region=shapely.box(1000, 900, 1300, 1100))
    side = found.tiles.side
    assert side * 0.499 == pytest.approx(64 * tile_mpp, rel=0.03)
    with openslide.OpenSlide(cmu) as oracle:
        whole = oracle.read_region((0, 0), 0, oracle.dimensions).convert("RGB")
    for (x, y), picture in zip(found.tiles.corners, pictures(found), strict=True):
        expected = whole.resize((64, 64), Image.Resampling.LANCZOS, (x, y, x + side, y + side))
        assert np.abs(picture - np.asarray(expected)).mean() < 1


@pytest.mark.parametrize(("stride", "count"), [(96, 1), (32, 9), (40, 9)])
def test_a_picture_of_one_tile_has_a_tile_that_is_the_picture(encoder, stride, count):
    settings = EmbeddingSettings(tile_size=96, tile_mpp=0.97, stride=stride)
    found = embed(array_slide(tissue(96), 0.97, "tile"), settings)
    assert len(found) == count
    np.testing.assert_array_equal(pictures(found)[count // 2], tissue(96))


def test_overlapping_tiles_are_read_about_once(encoder, monkeypatch):
    read, asked = Slide.read_resized, []
    monkeypatch.setattr(Slide, "read_resized", lambda *args: asked.append(args[2] * args[3]) or read(*args))
    embed(array_slide(tissue(400), 0.5, "a"), EmbeddingSettings(tile_size=16, stride=8), tissue_only=False)
    assert sum(asked) < 1.1 * 400**2


def test_the_store_is_plain_zarr_and_gives_any_rows(encoder, slide, tmp_path):
    found = pickle.loads(pickle.dumps(embed(slide, SMALL, out=tmp_path, tissue_only=False)))
    (folder,) = store_for(slide, tmp_path).folder.glob("embeddings/*")
    features, corners = (zarr.open_array(folder / name, mode="r")[:] for name in ("features.zarr", "corners.zarr"))
    expected = features[np.lexsort(corners.T)]
    np.testing.assert_array_equal(np.concatenate(list(found.batches())), expected)
    rows = np.random.default_rng(0).integers(0, len(found), 700)
    np.testing.assert_array_equal(found.take(rows), expected[rows])
    assert found.take([]).shape == (0, 768)


def test_stored_tiles_are_reused_as_the_tissue_changes_and_never_for_other_settings(encoder, slide, tmp_path):
    assert len(embed(slide, SMALL, out=tmp_path, region=shapely.box(100, 0, 160, 32))) == 8
    save_correction(store_for(slide, tmp_path), np.array([[True, False, False]]))
    assert stored_embeddings(slide, SMALL, tmp_path) is None
    grown = embed(slide, SMALL, out=tmp_path)
    assert sum(encoder.sizes) == len(grown) == 13 * 25
    assert_same(grown, embed(slide, SMALL, out=tmp_path / "fresh", region=shapely.box(0, 0, 200, 400)))
    save_correction(store_for(slide, tmp_path), np.array([[True, False, False], [False, False, False]]))
    assert len(stored_embeddings(slide, SMALL, tmp_path)) == 13 * 13
    assert stored_embeddings(slide, EmbeddingSettings(tile_size=16, patch_size=8), tmp_path) is None
    assert stored_embeddings(slide.with_mpp(0.501), SMALL, tmp_path) is None


def test_a_view_gets_only_the_tissue_in_it(encoder, slide, tmp_path):
    store = store_for(slide, tmp_path)
    save_correction(store, np.array([[True, False, False]]))
    found = Embed.from_settings(SMALL, within=shapely.box(160, 0, 400, 16)).run(store, SILENT)
    assert found.tiles.corners.tolist() == [[160, 0], [176, 0], [192, 0]]
    so_far, wanted = Embed.from_settings(SMALL).stored_so_far(store)
    assert (len(so_far), wanted) == (3, 13 * 25)


@pytest.mark.parametrize("spelling", [{"patch_size": None}, {"depth": 12}, {"patch_size": None, "depth": 12}])
def test_a_store_is_found_however_it_recorded_the_defaults(encoder, slide, tmp_path, spelling):
    store, area = store_for(slide, tmp_path), shapely.box(0, 0, 32, 32)
    plan = plan_embedding(store, SMALL.model_copy(update=spelling), area)
    first = encoding.embed_missing(store, plan, SMALL, "auto", SILENT)
    assert first.origin.settings.items() >= spelling.items()
    assert_same(embed(slide, SMALL, out=tmp_path, region=area), first)
    assert sum(encoder.sizes) == 4
    assert stored_embeddings(slide, EmbeddingSettings(backbone=REPOSITORY, tile_size=16), tmp_path, region=area) is None


def test_a_cancelled_run_of_the_real_network_resumes_to_the_same_numbers(tmp_path, monkeypatch):
    slide, settings = array_slide(tissue(330), 0.45, "a"), EmbeddingSettings(tile_size=32)
    monkeypatch.setattr(encoding.warm_encoder(settings, "auto"), "batch", 32)
    with pytest.raises(CancelledError):
        embed(slide, settings, out=tmp_path, on_progress=stop_after(1))
    totals = set()
    resumed = embed(slide, settings, out=tmp_path, on_progress=lambda done, total: totals.add(total))
    assert 0 < max(totals) < len(resumed)
    assert_same(resumed, embed(slide, settings, out=tmp_path / "unbroken"))


def test_a_run_that_is_killed_between_its_writes_resumes(encoder, slide, tmp_path):
    script = f"""
import os, made.embeddings as made
from napari_pluto import embed
from napari_pluto.analysis.embed import encoding
from napari_pluto.storage.embeddings import store
encoding.warm_encoder, encoding._SAVE_SECONDS, write = lambda *_: made.PixelEncoder(), 0, store._write
store._write = lambda folder, start, *rest: os._exit(9) if start > 20 and "corners" in folder.name else write(
    folder, start, *rest)
embed({str(slide.path)!r}, made.SMALL, out={str(tmp_path)!r}, tissue_only=False)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 9
    resumed = embed(slide, SMALL, out=tmp_path, tissue_only=False)
    assert sum(encoder.sizes) == len(resumed) - 25
    assert_same(resumed, embed(slide, SMALL, out=tmp_path / "unbroken", tissue_only=False))


@pytest.mark.filterwarnings("ignore:Another run")
def test_two_runs_at_once_do_each_tile_once(encoder, slide, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: embed(slide, SMALL, out=tmp_path, tissue_only=False), range(2))
    assert sum(encoder.sizes) == len(first)
    assert sum(size < encoder.batch for size in encoder.sizes) <= 1  # Batches run on from one block to the next.
    assert_same(first, second)


@pytest.mark.parametrize("name", ["features.zarr/c.1.0", "features.zarr/c.0.0", "corners.zarr/c.0.0", "f*/zarr.json"])
def test_what_is_damaged_is_done_again(encoder, slide, tmp_path, name):
    expected = embed(slide, SMALL, out=tmp_path, tissue_only=False).features()
    for path in store_for(slide, tmp_path).folder.glob(f"embeddings/*/{name}"):
        path.write_bytes(path.read_bytes()[:30])
    assert stored_embeddings(slide, SMALL, tmp_path, tissue_only=False) is None
    np.testing.assert_array_equal(embed(slide, SMALL, out=tmp_path, tissue_only=False).features(), expected)


def test_a_newer_store_is_refused(encoder, slide, tmp_path):
    embed(slide, SMALL, out=tmp_path, region=shapely.box(0, 0, 9, 9))
    (path,) = store_for(slide, tmp_path).folder.glob("embeddings/*/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    with pytest.raises(PlutoError, match="newer napari-pluto"):
        embed(slide, SMALL, out=tmp_path)


def test_coarse_slides_and_glass_are_named(encoder, data):
    with pytest.raises(PlutoError, match="too coarse at 28"):
        embed(data / "slides" / "dicom")
    with pytest.warns(UserWarning, match="much coarser, at 1 microns"):
        assert len(embed(array_slide(tissue(32), 1, "a"), SMALL)) == 16
    with warnings.catch_warnings(action="error"):
        embed(array_slide(tissue(32), 0.6, "a"), SMALL)
    glass = array_slide(np.full((300, 300, 3), 245, np.uint8), 0.5, "glass")
    with pytest.warns(UserWarning, match="No tissue"):
        assert len(embed(glass, SMALL)) == 0
    assert len(stored_embeddings(glass, SMALL, None)) == 0


@given(st.lists(st.tuples(st.integers(0, 255), st.integers(0, 255)), min_size=1, max_size=5))
def test_a_raster_puts_tiles_that_share_no_grid_within_a_sixtieth_of_their_side(offsets):
    tiles = Tiles(np.array(offsets, float) + 600 * np.arange(len(offsets))[:, None], 256, 256)
    raster = tiles.raster()
    for number, corner in enumerate(tiles.corners):
        cells = np.argwhere(raster.index == number)[:, ::-1]
        edges = np.array([cells.min(axis=0), cells.max(axis=0) + 1]) * raster.step + [raster.left, raster.top]
        assert np.abs(edges - [corner, corner + 256]).max() <= 256 / 60
