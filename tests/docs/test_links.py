"""The manual's links, pictures and buttons are really there."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def read(path):
    return path.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"```.*?```", "", read(page), flags=re.DOTALL)


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def sources(*folders):
    return [path for folder in folders for kind in ("*.py", "*.toml") for path in (ROOT / folder).rglob(kind)]


def test_every_link_anchor_and_picture_is_there():
    assert [(page.name, link) for page in PAGES for link in links(page) if not leads_somewhere(link, page)] == []


def test_the_index_has_every_page_and_every_picture_is_shown():
    def targets(page):
        return {(page.parent / link.partition("#")[0]).resolve() for link in links(page)}

    index = ROOT / "docs" / "README.md"
    assert {page.resolve() for page in PAGES if page.name != "README.md"} - targets(index) == set()
    assert {path.resolve() for path in (ROOT / "docs" / "images").iterdir()} <= set().union(*map(targets, PAGES))


def test_the_pages_that_the_source_names_are_there():
    files = [ROOT / "pyproject.toml", *sources("src", "training", "benchmarks", "tests")]
    named = {link for path in files for link in re.findall(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?", read(path))}
    assert named
    assert [link for link in named if not leads_somewhere(link, ROOT / "README.md")] == []


def test_the_scripts_and_recipes_that_the_manual_names_are_there():
    pattern = r"\b(?:benchmarks|tests|training/recipes)/[a-z0-9_/-]+\.(?:py|toml)"
    assert [path for page in PAGES for path in re.findall(pattern, read(page)) if not (ROOT / path).exists()] == []


def test_the_guide_calls_buttons_by_their_labels():
    source = "".join(map(read, sources("src", "training")))
    joined = {"Segment nuclei", "Segment glands", "Score the region", "Add class", "Steps"}  # Put together from parts.
    of_napari = {"File", "Open Sample", "Plugins"}
    for page in (ROOT / "docs" / "guide").iterdir():
        bold = (" ".join(text.split()) for text in re.findall(r"\*\*([^*]+)\*\*", prose(page)))
        labels = {label for text in bold if text[0].isupper() and len(text) < 40 for label in text.split(" > ")}
        assert [label for label in labels - joined - of_napari if f'"{label}' not in source] == [], page.name
