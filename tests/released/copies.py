"""Copies of what release 0.1.0 stored, for tests to open and change. It imports nothing of the project."""

import hashlib
import json
import os
import shutil
import sqlite3
import struct
from collections import Counter
from contextlib import closing
from pathlib import Path

import shapely

HERE = Path(__file__).parent
STORED = HERE / "stored"
MADE_IN = "/data/lab"
"""The folder that the stored files name. It is on no machine that runs the tests."""

_FLOAT32_NAN = b"\x00\x00\xc0\x7f"
_TILE_PX, _COLUMNS, _ROWS, _HEADER_BYTES = 256, 14, 13, 4096
_SAMPLED_TILE, _UNSAMPLED_TILE = 45, 46
_GLASS, _STROMA, _BLUE, _BROWN = map(bytes, ((244, 244, 244), (205, 195, 215), (70, 80, 150), (110, 65, 35)))


def expected():
    """What the released code reads from a copy."""
    return json.loads((HERE / "expected.json").read_text(encoding="utf-8"))


def copy_lab(folder, *, is_moved=False, keeps_times=True, has_big_slide=False):
    """Copy everything to a new `folder`, and return that. Set PLUTO_HOME to its `home`.

    By default the copy is as if the user had worked in `folder`. With `is_moved`, every byte is as it was written, so
    the recorded paths lead nowhere. Without `keeps_times`, it is like a copy that was made with plain `cp`.
    """
    folder = Path(shutil.copytree(STORED, folder, copy_function=shutil.copyfile)).resolve()
    files = json.loads((HERE / "files.json").read_text(encoding="utf-8"))
    times = files["times_ns"]
    for name in times:
        if name.endswith("/"):  # git keeps no empty folder.
            (folder / name).mkdir(parents=True, exist_ok=True)
    for name, size in files["chunk_bytes"].items():  # Chunks of embeddings are kept without their padding.
        rows = (folder / name).read_bytes()
        (folder / name).write_bytes(rows + _FLOAT32_NAN * ((size - len(rows)) // 4))
    if has_big_slide:
        write_big_slide(folder / "slides" / "big.tif")
    if not is_moved:
        for path in filter(Path.is_file, folder.rglob("*")):
            _relocate(path, folder)
    if keeps_times:
        for name, time_ns in times.items():
            os.utime(folder / name, ns=(time_ns, time_ns))
    return folder


def _relocate(path, folder):
    def relocated(text):
        parts = text.split(f"file://{MADE_IN}")
        return folder.as_uri().join(part.replace(MADE_IN, folder.as_posix()) for part in parts)

    if path.suffix == ".tif" or MADE_IN.encode() not in (content := path.read_bytes()):
        return
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as database, database:
            (slide,) = database.execute("SELECT slide FROM state").fetchone()
            database.execute("UPDATE state SET slide = ?", [relocated(slide)])
    elif path.suffix == ".safetensors":
        end = 8 + int.from_bytes(content[:8], "little")
        header = relocated(content[8:end].decode()).encode()
        header += b" " * (-len(header) % 8)
        path.write_bytes(len(header).to_bytes(8, "little") + header + content[end:])
    else:
        path.write_bytes(relocated(content.decode()).encode())


def write_big_slide(path, *, is_twin=False, description="Case 0001"):
    """An uncompressed TIFF of 36 MB and 3,584 × 3,328 px at 0.5 mpp, the same byte for byte on any machine.

    Its tissue is the box (768, 768, 1280, 1024). The twin's right half of that is all brown, in bytes that the released
    fingerprint does not sample. Another `description`, of up to 63 characters, changes that tag and no pixel.
    """
    count, tile_bytes = _COLUMNS * _ROWS, 3 * _TILE_PX**2
    short, long, rational, text = 3, 4, 5, 2
    tags = [
        (256, long, 1, struct.pack("<I", _COLUMNS * _TILE_PX)),
        (257, long, 1, struct.pack("<I", _ROWS * _TILE_PX)),
        (258, short, 3, struct.pack("<3H", 8, 8, 8)),
        (259, short, 1, struct.pack("<H", 1)),
        (262, short, 1, struct.pack("<H", 2)),
        (270, text, 64, struct.pack("63sx", description.encode("ascii"))),
        (277, short, 1, struct.pack("<H", 3)),
        (282, rational, 1, struct.pack("<2I", 20_000, 1)),
        (283, rational, 1, struct.pack("<2I", 20_000, 1)),
        (284, short, 1, struct.pack("<H", 1)),
        (296, short, 1, struct.pack("<H", 3)),
        (322, long, 1, struct.pack("<I", _TILE_PX)),
        (323, long, 1, struct.pack("<I", _TILE_PX)),
        (324, long, count, struct.pack(f"<{count}I", *(_HEADER_BYTES + at * tile_bytes for at in range(count)))),
        (325, long, count, struct.pack(f"<{count}I", *[tile_bytes] * count)),
    ]
    directory, values, values_start = b"II*\0" + struct.pack("<IH", 8, len(tags)), b"", 14 + 12 * len(tags)
    for code, kind, length, value in tags:
        if len(value) > 4:
            value, values = struct.pack("<I", values_start + len(values)), values + value
        directory += struct.pack("<HHI4s", code, kind, length, value)
    tissue = {_SAMPLED_TILE: _discs(3), _UNSAMPLED_TILE: _discs(1 if is_twin else 3)}
    with Path(path).open("wb") as file:
        file.write((directory + bytes(4) + values).ljust(_HEADER_BYTES, b"\0"))
        file.writelines(tissue.get(at) or _GLASS * _TILE_PX**2 for at in range(count))
    return path


def _discs(brown_every):
    """A tile of 6 × 6 nuclei."""

    def colour(x, y):
        if (x % 42 - 22) ** 2 + (y % 42 - 22) ** 2 > 64:
            return _STROMA
        return _BLUE if (x // 42 + y // 42) % brown_every else _BROWN

    return b"".join(colour(x, y) for y in range(_TILE_PX) for x in range(_TILE_PX))


def summarise(table):
    """An Arrow table of objects as `expected` has them. Their order and their ids do not count."""
    rows = sorted(table.to_pylist(), key=lambda row: (round(row["x"], 2), round(row["y"], 2), row["class"]))
    outlines = [shapely.to_wkt(shapely.normalize(shapely.from_wkb(row["geometry"])), 2) for row in rows]
    lines = [f"{row['class']},{row['x']:.2f},{row['y']:.2f},{row['area_um2']:.2f}" for row in rows]
    return {
        "count": len(rows),
        "classes": dict(sorted(Counter(row["class"] for row in rows).items())),
        "first_rows": lines[:3],
        "rows_sha256": hashlib.sha256("\n".join(lines).encode()).hexdigest(),
        "outlines_sha256": hashlib.sha256("\n".join(outlines).encode()).hexdigest(),
    }
