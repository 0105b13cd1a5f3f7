"""Limits, abilities and prices of hosted models, from a table that ships with koda.

`make catalog` generates `catalog.json`. Its source and licence are in `catalog.LICENSE`.
"""

import json
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

TABLE = Path(__file__).with_name("catalog.json")
MAKERS = ("anthropic", "openai", "gemini", "deepseek", "xai", "mistral", "moonshot", "minimax")
# Nobody hosts these families privately, so their maker's facts hold behind any gateway.
_CLOSED = re.compile(r"claude-|gpt-(?!oss)|o\d(-|$)|gemini-|grok-")
# A name that is not listed, such as an alias or a new version, is taken for a recent relative.
_RELATIVES = (
    (r"\bclaude-3|\bhaiku\b(?!-[5-9])", "claude-haiku-4-5"),
    (r"\b(claude|sonnet|opus)\b.*-4(-[0-5])?\b(?!-\d)", "claude-opus-4-5"),
    (r"\b(claude|sonnet|opus|fable)\b", "claude-opus-5"),
    (r"\bgpt-.*-chat\b", "gpt-4o"),
    (r"\b(gpt-?[5-9]|codex\b)", "gpt-5-4"),
    (r"\bgemini-", "gemini-pro-latest"),
)
# Open models are often named after the closed one whose answers they were tuned on.
_OPEN_WEIGHTS = re.compile(r"qwen|llama|gemma|glm|stral|deepseek|distill|gguf|\b\d+b\b")
RELATIVE_WINDOW = 200_000  # no current model of those families has less


@dataclass(frozen=True)
class Rates:
    """US dollars for a million tokens, in a request whose prompt is over `above` tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    above: int = 0


@dataclass(frozen=True)
class ModelFacts:
    name: str  # as `normalise` spells it
    window: int
    output_cap: int
    vision: bool
    efforts: tuple[str, ...]  # the levels that it accepts, lowest first
    adaptive: bool  # whether Messages takes an effort for it, instead of a thinking budget
    rates: tuple[Rates, ...]


def normalise(name: str) -> str:
    """One spelling for a model, without the prefixes, dates and tags that gateways add."""
    name = name.lower().rpartition("/")[2].removeprefix("~")
    name = re.sub(r"^([a-z-]+\.)+(?=[a-z])", "", name)  # Bedrock's region and maker
    name = re.sub(r"(-v\d+)?:.*|@.*", "", name)
    return re.sub(r"-20\d\d-?\d\d-?\d\d$", "", re.sub(r"[._ ]", "-", name))


def look_up(model: str, service: str = "", *, hosted: bool = False) -> ModelFacts | None:
    """The facts at `service`, which is a preset's name; else what holds for the model anywhere."""
    name, table = normalise(model), _table()
    if name in table.get(service, ()):
        return _facts(service, name)
    is_closed = bool(_CLOSED.match(name))
    for source in (*MAKERS, *(["openrouter"] if hosted or is_closed else ())):
        if name in table[source]:
            facts = _facts(source, name)
            if is_closed and source == "openrouter":  # which lists windows that take a beta flag
                return replace(facts, window=min(facts.window, RELATIVE_WINDOW))
            return facts if is_closed else replace(facts, rates=())
    relative = next((key for pattern, key in _RELATIVES if re.search(pattern, name)), name)
    if relative != name and not _OPEN_WEIGHTS.search(name) and (guess := look_up(relative)):
        return replace(guess, window=min(guess.window, RELATIVE_WINDOW), rates=())
    return None


def writes_patches(model: str) -> bool:
    """Whether the model was trained to edit files with `apply_patch`."""
    name = normalise(model)
    is_gpt = re.search(r"\b(gpt-?[5-9]|gpt-daybreak|codex\b)", name)
    return bool(is_gpt) and not _OPEN_WEIGHTS.search(name)


@cache
def _table() -> dict[str, dict[str, Any]]:
    table: dict[str, dict[str, Any]] = json.loads(TABLE.read_bytes())
    return table


def _facts(service: str, name: str) -> ModelFacts:
    window, output_cap, abilities, efforts, *rates = _table()[service][name]
    vision, adaptive = "vision" in abilities, "adaptive" in abilities
    tiers = tuple(Rates(*tier) for tier in rates)
    return ModelFacts(name, window, output_cap, vision, tuple(efforts.split()), adaptive, tiers)
