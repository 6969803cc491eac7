import threading

import numpy as np
import shapely
from PIL import Image
from qtpy.QtCore import Qt

import napari_pluto as pluto
from made.stains import ihc_slide
from napari_pluto.colours import GRADE_COLOURS, GREEN
from napari_pluto.figures import render
from napari_pluto.geometry import Box
from napari_pluto.plugin.canvas.heatmap import Heatmap
from napari_pluto.plugin.figure.shown import Density
from napari_pluto.storage.embeddings.tiles import Tiles

PURPLE, YELLOW = (90, 0, 200), (255, 255, 0)


def test_a_figure_has_the_overlays_as_they_are_shown(qtbot, panel, tmp_path, monkeypatch):
    slide, _ = ihc_slide(tmp_path / "a.png")
    pluto.score(slide, types=None, map=None, settings=pluto.ScoreSettings(has_dab=True))
    pluto.open_corrections(slide).change_regions([pluto.NamedRegion(shapely.box(20, 20, 220, 120), "Front")])
    document = panel.controller.open(slide.path)
    qtbot.waitUntil(lambda: document.nuclei.count == 100, timeout=60_000)

    def saved(area):
        dialog = panel.slides.open_figure_dialog()
        dialog.width_box.setValue(880)
        dialog.areas.setCurrentText(area)
        with qtbot.waitSignal(dialog.saving.ended, timeout=60_000):
            dialog.save_to(tmp_path / "f.png")
        assert dialog.message.text().startswith("Exported")
        qtbot.waitUntil(lambda: not dialog.preview.pixmap().isNull(), timeout=60_000)
        dialog.reject()
        pixels = np.asarray(Image.open(tmp_path / "f.png"))
        assert pixels.shape[1] == 880
        return lambda colour: (pixels == colour).all(axis=2)

    document.look_at(Box(150, 190, 170, 210))
    assert saved("Current view")(GREEN)[:, 400:480].any()

    density = Density(document.nuclei.overlay, None, 1, least_um=0)
    far = render.render(render.FigureSpec(slide, Box(0, 0, 440, 440), 200, [density]))
    assert far.height > 200
    assert far.getpixel((110, 110)) != slide.thumbnail(200).getpixel((110, 110))

    heatmap = Heatmap(document, "Made")
    heatmap.show_classes(Tiles(np.array([(300.0, 200)]), 100, 100), np.zeros(1, int), [PURPLE], ["made"])
    heatmap.layer.opacity = 1
    document.nuclei.show_outlines(False)
    where = saved("Whole slide")
    assert np.array_equal(np.argwhere(where(PURPLE)[:880])[[0, -1]], [(400, 600), (599, 799)])
    assert (where(PURPLE)[880:].any(), where(GREEN).any()) == (True, False)

    heatmap.remove()
    document.nuclei.show_outlines(True)
    panel.show_tab("Score")
    qtbot.waitUntil(lambda: document.nuclei.overlay.colouring is not None, timeout=60_000)
    where = saved("Region: Front")
    assert all(where(colour)[:400].any() for colour in (*GRADE_COLOURS, YELLOW))

    dialog, may_go_on, real = panel.slides.open_figure_dialog(), threading.Event(), render.render
    monkeypatch.setattr(render, "render", lambda *given: may_go_on.wait(60) and real(*given))
    dialog.save_to(tmp_path / "g.png")
    qtbot.mouseClick(dialog.progress.cancel_button, Qt.MouseButton.LeftButton)
    may_go_on.set()
    assert "nothing was written" in dialog.message.text()
    assert dialog.save_button.isEnabled()
    dialog.reject()
