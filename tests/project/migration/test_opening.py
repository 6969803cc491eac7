"""A released folder opens and exports whole, even if it has moved or is read-only."""

import errno
import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import napari_pluto as pluto
from napari_pluto.project.project import Project
from napari_pluto.project.receipts import read_folder_record, read_receipts
from napari_pluto.runner.stored_exports import export_stored
from napari_pluto.runner.tables import update_tables
from napari_pluto.slide.identity import PixelSource
from released.copies import summarise

from .checks import EXPECTED, Told, assert_has_rows, assert_whole, rows_of, store_of

FOLDERS = list(EXPECTED["results"])

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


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
