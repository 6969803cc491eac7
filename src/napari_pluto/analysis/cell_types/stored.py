"""A slide's stored cell types, with what was taught on it. It needs no model, nor the head's file."""

from pathlib import Path

from napari_pluto.analysis.cell_types.heads import classifier_of
from napari_pluto.analysis.cell_types.taught_files import (
    digest_of,
    is_blank,
    saved_taught_layer,
    taught_classifier,
    types_examples_path,
)
from napari_pluto.analysis.teach.examples import read_examples
from napari_pluto.models.cards import head_name
from napari_pluto.models.cell_types.head import load_types_head
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.storage.nuclei.cell_types import (
    CellTypeClassifier,
    StoredFeatures,
    kept_head,
    last_classifier,
    stored_types,
)
from napari_pluto.storage.nuclei.columns import Source
from napari_pluto.storage.nuclei.table import CellTypePredictions


def stored_slide_types(
    store: SlideStore, source: Source, head: Path | None, progress: Progress = SILENT, is_taught: bool = True
) -> CellTypePredictions | None:
    """None if the head has typed none of these nuclei. With no `head`, they are the types that were last used."""
    classifier = stored_classifier(store, source, head, progress, is_taught)
    return stored_types(source, classifier, progress) if classifier else None


def stored_classifier(
    store: SlideStore, source: Source, head: Path | None, progress: Progress = SILENT, is_taught: bool = True
) -> CellTypeClassifier | None:
    """If the head's file is gone, or is a new version that has typed nothing yet, its stored layer stands in."""
    if head is None:
        return last_classifier(source)
    name = head_name(head)
    current = classifier_of(load_types_head(head), head.stem) if head.is_file() else None
    untaught = current if current and StoredFeatures(source, current).exists() else kept_head(source, name)
    if untaught is None:
        # Earlier releases kept only the last layer that was used, which may be a taught one.
        if (untaught := last_classifier(source)) is None or untaught.head != name:
            return None
        if untaught.clicks:
            return untaught if is_taught else None
    if not is_taught:
        return untaught
    return taught_classifier(
        store.folder, source, untaught, read_examples(types_examples_path(store.folder, head)), progress
    )


def types_inputs(store: SlideStore, head: Path, is_taught: bool = True) -> dict[str, str]:
    """What the slide's types are made from, for `Analysis.inputs`."""
    untaught = classifier_of(load_types_head(head), head.stem)
    inputs = {f"head {untaught.head}": untaught.head_sha256}
    if not is_taught:
        return inputs
    examples = read_examples(types_examples_path(store.folder, head))
    layer = untaught if is_blank(examples, untaught) else saved_taught_layer(store.folder, untaught, examples)
    return inputs | {f"types taught on {untaught.head}": digest_of(layer or examples)}
