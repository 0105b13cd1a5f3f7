"""What counts as a secret value, and the redaction that keeps one out of every output.

The known values are shared by the whole process on purpose: a secret that one session has learned
must not appear in another.
"""

import json
import os
import re
import threading
from collections.abc import Callable
from urllib.parse import quote

from tui.runtime.util.errors import ConfigError

MARKER = "[redacted]"
KEYRING_SERVICE = "koda"
REFERENCE = re.compile(
    r"\$\{(?:keyring:(?P<entry>[^{}]+)|(?P<variable>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?)\}"
)
URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
# Blanking "true" or "postgres" would corrupt the code that the model reads and edits.
SHORTEST_SECRET = 8
_STOCK_VALUE = re.compile(
    r"postgres(ql)?|password|changeme|placeholder|anything|disabled|required|optional"
    r"|lm-studio|not-needed|no-key-required",
    re.IGNORECASE,
)

# These three are matched against a name's words, in lower case and separated by spaces.
_SECRET_WORD = re.compile(
    r"secret|passw|passphrase|credential|cookie|(api|access|private)key|token\b"
    r"|\b(keys?|tokens|auth|authorization|bearer|pat|pass|jwt|dsn|salt|webhook)\b|. pwd\b"
)
_SETTING_WORD = re.compile(
    r"\b(mode|type|method|provider|scheme|backend|enabled?|disabled?|required|file|path|dir|sock"
    r"|name|user|username|host|port|domain|region|url|uri|endpoint|issuer|audience|scopes?|header"
    r"|prefix|length|size|limit|count|ttl|timeout|expiry|seconds|minutes|days|algorithm|alg"
    r"|format|version|id|sha|commit|rev|digest|checksum|store)$|^(max|min|num|use|enable|no) "
)
_ORDINARY_KEY = re.compile(
    r"\b(sort|partition|primary|foreign|range|hash|row|cache|group|order|index|lookup|object"
    r"|project|routing|idempotency|public|publishable|hot|meta|prefix|leader) keys?$"
)
_ORDINARY_VALUE = re.compile(r"|true|false|yes|no|on|off|none|null|\d{1,6}", re.IGNORECASE)
_ISSUED_TOKEN = re.compile(
    r"\b(?:(?:sk|rk)[-_]|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|hf_|npm_|pypi-|AIza|eyJ)"
    r"(?=[\w.-]{0,99}\d)[\w.-]{16,}|\bA[KS]IA[A-Z0-9]{16}\b"
)
_LONG_RUN = re.compile(r"[A-Za-z0-9]{24,}")

_KEY_START = "-----BEGIN "
_MAX_KEY_CHARS = 16_000
# Code that only mentions the first line of a key is not followed by Base64.
_PRIVATE_KEY = re.compile(
    r"(-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----)"
    r"(?=(?:\s|\\[rn]){1,40}+[A-Za-z0-9+/=]{8,}+(?:[\r\n\\]|\Z)"
    r"|(?:(?!-----).){0,200}?[A-Za-z0-9+/]{60})"
    rf"((?:(?!-----).){{0,{_MAX_KEY_CHARS}}})",
    re.DOTALL,
)
_KEY_LINE = re.compile(r"(?<!\\)[A-Za-z0-9+/=]{16,}")

_known: list[str] = []  # The longest come first.
_remembering = threading.Lock()


def _words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def _names_a_setting(words: str) -> bool:
    return bool(_SETTING_WORD.search(words) or _ORDINARY_KEY.search(words))


def sounds_secret(name: str) -> bool:
    """Whether a variable, header or option of this name is likely to hold a secret."""
    words = _words(name)
    return bool(_SECRET_WORD.search(words)) and not _names_a_setting(words)


def secrets_in(name: str, value: str) -> list[str]:
    """The parts of a named value that are secret: all of it, a URL's password, a token, or none."""
    if _ORDINARY_VALUE.fullmatch(value) and not (value.isdigit() and "pass" in name.lower()):
        return []
    if value.startswith(("/", "~/", "./")) and os.path.lexists(os.path.expanduser(value)):  # noqa: PTH111
        return []
    found = [*URL_PASSWORD.findall(value), *_ISSUED_TOKEN.findall(value)]
    words = _words(name)
    if sounds_secret(name):
        return [value, re.sub(r"^(Bearer|Basic|Token) +", "", value), *found]
    if "://" in value:
        options = re.findall(r"[?&;]([\w-]+)=([^&;\s]+)", value)
        found += [given for option, given in options if sounds_secret(option)]
    may_be_random = _SECRET_WORD.search(words) if "/" in value else not _names_a_setting(words)
    if may_be_random:
        found += [run for run in _LONG_RUN.findall(value) if not (run.isalpha() or run.isdigit())]
    return found


def is_credential(name: str, value: str) -> bool:
    """Whether a variable, header or option holds a secret, even one too short to redact."""
    return bool(secrets_in(name, value))


def remember_setting(name: str, value: str) -> str:
    for secret in secrets_in(name, value):
        remember(secret)
    return value


def remember(value: str) -> str:
    """Redact this value from now on, also as JSON and URLs spell it."""
    if len(value) >= SHORTEST_SECRET and not _STOCK_VALUE.fullmatch(value) and value not in _known:
        in_json = (json.dumps(value, ensure_ascii=escaped)[1:-1] for escaped in (True, False))
        in_url = quote(value, safe="", errors="replace")
        with _remembering:  # The list is replaced in one step, as other threads may be reading it.
            _known[:] = sorted({*_known, value, *in_json, in_url}, key=len, reverse=True)
    return value


def _pattern_for(text: str) -> re.Pattern[str] | None:
    """None for the usual text, which holds no secret."""
    present = [re.escape(value) for value in _known if value in text]
    return re.compile("|".join(present)) if present else None


def has_private_key(text: str) -> bool:
    return bool(_PRIVATE_KEY.search(text))


def redact(text: str) -> str:
    return replace_secrets(text, lambda _: MARKER)


def replace_secrets(text: str, replacement: Callable[[re.Match[str]], str]) -> str:
    """Replace each known value, and each line of a private key."""
    if _KEY_START in text:
        text = _PRIVATE_KEY.sub(lambda key: key[1] + _KEY_LINE.sub(replacement, key[2]), text)
    return pattern.sub(replacement, text) if (pattern := _pattern_for(text)) else text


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
        cut = min(cut, _start_of_open_key(text, cut))
        self._tail = text[cut:]
        return redact(text[:cut])


def _start_of_unfinished(text: str, start: int) -> int:
    earliest = len(text)
    for value in (*_known, _KEY_START):
        at = text.find(value[0], max(start, len(text) + 1 - len(value)), earliest)
        while at >= 0 and not value.startswith(text[at:]):
            at = text.find(value[0], at + 1, earliest)
        earliest = at if at >= 0 else earliest
    return earliest


def _start_of_open_key(text: str, end: int) -> int:
    """Where a private key begins that has not ended by `end`, or else `end`."""
    start = text.rfind(_KEY_START, max(end - _MAX_KEY_CHARS, 0), end)
    if start < 0 or "-----END" in text[start:end]:
        return end
    is_undecided = end - start < 320  # So many characters settle whether it is a key.
    return start if is_undecided or _PRIVATE_KEY.match(text, start) else end


def expand(text: str, name: str = "") -> str:
    """Fill in `${VAR}`, `${VAR:-default}` and `${keyring:NAME}`. The keyring may block.

    `name` is the header, variable or option that `text` is the value of. It helps to tell
    whether what is filled in is a secret.
    """
    return REFERENCE.sub(lambda reference: _look_up(reference, name), text)


def secret_variables(text: str, name: str = "") -> set[str]:
    """The variables that `expand` would take a secret from."""
    return {
        variable
        for reference in REFERENCE.finditer(text)
        if (variable := reference["variable"])
        and is_credential(_telling_name(reference, name), os.environ.get(variable) or "unset")
    }


def _telling_name(reference: re.Match[str], name: str) -> str:
    """The variable's own name, unless its place shows a secret, as in `--token=${CODE}`."""
    before, after = reference.string[: reference.start()], reference.string[reference.end() :]
    if after.startswith("@") and before.endswith(":"):
        return "password"
    label = re.search(r"([\w-]*)[=: ]*\Z", before[-100:])
    return next(filter(sounds_secret, (name, label[1] if label else "")), reference["variable"])


def _look_up(reference: re.Match[str], name: str) -> str:
    if reference["entry"]:
        return remember(_from_keyring(reference["entry"]))
    variable = reference["variable"]
    if value := os.environ.get(variable):
        return remember_setting(_telling_name(reference, name), value)
    if reference["default"] is None:
        raise ConfigError(f"${{{variable}}} is not set. Export {variable} before you start koda.")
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
