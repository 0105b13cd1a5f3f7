"""How models and servers differ, as data: what is known ahead, and what koda learns from errors."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from tui.runtime.protocol.agents import Effort
from tui.runtime.providers import catalog
from tui.runtime.providers.catalog import Rates
from tui.runtime.providers.endpoints import Endpoint

DEFAULT_EFFORT: Effort = "medium"
# Every level that a service has a word for, lowest first, and koda's name for it.
LEVELS: dict[str, Effort] = {
    "none": "off",
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "max",
    "max": "max",
}
USUAL_LEVELS = ("none", "low", "medium", "high")
MAX_OUTPUT_SHARE = 0.4  # of the window, as some services refuse a prompt plus cap that exceed it


@dataclass(frozen=True)
class Quirks:
    window: int | None = None
    output_cap: int | None = None
    rates: tuple[Rates, ...] = ()
    images: bool = True
    efforts: tuple[str, ...] | None = None  # None if unknown; empty if there is no such control
    plain_schemas: bool = False  # only the keywords that every parser knows
    output_schemas: bool = True
    schema_with_tools: bool = False  # elsewhere, an output schema would keep the model from calls
    # Chat Completions
    cap_field: str = "max_tokens"
    sends_cap: bool = False  # the server's own default is far below the model's limit
    effort_style: Literal["openai", "openrouter", "deepseek", "google", "llama.cpp"] = "openai"
    asks_usage: bool = True
    asks_caching: bool = False
    always_reasoning_content: bool = False
    signs_calls: bool = False
    no_effort_with_tools: bool = False
    user_after_tool: bool = True
    null_content: bool = True
    # Responses
    encrypts_reasoning: bool = True
    summaries: bool = True
    names_cache: bool = False
    freeform_patch: bool = False
    # Messages
    adaptive: bool = False
    binds_thinking: bool = False
    betas: bool = False
    eager_input: bool = False

    def level(self, wanted: Effort | None, *, assume_reasoning: bool = False) -> str | None:
        """The model's lowest level that is at least `wanted`, else its highest."""
        if self.efforts == () or not (self.efforts or wanted or assume_reasoning):
            return None
        order, levels = list(LEVELS), self.efforts or USUAL_LEVELS
        least = 0 if wanted == "off" else order.index(wanted or DEFAULT_EFFORT)
        return next((level for level in levels if order.index(level) >= least), levels[-1])


# Each pattern is matched against "HOST MODEL", with the model's catalogue name. Later rows win.
KNOWN: tuple[tuple[str, dict[str, Any]], ...] = (
    (
        r"^(\w+\.)?api\.openai\.com |\.azure\.com ",
        {"cap_field": "max_completion_tokens", "names_cache": True},
    ),
    (r" (o\d(-|$)|gpt-([5-9]|daybreak))", {"cap_field": "max_completion_tokens"}),
    (r" (o\d(-|$)|gpt-(?!oss)|claude-)", {"schema_with_tools": True}),
    (r" claude-", {"asks_caching": True, "betas": True, "eager_input": True}),
    (r" claude-[a-z]+-[5-9]", {"binds_thinking": True}),
    (r" gemini-", {"plain_schemas": True}),
    (r" gemini-(?![12])", {"signs_calls": True}),
    (r"\.googleapis\.com gemini-(?![12])", {"effort_style": "google"}),
    (r" (deepseek|kimi)-", {"always_reasoning_content": True}),
    (r"^api\.deepseek\.com ", {"effort_style": "deepseek"}),
    (r"^api\.(deepseek\.com|moonshot\.ai|together\.ai) ", {"sends_cap": True}),
    (r"^openrouter\.ai auto$", {"asks_caching": True}),  # it may choose Claude
    (
        r"^openrouter\.ai ",
        {
            "effort_style": "openrouter",
            "cap_field": "max_tokens",
            "signs_calls": False,
            "always_reasoning_content": False,
        },
    ),
    (r"^api\.(groq\.com|cerebras\.ai|mistral\.ai) ", {"always_reasoning_content": False}),
    (r"^api\.x\.ai ", {"summaries": False}),
)

# What a rejection says, what to do differently, and what the user is told.
LESSONS: tuple[tuple[str, dict[str, Any], str], ...] = (
    (r"stream_options", {"asks_usage": False}, "The server doesn't report usage"),
    (r"cache_control", {"asks_caching": False}, "The server doesn't take cache marks"),
    (r"prompt_cache_key", {"names_cache": False}, "The server doesn't take a cache key"),
    (
        r"use .?max_completion_tokens",
        {"cap_field": "max_completion_tokens"},
        "The server names the output limit differently",
    ),
    (
        r"tools with reasoning_effort",
        {"no_effort_with_tools": True},
        "The model can't reason with tools in Chat Completions",
    ),
    (
        r"roles must alternate|role .user. after role .tool",
        {"user_after_tool": False},
        "The model wants turns to alternate",
    ),
    (r"reasoning.summar", {"summaries": False}, "The model's reasoning can't be shown"),
    (
        r"encrypted.content.{0,20}not supported|\binclude\b.{0,40}(unsupported|not supported)"
        r"|(unsupported|unknown).{0,20}\binclude\b",
        {"encrypts_reasoning": False},
        "The model doesn't return its reasoning",
    ),
    (r"eager_input", {"eager_input": False}, "The server doesn't stream calls as they are written"),
    (r"block_binding", {"binds_thinking": False}, "The server doesn't take thinking controls"),
    (
        r"anthropic.beta|beta (flag|header)",
        {"betas": False},
        "The server doesn't take thinking controls",
    ),
    (
        r"\btools?\b.{0,80}\bcustom\b|\bcustom\b.{0,80}\btools?\b|\bgrammar\b",
        {"freeform_patch": False},
        "The server takes patches only as JSON",
    ),
    (
        r"response_format|json_schema|(output_config|text)\.format|structured output",
        {"output_schemas": False},
        "The server can't hold the answer to this schema",
    ),
    (
        r"use .{0,20}adaptive|thinking.type.enabled.{0,3} is not supported",
        {"adaptive": True},
        "The model takes an effort, not a thinking budget",
    ),
    (r"adaptive|output_config", {"adaptive": False}, "The model takes a thinking budget"),
    (r"thinking_(config|level)", {"effort_style": "openai"}, "The model's thoughts can't be shown"),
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
    (
        r"content.{0,60}(\bnull\b|NoneType|must be a string|valid string)",
        {"null_content": False},
        "The server wants text in every message",
    ),
)
_ABOUT_EFFORT = (
    r"reasoning.?effort|\beffort\b|thinking\S* (is )?not supported|not support (\w+ )?thinking"
    r"|thinking.type|(parameter|argument|field)\W{1,6}(reasoning|thinking)\b"
    r"|\b(reasoning|thinking)\W{1,4}extra inputs"
)
_OUTPUT_LIMIT = (
    r"max_tokens: \d+ > (\d+)"
    r"|max.(?:completion.|output.)?tokens.{0,120}?(?:at most|less than or equal to|<=|\[1, ?"
    r"|maximum (?:value |allowed )?(?:is|of)|limit of)\W{0,3}(\d{3,9})"
)


def known(endpoint: Endpoint, model: str) -> Quirks:
    quirks = Quirks(freeform_patch=catalog.writes_patches(model))
    name = catalog.normalise(model)
    if facts := catalog.look_up(model, endpoint.service, hosted=endpoint.hosted):
        name = facts.name
        quirks = replace(
            quirks,
            window=facts.window,
            output_cap=min(facts.output_cap, int(facts.window * MAX_OUTPUT_SHARE)),
            rates=facts.rates,
            images=facts.vision,
            efforts=facts.efforts,
            adaptive=facts.adaptive,
        )
    for pattern, changes in KNOWN:
        if re.search(pattern, f"{endpoint.host} {name}"):
            quirks = replace(quirks, **changes)
    return quirks


def lessons(quirks: Quirks, rejection: str, level: str | None) -> Iterator[tuple[Quirks, str]]:
    """The changes that might answer a rejection of a request at `level`, each with its reason."""
    if stated := re.search(_OUTPUT_LIMIT, rejection, re.IGNORECASE):
        cap = int(stated[1] or stated[2])
        yield replace(quirks, output_cap=cap), f"The model writes at most {cap:,} tokens at a time"
    about_effort = level and re.search(_ABOUT_EFFORT, rejection, re.IGNORECASE)
    words = set(re.findall(r"[a-z_]+", rejection.lower().replace("disabled", "none")))
    if about_effort and level in words:
        named = [one for one in LEVELS if one in words and one != level]
        others = named or [one for one in quirks.efforts or USUAL_LEVELS if one != level]
        yield replace(quirks, efforts=tuple(others)), f"The model has no effort level {level}"
    for pattern, changes, reason in LESSONS:
        if re.search(pattern, rejection, re.IGNORECASE):
            yield replace(quirks, **changes), reason
    if about_effort:
        yield replace(quirks, efforts=()), "The model's reasoning can't be controlled"
