"""Imported shapes as regions, as objects and as training labels, and the `annotations` command."""

import json
import sys

import numpy as np
import pytest
import shapely
from PIL import Image

import made
import napari_pluto as pluto
from made.annotations import asap, detection, feature, square, write_geojson
from made.results import made_store, squares
from napari_pluto.analysis.regions import read_region
from napari_pluto.cli.main import main
from napari_pluto.project.project import store_for
from napari_pluto.storage.annotations import uses
from napari_pluto.storage.objects.store import StoredTile

AREA = shapely.box(0, 0, 200, 200)
FAR = shapely.box(250, 250, 390, 390)


@pytest.fixture
def slide(tmp_path):
    Image.fromarray(made.tissue(400)).save(tmp_path / "a.png")
    return pluto.open_slide(tmp_path / "a.png", mpp=0.25)


@pytest.fixture
def qupath(tmp_path):
    cell = feature(shapely.box(90, 90, 130, 130), objectType="cell", classification="Stroma", measurements={"a": 1})
    cell["nucleusGeometry"] = feature(shapely.box(100, 100, 110, 110))["geometry"]
    regions = feature(AREA), feature(FAR, classification={"name": "Necrosis", "color": [5, 5, 5]})
    drawn_nucleus, dot = feature(shapely.box(50, 50, 62, 62)), feature(shapely.Point(5, 5))
    return write_geojson(
        tmp_path / "a.geojson", *regions, detection(10, 10), cell, drawn_nucleus, dot, detection(900, 9)
    )


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["napari-pluto", "annotations", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, capsys.readouterr().err

    monkeypatch.chdir(tmp_path)
    return run


def held(objects):
    return sorted(zip(shapely.area(objects.polygons()).tolist(), objects.table["class"].to_pylist(), strict=True))


def test_objects_are_imported_once_with_classes_and_colours_as_one_step(slide, qupath):
    for _ in range(2):
        imported = pluto.import_annotations(qupath, slide)
    corrections = pluto.open_corrections(slide)
    assert held(corrections.objects()) == [(100, "Stroma"), (144, "nucleus"), (256, "Tumor")]
    assert corrections.colours()["Tumor"] == (200, 0, 0)
    assert [(each.label, each.colour) for each in corrections.regions()] == [("Necrosis", (5, 5, 5))]
    assert (imported.summary, len(corrections.reviewed())) == ("Imported 3 nuclei, 1 named region.", 0)
    assert all(word in " ".join(imported.notes) for word in ("off the slide", "points", "cells'", "measurements"))
    corrections.undo()
    assert (len(corrections.objects()), corrections.regions()) == (0, [])


def test_labels_review_only_the_regions_that_hold_objects(slide, qupath):
    imported = pluto.import_annotations(qupath, slide, "labels", reviewed=FAR)
    (reviewed,) = pluto.open_corrections(slide).reviewed()
    assert reviewed.equals(AREA)
    assert "Did not mark regions that hold no objects as reviewed (1)." in imported.notes


def test_labels_without_a_region_need_one_unless_they_are_an_image(slide, tmp_path):
    path, corrections = write_geojson(tmp_path / "b.geojson", detection(10, 10)), pluto.open_corrections(slide)
    with pytest.raises(pluto.PlutoError, match="Draw that region first"):
        pluto.import_annotations(path, slide, "labels")
    assert len(corrections.objects()) == 0
    pluto.import_annotations(path, slide, "labels", reviewed=AREA | FAR)
    assert shapely.area(corrections.reviewed()).tolist() == [AREA.area]
    corrections.undo()
    labels = np.zeros((400, 400), np.uint16)
    labels[10:20, 10:20], labels[10:20, 20:25] = 700, 9
    Image.fromarray(labels).save(tmp_path / "labels.png")
    pluto.import_annotations(tmp_path / "labels.png", slide, "labels")
    assert held(corrections.objects()) == [(50, "nucleus"), (100, "nucleus")]
    assert shapely.area(corrections.reviewed()).tolist() == [400 * 400]


def test_a_drawn_gland_is_told_from_the_region_around_it(slide, tmp_path):
    shapes = [("Polygon", "None", square(*each)) for each in ((0, 0, 390), (10, 10, 150), (200, 200, 40))]
    (tmp_path / "a.xml").write_text(asap(*shapes))
    pluto.import_annotations(tmp_path / "a.xml", slide, "labels", kind="glands")
    corrections = pluto.open_corrections(slide, "glands")
    assert held(corrections.objects()) == [(1600, "gland"), (22500, "gland")]
    assert (shapely.area(corrections.reviewed()).tolist(), corrections.regions()) == ([390**2], [])


def test_a_cancelled_or_broken_import_adds_nothing(slide, tmp_path):
    path = write_geojson(tmp_path / "b.geojson", *(detection(n % 50, n // 50) for n in range(2500)))

    def cancel(done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pluto.import_annotations(path, slide, on_progress=cancel)
    path.write_text(path.read_text()[:-50])
    with pytest.raises(pluto.PlutoError, match="cut off"):
        pluto.import_annotations(path, slide)
    assert pluto.open_corrections(slide).history() == (None, None)


@pytest.mark.parametrize("name", ["out.geojson", "out.xml"])
def test_an_export_carries_corrected_objects_and_regions_to_another_computer(slide, tmp_path, monkeypatch, name):
    store = made_store(store_for(slide, None).folder, 400, 400, fingerprint=slide.identity())
    found = squares((10, 10), (50, 50), (300, 300))
    store.write((0, 0), StoredTile(found, None))
    mine = pluto.open_corrections(slide)
    mine.delete(found.rows([True, False, False]))
    mine.reclassify(found.rows([False, True, False]), "Tumor")
    mine.set_colour("Tumor", (9, 8, 7))
    mine.add([shapely.box(100, 100, 120, 120) - shapely.box(105, 105, 110, 110)])
    mine.mark_reviewed(AREA)
    mine.mark_unsure(shapely.box(0, 0, 30, 30))
    mine.change_regions([pluto.NamedRegion(FAR, "left", "Stroma", (1, 2, 3))])
    assert pluto.export_annotations(pluto.Segmentation(store), slide, tmp_path / name).count == 6
    monkeypatch.setenv("PLUTO_HOME", str(tmp_path / "other"))
    pluto.import_annotations(tmp_path / name, slide, "labels")
    theirs = pluto.open_corrections(slide)
    assert theirs.path != mine.path
    assert held(theirs.objects()) == [(256, "Tumor"), (256, "nucleus"), (375, "nucleus")]
    assert theirs.colours() == mine.colours()
    assert shapely.equals([*theirs.reviewed(), *theirs.unsure()], [*mine.reviewed(), *mine.unsure()]).all()
    assert [(each.name, each.class_name, each.colour) for each in theirs.regions()] == [("left", "Stroma", (1, 2, 3))]


def test_a_region_may_be_in_any_format(slide, qupath, tmp_path, monkeypatch):
    (tmp_path / "a.xml").write_text(asap(("Rectangle", "None", square(0, 0, 200))))
    Image.fromarray(np.array([[1, 0], [0, 0]], np.uint8)).save(tmp_path / "mask.png")
    assert read_region(tmp_path / "a.xml", slide).equals(AREA)
    with pytest.warns(UserWarning, match="Scaled|binary"):
        assert read_region(tmp_path / "mask.png", slide).equals(AREA)
    with pytest.warns(UserWarning, match="Left out|off the slide"):
        assert read_region(qupath, slide).equals(AREA)
    monkeypatch.setattr(uses, "MAX_REGIONS", 1)
    with pytest.raises(pluto.PlutoError, match="over 1 regions"):
        read_region(qupath, slide)


def test_the_command_converts_and_lists_what_it_drops(run, qupath, tmp_path):
    code, said = run(qupath, "--to", "b.xml")
    assert (code, said.splitlines()[-1]) == (0, "Wrote 7 objects to b.xml")
    assert "Warning: Dropped the nuclei of cells" in said
    assert run("b.xml", "--to", "c.geojson", "--class", "Tumor")[0] == 0
    features = json.loads((tmp_path / "c.geojson").read_text())["features"]
    assert features == json.loads(json.dumps([detection(10, 10), detection(900, 9)]))


def test_the_command_imports(run, qupath, slide):
    code, said = run(qupath, "--slide", slide.path, "--mpp", 0.25, "--import-as", "labels")
    assert (code, said.splitlines()[-1]) == (0, "Imported 3 nuclei, 1 named region, 0.0025 mm² marked as reviewed.")


def test_a_named_project_is_imported_into_and_exported_from(run, qupath, slide, tmp_path):
    assert run(qupath, "--slide", slide.path, "--mpp", 0.25, "--import-as", "objects", "--out", "study")[0] == 0
    own = pluto.Segmentation(None, corrections=pluto.open_corrections(slide))
    assert pluto.export_annotations(own, slide, "none.geojson").count == 0
    assert pluto.export_annotations(own, slide, "all.geojson", out="study").count == 4
    Image.fromarray(made.tissue(300)).save(tmp_path / "b.png")
    with pytest.raises(pluto.PlutoError, match=r"not b\.png's"):
        pluto.export_annotations(own, pluto.open_slide("b.png"), "b.geojson")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.geojson", "--to"),
        ("a.geojson --to a.png", "Cannot write a.png"),
        ("a.geojson --to a.geojson", "itself"),
        ("none.xml --to b.geojson", "not a file"),
        ("a.geojson --to b.geojson --class tumour", "Necrosis, Stroma, Tumor"),
        ("a.geojson --import-as labels", "--slide"),
        ("a.geojson --import-as cells --slide a.png", "regions, objects, labels"),
        ("a.geojson --import-as objects --slide a.png", "mpp"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(run, qupath, slide, tmp_path, arguments, cause):
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    code, said = run(*arguments.split())
    assert (code, len(said.splitlines()), cause in said) == (1, 1, True)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
