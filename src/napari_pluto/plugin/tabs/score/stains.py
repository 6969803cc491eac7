"""The stain, its vectors and the background's white: told from the slide, estimated from the view, or typed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import shapely
from qtpy.QtWidgets import QLineEdit, QPushButton, QWidget

from napari_pluto.analysis.stains.estimate import estimate_stains, white_of
from napari_pluto.errors import one_line
from napari_pluto.plugin.tabs.score.state import Selection, SlideScores
from napari_pluto.plugin.widgets import ProgressBar, column_layout, form_layout, narrow_combo, row, set_blocker
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.nuclei.stains import Stains

_KINDS = {"Automatic": None, "IHC (haematoxylin and DAB)": True, "H&E": False}
_FIELDS = {
    "haematoxylin": ("Haematoxylin", "Its optical density in red, green and blue, as in QuPath."),
    "dab": ("DAB", "Its optical density in red, green and blue, as in QuPath."),
    "white": ("Background", "The red, green and blue of bare glass, up to 255."),
}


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
        column_layout(self, fields, row(self.estimate_button, self.white_button, self.reset_button), self.progress)
        self._work = Background(self, self.progress)
        self._work.finished.connect(self._change)
        self.kind.activated.connect(self._choose_kind)
        self.estimate_button.clicked.connect(lambda: self._from_view(lambda *where: dict(estimate_stains(*where))))
        self.white_button.clicked.connect(lambda: self._from_view(lambda *where: {"white": white_of(*where)}))
        self.reset_button.clicked.connect(self._reset)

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

    def _choose_kind(self, index: int) -> None:
        if self._selection:
            self._selection.state.change_settings(has_dab=list(_KINDS.values())[index])

    def _reset(self) -> None:
        if self._selection:
            self._selection.state.change_settings(stains=None, thresholds=None)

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
        if (seen := view.intersection(shapely.box(0, 0, slide.width, slide.height))).area:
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
                self.say(f"The stains were not changed. {one_line(error).replace('Value error, ', '')}.")
            else:
                self.say("")
                selection.state.change_settings(stains=stains)
