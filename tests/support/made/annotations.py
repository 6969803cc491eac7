"""Annotation files as other tools write them."""

import json

import shapely


def feature(shape, **properties):
    return {"type": "Feature", "geometry": json.loads(shapely.to_geojson(shape)), "properties": properties}


def detection(x, y, name="Tumor", colour=(200, 0, 0), side=16):
    classification = {"name": name, "color": colour}
    return feature(shapely.box(x, y, x + side, y + side), objectType="detection", classification=classification)


def write_geojson(path, *features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), "utf-8")
    return path


def asap(*annotations, groups=""):
    """Each annotation is its type, its group and its corners."""
    body = ""
    for kind, group, corners in annotations:
        rows = [f'<Coordinate Order="{order}" X="{x}" Y="{y}"/>' for order, (x, y) in enumerate(corners)]
        body += f'<Annotation Name="Annotation 0" Type="{kind}" PartOfGroup="{group}" Color="#F4FA58">'
        body += f"<Coordinates>{''.join(rows[1::2] + rows[::2])}</Coordinates></Annotation>\n"
    return (
        f"<ASAP_Annotations><Annotations>{body}</Annotations>"
        f"<AnnotationGroups>{groups}</AnnotationGroups></ASAP_Annotations>"
    )


def imagescope_layer(attributes, *regions):
    """Each region is its type, whether it is negative, and its corners."""
    body = ""
    for kind, is_negative, corners in regions:
        vertices = "".join(f'<Vertex X="{x}" Y="{y}" Z="0"/>' for x, y in corners)
        body += f'<Region Type="{kind}" NegativeROA="{int(is_negative)}"><Vertices>{vertices}</Vertices></Region>'
    return f"<Annotation {attributes}><Attributes/><Regions>{body}</Regions></Annotation>"


def halo_layer(name, *regions):
    """Each region is its type, whether it is negative, and its corners."""
    body = ""
    for kind, is_negative, corners in regions:
        vertices = "".join(f'<V X="{x}" Y="{y}" />' for x, y in corners)
        body += f'<Region Type="{kind}" HasEndcaps="0" NegativeROA="{int(is_negative)}">'
        body += f"<Vertices>{vertices}</Vertices><Comments /></Region>"
    return f'<Annotation LineColor="65535" Name="{name}" Visible="True"><Regions>{body}</Regions></Annotation>'


def ndpa(*drawings):
    """Each drawing is its title, its type and its XML. A view's own x and y are where the user was looking."""
    views = (
        f'<ndpviewstate id="{number}"><title>{title}</title><details/><coordformat>nanometers</coordformat>'
        f'<lens>5</lens><x>7</x><y>7</y><z>0</z><annotation type="{kind}" color="#ff0000">{body}</annotation>'
        "</ndpviewstate>"
        for number, (title, kind, body) in enumerate(drawings)
    )
    return f'<?xml version="1.0" encoding="utf-8" standalone="yes"?><annotations>{"".join(views)}</annotations>'


def freehand(corners, is_closed=True):
    points = "".join(f"<point><x>{x}</x><y>{y}</y></point>" for x, y in corners)
    return f"<measuretype>0</measuretype><closed>{int(is_closed)}</closed><pointlist>{points}</pointlist>"


def square(x, y, side):
    return [(x, y), (x + side, y), (x + side, y + side), (x, y + side)]
