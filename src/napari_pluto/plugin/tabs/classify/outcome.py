"""A slide's classification as the tab shows it, read off the interface thread."""

from dataclasses import dataclass, replace
from pathlib import Path

from napari_pluto.analysis.classify.analysis import Classify
from napari_pluto.analysis.classify.apply import MOST_UNKNOWN, ONLY_A_REGION, apply_head
from napari_pluto.analysis.embed.plan import embedding_warnings, on_slide, tile_grid_for
from napari_pluto.analysis.tissue.finding import find_tissue
from napari_pluto.arrays import Floats
from napari_pluto.figures.classification import RankedClassification, ranks_of
from napari_pluto.html_page import RESEARCH_ONLY
from napari_pluto.kinds import CLASSIFIER
from napari_pluto.models.cards import SHIPPED_DIR, file_digest
from napari_pluto.models.heads.classifier import ClassifierCard, load_classifier, read_classifier_card
from napari_pluto.progress import Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.embeddings.embeddings import IMPORTED, Origin
from napari_pluto.storage.embeddings.tiles import Raster

_CHOICE_KEY = f"#{CLASSIFIER}-chosen"
"""An empty entry among a slide's last options, whose place says which runs came before the choice of head.

Forgetting the last run's head would do as well, but the project would then stop repeating that head's exports.
"""
_NEARLY_ALL = 0.999


@dataclass(frozen=True, eq=False)
class ClassifiedSlide(RankedClassification):
    slide: Slide
    analysis: Classify
    card: ClassifierCard | None
    """The head's card, or None if the head that made the result was removed or replaced."""
    raster: Raster
    tissue_share: float
    """How much of the slide's tissue was read."""
    areas_mm2: Floats
    """(N,): the area of each tile's square that lies on the slide."""

    @property
    def has_answer(self) -> bool:
        return (self.classification.unknown_share or 0) <= MOST_UNKNOWN

    @property
    def about_head(self) -> str:
        if self.card is None:
            name = self.classification.head_name
            return f"This is the stored result of '{name}', which was since replaced or removed."
        return f"{purpose_of(self.card)} {limits_of(self.card)}".strip()


def purpose_of(card: ClassifierCard) -> str:
    return f"For {card.tissue.rstrip('.')}." if card.tissue else "This head does not say what tissue it is for."


def limits_of(card: ClassifierCard) -> str:
    """The head's limits, without the research-only notice that the panel shows anyway."""
    return card.limits.removesuffix(RESEARCH_ONLY).strip()


def choose_classifier(store: SlideStore, head: Path) -> None:
    store.choose_head(CLASSIFIER, head)
    store.amend_options(lambda old: {key: old[key] for key in old if key != _CHOICE_KEY} | {_CHOICE_KEY: {}})


def last_analysis(store: SlideStore) -> Classify:
    """The slide's last run, unless a head was chosen since. Its head is None if there was neither."""
    options, chosen = store.entry.last_options, store.head(CLASSIFIER)
    if keys := [key for key in options if key.split()[0] in (Classify.name, _CHOICE_KEY)]:
        run = Classify.from_remembered(options[keys[-1]], store.project)
        return run.model_copy(update={"head": run.head or chosen})
    released = [] if CLASSIFIER in store.entry.settings.heads else Classify.found_in(store)
    return released[0] if released else Classify(head=chosen)


def early_warnings(store: SlideStore, card: ClassifierCard) -> list[str]:
    """The warnings that are known before any work. Raises a `PlutoError` if the head cannot be used at all."""
    if card.embedding.backbone.startswith(IMPORTED):
        return []
    tile_grid_for(store, card.embedding)
    origin = Origin(settings=card.embedding.model_dump(), backbone_identity=card.backbone_identity)
    return embedding_warnings(on_slide(origin, store), has_tiles=True)


def load_outcome(analysis: Classify, store: SlideStore, progress: Progress) -> ClassifiedSlide | None:
    """The stored classification. If there is none, the head is applied to whatever is embedded, and nothing stored."""
    head, result = analysis.head_for(store), analysis.stored(store, progress)
    digest = file_digest(head) if head.is_file() else None
    # If a user's head differs, it was retrained and is applied anew. A shipped one keeps its stored result.
    is_wanted = result is None or (result.head_digest != digest and head.parent != SHIPPED_DIR)
    if digest and is_wanted and (embeddings := analysis.embed_for(head).stored_so_far(store, progress)[0]):
        applied = apply_head(embeddings, load_classifier(head), progress)
        result = replace(applied, head_name=head.stem, head_digest=digest)
    if result is None or not len(tiles := result.scores.tiles):
        return None
    card = read_classifier_card(head) if digest and result.head_digest in (digest, "") else None
    areas = tiles.areas_mm2(store.width, store.height, store.require_mpp())
    if card and analysis.region is None:
        share = len(tiles) / max(len(tiles), Classify().embed_for(head).stored_so_far(store, progress)[1])
    elif analysis.is_partial:
        share = min(_NEARLY_ALL, areas.sum() / max(find_tissue(store, progress).area_mm2, areas.sum()))
    else:
        share = 1.0
    # The tab says what share of the tissue was read, which tells more than this warning.
    result = replace(result, warnings=tuple(text for text in result.warnings if text != ONLY_A_REGION))
    return ClassifiedSlide(result, *ranks_of(result), store.slide, analysis, card, tiles.raster(), share, areas)
