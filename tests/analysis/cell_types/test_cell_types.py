"""The shipped cell types on slides, and training and scoring such heads."""

import csv
import json
import shutil
from concurrent.futures import CancelledError

import numpy as np
import pytest
import shapely
from PIL import Image

import napari_pluto as pluto
from made import features, tissue, write_pyramid
from made.cell_types import SHIPPED_TYPES, featured_store, shipped_typing, write_typed_set
from made.corrections import rounds
from napari_pluto.analysis.cell_types.heads import classifier_of
from napari_pluto.analysis.cell_types.predict import type_nuclei, warm_reader
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import find_head
from napari_pluto.models.cell_types.head import (
    TokenSettings,
    TypesHead,
    load_types_head,
    read_types_card,
    save_types_head,
)
from napari_pluto.models.cell_types.network_reader import NetworkReader
from napari_pluto.models.cell_types.nucleus_tokens import load_token_reader
from napari_pluto.progress import progress_for
from napari_pluto.project.project import store_for
from napari_pluto.storage.nuclei.cell_types import keep_classifier, stored_types
from pluto_training.cell_types.data import LabelledNuclei, labelled_nuclei_of, read_typed
from pluto_training.cell_types.job import CellTypesSettings, plan_types
from pluto_training.cell_types.scores import match_tallies
from pluto_training.cell_types.tokens import tokens_at
from pluto_training.common.datasets import Sample
from pluto_training.common.reporter import Reporter, Stopped
from pluto_training.common.scores import type_scores
from pluto_training.jobs.folder_reporter import FolderReporter
from pluto_training.jobs.kinds import find_kind


@pytest.fixture(scope="module")
def head():
    return load_types_head(find_head("cell-types"))


@pytest.fixture
def looked_at(monkeypatch):
    """How many nuclei each call of the backbone was for."""
    counts, in_field = [], NetworkReader._in_field

    def count(reader, pixels, points, *others):
        counts.append(len(points))
        return in_field(reader, pixels, points, *others)

    monkeypatch.setattr(NetworkReader, "_in_field", count)
    return counts


def test_the_shipped_head_types_real_nuclei(head, data):
    images = read_typed(data / "cell-types/brca-m2c/val", 0.5, 0.5, head=head.card)
    sample = max(images.numbered_as(SHIPPED_TYPES), key=lambda each: np.bincount(each.classes.ravel(), None, 4).min())
    points, labels = labelled_nuclei_of(sample)
    answers = classifier_of(head, "").codes(head.features(tokens_at(warm_reader(head, "cpu"), sample, points)))
    assert type_scores(labels, answers, SHIPPED_TYPES)["f1"] > 0.7
    assert (head.card.classes, head.card.tumour, head.card.stain) == (SHIPPED_TYPES, SHIPPED_TYPES[0], "H&E and IHC")
    assert {"f1", "detection_and_type_f1"} <= head.card.scores["BRCA-M2C test"].keys()


def test_a_nucleus_has_the_same_features_in_any_company(head):
    pixels, points = tissue(100)[:70], np.array([[0, 0], [50.4, 31], [99.9, 69.9], [52, 33]])
    together, alone = (
        head.features(warm_reader(head, "cpu").read(lambda *_: pixels, (100, 70), some)).astype(int)
        for some in (points, points[1:2])
    )
    assert np.abs(together[1] - alone).max() <= 3 < np.abs(together[1] - together[3]).max()


def test_a_nucleus_has_the_same_token_of_its_own_in_any_company():
    reader = load_token_reader(TokenSettings(blocks=(2,)), "dinov2-small-tissue", "cpu")
    pixels, points = tissue(100)[:70], np.array([[0, 0], [50.4, 31], [52, 33]])
    together, alone = (reader.read(lambda *_: pixels, (100, 70), some) for some in (points, points[1:2]))
    assert np.abs(together[1] - alone).max() < 0.1 * np.abs(together[1] - together[2]).max()


def test_the_shipped_head_tells_lymphocytes_from_tumour_on_real_ihc(head, data):
    """The fields are read at the scale at which these lymphocytes are as large as BRCA-M2C's."""
    images = read_typed(data / "ihc/shidc/valid", 0.14, 0.5)
    samples = {each.name: each for each in images.numbered_as(["negative", "lymphocyte"])}
    for code, sample in enumerate((samples["p2_0184_6"], samples["p1_0299_10"])):
        points, labels = labelled_nuclei_of(sample)
        features = head.features(tokens_at(warm_reader(head, "cpu"), sample, points[labels == code]))
        assert np.mean(classifier_of(head, "").codes(features) == code) > 0.75


def test_the_shipped_head_gives_a_ki67_index_untaught_and_types_brown_and_blue_alike(data):
    scoring = pluto.score(pluto.open_slide(data / "ihc/bcdata/valid/images/14.jpg", 0.25))
    (index,), is_tumour = scoring.headlines, scoring.table.type_codes == 0
    assert (index.is_ki67_index, index.positive_percent) == (True, pytest.approx(100 * 51 / 129, abs=6))
    brown, blue = (is_tumour[(scoring.grades > 0) == is_brown].mean() for is_brown in (True, False))
    assert min(brown, blue) > 0.7
    assert brown == pytest.approx(blue, abs=0.15)


def test_segment_gives_typed_nuclei_and_follows_corrections(run, tmp_path, looked_at):
    slide = pluto.open_slide(write_pyramid(tmp_path / "a.tif", tissue(128)))
    command = ("segment", slide.path, "--out", "out", "--head", "cell-types", "--all-area")
    assert run(*command)[0] == 0
    rows = list(csv.DictReader((tmp_path / "out/a.cell-types.csv").read_text().splitlines()))
    assert len(rows) == sum(looked_at) > 5
    assert {row["class"] for row in rows} <= set(SHIPPED_TYPES)
    exported = [each["properties"]["classification"] for each in features(tmp_path / "out/a.cell-types.geojson")]
    assert [each["name"] for each in exported] == [row["class"] for row in rows]

    corrections = pluto.open_corrections(slide, "nuclei", out=tmp_path / "out")
    corrections.add(rounds((30, 30), (90, 90)), ["nucleus", "Tumor"])
    looked_at.clear()
    table = pluto.segment(slide, "cell-types", out="out", tissue_only=False).table().to_pylist()
    added = {row["x"]: row["class"] for row in table if row["x"] == row["y"]}
    assert (added[30] in SHIPPED_TYPES, added[90]) == (True, SHIPPED_TYPES[0])
    assert 2 <= sum(looked_at) < len(rows) / 2
    assert "only nuclei have cell types" in run(*command[:4], "--head", "glands", "--types", "cell-types")[2]


def test_typing_that_is_cancelled_or_damaged_is_done_again(tmp_path, looked_at):
    slide = pluto.open_slide(write_pyramid(tmp_path / "a.tif", tissue(400)[:320]))
    slide = store_for(slide, None)
    store, region = featured_store(slide.folder), shapely.box(0, 0, 60, 60)
    next(store.folder.glob("facts-v1/type-*/*.parquet")).write_bytes(b"PAR1")

    def cancel(done, total):
        raise CancelledError

    with pytest.raises(CancelledError):
        type_nuclei(slide, store, find_head("cell-types"), region, progress=progress_for(cancel))
    assert stored_types(store) is None
    keep_classifier(store, shipped_typing().model_copy(update={"clicks": 9}))
    type_nuclei(slide, store, find_head("cell-types"), region)
    assert (len(stored_types(store).keys), looked_at) == (4, [4])
    assert "taught on 9" in stored_types(store).head


@pytest.mark.parametrize(("text", "cause"), [('{"format_version": 2}', "newer"), ('{"head": 1', "damaged")])
def test_stored_types_that_cannot_be_read_say_why(tmp_path, text, cause):
    keep_classifier(store := featured_store(tmp_path), shipped_typing())
    (store.folder / "facts-v1/types.json").write_text(text)
    with pytest.raises(PlutoError, match=cause):
        stored_types(store)


def test_a_head_whose_weights_do_not_fit_is_refused(head, tmp_path):
    save_types_head(path := tmp_path / "a.safetensors", TypesHead(head.card, head.weights | {"bias": np.zeros(2)}))
    with pytest.raises(PlutoError, match="damaged"):
        load_types_head(path)


def test_train_and_evaluate_from_the_shell(run, tmp_path, pluto_home):
    folder, out = write_typed_set(tmp_path / "data"), pluto_home / "heads/own.safetensors"
    code, printed, _ = run("train", "cell-types", folder, "--out", out, "--mpp", 0.5, "--steps", 30)
    card = read_types_card(out)
    assert (code, card.classes, card.tumour, card.stain) == (0, ("small", "tumour"), "tumour", "H&E")
    assert "on 16 held-out nuclei" in printed
    assert [each.name for each in out.with_suffix(".runs").iterdir()] == ["held-out.png"]
    assert "own: Trained on data." in run("heads")[1]

    shutil.rmtree(folder / "points")
    scores = json.loads(run("evaluate", "own", folder, "--mpp", 0.5, "--json", "--classes", "Small,Tumor")[1])
    assert scores["f1"] > 0.9
    assert 0.5 < scores["detection_and_type_f1"] <= scores["detection_f1"]
    assert "same names" in run("evaluate", "own", folder, "--mpp", 0.5, "--classes", "a,b")[2]


@pytest.mark.filterwarnings("ignore:No nucleus is of the type stromal")
def test_a_stopped_job_resumes_and_its_tuned_head_shares_the_stored_features(head, tmp_path, looked_at):
    folder, kind = write_typed_set(tmp_path / "data", 3), find_kind("cell-types")
    shutil.rmtree(folder / "points")
    job = CellTypesSettings(data=folder, start_from=find_head("cell-types"), mpp=0.5, classes="lymphocyte,tumour")
    assert kind.check(job) == "32 nuclei of 2 types to learn from. Held out: 1 of 3 images."
    reporter = FolderReporter(tmp_path / "run", lambda line: line.event == "step" and reporter.stopping.set())
    with pytest.raises(Stopped):
        kind.run(job, reporter)
    outcome = kind.run(job, Reporter(tmp_path / "run"))
    tuned = load_types_head(tmp_path / "run" / outcome.made)
    assert (len(looked_at), tuned.card.classes, tuned.features_digest) == (9, SHIPPED_TYPES[:2], head.features_digest)
    assert outcome.after["F1"] >= max(0.9, outcome.before["F1"])


@pytest.fixture
def read_points(tmp_path):
    for name in ("images", "points"):
        (tmp_path / name).mkdir()
    Image.fromarray(tissue(40)).save(tmp_path / "images/a.png")

    def read(content):
        (tmp_path / "points/a.csv").write_bytes(content)
        images = read_typed(tmp_path, 0.5, 0.5)
        points, labels = labelled_nuclei_of(images.samples[0])
        return [(*point, images.names[label + 1]) for point, label in zip(points.tolist(), labels, strict=True)]

    return read


@pytest.mark.parametrize(
    "content",
    [
        b"x,y,class\n3,4,T cell\n39,9,CD8-\n5,6,T cell\n7,7,CD8+\n",
        b'\xef\xbb\xbfMy cells\r\nClass;Y;X;n\r\n"T cell";4,2;3,7;\r\n;;;\r\nCD8-;9;40;e\r\nt-cell;6;5\r\nCD8+;7;7',
        b"\tX\tY\tclass\r1\t3\t4\t T  cell \r2\t39.5\t9\tCD8-\r3\t5e0\t6\tT_CELL\r4\t7\t7\tCD8+\r\r",
    ],
)
def test_points_are_read_as_people_save_them(read_points, content):
    assert read_points(content) == [(3.5, 4.5, "T cell"), (39.5, 9.5, "CD8-"), (5.5, 6.5, "T cell"), (7.5, 7.5, "CD8+")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"x,y\n1,2", "no header row"),
        (b"x,y,class\n1,2,a\n3,4,", "line 3 lacks its class"),
        (b"x,y,class\n1,,a", "line 2 lacks its x or its y"),
        (b"x,y,class\n1,2,a\n5000,4,b", "line 3 is outside a.png"),
        (b"x,y,class\n", "No nucleus"),
        ("x,y,class\n1,2,a".encode("utf-16"), "UTF-8"),
        (b"x,y,class\n" + b"".join(b"1,%d,c%d\n" % (n, n) for n in range(40)), "at most 32"),
    ],
)
def test_faults_in_points_are_named(read_points, content, cause):
    with pytest.raises(PlutoError, match=cause):
        read_points(content)


def test_data_that_cannot_train_is_refused_before_the_work(tmp_path):
    folder = write_typed_set(tmp_path, 1)
    shutil.rmtree(folder / "points")
    for fields, cause in (
        ({"mpp": None}, "resolution"),
        ({"mpp": 8}, "too coarse"),
        ({"classes": "a,-"}, "1 type"),
        ({"start_from": "nuclei"}, "a head that types nuclei"),
    ):
        with pytest.raises(PlutoError, match=cause):
            plan_types(CellTypesSettings(data=folder, **{"mpp": 0.5} | fields))


def test_scores_by_hand():
    scores = type_scores(np.array([0, 0, 0, 1]), np.array([0, 0, 2, 0]), "abc")
    assert scores == pytest.approx({"f1": 1 / 3, "balanced_accuracy": 1 / 3, "f1_a": 2 / 3, "f1_b": 0})
    blank = np.zeros((50, 50), np.uint8)
    truth = LabelledNuclei(np.array([[10, 10], [15, 10], [30, 30], [40, 10]]), np.array([0, 0, 1, -1]))
    found = LabelledNuclei(np.array([[14, 10], [20, 10], [30, 37], [40, 11]]), np.array([0, 1, 1, 0]))
    tallies = match_tallies(Sample("", 0.5, blank, blank, blank == 0), truth, found, 2)
    assert tallies.tolist() == [[3, 8], [1, 3], [0, 3]]
