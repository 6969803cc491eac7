"""Slides that are scored with no model, and what the Score tab shows of them."""

import numpy as np
import shapely

from made.stains import WHITE, ihc_slide
from napari_pluto.analysis.score.measure import measure_nuclei
from napari_pluto.project.project import Project
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.nuclei.score_settings import ScoreSettings, write_settings
from napari_pluto.storage.nuclei.stains import Stains
from napari_pluto.storage.nuclei.table import CellTypePredictions, NucleusLoader

PATIENCE = 60_000
WHOLE = NamedRegion(shapely.box(20, 20, 420, 420), "Biopsy")
"""0.04 mm², with 100 nuclei. Their columns' DAB is 0, 0.1, 0.3, 0.5 and 0.8, twice over."""


def settle(qtbot, panel):
    tab, hotspots = panel.scoring, panel.scoring.display.hotspots
    works = hotspots.mapping, hotspots.searching, tab.picking.table.sorting, tab.saving.work, tab.regions.editor.work
    qtbot.wait(5)
    qtbot.waitUntil(lambda: tab.is_settled and not any(work.is_running for work in works), timeout=PATIENCE)


def scored(qtbot, panel, name="a.png", regions=(WHOLE,), is_typed=False, **picture):
    """If it is typed, the three left columns are tumour, and the rest stromal."""
    slide, objects = ihc_slide(panel.folder / name, panel.folder, **picture)
    store = Project.open(panel.folder).store(slide)
    measure_nuclei(store, objects)
    write_settings(store.folder, ScoreSettings(has_dab=True, stains=Stains(white=WHITE)))
    store.corrections().change_regions(regions)
    if is_typed:
        table = NucleusLoader(objects).load()
        names = "tumour", "stromal"
        panel.typed[name] = CellTypePredictions(
            table.key, (table.x > 140).astype(int), names, is_from_h_and_e=True, tumour="tumour"
        )
    document = panel.controller.open(slide.path, 0.5)
    settle(qtbot, panel)
    return document


def results_table(panel):
    return [line.texts() for line in panel.scoring.results_table.lines]


def colour_at(document, x, y):
    """As the layer has it now. None where there is no nucleus."""
    label = document.nuclei.outlines.get_value(document.image.data_to_world((y, x)), world=True)
    label = label[1] if isinstance(label, tuple) else label
    return tuple(np.rint(255 * document.nuclei.outlines.get_color(label)[:3]).astype(int)) if label else None
