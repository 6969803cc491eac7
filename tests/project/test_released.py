"""Whatever release 0.1.0 stored opens whole, with no model run."""

import csv
import errno
import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import shapely

import napari_pluto as pluto
from napari_pluto.analysis.classify.analysis import Classify
from napari_pluto.analysis.embed.analysis import Embed
from napari_pluto.analysis.embed.listing import list_embeddings
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.segment.analysis import Segment
from napari_pluto.analysis.teach.examples import read_examples
from napari_pluto.analysis.tissue.finding import find_tissue
from napari_pluto.models import cards
from napari_pluto.progress import Progress
from napari_pluto.project.project import Project
from napari_pluto.project.receipts import read_folder_record, read_receipts
from napari_pluto.runner.cohort import Cohort
from napari_pluto.runner.events import Status
from napari_pluto.runner.stored_exports import export_stored
from napari_pluto.runner.tables import update_tables
from napari_pluto.slide.identity import PixelSource
from napari_pluto.slide.listing import ListedSlide
from napari_pluto.storage.nuclei.cell_types import CellTypeClassifier
from napari_pluto.storage.nuclei.score_settings import read_settings
from napari_pluto.storage.objects.store import stores_of
from napari_pluto.storage.positivity import USUAL_THRESHOLDS
from released.copies import STORED, copy_lab, expected, summarise, write_big_slide

EXPECTED = expected()
FOLDERS = list(EXPECTED["results"])
AS_RELEASED = Score(settings={"staining": "nuclear"})
"""With the upgrade step, since the fixtures' DAB is not in the nuclei alone."""

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Told(Progress):
    def __init__(self):
        self.warnings = []

    def warn(self, text):
        self.warnings.append(text)


@pytest.fixture
def make_lab(tmp_path, monkeypatch):
    def refuse(*_, **__):
        pytest.fail("A model was loaded.")

    for name in ("segment.analysis.warm_segmenter", "embed.encoding.warm_encoder"):
        monkeypatch.setattr(f"napari_pluto.analysis.{name}", refuse)

    def make(name="lab", **options):
        lab = copy_lab(tmp_path / name, **options)
        monkeypatch.setenv("PLUTO_HOME", str(lab / "home"))
        return lab

    return make


def store_of(project, name):
    fingerprint = EXPECTED["slides"][name]["fingerprint"]
    (store,) = [each for each in project.stores() if each.entry.released_fingerprint == fingerprint]
    return store


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_has_rows(rows, released):
    """Later versions may add columns. What is computed again in single precision rounds otherwise on another CPU."""
    assert len(rows) == len(released)
    for row, old in zip(rows, released, strict=True):
        for name, text in old.items():
            if name.endswith("_od") and text:
                assert float(row[name]) == pytest.approx(float(text), abs=1.01e-4), name
            elif name.startswith("p_") or ("width" in old and "." in text):
                assert float(row[name]) == pytest.approx(float(text), abs=1e-5), name
            else:
                assert row[name] == text, name


def assert_whole(store, released):
    tissue = find_tissue(store)
    assert {"is_corrected": tissue.is_corrected, "area_mm2": round(tissue.area_mm2, 6)} == released["tissue"]
    settings = read_settings(store.folder).model_dump(mode="json")
    settings["thresholds"] = settings["thresholds"] or list(USUAL_THRESHOLDS)  # The release filled them in.
    assert {name: settings[name] for name in released["score_settings"]} == released["score_settings"]
    outlines = {each.manifest.head_name: pluto.Segmentation(each) for each in stores_of(store.folder)}
    assert list(outlines) == released["latest_first"]
    for head, found in outlines.items():
        assert summarise(found.uncorrected().table()) == released["outlines"][head]["model"]
        assert summarise(found.table()) == released["outlines"][head]["corrected"]
    embeddings, faults = list_embeddings(store)
    features = (each.embeddings.features()[np.lexsort(each.embeddings.tiles.corners.T)] for each in embeddings)
    digests = {hashlib.sha256(each.astype("<f4").tobytes()).hexdigest() for each in features}
    assert (digests, faults) == ({each["features_sha256"] for each in released["embeddings"]}, [])
    for name, counts in released["drawings"].items():
        examples = read_examples(store.folder / "teaching" / name)
        assert Counter(examples.classes[each.owner].name for each in examples.drawings) == counts
    for kind, old in released.get("corrections", {}).items():
        corrections = store.corrections(kind)
        assert (store.label, store.patient) == (old["label"], old["patient"])
        assert list(corrections.history()) == old["undo_and_redo"]
        assert summarise(corrections.objects().table) == old["own_objects"]
        assert [area.wkt for area in (*corrections.reviewed(), *corrections.unsure())] == old["reviewed"] + old[
            "unsure"
        ]
        assert [[each.name, each.class_name, each.geometry.wkt] for each in corrections.regions()] == old["regions"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_released_folder_opens_whole_before_and_after_its_slides_are_hashed(make_lab, monkeypatch, folder):
    lab, slides = make_lab(has_big_slide=folder == "home"), EXPECTED["results"][folder]
    with monkeypatch.context() as patch:
        patch.setattr(PixelSource, "identity", lambda *_: pytest.fail("A slide was hashed."))
        project = Project.open(lab / folder)
        assert len(project.stores()) == len(slides)
    for name, released in slides.items():
        assert_whole(store := store_of(project, name), released)
        assert store.mpp == EXPECTED["slides"][name]["mpp"]
    for name, released in slides.items():
        store = project.store(pluto.open_slide(lab / "slides" / name))
        assert store.folder.name == store.slide.identity()[:16]
        assert_whole(store, released)
    assert len(project.stores()) == len(slides)


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_moved_folder_exports_the_same_objects_and_scores_without_its_slides(make_lab, tmp_path, folder):
    lab = make_lab(is_moved=True)
    shutil.rmtree(lab / "slides")
    project = Project.open(lab / folder)
    exported = export_stored(project, tmp_path / "to", ["parquet", "csv", "h5"], Told())
    assert not exported.failures
    for name, released in EXPECTED["results"][folder].items():
        stem = store_of(project, name).entry.stem
        for head, old in released["outlines"].items():
            found = summarise(pq.read_table(tmp_path / "to" / f"{stem}.{head}.parquet"))
            assert found["outlines_sha256"] == old["corrected"]["outlines_sha256"]
            if folder == "home":
                assert found in (old["corrected"], old.get("typed"))
            if "exported" in old:
                assert_has_rows(rows_of(tmp_path / "to" / f"{stem}.{head}.csv"), old["exported"])
            if folder == "home" and "scores" in old:
                rows = [row for row in rows_of(tmp_path / "to" / "scores.csv") if row["slide"] == name]
                assert_has_rows(rows, old["scores"])
    for table in {"scores.csv", "hotspots.csv", "predictions.csv"} & {path.name for path in (lab / folder).iterdir()}:
        assert_has_rows(rows_of(tmp_path / "to" / table), rows_of(lab / folder / table))
    # That table was written before the nuclei that its glands now count were segmented.
    for table in set((lab / folder).glob("*.*.csv")) - {lab / "out-v1" / "former.glands-v1.csv"}:
        assert_has_rows(rows_of(tmp_path / "to" / table.name), rows_of(table))


@pytest.mark.parametrize("folder", ["out", "out-v1"])
def test_released_rows_stay_in_the_tables_and_the_files_are_known(make_lab, folder):
    out = make_lab() / folder
    before = {path.name: path.read_bytes() for path in out.glob("*.*")}
    project, told = Project.open(out), Told()
    update_tables(project, [], told)
    assert {path.name: path.read_bytes() for path in out.glob("*.*")} == before
    assert not told.warnings
    known = dict(read_folder_record(project.data).files)
    for entry in project.slides.entries():
        known |= {f"{entry.stem}.{end}": file for end, file in read_receipts(project.data, entry).files.items()}
    assert {name for name, file in known.items() if file.is_unchanged(out / name)} == set(before)


@pytest.fixture
def released_heads(monkeypatch):
    """The shipped heads pass for those of the release, so that the results which they stored are current."""
    true_digest, shipped = cards._digest.__wrapped__, cards.find_head("nuclei").absolute()
    released = "cb3f369d15aadd9407c2786066f1d50b1a9747ed1114e153be38ee882188caea"

    def digest(path, stamp):
        return released if path == shipped else true_digest(path, stamp)

    def store_in(folder, manifest):
        """The release also named a store after the colours that it showed the head."""
        return next(each for each in stores_of(folder) if each.manifest.head_sha256 == manifest.head_sha256)

    digest.__wrapped__ = digest
    monkeypatch.setattr(cards, "_digest", digest)
    monkeypatch.setattr("napari_pluto.analysis.segment.plan.store_in", store_in)
    untaught = (STORED / "out/pluto-results/85a3f6f6e6b35ad6/37e438be5c56/facts-v1/types.json").read_bytes()
    layer = CellTypeClassifier.model_validate_json(untaught)
    monkeypatch.setattr("napari_pluto.analysis.cell_types.predict.classifier_of", lambda *_: layer)


def run_cohort(analysis, project, listed=None):
    outcomes = Cohort(analysis, project, lambda event: None).run(listed)
    assert {(each.status, each.cause) for each in outcomes} <= {(Status.DONE, ""), (Status.SKIPPED, "")}
    return outcomes


@pytest.mark.usefixtures("released_heads")
def test_commands_with_no_slides_repeat_the_released_runs(make_lab):
    out = make_lab() / "out"
    before = {name: rows_of(out / name) for name in ("scores.csv", "hotspots.csv", "predictions.csv")}
    names, project = {path.name.replace(".regions", "") for path in out.glob("*.*")}, Project.open(out)
    for analysis, results in ((AS_RELEASED, 2), (Segment(), 3), (Embed(), 2), (Classify(), 4)):
        assert len(run_cohort(analysis, project)) == results
    assert {path.name.replace(".regions", "") for path in out.iterdir()} == names | {
        "pluto-results",
        "compartments.csv",
    }
    # A new run keeps only the hotspots that fit in the regions.
    assert 0 < len(rows_of(out / "hotspots.csv")) < len(before.pop("hotspots.csv"))
    for name, released in before.items():
        assert_has_rows(rows_of(out / name), released)


@pytest.mark.usefixtures("released_heads")
def test_files_that_the_user_changed_are_set_aside_and_other_slides_keep_their_rows(make_lab):
    lab = make_lab()
    out, released = lab / "out", rows_of(lab / "out" / "scores.csv")
    for name in ("scores.csv", "plain.nuclei.geojson"):
        (out / name).write_bytes((out / name).read_bytes().replace(b"1", b"7"))
    run_cohort(AS_RELEASED, Project.open(out), [ListedSlide(lab / "slides" / "plain.tif")])
    assert sorted(path.name.split(".")[0] for path in (out / "set-aside").iterdir()) == ["plain", "scores"]
    assert_has_rows(rows_of(out / "scores.csv"), released)


@pytest.mark.usefixtures("released_heads")
def test_a_run_after_further_corrections_withdraws_the_released_rows(make_lab):
    lab = make_lab()
    project, listed = Project.open(lab / "out"), [ListedSlide(lab / "slides" / "edited.tif")]
    run_cohort(Segment(), project, listed)
    assert {row["slide"] for row in rows_of(lab / "out" / "scores.csv")} == {"edited.tif", "plain.tif"}
    store_of(project, "edited.tif").corrections().add([shapely.Point(700, 200).buffer(6)])
    run_cohort(Segment(), project, listed)
    assert {row["slide"] for row in rows_of(lab / "out" / "scores.csv")} == {"plain.tif"}
    assert not (lab / "out" / "edited.report.html").exists()


@pytest.mark.parametrize("analysis", [Segment(), Score()], ids=["segment", "score"])
def test_results_of_the_released_nuclei_head_are_not_taken_as_current(make_lab, analysis):
    lab = make_lab()
    with pytest.raises(pytest.fail.Exception, match="A model was loaded"):
        run_cohort(analysis, Project.open(lab / "out"), [ListedSlide(lab / "slides" / "plain.tif")])


def test_the_viewers_edits_are_copied_in_once_and_the_user_is_told(make_lab, monkeypatch):
    lab, told = make_lab(), Told()
    Project.open().store(pluto.open_slide(lab / "slides" / "edited.tif"))
    for folder in ("out", "out", "out-own"):
        Project.open(lab / folder, told)
    assert told.warnings == [
        "Your work on edited.tif in the viewer is copied into this project: "
        "corrections and regions, tissue edits, score settings, taught examples."
    ]
    monkeypatch.setenv("PLUTO_HOME", str(lab / "another machine"))
    assert_whole(store_of(Project.open(lab / "out"), "edited.tif"), EXPECTED["results"]["out"]["edited.tif"])


def test_the_viewers_mpp_and_head_are_kept_and_a_commands_are_not(make_lab):
    lab = make_lab()
    Project.open()
    shutil.rmtree(lab / "home" / "heads")
    store = Project.open(lab / "new").store(pluto.open_slide(lab / "slides" / "photo.png"), is_fresh=True)
    assert (store.mpp, store.head("nuclei").stem, store.head("nuclei").is_file()) == (0.55, "my-nuclei", True)
    assert store.corrections().revision()
    assert not store_of(Project.open(lab / "out-v1"), "former.tif").settings.heads


def test_stems_are_kept_when_the_slides_have_moved(make_lab):
    lab = make_lab(is_moved=True)
    project = Project.open(lab / "out-namesakes")
    stores = [project.store(pluto.open_slide(lab / "slides" / name)) for name in ("other/plain.tif", "plain.tif")]
    assert [store.entry.stem for store in stores] == ["plain-8ef86d", "plain"]
    assert len(project.stores()) == 2


@pytest.mark.parametrize("has_corrections", [True, False])
@pytest.mark.parametrize("order", [("twin.tif", "big.tif"), ("big.tif", "twin.tif")])
def test_a_slide_with_the_same_fingerprint_and_other_pixels_gets_nothing(make_lab, order, has_corrections):
    lab = make_lab(has_big_slide=True)
    write_big_slide(lab / "slides" / "twin.tif", is_twin=True)
    if not has_corrections:
        (lab / "home/results" / EXPECTED["slides"]["big.tif"]["fingerprint"][:16] / "corrections.sqlite").unlink()
    for out in (lab / "new", None):
        stores = {name: Project.open(out).store(pluto.open_slide(lab / "slides" / name)) for name in order}
        assert not stores_of(stores["twin.tif"].folder)
        assert not stores["twin.tif"].corrections().revision()
        assert bool(stores["big.tif"].corrections().revision()) == has_corrections
    assert stores_of(stores["big.tif"].folder)


def test_a_renamed_slide_adopts_its_folder_and_keeps_it_when_a_tag_changes(make_lab):
    lab, released = make_lab(has_big_slide=True), EXPECTED["results"]["home"]["big.tif"]
    path = (lab / "slides" / "big.tif").rename(lab / "renamed.tif")
    assert_whole(Project.open().store(pluto.open_slide(path)), released)
    assert_whole(Project.open().store(pluto.open_slide(write_big_slide(path, description="Anonymous"))), released)
    assert not stores_of(Project.open().store(pluto.open_slide(write_big_slide(path, is_twin=True))).folder)


@pytest.mark.parametrize("folder", ["out-namesakes", "only corrections"])
def test_corrections_that_were_left_beside_the_results_are_used(make_lab, folder):
    lab, told = make_lab(), Told()
    name = EXPECTED["slides"]["edited.tif"]["fingerprint"][:16]
    (lab / folder / name).mkdir(parents=True)
    (lab / "home/results" / name / "corrections.sqlite").rename(lab / folder / name / "corrections.sqlite")
    assert store_of(Project.open(lab / folder, told), "edited.tif").label == "high"
    assert f"The corrections to edited.tif in {lab / folder / name} are now used." in told.warnings


def change_receipt(out, name, **settings):
    path = out / "pluto-results" / "receipts" / f"{name}.json"
    receipt, stat = json.loads(path.read_text()), path.stat()
    path.write_text(json.dumps(receipt | {"settings": receipt["settings"] | settings}))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def test_options_that_receipts_only_imply_are_recovered_or_named(make_lab):
    out, told = make_lab() / "out", Told()
    change_receipt(out, "edited.nuclei", corrections="0", area="all", quality="fast")
    change_receipt(out, "plain.nuclei", area=hashlib.sha256(shapely.box(0, 0, 9, 9).wkb).hexdigest())
    change_receipt(out, "plain.scoring", method="damaged")
    (out / "pluto-results" / "receipts" / "plain.h5.json").write_text("{")
    project = Project.open(out, told)
    assert store_of(project, "edited.tif").entry.last_options["segment nuclei #all-area"] == {
        "head": "nuclei",
        "quality": "fast",
        "is_corrected": False,
        "tissue_only": False,
        "formats": ["csv"],
    }
    assert not {"score", "embed"} & set(store_of(project, "plain.tif").entry.last_options)
    assert any(text.startswith("'segment' was given regions for plain.tif") for text in told.warnings)


def test_a_slide_that_was_renamed_and_run_again_is_listed_once(make_lab):
    lab = make_lab()
    data, claim = lab / "out-own" / "pluto-results", EXPECTED["slides"]["twice.tif"] | {"path": str(lab / "Old.1.tif")}
    (data / "names" / "old.1.json").write_text(json.dumps(claim))
    shutil.copy(data / "receipts" / "twice.scoring.json", data / "receipts" / "Old.1.scoring.json")
    (lab / "Old.1.tif").touch()
    both = Project.open(shutil.copytree(lab / "out-own", lab / "both")).slides.entries()
    assert [(each.stem, list(each.last_options)) for each in both] == [("Old.1", ["score"]), ("twice", ["score"])]
    (lab / "Old.1.tif").unlink()
    assert [each.stem for each in Project.open(lab / "out-own").slides.entries()] == ["twice"]


def contents(lab):
    """Of the files that hold anything, apart from the lab's own path."""
    found = {}
    for path in (*lab.glob("out/**/[!.]*.*"), *lab.glob("home/results/**/[!.]*.*")):
        if path.suffix == ".sqlite":
            with closing(sqlite3.connect(path)) as database:
                found[path.relative_to(lab)] = list(database.iterdump())
        elif path.is_file() and path.suffix != ".lock":
            found[path.relative_to(lab)] = path.read_bytes()
    return found


def test_a_kill_at_any_write_spoils_nothing(make_lab, monkeypatch, tmp_path):
    pristine, replace = shutil.copytree(lab := make_lab(), tmp_path / "pristine"), Path.replace
    Project.open(lab / "out")
    whole = contents(lab)
    for fatal in count():
        writes = count()

        def killed(path, target, fatal=fatal, writes=writes):
            if next(writes) == fatal:
                raise KeyboardInterrupt
            return replace(path, target)

        for folder in ("out", "home/results"):
            shutil.rmtree(lab / folder)
            shutil.copytree(pristine / folder, lab / folder)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", killed)
            try:
                Project.open(lab / "out")
            except KeyboardInterrupt:
                pass
            else:
                break
        Project.open(lab / "out")
        assert contents(lab) == whole, fatal
    assert fatal > 15


def test_two_processes_upgrade_it_once(make_lab):
    lab = make_lab()
    code = (
        "import sys; from napari_pluto import open_slide; from napari_pluto.project.project import Project\n"
        "print(flush=True); input(); Project.open(sys.argv[1]).store(open_slide(sys.argv[2]))"
    )
    command = [sys.executable, "-c", code, lab / "out", lab / "slides" / "edited.tif"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    processes = [subprocess.Popen(command, text=True, **pipes) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    errors = "".join(process.communicate(timeout=100)[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], errors
    assert errors.count("Your work on edited.tif") == 1
    project = Project.open(lab / "out")
    assert len(project.stores()) == 2
    assert_whole(store_of(project, "edited.tif"), EXPECTED["results"]["out"]["edited.tif"])


@pytest.fixture
def make_read_only(monkeypatch):
    """Permissions do not bind an administrator, so the calls that write are refused."""

    def make(folder):
        def is_inside(path):
            return isinstance(path, str | Path) and Path(path).is_relative_to(folder)

        def guard(owner, name, writes=lambda *_, **__: True):
            original = getattr(owner, name)

            def guarded(path, *arguments, **options):
                if is_inside(path) and writes(path, *arguments, **options):
                    raise OSError(errno.EROFS, "Read-only file system", str(path))
                return original(path, *arguments, **options)

            monkeypatch.setattr(owner, name, guarded)

        guard(os, "mkdir", lambda path, *_: not Path(path).exists())
        guard(os, "open", lambda _, flags, *__: flags & (os.O_WRONLY | os.O_RDWR))
        guard(Path, "open", lambda _, mode="r", *__, **___: set(mode) & set("wa+"))
        guard(Path, "rename")
        guard(Path, "replace")
        access = os.access
        monkeypatch.setattr(os, "access", lambda path, mode: access(path, mode) and not (is_inside(path) and mode & 2))

    return make


@pytest.mark.parametrize(("folder", "name"), [("out-own", "twice.tif"), ("out", "edited.tif")])
def test_a_read_only_folder_opens_and_exports(make_lab, make_read_only, tmp_path, folder, name):
    lab, told = make_lab(), Told()
    before = set((lab / folder).rglob("*"))
    make_read_only(lab / folder)
    project = Project.open(lab / folder, told)
    assert not export_stored(project, tmp_path / "to", ["csv"], Told()).failures
    store = project.store(pluto.open_slide(lab / "slides" / name), Told())
    if folder == "out":
        assert "edited.tif in the viewer is not copied into this project" in told.warnings[0]
        assert_whole(store, EXPECTED["results_with_empty_home"][folder][name])
    else:
        assert_whole(store, EXPECTED["results"][folder][name])
        assert_has_rows(rows_of(tmp_path / "to" / "scores.csv"), rows_of(lab / folder / "scores.csv"))
    assert set((lab / folder).rglob("*")) == before
