"""koda through a real LiteLLM proxy, with the scripted server as each service behind it."""

import json
import os
import shutil
import socket
import subprocess
import time

import pytest
from PIL import Image as Pillow

from tests.support.model import ScriptedModel, call, calls, say, stream
from tui.runtime.protocol import commands, events

pytestmark = [
    pytest.mark.live,
    pytest.mark.timeout(600),
    pytest.mark.skipif(not shutil.which("litellm"), reason="needs litellm[proxy] on PATH"),
]
KEY = "sk-proxy-0123456789"
BEHIND = {
    "smart": ("anthropic/claude-opus-4-8", ""),
    "gpt": ("openai/gpt-5.5", "/v1"),
    "gem": ("gemini/gemini-3.1-pro-preview", "/v1"),
}


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("litellm")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with ScriptedModel() as upstream:
        upstream.checks = False  # its rules describe koda's own requests
        root = upstream.url.removesuffix("/v1")
        models = [
            {
                "model_name": name,
                "litellm_params": {"model": model, "api_base": root + path, "api_key": "x"},
            }
            for name, (model, path) in BEHIND.items()
        ]
        settings = {"model_list": models, "general_settings": {"master_key": KEY}}
        (folder / "config.yaml").write_text(json.dumps(settings))
        command = ["litellm", "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
        offline = {
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        }
        with subprocess.Popen(command, cwd=folder, env=os.environ | offline) as process:
            try:
                while not _listens(port):
                    assert process.poll() is None, "LiteLLM did not start"
                    time.sleep(0.5)
                yield f"http://127.0.0.1:{port}", upstream
            finally:
                process.terminate()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def look(proxy, koda, project, monkeypatch):
    """The user attaches one image, and the model reads another. Gives the last request."""

    async def run(name, *replies, api=None):
        url, upstream = proxy
        for colour in ("red", "blue"):
            Pillow.new("RGB", (8, 8), colour).save(project / f"{colour}.png")
        monkeypatch.setenv("PROXY_KEY", KEY)
        config = f'base_url = "{url}"\napi_key_env = "PROXY_KEY"'
        agent = await koda(config, base_url=None, model=name, api=api)
        reading = calls(call("read_file", path="blue.png"), reasoning="Let me look.")
        upstream.script(*replies or (reading, say("It is blue.")))
        result = await agent.koda.perform(commands.Prompt("Compare.", files=("red.png",)))
        answer = agent.all(events.ReplyFinished)[-1].message.text
        assert (result.outcome, answer, agent.notices) == ("done", "It is blue.", "")
        assert not agent.all(events.ReplyRetried)
        assert agent.koda.status.cost and agent.koda.status.window
        assert str(upstream.requests[-1].body).count("iVBORw0KGgo") == 2
        return upstream.requests[-1]

    return run


@pytest.mark.parametrize("api", [None, "chat"])
async def test_claude_keeps_its_cache_and_its_thinking(api, look):
    request = await look("smart", api=api)
    assert (request.api, request.body["thinking"]["type"]) == ("anthropic", "adaptive")
    assert str(request.body).count("cache_control") == 3
    thought, asked = request.messages[1]["content"]
    assert (thought["thinking"], asked["type"]) == ("Let me look.", "tool_use")
    assert thought["signature"]


async def test_gpt_goes_through_responses_with_its_reasoning(look):
    request = await look("gpt")
    assert (request.api, request.body["reasoning"]["effort"]) == ("responses", "medium")
    assert any(item.get("encrypted_content") for item in request.messages)


async def test_gemini_gets_its_own_signature_back(look):
    def answer(part):
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 900, "candidatesTokenCount": 9, "totalTokenCount": 909}
        return stream({"candidates": [candidate], "usageMetadata": usage})

    signature, asked = "c2lnbmVk" * 20, {"name": "read_file", "args": {"path": "blue.png"}}
    reading = answer({"functionCall": asked, "thoughtSignature": signature})
    request = await look("gem", reading, answer({"text": "It is blue."}))
    assert request.body["contents"][1]["parts"][0]["thoughtSignature"] == signature
    assert request.body["generationConfig"]["thinkingConfig"]["includeThoughts"]
