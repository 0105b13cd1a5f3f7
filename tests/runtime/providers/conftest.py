from dataclasses import replace

import pytest

from tests.support.model_client import MODELS, Heard
from tui.runtime.config.models import Config
from tui.runtime.providers import failures
from tui.runtime.providers.endpoints import configured
from tui.runtime.providers.remote import RemoteProvider


@pytest.fixture
def server(model):
    """In these tests a model is the client's end."""
    return model


@pytest.fixture
def heard():
    return Heard()


@pytest.fixture
async def provider(server, monkeypatch):
    """Makes providers that talk to `server`, and back off for a moment only."""
    monkeypatch.setattr(failures, "FIRST_WAIT_S", 0.001)
    made = []

    def make(api="chat", model=None, price=None, **settings):
        config = Config(
            **{"base_url": server.url, "api": api and api.replace("ollama", "chat"), **settings}
        )
        endpoint = replace(configured(config), api=api or "chat")
        made.append(RemoteProvider(endpoint, model or MODELS[api], price, config.max_output_tokens))
        return made[-1]

    yield make
    for one in made:
        await one.aclose()
