"""The folder that koda works in, and which of its files are special."""

import re
from dataclasses import dataclass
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
PROTECTED_NAMES = ("koda.toml", ".koda", ".git")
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


@dataclass(frozen=True)
class Workspace:
    root: Path  # with links resolved

    def resolve(self, path: str) -> Path:
        """Where a path from the model really leads."""
        return (self.root / (Path(path).expanduser() if path.startswith("~/") else path)).resolve()

    def contains(self, path: Path) -> bool:
        return _below(self.root, path) is not None

    def is_protected(self, path: Path) -> bool:
        """Whether a change there could widen a grant, or run code outside the sandbox."""
        if any(path.is_relative_to((self.root / name).resolve()) for name in PROTECTED_NAMES):
            return True  # also where one of them is a link
        parts = (_below(self.root, path) or str(path)).casefold().split("/")
        return any(part in PROTECTED_NAMES for part in parts)

    def shorten(self, path: str) -> str:
        """A path as the model wrote it, less the root. It touches no disk."""
        return _below(self.root, Path(path)) or path

    def show(self, path: Path) -> str:
        return _below(self.root, path) or shorten_home(path)


def _below(folder: Path, path: Path) -> str | None:
    """As `relative_to`, which is too slow to call several times for each read."""
    prefix, text = str(folder).rstrip("/") + "/", f"{path}/"
    return (text[len(prefix) : -1] or ".") if text.startswith(prefix) else None


def shorten_home(path: Path) -> str:
    home = Path.home()
    return str("~" / path.relative_to(home)) if path.is_relative_to(home) else str(path)
