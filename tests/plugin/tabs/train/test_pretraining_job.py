from qtpy.QtCore import Qt

from gestures import PATIENCE
from made import tissue, write_pyramid
from made.pretraining import write_classes, write_recipe


def test_a_backbone_is_pretrained_stopped_resumed_and_embedded_with(qtbot, panel, tmp_path, pluto_home):
    def click(button):
        qtbot.waitUntil(lambda: button.isVisible() and button.isEnabled(), timeout=PATIENCE)
        qtbot.mouseClick(button, Qt.MouseButton.LeftButton)

    (tmp_path / "slides").mkdir()
    write_pyramid(slide := tmp_path / "slides/case.tif", tissue(448))
    recipe = write_recipe(tmp_path / "tiny.toml", ("checkpoint_seconds = 0", "checkpoint_seconds = 300"))
    tab, view = panel.training, panel.training.view
    panel.show_tab("Train")
    tab.use_data(slide.parent, "pretrain")
    tab.new.form.fill({"probe": write_classes(tmp_path / "labelled"), "steps": 60, "recipe": recipe})
    click(tab.new.start_button)
    qtbot.waitUntil(lambda: tab.chosen is not None, timeout=PATIENCE)
    # The panel looks less often than a fast machine takes for the whole run.
    metrics = tab.chosen.folder / "metrics.jsonl"
    qtbot.waitUntil(lambda: metrics.exists() and b'"step"' in metrics.read_bytes(), timeout=PATIENCE)
    click(view.stop_button)
    qtbot.waitUntil(lambda: view.state_label.text().startswith("Stopped at step"), timeout=PATIENCE)
    assert 0 < view.history.step < 60

    click(view.resume_button)
    qtbot.waitUntil(view.use_button.isVisible, timeout=PATIENCE)
    assert list(view.history.losses) == ["DINO", "iBOT", "KoLeo", "MAE", "Fourier"]
    assert metrics.read_bytes().count(b'"event": "step"') == view.history.step == 60
    assert list(view.history.pictures["Patch 8"]) == ["Tile", "Masked", "Reconstructed"]
    assert "the probe's AUROC went from" in view.outcome.verdict.text()

    view.name_edit.setText("our-lab")
    assert view.use_button.text() == "Use this backbone"
    panel.controller.open(slide)
    qtbot.waitUntil(lambda: panel.controller.current is not None, timeout=PATIENCE)
    click(view.use_button)
    box = panel.exploring.embedding
    click(box.embed_button)
    qtbot.waitUntil(lambda: box.embeddings is not None, timeout=PATIENCE)
    assert box.embeddings.origin.settings["backbone"] == str(pluto_home / "backbones/our-lab.safetensors")
    assert (box.embeddings.width, len(box.embeddings), box.form.backbone.text()) == (64, 4, "our-lab")
