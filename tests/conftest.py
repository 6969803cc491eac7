import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# A shell's background jobs ignore Ctrl-C, and so would the processes that the tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def pluto_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PLUTO_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("PLUTO_DATA"):
        pytest.skip("PLUTO_DATA does not name the folder of real data")
    return Path(os.environ["PLUTO_DATA"])


@pytest.fixture(scope="session")
def cmu(data):
    return data / "slides" / "CMU-1-Small-Region.svs"
