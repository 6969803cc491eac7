"""The SQLite file that holds a slide's corrections and their history.

No shape is ever changed: it records the edit that added it, and the one that removed it. The present is whatever
stood after the edit called `head`, so undo and redo only move that. An edit that was undone and then passed over, or
was never finished, is abandoned: it counts for nothing at once, and its shapes are cleared away bit by bit.
"""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict

from napari_pluto.arrays import Floats, Labels
from napari_pluto.errors import PlutoError, damaged, one_line
from napari_pluto.geometry import Box
from napari_pluto.locations import path_of_uri
from napari_pluto.storage.corrections.notes import Notes
from napari_pluto.storage.objects.outlines import DECIMALS, Polygons
from napari_pluto.versioned import refuse_newer

FORMAT_VERSION = 1
FILE_NAME = "corrections.sqlite"
SQUARE = 1024
"""The side of the squares for which the file keeps the time of the last change, in level-0 pixels."""
EVERYWHERE = Box(-1e30, -1e30, 1e30, 1e30)
_TIMEOUT_S = 10
_BUSY = "An import or another window is still saving corrections. Try again shortly."
_COLUMNS = "s.id, role, detail, wkb, x, y, area, s.xmin, s.ymin, s.xmax, s.ymax"
_SCHEMA = [
    "CREATE TABLE state (slide TEXT, head INTEGER, last INTEGER, revision INTEGER)",
    "INSERT INTO state VALUES (NULL, 0, 0, 0)",
    "CREATE TABLE abandoned (edit INTEGER PRIMARY KEY)",
    "CREATE TABLE edits (id INTEGER PRIMARY KEY, name TEXT, kind TEXT, boxes BLOB)",
    "CREATE TABLE notes (edit INTEGER PRIMARY KEY, json TEXT)",
    """CREATE TABLE shapes (id INTEGER PRIMARY KEY AUTOINCREMENT, added INTEGER, removed INTEGER, kind TEXT,
        role INTEGER, detail, x REAL, y REAL, area REAL, xmin REAL, ymin REAL, xmax REAL, ymax REAL, wkb BLOB)""",
    "CREATE INDEX by_added ON shapes (added)",
    "CREATE INDEX areas ON shapes (role) WHERE role >= 3",
    "CREATE VIRTUAL TABLE places USING rtree (id, xmin, xmax, ymin, ymax)",
    """CREATE TABLE squares (kind TEXT, x INTEGER, y INTEGER, revision INTEGER, PRIMARY KEY (kind, x, y))
        WITHOUT ROWID""",
    "CREATE INDEX by_revision ON squares (kind, revision)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
]


class Role(IntEnum):
    OBJECT = 0
    FROZEN = 1
    """A model's object, kept as it was because it reaches into a reviewed region."""
    HIDDEN = 2
    """The outline of an object that was deleted or replaced."""
    REVIEWED = 3
    UNSURE = 4
    NAMED = 5


OWN = (Role.OBJECT, Role.FROZEN)


class SlideRecord(BaseModel):
    """The slide as it was last edited, so that it can be found when it is not open."""

    model_config = ConfigDict(frozen=True)

    uri: str
    """Unlike a path, it is always valid Unicode."""
    fingerprint: str
    width: int
    height: int
    mpp: float | None

    @property
    def path(self) -> Path:
        return path_of_uri(self.uri)


class Shapes(NamedTuple):
    ids: Labels
    roles: Labels
    details: Sequence[int | str]
    """An object's class number, or a named region's JSON."""
    numbers: Floats
    """(N, 7): the centre's x and y, the area in pixels, and the bounds."""
    wkb: Polygons

    def polygons(self) -> Polygons:
        return shapely.from_wkb(self.wkb)


class Step(NamedTuple):
    head: int
    """The edit that is the head after this step."""
    name: str
    kind: str
    boxes: Floats


@dataclass(frozen=True)
class Transaction:
    sql: sqlite3.Connection
    head: int
    revision: int

    @property
    def _is_present(self) -> str:
        return f"""+added <= {self.head} AND +added NOT IN abandoned
            AND (removed IS NULL OR removed > {self.head} OR removed IN abandoned)"""

    def slide(self) -> SlideRecord | None:
        (text,) = self.sql.execute("SELECT slide FROM state").fetchone()
        return text and SlideRecord.model_validate_json(text)

    def notes(self) -> Notes:
        row = self.sql.execute("SELECT json FROM notes WHERE edit <= ? ORDER BY edit DESC", [self.head]).fetchone()
        return Notes.model_validate_json(row[0]) if row else Notes()

    def step(self, is_back: bool) -> Step | None:
        """What undo or redo would do."""
        query = "SELECT id, name, kind, boxes FROM edits WHERE id {} LIMIT 1"
        row = self.sql.execute(query.format("= ?" if is_back else "> ? ORDER BY id"), [self.head]).fetchone()
        if not row:
            return None
        (earlier,) = self.sql.execute("SELECT coalesce(max(id), 0) FROM edits WHERE id < ?", [self.head]).fetchone()
        return Step(earlier if is_back else row[0], row[1], row[2], np.frombuffer(row[3], "<f8").reshape(-1, 4))

    def shapes(self, kind: str, roles: Sequence[Role], box: Box = EVERYWHERE) -> Shapes:
        """The shapes whose bounds meet `box`, with the oldest first."""
        is_few = min(roles) >= Role.REVIEWED
        source = "shapes s WHERE role >= 3" if is_few else "places p CROSS JOIN shapes s WHERE p.id = s.id"
        at = "s" if is_few else "p"
        rows = self.sql.execute(
            f"""SELECT {_COLUMNS} FROM {source}
            AND {at}.xmax >= ? AND {at}.ymax >= ? AND {at}.xmin <= ? AND {at}.ymin <= ?
            AND kind = ? AND role IN ({",".join(f"{role:d}" for role in roles)})
            AND {self._is_present}""",
            [*map(float, box), kind],
        )
        return _shapes(sorted(rows))

    def objects_near(self, kind: str, polygons: Polygons) -> tuple[Labels, Shapes]:
        """Pair rows of `polygons` with the objects from before the edit `head` whose bounds meet theirs."""
        query = f"""SELECT {_COLUMNS} FROM places p CROSS JOIN shapes s WHERE p.id = s.id
            AND p.xmax >= ? AND p.ymax >= ? AND p.xmin <= ? AND p.ymin <= ? AND kind = ?
            AND role < {Role.HIDDEN:d} AND +added < {self.head} AND {self._is_present}"""
        found = [self.sql.execute(query, [*box, kind]).fetchall() for box in shapely.bounds(polygons).tolist()]
        rows = np.repeat(np.arange(len(found)), np.array([*map(len, found)], np.int64))
        return rows, _shapes([*chain.from_iterable(found)])

    def squares(self, kind: str, after: int, most: int = -1) -> Labels:
        """(N, 3): the column, row and revision of the squares that have changed since a revision."""
        query = "SELECT x, y, revision FROM squares WHERE kind = ? AND revision > ? LIMIT ?"
        rows = self.sql.execute(query, [kind, after, most])
        return np.array(rows.fetchall(), np.int64).reshape(-1, 3)

    def begin_edit(self) -> "Transaction":
        """The file as the next edit sees it. What could be redone is abandoned."""
        (last,) = self.sql.execute("SELECT last FROM state").fetchone()
        self.sql.executemany("REPLACE INTO abandoned VALUES (?)", zip(range(self.head + 1, last + 1), strict=True))
        self.sql.execute("DELETE FROM notes WHERE edit > ?", [self.head])
        self.sql.execute("DELETE FROM edits WHERE id > ?", [self.head])
        self.sql.execute("UPDATE state SET last = last + 1")
        return replace(self, head=last + 1)

    def sweep(self, most: int) -> None:
        """Clear away some shapes of abandoned edits."""
        ids = self.sql.execute("SELECT id FROM shapes WHERE added IN abandoned LIMIT ?", [most]).fetchall()
        for table in ("places", "shapes"):
            self.sql.executemany(f"DELETE FROM {table} WHERE id = ?", ids)

    def flush(self) -> None:
        """Commit part of a large edit, to bound memory and let readers in. It counts only once the head moves."""
        self.sql.execute("COMMIT")
        self.sql.execute("BEGIN IMMEDIATE")

    def insert(self, kind: str, role: Role, polygons: Polygons, details: Sequence[int | str] | None) -> None:
        """Add shapes, as part of the edit `head`."""
        centres = shapely.get_coordinates(shapely.centroid(polygons)).round(DECIMALS)
        numbers = np.column_stack([centres, shapely.area(polygons), shapely.bounds(polygons)]).T.tolist()
        (last,) = self.sql.execute("SELECT coalesce(max(id), 0) FROM shapes").fetchone()
        self.sql.executemany(
            f"INSERT INTO shapes VALUES (NULL, {self.head}, NULL, ?, {role:d}, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            zip(repeat(kind), details or repeat(0), *numbers, shapely.to_wkb(polygons), strict=False),
        )
        if role < Role.REVIEWED:
            self.sql.execute("INSERT INTO places SELECT id, xmin, xmax, ymin, ymax FROM shapes WHERE id > ?", [last])

    def remove(self, ids: Labels) -> None:
        """Remove shapes, as part of the edit `head`."""
        self.sql.executemany(f"UPDATE shapes SET removed = {self.head} WHERE id = ?", zip(ids.tolist(), strict=True))

    def record(self, name: str, kind: str, boxes: Floats, notes: Notes | None) -> None:
        self.sql.execute(
            "INSERT INTO edits VALUES (?, ?, ?, ?)", [self.head, name, kind, boxes.astype("<f8").tobytes()]
        )
        if notes:
            self.sql.execute("INSERT INTO notes VALUES (?, ?)", [self.head, notes.model_dump_json()])

    def move_head(self, head: int, slide: SlideRecord, kind: str, boxes: Floats) -> None:
        # From the clock, so that no revision comes round again after the file is deleted or an old copy is put back.
        revision = max(self.revision + 1, time.time_ns() // 1000)
        self.sql.execute(
            "UPDATE state SET slide = ?, head = ?, revision = ?", [slide.model_dump_json(), head, revision]
        )
        spans = np.unique(squares_of(boxes.reshape(-1, 2), slide).reshape(-1, 4), axis=0).tolist()
        squares = {(x, y) for x0, y0, x1, y1 in spans for x in range(x0, x1 + 1) for y in range(y0, y1 + 1)}
        self.sql.executemany("REPLACE INTO squares VALUES (?, ?, ?, ?)", [(kind, *at, revision) for at in squares])


def _shapes(rows: list[tuple[object, ...]]) -> Shapes:
    table = np.array(rows, object).reshape(-1, 11)
    ids, roles = table[:, :2].astype(np.int64).T
    return Shapes(ids, roles, table[:, 2].tolist(), table[:, 4:].astype(float), table[:, 3])


def squares_of(points: Floats, slide: SlideRecord) -> Labels:
    """(N, 2): columns and rows. A point off the slide goes to the nearest square."""
    return (points.clip(0, [slide.width - 1, slide.height - 1]) // SQUARE).astype(np.int64)


@contextmanager
def transaction(path: Path, writes: bool = False) -> Iterator[Transaction]:
    """All or nothing, and safe on disk once the block ends. Reading makes no file.

    The journal is a rollback journal, since a write-ahead log works neither on shares nor where nothing can be written.
    """
    try:
        if writes:
            path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite's own lock is let go whenever a large edit is flushed.
        lock = FileLock(path.with_suffix(".lock")).acquire(_TIMEOUT_S, 0.005) if writes else nullcontext()
        source = path if writes or path.exists() else ":memory:"
        with lock, closing(sqlite3.connect(source, timeout=_TIMEOUT_S, isolation_level=None)) as sql:
            if writes:
                sql.execute("PRAGMA synchronous = EXTRA")
                sql.execute("PRAGMA cache_spill = OFF")  # Or readers would be locked out until the commit.
            sql.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            (version,) = sql.execute("PRAGMA user_version").fetchone()
            refuse_newer(path, version, FORMAT_VERSION)
            with closing(sqlite3.connect(":memory:")) as blank:
                used = sql if version or writes else blank
                for statement in [] if version else _SCHEMA:
                    used.execute(statement)
                yield Transaction(used, *used.execute("SELECT head, revision FROM state").fetchone())
            sql.commit()
    except (sqlite3.OperationalError, OSError) as error:
        if isinstance(error, Timeout) or getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise PlutoError(_BUSY) from error
        raise PlutoError(
            f"The corrections in {path} cannot be {'saved' if writes else 'read'} ({one_line(error)}). "
            "Check the disk's space and permissions, and try again."
        ) from error
    except sqlite3.DatabaseError as error:
        raise damaged(path, error, "Put back a copy, or move it away.") from error
