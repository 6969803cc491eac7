"""The examples in the manual's pages."""

import re
import shlex
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    """The arguments of each line that runs napari-pluto."""
    lines = "".join(examples(page, "sh")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("napari-pluto ")]
