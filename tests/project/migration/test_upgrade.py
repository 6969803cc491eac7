"""The upgrade gives each slide its own edits and options, once, and survives a kill."""

import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest
import shapely

import napari_pluto as pluto
from napari_pluto.project.project import Project
from napari_pluto.storage.objects.store import stores_of
from released.copies import write_big_slide

from .checks import EXPECTED, Told, assert_whole, store_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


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
