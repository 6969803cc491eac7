"""napari's private names are used in one package, and a slide opens even if they have changed."""

import ast
from pathlib import Path

import napari.layers
import pytest
from napari.utils.notifications import notification_manager

import napari_pluto
from made import tissue, write_pyramid
from napari_pluto.log import log_path
from napari_pluto.plugin.compat import guards, labels, patching

SOURCE = Path(napari_pluto.__file__).parent


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def foreign_private_names(text):
    """Those that a module imports from napari, uses without defining, or defines in a subclass of a layer."""
    nodes = list(ast.walk(ast.parse(text)))
    imported = [
        f"{node.module}.{each.name}" for node in nodes if isinstance(node, ast.ImportFrom) for each in node.names
    ]
    imported += [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    found = {
        part for name in imported if name.split(".")[0] in ("napari", "napari_builtins") for part in name.split(".")
    }
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    stored = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    defined |= {node.id for node in stored if isinstance(node, ast.Name)}
    defined |= {node.attr for node in stored if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"}
    found |= {node.attr for node in nodes if isinstance(node, ast.Attribute)} - defined
    bases = [ast.unparse(base) for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases]
    if any(base.endswith(("Labels", "Image", "Shapes")) for base in bases):
        found |= defined & set(dir(napari.layers.Labels))
    return set(filter(is_private, found)) - {"_asdict", "_replace", "_fields"}


def test_private_napari_names_are_only_in_compat():
    paths = [path for path in SOURCE.rglob("*.py") if "plugin" in path.parts or path.name == "viewer.py"]
    found = {path: foreign_private_names(path.read_text(encoding="utf-8")) for path in paths}
    inside = {name for path, names in found.items() if path.parent.name == "compat" for name in names}
    assert inside >= {"_qt_viewer", "_new_labels", "_update_draw", "_slice"}
    assert {path.name: names for path, names in found.items() if names and path.parent.name != "compat"} == {}


@pytest.fixture
def changed_napari(monkeypatch):
    """As if a new version had moved what the guards wrap, and given a drawing method another argument."""

    def missing(name):
        raise ModuleNotFoundError(f"No module named {name}")

    draw = napari.layers.Labels._update_draw
    monkeypatch.setattr(napari.layers.Labels, "_update_draw", lambda *given, **named: draw(*given, **named))
    monkeypatch.setattr(labels.HookedLabels, "_update_draw", labels.HookedLabels._update_draw)  # To be put back.
    monkeypatch.setattr(guards, "import_module", missing)
    monkeypatch.setattr(guards, "_wrap", lambda owner, name, wrapper_of: getattr(owner, f"{name}_renamed"))
    monkeypatch.setattr(guards, "_wrap_napari", guards._wrap_napari.__wrapped__)
    monkeypatch.setattr(guards, "new_labels_button", lambda viewer: viewer.window.renamed_button)
    monkeypatch.setattr(patching, "_reported", set())


def test_a_slide_opens_with_its_outlines_although_the_patches_fail(changed_napari, viewer, panel, tmp_path):
    document = panel.controller.open(write_pyramid(tmp_path / "a.tif", tissue()))
    assert list(viewer.layers) == [document.image, document.nuclei.outlines]
    assert viewer.screenshot(flash=False)[..., :3].std() > 10
    notices = [each.message for each in notification_manager.records if "PLUTO cannot" in each.message]
    assert len(notices) == len(set(notices)) == 5
    assert log_path().read_text().count("Traceback") == 5
