import pytest

from released.copies import copy_lab

pytest.register_assert_rewrite(f"{__package__}.checks")


@pytest.fixture
def make_lab(tmp_path, monkeypatch):
    def refuse(*_, **__):
        pytest.fail("A model was loaded.")

    for name in ("segment.analysis.warm_segmenter", "embed.encoding.warm_encoder"):
        monkeypatch.setattr(f"napari_pluto.analysis.{name}", refuse)

    def make(name="lab", **options):
        lab = copy_lab(tmp_path / name, **options)
        monkeypatch.setenv("PLUTO_HOME", str(lab / "home"))
        return lab

    return make
