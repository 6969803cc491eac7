import pytest

from made.maps import write_small_head


@pytest.fixture(scope="package")
def small_head(tmp_path_factory):
    return write_small_head(tmp_path_factory.mktemp("head") / "small.safetensors")
