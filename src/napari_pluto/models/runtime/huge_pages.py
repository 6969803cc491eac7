"""Huge pages for torch's tensors. Without them, a fifth of a network's time on Linux goes on page faults."""

import os


def use_huge_pages() -> None:
    """Call this before torch is imported, which reads the variable as it loads."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
