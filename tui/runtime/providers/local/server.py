"""A running llama.cpp server, seen from koda's side."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_urlsafe

from anyio import to_thread

from tui.runtime.providers.base import ProviderError
from tui.runtime.providers.local import catalog
from tui.runtime.providers.local.child import Child
from tui.runtime.util import http, secrets
from tui.runtime.util.errors import ConfigError

THREADS_VARIABLE = "LLAMA_ARG_THREADS"
CACHE_SHARE = 16  # of memory, for the prompts of agents that take turns on the one slot


class LoadFailure(ProviderError):
    """The runtime ended before it served the model."""

    def __init__(self, path: Path, cause: str) -> None:
        self.reason = f"{path.name} could not be loaded: {cause}."
        super().__init__(
            f"{self.reason} Check that {path} is a whole GGUF file, and that there is memory for "
            "it; a smaller context_window needs less."
        )


@dataclass(frozen=True)
class Server:
    child: Child
    url: str
    key: str = field(repr=False)
    window: int  # what was asked for, or less if the model was trained on less
    template: str  # the chat template, and the tokens that open and close a text


async def start(path: Path, context: int, template: str = "") -> Server:
    """`template` replaces the chat template in the file."""
    key = secrets.remember(token_urlsafe(32))
    settings = {
        "path": str(path),
        "key": key,
        "context": context,
        "cache_mib": catalog.memory() // CACHE_SHARE // 2**20,
        "threads": _threads(),
        "template": template,
    }
    child = await Child.start("serve.py")
    try:
        await child.tell(json.dumps(settings))
        url = await child.hear()
        if url is None:
            raise LoadFailure(path, child.last_words())
        client = await to_thread.run_sync(lambda: http.client("model", trust_env=False))
        async with client:
            headers = {"authorization": f"Bearer {key}"}
            props = (await client.get(f"{url}/props", headers=headers, timeout=None)).json()
        markup = "\n".join(props[name] for name in ("chat_template", "bos_token", "eos_token"))
        return Server(child, url, key, props["default_generation_settings"]["n_ctx"], markup)
    except BaseException:
        await child.end()
        raise


def _threads() -> int:
    """0 leaves it to the runtime, which counts cores that this process may not be allowed."""
    if chosen := os.environ.get(THREADS_VARIABLE, "").strip():
        if not chosen.isdecimal():
            raise ConfigError(f"{THREADS_VARIABLE} is {chosen!r}. Set it to a number, or unset it.")
        return min(int(chosen), os.cpu_count() or 1)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return allowed if allowed != os.cpu_count() else 0
