"""The panel's row for a slide's ink, folds and blur. It appears once a job has found some."""

from functools import partial

import numpy as np
from qtpy.QtWidgets import QCheckBox, QPushButton, QWidget

from napari_pluto.analysis.artefacts.finding import leaves_artefacts_out
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.segment.analysis import Segment
from napari_pluto.errors import PlutoError
from napari_pluto.log import explain
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.tabs.tissue.artefact_layer import ArtefactLayer, ArtefactPicture, read_picture
from napari_pluto.plugin.widgets import column_layout, row, set_blocker
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.storage.artefacts import Artefact, read_edit, write_edit

_LEGEND = ", ".join(f"{kind.word} in {kind.colour_name}" for kind in Artefact)


class ArtefactSection(Part, QWidget):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller, self._is_offered = controller, True
        self._document: Document | None = None
        self.shown: ArtefactLayer | None = None
        self.leave_box = QCheckBox("Leave out artefacts")
        self.keep_button, self.reset_button = QPushButton("Keep"), QPushButton("Reset")
        self.keep_button.setCheckable(True)
        self.reading = Background(self)
        column_layout(self, row(self.leave_box, self.keep_button, self.reset_button, stretch=self.leave_box))

        self.leave_box.clicked.connect(self._leave_out)
        self.keep_button.clicked.connect(self._take_eraser)
        self.reset_button.clicked.connect(self._reset)
        self.reading.finished.connect(self._show)
        self.listen(controller.changed, self._follow)
        self.listen(controller.busy_changed, self._read_after_job)
        self.listen(controller.closing, self._close)
        self.listen(controller.flushing, self.flush)
        self.listen_later(self._refresh, controller.viewer.layers.selection.events.active)
        self.hide()
        self._follow()

    def set_offered(self, is_offered: bool) -> None:
        self._is_offered = is_offered
        self._refresh()

    def flush(self) -> bool:
        """Save what has been rubbed out. False, after saying why, if it could not be written."""
        if self.shown and (kept := self.shown.unsaved_area()) is not None:
            if not self._save(kept=kept.wkb_hex):
                return False
            self.shown.mark_saved()
            self._refresh()
        return True

    def release(self) -> None:
        self._close(self._document)

    def _follow(self) -> None:
        if (document := self._controller.measurable) is not self._document:
            self._close(self._document)
            self._document = document
            self._read()

    def _read_after_job(self) -> None:
        if self._controller.job is None:
            self._read()

    def _read(self) -> None:
        if self._document:
            self.flush()
            self.reading.start(partial(read_picture, self._document.store))

    def _close(self, document: Document | None) -> None:
        if document is self._document:
            self.reading.drop()
            self._show(None)
            self._document = None

    def _show(self, picture: ArtefactPicture | None) -> None:
        if shown := self.shown:
            is_listed = shown.layer in self._controller.viewer.layers
            if is_listed and picture and np.array_equal(picture.found, shown.picture.found):
                return self._refresh()
            self.flush()
            self.shown = None
            shown.close()
        if picture and self._document:
            self.shown = ArtefactLayer(self._document, picture, self)
            self.shown.edited.connect(self.flush)
            self.shown.changed.connect(self._refresh)
        self._refresh()

    def _leave_out(self, is_left_out: bool) -> None:
        self._save(keeps_all=not is_left_out)
        self._refresh()

    def _take_eraser(self, is_taken: bool) -> None:
        assert self.shown is not None
        self.shown.take_tool("erase" if is_taken else "pan_zoom")

    def _reset(self) -> None:
        assert self.shown is not None
        self.shown.reset()
        self.flush()

    def _save(self, **changes: object) -> bool:
        """The viewer's choice takes the place of any option that the slide's last run was given."""
        assert self._document is not None
        store = self._document.store
        try:
            write_edit(store.folder, read_edit(store.folder).model_copy(update=changes))
            for analysis in (Segment, Score):
                store.forget_options(analysis.name, "keeps_artefacts")
            self._document.choices.count_edits()
        except (OSError, PlutoError) as error:
            self.say(f"Your choice of artefacts could not be saved: {explain(error)}")
            return False
        self._document.areas_changed.emit()
        return True

    def _refresh(self) -> None:
        shown = self.shown
        self.setVisible(self._is_offered and shown is not None and self.parent() is not None)
        if shown is None:
            return
        with self.reporting_errors():
            store = shown.document.store
            is_left_out = leaves_artefacts_out(store, Score.in_force(store).keeps_artefacts, True)
            shown.show_as_left_out(is_left_out)
            self.leave_box.setChecked(is_left_out)
        self.keep_button.setChecked(shown.mode == "erase")
        self.leave_box.setToolTip(f"The slide shows {_LEGEND}. They are neither segmented nor scored.")
        reason = "" if self.leave_box.isChecked() else "All the artefacts are kept."
        set_blocker(self.keep_button, reason, "Brush over what is no artefact. Then segment or score again.")
        reason = reason or ("" if shown.has_kept else "You have kept none.")
        set_blocker(self.reset_button, reason, "Leave out all that was found.")
