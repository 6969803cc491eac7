"""A project's own copies of the user's heads, so that it gives the same numbers on any machine."""

from dataclasses import dataclass
from pathlib import Path

from napari_pluto.atomic import copy_whole
from napari_pluto.errors import ModelError
from napari_pluto.models.cards import SHIPPED_DIR, SUFFIX, file_digest, find_head


@dataclass(frozen=True)
class ProjectHeads:
    """A reference is a shipped head's name, which follows its new versions, or `<hash>/<file name>` of a copy."""

    folder: Path

    def keep(self, head: Path) -> str:
        """Copy a head in, unless it is shipped. Gives its reference."""
        if head.parent == SHIPPED_DIR:
            return head.stem
        if head.parent.parent == self.folder:
            return f"{head.parent.name}/{head.name}"
        reference = f"{file_digest(head)[:12]}/{head.name}"
        if not (self.folder / reference).exists():
            copy_whole(head, self.folder / reference)
        return reference

    def file(self, reference: str) -> Path:
        """It need not exist, since stored results open without their head."""
        folder, _, name = reference.rpartition("/")
        return self.folder / Path(folder).name / name if folder else SHIPPED_DIR / f"{name}{SUFFIX}"

    def files(self) -> list[Path]:
        """The copies, the latest first."""
        return sorted(self.folder.glob("*/[!.]*"), key=lambda path: path.stat().st_mtime, reverse=True)

    def find(self, head: str | Path) -> Path:
        """By name or by file. A name that this machine does not know may be that of a copy."""
        try:
            return find_head(head).absolute()
        except ModelError:
            if copy := next((path for path in self.files() if path.stem == str(head)), None):
                return copy
            raise
