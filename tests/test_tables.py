import pytest

from napari_pluto import PlutoError
from napari_pluto.slide.listing import ListedSlide, list_slides
from napari_pluto.tables import inert, read_table
from pluto_training.common.point_files import places_of
from pluto_training.common.recipe_files import read_tables


def test_formulas_are_quoted_and_signed_labels_are_not():
    plain, formulas = ["-1", "+1", "-0.5", "ER-", -2.0], ["-1+A1", " =1", "@x", "+", "-1\n=2"]
    assert [*map(inert, plain + formulas)] == plain + [f"'{text}" for text in formulas]


@pytest.mark.parametrize(
    "text",
    [
        "slide,mpp\na b.svs,0.25\nsub/c.svs,\n",
        "\ufeffSlide;MPP\r\na b.svs;0,25\r\n;\r\nsub\\c.svs;\r\n",
        'Cohort 3, spring\n\nnote\t slide \tmpp\nx\t"a b.svs"\t.25\n\ty/../sub/c.svs\tNA',
        "```csv\nwsi,mpp\na b.svs,0.25\nsub/c.svs,\n```\n",
    ],
)
def test_a_list_reads_the_same_however_it_is_saved(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    listed = [ListedSlide(slide.path.resolve(), slide.mpp) for slide in list_slides([tmp_path / "list.csv"])]
    assert listed == [ListedSlide(tmp_path / "a b.svs", 0.25), ListedSlide(tmp_path / "sub/c.svs", None)]


def test_clams_lists_name_slides_with_or_without_their_extension(tmp_path):
    for name in ("a.1.svs", "b.ndpi", "c.svs", "c.tif"):
        (tmp_path / name).touch()
    (path := tmp_path / "list.csv").write_text("case_id,slide_id,label\nP1,a.1,x\nP2,b.ndpi,y\nP3,gone,y\n")
    assert [slide.path.name for slide in list_slides([path])] == ["a.1.svs", "b.ndpi", "gone"]
    path.write_text("slide_id,slide\nS-1,b\n")
    assert [slide.path.name for slide in list_slides([path])] == ["b.ndpi"]
    path.write_text("slide_id\nc\n")
    with pytest.raises(PlutoError, match=r"line 2: c could be c\.svs or c\.tif"):
        list_slides([path])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"file\na.svs", "header"),
        (b"slide,mpp\na.svs,0,25", "line 2 has more cells"),
        (b"slide,mpp\na.svs,40x", "line 2: mpp is '40x'"),
        (b"slide,mpp,MPP\na.svs,1,2", "two columns"),
        (b"slide,mpp\n", "Add a row"),
        (b"slide,mpp\n,1", "names no slide"),
        ("slide\né.svs".encode("latin-1"), "UTF-8"),
    ],
)
def test_an_unclear_list_names_the_cause(tmp_path, content, cause):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(PlutoError, match=cause):
        list_slides([tmp_path / "list.csv"])


def test_tridents_list_is_read_and_its_folder_of_slides_is_found_beside_it(tmp_path):
    for name in ("a.tif", "wsis/b.svs", "wsis/c/d.svs"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "list.csv").write_text("wsi,mpp\na.tif,0.25\nb.svs,\nc/d.svs,0.5\n")
    listed = [(each.path.relative_to(tmp_path).as_posix(), each.mpp) for each in list_slides([tmp_path / "list.csv"])]
    assert listed == [("a.tif", 0.25), ("wsis/b.svs", None), ("wsis/c/d.svs", 0.5)]
    (tmp_path / "old").mkdir()
    (tmp_path / "old/b.svs").touch()
    with pytest.raises(PlutoError, match=r"line 3: b\.svs could be"):
        list_slides([tmp_path / "list.csv"])


@pytest.mark.parametrize(
    ("text", "x"),
    [('x,y\n"1,286",9', None), ("x;y\n1.286;9,5", None), ("x;y\n1,286;9,5", 1.286), ("x,y\n1.286,9.125", 1.286)],
)
def test_a_point_whose_digits_may_be_grouped_is_refused(tmp_path, text, x):
    (tmp_path / "a.csv").write_text(text)
    rows = read_table(tmp_path / "a.csv", ("x", "y"))
    if x:
        assert places_of(rows)[0, 1] == x
    else:
        with pytest.raises(PlutoError, match=r"line 2: 1.286 could be a decimal or 1286"):
            places_of(rows)


def test_an_empty_recipe_does_not_pass_for_the_defaults(tmp_path):
    (tmp_path / "a.toml").touch()
    with pytest.raises(PlutoError, match="it is empty"):
        read_tables(tmp_path / "a.toml")
