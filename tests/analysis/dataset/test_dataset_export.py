import json
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import CancelledError
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

import made.corrections
from made import tissue, write_pyramid
from made.corrections import contents, rounds
from napari_pluto.analysis.dataset import pieces
from napari_pluto.analysis.dataset.export import export_dataset
from napari_pluto.analysis.dataset.tiles import Tiling
from napari_pluto.cli.main import app
from napari_pluto.errors import PlutoError
from napari_pluto.project.project import open_corrections
from napari_pluto.slide.opening import array_slide, open_slide
from napari_pluto.storage.annotations.files import read_annotations
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.datasets.manifest import read_manifest
from napari_pluto.storage.segmentation.segmentation import Segmentation
from pluto_training.common.datasets import class_names, count_objects, read_samples
from pluto_training.mil.labels import read_labels
from pluto_training.tiles.folders import read_groups, read_tile_folder
from released.copies import copy_lab

LEFT, RIGHT = shapely.box(10, 10, 60, 60), shapely.box(110, 110, 190, 190)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def corrected(tmp_path):
    """Makes a slide, each with other pixels, and gives its corrections."""
    shifts = count()

    def corrected(name="a.tif", mpp=0.5, kind="nuclei"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        return open_corrections(open_slide(write_pyramid(tmp_path / name, np.roll(tissue(), next(shifts)), mpp)), kind)

    return corrected


def maps(folder, image):
    return [np.asarray(Image.open(folder / name)) for name in image.files]


@pytest.mark.filterwarnings("ignore:.*has other edits")
@settings(max_examples=6)
@given(st.integers(0, 2**32), st.sampled_from([0.125, 0.25, 0.5]))
@example(568, 0.25)  # A pixel's centre is 8e-6 px inside an outline.
def test_export_then_import_gives_the_same_objects_and_classes(tmp_path_factory, seed, mpp):
    random, folder, step = np.random.default_rng(seed), tmp_path_factory.mktemp("trip"), 1 + (mpp < 0.25)
    slide = array_slide(tissue(), mpp, "a.png")
    centres = random.permutation(np.mgrid[12:200:25, 12:200:25].reshape(2, -1).T)[:30]
    polygons = np.array([shapely.MultiPoint(at + random.uniform(-11, 11, (9, 2))).convex_hull for at in centres])
    polygons[0] = shapely.Point(centres[0]).buffer(10).difference(shapely.Point(centres[0]).buffer(4))
    region = shapely.MultiPoint(random.uniform(-20, 220, (9, 2))).convex_hull
    unsure = shapely.Point(random.uniform(50, 150, 2)).buffer(20)
    corrections = open_corrections(slide, out=folder)
    corrections.add(polygons, random.choice(["nucleus", 'Tumör "2"', "a,b"], 30).tolist(), reviewed=region)
    corrections.mark_unsure(unsure)
    polygons, names = (objects := corrections.objects()).polygons(), objects.table["class"].to_pylist()

    Segmentation(None, corrections=corrections).export(folder / "a.geojson")
    read = read_annotations(folder / "a.geojson").objects
    again = open_corrections(slide, out=folder / "again")
    again.add([each.geometry for each in read], [each.class_name for each in read])
    assert shapely.equals(again.objects().polygons(), polygons).all()
    assert again.objects().table["class"].to_pylist() == names

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "PIECE_SIDE", 64)
        manifest = export_dataset("nuclei", folder / "data", [slide], out=folder).manifest
    # The nudge settles centres that lie on an outline. Outlines are in hundredths, so it takes no other across one.
    y, x = np.mgrid[step / 2 : 200 : step, step / 2 : 200 : step] + 1e-6 * step
    owners = sum((row + 1) * shapely.contains_xy(polygon, x, y) for row, polygon in enumerate(polygons))
    sure, counted = corrections.reviewed()[0].difference(shapely.union_all(corrections.unsure())), np.zeros(x.shape)
    for image in manifest.images.values():
        left, top, right, bottom = np.array(image.box, int) // step
        (pixels, instances, classes, reviewed), place = maps(folder / "data", image), np.s_[top:bottom, left:right]
        assert (instances.dtype, image.mpp) == (np.uint16, mpp * step)
        assert step > 1 or np.array_equal(pixels, tissue()[place])
        assert np.array_equal(instances[reviewed > 0] > 0, owners[place][reviewed > 0] > 0)
        for number in np.unique(instances[instances > 0]):
            (owner,), (value,) = np.unique(owners[place][instances == number]), np.unique(classes[instances == number])
            assert np.array_equal(instances == number, owners[place] == owner)
            assert manifest.classes[value - 1] == names[owner - 1]
        counted[place] += reviewed > 0
    assert counted.max() == 1
    assert (
        shapely.distance(sure.boundary, shapely.points(x, y)[counted != shapely.contains_xy(sure, x, y)]) < 0.01
    ).all()
    assert sum(image.objects for image in manifest.images.values()) == len(objects.within(sure))


def test_the_trainer_reads_classes_resolutions_and_origins(corrected, out):
    first, second = corrected(), corrected("elsewhere/a.tif", 0.25)
    first.add(rounds((30, 30), (150, 150), (90, 30)), ["tumour", "immune", "unreviewed"], reviewed=LEFT.union(RIGHT))
    second.add(rounds((30, 30)), ["Immune"], reviewed=LEFT)
    assert str(export_dataset("nuclei", out)) == "3 nuclei in 3 regions of 2 slides"
    samples, names = read_samples(out, None), class_names(out)
    found = sorted((each.mpp, count_objects(each), names[each.classes.max() - 1].lower()) for each in samples)
    assert found == [(0.25, 1, "immune"), (0.5, 1, "immune"), (0.5, 1, "tumour")]
    assert (len(names), len({each.slide for each in samples})) == (2, 2)
    assert len({(each.slide, each.region) for each in samples}) == 3


def test_exporting_again_refreshes_without_duplicates_and_keeps_class_numbers(corrected, out):
    first, second = corrected(), corrected("b.tif")
    first.add(rounds((30, 30)), ["tumour"], reviewed=LEFT)
    second.add(rounds((30, 30)), ["stroma"], reviewed=LEFT)
    export_dataset("nuclei", out, [first.slide.path])
    (out / "notes.txt").write_text("mine")
    export_dataset("nuclei", out, [second.slide.path])
    before = contents(out)
    assert str(export_dataset("nuclei", out, [first.slide.path, second.slide.path] * 2)).startswith("2 nuclei")
    assert contents(out) == before

    first.add(rounds((30, 30), (70, 50)), ["immune", "immune"], reviewed=shapely.box(40, 40, 90, 60))
    manifest = export_dataset("nuclei", out).manifest
    assert manifest.classes == ["tumour", "stroma", "immune"]
    written = [maps(out, image) for image in manifest.images.values()]
    assert sorted((each[2].max(), (each[3] > 0).sum()) for each in written) == [(2, 2500), (3, 3100)]
    assert (len(contents(out)), (out / "notes.txt").read_text()) == (2 * 4 + 2, "mine")

    second.unmark_reviewed(LEFT)
    assert str(export_dataset("nuclei", out)) == "2 nuclei in 1 region of 1 slide"
    assert len(contents(out)) == 4 + 2


def test_an_edit_during_an_export_is_in_it_whole(corrected, out):
    corrections, calls = corrected(), count()
    corrections.add(rounds((30, 30), (150, 150)), reviewed=LEFT.union(RIGHT))
    corrections.unmark_reviewed(RIGHT)
    corrections.undo()
    exported = export_dataset("nuclei", out, on_progress=lambda *_: next(calls) == 2 and corrections.redo())
    assert (str(exported), len(contents(out))) == ("1 nucleus in 1 region of 1 slide", 4 + 1)


def test_a_cancel_or_a_lost_slide_keeps_what_was_there(corrected, out):
    def cancel(done, total):
        if done == total:
            raise CancelledError

    first, second = corrected(), corrected("b.tif")
    for corrections in (first, second):
        corrections.add(rounds((30, 30)), reviewed=LEFT)
    export_dataset("nuclei", out)
    before = contents(out)
    for corrections in (first, second):
        corrections.add(rounds((150, 150)), reviewed=RIGHT)
    with pytest.raises(CancelledError):
        export_dataset("nuclei", out, on_progress=cancel)
    assert contents(out) == before
    assert not list(out.parent.glob(".*.exporting"))
    moved = first.slide.path.rename(out.with_name("moved.tif"))
    with pytest.warns(UserWarning, match="a.tif is no longer there"):
        assert str(export_dataset("nuclei", out)).startswith("3 nuclei")
    assert str(export_dataset("nuclei", out, [moved])).startswith("4 nuclei in 4 regions of 2")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It forks, to spare the imports.")
def test_an_export_that_is_killed_at_any_step_leaves_a_whole_data_set(corrected, out, tmp_path):
    corrections = corrected()
    corrections.add(rounds((30, 30)), reviewed=LEFT)
    export_dataset("nuclei", out)
    old = contents(out)
    corrections.add(rounds((45, 45)), ["tumour"])
    subprocess.run([sys.executable, made.corrections.__file__, "export", out, tmp_path / "trials"], check=True)
    export_dataset("nuclei", out)
    new, outcomes = contents(out), Counter()
    for trial in (tmp_path / "trials").iterdir():
        outcomes[[old, new, {}].index(contents(trial / "data"))] += 1
        export_dataset("nuclei", trial / "data", [])
        assert contents(trial / "data") in (old, new)
        assert not list(trial.glob(".*.exporting"))
    assert min(outcomes[0], outcomes[1]) > 5
    assert outcomes[2] == 1, "Between the two renames alone, it is beside its place."


def test_glands_are_exported_coarser(corrected, out):
    corrected(kind="glands").add(rounds((150, 150), radius=30), reviewed=RIGHT)
    (image,) = export_dataset("glands", out).manifest.images.values()
    assert image.mpp == 1
    assert maps(out, image)[1].sum() == pytest.approx(np.pi * 15**2, rel=0.04)


def test_named_regions_become_folders_of_tiles(corrected, out):
    first, second, tiling = corrected(), corrected("b.tif", 0.25), Tiling(32, 0.5, 20)
    outer, inner = shapely.box(0, 0, 128, 128), shapely.box(0, 0, 64, 64)
    first.change_regions([NamedRegion(outer, "stroma"), NamedRegion(inner, "r1", "../Tumour: 2/3")])
    first.mark_unsure(shapely.box(100, 100, 101, 101))
    second.change_regions([NamedRegion(outer, "Stroma"), NamedRegion(shapely.box(150, 150, 160, 160), "tiny")])
    with pytest.warns(UserWarning, match="'tiny' region of b.tif"):
        exported = export_dataset("tiles", out, [first.slide.path, second.slide.path], tiling=tiling)
    tiles = read_tile_folder(out, {})
    assert Counter(tiles.classes[label] for label in tiles.labels) == {"stroma": 11 + 4, "_Tumour 2_3": 4}
    assert (sorted(Counter(read_groups(tiles)).values()), exported.manifest.mpp) == ([4, 15], 0.5)
    assert np.array_equal(Image.open(next(out.glob("_Tum*/a_x32_y0_*"))), tissue()[:32, 32:64])

    first.change_regions([NamedRegion(shapely.box(0, 0, 200, 200), "fat")], [each.id for each in first.regions()])
    export_dataset("tiles", out, [first.slide.path], tiling=tiling)
    assert Counter(path.parent.name for path in out.glob("*/*")) == {"fat": 20, "stroma": 4}
    with pytest.raises(PlutoError, match="tiles of 32 px"):
        export_dataset("tiles", out)


def test_slide_labels_become_a_table(corrected, out):
    slides = [corrected(name) for name in ("a.tif", "é, 2/a.tif", "c.tif", "d.tif")]
    for corrections, label, group in zip(slides, ["tumour", "normal", "normal", "x"], ["p", "p", "", ""], strict=True):
        corrections.set_label(label, group)
    export_dataset("mil", out)
    slides[3].set_label("")
    table = read_labels(export_dataset("mil", out).data)
    found = {each.path.resolve(): (each.label, each.group == "p", each.mpp) for each in table.slides}
    wanted = [("tumour", True, 0.5), ("normal", True, 0.5), ("normal", False, 0.5)]
    assert found == dict(zip((each.slide.path for each in slides), wanted, strict=False))
    assert not any(Path(each.name).is_absolute() for each in table.slides)


def test_a_project_gives_its_own_corrections_and_the_labels_of_its_list(tmp_path, out):
    path, study = write_pyramid(tmp_path / "a.tif", tissue()), tmp_path / "study"
    open_corrections(path, out=study).add(rounds((30, 30)), reviewed=LEFT)
    with pytest.raises(PlutoError, match="No region is marked"):
        export_dataset("nuclei", out)
    result = CliRunner().invoke(app, ["dataset", "nuclei", "--out", str(out), "--project", str(study)])
    assert "holds 1 nucleus in 1 region of 1 slide" in result.output
    write_pyramid(tmp_path / "b.tif", tissue(128))
    (tmp_path / "list.csv").write_text("slide,label,patient\na.tif,tumour,p1\nb.tif,normal,p2\n")
    CliRunner().invoke(app, ["project", "add", str(study), str(tmp_path / "list.csv")])
    slides = export_dataset("mil", tmp_path / "labels", out=study).manifest.slides.values()
    assert sorted((each.label, each.group) for each in slides) == [("normal", "p2"), ("tumour", "p1")]


@pytest.mark.parametrize("kind", ["nuclei", "glands", "tiles", "mil"])
@pytest.mark.parametrize("project", [None, "new"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_released_data_set_gets_no_slide_twice(tmp_path, monkeypatch, kind, project):
    lab = copy_lab(tmp_path / "lab")
    monkeypatch.setenv("PLUTO_HOME", str(lab / "home"))
    before = read_manifest(folder := lab / "home" / "datasets" / kind)
    tiling = Tiling(before.tile_size, before.mpp) if kind == "tiles" else None
    slides, project = [lab / "slides" / "edited.tif"], project and lab / project
    after = export_dataset(kind, folder, slides, out=project, tiling=tiling).manifest
    assert after.slides.keys() != before.slides.keys()
    assert sorted(map(str, after.slides.values())) == sorted(map(str, before.slides.values()))
    assert {each.slide for each in after.images.values()} <= after.slides.keys()
    if kind != "tiles":
        assert sorted(each.box for each in after.images.values()) == sorted(each.box for each in before.images.values())


def test_mistakes_are_named_and_write_nothing(corrected, out, monkeypatch):
    def refusal(kind="nuclei", folder=out, slides=None):
        with pytest.raises(PlutoError) as error:
            export_dataset(kind, folder, slides)
        return str(error.value)

    corrections = corrected(mpp=None)
    assert "No region is marked" in refusal()
    assert "has no corrections" in refusal(slides=[corrections.slide.path])
    assert "Give one of" in refusal("cells")
    corrections.add(rounds((30, 30)), reviewed=LEFT)
    assert "resolution of a.tif is unknown" in refusal()
    assert "something other" in refusal(folder=out.parent)
    assert not out.exists()
    result = CliRunner().invoke(
        app, ["dataset", "nuclei", str(corrections.slide.path), "--out", str(out), "--mpp", "1"]
    )
    assert (result.exit_code, read_manifest(out).mpp) == (0, 1)
    assert "holds 1 nucleus in 1 region of 1 slide" in result.output
    assert "not for glands" in refusal("glands")
    fields = json.loads((out / "manifest.json").read_text())
    for text, cause in ((json.dumps(fields | {"format_version": 2}), "newer"), ("{", "damaged")):
        (out / "manifest.json").write_text(text)
        assert cause in refusal()
    monkeypatch.chdir(out)
    assert "working folder" in refusal(folder=".")
