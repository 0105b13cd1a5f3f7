import time
from functools import partial

import pytest

from tui.runtime.providers.discovery import discover
from tui.screens import models


@pytest.fixture(autouse=True)
def presets(monkeypatch):
    """Discovery looks only where a test puts a preset, and never at the usual ports."""
    own = {}
    monkeypatch.setattr(models, "discover", partial(discover, presets=own))
    monkeypatch.setattr(models.local, "describe", lambda: "Qwen3.5-4B, 2.7 GB to download")
    return own


@pytest.fixture
def small(console):
    return partial(console, size=(80, 24))


@pytest.fixture
def utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()
