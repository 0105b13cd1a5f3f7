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

RATE_LIMIT_FACTOR = 8  # on the backoff, so that the attempts outlast a limit for each minute

OVERFLOW = (
    r"context[_ ]?(size|length|window)[_ ]?(has been |is )?exceed|exceed_context_size"
    r"|exceeds? (the )?(available |model'?s )?(maximum )?context"
    r"|(prompt|input) (is )?too long|request_too_large|maximum (context|prompt|model) length"
    r"|input token count.*exceeds the maximum|(greater|longer) than the (model'?s )?context length"
    r"|context length of only|reduce the length of the (messages|prompt)"
    r"|token count of \d+ exceeds the limit|exceeded model token limit|range of input length"
    r"|prompt exceeds max length|maximum allowed input length|configured context size is"
    r"|decoded body exceeds|too many (input )?tokens|token limit exceeded"
    r"|too many images|too much media"
)
WINDOW = (
    r"n_ctx\W+(\d+)|context (?:length|size) (?:is |of only |of |\()(\d+)|> (\d+) maximum"
    r"|tokens allowed \((\d+)|model length of (\d+)|context limit: \d+ \+ \d+ > (\d+)"
    r"|(?:exceeds the limit of|token limit:|input length of|prompt length is) (\d+)"
    r"|input length should be \[1, ?(\d+)|with (\d+) maximum context|max input tokens=(\d+)"
)
RATE_LIMITED = r"rate.?limit|tokens per (min|day)|throttl|too many requests|please wait"
BLOCKED = r"moderation|flagged|content.(policy|filter)|guardrail"
STATED_WAIT = (
    r"(?:retry_?delay|retry.(?:in|after)|try again (?:in|after))\W{1,6}([\d.][^,\"]{0,30})"
)
DURATION = r"(\d+(?:\.\d+)?) ?(ms|milli|h|m|s|)[a-z]* ?"
SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "": 1, "m": 60, "h": 3_600}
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
# A pattern of an error message, and its fix. Retrying helps with none of these.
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
        backoff_factor: int = 1,
    ) -> None:
        self.cause, self.fix, self.wait_s, self.attempts = cause, fix, wait_s, attempts
        self.backoff_factor = backoff_factor

    def wait_after(self, attempt: int) -> float:
        """How long to wait, if the limits allow another try."""
        if attempt >= self.attempts:
            raise ProviderError(f"{self.cause} (tried {attempt} times). {self.fix}")
        if self.wait_s is None:
            backoff = min(FIRST_WAIT_S * 2.0 ** (attempt - 1), MAX_BACKOFF_S)
            return backoff * self.backoff_factor * random.uniform(0.75, 1)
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
        if self.status == 429 or self.says(RATE_LIMITED):
            return False
        return self.status == 413 or bool(self.says(OVERFLOW))

    @property
    def key_may_have_expired(self) -> bool:
        return self.status == 401 or (self.status == 403 and not self.says(BLOCKED))

    @property
    def refuses_protocol(self) -> bool:
        """Whether the same request might pass at another of the server's paths."""
        unsupported = self.status in (400, 403) and self.says(r"support|not allowed|route")
        return bool(unsupported) or self.status in (404, 405, 501)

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
        if self.says("tool_use_failed"):  # the model wrote a bad call, and may do better next time
            passing = True
        if {"true": True, "false": False}.get(self.headers.get("x-should-retry", ""), passing):
            wait_s = _asked_wait(self.headers)
            factor = RATE_LIMIT_FACTOR if self.status == 429 or self.says(RATE_LIMITED) else 1
            wait_s = self._stated_wait() if wait_s is None else wait_s
            return Transient(cause, wait_s=wait_s, backoff_factor=factor)
        if self.status in (404, 405) or 300 <= self.status < 400:
            return ProviderError(f"{cause}. Check api and base_url, which usually ends in /v1.")
        return ProviderError(f"{cause}. Try another model with /model, or start over with /new.")

    def _stated_wait(self) -> float | None:
        """The longest wait that the body names, in forms such as "41.2s" and "1m30s"."""
        waits = []
        for text in re.findall(STATED_WAIT, self.text, re.IGNORECASE):
            if run := re.match(f"({DURATION})+", text.lower()):
                waits.append(sum(float(n) * SECONDS[u] for n, u in re.findall(DURATION, run[0])))
        return max(waits, default=None)

    def _fix(self, endpoint: Endpoint) -> str | None:
        if self.status in (400, 403) and self.says(BLOCKED):
            return "The service's content policy blocked this. Use /rewind, or another model."
        if self.status == 403 and self.says(r"country|region|territory"):
            return "The service is not offered where this request came from. Use another model."
        if self.status == 413:  # it is no overflow, so the request alone is over a rate limit
            return "The request is over the account's rate limit. Use /compact, or raise the limit."
        if self.status in (401, 403) or self.says(BAD_KEY):
            if endpoint.key_command:
                return "Check the key that api_key_command prints, and what it may use."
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
