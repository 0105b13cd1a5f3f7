"""The model services that koda knows by name."""

import os
import re
from dataclasses import dataclass

from tui.runtime.config.models import Config
from tui.runtime.util import secrets


@dataclass(frozen=True)
class Preset:
    label: str
    url: str
    api: str = "chat"
    key_variables: tuple[str, ...] = ()
    url_variable: str = ""
    serves: str = ""  # a pattern for the model names that need no PROVIDER: before them
    models: tuple[str, ...] = ()  # offered without asking the service, best first
    other_urls: tuple[str, ...] = ()  # where discovery also looks
    token_variable: str = ""  # holds a bearer token for the address in `url_variable` alone
    headers_variable: str = ""  # holds lines of the form "Name: value"

    @property
    def hosted(self) -> bool:
        return self.url.startswith("https:")

    @property
    def key_variable(self) -> str | None:
        """The first of its variables that is set."""
        return next((name for name in self.key_variables if os.getenv(name, "").strip()), None)

    @property
    def moved_to(self) -> str:
        """The address that its own variable names, if any."""
        given = os.getenv(self.url_variable, "").strip()
        if not given or "://" in given:
            return given
        port = "" if self.hosted or ":" in given else self.url[self.url.rindex(":") :]
        return f"{'https' if self.hosted else 'http'}://{given}{port}"


PRESETS = {
    "anthropic": Preset(
        "Anthropic",
        "https://api.anthropic.com",
        "anthropic",
        ("ANTHROPIC_API_KEY",),
        "ANTHROPIC_BASE_URL",
        serves=r"claude-",
        models=("claude-sonnet-5-6", "claude-opus-5-6", "claude-haiku-5-5", "claude-fable-5-2"),
        token_variable="ANTHROPIC_AUTH_TOKEN",
        headers_variable="ANTHROPIC_CUSTOM_HEADERS",
    ),
    "openai": Preset(
        "OpenAI",
        "https://api.openai.com/v1",
        "responses",
        ("OPENAI_API_KEY",),
        "OPENAI_BASE_URL",
        serves=r"gpt-(\d|daybreak)|o\d(-|$)|codex-",
        models=("gpt-6.2-sol", "gpt-6.3-astra", "gpt-6-luna"),
    ),
    "gemini": Preset(
        "Gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        serves=r"gemini-",
        models=("gemini-pro-latest", "gemini-flash-latest"),
    ),
    "deepseek": Preset(
        "DeepSeek",
        "https://api.deepseek.com",
        key_variables=("DEEPSEEK_API_KEY",),
        serves=r"deepseek-[^:/]*$",
        models=("deepseek-v4-pro", "deepseek-flash"),
    ),
    "openrouter": Preset(
        "OpenRouter",
        "https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        serves=r"[a-z0-9~-]+/[^/]+$",
        models=("openrouter/auto",),
    ),
    "xai": Preset(
        "xAI",
        "https://api.x.ai/v1",
        "responses",
        ("XAI_API_KEY",),
        serves=r"grok-",
        models=("grok-4.7",),
    ),
    "mistral": Preset(
        "Mistral",
        "https://api.mistral.ai/v1",
        key_variables=("MISTRAL_API_KEY",),
        serves=r"(mi(ni)?|magi|code|dev)stral-[^:/]*$",
        models=("mistral-medium-latest", "mistral-large-latest"),
    ),
    "moonshot": Preset(
        "Moonshot",
        "https://api.moonshot.ai/v1",
        key_variables=("MOONSHOT_API_KEY",),
        serves=r"kimi-[^:/]*$",
        models=("kimi-k3", "kimi-k2.7-code"),
    ),
    "minimax": Preset(
        "MiniMax",
        "https://api.minimax.io/anthropic",
        "anthropic",
        ("MINIMAX_API_KEY",),
        serves=r"MiniMax-[^:/]*$",
        models=("MiniMax-M4", "MiniMax-M3"),
    ),
    "groq": Preset(
        "Groq",
        "https://api.groq.com/openai/v1",
        key_variables=("GROQ_API_KEY",),
        models=("openai/gpt-oss-120b",),
    ),
    "cerebras": Preset(
        "Cerebras",
        "https://api.cerebras.ai/v1",
        key_variables=("CEREBRAS_API_KEY",),
        models=("gpt-oss-120b",),
    ),
    "together": Preset(
        "Together",
        "https://api.together.ai/v1",
        key_variables=("TOGETHER_API_KEY",),
        models=("moonshotai/Kimi-K3",),
    ),
    "fireworks": Preset(
        "Fireworks",
        "https://api.fireworks.ai/inference/v1",
        key_variables=("FIREWORKS_API_KEY",),
        models=("accounts/fireworks/models/kimi-k3",),
    ),
    "ollama": Preset("Ollama", "http://localhost:11434/v1", "ollama", url_variable="OLLAMA_HOST"),
    "lmstudio": Preset("LM Studio", "http://localhost:1234/v1", key_variables=("LM_API_TOKEN",)),
    "llamacpp": Preset(
        "llama.cpp",
        "http://localhost:8080/v1",
        key_variables=("LLAMA_API_KEY",),
        other_urls=("http://localhost:9931/v1",),
    ),
    "vllm": Preset("vLLM", "http://localhost:8000/v1"),
}


_NEEDED_BY_COMMANDS = re.compile(r"HOME|PATH|PWD|USER|LOGNAME|SHELL|TMPDIR|TZ|LANG|(LC|XDG)_\w+")


def key_variables(config: Config) -> set[str]:
    """Every variable that may hold a model service's key."""
    names = {name for one in PRESETS.values() for name in (*one.key_variables, one.token_variable)}
    for server in (config, *config.provider):
        names.add(server.api_key_env or "")
        for header, value in (server.headers or {}).items():
            names |= secrets.secret_variables(value, header)
    return names - {""}


def header_variables(config: Config) -> set[str]:
    """Every variable that fills in a header for a model service, whether it is secret or not."""
    names = {preset.headers_variable for preset in PRESETS.values()}
    for server in (config, *config.provider):
        for value in (server.headers or {}).values():
            names |= {found["variable"] for found in secrets.REFERENCE.finditer(value)}
    return {name for name in names if name and not _NEEDED_BY_COMMANDS.fullmatch(name)}
