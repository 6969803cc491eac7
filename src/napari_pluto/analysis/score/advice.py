"""What a run has applied or assumed, and the option that would change it."""

from collections.abc import Iterator
from contextlib import suppress

from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.analysis.stains.estimate import slide_has_dab
from napari_pluto.errors import PlutoError
from napari_pluto.project.store import SlideStore
from napari_pluto.wording import option


def advice_on(scoring: Scoring, store: SlideStore, is_corrected: bool, takes_drawn_regions: bool) -> Iterator[str]:
    is_used = {
        "corrections": "nuclei" in scoring.edits,
        "tissue edits": "tissue" in scoring.edits,
        "kept artefacts": "artefacts" in scoring.edits,
        "corrections of the map": "tissue map" in scoring.edits,
        "regions": takes_drawn_regions and not scoring.is_whole_tissue,
        "taught types": "cell types" in scoring.edits,
        "settings": store.score_settings(with_own=is_corrected) != store.score_settings(with_own=False),
    }
    if used := " and ".join(name for name in is_used if is_used[name]):
        yield f"Your {used} from the viewer are applied. {option('no_corrections')} leaves them out."
    if scoring.artefacts.shapes:
        yield f"{option('keep_artefacts')} scores the artefacts too."
    if scoring.has_dab and not scoring.table.cell_expansion_um:
        yield f"Its nuclei are graded, as before. {option('staining', 'auto')} tells where its DAB is."
    as_h_and_e, is_detected = option("stain", "h-e"), scoring.settings.has_dab is None
    if not scoring.has_colour:
        return
    looks_like_ihc = True
    with suppress(PlutoError, OSError):  # With no cached estimate, this needs the slide's file.
        looks_like_ihc = slide_has_dab(store)
    if scoring.has_dab and not looks_like_ihc:
        yield f"It looks like H&E, on which nothing is positive. If it is, give {as_h_and_e}."
    elif is_detected and not scoring.has_dab:
        yield f"It looks like H&E, so nuclei are not graded. If it is IHC, give {option('stain', 'h-dab')}."
    elif scoring.staining and (found := scoring.votes.winner) and found != scoring.staining:
        yield f"It is scored as {scoring.staining}, as was chosen, but its DAB looks {found}."
    elif is_detected and len(grades := scoring.grades[scoring.grades >= 0]) and (grades > 0).mean() < 0.01:
        yield f"It was taken for IHC, but has next to no DAB. If it is pale H&E, give {as_h_and_e}."
