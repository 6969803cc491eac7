"""A benchmark's result beside the paper's, as a table and as JSON."""

import json
from importlib.metadata import version
from pathlib import Path

from napari_pluto.atomic import replacing
from pluto_training.paper.benchmark import BenchmarkResult

FORMAT_VERSION = 1
_IN_PIXELS = "object_hausdorff"


def is_whole(result: BenchmarkResult) -> bool:
    return result.counts == result.recipe.counts


def table_rows(result: BenchmarkResult) -> list[list[str]]:
    """Percentages, as in the paper. A metric's `_sd` follows it in brackets."""
    recipe, ours = result.recipe, "Ours" if is_whole(result) else "Partial"
    rows = [(f"{ours}: {name}", scores) for name, scores in result.scores.items()]
    rows[1:1] = [(f"Paper: {name}", scores) for name, scores in recipe.paper.items()]
    return [
        [recipe.title, *recipe.columns.values()],
        *([name, *(_cell(scores, metric) for metric in recipe.columns)] for name, scores in rows),
    ]


def notes(result: BenchmarkResult) -> list[str]:
    used, whole = sum(result.counts.values()), sum(result.recipe.counts.values())
    partial = f"This is not the benchmark: it used {used:,} images or slides, where that has {whole:,}."
    return [*filter(None, ["" if is_whole(result) else partial, *result.notes, result.recipe.note])]


def write_json(path: Path, result: BenchmarkResult) -> None:
    record = {
        "format_version": FORMAT_VERSION,
        "napari_pluto": version("napari-pluto"),
        "benchmark": result.recipe.title,
        "is_whole": is_whole(result),
        "counts": result.counts,
        "left_out": list(result.left_out),
        "notes": notes(result),
        "scores": result.scores,
        "paper": result.recipe.paper,
        "details": result.details,
        "settings": result.settings,
    }
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def _cell(scores: dict[str, float], metric: str) -> str:
    if metric not in scores:
        return "-"
    scale, deviation = 1 if metric == _IN_PIXELS else 100, scores.get(f"{metric}_sd")
    return f"{scale * scores[metric]:.1f}" + ("" if deviation is None else f" ({scale * deviation:.1f})")
