"""A slide's rows of scores, pooled into one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from napari_pluto.analysis.score.counts import ALL
from napari_pluto.analysis.score.tables import COMPARTMENTS, SCORES
from napari_pluto.project.receipts import Cell, Receipt

Row = dict[str, Cell]
KEY_SCORES = ("ki67_index", "positive_percent", "h_score", "tumour_stroma_ratio", "count", "per_mm2", "area_mm2")
_GRADES = ("negative", "weak", "moderate", "strong")
_TISSUES = ("epithelium_mm2", "stroma_mm2")
_DENSITIES = {"per_mm2": "area_mm2", "per_mm2_in_epithelium": "epithelium_mm2", "per_mm2_in_stroma": "stroma_mm2"}
_NAMING = ("slide", "region", "class", "mpp")


def pooled_scores(receipt: Receipt) -> Row:
    """A slide's rows as one. The cells of its regions are pooled, unless some are in two regions."""
    tables = {table.name: table.rows for table in receipt.tables}
    rows = tables.get(SCORES, [])
    totals = [row for row in rows if row["class"] == ALL]
    results: Row = dict.fromkeys(KEY_SCORES)
    if totals and (len(totals) == 1 or _sum(totals, "count") == receipt.summary.get("nuclei")):
        indices = [row for row in rows if row.get("ki67_index") is not None]
        tumour = [row for row in indices if row["class"] == indices[0]["class"]]
        results["ki67_index"] = _mean(tumour, "ki67_index", *_GRADES)
        results |= {name: _mean(totals, name, *_GRADES) for name in ("positive_percent", "h_score")}
        results |= {name: _sum(totals, name) for name in ("count", "area_mm2", "positive", *_GRADES)}
        results |= {**_composition(totals), **_densities(totals, totals)}
        results |= _by_class(rows, "class")
        results |= _by_class(tables.get(COMPARTMENTS, []), "compartment", "class")
    results["regions"] = len(totals)
    # Any other column, such as a marker or a threshold, is taken if it has one value for the whole slide.
    for name in dict.fromkeys(name for row in totals for name in row if name not in (*results, *_NAMING)):
        values = {row.get(name) for row in totals}
        results[name] = values.pop() if len(values) == 1 else None
    return {name: value for name, value in results.items() if value is not None or name in KEY_SCORES}


def _composition(totals: Sequence[Row]) -> Row:
    """Areas add up, and their ratios are those of the sums."""
    if len(totals) == 1:
        return {name: totals[0].get(name) for name in ("tumour_stroma_ratio", *_TISSUES)}
    results: Row = {name: _sum(totals, name) for name in (*_TISSUES, "artefact_mm2")}
    epithelium, stroma = (_sum(totals, name) or 0 for name in _TISSUES)
    return results | {
        "tumour_stroma_ratio": round(epithelium / stroma, 3) if stroma else None,
        "stroma_percent": round(100 * stroma / (epithelium + stroma), 3) if epithelium + stroma else None,
        "tumour_cellularity": _mean(totals, "tumour_cellularity", "count"),
        "dab_area_percent": _mean(totals, "dab_area_percent", "area_mm2"),
    }


def _densities(rows: Sequence[Row], totals: Sequence[Row]) -> dict[str, float | None]:
    """Over all the areas of `totals`, since a region that has no untyped cells has no row of them."""
    results: dict[str, float | None] = {}
    for name, area in _DENSITIES.items():
        count = sum((_sum([row], name) or 0) * (_sum([row], area) or 0) for row in rows)
        results[name] = round(count / mm2, 3) if (mm2 := _sum(totals, area)) else None
    return results


def _by_class(rows: Sequence[Row], *columns: str) -> Row:
    """`columns` tell the groups apart, with `class` last. The total of whole regions is no group."""
    groups, results = defaultdict(list), Row()
    for row in rows:
        groups[tuple(str(row[column]) for column in columns)].append(row)
    for key, group in groups.items():
        if key != (ALL,):
            densities = _densities(group, groups.get((*key[:-1], ALL), group))
            pooled = {"count": _sum(group, "count"), "per_mm2": densities["per_mm2"]}
            pooled |= {"positive_percent": _mean(group, "positive_percent", *_GRADES), **densities}
            results |= {f"{' '.join(key).replace(': ', ':')} {column}": value for column, value in pooled.items()}
    return results


def _sum(rows: Iterable[Row], *columns: str) -> float | None:
    values = [value for row in rows for name in columns if isinstance(value := row.get(name), int | float)]
    return round(sum(values), 6) if values else None


def _mean(rows: Sequence[Row], column: str, *weighed_by: str) -> float | None:
    """Each region counts by the sum of those columns, or else by its cells."""
    known = [(value, row) for row in rows if isinstance(value := row.get(column), int | float)]
    weights = [_sum([row], *weighed_by) or _sum([row], "count") or 0 for _, row in known]
    total = sum(value * weight for (value, _), weight in zip(known, weights, strict=True))
    return round(total / sum(weights), 3) if sum(weights) else None
