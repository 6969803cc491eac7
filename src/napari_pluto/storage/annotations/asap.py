"""ASAP's XML. A group is a class.

Two attributes of our own, which ASAP ignores, keep what it has no place for: `ObjectType`, and `Continues` on the later
parts of one object.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TextIO
from xml.sax.saxutils import quoteattr

import numpy as np
import shapely

from napari_pluto.arrays import Floats
from napari_pluto.colours import Colour, class_colour, to_hex
from napari_pluto.storage.annotations.left_out import is_exclusion
from napari_pluto.storage.annotations.model import OBJECT_TYPES, REGION, Annotation, ConversionNotes, read_hex
from napari_pluto.storage.annotations.outlines import as_one, checked, from_path, to_path
from napari_pluto.storage.annotations.unpacking import MAX_DEPTH
from napari_pluto.storage.annotations.xml_tags import Tag

ROOT = "asap_annotations"
TAGS = ("annotation", "group")
_NO_GROUP = "None"
_DEFAULT_COLOUR = (0xF4, 0xFA, 0x58)
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Group(NamedTuple):
    class_name: str
    colour: Colour | None = None


def read_groups(tags: Iterable[Tag], report: ConversionNotes) -> dict[str, Group]:
    """The groups come last in a file, so they take a pass of their own. One within an exclusion stays excluded."""
    stated = {
        tag.text("name"): (_group(tag), read_hex(tag.text("color"), report)) for tag in tags if tag.name == "group"
    }

    def class_of(name: str) -> str:
        outer = name
        for _ in range(MAX_DEPTH):
            if (outer := stated[outer][0]) and is_exclusion(outer):
                return f"{outer}: {name}"
            if outer not in stated:
                break
        return name

    return {name: Group(class_of(name), colour) for name, (_, colour) in stated.items() if name}


def read_asap(tags: Iterator[Tag], groups: Mapping[str, Group], report: ConversionNotes) -> Iterator[Annotation]:
    first, parts = None, list[shapely.Geometry]()
    for tag in tags:
        if tag.name == "group":
            report.count("Dropped the nesting of groups in groups", bool(_group(tag)))
            report.count("Dropped attributes of groups", len(tag.inside("attribute")))
            continue
        if first is None or tag.text("continues") != "1" or _group(first) != _group(tag):
            if first is not None:
                yield _annotation(first, parts, groups, report)
            first, parts = tag, []
        parts.append(_shape(tag, tag.inside("coordinate"), report))
    if first is not None:
        yield _annotation(first, parts, groups, report)


def _annotation(
    tag: Tag, parts: list[shapely.Geometry], groups: Mapping[str, Group], report: ConversionNotes
) -> Annotation:
    class_name, class_colour = groups.get(_group(tag), Group(_group(tag)))
    colour = read_hex(tag.text("color"), report)
    # ASAP gives every shape its yellow, which in QuPath would hide the colour of the class.
    if class_colour and colour in (class_colour, _DEFAULT_COLOUR):
        colour = None
    kind = tag.text("objecttype") if tag.text("objecttype") in OBJECT_TYPES else REGION
    shape = as_one(parts, report) if len(parts) > 1 else parts[0]
    return Annotation(shape, class_name, class_colour, kind, tag.text("name"), colour)


def _group(tag: Tag) -> str:
    return "" if tag.text("partofgroup") == _NO_GROUP else tag.text("partofgroup")


def _shape(tag: Tag, corners: list[Tag], report: ConversionNotes) -> shapely.Geometry:
    if not corners:
        return shapely.Polygon()
    if any(corner.text("order") for corner in corners):
        corners.sort(key=lambda corner: corner.number("order"))
    points = checked(np.array([(corner.number("x"), corner.number("y")) for corner in corners]))
    kind = tag.text("type").lower()
    if kind in ("dot", "pointset"):
        return shapely.MultiPoint(points) if len(points) > 1 else shapely.Point(points[0])
    if kind == "measurement" and len(points) > 1:
        return shapely.LineString(points)
    if kind == "rectangle" and len(points) == 2:
        return shapely.box(*points.ravel())
    if kind not in ("polygon", "rectangle", "spline", "measurement", "none"):
        raise tag.fault(f"{tag.text('type')[:40]!r} is no Type of ASAP annotation")
    shape = from_path(points)
    if shapely.get_dimensions(shape) < 2:
        report.count("Kept shapes that enclose nothing as lines or points")
    elif kind == "spline":
        report.count("Read splines as polygons through their points")
    return shape


def write_asap(batches: Iterable[list[Annotation]], file: TextIO, report: ConversionNotes) -> None:
    groups: dict[str, Colour] = {}
    file.write('<?xml version="1.0" encoding="UTF-8"?>\n<ASAP_Annotations>\n\t<Annotations>\n')
    for batch in batches:
        for each in batch:
            _count_losses(each, report)
            group, colour = _NO_GROUP, _DEFAULT_COLOUR
            if each.class_name:
                group = each.class_name + "_" * (each.class_name == _NO_GROUP)
                colour = groups.setdefault(group, each.class_colour or class_colour(each.class_name))
            shared = f'PartOfGroup={_quoted(group)} Color="{to_hex(each.colour or colour).upper()}"'
            shared += f" ObjectType={_quoted(each.object_type)}" * (each.object_type != REGION)
            for number, (kind, points) in enumerate(_parts(each.geometry, report)):
                rows = "".join(
                    f'\t\t\t\t<Coordinate Order="{order}" X="{x}" Y="{y}" />\n'
                    for order, (x, y) in enumerate(points.tolist())
                )
                continues = ' Continues="1"' * (number > 0)
                file.write(
                    f'\t\t<Annotation Name={_quoted(each.name)} Type="{kind}" {shared}{continues}>\n'
                    f"\t\t\t<Coordinates>\n{rows}\t\t\t</Coordinates>\n\t\t</Annotation>\n"
                )
    file.write("\t</Annotations>\n\t<AnnotationGroups>\n")
    for group, colour in groups.items():
        opening = f'<Group Name={_quoted(group)} PartOfGroup="{_NO_GROUP}" Color="{to_hex(colour).upper()}">'
        file.write(f"\t\t{opening}\n\t\t\t<Attributes />\n\t\t</Group>\n")
    file.write("\t</AnnotationGroups>\n</ASAP_Annotations>\n")


def _count_losses(each: Annotation, report: ConversionNotes) -> None:
    report.count("Dropped measurements, which ASAP has no place for", len(each.measurements))
    report.count("Dropped the nuclei of cells, which ASAP has no place for", each.nucleus is not None)
    has_more = bool(each.metadata or each.id or each.is_locked)
    report.count("Dropped the ids, locks and metadata of objects, which ASAP has no place for", has_more)
    report.count("Wrote ellipses as polygons", each.is_ellipse)
    report.count("Replaced characters that XML cannot hold", len(_NOT_IN_XML.findall(each.name + each.class_name)))
    if each.class_name == _NO_GROUP:
        report.say("Renamed the class None to None_, because to ASAP it means no class")


def _parts(shape: shapely.Geometry, report: ConversionNotes) -> Iterator[tuple[str, Floats]]:
    if isinstance(shape, shapely.Point | shapely.MultiPoint):
        yield "Dot" if isinstance(shape, shapely.Point) else "PointSet", shapely.get_coordinates(shape)
        return
    parts = getattr(shape, "geoms", [shape])
    report.count("Wrote objects of several parts as one annotation a part", len(parts) > 1)
    for part in parts:
        if isinstance(part, shapely.Polygon):
            report.count("ASAP has no holes: joined each to its outline by a cut of no width", len(part.interiors))
            yield "Polygon", to_path(part)
        elif len(points := shapely.get_coordinates(part)) == 2:
            yield "Measurement", points
        else:
            report.count("ASAP has no open lines: wrote each as a polygon that goes there and back")
            yield "Polygon", np.vstack([points, points[-2:0:-1]])


def _quoted(text: str) -> str:
    return quoteattr(_NOT_IN_XML.sub("\ufffd", text))
