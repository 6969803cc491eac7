"""A run's list of its files. It is on disk, since a folder may hold millions of tiles, and is fixed at the start."""

import os
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.progress import SILENT, Progress
from pluto_training.pretraining.data.finding import TissueFile
from pluto_training.pretraining.recipe import Tiles

FORMAT_VERSION = 1
_IMAGES_A_SLIDE = 20
Kind = Literal["slide", "annotated", "image"]


@dataclass(frozen=True)
class FileGroup:
    """The files of one kind from one source. A slide with annotations is in two groups."""

    source: int
    kind: Kind
    first: int
    count: int


def write_catalogue(path: Path, sources: Sequence[Iterable[TissueFile]], progress: Progress = SILENT) -> None:
    def rows() -> Iterator[tuple[int, Kind, bytes, float | None, bytes | None]]:
        files = ((number, found) for number, source in enumerate(sources) for found in source)
        for count, (number, found) in enumerate(files):
            progress.stage("Listing the files", count)
            name = os.fsencode(found.path)
            yield number, "image" if found.is_image else "slide", name, found.mpp, None
            if found.annotations:
                yield number, "annotated", name, found.mpp, os.fsencode(found.annotations)

    with replacing(path) as scratch, _opened(scratch, "rwc") as database:
        database.execute("PRAGMA journal_mode = OFF")
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        database.execute("CREATE TEMP TABLE found (source, kind, path, mpp, annotations)")
        database.executemany("INSERT INTO found VALUES (?, ?, ?, ?, ?)", rows())
        # Sorted, so that a run does not depend on the order in which a disk lists its files.
        database.execute("CREATE TABLE files AS SELECT DISTINCT * FROM found ORDER BY source, kind, path")
        database.execute("CREATE TABLE shelves AS SELECT source, kind, min(rowid), count() FROM files GROUP BY 1, 2")
        database.commit()


def read_groups(path: Path) -> list[FileGroup]:
    with _opened(path) as database:
        if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
            raise PlutoError(f"{path} was written by a newer napari-pluto. Upgrade to resume the run.")
        return [FileGroup(*row) for row in database.execute("SELECT * FROM shelves")]


def read_entry(path: Path, number: int) -> TissueFile:
    with _opened(path) as database:
        query = "SELECT kind, path, mpp, annotations FROM files WHERE rowid = ?"
        kind, name, mpp, annotations = database.execute(query, (number,)).fetchone()
    return TissueFile(Path(os.fsdecode(name)), kind == "image", mpp, annotations and Path(os.fsdecode(annotations)))


def group_shares(groups: Sequence[FileGroup], weights: Sequence[float], tiles: Tiles) -> list[float]:
    """The share of all tiles that each group gives. `weights` has one value for each source."""
    shares = []
    for group in groups:
        counts = Counter({each.kind: each.count for each in groups if each.source == group.source})
        # A few thumbnails among the slides must not become a large part of the data.
        images = counts["image"] / (counts["image"] + _IMAGES_A_SLIDE * counts["slide"])
        images = min(images, tiles.image_share) if counts["slide"] else 1
        annotated = tiles.annotated_share * bool(counts["annotated"])
        by_kind = {"image": images, "annotated": (1 - images) * annotated, "slide": (1 - images) * (1 - annotated)}
        shares.append(weights[group.source] * by_kind[group.kind])
    return [share / sum(shares) for share in shares]


@contextmanager
def _opened(path: Path, mode: str = "ro") -> Iterator[sqlite3.Connection]:
    # A cluster's shared disk may have no locks, and a catalogue that has its name never changes.
    # SQLite refuses a host in a URI, so the server of a Windows share has to be part of the path.
    uri = re.sub("^file://(?=[^/])", "file:////", path.absolute().as_uri())
    try:
        with closing(sqlite3.connect(f"{uri}?mode={mode}&nolock=1", uri=True)) as database:
            yield database
    except sqlite3.Error as error:
        raise PlutoError(f"The list of files in {path.parent} cannot be used ({one_line(error)}).") from error
