import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.console import console  # noqa: F401
from tests.support.model import ScriptedModel
from tui.runtime.protocol import events
from tui.runtime.protocol.options import Options
from tui.runtime.util import secrets
from tui.runtime.workspace.workspace import Workspace

slow_is_fine = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=60, **slow_is_fine)
settings.register_profile("fuzz", max_examples=10_000, **slow_is_fine)
settings.load_profile("quick")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test gets an empty home, and none of the developer's keys or settings."""
    folder = tmp_path_factory.mktemp("home").resolve()
    monkeypatch.setenv("HOME", str(folder))
    for name in list(os.environ):
        if name.startswith(
            ("XDG_", "KODA_", "CLAUDE_", "CODEX_", "OPENAI_", "ANTHROPIC_", "OLLAMA_")
        ) or name.endswith(("_API_KEY", "_API_TOKEN")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(secrets, "_known", [])
    return folder


@pytest.fixture(autouse=True)
def presets(monkeypatch):
    """Discovery looks only where a test puts a preset, and never at the usual ports."""
    monkeypatch.setattr("tui.runtime.providers.discovery.PRESETS", own := {})
    return own


@pytest.fixture
def project(home):
    folder = home / "project"
    folder.mkdir()
    return folder


@pytest.fixture
def workspace(project):
    return Workspace(project)


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
async def koda(project, model):
    """Starts koda in `project`, with `config` as its trusted koda.toml."""
    from tests.support.harness import Driver
    from tui.api import Koda

    started = []

    async def start(config=None, *, sandbox=None, wait=True, **options):
        if config is not None:
            (project / "koda.toml").write_text(config)
        scripted = {"folder": project, "base_url": model.url, "model": "scripted", "trust": True}
        started.append(driver := Driver(Koda(Options(**scripted | options), sandbox), model))
        if wait:
            await driver.wait_for(events.StatusChanged)
        return driver

    yield start
    for driver in started:
        await driver.stop()
