import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image

import napari_pluto as pluto
from made import write_pyramid
from made.embeddings import write_head
from made.maps import mottled
from napari_pluto.analysis.maps import analysis
from napari_pluto.analysis.maps.tiles import warm_mapper, with_margin
from napari_pluto.models.cards import find_head
from napari_pluto.models.maps.mapper import Mapper
from napari_pluto.project.project import store_for
from napari_pluto.tables import read_table


@pytest.fixture
def slide(tmp_path):
    write_pyramid(path := tmp_path / "a.tif", mottled((200, 300)), mpp=1.0)
    return path


def areas(path):
    return {row.cells["class"]: row.number("area_mm2") for row in read_table(path, ("class",))}


def test_a_stopped_run_resumes_and_tiled_equals_untiled(tmp_path, small_head, monkeypatch):
    pixels, totals = mottled((1100, 1190)), []
    write_pyramid(path := tmp_path / "a.tif", pixels, mpp=1.0)

    def stop_after_one(done, total):
        if done == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pluto.classify(path, small_head, tissue_only=False, on_progress=stop_after_one)
    described, describe = [], Mapper._describe_first
    monkeypatch.setattr(Mapper, "_describe_first", lambda *given: described.extend(got := describe(*given)) or got)
    found = pluto.classify(path, small_head, tissue_only=False, on_progress=lambda _, total: totals.append(total))
    assert set(totals) == {3}
    assert len(described) <= 9 * 10 - 7 * 7 + 12  # Two lanes may both need a window that neither has yet.

    whole, features = warm_mapper(small_head, "auto").map(pluto.open_slide(path).read((0, 0, 1190, 1100), 1.0))
    assert (found.shape, set(np.unique(found.labels()))) == ((275, 298), {0, 1, 2})
    assert np.abs(found.heatmap("stroma") * 255 - whole[2, :275, :298]).max() <= 3
    np.testing.assert_array_equal(found.stored_tiles.read((1, 1), "features"), with_margin(features)[:, 64:, 64:])


def test_glass_far_from_the_tissue_is_mapped_only_when_asked_for_and_changes_nothing(tmp_path, small_head):
    pixels = np.full((200, 900, 3), 243, np.uint8)
    pixels[:, :200] = mottled((200, 200))
    write_pyramid(path := tmp_path / "a.tif", pixels, mpp=1.0)
    found = pluto.classify(path, small_head)
    before, whole = found.heatmap("stroma"), replace(found, area=None)
    assert found.stored_tiles.blocks((0, 0)).sum(axis=1).tolist() == [2, 2, 0, 0, 0, 0, 0, 0]
    assert (found.missing_tiles(), whole.missing_tiles(), whole.labels()[:, 64:].any()) == ([], [(0, 0)], False)
    assert not pluto.classify(path, small_head, tissue_only=False).missing_tiles()
    assert before.any()
    np.testing.assert_array_equal(found.heatmap("stroma"), before)


def test_the_command_exports_follows_corrections_and_needs_no_head_later(run, slide, small_head, tmp_path, monkeypatch):
    head = shutil.copy(small_head, "mine.safetensors")
    code, table, _ = run("classify", slide, "--out", "study", "--head", head)
    assert (code, "epithelium mm²" in table) == (0, True)
    before = areas(tmp_path / "study" / "a.mine.csv")
    assert 0.02 < sum(before.values()) < 0.06
    monkeypatch.setattr(analysis, "warm_mapper", None)
    assert "skipped" in run("classify", "--out", "study")[1]

    pluto.open_strokes(slide, out="study").paint(shapely.box(-9, -9, 400, 400), "stroma")
    (tmp_path / head).unlink()
    shutil.rmtree(tmp_path / "study" / "pluto-results" / "heads")
    assert "corrections of the map are applied" in run("classify", "--out", "study")[2]
    slide.unlink()
    assert run("export", "study", "--to", "sent")[0] == 0
    for folder in ("study", "sent"):
        assert areas(tmp_path / folder / "a.mine.csv") == {"epithelium": 0, "stroma": 0.06}
        (only,) = pluto.read_annotations(tmp_path / folder / "a.mine.geojson")
        assert (only.class_name, only.geometry.bounds) == ("stroma", (0, 0, 300, 200))


def test_a_repeat_sums_up_maps_and_tile_heads_together_and_can_leave_corrections_out(run, slide, small_head, encoder):
    write_head(tiles := slide.with_name("t.safetensors"), "tiles")
    for head in (tiles, small_head):
        assert run("classify", slide, "--out", "study", "--head", head)[0] == 0
    before = areas(path := slide.parent / "study" / "a.small.csv")
    for summary in path.parent.glob("summary*.csv"):
        summary.unlink()
    pluto.open_strokes(slide, out="study").paint(shapely.box(0, 0, 300, 200), "stroma")
    assert run("classify", "--out", "study", "--no-corrections")[0] == 0
    rows = read_table(path.with_name("summary.csv"), ("tiles", "stroma_mm2"))
    assert [(bool(row.cells["tiles"]), bool(row.cells["stroma_mm2"])) for row in rows] == [(True, False), (False, True)]
    assert areas(path) == before
    assert run("classify", "--out", "study", "--corrections")[0] == 0
    assert areas(path) == {"epithelium": 0, "stroma": 0.06}
    assert "heads that map regions" in run("classify", slide, "--out", "study", "--head", tiles, "--no-corrections")[2]


def test_corrections_follow_a_slide_into_a_project(slide, small_head, tmp_path):
    pluto.open_strokes(slide).paint(shapely.box(0, 0, 300, 200), "epithelium")
    with pytest.warns(UserWarning, match="corrections of the map"):
        found = pluto.classify(slide, small_head, out=tmp_path / "study", region=shapely.box(0, 0, 100, 100))
    assert found.areas_mm2 == pytest.approx({"epithelium": 0.01, "stroma": 0})
    with pytest.warns(UserWarning, match="are applied"):
        assert pluto.open_project(tmp_path / "study").classify()["epithelium_mm2"].tolist() == [0.01]


def test_slides_that_cannot_be_mapped_are_refused_with_the_cause(run, slide, small_head, tmp_path):
    assert "too coarse" in run("classify", slide, "--out", "a", "--head", small_head, "--mpp", 8)[2]
    assert (
        "does not know 'geojson'"
        in run("classify", slide, "--out", "a", "--head", "lymph-node", "--export", "geojson")[2]
    )
    with pytest.raises(pluto.PlutoError, match="outside"):
        pluto.classify(slide, small_head, region=shapely.box(500, 0, 600, 9))
    Image.new("RGB", (300, 300), (244, 244, 244)).save("glass.png")
    assert "No tissue was found" in run("classify", "glass.png", "--out", "b", "--head", small_head, "--mpp", 1)[2]
    assert not len(pluto.read_annotations(tmp_path / "b" / "glass.small.geojson"))


def test_reviewed_areas_and_strokes_are_exported_as_masks(slide, small_head, tmp_path):
    pluto.open_strokes(slide).paint(shapely.box(200, 20, 240, 60), "stroma")
    pluto.open_strokes(slide, "reviewed").paint(shapely.box(0, 0, 100, 120))
    with pytest.raises(pluto.PlutoError, match="not mapped"):
        pluto.export_dataset("regions", tmp_path / "data")
    found = pluto.classify(slide, small_head)
    pluto.open_project(None).stores()[0].choose_head("regions", small_head)
    exported = pluto.export_dataset("regions", tmp_path / "data")
    assert (str(exported), exported.manifest.classes) == (
        "1 mask with 2 classes from 1 slide",
        ["epithelium", "stroma"],
    )
    image, mask, reviewed = (
        np.asarray(Image.open(tmp_path / "data" / name)) for name in next(iter(exported.manifest.images.values())).files
    )
    counted = np.zeros((200, 300), bool)
    counted[:120, :100] = counted[20:60, 200:240] = True
    assert image.shape == (200, 300, 3)
    np.testing.assert_array_equal(reviewed > 0, counted)
    np.testing.assert_array_equal(mask, found.labels().repeat(4, 0).repeat(4, 1) * counted)


def test_a_named_slide_is_mapped_by_its_own_head_and_exported_under_that_name(run, slide, small_head, tmp_path):
    write_pyramid(other := tmp_path / "b.tif", mottled((64, 64)), mpp=1.0)
    store_for(other, "study").choose_head("classifier", find_head("lymph-node"))
    store_for(slide, "study").choose_head("regions", small_head)
    assert run("classify", slide, "--out", "study")[0] == 0
    assert {path.name for path in (tmp_path / "study").glob("a.*")} == {"a.small.csv", "a.small.geojson"}
