"""The folder that koda works in, and which of its files are special."""

import re
from pathlib import Path

from tui.runtime.frozen import frozen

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


@frozen
class Workspace:
    root: Path  # with links resolved

    def resolve(self, path: str) -> Path:
        """Where a path from the model really leads."""
        return (self.root / (Path(path).expanduser() if path.startswith("~/") else path)).resolve()

    def contains(self, path: Path) -> bool:
        return path.is_relative_to(self.root)

    def is_protected(self, path: Path) -> bool:
        """Whether a change there could widen a grant, or run code outside the sandbox."""
        if any(path.is_relative_to((self.root / name).resolve()) for name in PROTECTED_NAMES):
            return True  # also where one of them is a link
        parts = path.relative_to(self.root).parts if self.contains(path) else path.parts
        return any(part.lower() in PROTECTED_NAMES for part in parts)

    def shorten(self, path: str) -> str:
        """A path as the model wrote it, less the root. It touches no disk."""
        return str(Path(path).relative_to(self.root)) if self.contains(Path(path)) else path

    def show(self, path: Path) -> str:
        return str(path.relative_to(self.root)) if self.contains(path) else shorten_home(path)


def shorten_home(path: Path) -> str:
    home = Path.home()
    return str("~" / path.relative_to(home)) if path.is_relative_to(home) else str(path)
