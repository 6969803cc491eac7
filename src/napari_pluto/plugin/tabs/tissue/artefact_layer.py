"""One slide's ink, folds and blur as a layer. What the user rubs out of it is kept in the scores."""

from dataclasses import dataclass

import numpy as np
import shapely
from napari.layers import Labels
from napari.utils import DirectLabelColormap
from qtpy.QtCore import QObject

from napari_pluto.analysis.artefacts.finding import artefact_picture
from napari_pluto.arrays import Mask
from napari_pluto.colours import from_hex
from napari_pluto.figures.legend import Swatches
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.tabs.tissue.painted import PaintedLayer
from napari_pluto.progress import Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.storage.artefacts import Artefact, Codes, outline, read_edit

_MOST_SQUARES = 4096
_OPACITY, _KEPT_OPACITY = 0.4, 0.12


@dataclass(frozen=True, eq=False)
class ArtefactPicture:
    found: Codes
    left_out: Codes
    """What the user has not rubbed out."""
    square_um: float


def read_picture(store: SlideStore, progress: Progress) -> ArtefactPicture | None:
    """None if nothing has been found."""
    found, square_um = artefact_picture(store, _MOST_SQUARES)
    if not found.any():
        return None
    progress.check()
    left_out, (rows, columns) = found.copy(), np.nonzero(found)
    x, y = ((each + 0.5) * square_um / store.require_mpp() for each in (columns, rows))
    is_kept = shapely.contains_xy(read_edit(store.folder).kept_area, x, y)
    left_out[rows[is_kept], columns[is_kept]] = 0
    return ArtefactPicture(found, left_out, square_um)


class ArtefactLayer(PaintedLayer):
    def __init__(self, document: Document, picture: ArtefactPicture, parent: QObject) -> None:
        mpp = document.store.require_mpp()
        colours: dict[int | None, str] = {kind.value: kind.colour for kind in Artefact}
        layer = Labels(
            picture.left_out,
            name=f"Artefacts ({document.slide.path.stem})",
            colormap=DirectLabelColormap(color_dict=colours | {0: "transparent", None: "transparent"}),
            opacity=_OPACITY,
            units=("um", "um"),
            scale=(picture.square_um,) * 2,
            translate=((picture.square_um - mpp) / 2,) * 2,
        )
        key = Swatches("Artefacts", {kind.word: from_hex(kind.colour) for kind in Artefact})
        super().__init__(document, layer, key, parent)
        self.picture, self._mpp = picture, mpp
        self._saved = self._rubbed_out(picture.left_out)
        self._is_left_out = True

    @property
    def has_kept(self) -> bool:
        return bool(self._saved.any())

    def unsaved_area(self) -> shapely.Geometry | None:
        """All that is rubbed out, in level-0 pixels, if that has changed since `mark_saved`."""
        if np.array_equal(kept := self._rubbed_out(self.layer.data), self._saved):
            return None
        # A square of the layer may stand for several, so the clear squares around it are kept too.
        around = np.pad(kept, 1)
        around = around[:-2] | around[1:-1] | around[2:]
        kept |= (around[:, :-2] | around[:, 1:-1] | around[:, 2:]) & (self.picture.found == 0)
        return shapely.transform(outline(kept), lambda at: at * self.picture.square_um / self._mpp)

    def mark_saved(self) -> None:
        self._saved = self._rubbed_out(self.layer.data)

    def reset(self) -> None:
        """It can be undone."""
        if (squares := np.nonzero(self.layer.data != self.picture.found))[0].size:
            self.layer.data_setitem(squares, self.picture.found[squares])

    def show_as_left_out(self, is_left_out: bool) -> None:
        if is_left_out != self._is_left_out:
            self._is_left_out, self.layer.opacity = is_left_out, _OPACITY if is_left_out else _KEPT_OPACITY

    def _rubbed_out(self, shown: Codes) -> Mask:
        return (self.picture.found > 0) & (shown == 0)
