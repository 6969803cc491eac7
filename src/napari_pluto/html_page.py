"""Reports as one HTML file, which fetches nothing. Whatever is not `Markup` is shown as text."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from markupsafe import Markup, escape

from napari_pluto.atomic import replacing

RESEARCH_ONLY = "For research, not diagnosis."
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: white; max-width: 60em; margin: 2em auto;
  padding: 0 1em; overflow-wrap: anywhere; print-color-adjust: exact; -webkit-print-color-adjust: exact }
h1 { margin-bottom: 0.2em } h2 { margin-top: 1.6em; border-bottom: 1px solid #ccc; break-after: avoid }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: 0.2em 1.2em 0.2em 0; border-bottom: 1px solid #e4e4e4 }
th, .number { overflow-wrap: normal } .number { text-align: right; white-space: nowrap }
tr, figure, .card { break-inside: avoid }
figure { display: inline-block; vertical-align: top; width: 48%; min-width: 16em; margin: 0.5em 1% 0.5em 0 }
figure > * { width: 100% } figure > img { max-height: 32em; object-fit: contain; object-position: left }
figcaption { font-size: 0.87em; color: #555 }
.card { display: inline-block; vertical-align: top; margin: 0.4em 0.6em 0.4em 0; padding: 0.6em 1em; max-width: 16em;
  border: 1px solid #ccc; border-radius: 6px }
.card b { display: block; font-size: 2em; line-height: 1.2 }
.warning { padding: 0.4em 0.8em; background: #fff4cc; border-left: 4px solid #e0a800 }
@page { margin: 15mm } @media print { body { margin: 0; padding: 0; font-size: 10pt } }
"""


def tag(name: str, *content: object, **attributes: object) -> Markup:
    """In an attribute's name, `_` stands for `-`, and one at the end is dropped, as in `class_`."""
    pairs = (f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{''.join(pairs)}>" + ("" if name == "img" else f"{joined(content)}</{name}>"))


def joined(parts: Iterable[object]) -> Markup:
    return Markup().join(map(escape, parts))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], words: int = 1) -> Markup:
    """The columns after the first `words` hold numbers. Without rows there is no table."""

    def line(cell_tag: str, cells: Sequence[object]) -> Markup:
        numbers = (tag(cell_tag, cell, class_="number") for cell in cells[words:])
        return tag("tr", *(tag(cell_tag, cell) for cell in cells[:words]), *numbers)

    body = [line("td", row) for row in rows]
    return tag("table", tag("thead", line("th", header)), *body) if body else Markup()


def fact_table(facts: Mapping[str, str]) -> Markup:
    """Empty facts are left out."""
    return tag("table", *(tag("tr", tag("th", name), tag("td", text)) for name, text in facts.items() if text))


def data_url(content: bytes, image_type: str) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(content).decode()}"


def plot_figure(svg: bytes, description: str) -> Markup:
    return tag("figure", tag("img", alt=description, src=data_url(svg, "svg+xml")))


def write_page(path: Path, title: str, parts: Iterable[object]) -> None:
    head = (
        f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width">{tag("title", title)}<style>{_STYLE}</style>'
    )
    body = joined([tag("h1", title), tag("p", RESEARCH_ONLY), *parts])
    with replacing(path) as scratch:
        page = f'<!doctype html>\n<html lang="en">{head}\n{body}\n</html>\n'
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")
