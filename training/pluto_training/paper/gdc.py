"""TCGA's lung slides as the Genomic Data Commons delivers them: a folder a file, with a sample sheet or manifests."""

import re
from dataclasses import dataclass
from pathlib import Path

from napari_pluto.errors import PlutoError
from napari_pluto.tables import Row, read_table
from pluto_training.paper.downloads import find_all, missing_error

CLASSES = ("LUAD", "LUSC")
_DIAGNOSTIC_TUMOUR = re.compile(r"(TCGA-\w\w-\w{4})-0\d[A-Z]-\d\d-DX\w+\.(.+\.)?svs", re.IGNORECASE)
"""A barcode names the patient, the sample (01 to 09 are tumours) and the section (DX is fixed, not frozen)."""


@dataclass(frozen=True)
class GdcSlide:
    name: str
    patient: str
    label: str
    path: Path | None
    """None if it is listed, but has not arrived whole."""


def read_gdc(download: Path, expected: str) -> list[GdcSlide]:
    """The listed diagnostic slides of LUAD and LUSC tumours, in the order of their names."""
    sheets, manifests = find_all(download, "*sample_sheet*.tsv"), find_all(download, "*manifest*.txt")
    if not sheets and not manifests:
        raise missing_error(download, "gdc_sample_sheet*.tsv or gdc_manifest*.txt", expected)
    listed = [
        (row, row.cells.get("file name", ""), row.cells.get("project id", ""))
        for sheet in sheets
        for row in read_table(sheet, ("file name", "project id"))
    ]
    sizes = {}
    for manifest in manifests:
        for row in read_table(manifest, ("filename", "size")):
            name = row.cells.get("filename", "").rpartition("/")[2]  # A cart's own manifest has the folder too.
            if not (size := row.cells.get("size", "")).isdecimal():
                raise PlutoError(f"{row.place}: size is '{size}', not a count of bytes. Download the manifest again.")
            sizes[name] = int(size)
            if not sheets:
                listed.append((row, name, _project_of(manifest, download)))

    files = {path.name: path for path in find_all(download, "tcga-*.svs")}
    slides: dict[str, GdcSlide] = {}
    labels: dict[str, tuple[str, Row]] = {}
    for row, name, project in listed:
        barcode, label = _DIAGNOSTIC_TUMOUR.fullmatch(name), _class_in(project)
        if barcode and label:
            patient, path = barcode[1].upper(), files.get(name)
            first_label, first_row = labels.setdefault(patient, (label, row))
            if label != first_label:
                raise PlutoError(f"{patient} is {first_label} ({first_row.place}) and {label} ({row.place}). Keep one.")
            is_whole = path and path.is_file() and sizes.get(name) in (None, path.stat().st_size)
            slides[name] = GdcSlide(name, patient, label, path if is_whole else None)
    if absent := [label for label in CLASSES if all(slide.label != label for slide in slides.values())]:
        raise PlutoError(
            f"{(sheets or manifests)[0].name} lists no diagnostic slide of TCGA-{' or TCGA-'.join(absent)}. "
            "In the portal, choose both projects and the strategy 'Diagnostic Slide'."
        )
    return [slides[name] for name in sorted(slides)]


def _project_of(manifest: Path, download: Path) -> str:
    """A manifest does not hold its project, so its name or its nearest folder's must."""
    if project := next(filter(None, map(_class_in, reversed(manifest.relative_to(download).parts))), None):
        return project
    raise PlutoError(
        f"{manifest.name} does not say which slides are LUAD and which LUSC. Put the cart's sample sheet beside it, "
        "or use a manifest for each, with LUAD or LUSC in its name."
    )


def _class_in(text: str) -> str | None:
    named = [label for label in CLASSES if label in text.upper()]
    return named[0] if len(named) == 1 else None
