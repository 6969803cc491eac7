import csv
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import made.corrections
from made import features, tissue, write_pyramid
from made.corrections import OBJECTS_AN_EDIT, rounds
from made.results import made_corrections_in, made_store
from napari_pluto import open_corrections
from napari_pluto.analysis.segment.analysis import Segment
from napari_pluto.analysis.segment.plan import plan_segmentation
from napari_pluto.cli.main import app
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import find_head
from napari_pluto.project.project import store_for
from napari_pluto.slide.opening import open_slide
from napari_pluto.storage.corrections import pending_edit
from napari_pluto.storage.corrections.corrected import CorrectedStore
from napari_pluto.storage.corrections.corrections import Addition, NamedRegion
from napari_pluto.storage.objects.objects import measure
from napari_pluto.storage.objects.store import StoredTile, store_in
from napari_pluto.storage.segmentation.segmentation import Segmentation

SIZE = 4000, 3000
CENTRES = [(100, 100), (130, 100), (160, 100), (1022, 1024), (2500, 2000)]
AROUND = shapely.box(80, 80, 145, 120)


def run_model(root, polygons, head="0"):
    store = store_in(root, made_store(root, 4000, 3000).manifest.model_copy(update={"head_sha256": head}))
    columns = shapely.get_x(shapely.centroid(polygons)) // 2000
    for column in (0, 1):
        store.write(
            (column, 0), StoredTile(measure(polygons[columns == column], "nucleus", 0.25, 1 + 100 * column), None)
        )
    return store


def seen(store):
    rows = Segmentation(store).table().to_pylist()
    assert len(rows) == len(Segmentation(store)) == len({row["id"] for row in rows})
    return sorted((round(row["x"]), round(row["y"]), row["class"]) for row in rows)


def plain(*centres):
    return [(*centre, "nucleus") for centre in centres]


@pytest.fixture
def store(tmp_path):
    return run_model(tmp_path, rounds(*CENTRES))


@pytest.fixture
def corrections(tmp_path):
    return made_corrections_in(tmp_path, *SIZE)


@pytest.fixture
def shown(store, corrections):
    return CorrectedStore(store, corrections)


def test_looking_writes_nothing(store, corrections, shown):
    assert seen(store) == plain(*CENTRES)
    assert (corrections.undo(), corrections.history(), corrections.regions()) == (None, (None, None), [])
    assert (len(shown.at(50, 50)), len(shown.at(108, 100, reach=3))) == (0, 1)
    assert not corrections.path.exists()
    assert not Segmentation(store).has_corrections()


@pytest.mark.parametrize(("head", "shift", "radius"), [("0", 0, 6), ("1", 2, 6), ("1", -1, 8), ("1", 1, 4)])
def test_no_run_of_any_head_undoes_or_doubles_a_correction(tmp_path, corrections, shown, head, shift, radius):
    corrections.delete(shown.at(100, 100))
    corrections.reclassify(shown.at(1022, 1024), "tumour")
    corrections.add(rounds((300, 300)), ["immune"])
    corrections.replace(shown.at(160, 100), rounds((157, 100), (163, 100), radius=3), ["nucleus"] * 2)
    again = run_model(tmp_path, rounds(*np.add([*CENTRES, (300, 300)], [shift, 0]), radius=radius), head)
    mine = [*plain((157, 100), (163, 100)), (300, 300, "immune"), (1022, 1024, "tumour")]
    assert seen(again) == sorted([*mine, *plain((130 + shift, 100), (2500 + shift, 2000))])
    assert len(Segmentation(again).uncorrected()) == 6


def test_a_head_that_merges_a_deleted_nucleus_with_its_neighbour_keeps_the_neighbour(tmp_path, corrections):
    pair = rounds((100, 100), (111, 100))
    corrections.delete(CorrectedStore(run_model(tmp_path, pair), corrections).at(98, 100))
    assert seen(run_model(tmp_path, np.array([shapely.union_all(pair)]), "1")) == plain((111, 100))


def test_a_reviewed_region_keeps_its_objects_until_it_is_unmarked(tmp_path, corrections, shown):
    corrections.reclassify(shown.at(100, 100), "tumour")
    corrections.mark_reviewed(AROUND, Segmentation(shown.store).touching(AROUND))
    other = run_model(tmp_path, rounds((115, 110), (500, 500)), "1")
    assert seen(other) == [(100, 100, "tumour"), *plain((130, 100), (500, 500))]
    corrections.unmark_reviewed(AROUND)
    assert seen(other) == [(100, 100, "tumour"), *plain((115, 110), (500, 500))]


def test_objects_that_were_read_before_a_review_can_still_be_edited(store, corrections, shown):
    first, second, both = shown.at(100, 100), shown.at(130, 100), shown.touching(AROUND)
    corrections.mark_reviewed(AROUND, both)
    assert not len(corrections.mark_reviewed(AROUND, both).boxes)
    corrections.delete(first)
    for x in (131, 132):  # As two windows would.
        corrections.replace(second, rounds((x, 100)), ["nucleus"])
    assert seen(store) == plain((132, 100), *CENTRES[2:])


def test_importing_again_or_over_a_review_doubles_nothing(store, corrections, shown):
    corrections.mark_reviewed(AROUND, shown.touching(AROUND))
    for names in (["a", "b"], ["a", "b"], ["a", "c"]):
        corrections.add(rounds((101, 100), (400, 400)), names, reviewed=AROUND)
    assert seen(store) == sorted([(101, 100, "a"), (400, 400, "c"), *plain(*CENTRES[2:])])
    corrections.undo()
    corrections.undo()
    assert seen(store) == plain(*CENTRES)


def test_an_import_shows_only_once_it_is_whole(corrections, monkeypatch):
    def parts():
        yield Addition(rounds((50, 50), (70, 70), (90, 90)), list("abc"), regions=[NamedRegion(AROUND)], unsure=AROUND)
        assert corrections.objects().table == before
        raise PlutoError("cut off")

    monkeypatch.setattr(pending_edit, "BATCH", 2)
    corrections.add(rounds((51, 50)))
    before = corrections.objects().table
    with pytest.raises(PlutoError, match="cut off"):
        corrections.add_all(parts())
    corrections.set_label("positive", "p1")
    assert (corrections.objects().table, corrections.regions(), len(corrections.unsure())) == (before, [], 0)
    assert [corrections.undo().name, corrections.undo().name, corrections.undo()] == ["Label slide", "Add", None]
    assert [corrections.redo().name, corrections.redo().name, corrections.redo()] == ["Add", "Label slide", None]
    assert (corrections.notes().label, corrections.notes().group) == ("positive", "p1")
    with closing(sqlite3.connect(corrections.path)) as sql:
        assert sql.execute("SELECT count(*) FROM shapes").fetchone() == (1,)


def test_the_shell_exports_corrections_and_says_so(tmp_path, monkeypatch):
    def exported(*options):
        arguments = ["segment", str(slide.path), "--out", str(tmp_path / "o"), "--all-area", *options]
        output = CliRunner().invoke(app, arguments, catch_exceptions=False).output
        return len(features(tmp_path / "o" / "a.nuclei.geojson")), "corrections are applied" in output

    slide = open_slide(write_pyramid(tmp_path / "a.tif", tissue()))
    job = plan_segmentation(store_for(slide, tmp_path / "o"), find_head("nuclei"), tissue_only=False)
    job.store.write((0, 0), StoredTile(measure(rounds((20, 20), (50, 50)), "nucleus", 0.5, 1), None))
    monkeypatch.setattr(Segment, "prepare", lambda self: None)
    assert exported() == (2, False)
    open_corrections(slide, out=tmp_path / "o").delete(job.store.read((0, 0)).objects.within(shapely.box(0, 0, 30, 30)))
    assert [exported(), exported(), exported("--no-corrections")] == [(1, True), (1, True), (2, False)]


def test_an_edit_says_where_it_was_and_another_window_takes_up_those_tiles(tmp_path, store, corrections, shown):
    other = CorrectedStore(store, made_corrections_in(tmp_path, *SIZE))
    before = other.stamps()
    assert corrections.delete(shown.at(2500, 2000)).boxes.tolist() == [[2494, 1994, 2506, 2006]]
    assert (1, 0) in (tiles := other.refresh())
    assert (0, 0) not in tiles
    assert (other.stamp((0, 0)), other.summary((1, 0)).count) == (before[0, 0], 0)


def test_kinds_are_corrected_apart(tmp_path, store):
    made_corrections_in(tmp_path, *SIZE, kind="glands").add([AROUND], reviewed=AROUND)
    assert seen(store) == plain(*CENTRES)
    glands = Segmentation(None, corrections=made_corrections_in(tmp_path, *SIZE, kind="glands")).table()
    assert (glands["class"].to_pylist(), glands["perimeter_um"].to_pylist()) == (["gland"], [52.5])


def test_classes_are_renamed_merged_coloured_and_exported(tmp_path, store, corrections, shown):
    corrections.add_class("=tumour", (1, 2, 3))
    corrections.reclassify(shown.at(100, 100), "=tumour")
    corrections.reclassify(shown.at(130, 100), "doubtful")
    corrections.remove_class("doubtful", into="=tumour")
    corrections.rename_class("nucleus", "other")
    with pytest.raises(PlutoError, match="already"):
        corrections.rename_class("other", " =tumour")
    for name in ("a.geojson", "a.csv"):
        Segmentation(store).export(tmp_path / name)
    classes = [each["properties"]["classification"] for each in features(tmp_path / "a.geojson")]
    assert Counter((each["name"], *each["color"]) for each in classes) == {
        ("=tumour", 1, 2, 3): 2,
        ("other", 0, 255, 80): 3,
    }
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert Counter(row["class"] for row in rows) == {"'=tumour": 2, "other": 3}


@settings(max_examples=8)
@given(
    st.lists(
        st.tuples(st.sampled_from(["add", "delete", "class", "review", "undo", "redo"]), st.integers(0, 4)),
        min_size=10,
        max_size=14,
    )
)
def test_any_edits_undos_and_redos_agree_with_a_list_of_states(tmp_path_factory, steps):
    root = tmp_path_factory.mktemp("results")
    store, corrections = run_model(root, rounds(*CENTRES[:4])), made_corrections_in(root, *SIZE)
    shown, states, now = CorrectedStore(store, corrections), [dict.fromkeys(CENTRES[:4], "nucleus")], 0
    for number, (action, row) in enumerate(steps):
        state, at, revision = dict(states[now]), CENTRES[row], corrections.revision()
        if action in ("undo", "redo"):
            getattr(corrections, action)()
            now = int(np.clip(now + (1 if action == "redo" else -1), 0, len(states) - 1))
        elif action == "add":
            state[at] = str(number)
            corrections.add(rounds(at), [str(number)])
        elif action == "review":
            corrections.mark_reviewed(area := shapely.Point(at).buffer(26), shown.touching(area))
        elif at in state and action == "delete":
            corrections.delete(shown.at(*at))
            del state[at]
        elif at in state:
            state[at] = str(number)
            corrections.reclassify(shown.at(*at), str(number))
        if action not in ("undo", "redo") and corrections.revision() != revision:
            states, now = [*states[: now + 1], state], now + 1
        assert sum(shown.summary(tile).count for tile in shown.tiles()) == len(states[now])
    assert seen(store) == sorted((*at, name) for at, name in states[now].items())


def test_two_editors_that_are_killed_lose_no_edit_and_leave_none_in_part(tmp_path):
    slide = write_pyramid(tmp_path / "a.tif", tissue())
    editors = {
        name: subprocess.Popen([sys.executable, made.corrections.__file__, "edit", slide, name], stdout=subprocess.PIPE)
        for name in ("first", "second")
    }
    try:
        heard = {name: [editor.stdout.readline() for _ in range(10)] for name, editor in editors.items()}
    finally:
        for editor in editors.values():
            editor.kill()
    corrections = open_corrections(open_slide(slide))
    for name, editor in editors.items():
        edits = len(b"".join(heard[name]).split() + editor.communicate()[0].split())
        kept = corrections.objects().table["class"].to_pylist().count(name)
        assert edits >= 10
        assert kept in (edits * OBJECTS_AN_EDIT, (edits + 1) * OBJECTS_AN_EDIT)
    assert corrections.undo().name == "Add"


def test_a_damaged_or_newer_file_is_named_and_left_alone(corrections):
    corrections.set_label("a")
    with closing(sqlite3.connect(corrections.path)) as sql:
        sql.execute("PRAGMA user_version = 2")
    with pytest.raises(PlutoError, match="newer"):
        corrections.set_label("b")
    corrections.path.write_bytes(b"not a database" * 100)
    with pytest.raises(PlutoError, match="damaged"):
        corrections.set_label("b")
    assert corrections.path.read_bytes() == b"not a database" * 100


@pytest.mark.parametrize("area", [shapely.box(-9, -9, -1, -1), shapely.Point(5, 5), shapely.box(0, 0, 1e12, 5)])
def test_an_area_that_is_not_on_the_slide_is_refused(corrections, area):
    with pytest.raises(PlutoError, match="slide"):
        corrections.mark_reviewed(area)
