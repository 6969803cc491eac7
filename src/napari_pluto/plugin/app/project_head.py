"""Making the current slide's head the whole project's."""

from pathlib import Path

from qtpy.QtWidgets import QPushButton

from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import SHIPPED_DIR, file_digest
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.project.entry import Settings


class ProjectHeadButton(Part, QPushButton):
    """A button for under a `HeadPicker`. It is hidden while the slide's head is the project's too."""

    def __init__(self, controller: Controller, kind: str, shipped: str = "") -> None:
        """`kind` is what `SlideStore.choose_head` is given. `shipped` names the default head, if `kind` does not."""
        super().__init__("Use for all slides in this project")
        self._controller, self._kind, self._shipped = controller, kind, shipped or kind
        self._head: Path | None = None
        self.setToolTip("A head is chosen for one slide. This makes it the head of every slide that has no other.")
        self.clicked.connect(self._choose)
        self.hide()

    def offer(self, head: Path | None) -> None:
        self._head = head
        try:
            self.setVisible(head is not None and head.is_file() and not self._is_projects(head))
        except (PlutoError, OSError):  # Choosing a head for the slide says what is wrong with the project.
            self.hide()

    def _is_projects(self, head: Path) -> bool:
        project = self._controller.project
        chosen = project.heads.file(project.settings.heads.get(self._kind, self._shipped))
        if SHIPPED_DIR in (head.parent, chosen.parent) or not chosen.is_file():
            return head == chosen
        return file_digest(head) == file_digest(chosen)

    def _choose(self) -> None:
        assert self._head is not None
        project = self._controller.project
        with self.reporting_errors():
            project.choose(Settings(heads={self._kind: project.heads.keep(self._head)}))
            self.say(f"'{self._head.stem}' is now the head of each slide in {project.title} that has no other.")
            self.hide()
            self._controller.switched.emit()
