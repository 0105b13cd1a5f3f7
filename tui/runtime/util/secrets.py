"""Secret values that koda has seen, so that they reach no screen, log, session or model."""

import json
import os
import re
import threading
from typing import TYPE_CHECKING
from urllib.parse import quote

from tui.runtime.util.errors import ConfigError

if TYPE_CHECKING:
    from tui.runtime.config.models import Config

_known: list[str] = []  # longest first
_remembering = threading.Lock()
# Blanking "true" or "postgres" would corrupt the code that the model reads and edits.
SHORTEST_SECRET = 8
_STOCK_VALUE = re.compile(
    r"postgres(ql)?|password|changeme|placeholder|anything|disabled|required|optional"
    r"|lm-studio|not-needed|no-key-required",
    re.IGNORECASE,
)
_PLAIN_WORD = re.compile("[a-z]{1,12}")
KEYRING_SERVICE = "koda"
REFERENCE = re.compile(
    r"\$\{(?:keyring:(?P<entry>[^{}]+)|(?P<variable>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?)\}"
)
_ORDINARY = re.compile(r"HOME|PATH|PWD|USER|LOGNAME|SHELL|TMPDIR|TZ|LANG|LC_\w+|XDG_\w+")
_SECRET_NAME = re.compile(
    r"(key|token)s?(?![a-z])|secret|passw|passphrase|credential|auth(?!or\b)|cookie"
    r"|\b(pat|pass|pwd)\b",
    re.IGNORECASE,
)


def remember(value: str) -> str:
    if len(value) >= SHORTEST_SECRET and not _STOCK_VALUE.fullmatch(value) and value not in _known:
        in_json = (json.dumps(value, ensure_ascii=escaped)[1:-1] for escaped in (True, False))
        in_url = quote(value, safe="", errors="replace")
        with _remembering:  # and replaced in one step, as other threads may be redacting
            _known[:] = sorted({*_known, value, *in_json, in_url}, key=len, reverse=True)
    return value


def _pattern_for(text: str) -> re.Pattern[str] | None:
    """None for the usual text, which holds no secret."""
    present = [re.escape(value) for value in _known if value in text]
    return re.compile("|".join(present)) if present else None


def redact(text: str) -> str:
    return pattern.sub("[redacted]", text) if (pattern := _pattern_for(text)) else text


class Redactor:
    """For text that comes in pieces: an end that may be the start of a secret is held back."""

    def __init__(self) -> None:
        self._tail = ""

    @property
    def held(self) -> str:
        return redact(self._tail)

    def feed(self, piece: str) -> str:
        text = self._tail + piece
        cut, pattern = _start_of_unfinished(text, 0), _pattern_for(text)
        for match in pattern.finditer(text) if pattern else ():
            if match.start() < cut < match.end():  # a whole secret, ending as another begins
                cut = _start_of_unfinished(text, match.end())
        self._tail = text[cut:]
        return redact(text[:cut])


def _start_of_unfinished(text: str, start: int) -> int:
    earliest = len(text)
    for value in _known:
        at = text.find(value[0], max(start, len(text) + 1 - len(value)), earliest)
        while at >= 0 and not value.startswith(text[at:]):
            at = text.find(value[0], at + 1, earliest)
        earliest = at if at >= 0 else earliest
    return earliest


def sounds_secret(name: str) -> bool:
    """Whether a variable, header or option of this name is likely to hold a secret."""
    return bool(_SECRET_NAME.search(name.replace("_", " ")))


def expand(text: str) -> str:
    """Fill in `${VAR}`, `${VAR:-default}` and `${keyring:NAME}`. The keyring may block."""
    return REFERENCE.sub(_look_up, text)


def server_variables(config: "Config") -> set[str]:
    """The variables that hold MCP servers' secrets."""
    return {
        name
        for server in config.mcp_server
        for text in server.expandable
        for match in REFERENCE.finditer(text)
        if (name := match["variable"]) and _holds_secret(name)
    }


def _holds_secret(variable: str) -> bool:
    # A model could not work with a folder whose name was blanked wherever it appeared.
    value = os.environ.get(variable, "")
    is_place = value.startswith("/") and os.access(value, os.F_OK)
    return not (is_place or _ORDINARY.fullmatch(variable))


def _look_up(reference: re.Match[str]) -> str:
    if reference["entry"]:
        return remember(_from_keyring(reference["entry"]))
    name = reference["variable"]
    if value := os.environ.get(name):
        if _holds_secret(name) and (sounds_secret(name) or not _PLAIN_WORD.fullmatch(value)):
            remember(value)
            for password in re.findall(r"://[^/:@\s]*:([^/\s]+)@", value):
                remember(password)
        return value
    if reference["default"] is None:
        raise ConfigError(f"${{{name}}} is not set. Export {name} before you start koda.")
    return reference["default"]


def _from_keyring(name: str) -> str:
    import keyring.errors

    try:
        value = keyring.get_password(KEYRING_SERVICE, name)
    except keyring.errors.KeyringError as error:
        raise ConfigError(
            f"The keyring can't be read for {name} ({type(error).__name__}). "
            "Unlock it, or use ${VAR} in its place."
        ) from None
    if value is None:
        raise ConfigError(f"The keyring has no {name}. Store it with: koda mcp secret {name}")
    return value
