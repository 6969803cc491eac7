"""What the nuclei are coloured by: a row of choices, each with its page."""

import numpy as np
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QButtonGroup, QPushButton, QWidget

from napari_pluto.analysis.score.counts import ALL, UNTYPED
from napari_pluto.colours import GREY_COLOUR
from napari_pluto.figures.legend import Swatches
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.layers.colouring import Codes, Colouring
from napari_pluto.plugin.tabs.score.hotspots import HotspotsPage
from napari_pluto.plugin.tabs.score.maps import CELLS
from napari_pluto.plugin.tabs.score.measures import MeasuresPage
from napari_pluto.plugin.tabs.score.positivity import PositivityPage, grade_codes
from napari_pluto.plugin.tabs.score.regions.tools import RegionTools
from napari_pluto.plugin.tabs.score.spatial import SpatialPage
from napari_pluto.plugin.tabs.score.state import Selection
from napari_pluto.plugin.tabs.score.types.section import TypesSection
from napari_pluto.plugin.widgets import column_layout, row
from napari_pluto.plugin.widgets.tab import Part

POSITIVITY, TYPES, SPATIAL, MEASURES, HOTSPOTS = "Positivity", "Types", "Spatial", "Measures", "Hotspots"
_HINTS = {
    POSITIVITY: "Colour the nuclei by their DAB, and set the thresholds.",
    TYPES: "Colour the nuclei by their types, hide some, or teach your own.",
    SPATIAL: "Compartments, the tumour-stroma ratio, and distances to tumour.",
    MEASURES: "Colour the nuclei by size, shape or stain, and filter them.",
    HOTSPOTS: "Show a heatmap, and find where the positive cells crowd.",
}


class Display(Part, QWidget):
    changed = Signal()
    """The user has chosen other colours, so `follow` should be called again."""

    def __init__(self, controller: Controller, regions: RegionTools) -> None:
        super().__init__()
        self.positivity, self.types = PositivityPage(), TypesSection(controller)
        self.spatial, self.measures, self.hotspots = SpatialPage(), MeasuresPage(), HotspotsPage(controller, regions)
        pages: list[QWidget] = [self.positivity, self.types, self.spatial, self.measures, self.hotspots]
        self._pages = dict(zip(_HINTS, pages, strict=True))
        self.buttons, group = {name: QPushButton(name) for name in _HINTS}, QButtonGroup(self)
        self.page = POSITIVITY
        self._is_chosen = False
        """Whether the user has chosen a page. Until then, the page that suits the stain is shown."""
        self._coloured: Document | None = None
        for name, button in self.buttons.items():
            button.setCheckable(True)
            button.setToolTip(_HINTS[name])
            group.addButton(button)
        choices = row(*self.buttons.values(), stretch=[len(name) + 4 for name in _HINTS], spacing=1)
        column_layout(self, choices, *self._pages.values())
        choices.setStyleSheet(
            "QPushButton { padding: 4px 1px; border-radius: 0; border-bottom: 2px solid transparent; }"
            "QPushButton:checked { font-weight: bold; border-bottom-color: #3a9bff; }"
        )
        group.buttonClicked.connect(lambda button: self.switch_to(button.text()))
        self.spatial.changed.connect(self.changed)
        for signal in (self.measures.changed, self.hotspots.changed, self.types.restyled, self.types.teaching_changed):
            signal.connect(self.changed)

    def switch_to(self, page: str) -> None:
        self.page, self._is_chosen = page, True
        if page != TYPES:
            self.types.set_teaching(False)
        self.changed.emit()

    def show_density(self) -> None:
        """Show the heatmap of how densely the chosen row's type of cell lies."""
        self.hotspots.wanted_kind = CELLS
        self.switch_to(HOTSPOTS)

    def follow(self, selection: Selection | None) -> None:
        """Show a row of the results. With None, the outlines have their classes' colours again."""
        self.setVisible(selection is not None)
        if selection:
            if not self._is_chosen and not self.types.is_teaching:
                self.page = POSITIVITY if selection.scoring.has_dab else TYPES
            name = selection.score.region
            counts = {each.type: each.count for each in selection.scoring.scores if each.region == name}
            self.types.set_ihc(selection.scoring.has_dab)
            self.types.show_counts({name: count for name, count in counts.items() if name not in (ALL, UNTYPED)})
        self.buttons[self.page].setChecked(True)
        for name, page in self._pages.items():
            page.setVisible(name == self.page)
            if page is not self.types:
                page.follow(selection if name == self.page else None)
        document = selection.state.document if selection else None
        if self._coloured and self._coloured is not document:
            self._coloured.nuclei.colour(None)
        self._coloured = document
        if selection and document:
            document.nuclei.colour(self._colouring(selection))

    def release(self) -> None:
        self.follow(None)

    def _colouring(self, selection: Selection) -> Colouring:
        """Nuclei outside the regions, or in their holes, are grey."""
        table, hidden = selection.scoring.table, self.types.hidden(selection.state.document)
        codes, colours, legend = self._codes(selection)
        if not self.types.is_teaching:
            codes = codes | (selection.state.is_counted.view(np.int8) - 1)  # As np.where would give -1, but quicker.
        is_shown = np.array([*(name not in hidden for name in table.type_names), True])
        has_dots = self.page != HOTSPOTS or not self.hotspots.has_map
        shown_rows = None if is_shown.all() else is_shown[table.type_codes]
        expansion_um = table.cell_expansion_um if selection.scoring.shows_cells else None
        return Colouring(table, codes, colours, shown_rows, has_dots, legend, expansion_um)

    def _codes(self, selection: Selection) -> Codes:
        if self.page == SPATIAL:
            return self.spatial.codes(selection)
        if self.page == MEASURES:
            return self.measures.codes(selection)
        if self.page != TYPES and selection.scoring.has_dab:
            return grade_codes(selection)
        document = selection.state.document
        table, known = selection.scoring.table, self.types.colours(document)
        colours, hidden = {name: known.get(name, GREY_COLOUR) for name in table.type_names}, self.types.hidden(document)
        key = Swatches("Nuclei", {name: colour for name, colour in colours.items() if name not in hidden})
        return table.type_codes, np.array([*colours.values()], np.uint8).reshape(-1, 3), [key]
