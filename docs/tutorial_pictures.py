"""Goes through the tutorial in a real viewer, and saves its pictures.

xvfb-run -a -s "-screen 0 1366x768x24" python docs/tutorial_pictures.py [CMU.svs] [--steps N] [--only JOB] [--to FOLDER]

The colon pictures are read from PLUTO_DATA.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from PIL import Image, ImageQt
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QInputDialog, QLineEdit, QWidget
from skimage.io import imread, imsave
from skimage.util import montage

from napari_pluto.models.cards import find_head
from napari_pluto.plugin.canvas.places import centre_on, set_magnification
from napari_pluto.plugin.dock.launch import open_viewer
from napari_pluto.plugin.dock.panel import Panel
from napari_pluto.slide.samples import cmu_sample, ihc_sample

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from gestures import circle, drag, rectangle

JOBS = ("map", "score", "classify", "tune")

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
REGION = [(30, 40), (200, 15), (400, 20), (480, 110), (470, 300), (330, 380), (130, 370), (25, 250)]
HOLE = circle(345, 120, 45)
STROKES = [
    ("keratin", [(1400, 1080), (1340, 1200), (1330, 1400), (1300, 1600)]),
    ("keratin", [(1450, 1250), (1420, 1500), (1300, 1750)]),
    ("epithelium", [(1190, 1000), (1190, 1250), (1160, 1550)]),
    ("stroma", [(950, 1100), (930, 1500), (900, 1900)]),
]
AT_WORK, UNREVIEWED = (1230, 1170), (1230, 2170)


def wait_until(condition: Callable[[], object]) -> None:
    while not condition():
        QTest.qWait(200)


def look_at(panel: Panel, point: tuple[float, float], power: float = 26) -> None:
    set_magnification(panel.controller.current, power)
    centre_on(panel.controller.current, point)
    QTest.qWait(100)


def grab(widget: QWidget) -> Image.Image:
    QTest.qWait(2000)  # The curves are redrawn only now and then.
    return ImageQt.fromqpixmap(widget.grab()).convert("RGB")


def grab_work(panel: Panel) -> Image.Image:
    """The slide and the panel, without napari's layer list."""
    window = panel.window()
    left = window.centralWidget().x()
    return grab(window).crop((left, window.menuBar().height(), window.width(), window.statusBar().y()))


def save(name: str, *pictures: Image.Image) -> None:
    sheet = Image.new("RGB", (sum(each.width + 8 for each in pictures) - 8, pictures[0].height), "white")
    for place, picture in enumerate(pictures):
        sheet.paste(picture, (place * (picture.width + 8), 0))
    sheet.save(f"tutorial-{name}.jpg", quality=78, subsampling=0, optimize=True)


def segment(panel: Panel) -> None:
    panel.segmenting.segment_button.click()
    wait_until(lambda: not panel.segmenting.is_running and not panel.controller.current.is_loading)


def map_tissue(panel: Panel, slide: Path) -> None:
    tab, page = panel.mapping, panel.mapping.teaching
    panel.controller.open(slide)
    panel.segmenting.map_button.click()
    wait_until(lambda: tab.is_settled)
    for button in (tab.page_buttons[page], page.keep_box, page.add_button):
        button.click()
    QTest.keyClicks(editor := page.classes.findChild(QLineEdit), "keratin")
    QTest.keyClick(editor, Qt.Key.Key_Return)
    look_at(panel, (1150, 1400), 10)
    for name, points in STROKES:
        page.classes.choose([each.name for each in page.examples.classes].index(name))
        drag(None, panel, points)
        wait_until(lambda: tab.is_settled)
    save("map", grab_work(panel))


def score(panel: Panel) -> None:
    tab, viewer = panel.scoring, panel.controller.viewer
    panel.controller.open(ihc_sample())
    panel.show_tab("Score")
    for button, loop in ((tab.regions.buttons["draw"], REGION), (tab.regions.buttons["cut"], HOLE)):
        wait_until(lambda: tab.is_settled)
        button.click()
        drag(None, panel, loop)
    wait_until(lambda: tab.is_settled)
    tab.score_button.click()
    wait_until(lambda: tab.is_settled)
    save("score", grab(panel.window()))
    tab.state.change_settings(hotspot_diameter_um=80, hotspot_min_cells=15)
    viewer.theme, pages = "light", []
    for page in ("Types", "Measures", "Hotspots"):
        tab.display.buttons[page].click()
        pages.append(grab(panel))
    save("pages", *pages)
    viewer.theme = "dark"


def colon_sheet(path: Path) -> Path:
    """As in the tutorial, but of cases that colon-mil did not learn from."""
    folder = Path(os.environ["PLUTO_DATA"], "regions", "ebhi")
    held_out = pd.read_csv(folder / "files.csv").query("file.str.startswith('test/')").groupby("diagnosis")["file"]
    files = [*held_out.get_group("normal")[:10], *held_out.get_group("adenocarcinoma")[::6][:10]]
    imsave(path, montage([imread(folder / file) for file in files], grid_shape=(4, 5), channel_axis=-1))
    return path


def classify(panel: Panel, sheet: Path) -> None:
    tab = panel.classifying
    panel.controller.open(sheet, 1.2)
    wait_until(lambda: panel.controller.current)
    panel.show_tab("Classify")
    tab.heads.choose(find_head("colon-mil"))
    wait_until(tab.classify_button.isEnabled)
    tab.classify_button.click()
    wait_until(lambda: not tab.is_running and tab.outcome)
    tab.results.chooser.setCurrentText("adenocarcinoma")
    save("classify", grab_work(panel))


def open_and_segment(panel: Panel, slide: Path) -> None:
    panel.show_tab("Segment")  # Opened under the Classify tab, the slide would show its heatmap.
    panel.controller.open(slide)
    for point in (UNREVIEWED, (1230, 1780), AT_WORK):
        look_at(panel, point)
        segment(panel)
    save("segment", grab(panel.window()))


def lasso(panel: Panel, loops: list[list[tuple[int, int]]]) -> None:
    for loop in loops:
        look_at(panel, (1230, (loop[0][1] + max(y for _, y in loop)) / 2))
        drag(None, panel, loop, Qt.KeyboardModifier.ShiftModifier)
    look_at(panel, AT_WORK)


def correct_and_review(panel: Panel) -> None:
    panel.show_tab("Correct")
    panel.correcting.buttons["delete"].click()
    lasso(panel, KERATIN)
    with patch.object(QInputDialog, "getText", return_value=("epidermal", True)):
        panel.correcting.classes.add_button.click()
    lasso(panel, EPIDERMIS)
    save("correct", grab_work(panel))
    panel.correcting.buttons["reviewed"].click()
    lasso(panel, [rectangle(*box) for box in REVIEWED])
    look_at(panel, (1230, 1450), 12)
    save("review", grab_work(panel))


def export_and_train(panel: Panel, steps: int | None) -> None:
    tab, view = panel.training, panel.training.view
    panel.dataset.export_button.click()
    wait_until(tab.isVisible)
    tab.new.form.fields["steps"].set_value(steps)
    form = grab(panel)
    tab.new.start_button.click()
    wait_until(lambda: view.history and view.history.step > 0.7 * view.history.steps)
    running = grab(panel)
    wait_until(view.outcome.isVisible)
    save("train", form, running, grab(panel))


def compare_and_use(panel: Panel) -> None:
    view = panel.training.view
    view.views.clicked.emit()
    save("compare", grab(view.picture_window))
    view.picture_window.close()
    look_at(panel, UNREVIEWED)
    view.name_edit.setText("skin")
    view.use_button.click()
    segment(panel)
    save("use", grab_work(panel))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", nargs="?", type=Path, help="By default it is downloaded.")
    parser.add_argument("--steps", type=int, help="By default, those of the form.")
    parser.add_argument("--only", action="append", choices=JOBS, help="May be repeated. By default, all.")
    parser.add_argument("--to", type=Path, default=Path(__file__).with_name("images"), help="By default, docs/images.")
    arguments = parser.parse_args()
    slide = (arguments.slide or cmu_sample()).absolute()
    arguments.to.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as home, contextlib.chdir(arguments.to):
        os.environ["PLUTO_HOME"] = home
        panel = open_viewer([], None, "auto")
        panel.controller.viewer.window.resize(1366, 768)
        QTest.qWait(300)
        try:
            for job in arguments.only or JOBS:
                if job == "map":
                    map_tissue(panel, slide)
                elif job == "score":
                    score(panel)
                elif job == "classify":
                    classify(panel, colon_sheet(Path(home, "colon.png")))
                else:
                    open_and_segment(panel, slide)
                    correct_and_review(panel)
                    export_and_train(panel, arguments.steps)
                    compare_and_use(panel)
                panel.controller.viewer.layers.clear()
                wait_until(lambda: panel.controller.current is None)
        finally:
            panel.close()
            panel.controller.viewer.close()


if __name__ == "__main__":
    main()
