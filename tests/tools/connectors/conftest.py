import sys
import time

import pytest


@pytest.fixture
def store(home, monkeypatch):
    folder = home / "store"
    folder.mkdir()
    monkeypatch.setattr(sys, "argv", ["connector", str(folder)])
    with monkeypatch.context() as zone:
        zone.setenv("TZ", "UTC")
        time.tzset()
        yield folder
    time.tzset()
