"""Finding a slide's stored outlines, without the model or the head's file."""

from pathlib import Path

from napari_pluto.models.cards import file_digest
from napari_pluto.models.runtime.quality import BALANCED
from napari_pluto.project.store import SlideStore
from napari_pluto.storage.objects.store import ObjectStore, stores_of


def usable_stores(store: SlideStore) -> list[ObjectStore]:
    """The slide's stores that were made at its present mpp, with the one that was last used first."""
    return [each for each in stores_of(store.folder) if store.mpp in (None, each.manifest.mpp)]


def find_store(store: SlideStore, head: Path, quality: str) -> ObjectStore | None:
    """The head's own results, or else the latest of another version of it. Those of `quality` are preferred."""
    # A project keeps a head in a folder that is named after the start of its hash.
    digest = file_digest(head) if head.is_file() else head.parent.name

    def is_own(objects: ObjectStore) -> bool:
        return objects.manifest.head_sha256.startswith(digest)

    def preference(objects: ObjectStore) -> tuple[bool, bool]:
        return (objects.manifest.quality or BALANCED.name) == quality, is_own(objects)

    found = [each for each in usable_stores(store) if is_own(each) or _is_named_after(each, head)]
    return max(found, key=preference, default=None)


def has_earlier_version(store: SlideStore, head: Path) -> bool:
    """Whether the slide has results of another version of the head, and none yet of this one."""
    digests = {each.manifest.head_sha256 for each in usable_stores(store) if _is_named_after(each, head)}
    return bool(digests) and file_digest(head) not in digests


def _is_named_after(objects: ObjectStore, head: Path) -> bool:
    """Version 1 also stored the results of a replaced head under its name with "-v1"."""
    return objects.manifest.head_name in (head.stem, f"{head.stem}-v1")
