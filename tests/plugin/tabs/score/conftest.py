"""A panel in which no model runs."""

import json

import pytest

from .scored import PATIENCE


@pytest.fixture
def panel(shared_panel, qtbot, tmp_path, monkeypatch):
    """What is asked of it is in `requests`, and the types are in `typed`."""
    panel, process = shared_panel, shared_panel.controller.process
    panel.folder, panel.requests, panel.typed = tmp_path, [], {}
    monkeypatch.setattr(panel.controller.opener, "out", tmp_path)

    def record(request):
        if request["analysis"]:
            panel.requests.append(request)

    monkeypatch.setattr(process, "_ensure_started", lambda: None)
    monkeypatch.setattr(process._process, "write", lambda line: record(json.loads(line)))
    monkeypatch.setattr(panel.scoring.types, "types", lambda document, _: panel.typed.get(document.slide.path.name))
    panel.show_tab("Score")
    panel.scoring.display.switch_to("Positivity")
    yield panel
    panel.controller.viewer.layers.clear()
    qtbot.waitUntil(lambda: panel.controller.current is None, timeout=PATIENCE)
