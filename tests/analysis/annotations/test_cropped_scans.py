"""HDF5 coordinates on scans that are cropped to their bounds. OpenSlide is the oracle, as CLAM and TRIDENT use it."""

import json
from pathlib import Path

import h5py
import numpy as np
import openslide
import pytest

import made.slides
import napari_pluto as pluto
from made.embeddings import write_features
from napari_pluto.storage.embeddings.hdf5 import read_h5

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SETTINGS = pluto.EmbeddingSettings(tile_size=64, tile_mpp=0.25)
IMPORTED = pluto.EmbeddingSettings(backbone="imported:other")
CORNERS = np.array([[0, 0], [64, 0], [0, 64], [64, 64]])


@pytest.fixture(params=[("a.mrxs", made.slides.write_mrxs), ("a.scn", made.slides.write_scn)], ids=["mrxs", "scn"])
def slide(request, tmp_path):
    shades = np.random.default_rng(0).permutation(np.arange(30, 190, 10, np.uint8)).reshape(4, 4, 1)
    name, write = request.param
    return pluto.open_slide(write(tmp_path / name, np.kron(shades, np.ones((64, 64, 3), np.uint8))))


def imported(run, slide, path, out="out"):
    code, _, errors = run(
        "embed", slide.path, "--out", out, "--import-h5", path, "--backbone", "other", "--export", "h5"
    )
    assert code == 0, errors
    return pluto.embed(slide, IMPORTED, out=out)


def test_openslide_finds_each_exported_tile_at_its_coords(slide, encoder, tmp_path):
    embeddings = pluto.embed(slide, SETTINGS, tissue_only=False).subset(np.arange(12))
    embeddings.export(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as file, openslide.OpenSlide(slide.path) as oracle:
        assert (file["coords"].attrs["level0_width"], file["coords"].attrs["level0_height"]) == oracle.dimensions
        for theirs, (x, y) in zip(file["coords"][:].tolist(), embeddings.tiles.corners, strict=True):
            seen = np.asarray(oracle.read_region(theirs, 0, (64, 64)).convert("RGB"))
            assert seen.mean() == pytest.approx(slide.read((x, y, x + 64, y + 64), 0.25).mean(), abs=2)
    assert np.array_equal(read_h5(tmp_path / "a.h5").tiles.corners, embeddings.tiles.corners)


@pytest.mark.parametrize("tool", ["CLAM", "TRIDENT"])
def test_another_tools_tiles_land_on_their_tissue_and_leave_as_they_came(run, slide, tool):
    with openslide.OpenSlide(slide.path) as oracle:
        coords = CORNERS + [int(oracle.properties[f"openslide.bounds-{axis}"]) for axis in "xy"]
        sizes = dict(zip(("level0_width", "level0_height"), oracle.dimensions, strict=True))
    write_features(Path("theirs.h5"), coords, **(sizes if tool == "TRIDENT" else {}))
    assert np.array_equal(imported(run, slide, "theirs.h5").tiles.corners, CORNERS)
    with h5py.File("out/a.h5") as file:
        assert np.array_equal(file["coords"][:], coords)
    assert np.array_equal(imported(run, slide, "out/a.h5", "again").tiles.corners, CORNERS)


def test_a_file_that_records_the_scanned_areas_size_counts_from_there(run, slide):
    write_features(Path("theirs.h5"), CORNERS, level0_width=256, level0_height=256)
    assert np.array_equal(imported(run, slide, "theirs.h5").tiles.corners, CORNERS)


def test_what_version_1_imported_without_the_offset_is_moved(run, slide):
    write_features(Path("theirs.h5"), CORNERS + slide.origin, level0_width=256, level0_height=256)
    with pytest.MonkeyPatch.context() as patch:  # It stored the coordinates as they were, and no offset.
        patch.setattr("napari_pluto.analysis.embed.importing._count_off", lambda *_: 0)
        imported(run, slide, "theirs.h5")
    (path,) = Path("out").rglob("import-*/manifest.json")
    manifest = json.loads(path.read_text())
    del manifest["origin"]["glass"]
    path.write_text(json.dumps(manifest))
    assert np.array_equal(pluto.embed(slide, IMPORTED, out="out").tiles.corners, CORNERS)


def test_version_1s_own_export_counts_from_the_scanned_area(run, slide, encoder):
    embeddings = pluto.embed(slide, SETTINGS, tissue_only=False)
    embeddings.export("old.h5")
    with h5py.File("old.h5", "r+") as file:
        note = json.loads(file.attrs["napari_pluto"]) | {"format_version": 1}
        del note["origin"]["glass"]
        file.attrs["napari_pluto"], file["coords"][:] = json.dumps(note), embeddings.tiles.corners
    assert run("embed", slide.path, "--out", "out", "--import-h5", "old.h5", "--export", "h5")[0] == 0
    with h5py.File("out/a.h5") as file:
        assert np.array_equal(file["coords"][:], embeddings.tiles.corners + slide.origin)


def test_the_offset_is_exported_while_the_slide_is_away(run, slide, encoder):
    assert run("embed", slide.path, "--out", "out", "--tile-size", 64, "--tile-mpp", 0.25, "--all-area")[0] == 0
    slide.path.unlink()
    assert run("export", "out", "--to", "away", "--export", "h5")[0] == 0
    with h5py.File("away/a.h5") as file:
        assert file["coords"][0].tolist() == list(slide.origin)
