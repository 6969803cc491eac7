"""The types that were taught on a slide in the viewer, for scoring it outside the viewer."""

from pathlib import Path

from napari_pluto import locations
from napari_pluto.errors import Check
from napari_pluto.inference.teach_lesson import Lesson, read_lesson
from napari_pluto.inference.teach_types import first_lesson
from napari_pluto.inference.teach_types_files import types_lesson_path, typing_after
from napari_pluto.inference.types_heads import typing_of
from napari_pluto.models.types_head import load_types_head
from napari_pluto.results.segmentation import Segmentation
from napari_pluto.results.store import stores_of
from napari_pluto.results.stored_types import StoredFeatures, Typing
from napari_pluto.slide.slide import Slide


def viewers_lesson(slide: Slide, root: Path, head: Path) -> Lesson | None:
    """The clicks that were made on top of this head, if any."""
    lesson = read_lesson(types_lesson_path(_taught_under(slide, root, head), slide.fingerprint, head))
    return lesson if lesson.classes and lesson != first_lesson(typing_of(load_types_head(head), head.stem)) else None


def taught_typing(slide: Slide, root: Path, found: Segmentation, head: Path, untaught: Typing, check: Check) -> Typing:
    """It is fitted to the viewer's own nuclei where they are stored, since the clicked ones may not be in `found`."""
    if (lesson := viewers_lesson(slide, root, head)) is None:
        return untaught
    stores = stores_of(_taught_under(slide, root, head), slide.fingerprint)
    stores.sort(key=lambda store: not found.store or store.folder.name != found.store.folder.name)
    store = next((each for each in stores if StoredFeatures(each, untaught).exists()), None)
    return typing_after((Segmentation(store) if store else found).source, untaught, lesson, check)


def _taught_under(slide: Slide, root: Path, head: Path) -> Path:
    return root if types_lesson_path(root, slide.fingerprint, head).exists() else locations.results_dir()
