"""Running the commands again in a released folder."""

import pytest
import shapely

from napari_pluto.analysis.classify.analysis import Classify
from napari_pluto.analysis.embed.analysis import Embed
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.segment.analysis import Segment
from napari_pluto.models import cards
from napari_pluto.project.project import Project
from napari_pluto.runner.cohort import Cohort
from napari_pluto.runner.events import Status
from napari_pluto.slide.listing import ListedSlide
from napari_pluto.storage.nuclei.cell_types import CellTypeClassifier
from napari_pluto.storage.objects.store import stores_of
from released.copies import STORED

from .checks import assert_has_rows, rows_of, store_of

AS_RELEASED = Score(settings={"staining": "nuclear"})
"""With the upgrade step, since the fixtures' DAB is not in the nuclei alone."""

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def released_heads(monkeypatch):
    """The shipped heads pass for those of the release, so that the results which they stored are current."""
    true_digest, shipped = cards._digest.__wrapped__, cards.find_head("nuclei").absolute()
    released = "cb3f369d15aadd9407c2786066f1d50b1a9747ed1114e153be38ee882188caea"

    def digest(path, stamp):
        return released if path == shipped else true_digest(path, stamp)

    def store_in(folder, manifest):
        """The release also named a store after the colours that it showed the head."""
        return next(each for each in stores_of(folder) if each.manifest.head_sha256 == manifest.head_sha256)

    digest.__wrapped__ = digest
    monkeypatch.setattr(cards, "_digest", digest)
    monkeypatch.setattr("napari_pluto.analysis.segment.plan.store_in", store_in)
    untaught = (STORED / "out/pluto-results/85a3f6f6e6b35ad6/37e438be5c56/facts-v1/types.json").read_bytes()
    layer = CellTypeClassifier.model_validate_json(untaught)
    monkeypatch.setattr("napari_pluto.analysis.cell_types.predict.classifier_of", lambda *_: layer)


def run_cohort(analysis, project, listed=None):
    outcomes = Cohort(analysis, project, lambda event: None).run(listed)
    assert {(each.status, each.cause) for each in outcomes} <= {(Status.DONE, ""), (Status.SKIPPED, "")}
    return outcomes


@pytest.mark.usefixtures("released_heads")
def test_commands_with_no_slides_repeat_the_released_runs(make_lab):
    out = make_lab() / "out"
    before = {name: rows_of(out / name) for name in ("scores.csv", "hotspots.csv", "predictions.csv")}
    names, project = {path.name.replace(".regions", "") for path in out.glob("*.*")}, Project.open(out)
    for analysis, results in ((AS_RELEASED, 2), (Segment(), 3), (Embed(), 2), (Classify(), 4)):
        assert len(run_cohort(analysis, project)) == results
    assert {path.name.replace(".regions", "") for path in out.iterdir()} == names | {
        "pluto-results",
        "compartments.csv",
    }
    # A new run keeps only the hotspots that fit in the regions.
    assert 0 < len(rows_of(out / "hotspots.csv")) < len(before.pop("hotspots.csv"))
    for name, released in before.items():
        assert_has_rows(rows_of(out / name), released)


@pytest.mark.usefixtures("released_heads")
def test_files_that_the_user_changed_are_set_aside_and_other_slides_keep_their_rows(make_lab):
    lab = make_lab()
    out, released = lab / "out", rows_of(lab / "out" / "scores.csv")
    for name in ("scores.csv", "plain.nuclei.geojson"):
        (out / name).write_bytes((out / name).read_bytes().replace(b"1", b"7"))
    run_cohort(AS_RELEASED, Project.open(out), [ListedSlide(lab / "slides" / "plain.tif")])
    assert sorted(path.name.split(".")[0] for path in (out / "set-aside").iterdir()) == ["plain", "scores"]
    assert_has_rows(rows_of(out / "scores.csv"), released)


@pytest.mark.usefixtures("released_heads")
def test_a_run_after_further_corrections_withdraws_the_released_rows(make_lab):
    lab = make_lab()
    project, listed = Project.open(lab / "out"), [ListedSlide(lab / "slides" / "edited.tif")]
    run_cohort(Segment(), project, listed)
    assert {row["slide"] for row in rows_of(lab / "out" / "scores.csv")} == {"edited.tif", "plain.tif"}
    store_of(project, "edited.tif").corrections().add([shapely.Point(700, 200).buffer(6)])
    run_cohort(Segment(), project, listed)
    assert {row["slide"] for row in rows_of(lab / "out" / "scores.csv")} == {"plain.tif"}
    assert not (lab / "out" / "edited.report.html").exists()


@pytest.mark.parametrize("analysis", [Segment(), Score()], ids=["segment", "score"])
def test_results_of_the_released_nuclei_head_are_not_taken_as_current(make_lab, analysis):
    lab = make_lab()
    with pytest.raises(pytest.fail.Exception, match="A model was loaded"):
        run_cohort(analysis, Project.open(lab / "out"), [ListedSlide(lab / "slides" / "plain.tif")])
