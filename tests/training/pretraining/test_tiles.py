"""Where pretraining's tiles come from."""

import json
import tracemalloc
from collections import Counter
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
import shapely
from PIL import Image

from faulty_device import Heard
from made import write_pyramid
from made.slides import write_dicom, write_mrxs, write_ome_zarr, write_vms
from napari_pluto.errors import PlutoError
from napari_pluto.slide.slide import Slide
from pluto_training.pretraining.data.catalogue import FileGroup, group_shares, read_entry, read_groups, write_catalogue
from pluto_training.pretraining.data.finding import TissueFile, find_tissue_files
from pluto_training.pretraining.data.sampler import Sampler
from pluto_training.pretraining.data.views import cut_view, restain
from pluto_training.pretraining.plan import make_plan
from pluto_training.pretraining.recipe import PretrainRecipe, Tiles, Views

TISSUE = shapely.box(200, 300, 900, 800)


def speckled(height, width):
    grain = np.random.default_rng(0).integers(60, 220, (height // 8, width // 8, 1)).repeat(8, 0).repeat(8, 1)
    return (grain * [1, 0.6, 0.9]).astype(np.uint8)


def write_slide(path, mpp):
    pixels = np.full((1280, 1536, 3), 245, np.uint8)
    pixels[300:800, 200:900] = speckled(504, 704)[:500, :700]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_pyramid(path, pixels, mpp)
    return path


@pytest.fixture
def draw(tmp_path, monkeypatch):
    """Gives each tile's file, resolution and centre, and the faults."""
    read, reads = Slide.read_resized, []

    def noted(slide, box, width, height):
        if width == 32:
            centre = shapely.Point(box.left + box.width / 2, box.top + box.height / 2)
            reads.append((slide.path.name, slide.mpp and round(slide.mpp * box.width / width, 2), centre))
        return read(slide, box, width, height)

    def draw(folder, count, mpp=None, **tiles):
        write_catalogue(tmp_path / "files.sqlite", [find_tissue_files(folder)])
        sampler, faults, kept = Sampler(tmp_path / "files.sqlite", [1], [mpp], Tiles(size=32, **tiles)), [], []
        for seed in range(count):
            assert sampler(np.random.default_rng([0, seed]), np.random.default_rng(seed), faults).shape == (32, 32, 3)
            kept.append(reads[-1])
        return kept, faults

    monkeypatch.setattr(Slide, "read_resized", noted)
    return draw


def test_tiles_lie_on_tissue_and_are_balanced_over_slides_and_resolutions(tmp_path, draw):
    write_slide(tmp_path / "in/40x.tif", 0.25)
    write_slide(tmp_path / "in/deep/er/20x.tif", 0.5)
    (tmp_path / "in/broken.svs").write_bytes(b"II*\0 cut off")
    tiles, faults = draw(tmp_path / "in", 480)
    counts = Counter((name, mpp) for name, mpp, _ in tiles)
    wanted = {("40x.tif", mpp): 60 for mpp in (0.25, 0.5, 1, 2)} | {("20x.tif", mpp): 80 for mpp in (0.5, 1, 2)}
    assert counts == pytest.approx(wanted, abs=22)
    assert all(TISSUE.distance(centre) < 40 / 0.25 for *_, centre in tiles)
    assert {fault.split()[0] for fault in faults} == {"broken.svs"}


def test_the_shares_of_annotations_and_of_images_are_kept(tmp_path, draw):
    write_slide(tmp_path / "in/case.tif", 0.25)
    ring = shapely.box(400, 400, 460, 460).difference(shapely.box(410, 410, 450, 450))
    feature = {"type": "Feature", "geometry": ring.__geo_interface__, "properties": {"classification": {"name": "A"}}}
    (tmp_path / "in/case.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    for number in range(8):
        Image.fromarray(speckled(64, 64)).save(tmp_path / f"in/field{number}.JPG")
    tiles, faults = draw(tmp_path / "in", 300, annotated_share=0.6, image_share=0.2)
    assert sum(name.startswith("field") for name, *_ in tiles) == pytest.approx(60, abs=20)
    assert sum(ring.distance(centre) < 1.5 for *_, centre in tiles) == pytest.approx(0.8 * 0.6 * 300, abs=25)
    assert not faults


def test_a_stray_thumbnail_among_slides_is_seldom_drawn():
    assert group_shares([FileGroup(0, "image", 1, 1), FileGroup(0, "slide", 2, 50)], [1], Tiles())[0] < 0.001


def test_with_nothing_to_read_the_cause_is_named(tmp_path, draw):
    (tmp_path / "in").mkdir()
    Image.new("RGB", (64, 64), "white").save(tmp_path / "in/glass.png")
    with pytest.raises(PlutoError, match="blank"):
        draw(tmp_path / "in", 1)


def test_each_slide_is_found_once_and_no_mask_or_part_of_a_slide_is_taken_for_an_image(tmp_path):
    pixels = speckled(256, 256)
    for name in (
        "set/images/a.png",
        "set/instances/a.png",
        "set/classes/a.png",
        "scored/b.png",
        ".hidden/c.png",
        "run/pictures/d.png",
    ):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / name)
    (tmp_path / "run/metrics.jsonl").touch()
    (tmp_path / "x/series").mkdir(parents=True)
    write_dicom(tmp_path / "x/series", pixels)
    write_mrxs(tmp_path / "x/case.mrxs", pixels)
    write_ome_zarr(tmp_path / "x/ome.zarr", pixels)
    write_vms(tmp_path / "x/old.vms", pixels)
    (tmp_path / "set/images/up").symlink_to(tmp_path)
    found = sorted(
        each.path.relative_to(tmp_path).as_posix() for each in find_tissue_files(tmp_path, tmp_path / "scored")
    )
    assert found == ["set/images/a.png", "x/case.mrxs", "x/old.vms", "x/ome.zarr", "x/series/level1.dcm"]


def test_a_catalogue_holds_no_names_in_memory_and_keeps_odd_ones(tmp_path):
    def peak_of_writing(path):
        names = (f"/tiles/\udcff {number:06}.png" for number in reversed(range(10_000)))
        tracemalloc.start()
        write_catalogue(path, [(TissueFile(Path(name), is_image=True) for name in names)])
        (group,), peak = read_groups(path), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (group.count, read_entry(path, group.first + 7).path.name) == (10_000, "\udcff 000007.png")
        return peak

    # pathlib interns names, so either run may be the one in which Python rebuilds its whole table of those.
    assert min(peak_of_writing(tmp_path / f"a?b#{run}.sqlite") for run in range(2)) < 500_000


def test_views_keep_their_scale_and_come_in_all_orientations_and_many_stains():
    ramps = np.stack([*np.mgrid[:250, :250], np.zeros((250, 250))], axis=-1).astype(np.uint8)
    random, orientations = np.random.default_rng(0), set()
    for _ in range(80):
        view = cut_view(ramps, 40, 16, Views(zoom=1.1), random).astype(float)
        assert view.shape == (48, 48, 3)
        steps = np.array([view[44, 4] - view[4, 4], view[4, 44] - view[4, 4]])[:, :2] / 40
        assert np.abs(steps).max(axis=1) == pytest.approx([1, 1], abs=0.2)
        orientations.add(str(steps.round().astype(int)))
    assert len(orientations) == 8
    tile = speckled(32, 32)
    assert np.std([restain(tile, 0.8, random).mean(axis=(0, 1)) for _ in range(20)], axis=0).min() > 5
    assert restain(tile, 0, random) is tile


def test_a_catalogue_can_lie_on_a_windows_share(tmp_path, monkeypatch):
    """The URI of a share has its server as the host. Linux reads //tmp as /tmp, so the first folder stands in."""
    monkeypatch.setattr(Path, "as_uri", lambda path: f"file:/{quote(str(path))}")
    write_catalogue(path := tmp_path / "run #1" / "files.sqlite", [[TissueFile(Path("a.png"), True, 0.5, None)]])
    assert read_entry(path, 1).path == Path("a.png")


def test_a_given_mpp_is_for_the_files_that_have_none_and_overrides_only_if_all_have_one(tmp_path):
    def resolutions():
        plan = make_plan([tmp_path / "in"], PretrainRecipe(), 1.0)
        write_catalogue(tmp_path / "files.sqlite", [plan.files_with_mpp(0, heard)])
        entries = (read_entry(tmp_path / "files.sqlite", 1 + at) for at in range(len(list(plan.files(0)))))
        return {entry.path.name: entry.mpp for entry in entries}

    heard = Heard()
    write_slide(tmp_path / "in/scan.tif", 0.25)
    assert resolutions() == {"scan.tif": 1.0}
    for name in ("a.jpg", "b.png"):
        Image.fromarray(speckled(64, 64)).save(tmp_path / "in" / name)
    assert resolutions() == {"scan.tif": 0.25, "a.jpg": 1.0, "b.png": 1.0}
    assert ["overrides" in heard.warnings[0], "not for scan.tif (0.25)" in heard.warnings[1]] == [True, True]
