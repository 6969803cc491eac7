"""Marking areas of a slide as reviewed or unsure, and taking those marks away."""

from functools import partial

import shapely
from qtpy.QtCore import QPointF
from qtpy.QtWidgets import QMessageBox, QWidget

from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import whole_box
from napari_pluto.models.runtime.quality import QUALITIES
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.app.object_results import ObjectResults
from napari_pluto.plugin.canvas.navigation import Navigation
from napari_pluto.plugin.canvas.overview_map import OverviewMap
from napari_pluto.plugin.canvas.places import slide_point
from napari_pluto.plugin.canvas.tool import loop_of
from napari_pluto.plugin.compat.window import canvas_widget
from napari_pluto.plugin.tabs.correct.objects import objects_in, shown_of
from napari_pluto.slide.tiling import tile_grid
from napari_pluto.storage.corrections.corrections import CorrectionsSnapshot
from napari_pluto.storage.objects.store import ObjectStore

_UNSEGMENTED_SHARE = 0.03
"""The user is asked only if more than this share of a reviewed area is not segmented."""


def mark_view_reviewed(document: Document, parent: QWidget) -> None:
    """Mark the view as reviewed, except for what the navigation bar and the overview map hide."""
    canvas, seen = canvas_widget(document.viewer), shapely.box(*document.view())
    for cover in filter(QWidget.isVisible, canvas.findChildren((Navigation, OverviewMap))):
        # Out to the canvas's edges, or slivers would be left around it.
        left, bottom = -1 if isinstance(cover, Navigation) else cover.x(), cover.y() + cover.height()
        corners = [slide_point(document, at) for at in (QPointF(left, -1), QPointF(canvas.width() + 1, bottom))]
        seen = seen.difference(shapely.MultiPoint(corners).envelope)
    mark_reviewed(document.chosen, seen, parent)


def mark_reviewed(results: ObjectResults, area: shapely.Geometry, parent: QWidget) -> None:
    """Mark an area as reviewed. Ask first if it is not segmented, as training would take it for background."""
    area = area.intersection(shapely.box(*whole_box(results.slide)))
    if not area.area:
        raise PlutoError("That is outside the slide. Draw on the slide.")
    objects, name, warning = objects_in(results, area), results.kind.name, ""
    if results.store and (share := unsegmented_share(results.store, area)) > _UNSEGMENTED_SHARE:
        warning = f"{share:.0%} of this area has not been segmented. Are all of its {name} outlined, even so?"
    elif not results.store and not objects:
        warning = f"No {name} are outlined in this area. Has it really none?"
    question = f"{warning}\n\nTraining takes whatever is not outlined in a reviewed area as background."
    if not warning or QMessageBox.question(parent, "Mark as reviewed", question) == QMessageBox.StandardButton.Yes:
        shown_of(results).corrections.mark_reviewed(area, objects)


def unsegmented_share(store: ObjectStore, area: shapely.Geometry) -> float:
    made = store.manifest
    coarsening = next((each.coarsening for each in QUALITIES if each.name == made.quality), 1)
    grid = tile_grid(made.width, made.height, made.head_mpp * coarsening / made.mpp, made.tile_side, made.tile_margin)
    done = 0.0
    for tile in set(grid.plan(area, None)).intersection(store.tiles()):
        part, covered = area.intersection(shapely.box(*grid.core(tile))), store.covered(tile)
        done += (part if covered is None else part.intersection(covered)).area
    return float(1 - done / area.area)


def unmark(results: ObjectResults, trail: Floats) -> None:
    """A click removes the smallest mark under it. A loop clears the unsure areas in it, or else the reviewed."""
    snapshot, corrections = snapshot_of(results), shown_of(results).corrections
    marks = [(area, corrections.unmark_unsure) for area in snapshot.unsure]
    marks += [(area, corrections.unmark_reviewed) for area in snapshot.reviewed]
    if len(trail) > 1:
        loop = loop_of(trail, "Click a mark, or drag around a part of it.")
        removals = [partial(remove, loop) for area, remove in marks if area.intersects(loop)]
    else:
        whole = [(area, partial(remove, area)) for area, remove in marks]
        around = [mark for mark in whole if mark[0].intersects(shapely.Point(trail[0]))]
        removals = [remove for _, remove in sorted(around, key=lambda mark: mark[0].area)]
    if not removals:
        raise PlutoError("There is no mark there.")
    removals[0]()


def snapshot_of(results: ObjectResults) -> CorrectionsSnapshot:
    assert results.snapshot is not None
    return results.snapshot
