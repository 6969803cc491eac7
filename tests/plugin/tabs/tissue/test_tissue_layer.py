import numpy as np
import pytest
import shapely

import gestures
import made
from napari_pluto.analysis.tissue.finding import find_tissue, save_correction, saved_correction
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.tabs.tissue.section import TissueSection
from napari_pluto.plugin.widgets import column_layout
from napari_pluto.plugin.widgets.tab import Tab
from napari_pluto.project.project import Project
from napari_pluto.slide.opening import open_slide

TISSUE, GLASS = (300, 300), (900, 500)


@pytest.fixture
def section(shared_viewer, qtbot):
    host = Tab()
    controller = Controller(shared_viewer, None, "cpu", host)
    column_layout(host, section := TissueSection(controller))
    section.controller, section.messages = controller, []
    host.said.connect(section.messages.append)
    dock = shared_viewer.window.add_dock_widget(host)
    qtbot.waitUntil(section.isVisible)
    yield section
    host.shut_down()
    controller.close()
    shared_viewer.window.remove_dock_widget(dock)
    shared_viewer.layers.clear()


def write_slide(path, glass=243, mpp=0.5):
    pixels = np.full((701, 1203, 3), glass, np.uint8)
    pixels[200:400, 200:400] = made.tissue()
    return made.write_pyramid(path, pixels, mpp)


def click(qtbot, section, button):
    assert button.isEnabled()
    button.click()
    qtbot.waitUntil(lambda: not section.finding.is_running)


def drag(section, *points):
    gestures.drag(None, section, points, pause_ms=25)


def on_disk(document):
    return find_tissue(document.store)


def jobs_visit(document, point):
    return on_disk(document).region.contains(shapely.Point(point))


def test_the_layer_lines_up_with_the_slide(section, qtbot, tmp_path):
    document = section.controller.open(write_slide(tmp_path / "a.tif"))
    click(qtbot, section, section.show_box)
    layer = section.current.layer
    rows, columns = layer.data.shape
    assert document.to_slide(layer.data_to_world((-0.5, -0.5))) == pytest.approx((0, 0), abs=1e-3)
    assert document.to_slide(layer.data_to_world((rows - 0.5, columns - 0.5))) == pytest.approx((1203, 701))
    assert f"{on_disk(document).area_mm2:.3g} mm²" in section.show_box.text()
    click(qtbot, section, section.show_box)
    assert not layer.visible
    assert section.flush()
    assert not saved_correction(document.store)


def test_every_kind_of_correction_is_saved(section, qtbot, tmp_path):
    document = section.controller.open(write_slide(tmp_path / "a.tif"))
    click(qtbot, section, section.add_button)
    layer = section.current.layer
    drag(section, GLASS, (1000, 500), (1150, 500))
    qtbot.waitUntil(lambda: jobs_visit(document, (1100, 500)))
    assert jobs_visit(document, GLASS)
    assert not jobs_visit(document, (950, 600))
    assert "corrected" in section.show_box.text()
    layer.undo()
    qtbot.waitUntil(lambda: not on_disk(document).is_corrected)
    layer.redo()
    qtbot.waitUntil(lambda: jobs_visit(document, GLASS))

    click(qtbot, section, section.erase_button)
    assert not section.add_button.isChecked()
    drag(section, TISSUE)
    assert section.flush()
    assert not jobs_visit(document, TISSUE)
    layer.mode = "fill"
    drag(section, (1100, 100))
    assert section.flush()
    assert jobs_visit(document, (10, 690))

    click(qtbot, section, section.reset_button)
    assert section.flush()
    assert not on_disk(document).is_corrected
    assert np.array_equal(layer.data, on_disk(document).mask)
    layer.undo()
    assert section.flush()
    assert jobs_visit(document, (10, 690))


def test_corrections_stay_with_their_slide_and_come_back(section, qtbot, tmp_path):
    controller = section.controller
    first = controller.open(write_slide(tmp_path / "a.tif"))
    click(qtbot, section, section.add_button)
    drag(section, GLASS)
    painted = section.current.layer
    second = controller.open(write_slide(tmp_path / "b.tif", glass=240))
    assert section.current is None
    assert not painted.visible
    click(qtbot, section, section.erase_button)
    drag(section, TISSUE)
    controller.viewer.layers.remove(first.image)
    controller.viewer.layers.remove(second.image)
    qtbot.waitUntil(lambda: not controller.viewer.layers)
    assert [jobs_visit(each, point) for each in (first, second) for point in (TISSUE, GLASS)] == [1, 1, 0, 0]

    first = controller.open(tmp_path / "a.tif")
    qtbot.waitUntil(lambda: section.current is not None)
    assert np.array_equal(section.current.layer.data, painted.data)

    area = section.current.tissue.area_mm2
    controller.type_mpp("1")
    controller.apply_typed_mpp()
    qtbot.waitUntil(lambda: section.current is not None)
    assert section.current.tissue.area_mm2 == pytest.approx(4 * area)
    click(qtbot, section, section.reset_button)
    layer = section.current.layer
    assert first.to_slide(layer.data_to_world(np.subtract(layer.data.shape, 0.5))) == pytest.approx((1203, 701))
    assert section.flush()
    assert not jobs_visit(first, GLASS)


def test_it_says_what_stands_in_the_way(section, qtbot, tmp_path):
    document = section.controller.open(
        made.write_pyramid(tmp_path / "a.tif", np.full((600, 600, 3), 243, np.uint8), None)
    )
    assert not section.add_button.isEnabled()
    section.controller.type_mpp("0.5")
    section.controller.apply_typed_mpp()
    section.show_box.click()
    section.progress.cancel_button.click()
    assert not section.show_box.isChecked()
    assert section.current is None

    click(qtbot, section, section.add_button)
    assert "No tissue" in section.messages[-1]
    blocker = document.store.folder / "tissue" / "corrected.png"
    blocker.mkdir()
    drag(section, TISSUE)
    assert not section.flush()
    qtbot.waitUntil(lambda: "could not be saved" in section.messages[-1])
    blocker.rmdir()
    assert section.flush()
    assert jobs_visit(document, TISSUE)


def test_resetting_the_tissue_leaves_other_projects_alone(section, qtbot, tmp_path):
    slide = open_slide(write_slide(tmp_path / "a.tif"))
    save_correction(default := Project.open().store(slide), np.ones((8, 8), bool))
    with pytest.warns(UserWarning, match="tissue edits"):
        own = Project.open(tmp_path / "project").store(slide)
    assert section.controller.open(slide.path).store.folder == own.folder
    qtbot.waitUntil(lambda: section.current is not None)
    click(qtbot, section, section.reset_button)
    assert section.flush()
    assert not find_tissue(Project.open(tmp_path / "project").store(slide)).is_corrected
    assert find_tissue(default).mask.all()
