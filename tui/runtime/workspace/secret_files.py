"""Which files hold secrets: most are known by name, and a private key by its content."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from tui.runtime.util import secrets

INSPECTED_BYTES = 2**20  # A key further into a file is still redacted from results.
MAX_KEY_BYTES = 2**16
# These hold other people's code, whose sample keys are no secrets. They are known by name alone,
# because a command could put a sign such as pyvenv.cfg beside a real secret.
PACKAGE_FOLDERS = frozenset(("node_modules", "site-packages"))

_SECRET_NAME = re.compile(
    r"\.env([-_.].+)?|.+\.env(\.(local|dev|prod|production|staging))?|\.envrc(\..+)?"
    r"|\.dev\.vars(\..+)?|.+\.(tfstate(\.\d+)?|tfvars(\.json)?)"
    r"|id_(rsa|dsa|ecdsa|ed25519)([-_][^.]*)?"
    r"|.*\.(p12|pfx|p8|jks|keystore|ppk|kdbx|keytab|kubeconfig)|.*(key|private).*\.pem"
    r"|[._]netrc|\.(pypirc|pgpass|git-credentials|htpasswd|dockercfg|s3cfg|boto|my\.cnf|secrets)"
    r"|\.(terraformrc|sentryclirc|vault[-_](token|pass(word)?(\.txt)?))|kubeconfig"
    r"|\.?credentials(\.(json|toml|ya?ml|csv|tfrc\.json))?|local\.settings\.json"
    r"|\.?secrets\.(json|toml|ya?ml|ini|properties)|key(store)?\.properties"
    r"|(service[-_]?account|client_secret|.*firebase-adminsdk).*\.json",
    re.DOTALL,
)
_SOURCE_SUFFIXES = (
    *(".py", ".js", ".ts", ".tsx", ".jsx", ".c", ".h", ".cc", ".cpp", ".go", ".rs", ".java"),
    *(".kt", ".cs", ".rb", ".php", ".swift", ".md", ".rst", ".html", ".css", ".png", ".svg"),
)
_BACKUP = re.compile(r"(~|\.(bak|backup|old|orig|save|swp))\Z")
_TEMPLATE = re.compile(r"(^|[-_.])(example|sample|template)(\.\w+)?\Z|\.(dist|tpl|tmpl)\Z")
_SETTINGS_WITH_LOGINS = (".npmrc", ".yarnrc", ".yarnrc.yml")
_USUAL_KEY_FILE = re.compile(
    r".*\.(key|pem|asc|priv|ovpn)|id_.*|.*(key|private)[^.]*(\.(txt|json))?|.*_(rsa|ecdsa|ed25519)",
    re.DOTALL,
)
_SETTING = re.compile(
    r"""(?:^[ \t#;]*(?:export[ \t]+)?|[{,][ \t]*(?=["']))["']?(?P<name>[\w./:@-]{1,200}?)["']?"""
    r"""[ \t]*(?:=|:(?=[ \t"']))[ \t]*(?P<value>"[^"\n]*"|'[^'\n]*'|[^\s{\[]\S*)""",
    re.MULTILINE,
)
_LOGIN_SETTING = re.compile(r"(_auth|_?authToken|_password|AuthIdent)\Z", re.IGNORECASE)


def _original_name(name: str) -> str:
    """The name in lower case, without what an editor adds to a backup copy."""
    return _BACKUP.sub("", name.casefold().strip("#"))


def _is_source(name: str) -> bool:
    """Such names are most of a large tree, and this spares them the slower patterns."""
    return name.endswith(_SOURCE_SUFFIXES) and name[0] not in ".#"


def is_secret_name(name: str) -> bool:
    """Whether a file of this name is secret, whatever it holds."""
    if _is_source(name):
        return False
    name = _original_name(name)
    return bool(_SECRET_NAME.fullmatch(name)) and not _TEMPLATE.search(name)


def may_be_secret(name: str) -> bool:
    """Whether a scan that cannot open every file should ask `is_secret` about this one."""
    if _is_source(name):
        return False
    original = _original_name(name)
    is_likely = original in _SETTINGS_WITH_LOGINS or _USUAL_KEY_FILE.fullmatch(original)
    return bool(is_likely) or is_secret_name(name)


def is_secret(path: Path) -> bool:
    """Whether all or part of the file is secret. This may read the start of the file."""
    if not PACKAGE_FOLDERS.isdisjoint(path.parts):
        return False
    return is_secret_name(path.name) or has_secret_content(path.name, _start_of(path))


def has_secret_content(name: str, text: str) -> bool:
    name = _original_name(name)
    if name in _SETTINGS_WITH_LOGINS and _logins(text):
        return True
    return secrets.has_private_key(text) or (name.endswith(".key") and _is_bare_key(text))


def _is_bare_key(text: str) -> bool:
    """Keynote decks, public keys and plain prose also use the suffix `.key`."""
    if not text or len(text) > MAX_KEY_BYTES or text.startswith("PK\x03\x04"):
        return False
    if re.match(r"\s*-----BEGIN [A-Z ]*PUBLIC KEY", text):
        return False
    is_prose = " " in text.strip() and "".join(text.split()).isprintable() and "\ufffd" not in text
    return not is_prose or bool(re.search(r"[\w+/=-]{20}", text))


def redacts_logins(path: Path) -> bool:
    """Have the logins in a file such as `.npmrc` redacted. True if the rest can then be shown."""
    if _original_name(path.name) not in _SETTINGS_WITH_LOGINS:
        return False
    text = _start_of(path)
    hidden = [secrets.redact(secrets.remember(value)) != value for value in _logins(text)]
    return all(hidden) and not secrets.has_private_key(text)


def without_logins(text: str) -> str:
    """The text of a file such as `.npmrc`, less the lines that hold a credential."""
    return "".join(line for line in text.splitlines(keepends=True) if not _logins(line))


def remember_values(path: Path) -> None:
    """Have a secret file's credentials redacted. Ordinary values, such as a port, are left."""
    text = _start_of(path)
    for name, value in _settings(text):
        secrets.remember_setting(name, value)
    for value in (*_logins(text), *re.findall(r"\bpassword[ \t]+([^\s=:]\S*)", text)):
        secrets.remember(value)
    if len(words := text.split()) == 1 and not _settings(text):  # The file is one bare token.
        secrets.remember(words[0])


def _settings(text: str) -> list[tuple[str, str]]:
    """The names and values in dotenv, INI, TOML, YAML or JSON text."""
    return [(found["name"], found["value"].strip("\"'")) for found in _SETTING.finditer(text)]


def _logins(text: str) -> list[str]:
    named = [value for name, value in _settings(text) if _LOGIN_SETTING.search(name)]
    values = (*named, *secrets.URL_PASSWORD.findall(text))
    return [value for value in values if value and not value.startswith("${")]


def _start_of(path: Path) -> str:
    with suppress(OSError, ValueError):
        if stat.S_ISREG(path.stat().st_mode):
            with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return file.read(INSPECTED_BYTES).decode("utf-8-sig", errors="replace")
    return ""


def holds_packages(folder: Path) -> bool:
    """Whether an installer can make this folder again."""
    return folder.name == "node_modules" or (folder / "pyvenv.cfg").is_file()
