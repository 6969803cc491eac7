import csv
import json
import pickle

import numpy as np
import pytest
import shapely

import napari_pluto as pluto
from made_stains import grid_of_nuclei, ihc_slide, store_nuclei
from made_types import shipped_typing
from napari_pluto.inference.jobs import store_root
from napari_pluto.inference.score import nuclei_head
from napari_pluto.inference.score_task import ScoreTask
from napari_pluto.inference.teach_lesson import Drawing, write_lesson
from napari_pluto.inference.teach_types import first_lesson
from napari_pluto.inference.teach_types_files import types_lesson_path, typing_after
from napari_pluto.models.cards import file_digest, find_head
from napari_pluto.results.nucleus_facts import keys_of
from napari_pluto.results.score_settings import read_settings, settings_path, write_settings
from napari_pluto.results.stored_types import StoredFeatures, stored_types

PLAIN = ("--out", "out", "--mpp", 0.5, "--types", "none")


@pytest.fixture
def slides(tmp_path):
    return [
        ihc_slide(tmp_path / name, tmp_path / "out", dabs=dabs)[0] for name, dabs in (("a.png", [0, 0.3]), ("b.png", 0))
    ]


def table(tmp_path, *columns, name="scores.csv"):
    with (tmp_path / "out" / name).open(newline="") as file:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]


def write_regions(path, *regions):
    features = [
        {"type": "Feature", "geometry": shapely.box(*box).__geo_interface__, "properties": properties}
        for box, properties in regions
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def test_a_cohort_is_scored_past_a_bad_slide_and_not_twice(run, slides, tmp_path):
    (tmp_path / "bad.svs").write_bytes(b"nothing")
    code, _, errors = run("score", "a.png", "bad.svs", "b.png", *PLAIN, "--stain", "h-dab", "--hotspot-cells", 50)
    assert code == 1
    assert "bad.svs" in errors
    assert "Warning" not in errors
    lines = (tmp_path / "out/scores.csv").read_text().splitlines()
    assert lines[0].startswith("slide,region,class,count,positive,positive_percent,h_score,per_mm2,")
    assert lines[1].startswith("a.png,tissue,all,100,50,50.0,50.0,2066.116,")
    assert lines[2].startswith("b.png,tissue,all,100,0,0.0,0.0,")
    assert table(tmp_path, "slide", "rank", name="hotspots.csv")[0] == ("a.png", "1")
    assert table(tmp_path, "positivity", name="a.nuclei.csv")[:2] == [("Negative",), ("1+",)]
    (tmp_path / "out/scores.csv").unlink()
    code, output, _ = run("score", "b.png", *PLAIN, "--stain", "h-dab", "--hotspot-cells", 50)
    assert code == 0
    assert "skipped" in output
    assert (tmp_path / "out/scores.csv").read_text().splitlines() == lines
    _, _, errors = run("score", "a.png", *PLAIN, "--thresholds", "0.1,0.15,0.2", "--white", "244,238,226")
    assert table(tmp_path, "slide", "h_score") == [("a.png", "150.0")]
    assert "other options" in errors
    run("score", "a.png", *PLAIN, "--stain", "h-e")
    assert table(tmp_path, "count", "positive", "positive_percent") == [("100", "", "")]


def test_regions_come_from_a_file_a_folder_or_the_viewer(run, slides, tmp_path):
    hole = (20, 20, 100, 100), {"classification": {"name": "Ignore*"}}
    write_regions(tmp_path / "regions/a.geojson", ((0, 0, 220, 440), {"name": "=Left"}), hole)
    assert run("score", "a.png", "b.png", *PLAIN, "--region", "regions/a.geojson")[0] == 0
    assert table(tmp_path, "region", "count") == [("'=Left", "46")] * 2
    code, _, errors = run("score", "a.png", "b.png", *PLAIN, "--region", "regions")
    assert code == 1
    assert "b.geojson" in errors
    assert table(tmp_path, "slide") == [("a.png",)]
    pluto.import_annotations(tmp_path / "regions/a.geojson", slides[0], "regions")
    write_settings(store_root(None), slides[0].fingerprint, pluto.ScoreSettings(thresholds=(0.5, 0.6, 0.7)))
    assert "regions and settings from the viewer" in run("score", "a.png", *PLAIN)[2]
    assert table(tmp_path, "region", "count", "positive", "threshold_1")[0] == ("'=Left", "46", "0", "0.5")
    run("score", "a.png", *PLAIN, "--no-corrections")
    assert table(tmp_path, "region", "count", "positive")[0] == ("tissue", "100", "50")


def test_a_slide_that_fails_loses_its_rows_for_good(run, slides, tmp_path):
    write_regions(tmp_path / "off.geojson", ((900, 0, 999, 99), {}))
    run("score", "a.png", *PLAIN)
    assert run("score", "a.png", *PLAIN, "--region", "off.geojson")[0] == 1
    assert table(tmp_path, "slide") == table(tmp_path, "slide", name="hotspots.csv") == []
    assert "next to no DAB" in run("score", "b.png", *PLAIN)[2]
    assert table(tmp_path, "slide") == [("b.png",)]


def test_a_hole_is_named_and_regions_do_not_replace_a_whole_slides_export(run, slides, tmp_path):
    write_regions(tmp_path / "r.geojson", ((0, 0, 220, 440), {"name": "L"}), ((220, 0, 420, 400), {"name": "Fold"}))
    run("segment", "a.png", *PLAIN[:4])
    assert "Left out: 'Fold' (0.02 mm²)" in run("score", "a.png", *PLAIN, "--region", "r.geojson")[2]
    assert [len(table(tmp_path, "x", name=f"a.nuclei{part}.csv")) for part in ("", ".regions")] == [100, 50]


def test_clicks_in_the_viewer_give_the_same_types_here_even_outside_the_region(run, slides, tmp_path):
    slide, head, top = slides[0], shipped_typing(), shapely.box(0, 0, 440, 220)
    features = np.random.default_rng(0).normal(0, 20, (100, 128)).astype(np.int8)
    viewers = store_nuclei(slide, grid_of_nuclei())
    for store, count in ((viewers, 100), (store_nuclei(slide, grid_of_nuclei(), tmp_path / "out"), 50)):
        StoredFeatures(store, head).put((0, 0), keys_of(store.read((0, 0)).objects)[:count], features[:count])
    write_regions(tmp_path / "r.geojson", (top.bounds, {}))
    command = ("score", "a.png", *PLAIN[:4], "--region", "r.geojson", "--export", "none")
    run(*command)
    untaught = table(tmp_path, "count", "ki67_index")
    clicks = [Drawing(owner=y % 2, kind="stroke", points=((40 * x, 40 * y),)) for x in range(1, 11) for y in (7, 8)]
    lesson = first_lesson(head).with_drawings(*clicks)
    write_lesson(types_lesson_path(store_root(None), slide.fingerprint, find_head("cell-types")), lesson)
    taught = stored_types(viewers, typing_after(viewers, head, lesson))
    counts = [50, *np.bincount(taught.codes[:50], minlength=3)]
    assert "taught types from the viewer" in run(*command)[2]
    assert table(tmp_path, "count", "types_head") == [(str(count), taught.head) for count in counts]
    scoring = pluto.score(slide, top)
    assert [each.count for each in scoring.scores] == counts != [int(count) for count, _ in untaught]
    assert scoring.table.types.sha256 == file_digest(find_head("cell-types"))
    run(*command, "--no-corrections")
    assert table(tmp_path, "count", "ki67_index") == untaught
    assert {index for _, index in untaught} == {""}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--stain", "pas"], "h-dab"),
        (["--thresholds", "0.6,0.4,0.2"], "rising"),
        (["--thresholds", "0,2;0,4"], "three numbers"),
        (["--white", "300,1,1"], "--white"),
        (["--dab", "0.65,0.7,0.3"], "too alike"),
        (["--hotspot-cells", "0"], "--hotspot-cells"),
        (["--head", "glands"], "nuclei head"),
        (["--region", "absent.geojson"], "does not exist"),
    ],
)
def test_a_mistake_gets_one_line(run, options, cause):
    code, _, errors = run("score", "a.png", *PLAIN, *options)
    assert code == 1
    assert cause in errors
    assert errors.count("\n") == 1


def test_a_version_in_quotes_is_named(tmp_path):
    write_settings(tmp_path, "0" * 64, pluto.ScoreSettings())
    settings_path(tmp_path, "0" * 64).write_text('{"format_version": "1"}')
    with pytest.raises(pluto.PlutoError, match="format_version"):
        read_settings(tmp_path, "0" * 64)


def test_a_table_of_the_users_is_not_written_over(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/scores.csv").write_text("slide,grade\n")
    assert "Move it" in run("score", "a.png", *PLAIN)[2]


def test_a_task_can_be_sent_to_a_worker(tmp_path):
    task = ScoreTask(tmp_path, nuclei_head("nuclei"), None, regions=[pluto.NamedRegion(shapely.box(0, 0, 9, 9), "a")])
    assert pickle.loads(pickle.dumps(task)) == task
