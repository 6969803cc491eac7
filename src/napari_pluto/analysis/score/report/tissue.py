"""The report's parts on compartments, distances and the totals of region classes."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from markupsafe import Markup
from matplotlib.axes import Axes

from napari_pluto.analysis.score.counts import ALL, UNTYPED, RegionScore
from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.analysis.score.spatial.parts import ABOUT_COMPOSITION, density_curves
from napari_pluto.arrays import Floats
from napari_pluto.colours import class_colours, to_hex
from napari_pluto.html_page import plot_figure, table, tag
from napari_pluto.plots import Plot, as_svg, short_name
from napari_pluto.wording import number_or_dash

_MOST_PLOTS, _PLOT_INCHES = 4, 3.2
Redact = Callable[[str], str]


def composition_table(scoring: Scoring) -> Markup:
    header = "Region", "Epithelium (mm²)", "Stroma (mm²)", "Tumour : stroma", "% stroma", "Tumour cellularity (%)"
    rows = []
    for each in scoring.compositions:
        numbers = each.epithelium_mm2, each.stroma_mm2, each.tumour_stroma_ratio, each.stroma_percent
        forms = "{:.4g}", "{:.4g}", "{:.2f}", "{:.1f}", "{:.1f}"
        rows.append([each.region, *map(number_or_dash, (*numbers, each.tumour_cellularity), forms)])
    return table(header, rows)


def compartments(scoring: Scoring, redact: Redact) -> Iterator[Markup]:
    yield from (composition_table(scoring), tag("p", ABOUT_COMPOSITION))
    rows = (
        [each.region, redact(name), *(number_or_dash(density, "{:,.0f}") for density in each.per_mm2(name))]
        for each in scoring.compositions
        for name in each.counts
    )
    yield table(("Region", "Type", "Per mm² in epithelium", "Per mm² in all stroma"), rows, words=2)
    yield _parts_table(
        scoring, "Compartment", [(redact(each.compartment), each) for each in scoring.compartments], redact
    )


def distances(scoring: Scoring, redact: Redact) -> Iterator[Markup]:
    if not scoring.places.has(scoring.settings.distance_to, scoring.table):
        return
    target = redact(scoring.distances().target.words)
    yield tag("h2", f"Distance to {target}")
    for number, scores in enumerate(scoring.scores_by_area[:_MOST_PLOTS]):
        region, names = scores[0].region, [each.type for each in scores[1:] if each.type != UNTYPED] or [ALL]
        edges, curves = density_curves(scoring, number, names)
        if curves.size:
            plot = _density_plot(scoring, edges, dict(zip(names, curves, strict=True)), region, redact)
            yield plot_figure(as_svg(plot, _PLOT_INCHES), f"{region}: density against distance")
        else:
            yield tag("p", f"{region}: there is no {target} near what was scored.")
    if scoring.settings.band_um:
        yield _parts_table(scoring, "Band (µm)", [(each.words, each) for each in scoring.bands], redact)


def totals(scoring: Scoring, redact: Redact) -> Iterator[Markup]:
    if joined := scoring.totals:
        yield tag("h2", "All regions of a class")
        parts = [*((ALL, each) for each in joined.scores), *((each.compartment, each) for each in joined.compartments)]
        yield composition_table(joined)
        yield _parts_table(joined, "Compartment", [(redact(name), each) for name, each in parts], redact)


def _parts_table(scoring: Scoring, title: str, parts: Sequence[tuple[str, RegionScore]], redact: Redact) -> Markup:
    """A type that has no cells in a part has no row."""
    header = ["Region", title, "Type", "Nuclei", "Area (mm²)", "Per mm²"]
    header += ["% positive", "H-score"] if scoring.has_dab else []
    rows = []
    for name, each in parts:
        if each.count or (each.type == ALL and each.area_mm2):
            numbers = each.count, each.area_mm2, each.per_mm2, each.positive_percent, each.h_score
            cells = map(number_or_dash, numbers, ("{:,}", "{:.4g}", "{:,.0f}", "{:.1f}", "{:.0f}"))
            rows.append([each.region, name, redact(each.type), *cells][: len(header)])
    return table(header, rows, words=3)


def _density_plot(scoring: Scoring, edges: Floats, curves: Mapping[str, Floats], title: str, redact: Redact) -> Plot:
    colours = class_colours(curves, scoring.table.types.colours if scoring.table.types else None)
    target, middles = redact(scoring.distances().target.words), (edges[1:] + edges[:-1]) / 2

    def draw(axes: Axes) -> None:
        for name, curve in curves.items():
            axes.plot(middles, curve, marker=".", color=to_hex(colours[name]), label=short_name(redact(name)))
        axes.axvline(0, color="0.2", linewidth=1)
        if scoring.settings.within_um is not None:
            axes.axvline(scoring.settings.within_um, color="0.2", linestyle=":", linewidth=1, label="filter")
        axes.set(title=short_name(title), ylabel="Nuclei per mm²", ylim=(0, None))
        axes.set_xlabel(f"µm from {short_name(target)} (negative inside)")
        axes.legend(frameon=False, fontsize="small")
        axes.spines[["top", "right"]].set_visible(False)

    return draw
