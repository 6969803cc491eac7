import numpy as np
import shapely
from qtpy.QtCore import Qt

from gestures import click
from made.maps import store_labels, write_hollow_head
from napari_pluto.analysis.maps.tiles import record_for
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.colours import GREY_COLOUR
from napari_pluto.plugin.tabs.score.maps import CELLS
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.maps.store import write_record
from napari_pluto.storage.maps.strokes import StrokeFile
from napari_pluto.storage.maps.tissue_map import TissueMap

from .scored import PATIENCE, colour_at, results_table, scored, settle

HALVES = [NamedRegion(shapely.box(20, top, 420, top + 200), "", "Tumor") for top in (20, 220)]


def test_compartments_follow_the_map_and_filters_are_kept_with_the_slide(qtbot, panel):
    tab, document = panel.scoring, scored(qtbot, panel, regions=HALVES, is_typed=True)
    page, store, table = tab.display.spatial, document.store, tab.results_table

    def after(act, *arguments):
        act(*arguments)
        settle(qtbot, panel)
        return [line[:2] for line in results_table(panel)[-3:]]

    assert after(click, qtbot, tab.display.buttons["Spatial"]) == [
        ["All Tumor", "100"],
        ["tumour", "30"],
        ["stromal", "70"],
    ]
    assert "not mapped" in page.caption.text()

    # The epithelium ends at x = 144, which is 8 µm short of the fourth column of nuclei.
    store.choose_head("regions", head := write_hollow_head(panel.folder / "made.safetensors"))
    write_record(store.folder, record := record_for(store, head))
    store_labels(TissueMap(store.folder, record), np.repeat([1, 2], [18, 37])[None].repeat(55, 0))
    after(tab.state.reload)
    after(table.selectRow, len(table.lines) - 3)
    assert [entry[::3] for entry in page.legend.entries] == [("epithelium", "30"), ("stroma", "70")]
    after(panel.show_tab, "Segment")
    StrokeFile(store.folder, "corrections").paint(shapely.box(0, 0, 224, 440), "epithelium")
    after(panel.show_tab, "Score")
    assert page.summary.text() == "Tumour : stroma 1.04 (49% stroma)"

    after(page.fold.button.click)
    assert after(page.distances.fields["within_um"][0].click)[-1] == ["stromal", "50"]
    assert colour_at(document, 360, 40) == GREY_COLOUR != colour_at(document, 320, 40)
    page.distances.plot.dragged.emit(0, 10.2)
    qtbot.waitUntil(lambda: tab.state.settings.within_um == 10, timeout=PATIENCE)
    targets = page.distances.targets
    targets.setCurrentText("tumour cells")
    after(targets.activated.emit, targets.currentIndex())
    assert after(page.distances.fields["within_um"][1].setValue, 45)[-1] == ["stromal", "20"]
    assert "within 45 µm of tumour cells" in tab.notes.text()
    after(tab.picking.open_table)
    cells = tab.picking.table.model()
    assert {"epithelium", "20"} <= {cells.index(3, column).data() for column in range(cells.columnCount())}

    tab.picking.table.close_dock()
    after(click, qtbot, tab.display.buttons["Measures"])
    assert after(tab.display.measures.limits[0].setValue, 100)[0] == ["All Tumor", "0"]
    tab.state.flush()
    settings = Score().settings_for(store)
    assert (settings.distance_to, settings.within_um, settings.filters) == (
        "cells:tumour",
        45,
        {"area_um2": (100, None)},
    )
    after(tab.display.measures.clear_button.click)

    square = table.visualRect(table.model().index(len(table.lines) - 2, 5)).center()
    after(lambda: qtbot.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, pos=square))
    assert (tab.display.hotspots.kinds.currentText(), tab.state.selection().score.type) == (CELLS, "tumour")
    assert tab.display.hotspots.heatmaps[document].is_shown
    assert not panel.requests
