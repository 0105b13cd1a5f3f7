"""What a failed request means: try again, make room, or tell the user the cause and the fix."""

import json
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from tui.runtime.providers.base import ContextOverflow, ProviderError
from tui.runtime.providers.endpoints import Endpoint
from tui.runtime.util.secrets import redact
from tui.runtime.util.text import one_line

MAX_ATTEMPTS = 6
FIRST_WAIT_S, MAX_BACKOFF_S, MAX_WAIT_S = 0.5, 8.0, 120.0
SEARCHED_CHARS = 4_000

OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|exceeds? (the )?(available |model's )?context"
    r"|prompt (is )?too long|request_too_large|maximum (context|prompt|model) length"
    r"|input token count.*exceeds the maximum|(greater|longer) than the context length"
    r"|context (size|length) (has been )?exceeded|context length of only"
)
WINDOW = (
    r"n_ctx\W+(\d+)|context (?:length|size) (?:is |of only |of |\()(\d+)|> (\d+) maximum"
    r"|tokens allowed \((\d+)|model length of (\d+)|context limit: \d+ \+ \d+ > (\d+)"
)
UNPAID = (
    r"insufficient_quota|enforced_spend_limit_reached|billing_error|credit balance"
    r"|insufficient balance"
)
BAD_KEY = r"api key not valid|authentication_error|permission_error"
TOP_UP = "Check the account's credit and limits, or choose another model with /model."
# Inside a 200 there is no status to tell that asking again is of no use.
LASTING = (
    r'invalid_(request|prompt)|not_found_error|"code": ?"?(40[0-4]\b|\w*(image|policy|residency))'
)
# What is said, and its fix. None of these passes with time.
FIXES = (
    (r"--jinja", "Start llama.cpp's server with --jinja."),
    (r"enable-auto-tool-choice", "Start vLLM with --enable-auto-tool-choice --tool-call-parser."),
    (r"does not support tools|support tool use", "Choose a model that calls tools, with /model."),
    (r"requires more system memory", "Set a smaller context_window, or choose a smaller model."),
    (r"try pulling it", "Fetch it with `ollama pull`, or choose another with /model."),
    (
        r"model_not_found|(invalid|unknown|not a valid) model|\"model: "
        r"|model.{0,100}(not found|not exist)",
        "Choose a model that it has, with /model or --model.",
    ),
    (UNPAID, TOP_UP),
)


class Transient(Exception):
    """Worth another try."""

    def __init__(
        self,
        cause: str,
        fix: str = "Try again, or choose another model with /model.",
        *,
        wait_s: float | None = None,
        attempts: int = MAX_ATTEMPTS,
    ) -> None:
        self.cause, self.fix, self.wait_s, self.attempts = cause, fix, wait_s, attempts

    def wait_after(self, attempt: int) -> float:
        """How long to wait, if the limits allow another try."""
        if attempt >= self.attempts:
            raise ProviderError(f"{self.cause} (tried {attempt} times). {self.fix}")
        if self.wait_s is None:
            backoff = min(FIRST_WAIT_S * 2.0 ** (attempt - 1), MAX_BACKOFF_S)
            return backoff * random.uniform(0.75, 1)
        if self.wait_s > MAX_WAIT_S:
            raise ProviderError(f"{self.cause}. It asks to wait {self.wait_s:.0f} s. {self.fix}")
        return self.wait_s


class Rejection(Exception):
    """The server answered with an error: by its status, or inside a 200."""

    def __init__(self, status: int, body: str, headers: Mapping[str, str] = {}) -> None:
        self.status, self.headers = status, headers
        body = redact(body)
        self.text = body[:SEARCHED_CHARS]
        self.message = one_line(_message(body), 300).rstrip(". ") or "no reason given"

    def says(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, self.text, re.IGNORECASE)

    @property
    def overflowed(self) -> bool:
        return self.status == 413 or (self.status != 429 and bool(self.says(OVERFLOW)))

    def meaning(self, endpoint: Endpoint) -> ProviderError | Transient:
        status = "reported an error" if self.status == 200 else f"answered {self.status}"
        cause = f"{endpoint.address} {status}: {self.message}"
        if self.overflowed:
            told = self.says(WINDOW)
            window = int(next(filter(None, told.groups()))[:12]) if told else None
            fix = "Use /compact, or give the model a larger context."
            return ContextOverflow(f"{cause}. {fix}", window or None)
        if remedy := self._fix(endpoint):
            return ProviderError(f"{cause}. {remedy}")
        passing = self.status in (408, 409, 429) or self.status >= 500
        if self.status == 200:
            passing = not self.says(LASTING)
        if {"true": True, "false": False}.get(self.headers.get("x-should-retry", ""), passing):
            return Transient(cause, wait_s=_asked_wait(self.headers))
        if self.status in (404, 405) or 300 <= self.status < 400:
            return ProviderError(f"{cause}. Check api and base_url, which usually ends in /v1.")
        return ProviderError(f"{cause}. Try another model with /model, or start over with /new.")

    def _fix(self, endpoint: Endpoint) -> str | None:
        if self.status in (401, 403) or self.says(BAD_KEY):
            if endpoint.key_variable:
                return f"Check the key in {endpoint.key_variable}, and what it may use."
            return "Put its key in a variable, and name that as api_key_env beside base_url."
        if self.status == 402:
            return TOP_UP
        return next((fix for pattern, fix in FIXES if self.says(pattern)), None)


def _message(body: str) -> str:
    """The sentence inside an error body, which servers nest in many ways."""
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return re.sub(r"<[^<>]*>", " ", body[:SEARCHED_CHARS]).strip()
    while value and isinstance(value, dict | list):
        if isinstance(value, list):
            value = value[0]
            continue
        match value:  # OpenRouter's own message says nothing
            case {"metadata": {"raw": str(upstream)}} if upstream:
                return _message(upstream)
        value = value.get("error") or value.get("message") or value.get("detail") or str(value)
    return str(value or "")


def _asked_wait(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value := headers.get(name, "")):
            return float(value) * unit
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    return None
