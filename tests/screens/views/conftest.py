import time
from functools import partial

import pytest

from tui.runtime.providers.local import catalog


@pytest.fixture(autouse=True)
def same_built_in_model(monkeypatch):
    monkeypatch.setattr(catalog, "describe", lambda: "Qwen3.5-4B, 2.7 GB to download")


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
