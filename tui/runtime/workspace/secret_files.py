"""Which files may hold secrets."""

import re
from pathlib import Path

_KEY_SUFFIXES = (".key", ".p12", ".pfx", ".jks", ".keystore", ".ppk")
_SECRET_NAME = re.compile(
    r"\.env(\..+)?|id_(rsa|dsa|ecdsa|ed25519)(_sk)?"
    r"|\.(netrc|npmrc|pypirc|pgpass|git-credentials|htpasswd)"
    r"|\.?credentials(\.(json|toml|ya?ml))?|secrets\.(json|toml|ya?ml)"
    r"|(service[-_]account|client_secret).*\.json",
    re.DOTALL,
)
_TEMPLATE_SUFFIXES = (".example", ".sample", ".template")
# Other people's code, whose sample keys are no secrets. Known by name alone, since a command could
# put a sign such as pyvenv.cfg beside a real secret.
PACKAGE_FOLDERS = frozenset(("node_modules", "site-packages"))


def is_secret_name(name: str) -> bool:
    name = name.casefold()
    if name.endswith(_KEY_SUFFIXES) or (name.endswith(".pem") and re.search("key|private", name)):
        return True
    return bool(_SECRET_NAME.fullmatch(name)) and not name.endswith(_TEMPLATE_SUFFIXES)


def holds_packages(folder: Path) -> bool:
    """Whether an installer can make it again."""
    return folder.name == "node_modules" or (folder / "pyvenv.cfg").is_file()


def is_secret(path: Path) -> bool:
    return is_secret_name(path.name) and PACKAGE_FOLDERS.isdisjoint(path.parts)
