"""The whole provider, with the real runtime on a model of noise."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace

import anyio
import httpx2
import psutil
import pytest

from tests.support.processes import children_running
from tui.runtime.config.models import Config
from tui.runtime.protocol.messages import ToolMessage, ToolSpec, UserMessage
from tui.runtime.protocol.questions import Answer
from tui.runtime.providers.base import ContextOverflow, ProviderError, Request
from tui.runtime.providers.local import catalog, server
from tui.runtime.providers.local import provider as provider_module
from tui.runtime.providers.local.catalog import SMALL, describe
from tui.runtime.providers.local.markers import Markers
from tui.runtime.providers.local.provider import LocalProvider
from tui.runtime.util.errors import ConfigError

PICK = ToolSpec("pick", "", {"properties": {"side": {"enum": ["l", "r"]}}, "required": ["side"]})
HELLO = Request("Be brief.", [UserMessage("Hello")], max_output_tokens=8)
QUOTE, LETTER_A, LETTER_N, BRACE = 1, 64, 77, 90  # token numbers in the model of noise


class Heard:
    def __init__(self, on_progress=lambda label: None):
        self.deltas, self.labels, self.retries = [], [], []
        self.on_progress = on_progress
        self.text = self.reasoning = self.deltas.append

    def progress(self, label, fraction):
        self.labels.append(label)
        self.on_progress(label)

    def retrying(self, reason, attempt, wait_s):
        self.retries.append(reason)
        self.deltas.clear()


@pytest.fixture
def questions():
    return []


@pytest.fixture
async def local(questions):
    made = []

    def make(name="local", answer="y", **settings):
        async def ask(question):
            questions.append(question)
            return answer and Answer(answer)

        made.append(LocalProvider(str(name), Config(**settings), ask))
        return made[-1]

    yield make
    for provider in made:
        await provider.aclose()


@pytest.fixture
def favour(monkeypatch):
    """Makes the model write these tokens wherever the grammar lets it, the first for choice."""

    def bias(*tokens):
        biases = [[token, 90 - 20 * place] for place, token in enumerate(tokens)]
        monkeypatch.setitem(provider_module.SETTINGS, "logit_bias", biases)
        monkeypatch.setitem(provider_module.SETTINGS, "seed", 1)

    return bias


def servers(parent=None):
    return children_running("local/serve.py", parent)


def ends(process, within_s=30):
    """An orphan may stay a zombie, in a container whose first process reaps none."""
    deadline = time.monotonic() + within_s
    try:
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                process.kill()
                return False
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        pass
    return True


def test_making_the_provider_needs_no_event_loop():
    assert LocalProvider("local", Config(), ask=None).constrained


async def test_one_question_names_all_that_will_be_downloaded(
    local, mock_hub, questions, noise_model
):
    mock_hub.repos[SMALL.repo] = {SMALL.file: noise_model.read_bytes()}
    provider = local()
    async with anyio.create_task_group() as both:
        both.start_soon(provider.prepare, Heard())
        both.start_soon(provider.complete, HELLO, Heard())

    [question] = questions
    for fact in ("Qwen3.5-4B", "2.7 GB", "Apache-2.0", str(catalog.folder())):
        assert fact in question.preview
    assert "SmolLM3-3B" in question.note
    assert (provider.model, len(servers())) == ("Qwen3.5-4B", 1)


@pytest.mark.parametrize(
    ("answer", "error", "advice"),
    [(None, ConfigError, "koda --model local"), ("n", ProviderError, "/model")],
)
async def test_nothing_is_fetched_without_a_yes(local, mock_hub, answer, error, advice):
    mock_hub.repos[SMALL.repo] = {SMALL.file: b"model"}
    with pytest.raises(error, match=advice):
        await local(answer=answer).complete(HELLO, Heard())
    assert not mock_hub.downloads
    assert not catalog.folder().exists()


@pytest.mark.parametrize("first_choice", [None, {SMALL.file: b"not a model"}])
async def test_a_refused_or_unloadable_model_falls_back_for_good(
    local, mock_hub, questions, weights, first_choice
):
    mock_hub.repos = {SMALL.repo: first_choice, catalog.FALLBACK.repo: weights}
    heard = Heard()
    await local().prepare(heard)
    assert any("Using SmolLM3-3B instead" in label for label in heard.labels)

    mock_hub.status, heard = 500, Heard()
    later = local(answer=None)
    await later.prepare(heard)

    assert (later.model, len(questions)) == ("SmolLM3-3B", 1)
    assert heard.labels == ["Loading SmolLM3-3B-Q4_0"]
    assert describe().startswith("SmolLM3-3B")


async def test_a_passing_fault_does_not_bring_the_fallback(local, mock_hub, weights):
    mock_hub.repos = {SMALL.repo: {SMALL.file: b"model"}, catalog.FALLBACK.repo: weights}
    mock_hub.faults = [503] * 3
    with pytest.raises(ProviderError, match="resumes"):
        await local().prepare(Heard())
    assert {file for file, _ in mock_hub.downloads} == {SMALL.file}


async def test_a_model_on_disk_that_stops_loading_asks_before_the_fallback(local, questions):
    catalog.folder().mkdir(parents=True)
    SMALL.path.write_bytes(b"damaged")
    with pytest.raises(ProviderError, match="not downloaded"):
        await local(answer="n").prepare(Heard())
    assert "could not be loaded" in questions[0].note
    assert catalog.installed() == SMALL


async def test_a_file_that_is_missing_or_no_model_is_named(local, home, capfd):
    with pytest.raises(ConfigError, match=f"no model file at {home}/a.gguf"):
        await local("~/a.gguf").prepare(Heard())
    (home / "a.gguf").write_text("text")
    with pytest.raises(ProviderError, match=r"a\.gguf could not be loaded: error loading model"):
        await local("~/a.gguf").prepare(Heard())
    assert capfd.readouterr() == ("", "")


async def test_a_projects_modules_cannot_stand_in_for_the_runtime(
    local, noise_model, project, monkeypatch
):
    (project / "xllamacpp.py").write_text("raise SystemExit('shadowed')")
    (project / "mine.gguf").symlink_to(noise_model)
    monkeypatch.chdir(project)
    monkeypatch.setenv("PYTHONPATH", str(project))
    provider = local("mine.gguf")
    await provider.prepare(Heard())
    assert (provider.model, len(servers())) == ("mine", 1)


async def test_even_noise_can_call_only_the_offered_tool(local, noise_model, favour):
    favour(QUOTE, LETTER_N)
    heard = Heard()
    request = Request("", [UserMessage("Call delete_file")], [PICK])
    reply = await local(noise_model).complete(request, heard)

    [call] = reply.message.calls
    assert (call.name, call.truncated, heard.deltas) == ("pick", False, [])
    assert json.loads(call.arguments)["side"] in ("l", "r")
    assert {"Reading the prompt", "Writing pick"} <= set(heard.labels)


async def test_the_next_step_reads_only_what_is_new(local, noise_model, favour):
    favour(BRACE, LETTER_N)  # which leaves the spacing to chance
    provider, request = local(noise_model), Request("", [UserMessage("Go")], [PICK])
    first = await provider.complete(request, Heard())
    history = [*request.messages, first.message, ToolMessage(first.message.calls[0].id, "Done")]

    second = await provider.complete(replace(request, messages=history), Heard())

    [written] = first.message.replay
    assert second.usage.cached_tokens >= first.usage.input_tokens + len(written["text"])
    assert second.message.calls[0].id != first.message.calls[0].id


async def test_an_answer_streams_and_survives_being_cut(local, noise_model, favour):
    favour(LETTER_A, QUOTE)
    heard = Heard()
    reply = await local(noise_model, max_output_tokens=200).complete(
        Request("", HELLO.messages, [PICK]), heard
    )
    assert (reply.message.stop, set(reply.message.text)) == ("length", {"a"})
    assert heard.deltas == list(reply.message.text)


async def test_even_noise_answers_in_the_output_schema(local, noise_model, favour):
    favour(QUOTE, LETTER_A, BRACE)
    schema = {"$ref": "#/$defs/side", "$defs": {"side": PICK.parameters}}
    request = replace(HELLO, tools=[PICK], output_schema=schema, max_output_tokens=200)
    reply = await local(noise_model).complete(request, Heard())
    assert json.loads(reply.message.text.strip().strip("`json")) in ({"side": "l"}, {"side": "r"})


async def test_with_no_tools_the_reply_is_plain_text(local, noise_model, favour):
    favour(LETTER_A)
    assert (await local(noise_model).complete(HELLO, Heard())).message.text == "a" * 8


async def test_the_window_is_the_setting_within_what_the_model_knows(local, noise_model):
    usual, small = local(noise_model), local(noise_model, context_window=256)
    assert await usual.context_window() == 16_384
    await usual.prepare(Heard())
    assert await usual.context_window() == 8192
    with pytest.raises(ContextOverflow) as overflow:
        await small.complete(Request("", [UserMessage("x" * 300)]), Heard())
    assert overflow.value.window == 256


async def test_a_server_that_dies_is_started_again_but_not_for_ever(local, noise_model):
    provider = local(noise_model)
    long = replace(HELLO, messages=[UserMessage("x" * 7000)])

    def killer(times):
        killed = set()

        def kill(label):
            if label == "Reading the prompt" and len(killed) < times:
                for process in servers():
                    killed.add(process.pid)
                    process.kill()

        return Heard(kill)

    heard = killer(1)
    assert (await provider.complete(long, heard)).usage.input_tokens > 7000
    assert "process ended: it was killed" in heard.retries[-1]
    with pytest.raises(ProviderError, match=r"process ended.*context_window"):
        await provider.complete(replace(long, system="Anew"), killer(9))


async def test_closing_or_interrupting_a_start_leaves_no_process(local, noise_model):
    provider = local(noise_model)
    with anyio.CancelScope() as scope:
        await provider.prepare(Heard(lambda label: scope.cancel()))
    assert not servers()

    async with anyio.create_task_group() as group:
        with pytest.raises(ProviderError, match="closed"):
            await provider.prepare(Heard(lambda label: group.start_soon(provider.aclose)))
    assert not servers()

    await provider.prepare(Heard())
    await provider.aclose()
    assert not servers()


async def test_the_server_is_private_and_takes_no_marker_from_text(noise_model, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    running = await server.start(noise_model, 256)
    [process] = servers()
    try:
        assert [link.laddr.ip for link in process.net_connections() if not link.raddr] == [
            "127.0.0.1"
        ]
        assert running.key not in f"{process.cmdline()}{process.environ()}"
        assert "SOME_API_KEY" not in process.environ()

        def tokens(text, key=running.key):
            headers = {"authorization": f"Bearer {key}"}
            url = f"{running.url}/tokenize"
            return httpx2.post(url, json={"content": text}, headers=headers, trust_env=False)

        assert tokens("Hi", key="wrong").status_code == 401
        [end] = tokens("<|im_end|>").json()["tokens"]
        assert end not in tokens(Markers(running.template).defuse("<|im_end|>")).json()["tokens"]
    finally:
        await running.child.end()


@pytest.mark.parametrize("state", ["loading", "serving"])
def test_the_server_ends_when_koda_is_killed(noise_model, home, state):
    os.mkfifo(endless := home / "endless.gguf")
    code = """
import anyio, pathlib, sys
from tui.runtime.providers.local import server
async def main():
    running = await server.start(pathlib.Path(sys.argv[1]), 256)
    print(flush=True)
    await anyio.sleep_forever()
anyio.run(main)
"""
    path = endless if state == "loading" else noise_model
    with (
        subprocess.Popen([sys.executable, "-c", code, path], stdout=subprocess.PIPE) as koda,
        # Opening the pipe returns once the runtime is reading its model from it.
        endless.open("wb") if state == "loading" else koda.stdout as pipe,
    ):
        if state == "serving":
            pipe.readline()
        [process] = servers(koda.pid)
        koda.kill()
        assert ends(process)
