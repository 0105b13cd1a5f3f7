import os

import pytest

from tui.app import KodaApp
from tui.runtime.protocol.options import Options
from tui.runtime.util.dirs import config_dir


@pytest.fixture
def config(monkeypatch):
    monkeypatch.delenv("COLORFGBG", raising=False)
    config_dir().mkdir(parents=True, exist_ok=True)
    return config_dir() / "koda.toml"


def test_the_first_frame_has_the_saved_theme_however_large_or_broken_the_rest_is(config):
    config.write_text("theme = 'Light'\na = " + "[" * 5_000)
    os.truncate(config, 8 * 2**30)
    app = KodaApp(Options())
    assert app.theme == "koda-light"
    assert app.theme_variables["background"].lower() == "#fcfbf9"


def test_a_pipe_in_place_of_the_configuration_does_not_hold_up_the_first_frame(config):
    os.mkfifo(config)
    assert KodaApp(Options()).theme == "koda-dark"
