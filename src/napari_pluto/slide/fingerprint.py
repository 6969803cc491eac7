"""Telling slides apart by content, whatever they are called."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

_HASHED_WHOLE_BYTES = 32 * 2**20
_BLOCKS = 128
_BLOCK_BYTES = 2**15


def fingerprint(files: Sequence[Path]) -> str:
    sizes = [file.stat().st_size for file in files]
    blocks = max(2, _BLOCKS // len(files))
    digest = hashlib.sha256()
    for path, size in zip(files, sizes, strict=True):
        digest.update(str(size).encode())
        with path.open("rb") as file:
            if sum(sizes) <= _HASHED_WHOLE_BYTES or size <= blocks * _BLOCK_BYTES:
                digest.update(file.read())
                continue
            # Hashing gigabytes would hold up the first frame.
            for index in range(blocks):
                file.seek(index * (size - _BLOCK_BYTES) // (blocks - 1))
                digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()
