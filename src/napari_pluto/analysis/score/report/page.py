"""A scored slide as one HTML file."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from importlib.metadata import version
from pathlib import Path

import numpy as np
from markupsafe import Markup

from napari_pluto.analysis.score.areas import TISSUE, Area
from napari_pluto.analysis.score.counts import ALL, RegionScore, Scorer
from napari_pluto.analysis.score.report import tissue
from napari_pluto.analysis.score.report.pictures import box_around, slide_figure
from napari_pluto.analysis.score.report.plots import bar_plot, histogram_plot
from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.analysis.score.spatial.filters import filter_notes
from napari_pluto.analysis.score.staining import how_chosen
from napari_pluto.colours import GRADE_COLOURS, GREEN, from_hex
from napari_pluto.errors import PlutoError
from napari_pluto.figures.maps import OPACITY, map_shading
from napari_pluto.figures.shapes import Dots, Outline
from napari_pluto.geometry import whole_box
from napari_pluto.html_page import fact_table, plot_figure, table, tag, write_page
from napari_pluto.locations import stem_of
from napari_pluto.plots import as_svg
from napari_pluto.progress import SILENT, OnProgress, Progress, progress_for
from napari_pluto.slide.overview import build_overview
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.nuclei.score_settings import REGIONS
from napari_pluto.storage.nuclei.staining import COMPLETE, PARTS
from napari_pluto.storage.positivity import GRADE_NAMES
from napari_pluto.wording import number_or_dash

_WRITING = "Writing the report"
_MOST_CARDS, _PLOT_INCHES = 4, 3
_REGION_INK, _HOTSPOT_INK = GREEN, (255, 255, 255)
_SHORTEST_NAME = 3
"""A slide called 1 gives nothing away, and a type called 'CD1' is not named after it."""
_METHOD = (
    "A nucleus counts in a region if its centre is in it, and not in one of its holes. Its grade comes from the DAB "
    "optical density of {}, by colour deconvolution. Positive is 1+ or more. The H-score is the percentage of 1+, plus "
    "twice that of 2+, plus three times that of 3+. These are measurements, and no clinical category."
)
_GRADED = {"nuclear": "the nucleus", "cytoplasmic": "its cytoplasm", "membranous": "the stained part of its membrane"}
_MEMBRANES = (
    f"The percentage of cells at each intensity. A membrane is complete if {COMPLETE:.0%} of the way round is stained. "
    "Membrane scores have not been checked against pathologists' scores."
)


def write_report(
    slide: Slide,
    scoring: Scoring,
    path: str | os.PathLike[str],
    *,
    show_name: bool = True,
    on_progress: OnProgress | None = None,
) -> None:
    """The overview, regions, results, plots, hotspots, heads and settings. It never holds the slide's label.

    Without `show_name` it has no name, fingerprint or date either, its regions are numbered, and a type or a head
    that is named after the slide is blanked. `on_progress` may raise to stop, which leaves nothing behind.
    """
    save_report(slide, scoring, Path(path), show_name, progress_for(on_progress))


def save_report(slide: Slide, scoring: Scoring, path: Path, show_name: bool, progress: Progress = SILENT) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise PlutoError(f"Cannot write a report to {path.name}. End its name with .html.")
    scoring = scoring if show_name else _with_numbered_regions(scoring)
    report, parts = _ReportPage(build_overview(slide, progress), scoring, show_name), list[Markup]()
    sections = (
        report.summary,
        report.overview,
        report.results,
        report.stains,
        report.tissue,
        report.hotspots,
        report.method,
    )
    for done, section in enumerate(sections):
        progress.stage(_WRITING, done, len(sections))
        parts += section()
    progress.stage(_WRITING, len(sections), len(sections))
    write_page(path, slide.path.name if show_name else "Scored slide", parts)


def _with_numbered_regions(scoring: Scoring) -> Scoring:
    """A region's name may tell the case in ways that no search would find."""

    def numbered(areas: Sequence[Area], word: str) -> list[Area]:
        return [each if each.name == TISSUE else replace(each, name=f"{word} {n}") for n, each in enumerate(areas, 1)]

    scorer = Scorer(scoring.table, numbered(scoring.areas, "Region"))
    drawn = [area.name for area in scorer.areas] if scoring.drawn_regions else []
    (places, classes), settings = scoring.places.with_numbered_classes(), scoring.settings
    if (target := scoring.places.find(settings.distance_to, scoring.table)).kind == REGIONS:
        settings = settings.model_copy(update={"distance_to": REGIONS + classes.get(target.name, "…")})
    joined = [replace(area, name=classes[area.name]) for area in scoring.class_areas]
    scoring = replace(scoring, scorer=scorer, places=places, settings=settings, class_areas=joined)
    return replace(scoring, left_out=numbered(scoring.left_out, "Hole"), drawn_regions=drawn)


@dataclass(frozen=True)
class _ReportPage:
    slide: Slide
    scoring: Scoring
    show_name: bool

    def summary(self) -> Iterator[Markup]:
        headlines = self.scoring.headlines
        for score in headlines[:_MOST_CARDS]:
            if not score.is_scored:
                name, value, of = "Not scored", "–", ""
            elif self.scoring.staining:
                marker = "" if score.is_called_ki67_index else self._redacted(self.scoring.settings.marker)
                name = score.positivity_name + (f" for {marker}" if marker else "")
                value = number_or_dash(score.positive_percent, "{:.1f}%")
                of = f"{score.positive:,} of {score.measured:,} {self._nuclei(score.type)}"
                of += "" if self.scoring.staining == "nuclear" else f", by their {PARTS[self.scoring.staining].name}"
            else:
                name, value, of = "Nuclei", f"{score.count:,}", number_or_dash(score.per_mm2, "{:,.0f} per mm²")
            yield tag("div", f"{score.region}: {name}", tag("b", value), of, class_="card")
        if headlines[_MOST_CARDS:]:
            yield tag("p", "The other regions are in the table of results.")
        may_name_types = set(filter_notes(self.scoring))
        for note in self.scoring.notes:
            yield tag("p", self._redacted(note) if note in may_name_types else note, class_="warning")

    def overview(self) -> Iterator[Markup]:
        areas, slide = self.scoring.areas, self.slide
        regions = [Outline(area.geometry, str(number), _REGION_INK) for number, area in enumerate(areas, start=1)]
        yield tag("h2", "Regions")
        caption = "The slide, with the regions in green." + (" Hotspots are circled." if self.scoring.hotspots else "")
        artefacts = self.scoring.artefacts
        if artefacts.shapes:
            caption += f" Left out: {', '.join(f'{kind.word} in {kind.colour_name}' for kind in artefacts.shapes)}."
        spoiled = [Outline(shape, "", from_hex(kind.colour)) for kind, shape in artefacts.shapes.items()]
        circles = spoiled + [each._replace(label="") for each in self._circles()]
        yield slide_figure(slide, whole_box(slide), caption, [*regions, *circles])
        if shapes := [area.geometry for area in areas if not area.geometry.is_empty]:
            caption = "What was scored. Each dot is a nucleus."
            dots = self._dots(self.scoring.scorer.rows())
            yield slide_figure(slide, box_around(shapes, slide), caption, [*dots, *regions, *self._circles()])
        rows = [(region.label, area.name, f"{area.area_mm2:.4g}") for region, area in zip(regions, areas, strict=True)]
        rows += [("Left out", hole.name, f"{hole.area_mm2:.4g}") for hole in self.scoring.left_out]
        sizes = artefacts.mm2(slide.require_mpp())
        rows += [("Left out", f"Artefact: {kind.word}", f"{mm2:.4g}") for kind, mm2 in sizes.items()]
        yield table(("No.", "Region", "Area (mm²)"), rows, words=2)

    def results(self) -> Iterator[Markup]:
        scoring = self.scoring
        header = ["Region", "Type", "Nuclei", "Per mm²"]
        header += ["Positive", "% positive", "H-score", *GRADE_NAMES[1:]] if scoring.staining else []
        yield tag("h2", "Results")
        yield table(header, (self._row(score)[: len(header)] for score in scoring.scores), words=2)
        if not any(score.count for score in scoring.scores):
            return
        yield plot_figure(as_svg(histogram_plot(scoring), _PLOT_INCHES), "Histogram of the scored nuclei")
        if len(scoring.areas) == 1:
            bars = bar_plot(scoring.scores, bool(scoring.staining), lambda score: self._redacted(score.type))
        else:
            totals = [score for score in scoring.scores if score.type == ALL]
            bars = bar_plot(totals, bool(scoring.staining), lambda score: score.region)
        yield plot_figure(as_svg(bars, _PLOT_INCHES), "The results as bars")

    def tissue(self) -> Iterator[Markup]:
        scoring, shapes = self.scoring, [area.geometry for area in self.scoring.areas if area.area_mm2]
        if shapes and (tissue_map := scoring.places.tissue_map):
            yield tag("h2", "Compartments")
            regions = [Outline(shape, "", _REGION_INK) for shape in shapes]
            shading = map_shading(tissue_map, None, OPACITY)
            if any(self._redacted(name) != name for name in tissue_map.classes):
                shading = replace(shading, legend=())
            yield slide_figure(self.slide, box_around(shapes, self.slide), "The tissue map.", [shading, *regions])
            yield from tissue.compartments(scoring, self._redacted)
        elif any(each.tumour_cellularity is not None for each in scoring.compositions):
            yield tissue.composition_table(scoring)
        yield from (*tissue.distances(scoring, self._redacted), *tissue.totals(scoring, self._redacted))

    def stains(self) -> Iterator[Markup]:
        scoring = self.scoring
        if membranes := [(each, shares) for each in scoring.scores if (shares := scoring.membrane_shares(each))]:
            rows = (
                [each.region, self._redacted(each.type), way, *(f"{percent:.1f}" for percent in percents)]
                for each, shares in membranes
                for way, percents in shares._asdict().items()
            )
            header = ["Region", "Type", "Membrane", *(f"% {grade}" for grade in GRADE_NAMES[1:])]
            yield from (tag("h2", "Membranes"), tag("p", _MEMBRANES), table(header, rows, words=3))
        percents = zip(scoring.areas, scoring.dab_area_percents, strict=True)
        if brown := [(area.name, f"{percent:.1f}") for area, percent in percents if percent is not None]:
            yield tag("h2", "Stained area")
            yield table(("Region", f"% of the area with DAB of {scoring.thresholds[0]:g} or more"), brown)

    def hotspots(self) -> Iterator[Markup]:
        scoring, settings = self.scoring, self.scoring.settings
        if not scoring.staining:
            return
        circle = f"{settings.hotspot_diameter_um:g} µm across with at least {settings.hotspot_min_cells:,}"
        nuclei = self._nuclei(scoring.hotspot_type)
        yield tag("h2", "Hotspots")
        if not scoring.hotspots:
            yield tag("p", f"No circle {circle} {nuclei} fits in what was scored and has any that are positive.")
            return
        yield tag("p", f"The circles {circle} {nuclei} in which the largest share is positive.")
        circles = self._circles()
        rows = (
            (drawn.label, f"{at.x:.0f}, {at.y:.0f}", f"{at.count:,}", f"{at.positive:,}", f"{at.positive_percent:.1f}")
            for drawn, at in zip(circles, scoring.hotspots, strict=True)
        )
        yield table(("Hotspot", "Centre (px)", "Nuclei", "Positive", "% positive"), rows)
        box, first = box_around([circles[0].geometry], self.slide), [circles[0]._replace(label="")]
        counted = scoring.rows_of_hotspot_type()
        yield slide_figure(self.slide, box, f"Hotspot {circles[0].label}, as scanned.", first)
        yield slide_figure(self.slide, box, f"The {nuclei} that count.", [*self._dots(counted), *first])

    def method(self) -> Iterator[Markup]:
        scoring, slide, made, stains = self.scoring, self.slide, self.scoring.manifest, self.scoring.stains
        thresholds = zip(GRADE_NAMES[1:], scoring.thresholds, strict=True)
        mapped = scoring.places.tissue_map
        vectors = {"haematoxylin": stains.haematoxylin, "DAB": stains.dab}
        facts = {
            "Slide": f"{slide.width:,} × {slide.height:,} px at {slide.require_mpp():g} µm a pixel",
            "Fingerprint": scoring.slide_store.identity[:16] if self.show_name else "",
            "Nuclei head": self._head(made.head_name, made.head_sha256) if made else "none",
            "Quality": (made.quality or "") if made else "",
            "Backbone": self._redacted(_without_folders(made.backbone)) if made else "",
            "Corrected by hand": f"yes: {', '.join(scoring.edits)}" if scoring.edits else "no",
            "Cell types head": self._head(types.head, types.sha256) if (types := scoring.table.types) else "none",
            "Tissue map head": self._head(mapped.record.head_name, mapped.record.head_sha256) if mapped else "none",
            "Marker": self._redacted(scoring.settings.marker),
            "Staining": how_chosen(scoring) if scoring.has_dab else "",
            "Cells": f"nuclei grown by {scoring.table.cell_expansion_um:g} µm" if scoring.shows_cells else "",
            "Stain vectors": "; ".join(f"{name} {_numbers(each, '.3f')}" for name, each in vectors.items() if each),
            "Background": f"RGB {_numbers(stains.white, '.0f')}",
            "DAB thresholds": ", ".join(f"{name} from {least:g}" for name, least in thresholds)
            if scoring.staining
            else "",
            "Made by": f"napari-pluto {version('napari-pluto')}" + (f" on {date.today()}" if self.show_name else ""),
        }
        yield from (tag("h2", "Heads and settings"), fact_table(facts))
        yield tag(
            "p", _METHOD.format(_GRADED[scoring.staining]) if scoring.staining else _METHOD.partition(" Its grade")[0]
        )

    def _redacted(self, text: str) -> str:
        """A user's words, unless they hold the slide's name, however it is spaced, cased or accented."""
        names = () if self.show_name else map(_bare, (stem_of(self.slide.path), Path(self.scoring.slide_name).stem))
        return "…" if any(len(name) >= _SHORTEST_NAME and name in _bare(text) for name in names) else text

    def _head(self, name: str, sha256: str) -> str:
        return self._redacted(_without_folders(name)) + (f" (SHA-256 {sha256[:12]})" if sha256 else "")

    def _nuclei(self, type_name: str) -> str:
        word = "nuclei" if self.scoring.staining in (None, "nuclear") else "cells"
        return word if type_name == ALL else f"{self._redacted(type_name)} {word}"

    def _row(self, score: RegionScore) -> list[str]:
        kind = self._redacted(score.type) + (" (Ki-67 index)" if score.is_called_ki67_index else "")
        counts = [f"{score.count:,}", number_or_dash(score.per_mm2, "{:,.0f}"), f"{score.positive:,}"]
        shares = [number_or_dash(score.positive_percent, "{:.1f}"), number_or_dash(score.h_score, "{:.0f}")]
        cells = [*counts, *shares, *(f"{count:,}" for count in score.grades[1:])]
        return [score.region, kind, *(cell if score.is_scored else "–" for cell in cells)]

    def _circles(self) -> list[Outline]:
        return [
            Outline(each.geometry, chr(ord("A") + at), _HOTSPOT_INK) for at, each in enumerate(self.scoring.hotspots)
        ]

    def _dots(self, rows: np.ndarray) -> list[Dots]:
        places = np.column_stack([self.scoring.table.x[rows], self.scoring.table.y[rows]])
        if not self.scoring.staining:
            return [Dots(places, GRADE_COLOURS[0])]
        grades, keys = self.scoring.grades[rows], zip(GRADE_COLOURS, GRADE_NAMES, strict=True)
        return [Dots(places[grades == grade], *key) for grade, key in enumerate(keys)]


def _numbers(values: tuple[float, ...], form: str) -> str:
    return ", ".join(format(value, form) for value in values)


def _bare(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def _without_folders(name: str) -> str:
    return re.split(r"[/\\]", name)[-1]
