"""The viewer, the shell and Python give the same numbers from one project."""

import csv
import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import shapely
from qtpy.QtCore import Qt

import napari_pluto as pluto
from gestures import PATIENCE, click, click_slide, drag
from made.cell_types import shipped_typing
from made.maps import blobs, store_labels
from made.stains import ihc_slide
from napari_pluto import NamedRegion
from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.tissue.finding import find_tissue, save_correction, saved_correction
from napari_pluto.models.cards import find_head
from napari_pluto.models.cell_types.head import FEATURES
from napari_pluto.plugin.app.document import LEFT_OUT_EDITS
from napari_pluto.plugin.dock.panel import Panel
from napari_pluto.progress import SILENT
from napari_pluto.project.project import Project
from napari_pluto.slide.samples import ihc_sample
from napari_pluto.storage.nuclei.cell_types import StoredFeatures
from napari_pluto.storage.nuclei.columns import keys_of
from napari_pluto.wording import worded_for
from released.copies import copy_lab


@pytest.fixture
def window(shared_viewer, qtbot, lasting_process, monkeypatch):
    """Opens a slide as `view --results` does, or with no project as `view` does."""
    monkeypatch.setattr("napari_pluto.plugin.app.controller.ModelProcess", lambda parent: lasting_process)

    @contextmanager
    def opened(path, out=None, mpp=None):
        shared_viewer.window.add_dock_widget(panel := Panel(shared_viewer, out))
        try:
            panel.show_tab("Score")
            panel.controller.open(path, mpp)
            settle(qtbot, panel)
            yield panel
        finally:
            shared_viewer.window.remove_dock_widget(panel)
            shared_viewer.layers.clear()
            lasting_process.forget_listeners()

    return opened


def settle(qtbot, panel):
    qtbot.wait(20)
    qtbot.waitUntil(lambda: panel.scoring.is_settled, timeout=PATIENCE)


def read_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def in_viewer(panel, tmp_path):
    assert panel.scoring.state.scoring, panel.message.text()
    panel.scoring.state.scoring.write_scores(tmp_path / "viewer.csv")
    return read_rows(tmp_path / "viewer.csv")


@pytest.fixture(autouse=True)
def _made_maps(monkeypatch):
    """No network may be loaded beside a viewer, so this process makes up the maps that it needs."""
    monkeypatch.setattr(
        MapTissue, "_complete", lambda _, store, found, progress: store_labels(found, blobs(found.shape))
    )


@pytest.fixture
def in_shell(run):
    def score_into(out, *arguments):
        with worded_for("shell"):
            code, *printed = run("score", *arguments, "--out", out, "--export", "none")
        assert code == 0, printed
        return read_rows(out / "scores.csv")

    return score_into


def in_python(path, out, tmp_path):
    with worded_for("python"):
        pluto.score(path, out=out).write_scores(tmp_path / "python.csv")
    return read_rows(tmp_path / "python.csv")


def typed_slide(path, out=None, **picture):
    """A picture with no mpp of its own. Its nuclei, features and map are stored at 0.5, so no model need run."""
    slide, nuclei = ihc_slide(path, out, **picture)
    objects = nuclei.read((0, 0)).objects
    features = np.random.default_rng(0).normal(0, 8, (len(objects), FEATURES))
    features[:, :3] = 100 * np.eye(3)[np.arange(len(objects)) % 3] - 30
    StoredFeatures(nuclei, shipped_typing()).put((0, 0), keys_of(objects), features.astype(np.int8))
    MapTissue().run(store := Project.open(out).store(slide), SILENT)
    return store


def score(qtbot, panel):
    click(qtbot, panel.scoring.score_button)
    settle(qtbot, panel)


def teach_brown_as_tumour(qtbot, panel):
    types, scoring = panel.scoring.types, panel.scoring.state.scoring
    panel.scoring.display.switch_to("Types")
    settle(qtbot, panel)
    click(qtbot, types.teach_button)
    rows = scoring.scorer.rows()
    by_dab = rows[np.argsort(-scoring.graded_values[rows])]
    for group, chosen in ((0, by_dab[:6]), (2, by_dab[-6:])):
        types.teaching.classes.choose(group)
        for row in chosen:
            click_slide(qtbot, panel, (scoring.table.x[row], scoring.table.y[row]))
    qtbot.waitUntil(types.teaching.save_button.isEnabled, timeout=PATIENCE)
    settle(qtbot, panel)


def test_every_door_and_a_copy_of_the_project_give_the_same_scores(qtbot, window, in_shell, tmp_path, monkeypatch):
    (lab := tmp_path / "lab").mkdir()
    path, out = Path(shutil.copy(ihc_sample(), lab)), lab / "study"
    with window(path, out) as panel:
        document = panel.controller.current
        score(qtbot, panel)
        unedited = in_viewer(panel, tmp_path)

        panel.show_tab("Correct")
        click(qtbot, panel.correcting.buttons["delete"])
        for outline in document.nuclei.shown.touching(shapely.box(100, 100, 200, 200)).polygons()[:3]:
            click_slide(qtbot, panel, outline.point_on_surface().coords[0])
        panel.show_tab("Segment")
        for button in (panel.tissue.show_box, panel.tissue.erase_button):
            button.click()
            qtbot.waitUntil(lambda: not panel.tissue.finding.is_running, timeout=PATIENCE)
        drag(qtbot, panel, [(60, 400), (200, 400), (400, 400)], pause_ms=25)
        panel.show_tab("Score")
        settle(qtbot, panel)
        score(qtbot, panel)
        teach_brown_as_tumour(qtbot, panel)
        click(qtbot, panel.scoring.types.teach_button)
        settle(qtbot, panel)
        assert panel.scoring.state.scoring.edits == ["nuclei", "tissue", "cell types"]
        scores = in_viewer(panel, tmp_path)
    assert int(scores[0]["count"]) < int(unedited[0]["count"]) - 3
    assert in_shell(out, path) == scores
    assert in_python(path, out, tmp_path) == scores

    copy = shutil.copytree(lab, tmp_path / "copy", copy_function=shutil.copyfile)
    shutil.rmtree(lab)
    monkeypatch.setenv("PLUTO_HOME", str(tmp_path / "empty"))
    path, out = copy / path.name, copy / out.name
    with window(path, out) as panel:
        assert in_viewer(panel, tmp_path) == scores
    (out / "scores.csv").unlink()
    assert in_shell(out) == scores
    assert in_python(path, out, tmp_path) == scores


def test_a_typed_mpp_and_a_taught_head_stay_with_their_slide_and_reach_the_shell(qtbot, window, in_shell, tmp_path):
    first, second = typed_slide(tmp_path / "a.png"), typed_slide(tmp_path / "b.png", rows=6)
    first.project.slides.update(first.entry, mpp=None)
    with window(first.path) as panel:
        types = panel.scoring.types
        qtbot.keyClicks(panel.slides.mpp_edit, "0.5")
        qtbot.keyClick(panel.slides.mpp_edit, Qt.Key.Key_Return)
        settle(qtbot, panel)
        score(qtbot, panel)
        untaught = in_viewer(panel, tmp_path)
        teach_brown_as_tumour(qtbot, panel)
        with qtbot.waitSignal(types.teaching.head_saved, timeout=PATIENCE):
            types.teaching.save_head("own")
        types.heads.choose(find_head("own"))
        settle(qtbot, panel)
        scores = in_viewer(panel, tmp_path)
        assert (scores[1]["types_head"], scores[1]["count"] != untaught[1]["count"]) == ("own", True)

        panel.controller.open(second.path)
        settle(qtbot, panel)
        score(qtbot, panel)
        assert (types.heads.currentText(), in_viewer(panel, tmp_path)[1]["types_head"]) == ("cell-types", "cell-types")
    assert in_shell(tmp_path / "study", first.path) == scores

    for head in (find_head("own"), *Project(tmp_path / "study").heads.files()):
        head.unlink()
    with window(first.path) as panel:
        assert panel.slides.project_label.text() == "Work is saved in the project 'study'."
        assert in_viewer(panel, tmp_path) == scores


def test_an_mpp_is_stored_when_it_is_typed_and_not_when_a_head_is_chosen(qtbot, window, in_shell, tmp_path):
    store = typed_slide(tmp_path / "a.png", out := tmp_path / "study")
    store.choose(mpp=0.4)
    store.remember_options("segment glands #regions", {"head": "glands"})
    with window(store.path, out, mpp=0.5) as panel:
        panel.segmenting.use_head(shutil.copy(find_head("glands"), tmp_path / "crypts.safetensors"))
        panel.classifying.heads.choose(find_head("lymph-node"))
        store.refresh()
        assert (store.entry.mpp, panel.segmenting.pickers["glands"].currentText()) == (0.4, "crypts")
        assert pluto.open_project(out).slide_table()["results"].tolist() == ["segment glands"]
        panel.slides.mpp_edit.clear()
        qtbot.keyClicks(panel.slides.mpp_edit, "0.5")
        qtbot.keyClick(panel.slides.mpp_edit, Qt.Key.Key_Return)
        score(qtbot, panel)
        scores = in_viewer(panel, tmp_path)
    assert scores[0]["mpp"] == "0.5"
    assert in_shell(out, store.path) == in_shell(out) == scores


def test_a_nuclei_head_and_a_quality_are_one_slides_until_the_head_is_made_the_projects(qtbot, window, tmp_path):
    first, second = typed_slide(tmp_path / "a.png"), typed_slide(tmp_path / "b.png", rows=6)
    skin = shutil.copy(find_head("nuclei"), tmp_path / "skin.safetensors")
    with window(first.path) as panel:
        tab, picker = panel.segmenting, panel.segmenting.pickers["nuclei"]
        panel.show_tab("Segment")
        tab.use_head(skin)
        qtbot.keyClick(tab.quality, Qt.Key.Key_Up)
        for store, chosen in ((second, ("nuclei", "Balanced")), (first, ("skin", "Fast"))):
            panel.controller.open(store.path)
            assert (picker.currentText(), tab.quality.currentText()) == chosen
            assert tab.project_buttons["nuclei"].isVisible() == (store is first)
        click(qtbot, tab.project_buttons["nuclei"])
        panel.controller.open(second.path)
        assert (picker.currentText(), tab.quality.currentText()) == ("skin", "Balanced")
    assert second.head("nuclei").stem == "skin"


def test_the_viewer_shows_a_run_of_the_shell_with_its_options_until_they_are_changed(qtbot, window, in_shell, tmp_path):
    store = typed_slide(tmp_path / "a.png", out := tmp_path / "study")
    boxes = {"Left": shapely.box(20, 20, 220, 420), "Top": shapely.box(20, 20, 420, 100)}
    regions = [
        {"type": "Feature", "geometry": box.__geo_interface__, "properties": {"name": name}}
        for name, box in boxes.items()
    ]
    (tmp_path / "regions.geojson").write_text(json.dumps(regions))
    options = "--mpp", "0.5", "--stain", "h-dab", "--thresholds", "0.4,0.6,0.7", "--no-corrections"
    scores = in_shell(out, store.path, "--region", tmp_path / "regions.geojson", *options)
    (tmp_path / "regions.geojson").unlink()
    with window(store.path, out) as panel:
        tab = panel.scoring
        assert in_viewer(panel, tmp_path) == scores
        assert [line.texts()[:2] for line in tab.results_table.lines if line.score.type == "all"] == [
            ["Left", "50"],
            ["Top", "20"],
        ]
        assert LEFT_OUT_EDITS in tab.notes.text()
        tab.display.positivity.boxes[0].setValue(0.2)
        tab.regions.add([NamedRegion(shapely.box(20, 20, 420, 420))])
        settle(qtbot, panel)
        assert tab.results_table.lines[0].texts()[:3] == ["Region 1", "100", "60.0"]
    store.refresh()
    assert Score.in_force(store).settings_for(store).thresholds == (0.2, 0.6, 0.7)


def test_edits_follow_a_slide_in_once_and_resetting_its_tissue_leaves_the_default_project_alone(
    qtbot, window, tmp_path
):
    home, out = typed_slide(tmp_path / "a.png"), tmp_path / "study"
    home.choose(mpp=0.5)
    mask = find_tissue(home).mask.copy()
    mask[:, : mask.shape[1] // 2] = False
    save_correction(home, mask)
    with window(home.path, out) as panel:
        store = panel.controller.current.store
        assert "copied into this project: tissue edits" in panel.message.text()
        assert not panel.slides.import_button.isVisible()
        panel.show_tab("Segment")
        qtbot.waitUntil(panel.tissue.reset_button.isEnabled, timeout=PATIENCE)
        click(qtbot, panel.tissue.reset_button)
        qtbot.waitUntil(lambda: not saved_correction(store), timeout=PATIENCE)
    assert saved_correction(home)

    home.corrections().add([shapely.Point(20, 20).buffer(5)])
    with window(home.path, out) as panel:
        document = panel.controller.current
        assert (document.nuclei.count, saved_correction(store)) == (100, None)
        assert panel.slides.elsewhere_label.text() == "This slide has other edits in the default project."
        click(qtbot, panel.slides.import_button)
        qtbot.waitUntil(lambda: document.nuclei.count == 101, timeout=PATIENCE)
        assert panel.message.text() == "Brought in from the default project: corrections and regions."
        assert not panel.slides.import_button.isVisible()


def test_what_the_release_stored_is_shown_as_it_was_made(window, tmp_path, monkeypatch):
    lab = copy_lab(tmp_path / "lab")
    monkeypatch.setenv("PLUTO_HOME", str(lab / "home"))
    with window(lab / "slides" / "former.tif") as panel:
        assert panel.scoring.results_table.lines[0].texts()[:2] == ["Whole tissue", "121"]
        assert "endothelial" in panel.scoring.state.scoring.table.type_names
        assert "'nuclei-v1', which found these nuclei, is gone" in panel.message.text()
        assert panel.controller.current.choices.options() == {}
    with window(lab / "slides" / "photo.png") as panel:
        document = panel.controller.current
        assert (document.slide.mpp, document.nuclei.count) == (0.55, 6)
        assert (
            panel.segmenting.pickers["nuclei"].currentText() == document.nuclei.store.manifest.head_name == "my-nuclei"
        )
