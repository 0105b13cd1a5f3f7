"""Real models for the tests marked `live`. Import the fixtures that a test module needs.

Models are kept in the developer's own data folder, so each is downloaded once.
"""

import os

import pytest

from tui.runtime.protocol.questions import Answer
from tui.runtime.providers.local import catalog, server
from tui.runtime.providers.local.install import install
from tui.runtime.providers.local.launch import ModelLauncher
from tui.runtime.util import dirs

REAL_MODELS = catalog.folder()  # taken at import, before the `home` fixture replaces HOME

TINY = catalog.Model(
    "SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "SmolLM2-135M-Instruct-Q8_0.gguf",
    size=150_000_000,
    weights_size=272_000_000,
    quant="Q8_0",
)

# The server offers `tools` only with a template that shows it how a call is written.
TOOL_TEMPLATE = """\
{%- if tools %}<|im_start|>system
Call a function as <tool_call>
{"name": NAME, "arguments": OBJECT}
</tool_call>. The functions:
{% for tool in tools %}{{ tool.function | tojson }}
{% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}
{%- if message.role == 'tool' %}<|im_start|>user
<tool_response>{{ message.content }}</tool_response>
{%- else %}<|im_start|>{{ message.role }}
{{ message.content or '' }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
{%- endfor %}
{%- endif %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""


@pytest.fixture
def real_models(home):
    """Links the developer's models into the test's home, so that `local` finds or adds to them."""
    dirs.private(dirs.data_dir())
    catalog.folder().symlink_to(dirs.private(REAL_MODELS))


@pytest.fixture
async def built_in_model(real_models):
    """Agrees to the download if this machine needs one, so that `local` starts unasked."""

    async def agree(question):
        return Answer("y")

    if catalog.installed() is None:
        running = await ModelLauncher("local", None, agree).launch(lambda label, fraction: None)
        await running.child.end()


@pytest.fixture
async def tiny_model(real_models, monkeypatch):
    """The path of a real model that is quick, and too small to follow instructions."""
    monkeypatch.setenv(server.THREADS_VARIABLE, os.environ.get(server.THREADS_VARIABLE, "1"))
    await install(TINY, lambda label, fraction: None)
    return TINY.path


@pytest.fixture
async def llama_server(tiny_model):
    """llama.cpp's own server on the tiny model: `.url` (without /v1), `.key` and `.window`."""
    running = await server.start(tiny_model, 2048, TOOL_TEMPLATE)
    yield running
    await running.child.end()
