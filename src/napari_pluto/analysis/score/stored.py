"""Counting what is stored for a slide, in its regions. It needs no model."""

from collections.abc import Sequence
from dataclasses import replace

import shapely

from napari_pluto.analysis.artefacts.finding import (
    artefacts_to_leave_out,
    found_artefacts,
    has_been_searched,
    leaves_artefacts_out,
)
from napari_pluto.analysis.score.areas import (
    TISSUE,
    Area,
    coverage_of,
    is_left_out,
    joined_by_class,
    left_out_areas,
    measure_area,
    outline_areas,
    without_glass_beside,
    without_holes,
)
from napari_pluto.analysis.score.counts import Scorer
from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.analysis.score.spatial.placing import place
from napari_pluto.analysis.stains.area import ColourSamples
from napari_pluto.analysis.stains.estimate import slide_has_colour, slide_thresholds, stains_for
from napari_pluto.analysis.tissue.finding import find_tissue, tissue_without_margin
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import whole_box
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.artefacts import Artefact
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.maps.tissue_map import TissueMap
from napari_pluto.storage.nuclei.score_settings import ScoreSettings
from napari_pluto.storage.nuclei.table import NucleusTable
from napari_pluto.storage.segmentation.segmentation import Segmentation


def scoring_of(
    store: SlideStore,
    found: Segmentation,
    regions: Sequence[NamedRegion],
    settings: ScoreSettings,
    table: NucleusTable,
    progress: Progress = SILENT,
    keeps_artefacts: bool | None = None,
    tissue_map: TissueMap | None = None,
) -> Scoring:
    """There is one area for each region that is not left out, or else one for the tissue."""
    mpp, tissue = store.require_mpp(), find_tissue(store, progress, is_corrected=found.is_corrected)
    artefacts = artefacts_to_leave_out(store, keeps_artefacts, found.is_corrected)
    is_searched = leaves_artefacts_out(store, keeps_artefacts, found.is_corrected) and has_been_searched(store)
    coverage = coverage_of(artefacts.cut_from(tissue.region), found.source)

    def measured(region: NamedRegion, extent: shapely.Geometry) -> Area:
        clean, sizes = artefacts.cut_from(extent), artefacts.within(extent).mm2(mpp)
        if not outlined and Artefact.INK in sizes:
            clean = without_glass_beside(artefacts.shapes[Artefact.INK], clean, table, coverage)
        area = measure_area(replace(region, geometry=artefacts.cut_from(region.geometry)), clean, coverage, mpp)
        return replace(area, artefact_mm2=sum(sizes.values(), 0.0)) if is_searched else area

    if outlined := outline_areas(regions, _whole(store)):
        areas = [measured(region, region.geometry) for region in outlined]
        near = found_artefacts(store).region.intersects
        extent = shapely.union_all([shapely.Polygon(), *(each.geometry for each in outlined if near(each.geometry))])
    else:
        # Nuclei count up to the mask's edge, but its margin is glass.
        extent = without_holes(tissue_without_margin(store, is_corrected=found.is_corrected), regions)
        areas = [measured(NamedRegion(without_holes(tissue.region, regions), TISSUE), extent)]
    is_kept = keeps_artefacts is not True and found_artefacts(store).within(extent).without(artefacts.region).shapes
    totals = [measured(region, region.geometry) for region in joined_by_class(outlined)]
    places = place(scorer := Scorer(table, areas), totals, regions, tissue_map, progress)
    scorer.areas, totals = [*places.areas[: len(areas)]], [*places.areas[len(areas) :]]
    stains = stains_for(store, settings, progress)
    return Scoring(
        segmentation=found,
        scorer=scorer,
        places=places,
        class_areas=totals,
        stains=stains,
        colours=ColourSamples(found.source).within([area.geometry for area in areas], progress) if stains.dab else (),
        settings=settings,
        slide_thresholds=slide_thresholds(store, progress),
        has_colour=slide_has_colour(store, progress),
        slide_store=store,
        left_out=left_out_areas(regions, _whole(store), mpp),
        artefacts=artefacts.within(extent),
        are_artefacts_edited=bool(is_kept),
        is_whole_tissue=not regions,
        is_tissue_edited=tissue.is_corrected and not outlined,
        drawn_regions=[region.name for region in outlined if region.id],
    )


def area_to_segment(slide: Slide | SlideStore, regions: Sequence[NamedRegion]) -> shapely.Geometry | None:
    """None for the slide's tissue."""
    if all(map(is_left_out, regions)):
        return None
    area = shapely.union_all([region.geometry for region in outline_areas(regions, _whole(slide))])
    if not area.area:
        raise PlutoError(
            f"The regions lie outside {slide.path.name}, or are all left out. Give them in the slide's level-0 pixels."
        )
    return area


def _whole(slide: Slide | SlideStore) -> shapely.Polygon:
    return shapely.box(*whole_box(slide))
