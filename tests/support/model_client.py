"""The caller's side of a provider, for the providers' own tests."""

from tui.runtime.protocol.messages import ToolSpec, UserMessage
from tui.runtime.providers.base import Request

APIS = ("chat", "responses", "anthropic")
MODELS = {
    "chat": "qwen3",
    "responses": "gpt-5.5",
    "anthropic": "claude-opus-5-6",
    "ollama": "qwen3",
}
READ = ToolSpec(
    "read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}}
)
HELLO = (UserMessage("Hello"),)


class Heard:
    def __init__(self):
        self.texts, self.thoughts, self.steps, self.retries = [], [], [], []

    def text(self, delta):
        self.texts.append(delta)

    def reasoning(self, delta):
        self.thoughts.append(delta)

    def progress(self, label, fraction):
        self.steps.append((label, fraction))

    def retrying(self, reason, attempt, wait_s):
        self.texts, self.thoughts = [], []
        self.retries.append((reason, attempt, wait_s))


async def complete(provider, messages=HELLO, heard=None, system="Be brief.", tools=(READ,), **more):
    return await provider.complete(Request(system, messages, tools, **more), heard or Heard())


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
