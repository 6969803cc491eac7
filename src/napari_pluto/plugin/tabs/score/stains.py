"""Where the DAB is and of which marker; and the stain, its vectors and the white, as estimated or typed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import shapely
from qtpy.QtWidgets import QCheckBox, QDoubleSpinBox, QLineEdit, QPushButton, QWidget

from napari_pluto.analysis.stains.estimate import estimate_stains, white_of
from napari_pluto.errors import one_line
from napari_pluto.geometry import whole_box
from napari_pluto.plugin.tabs.score.state import Selection, SlideScores
from napari_pluto.plugin.widgets import ProgressBar, column_layout, form_layout, narrow_combo, row, set_blocker
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.spin_boxes import show_value
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.nuclei.score_settings import LONGEST_MARKER, MOST_EXPANSION_UM
from napari_pluto.storage.nuclei.staining import PARTS
from napari_pluto.storage.nuclei.stains import Stains
from napari_pluto.storage.nuclei.whole_cells import USUAL_EXPANSION_UM

_KINDS = {"Automatic": None, "IHC (haematoxylin and DAB)": True, "H&E": False}
_FIELDS = {
    "haematoxylin": ("Haematoxylin", "Its optical density in red, green and blue, as in QuPath."),
    "dab": ("DAB", "Its optical density in red, green and blue, as in QuPath."),
    "white": ("Background", "The red, green and blue of bare glass, up to 255."),
}


class StainingFields(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._state: SlideScores | None = None
        self.part, self.marker = narrow_combo(), QLineEdit()
        self.part.addItem("Automatic", "auto")
        for staining, part in PARTS.items():
            self.part.addItem(f"DAB in {part.name}", staining)
        self.part.setToolTip("The part of each cell whose DAB is graded.")
        self.marker.setPlaceholderText("Marker")
        self.marker.setMaxLength(LONGEST_MARKER)
        self.marker.setToolTip("The antibody, such as HER2. With Ki-67, the tumour cells' figure is called its index.")
        column_layout(self, row(self.part, self.marker, stretch=(2, 1), spacing=4))
        self.part.activated.connect(lambda _: self._change(staining=self.part.currentData()))
        self.marker.editingFinished.connect(self._apply_marker)

    def follow(self, selection: Selection | None) -> None:
        before, self._state = self._state, selection.state if selection else None
        if selection:
            settings = selection.state.settings
            found = selection.scoring.votes.staining(settings.marker)
            self.part.setItemText(0, f"Automatic: {PARTS[found].name}" if found else "Where is the DAB?")
            self.part.setCurrentIndex(self.part.findData(settings.staining))
            if before is not self._state or not self.marker.isModified():
                self.marker.setText(settings.marker)

    def _apply_marker(self) -> None:
        if self.marker.isModified():
            self.marker.setModified(False)
            self._change(marker=self.marker.text())

    def _change(self, **fields: Any) -> None:
        if self._state:
            self._state.change_settings(**fields)


class StainFields(Part, QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._selection: Selection | None = None
        self._shown: tuple[SlideScores, Stains] | None = None
        self.kind, self.edits = narrow_combo(), {name: QLineEdit() for name in _FIELDS}
        self.kind.addItems(_KINDS)
        self.estimate_button, self.white_button = QPushButton("Estimate stains"), QPushButton("Take white")
        self.reset_button, self.progress = QPushButton("Reset"), ProgressBar()
        form = form_layout(fields := QWidget(), ("Stain", self.kind))
        for name, edit in self.edits.items():
            form.addRow(_FIELDS[name][0], edit)
            edit.editingFinished.connect(partial(self._apply_typed, name))
        self.cells, self.expansion = QCheckBox("Whole cells"), QDoubleSpinBox()
        self.expansion.setRange(1, MOST_EXPANSION_UM)
        self.expansion.setDecimals(1)
        self.expansion.setSuffix(" µm")
        self.expansion.setKeyboardTracking(False)
        self.expansion.setToolTip("How far each nucleus is grown, unless it meets a neighbour.")
        form.addRow(self.cells, self.expansion)
        self.cells.clicked.connect(lambda is_checked: self._grow(self.expansion.value() if is_checked else None))
        self.expansion.valueChanged.connect(self._grow)
        column_layout(self, fields, row(self.estimate_button, self.white_button, self.reset_button), self.progress)
        self._work = Background(self, self.progress)
        self._work.finished.connect(self._change)
        self.kind.activated.connect(lambda index: self._set(has_dab=list(_KINDS.values())[index]))
        self.estimate_button.clicked.connect(lambda: self._from_view(lambda *where: dict(estimate_stains(*where))))
        self.white_button.clicked.connect(lambda: self._from_view(lambda *where: {"white": white_of(*where)}))
        self.reset_button.clicked.connect(lambda: self._set(stains=None, thresholds=None))

    def follow(self, selection: Selection | None) -> None:
        if selection is None or self._selection is None or selection.state is not self._selection.state:
            self._work.drop()
        self._selection = selection
        if selection is None:
            self._shown = None
            return
        settings, stains = selection.state.settings, selection.scoring.stains
        found = "IHC" if stains.dab else "H&E" if selection.scoring.has_colour else "no colour"
        self.kind.setItemText(0, f"Automatic: {found}" if settings.has_dab is None else "Automatic")
        self.kind.setCurrentIndex(list(_KINDS.values()).index(settings.has_dab))
        if self._shown != (selection.state, stains):
            self._shown = selection.state, stains
            self._fill(stains)
        self.cells.setChecked(selection.scoring.shows_cells)
        is_needed = selection.scoring.staining not in (None, "nuclear")
        set_blocker(self.cells, "They are what is scored." if is_needed else "", "Show and export whole cells.")
        show_value(self.expansion, settings.cell_expansion_um or USUAL_EXPANSION_UM)
        no_dab = "" if stains.dab else "H&E has no DAB."
        for name, edit in self.edits.items():
            set_blocker(edit, no_dab if name == "dab" else "", _FIELDS[name][1])
        set_blocker(self.estimate_button, no_dab, "From the view, which should show brown and blue nuclei and glass.")
        set_blocker(self.white_button, "", "Take the lightest part of the view for the background.")
        reason = "" if settings.stains or settings.thresholds else "These are the slide's automatic values already."
        set_blocker(
            self.reset_button, reason, "Go back to the stains and thresholds that were estimated from the whole slide."
        )

    def _fill(self, stains: Stains) -> None:
        for name, edit in self.edits.items():
            edit.setText("  ".join(f"{each:.{0 if name == 'white' else 3}f}" for each in getattr(stains, name) or ()))

    def _grow(self, expansion_um: float | None) -> None:
        self._set(cell_expansion_um=expansion_um)

    def _set(self, **fields: Any) -> None:
        if self._selection:
            self._selection.state.change_settings(**fields)

    def _apply_typed(self, name: str) -> None:
        edit = self.edits[name]
        if self._selection and edit.isModified():
            words = edit.text().replace(";", " ").split()
            # Commas part the numbers, unless spaces do: then they may be decimal commas.
            parts = [word.strip(",").replace(",", ".") for word in words] if len(words) == 3 else edit.text().split(",")
            self._fill(self._selection.scoring.stains)
            try:
                red, green, blue = map(float, parts)
            except ValueError:
                self.say(f"{_FIELDS[name][0]} takes three numbers: red, green and blue.")
            else:
                self._change({name: (red, green, blue)})

    def _from_view(self, find: Callable[[Slide, shapely.Geometry], dict[str, Any]]) -> None:
        assert self._selection is not None
        slide, view = self._selection.state.document.slide, shapely.box(*self._selection.state.document.view())
        if (seen := view.intersection(shapely.box(*whole_box(slide)))).area:
            self._work.start(lambda _: find(slide, seen), "Reading the view")
        else:
            self.say("The view is off the slide. Move to some tissue.")

    def _change(self, fields: dict[str, Any]) -> None:
        if selection := self._selection:
            try:
                stains = Stains.model_validate(
                    dict(selection.state.settings.stains or selection.scoring.stains) | fields
                )
            except ValueError as error:
                self.say(f"The stains were not changed. {one_line(error)}.")
            else:
                self.say("")
                selection.state.change_settings(stains=stains)
