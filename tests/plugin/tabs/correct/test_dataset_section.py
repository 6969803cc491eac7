import shapely

from made import tissue, write_pyramid
from made.corrections import rounds
from napari_pluto.project.project import open_corrections
from napari_pluto.slide.opening import open_slide
from napari_pluto.storage.datasets.manifest import read_manifest


def test_exporting_all_slides_or_this_one(panel, qtbot, tmp_path, pluto_home):
    section = panel.dataset
    with qtbot.waitSignal(panel.said, timeout=30_000, check_params_cb=bool) as said:
        section.export_button.click()
    assert "No region is marked as reviewed" in said.args[0]

    for name, pixels in (("a.tif", tissue()), ("b.tif", tissue()[::-1])):
        corrections = open_corrections(open_slide(write_pyramid(tmp_path / name, pixels)))
        corrections.add(rounds((30, 30)), reviewed=shapely.box(0, 0, 60, 60))
        corrections.set_label(name)
    panel.controller.open((tmp_path / "b.tif").rename(tmp_path / "moved.tif"))
    with qtbot.waitSignal(section.exported, timeout=30_000) as exported:
        section.export_button.click()
        assert not section.export_button.isEnabled()
    assert exported.args == [pluto_home / "datasets" / "nuclei", "nuclei"]
    assert "2 nuclei in 2 regions of 2 slides" in panel.message.text()

    section.more_button.click()
    section.dialog.what.setCurrentText("Slide labels")
    section.dialog.scope.setCurrentText("This slide")
    section.dialog.folder.value = tmp_path / "mine"
    with qtbot.waitSignal(section.exported, timeout=30_000) as exported:
        section.dialog.export_button.click()
    assert exported.args == [tmp_path / "mine" / "mil" / "slides.csv", "mil"]
    assert [slide.name for slide in read_manifest(tmp_path / "mine" / "mil").slides.values()] == ["moved.tif"]
