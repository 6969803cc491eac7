"""The parts that all tabs share, each tried by itself."""

import shutil
import threading

import pytest
from qtpy.QtCore import QObject, Qt, Signal
from qtpy.QtWidgets import QGroupBox, QWidget

from napari_pluto import PlutoError, locations
from napari_pluto.log import log_path
from napari_pluto.models.cards import list_heads
from napari_pluto.plugin.widgets import ProgressBar, column_layout, one_shot
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.class_list import ClassList
from napari_pluto.plugin.widgets.head_picker import HeadPicker
from napari_pluto.plugin.widgets.tab import Part, Tab

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


class Source(QObject):
    changed = Signal()


class Section(Part, QGroupBox):
    def __init__(self, name, released):
        super().__init__(name)
        self._released = released

    def release(self):
        self._released.append(self.title())


@pytest.fixture
def tab(qtbot):
    qtbot.addWidget(tab := Tab())
    tab.lines = []
    tab.said.connect(tab.lines.append)
    return tab


def test_parts_speak_through_their_tab_and_end_with_it(tab):
    released, heard, source, gate = [], [], Source(), threading.Event()
    first, second, inner, apart = (Section(name, released) for name in ("first", "second", "inner", "apart"))
    column_layout(page := Tab(), first, second)
    column_layout(holder := QWidget(), inner)
    column_layout(first, holder)
    column_layout(tab, page)
    second.own(apart)
    inner.listen(source.changed, lambda: heard.append("changed"))
    timer, background = one_shot(inner, 60_000, heard.clear), Background(apart)
    timer.start()
    background.start(lambda progress: gate.wait())

    inner.say("From inside.")
    apart.say("From the canvas.")
    source.changed.emit()
    tab.shut_down()
    gate.set()
    source.changed.emit()
    assert (tab.lines, heard) == (["From inside.", "From the canvas."], ["changed"])
    assert released == ["second", "apart", "first", "inner"]
    assert (timer.isActive(), background.is_running) == (False, False)


def test_a_bug_in_background_work_gives_one_line_and_the_log_has_its_traceback(qtbot, tab):
    def buggy_work(progress):
        return 1 / 0

    def refused_work(progress):
        raise PlutoError("Draw a region first.")

    for work, is_quiet in ((buggy_work, False), (refused_work, False), (refused_work, True)):
        with qtbot.waitSignal((background := Background(tab, is_quiet=is_quiet)).failed):
            background.start(work)
    bug = f"Something went wrong (ZeroDivisionError: division by zero). The details are in {log_path()}."
    assert tab.lines == [bug, "Draw a region first."]
    logged = log_path().read_text()
    assert (logged.count("Traceback"), "in buggy_work" in logged) == (1, True)


def test_background_work_shows_its_stages_and_warnings_and_stops_when_cancelled(qtbot, tab):
    column_layout(tab, bar := ProgressBar())
    background, stopped = Background(tab, bar), threading.Event()

    def count_for_ever(progress):
        try:
            while not stopped.wait(0.005):
                progress.stage("Counting", 1, 4)
        finally:
            stopped.set()

    background.start(count_for_ever, "Starting")
    assert bar.label.text() == "Starting…"
    qtbot.waitUntil(lambda: bar.bar.value() == 250)
    assert bar.label.text().startswith("Counting: about")
    with qtbot.waitSignal(background.cancelled):
        bar.cancel_button.click()
    assert stopped.wait(30)
    with qtbot.waitSignal(background.ended):
        background.start(lambda progress: progress.warn("Some tiles are blurred."))
    assert (tab.lines, bar.isHidden()) == (["Some tiles are blurred."], True)


def test_the_head_picker_shows_a_slides_head_silently_and_emits_the_users_choice(qtbot, tmp_path):
    qtbot.addWidget(picker := HeadPicker("cell-types"))
    (shipped,), chosen = list_heads("cell-types"), []
    picker.chosen.connect(chosen.append)
    own, copy, other = locations.heads_dir() / "own.safetensors", tmp_path / "own.safetensors", tmp_path / shipped.name
    own.parent.mkdir(parents=True, exist_ok=True)
    for path in (own, copy):
        shutil.copy(shipped, path)
    other.write_bytes(shipped.read_bytes()[:-1])

    def names():
        return [picker.itemText(index) for index in range(picker.count())]

    picker.show_head(copy)
    assert (picker.head, names()) == (own, ["cell-types", "own"])
    picker.show_head(other)
    assert (picker.head, names()[2]) == (other, f"cell-types (in {tmp_path.name})")
    picker.show_head(None)
    assert (picker.head, picker.count(), chosen) == (shipped, 2, [])
    qtbot.keyClick(picker, Qt.Key.Key_Down)
    assert chosen == [own]
    own.unlink()
    picker.refresh()
    assert (picker.head, chosen) == (shipped, [own])


def test_a_long_legend_takes_two_columns_and_tells_which_class_was_clicked(qtbot):
    qtbot.addWidget(legend := ClassList(rows=2))
    legend.show_classes(["fat", "stroma", "tumour"], [RED, GREEN, BLUE], ["1%", "9%", "90%"])
    legend.show()
    rows = [[legend.topLevelItem(row).text(column) for column in range(4)] for row in range(2)]
    assert rows == [["fat", "1%", "tumour", "90%"], ["stroma", "9%", "", ""]]
    picked = []
    legend.picked.connect(picked.append)
    for row, column in ((0, 2), (1, 0), (1, 2)):
        place = legend.visualRect(legend.model().index(row, column)).center()
        qtbot.mouseClick(legend.viewport(), Qt.MouseButton.LeftButton, pos=place)
    assert picked == [2, 1]


def test_a_class_list_emits_only_what_the_user_changes(qtbot):
    switches, choices, heard = ClassList("switch"), ClassList("choose"), []
    for each in (switches, choices):
        qtbot.addWidget(each)
        for signal in (each.switched, each.renamed):
            signal.connect(lambda *change: heard.append(change))
        each.show_classes(["a", "b", "c"], [RED, GREEN, BLUE], hidden={"b"})
    choices.choose(2)
    choices.show_classes(["a", "b"], [RED, GREEN])
    assert (choices.chosen, heard) == (1, [])
    switches.topLevelItem(1).setCheckState(0, Qt.CheckState.Checked)
    choices.topLevelItem(0).setText(0, "tumour")
    assert heard == [("b", True), (0, "tumour")]
