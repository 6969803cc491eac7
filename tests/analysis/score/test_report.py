import base64
import io
import re
from concurrent.futures import CancelledError
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from scipy.ndimage import binary_erosion

import napari_pluto as pluto
from made.slides import write_svs
from made.stains import DABS, grid_of_nuclei, stained, store_nuclei
from napari_pluto import NamedRegion, ScoreSettings
from napari_pluto.analysis.score.counts import Scorer
from napari_pluto.analysis.score.report.page import write_report
from napari_pluto.storage.nuclei.table import CellTypePredictions

ODD = "<script>$x^$ & 腫瘍"
REGIONS = [
    NamedRegion(shapely.box(0, 0, 440, 220) - shapely.box(100, 100, 140, 140), ODD),
    NamedRegion(shapely.box(0, 220, 440, 440), "Edge of SMITH-24"),
]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts, self.source = set(), [], [], path.read_text(encoding="utf-8")
        self.feed(self.source)
        self.text = "|".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)

    def embedded(self, kind=""):
        return [
            base64.b64decode(link.partition(",")[2]) for link in self.links if link.startswith(f"data:image/{kind}")
        ]


@pytest.fixture
def slide(tmp_path):
    """With a green label, and its patient in its name, its folder and its metadata."""
    (folder := tmp_path / "Jones").mkdir()
    pixels = stained(nuclei := grid_of_nuclei(), (440, 440), 0.5, DABS)
    path = write_svs(folder / "smith-24.svs", pixels, b"|MPP = 0.5|Patient = Jones")
    label = np.full((60, 60, 3), (0, 255, 0), np.uint8)
    tifffile.imwrite(path, label, append="force", description="Aperio Image Library\nlabel 60x60", metadata=None)
    store_nuclei(slide := pluto.open_slide(path), nuclei)
    return slide


def scored(slide, regions=REGIONS, **settings):
    settings = ScoreSettings(**{"has_dab": True, "hotspot_diameter_um": 80, "hotspot_min_cells": 5} | settings)
    return pluto.score(slide, regions, types=None, settings=settings)


def typed(scoring, names=("tumour", "stroma"), head="mine", **fields):
    types = CellTypePredictions(
        scoring.table.key, (scoring.table.x > 220).astype(int), names, head, tumour="tumour", **fields
    )
    return replace(scoring, scorer=Scorer(scoring.table.with_types(types), scoring.areas))


def test_a_report_has_the_figures_shows_text_as_text_and_fetches_nothing(slide, tmp_path):
    scoring = typed(scored(slide, marker="Ki-67"), sha256="ab" * 32)
    write_report(slide, scoring, tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert f"{ODD}: Ki-67 index|58.3%|14 of 24 tumour nuclei" in page.text
    assert "Edge of SMITH-24|all|50|2,066|30|60.0|120|10|10|10" in page.text
    assert "Edge of SMITH-24|stroma|25|" in page.text
    assert f"|A|{scoring.hotspots[0].x:.0f}, {scoring.hotspots[0].y:.0f}|{scoring.hotspots[0].count}|" in page.text
    for words in ("smith-24.svs", "For research, not diagnosis.", "Cell types head|mine", "1+ from 0.12", "SHA-256"):
        assert words in page.text
    assert "mine (SHA-256 abababababab)" in page.text
    assert not page.tags & {"script", "link", "iframe"}
    assert len(page.embedded()) == len(page.links) == 7 + page.source.count("density against distance")
    assert not re.search(r"url\(|@import|https?:", page.source)
    for jpeg in page.embedded("jpeg"):
        is_green = np.asarray(Image.open(io.BytesIO(jpeg))).astype(int) @ (-1, 1, 0) > 60
        assert not binary_erosion(is_green, np.ones((40, 40))).any()  # Regions' lines and numbers are green too.


def test_untaught_types_give_no_index_and_what_is_left_out_or_not_scored_is_said(slide, tmp_path):
    edge, off = NamedRegion(shapely.box(0, 400, 40, 999), "Fold"), NamedRegion(shapely.box(900, 0, 999, 99), "Off")
    write_report(slide, typed(scored(slide, [REGIONS[1], edge, off]), is_from_h_and_e=True), tmp_path / "r.html")
    text = Page(tmp_path / "r.html").text
    for words in ("24: Percent positive|", "Left out|Fold|0.0004|", "Off: Not scored|", "Off|all|–|–|–|"):
        assert words in text
    assert not re.search(r": Ki-67 index|\(Ki-67", text)


def test_without_its_name_nothing_in_the_file_tells_the_slide(slide, tmp_path):
    regions = [*REGIONS, NamedRegion(shapely.box(0, 0, 9, 9), "Jones's*")]
    scoring = typed(scored(slide, regions), ("Smith 24 cells", "stroma"), "smi\u0301th_24")
    write_report(slide, scoring, tmp_path / "r.html", show_name=False)
    page = Page(tmp_path / "r.html")
    assert "Region 2: Percent positive|60.0%" in page.text
    assert "Cell types head|…|" in page.text
    assert "Ki-67 index|" not in page.text
    everything = b"".join([re.sub(r'base64,[^"]*', "", page.source).encode(), *page.embedded()]).lower()
    for secret in ("smith", "jones", tmp_path.name, slide.identity()[:8]):
        assert secret.lower().encode() not in everything


def test_no_dab_no_nuclei_a_cancel_and_a_wrong_name(slide, tmp_path):
    path, scoring = tmp_path / "r.html", scored(slide, has_dab=False)

    def cancel(done, total):
        if done == 1:
            raise CancelledError

    with pytest.raises(CancelledError):
        write_report(slide, scoring, path, on_progress=cancel)
    assert not path.exists()
    with pytest.raises(pluto.PlutoError, match=r"\.html"):
        write_report(slide, scoring, slide.path)
    write_report(slide, scoring, path)
    assert "Nuclei|50|2,066 per mm²" in Page(path).text
    assert "ositive" not in Page(path).text
    write_report(slide, scored(slide, shapely.box(0, 0, 20, 20)), path)
    assert "Percent positive|–|0 of 0 nuclei" in Page(path).text
