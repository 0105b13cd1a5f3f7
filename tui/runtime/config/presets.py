"""The model services that koda knows by name."""

import os
from dataclasses import dataclass

from tui.runtime.config.models import Config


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
        models=("claude-sonnet-5-6", "claude-opus-5-6", "claude-haiku-5-5"),
    ),
    "openai": Preset(
        "OpenAI",
        "https://api.openai.com/v1",
        "responses",
        ("OPENAI_API_KEY",),
        "OPENAI_BASE_URL",
        serves=r"gpt-\d|o\d(-|$)|codex-",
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


def key_variables(config: Config) -> set[str]:
    """Every variable that may hold a model service's key."""
    known = {name for preset in PRESETS.values() for name in preset.key_variables}
    named = {config.api_key_env, *(table.api_key_env for table in config.provider)}
    return known | {name for name in named if name}
