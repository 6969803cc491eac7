"""Does the guide's jobs in a real viewer, and saves its pictures. The tissue is read from PLUTO_DATA.

xvfb-run -a -s "-screen 0 1366x768x24" python docs/guide_pictures.py [JOB...] [--steps N] [--to FOLDER]
"""

import argparse
import contextlib
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from PIL import Image, ImageQt
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QInputDialog, QWidget
from scipy.ndimage import gaussian_filter
from skimage.io import imread, imsave
from skimage.util import montage

import napari_pluto as pluto
from napari_pluto.models.cards import find_head
from napari_pluto.plugin.canvas.places import centre_on, set_magnification
from napari_pluto.plugin.dock.launch import open_viewer
from napari_pluto.plugin.dock.panel import Panel
from napari_pluto.storage.nuclei.stains import DAB, HAEMATOXYLIN

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from gestures import drag, rectangle

DATA = Path(os.environ["PLUTO_DATA"]).absolute()
SKIN = DATA / "slides" / "CMU-1-Small-Region.svs"
EPITHELIAL = 3
"""CoNSeP's number for that class."""

# In level-0 pixels. A model drew these by eye: they show the tools, and are no pathologist's reading.
KERATIN = [
    [(1480, 930), (1405, 1011), (1351, 1088), (1310, 1136), (1262, 1201), (1250, 1279), (1229, 1320), (1245, 1400),
     (1480, 1400)],
    [(1149, 1610), (1146, 1695), (1185, 1750), (1190, 1800), (1225, 1850), (1262, 1915), (1333, 1915), (1381, 1838),
     (1417, 1779), (1452, 1610)],
]  # fmt: skip
EPIDERMIS = [
    [(1100, 935), (1088, 1000), (1115, 1076), (1156, 1124), (1136, 1219), (1145, 1314), (1127, 1410), (1460, 1410),
     (1460, 935)],
    [(1080, 1610), (1070, 1780), (1060, 1900), (1075, 1965), (1415, 1965), (1455, 1850), (1470, 1610)],
]  # fmt: skip
REVIEWED = [(1000, 950, 1450, 1190), (1000, 1205, 1400, 1395), (1050, 1620, 1400, 1765), (1000, 1780, 1450, 1950)]
AT_WORK = (1230, 1170)


def wait_until(condition: Callable[[], object]) -> None:
    while not condition():
        QTest.qWait(200)


def look_at(panel: Panel, point: tuple[float, float], power: float = 26) -> None:
    set_magnification(panel.controller.current, power)
    centre_on(panel.controller.current, point)
    QTest.qWait(100)


def grab(widget: QWidget) -> Image.Image:
    QTest.qWait(2000)  # Overlays and curves are drawn a little late.
    return ImageQt.fromqpixmap(widget.grab()).convert("RGB")


def save(name: str, *pictures: Image.Image) -> None:
    sheet = Image.new("RGB", (sum(each.width + 8 for each in pictures) - 8, pictures[0].height), "white")
    for place, picture in enumerate(pictures):
        sheet.paste(picture, (place * (picture.width + 8), 0))
    sheet.save(f"{name}.jpg", quality=78, subsampling=0, optimize=True)


def open_slide(panel: Panel, path: Path, mpp: float | None, tab: str) -> None:
    panel.controller.open(path, mpp)
    wait_until(lambda: panel.controller.current)
    panel.show_tab(tab)


def segment(panel: Panel, point: tuple[int, int]) -> None:
    look_at(panel, point)
    panel.segmenting.segment_button.click()
    wait_until(lambda: not panel.segmenting.is_running and not panel.controller.current.is_loading)


def first_slide(panel: Panel, _: Path) -> None:
    open_slide(panel, SKIN, None, "Segment")
    segment(panel, (1150, 2170))
    save("segment", grab(panel.window()))


def write_ki67_study(folder: Path) -> Path:
    """Redraws the H&E fields that have the most epithelium as Ki-67, with a growing share of its nuclei brown."""
    source, rows = DATA / "nuclei" / "consep" / "train", []
    maps = {path: imread(path) == EPITHELIAL for path in sorted((source / "classes").iterdir())}
    fullest = sorted(maps, key=lambda path: -maps[path].mean())[:10]
    for number, (path, share) in enumerate(zip(fullest, np.linspace(0.5, 0.05, 10), strict=True), 1):
        ids, red = imread(source / "instances" / path.name), imread(source / "images" / f"{path.stem}.jpg")[..., 0]
        is_brown = maps[path] & (np.random.default_rng(number).random(ids.max() + 1) < share)[ids]
        nuclei, brown = (gaussian_filter(mask.astype(float), 1.2) for mask in (ids > 0, is_brown))
        density = -np.log10(red.clip(10) / 255)
        blue = density * (0.55 + 0.6 * nuclei - 0.9 * brown) + 0.1 * nuclei
        light = 244 * 10 ** -(blue[..., None] * HAEMATOXYLIN + (brown * (0.3 + 1.5 * density))[..., None] * DAB)
        imsave(folder / (name := f"{number:02}.png"), light.astype(np.uint8))
        rows.append({"slide": name, "label": "high" if share > 0.25 else "low", "mpp": 0.25})
    pd.DataFrame(rows).to_csv(table := folder / "cases.csv", index=False)
    return table


def ki67(panel: Panel, home: Path) -> None:
    cases, tab = panel.cases, panel.scoring
    cases.study.use(pluto.open_project(home / "generated Ki-67"))
    cases.take([write_ki67_study(home)])
    wait_until(lambda: cases.study.is_settled and panel.controller.current)
    cases.running.all_button.click()
    wait_until(lambda: cases.study.is_settled and not cases.running.is_running)
    save("cases", grab(panel.window()))
    cases.table_button.click()
    save("table", grab(cases.table.dialog))
    cases.table.dialog.close()
    panel.show_tab("Score")
    wait_until(lambda: tab.is_settled)
    tab.display.buttons["Positivity"].click()
    tab.state.change_settings(marker="Ki-67")
    wait_until(lambda: tab.is_settled)
    save("positivity", grab(panel.window()))
    cases.study.use(None)


def stroma(panel: Panel, home: Path) -> None:
    """Also makes the figure, which needs a scored slide."""
    tab, slide = panel.scoring, home / "breast.png"
    Image.open(DATA / "regions" / "bcss" / "images" / "1019.jpg").reduce(2).save(slide)
    open_slide(panel, slide, 0.5, "Score")
    wait_until(lambda: tab.is_settled)
    tab.score_button.click()
    wait_until(lambda: tab.is_settled)
    look_at(panel, (1000, 940), 19)
    save("types", grab(panel.window()))
    tab.display.buttons["Spatial"].click()
    tab.display.spatial.fold.button.click()
    save("distances", grab(panel.window()))
    panel.controller.current.fit_view()
    panel.results.show_box.click()
    panel.show_tab("Map")
    wait_until(lambda: panel.mapping.is_settled)
    save("map", grab(panel.window()))
    save("figure", pluto.figure(slide, region=(500, 700, 1500, 1250), width=1200, show="types"))


def classify(panel: Panel, home: Path) -> None:
    """On fields of cases that colon-mil did not learn from."""
    tab, folder = panel.classifying, DATA / "regions" / "ebhi"
    held_out = pd.read_csv(folder / "files.csv").query("file.str.startswith('test/')").groupby("diagnosis")["file"]
    files = [*held_out.get_group("normal")[:10], *held_out.get_group("adenocarcinoma")[::6][:10]]
    imsave(home / "colon.png", montage([imread(folder / file) for file in files], grid_shape=(4, 5), channel_axis=-1))
    open_slide(panel, home / "colon.png", 1.2, "Classify")
    tab.heads.choose(find_head("colon-mil"))
    wait_until(tab.classify_button.isEnabled)
    tab.classify_button.click()
    wait_until(lambda: not tab.is_running and tab.outcome)
    tab.results.chooser.setCurrentText("adenocarcinoma")
    save("classify", grab(panel.window()))


def lasso(panel: Panel, loops: list[list[tuple[int, int]]]) -> None:
    for loop in loops:
        look_at(panel, (1230, (loop[0][1] + max(y for _, y in loop)) / 2))
        drag(None, panel, loop, Qt.KeyboardModifier.ShiftModifier)


def fine_tune(panel: Panel, _: Path, steps: int) -> None:
    open_slide(panel, SKIN, None, "Segment")
    for point in ((1230, 1780), AT_WORK):
        segment(panel, point)
    panel.show_tab("Correct")
    panel.correcting.buttons["delete"].click()
    lasso(panel, KERATIN)
    with patch.object(QInputDialog, "getText", return_value=("epidermal", True)):
        panel.correcting.classes.add_button.click()
    lasso(panel, EPIDERMIS)
    panel.correcting.buttons["reviewed"].click()
    lasso(panel, [rectangle(*box) for box in REVIEWED])
    look_at(panel, AT_WORK)
    save("correct", grab(panel.window()))

    tab, view = panel.training, panel.training.view
    panel.dataset.export_button.click()
    wait_until(tab.isVisible)
    tab.new.form.fields["steps"].set_value(steps)
    form = grab(panel)
    tab.new.start_button.click()
    wait_until(lambda: view.history and view.history.step > 0.5 * view.history.steps)
    running = grab(panel)
    wait_until(view.outcome.isVisible)
    save("train", form, running, grab(panel))


def main() -> None:
    jobs = {"first": first_slide, "ki67": ki67, "stroma": stroma, "classify": classify, "tune": fine_tune}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"Any of {', '.join(jobs)}. By default, all.")
    parser.add_argument("--steps", type=int, default=90, help="Of fine-tuning.")
    parser.add_argument("--to", type=Path, default=Path(__file__).with_name("images"), help="By default, docs/images.")
    arguments = parser.parse_args()
    jobs["tune"] = partial(fine_tune, steps=arguments.steps)
    arguments.to.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as home, contextlib.chdir(arguments.to):
        os.environ["PLUTO_HOME"] = home
        panel = open_viewer([], None, "auto")
        panel.controller.viewer.window.resize(1366, 768)
        QTest.qWait(300)
        try:
            for name in arguments.jobs or jobs:
                jobs[name](panel, Path(home))
                panel.controller.viewer.layers.clear()
                wait_until(lambda: panel.controller.current is None)
        finally:
            panel.close()
            panel.controller.viewer.close()


if __name__ == "__main__":
    main()
