"""Embeddings and classifications that version 1 stored."""

import hashlib

import numpy as np
import pytest

import napari_pluto as pluto
from napari_pluto.analysis.classify.analysis import Classify
from napari_pluto.analysis.embed.analysis import ImportEmbeddings
from napari_pluto.models.cards import SHIPPED_DIR, file_digest, find_head
from napari_pluto.progress import SILENT
from napari_pluto.project.project import store_for
from released.copies import copy_lab, expected

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def lab(tmp_path, monkeypatch):
    lab = copy_lab(tmp_path / "lab")
    monkeypatch.setenv("PLUTO_HOME", str(lab / "home"))
    monkeypatch.setattr("napari_pluto.analysis.embed.encoding.warm_encoder", lambda *_: pytest.fail("A model ran."))
    return lab


def stored_results(store):
    return {each.head.stem: each.stored(store) for each in Classify.found_in(store)}


def test_made_and_imported_embeddings_are_reused(lab):
    for each in expected()["results"]["home"]["edited.tif"]["embeddings"]:
        found = pluto.embed(lab / "slides" / "edited.tif", pluto.EmbeddingSettings(**each["settings"]))
        assert (
            hashlib.sha256(found.take(np.lexsort(found.tiles.corners.T)).tobytes()).hexdigest()
            == each["features_sha256"]
        )


def test_an_exported_file_joins_a_new_project_despite_its_old_fingerprint(lab):
    store = store_for(lab / "slides" / "plain.tif", lab / "new")
    assert len(ImportEmbeddings(source=lab / "out").run(store, SILENT)) == 4


@pytest.mark.parametrize("name", ["edited.tif", "twice.tif"])
def test_the_viewers_classification_opens_while_its_head_is_there(lab, name):
    wanted = expected()["results"]["home"][name]["classified"]
    result = stored_results(store_for(lab / "slides" / name, None))[wanted["head"]]
    rows = np.array([row.split() for row in wanted["tiles"]], float)
    np.testing.assert_allclose(np.hstack([result.scores.tiles.corners, result.scores.values]), rows, atol=1e-3)


def test_a_former_shipped_heads_result_is_not_taken_for_the_present_ones(lab):
    store = store_for(lab / "slides" / "twice.tif", None)
    former, analysis = stored_results(store)["lymph-node-mil"], Classify(head=find_head("lymph-node-mil"))
    assert (former.head_digest[:12], former.scores.unknown) == ("09e140860af3", None)
    assert "unsaved" in analysis.inputs(store)
    assert file_digest(SHIPPED_DIR / "references" / "colon-tissue-0.1.safetensors").startswith("948cb68fc2a2")


def test_a_replaced_head_is_named(lab):
    with pytest.warns(UserWarning, match="'colon-tissue-v1', but that head was replaced"):
        assert stored_results(store_for(lab / "slides" / "former.tif", None)) == {"colon-tissue-v1": None}


def test_the_exported_tables_stand_in_for_replaced_heads(lab, tmp_path):
    results = stored_results(store_for(lab / "slides" / "former.tif", lab / "out-v1"))
    assert results.keys() == {"colon-tissue-v1", "lymph-node-v1", "lymph-node-mil-v1"}
    for name, result in results.items():
        result.export(tmp_path / "again.csv")
        assert (tmp_path / "again.csv").read_bytes() == (lab / "out-v1" / f"former.{name}.csv").read_bytes()
        assert "unlike those that the head was trained on" in result.warnings[0]
    assert results["lymph-node-mil-v1"].probabilities == pytest.approx([0.928810123, 0.071189877], abs=1e-9)
    assert results["lymph-node-v1"].areas_mm2 == pytest.approx([0.03397356, 0.00289044], rel=1e-3)
