import pytest
import shapely

from gestures import click, click_slide, drag, press
from made import discs, write_pyramid
from made.outliner import use_dark_outliner
from napari_pluto.analysis.contract import run_analysis
from napari_pluto.plugin.widgets import ProgressBar
from napari_pluto.runner.messages import Reply, Request
from toy_analysis import DarkArea

PATIENCE = 60_000
FIRST, SECOND = [(60, 60), (140, 140)], [(210, 60), (290, 140)]


def test_boxes_wait_their_turn_and_become_regions_and_glands_that_clicks_refine(
    qtbot, shared_panel, tmp_path, monkeypatch
):
    panel, controller, network, requests = shared_panel, shared_panel.controller, use_dark_outliner(monkeypatch), []
    monkeypatch.setattr(controller.process, "_ensure_started", lambda: None)
    monkeypatch.setattr(
        controller.process._process, "write", lambda line: requests.append(Request.model_validate_json(line))
    )
    document = controller.open(write_pyramid(tmp_path / "a.tif", discs([(100, 100), (250, 100)], (240, 400), 35)[0]))
    tools, corrections = panel.scoring.regions, document.store.corrections("glands")

    def reply(**fields):
        controller.process.replied.emit(
            Reply.model_validate_json(Reply(job=requests[-1].job, **fields).model_dump_json())
        )

    def serve(smart):
        """Do the model process's work here."""
        while not smart.is_settled:
            qtbot.waitUntil(lambda: controller.job is not None, timeout=PATIENCE)
            analysis = requests[-1].load_analysis()
            reply(kind="finished", summary=analysis.answer(run_analysis(analysis, document.store)))

    def holding(shapes, *point):
        return shapely.contains_xy(shapes, *point).tolist()

    def regions():
        return [each.geometry for each in corrections.regions()]

    panel.show_tab("Score")
    qtbot.waitUntil(tools.buttons["smart"].isEnabled, timeout=PATIENCE)
    other = controller.submit(DarkArea(), document, bar := ProgressBar())
    qtbot.addWidget(bar)
    click(qtbot, tools.buttons["smart"])
    drag(qtbot, panel, FIRST)
    drag(qtbot, panel, SECOND)
    qtbot.waitUntil(lambda: "busy with another job" in tools.pointer._hint, timeout=PATIENCE)
    assert controller.job is other
    reply(kind="finished")
    serve(tools.smart)
    assert shapely.area(regions()) == pytest.approx([3848, 3848], rel=0.02)
    for point in ((250, 70), (289, 100)):
        click_slide(qtbot, panel, point)
        serve(tools.smart)
    assert [holding(regions(), *point) for point in ((250, 70), (289, 100))] == [[False, False], [False, True]]
    click(qtbot, tools.undo_button)
    assert (holding(regions(), 100, 100), network.encodings) == ([True], 1)
    click_slide(qtbot, panel, (250, 100))
    assert tools.pointer._hint.startswith("Drag a box around it first")
    serve(tools.smart)
    assert len(regions()) == 1

    panel.show_tab("Correct")
    document.choose("glands")
    press(panel, "Shift+O")
    smart = panel.correcting.editor.smart
    for trail in (FIRST, [(100, 70)]):
        drag(qtbot, panel, trail)
        serve(smart)
    (gland,) = corrections.objects().polygons()
    assert holding(gland, [100, 100], [70, 100]) == [False, True]
    press(panel, "Ctrl+Z")
    assert not corrections.objects()
    drag(qtbot, panel, SECOND)
    qtbot.waitUntil(lambda: controller.job is not None, timeout=PATIENCE)
    reply(kind="failed", text="It could not be downloaded.")
    assert (smart.is_settled, panel.message.text()) == (True, "It could not be downloaded.")
