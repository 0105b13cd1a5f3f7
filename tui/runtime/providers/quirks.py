"""How models and servers differ, as data: what is known ahead, and what a rejection teaches."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Quirks:
    window: int | None = None  # when the server doesn't tell; a family gets its smallest
    images: bool = True
    plain_schemas: bool = False  # only the keywords that every parser knows
    # Chat Completions
    cap_field: str = "max_tokens"
    asks_usage: bool = True
    asks_caching: bool = False
    always_reasoning_content: bool = False
    signs_calls: bool = False
    no_effort_with_tools: bool = False
    user_after_tool: bool = True
    # Responses
    reasons: bool = False
    summaries: bool = True
    names_cache: bool = False
    # Anthropic
    output_cap: int = 8_192
    thinking: Literal["adaptive", "budget"] | None = None
    binds_thinking: bool = False


# Matched against "host model", in order; later rows win.
KNOWN: tuple[tuple[str, dict[str, Any]], ...] = (
    (r"^api\.openai\.com ", {"cap_field": "max_completion_tokens", "names_cache": True}),
    (r"[ /]gpt-4(o|-turbo)", {"window": 128_000}),
    (r"[ /]gpt-4\.1", {"window": 1_047_576}),
    (r" (o\d(-|$)|gpt-[5-9]|codex-)", {"cap_field": "max_completion_tokens", "reasons": True}),
    (r"[ /]o\d(-|$)", {"window": 200_000}),
    (r"[ /]gpt-[5-9]", {"window": 272_000}),
    (r"[ /]gpt-.*-chat", {"window": 128_000, "reasons": False}),
    (r"claude-", {"window": 200_000}),
    (r"claude-(3-7|[a-z]+-[4-9])", {"thinking": "budget", "output_cap": 32_000}),
    (r"claude-[a-z]+-(4-[6-9]\b|[5-9])", {"thinking": "adaptive"}),
    (r"claude-[a-z]+-(5-[1-9]\b|[6-9])", {"binds_thinking": True}),
    (r"^openrouter\.ai ~?anthropic/", {"asks_caching": True}),
    (r"[ /]gemini-", {"window": 1_048_576, "plain_schemas": True}),
    (r" (models/)?gemini-(?![12])", {"signs_calls": True}),
    (r" deepseek-", {"always_reasoning_content": True}),
    (r"^api\.deepseek\.com deepseek-(flash|v[4-9])", {"window": 1_000_000}),
)

# What a rejection says, what to do differently, and what the user is told.
LESSONS: tuple[tuple[str, dict[str, Any], str], ...] = (
    (r"stream_options", {"asks_usage": False}, "The server doesn't report usage"),
    (r"cache_control", {"asks_caching": False}, "The server doesn't take cache marks"),
    (
        r"use .?max_completion_tokens",
        {"cap_field": "max_completion_tokens"},
        "The server names the output limit differently",
    ),
    (r"max_tokens: \d+ > \d+", {"output_cap": 4_096}, "The model writes shorter replies"),
    (
        r"tools with reasoning_effort",
        {"no_effort_with_tools": True},
        'The model can\'t reason with tools unless api = "responses"',
    ),
    (
        r"roles must alternate|role .user. after role .tool",
        {"user_after_tool": False},
        "The model wants turns to alternate",
    ),
    (r"reasoning.summar", {"summaries": False}, "The model's reasoning can't be shown"),
    (
        r"block_binding|anthropic-beta",
        {"binds_thinking": False},
        "The server doesn't take thinking controls",
    ),
    (
        r"thinking\S* is not supported|not support (\w+ )?thinking",
        {"thinking": None},
        "The model doesn't think aloud",
    ),
    (
        r"reasoning_content.*(passed back|missing)|missing.*reasoning_content",
        {"always_reasoning_content": True},
        "The model wants its reasoning back",
    ),
    (r"missing.*thought_signature", {"signs_calls": True}, "The model wants signed calls"),
    (
        r"function_declarations|invalid schema|schema conversion",
        {"plain_schemas": True},
        "The server needs simpler tool schemas",
    ),
    (
        r"image|\bvision|multi-?modal|content.{0,20}must be a string",
        {"images": False},
        "The model didn't accept an image, so images are left out",
    ),
)


def known(host: str, model: str) -> Quirks:
    quirks = Quirks()
    for pattern, changes in KNOWN:
        if re.search(pattern, f"{host} {model}", re.IGNORECASE):
            quirks = replace(quirks, **changes)
    return quirks


def lessons(quirks: Quirks, rejection: str) -> list[tuple[Quirks, str]]:
    """The changes that might answer a rejection, each with its reason."""
    return [
        (replace(quirks, **changes), reason)
        for pattern, changes, reason in LESSONS
        if re.search(pattern, rejection, re.IGNORECASE)
    ]
