import gc
from dataclasses import replace
from pathlib import Path

import dask
import numpy as np
import pytest
import tifffile
from PIL import Image

from made import tissue, write_pyramid
from made.slides import TILED
from napari_pluto import Box, PlutoError, open_slide
from napari_pluto.progress import progress_for
from napari_pluto.slide import overview
from napari_pluto.slide.formats import picture
from napari_pluto.slide.identity import PixelSource
from napari_pluto.slide.overview import build_overview, needs_overview
from napari_pluto.slide.pyramid import dask_pyramid
from napari_pluto.slide.slide import Level, Slide
from windows_rules import refuse_to_move_open_files

PIXELS = np.tile(tissue(256), (3, 9, 1))[:701, :2203]


@pytest.fixture
def small_is_large(monkeypatch):
    for module in (overview, picture):
        monkeypatch.setattr(module, "LARGE_PIXELS", 200_000)
    monkeypatch.setattr(overview, "_COARSEST_SIDE", 200)


def write_large(path):
    if path.name == "tiles.tif":
        tifffile.imwrite(path, PIXELS, **TILED)
    elif path.name == "shallow.tif":
        write_pyramid(path, PIXELS, factors=(2,))
    elif path.name == "strips.tif":
        tifffile.imwrite(path, PIXELS, compression="zstd")
    else:
        Image.fromarray(PIXELS).save(path, compress_level=0, quality=95, subsampling=0)
    return path


def counted_slide(*sides):
    """A slide of one grey, and the sizes of the reads from it."""
    reads = []

    def read(rows, columns):
        reads.append((rows.stop - rows.start) * (columns.stop - columns.start))
        return np.full((rows.stop - rows.start, columns.stop - columns.start, 3), 99, np.uint8)

    return Slide(Path("a"), PixelSource([], tuple), 0.25, tuple(Level(side, side, read) for side in sides)), reads


@pytest.mark.usefixtures("small_is_large")
@pytest.mark.parametrize("name", ["tiles.tif", "strips.tif", "shallow.tif", "a.png", "a.jpg"])
def test_an_overview_is_built_once_and_found_again(tmp_path, name):
    slide, progress = open_slide(write_large(tmp_path / name)), []
    assert needs_overview(slide)
    built = build_overview(slide, progress_for(lambda *step: progress.append(step)))
    assert progress == [(done, len(progress) - 1) for done in range(len(progress))]
    assert not needs_overview(open_slide(slide.path))
    moved = open_slide((tmp_path / name).rename(tmp_path / f"moved {name}"))
    reopened = build_overview(moved, progress_for(pytest.fail))
    assert not needs_overview(reopened)
    assert len(built.levels) == len(reopened.levels) == len(slide.levels) + 2
    for level in reopened.levels[-2:]:
        expected = np.asarray(Image.fromarray(PIXELS).resize((level.width, level.height), Image.Resampling.LANCZOS))
        assert np.abs(level.read(slice(0, level.height), slice(0, level.width)) - expected.astype(int)).mean() < 5
    for_a_head = Box(0, 0, 400, 400), 100, 100
    assert (reopened.read_resized(*for_a_head) == slide.read_resized(*for_a_head)).all()
    assert len(build_overview(slide, progress_for(pytest.fail)).levels) == len(built.levels)


@pytest.mark.usefixtures("small_is_large")
def test_a_slide_with_other_pixels_gets_its_own_overview(tmp_path):
    build_overview(open_slide(path := write_large(tmp_path / "tiles.tif")))
    tifffile.imwrite(path, np.full_like(PIXELS, 200), **TILED)
    assert needs_overview(open_slide(path))
    assert (build_overview(open_slide(path)).levels[-1].read(slice(0, 9), slice(0, 9)) == 200).all()


@pytest.mark.usefixtures("small_is_large")
@pytest.mark.parametrize("at", [1, 3])
def test_a_cancelled_overview_leaves_nothing(tmp_path, pluto_home, at):
    def cancel(done, total):
        if done == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build_overview(open_slide(write_large(tmp_path / "tiles.tif")), progress_for(cancel))
    assert not [path for path in pluto_home.rglob("*") if path.is_file() and path.parent.name != "identities"]


@pytest.mark.usefixtures("small_is_large")
@pytest.mark.parametrize("kept", [0, 6, 3000])
def test_a_spoilt_overview_is_built_again(tmp_path, pluto_home, kept, monkeypatch):
    path = write_large(tmp_path / "tiles.tif")
    build_overview(open_slide(path))
    gc.collect()
    refuse_to_move_open_files(monkeypatch)
    file = next(pluto_home.rglob("*.tif"))
    file.write_bytes(file.read_bytes()[:kept])
    assert needs_overview(open_slide(path))
    assert not needs_overview(build_overview(open_slide(path)))


@pytest.mark.usefixtures("small_is_large")
def test_an_overview_that_another_run_has_built_and_holds_open_is_used(tmp_path, monkeypatch):
    def build_meanwhile(done, total):
        if done == 1:
            others.append(build_overview(open_slide(path)))

    path, others = write_large(tmp_path / "tiles.tif"), []
    refuse_to_move_open_files(monkeypatch)
    monkeypatch.setattr("napari_pluto.atomic._WAITS_SECONDS", ())
    assert len(build_overview(open_slide(path), progress_for(build_meanwhile)).levels) == len(others[0].levels)


@pytest.mark.usefixtures("small_is_large")
@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_half_of_a_large_picture_is_named_before_it_is_unpacked(tmp_path, name):
    path = write_large(tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(PlutoError, match="cut off"):
        open_slide(path)


@pytest.mark.parametrize("sides", [(200_000,), (200_000, 50_000), (200_000, 1500)])
def test_no_zoom_reads_much_of_a_slide_that_lacks_levels(sides):
    slide, reads = counted_slide(*sides)
    for level in dask_pyramid(slide):
        reads.clear()
        assert (np.asarray(level[:512, :512]) == 99).all()
        assert sum(reads) < 5_000_000


def test_a_picture_is_not_unpacked_for_its_first_frame():
    slide, reads = counted_slide(20_000)
    slide = replace(slide, levels=(replace(slide.levels[0], piecewise=False),))
    assert np.asarray(dask_pyramid(slide)[-1]).shape == (625, 625, 3)
    assert not reads


@pytest.mark.parametrize(
    "read",
    [
        lambda slide, level: np.asarray(level),
        lambda slide, level: np.asarray(level[5:, 5:]),
        lambda slide, level: np.asarray(level[..., 0].T),
        lambda slide, level: dask.compute(level.astype(float)),
        lambda slide, level: slide.read(Box(0, 0, 40_000, 40_000), 0.25),
        lambda slide, level: slide.read_resized(Box(0, 0, 40_000, 40_000), 1, 1),
    ],
)
def test_an_oversized_read_is_refused_before_it_starts(read):
    slide, reads = counted_slide(40_000)
    with pytest.raises(PlutoError, match="too much to read"):
        read(slide, dask_pyramid(slide)[0])
    assert not reads
