import pytest

import napari_pluto as pluto
from gestures import PATIENCE, drag
from made.artefacts import inked_slide

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_artefacts_are_shown_and_what_the_user_keeps_counts_in_python_too(panel, qtbot, tmp_path):
    slide, section = inked_slide(tmp_path / "a.png"), panel.artefacts
    without = pluto.score(slide, types=None, map=None, keeps_artefacts=False).scores[0].count

    def shows(is_right):
        qtbot.waitUntil(
            lambda: (found := panel.scoring.state.scoring) is not None and is_right(found.scores[0].count),
            timeout=PATIENCE,
        )
        assert pluto.score(slide, types=None, map=None).scores[0].count == panel.scoring.state.scoring.scores[0].count

    panel.show_tab("Score")
    panel.controller.open(slide.path, 0.5)
    qtbot.waitUntil(section.isVisible, timeout=PATIENCE)
    shows(lambda count: count == without)
    qtbot.waitUntil(lambda: "Left out as artefacts: ink" in panel.scoring.notes.text(), timeout=PATIENCE)
    layer, image = section.shown.layer, panel.controller.current.image
    assert [layer.get_value(image.data_to_world((400, x)), world=True) for x in (100, 400)] == [0, 1]

    section.keep_button.click()
    drag(qtbot, panel, [(300, 400), (400, 400), (500, 400)], pause_ms=25)
    shows(lambda count: without < count < 576)
    section.leave_box.click()
    shows(lambda count: count == 576)
    assert not section.keep_button.isEnabled()
    section.leave_box.click()
    section.reset_button.click()
    shows(lambda count: count == without)
    assert not panel.scoring.state.scoring.edits
