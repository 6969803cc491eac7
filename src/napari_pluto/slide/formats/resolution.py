"""Microns per pixel from what files say, where that can be believed."""

import html
import re
from functools import lru_cache
from typing import Any
from xml.etree import ElementTree

from napari_pluto.geometry import MPP_RANGE

Spacing = tuple[float | None, float | None]
"""Microns a pixel, across and down."""

_MICRONS = {
    **dict.fromkeys(("µm", "μm", "âµm", "um", "\\u00b5m", "micron", "microns", "micrometer", "micrometre"), 1.0),
    **dict.fromkeys(("nm", "nanometer", "nanometre"), 1e-3),
    **dict.fromkeys(("mm", "millimeter", "millimetre"), 1e3),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 1e4),
    **dict.fromkeys(("m", "meter", "metre"), 1e6),
    **dict.fromkeys(("in", "inch"), 25_400.0),
    **dict.fromkeys(("å", "angstrom"), 1e-4),
    **dict.fromkeys(("pm", "picometer"), 1e-6),
}
_TIFF_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}


def in_microns(length: Any, unit: str | None = "um") -> float | None:
    try:
        return float(str(length).replace(",", ".")) * _MICRONS[str(unit).strip().lower()]
    except (ValueError, KeyError):
        return None


def believable_mpp(across: float | None, down: float | None) -> float | None:
    if across is None or not MPP_RANGE[0] <= across <= MPP_RANGE[1]:
        return None
    if down is not None and abs(down - across) > 0.02 * across:
        return None  # No one number describes oblong pixels.
    # Editors and document scanners write 600 or 1,200 dpi, which no microscope gives.
    dpi = 25_400 / across
    return None if dpi < 5000 and abs(dpi - round(dpi, -2)) < 0.01 else across


def tiff_mpp(text: str, page: Any, ome_element: str = "") -> float | None:
    """The vendor's `text` and the page's tags must agree, unless one of them is no microscope's resolution."""
    tagged = believable_mpp(*_tagged(page, _TIFF_UNITS.get(page.resolutionunit)))
    # A converter may quote all the text of the slide that it read.
    aperio = None if text.startswith("<") or text.find("Aperio") > 0 else _aperio(text)
    if not (spacing := aperio or _other_vendors(text, page, ome_element)):
        return tagged
    stated = believable_mpp(*spacing)
    if stated and aperio and (reduction := _reduction_since(text, page)):
        return tagged if tagged and is_same_mpp(tagged, stated * reduction) else None
    return None if stated and tagged and not is_same_mpp(tagged, stated) else stated


def released_tiff_mpp(text: str, page: Any) -> float | None:
    """Version 0.1 believed any vendor's text, whatever the tags said."""
    spacing = _aperio(text) or _other_vendors(text, page, ome_pixels(text, page))
    return believable_mpp(*(spacing or _tagged(page, _TIFF_UNITS.get(page.resolutionunit))))


def is_same_mpp(first: float, second: float) -> bool:
    return abs(first - second) <= 0.02 * second


def _other_vendors(text: str, page: Any, ome_element: str) -> Spacing | None:
    return _ventana(page) or _philips(text) or _ome(ome_element) or _imagej(text, page)


def _reduction_since(text: str, page: Any) -> float | None:
    """By how much the image has shrunk since Aperio's text was written, which gives the size that it had then."""
    head = re.sub(r"\(\d+x\d+\)", "", text.partition("|")[0])  # Those in brackets are of tiles.
    sizes = [(int(width), int(height)) for width, height in re.findall(r"\b(\d+)x(\d+)\b", head)]
    # An arrow leads to the size of a level or a thumbnail, whose text still has the whole scan's MPP.
    if (page.imagewidth, page.imagelength) in sizes and f"-> {page.imagewidth}x{page.imagelength}" not in head:
        return None
    for width, height in sizes:
        if (factor := width / page.imagewidth) >= 1.5 and abs(height / factor - page.imagelength) <= 2:
            return factor
    return None


def ome_pixels(text: str, page: Any, index: int = 0) -> str:
    """The Pixels element that describes a page, which is probably of the image at `index`.

    A pattern, unlike an XML parser, survives stray bytes.
    """
    elements = _pixels_elements(text)
    for element in (*elements[index : index + 1], *elements):
        if (attribute(element, "SizeX"), attribute(element, "SizeY")) == (str(page.imagewidth), str(page.imagelength)):
            return element
    return ""


@lru_cache(1)
def _pixels_elements(text: str) -> list[str]:
    return re.split(r"<(?:\w+:)?Pixels\s", text)[1:]


def tagged_downsample(page: Any, full_page: Any) -> float | None:
    """None where a writer has given every level the same resolution."""
    spacing, full = (_tagged(each, "um")[0] for each in (page, full_page))
    is_comparable = page.resolutionunit == full_page.resolutionunit
    return spacing / full if spacing and full and is_comparable and spacing > 1.1 * full else None


def attribute(element: str, name: str) -> str | None:
    found = re.search(rf"""\b{name}\s*=\s*(["'])(.*?)\1""", element.partition(">")[0])
    return html.unescape(found[2]) if found else None


def _aperio(text: str) -> Spacing | None:
    found = re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+(?:[eE][-+]?\d+)?)", text)
    return (in_microns(found[1]), None) if found else None


def _ventana(page: Any) -> Spacing | None:
    found = re.search(r"<iScan\s[^>]*", str(page.parent.pages.first.tags.valueof("XMP", "")))
    return (in_microns(attribute(found[0], "ScanRes")), None) if found else None


def _philips(text: str) -> Spacing | None:
    if "DPUfsImport" not in text:
        return None
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError:
        return None
    # The label and the macro picture have spacings too.
    for image in root.iterfind(".//DataObject[@ObjectType='DPScannedImage']"):
        if image.findtext("Attribute[@Name='PIM_DP_IMAGE_TYPE']", "WSI") == "WSI":
            spacing = "Attribute[@Name='DICOM_PIXEL_SPACING']"
            lengths = (image.findtext(spacing) or image.findtext(f".//{spacing}") or "").replace('"', " ").split()
            if len(lengths) == 2:
                return in_microns(lengths[1], "mm"), in_microns(lengths[0], "mm")
    return None


def _ome(element: str) -> Spacing | None:
    across, down = (
        in_microns(attribute(element, name), attribute(element, f"{name}Unit") or "um")
        for name in ("PhysicalSizeX", "PhysicalSizeY")
    )
    return (across, down) if across else None


def _imagej(text: str, page: Any) -> Spacing | None:
    found = re.search(r"^unit=(.+)$", text, re.MULTILINE) if text.startswith("ImageJ=") else None
    # A converter that keeps ImageJ's text writes tags of its own, in centimetres.
    return _tagged(page, found[1]) if found and _TIFF_UNITS.get(page.resolutionunit) != "cm" else None


def _tagged(page: Any, unit: str | None) -> Spacing:
    ratios = (page.tags.valueof(name, (0, 1)) for name in ("XResolution", "YResolution"))
    pairs = (ratio if isinstance(ratio, tuple) else (ratio, 1) for ratio in ratios)
    across, down = (in_microns(pair[1] / pair[0], unit) if pair[0] else None for pair in pairs)
    return across, down
