"""The panel's first section: opening slides, choosing among them, their resolution, and their project."""

from pathlib import Path

from qtpy.QtWidgets import QCheckBox, QFileDialog, QLabel, QLineEdit, QPushButton, QWidget

from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.figure.dialog import FigureDialog
from napari_pluto.plugin.io.reader import SLIDE_KEY, is_slide
from napari_pluto.plugin.tabs.cases.section import CasesSection
from napari_pluto.plugin.widgets import PlainLabel, column_layout, narrow_combo, plain_tip, row, set_blocker
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.project.project import Project
from napari_pluto.slide.opening import SUFFIXES
from napari_pluto.slide.pyramid import dask_pyramid
from napari_pluto.slide.slide import Slide

_ASK_FOR_MPP = (
    "This file does not record its resolution. Type its microns per pixel above: "
    "about 0.25 for a 40× scan, 0.5 for 20×."
)
_INVITATION = "A scanner's file, or a picture. There are samples under File > Open Sample > PLUTO."
_SRGB_KEY = "napari_pluto.in_srgb"


class SlideSection(Part, QWidget):
    def __init__(self, controller: Controller, cases: CasesSection) -> None:
        super().__init__()
        self._controller, self._cases = controller, cases
        self._elsewhere: list[Project] = []
        """The other projects that have edits of the current slide."""
        self.open_button, self.folder_button = QPushButton(), QPushButton()
        self.folder_button.setToolTip("A slide that is a folder (DICOM or OME-Zarr), a folder of slides, or a project.")
        self.colour_box, self.check_button = QCheckBox("Apply the colour profile"), QPushButton("Check the pixels")
        self.colour_box.setToolTip("Show the colours as the scanner's profile corrects them. Analysis is not affected.")
        self.chooser, self.mpp_edit, self.details = narrow_combo(), QLineEdit(), PlainLabel()
        self.mpp_edit.setPlaceholderText("?")
        self.mpp_edit.setFixedWidth(self.fontMetrics().horizontalAdvance("0.2500") + 14)
        self.size_label, self.project_label, self.elsewhere_label = PlainLabel(), PlainLabel(), PlainLabel()
        self.size_label.setWordWrap(False)
        self.import_button = QPushButton("Bring them in")
        self.import_button.setToolTip("They take the place of this project's edits, of which a copy is kept.")
        self._top = row(self.chooser, self.open_button, self.folder_button, stretch=self.chooser)
        self.figure_button = QPushButton("Figure…")
        self._mpp_row = row(
            QLabel("µm per pixel"), self.mpp_edit, self.size_label, self.figure_button, stretch=self.size_label
        )
        checking = controller.opener.overview_bar, controller.opener.identity_bar, self.check_button
        project = self.project_label, self.elsewhere_label, self.import_button
        column_layout(self, cases.stepper, self._top, *checking, self._mpp_row, self.details, *project, self.colour_box)

        self.figure_button.clicked.connect(self.open_figure_dialog)
        self.open_button.clicked.connect(self._ask_for_slide)
        self.folder_button.clicked.connect(self._ask_for_folder)
        self.colour_box.clicked.connect(self._apply_profile)
        self.check_button.clicked.connect(lambda: controller.opener.identify(controller.current_image))
        self.import_button.clicked.connect(self._import_edits)
        self.chooser.activated.connect(lambda index: controller.choose(controller.images[index]))
        self.mpp_edit.editingFinished.connect(controller.apply_typed_mpp)
        self.mpp_edit.textEdited.connect(controller.type_mpp)
        self.listen(controller.switched, self._refresh)
        for signal in (
            cases.study.changed,
            cases.study.work.busy_changed,
            cases.shown_changed,
            controller.busy_changed,
        ):
            self.listen(signal, self._follow_cases)
        self._refresh()

    @property
    def _slide(self) -> Slide | None:
        image = self._controller.current_image
        return None if image is None else image.metadata[SLIDE_KEY]

    def open_figure_dialog(self) -> FigureDialog:
        document = self._controller.require_current()
        dialog = FigureDialog(document, document.image.metadata.get(_SRGB_KEY, False), self)
        dialog.open()
        return dialog

    def _ask_for_slide(self) -> None:
        patterns = " ".join(f"*{suffix}" for suffix in SUFFIXES)
        path, _ = QFileDialog.getOpenFileName(self, "Open slide", self._folder(), f"Slides ({patterns});;All files (*)")
        if path:
            self._controller.open(Path(path))

    def _ask_for_folder(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Open folder", self._folder()):
            if is_slide(Path(path)):
                self._controller.open(Path(path))
            else:
                self._cases.take([Path(path)])

    def _folder(self) -> str:
        return str(self._slide.path.parent) if self._slide else ""

    def _apply_profile(self, is_applied: bool) -> None:
        image = self._controller.current_image
        assert image is not None
        with self.reporting_errors():
            levels = dask_pyramid(image.metadata[SLIDE_KEY], to_srgb=is_applied)
            image.metadata[_SRGB_KEY] = is_applied
            image.data = levels if image.multiscale else levels[0]
        self.colour_box.setChecked(image.metadata.get(_SRGB_KEY, False))

    def _import_edits(self) -> None:
        self._controller.import_edits(self._controller.require_current(), self._elsewhere[0])

    def _refresh(self) -> None:
        controller, slide = self._controller, self._slide
        image = controller.current_image
        self.open_button.setText("Open…" if slide else "Open slide…")
        self.folder_button.setText("Folder…" if slide else "Open folder…")
        self.details.setText(_ASK_FOR_MPP if slide else _INVITATION)
        self._follow_cases()
        self.chooser.setVisible(slide is not None)
        self._mpp_row.setVisible(slide is not None)
        self.colour_box.setVisible(slide is not None and slide.icc_profile is not None)
        self.check_button.setVisible(image is not None and controller.opener.is_stopped(image))
        self.chooser.clear()
        self.chooser.addItems([each.metadata[SLIDE_KEY].path.name for each in controller.images])
        self._refresh_project()
        if slide is None or image is None:
            return
        self.chooser.setCurrentIndex(controller.images.index(image))
        self.chooser.setToolTip(plain_tip(f"{slide.path.name} is shown. Each slide keeps its own results."))
        self.colour_box.setChecked(image.metadata.get(_SRGB_KEY, False))
        set_blocker(
            self.figure_button,
            "" if controller.current else controller.blocker,
            "Save what is shown, with a scale bar.",
        )
        if controller.typed_mpp is None:
            self.mpp_edit.setText(f"{slide.mpp:g}" if slide.mpp else "")
        if slide.mpp:
            width, height = (length * slide.mpp / 1000 for length in (slide.width, slide.height))
            decimals = 2 if max(width, height) < 10 else 1
            self.size_label.setText(f"{width:.{decimals}f} × {height:.{decimals}f} mm")
            self.size_label.setToolTip(f"{slide.width:,} × {slide.height:,} pixels")
        else:
            self.size_label.clear()
            if self.details.isVisible():
                self.mpp_edit.setFocus()

    def _follow_cases(self) -> None:
        """Where a project has cases, its list is how slides are opened, and it asks for the mpp of them all."""
        controller, study, slide = self._controller, self._cases.study, self._slide
        self._top.setVisible(not study.cases)
        is_asked_there = bool(study.cases) and self._cases.isVisible()
        needs_mpp = slide is not None and controller.current is not None and not slide.mpp
        self.details.setVisible(needs_mpp and not is_asked_there if slide else not study.cases)
        # A run over the cases stores the mpp that it began with.
        reason = ("" if needs_mpp else study.blocker) if controller.current else controller.blocker
        set_blocker(self.mpp_edit, reason, "It is saved with the slide.")

    def _refresh_project(self) -> None:
        project, document = self._controller.project, self._controller.current
        self.project_label.setText(f"Work is saved in {_name_of(project)}.")
        self.project_label.setToolTip(plain_tip(str(project.folder)))
        self.project_label.setVisible(document is not None or not project.is_default)
        self._elsewhere = project.projects_with_unseen_edits(document.store) if document else []
        for widget in (self.elsewhere_label, self.import_button):
            widget.setVisible(bool(self._elsewhere))
        if self._elsewhere:
            first, more = self._elsewhere[0], len(self._elsewhere) - 1
            others = f", and in {more} more" if more else ""
            self.elsewhere_label.setText(f"This slide has other edits in {_name_of(first)}{others}.")
            self.elsewhere_label.setToolTip(plain_tip("\n".join(str(each.folder) for each in self._elsewhere)))


def _name_of(project: Project) -> str:
    return project.title if project.is_default else f"the project '{project.folder.name}'"
