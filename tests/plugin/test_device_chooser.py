from gestures import PATIENCE
from made import tissue, write_pyramid
from napari_pluto import EmbeddingSettings
from napari_pluto.analysis.embed.analysis import Embed
from napari_pluto.runner.messages import DeviceReport, Reply


def choose(chooser, name):
    chooser.activated.emit(chooser.findData(name))


def test_the_panel_shows_the_device_in_use_and_jobs_take_the_chosen_one(qtbot, panel, tmp_path):
    controller, chooser, bar = panel.controller, panel.device, panel.segmenting.progress
    document = controller.open(write_pyramid(tmp_path / "case.tif", tissue(64)))

    def embed(depth):
        analysis = Embed.from_settings(EmbeddingSettings(tile_size=32, depth=depth))
        with qtbot.waitSignal(controller.submit(analysis, document, bar).ended, timeout=PATIENCE) as ended:
            pass
        return ended.args[0]

    assert (chooser.isVisible(), chooser.currentText()) == (True, "Device: auto")
    assert embed(depth=1)
    assert chooser.currentText() in ("Auto: CPU", "Auto: GPU")
    assert " is in use. " in chooser.toolTip()

    absent = DeviceReport(chosen="auto", is_gpu=False, text="", gpus={"cuda:99": "The RTX 4060 (cuda:99)"})
    controller.process.replied.emit(Reply(job=0, kind="device", device=absent))
    choose(chooser, "cuda:99")
    assert chooser.currentText() == "RTX 4060 (cuda:99)"
    assert not embed(depth=2)
    assert "no device 'cuda:99'" in panel.message.text()
    assert chooser.currentText().startswith("Failed")

    assert panel.training.new.form.fields["device"].value() == "cuda:99"
    choose(chooser, "cpu")
    assert embed(depth=2)
    assert (chooser.currentText(), "The CPU in " in chooser.toolTip()) == ("Device: CPU", True)
    assert panel.training.new.form.fields["device"].value() == "cpu"
