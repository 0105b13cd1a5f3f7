"""The built-in model: llama.cpp in a child process, held to the offered tools by a grammar."""

from typing import TYPE_CHECKING, Any

from tui.runtime.providers.local.catalog import describe

if TYPE_CHECKING:
    from tui.runtime.providers.local.provider import LocalProvider

__all__ = ["LocalProvider", "describe", "is_local"]


def is_local(name: str) -> bool:
    plain = name.strip().lower()
    return plain == "local" or plain.endswith(".gguf")


def __getattr__(name: str) -> Any:
    """`is_local` is needed at start-up, and the provider's imports are slow."""
    if name != "LocalProvider":
        raise AttributeError(name)
    from tui.runtime.providers.local.provider import LocalProvider

    return LocalProvider
