"""The variables that a launch starts with."""

import os
import re
import shlex
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from tui.runtime.sandbox.host_files import folder_from
from tui.runtime.sandbox.launch import Launch
from tui.runtime.sandbox.view.toolchains import CERTIFICATE_VARIABLES, holds_credential
from tui.runtime.util.secrets import is_credential, redact
from tui.runtime.util.text import read_settings

_MODEL_KEY = re.compile(r".*_API_KEY|ANTHROPIC_AUTH_TOKEN|HF_TOKEN")
# They lead to the desktop, the terminal or folders that a sandbox doesn't have.
_HOST_ONLY = re.compile(
    r"(WAYLAND_)?DISPLAY|XAUTHORITY|DBUS_.*|XDG_RUNTIME_DIR|TMUX.*|GPG_.*|.*_ASKPASS|.*_PROXY"
    r"|GIT_CONFIG_(COUNT|VALUE_.*|PARAMETERS)|TMP|TEMP|TMPDIR|OLDPWD|SSH_AUTH_SOCK",
    re.IGNORECASE,
)
_NEEDED = re.compile(r"PATH|HOME|USER|LOGNAME|SHELL|LANG|TZ|LC_\w+")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_FOR_SERVERS = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", *CERTIFICATE_VARIABLES)
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_UNATTENDED = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "MANPAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "true",  # a merge or a rebase goes on with the message that it proposes
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_NO_INPUT": "1",
    "PYTHONUNBUFFERED": "1",
}
# Each would make a network request of its own that is then refused and reported.
_NO_UPDATE_CHECKS = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "NPM_CONFIG_UPDATE_NOTIFIER": "false"}
# npm and pnpm would retry for over a minute what the sandbox is going to refuse again.
NO_RETRIES = dict.fromkeys(("npm_config_fetch_retries", "pnpm_config_fetch_retries"), "0")
OFFLINE = NO_RETRIES | {"npm_config_prefer_offline": "true"}
# The supervisor cannot redirect a change of folder, so bash is given a `cd` that does.
CD_INTO_TMP = {
    "BASH_FUNC_cd%%": "() { [[ $# = 1 && $1/ = /tmp/* && -d $TMPDIR${1#/tmp} ]] && "
    'set -- "$TMPDIR${1#/tmp}"; builtin cd "$@"; }'
}


def withheld_credentials() -> list[str]:
    """The variables that a sandboxed command loses, or gets without the login in their URL."""
    return sorted(
        name
        for name, value in os.environ.items()
        if not _HOST_ONLY.fullmatch(name) and _for_the_sandbox(name, value) != value
    )


@lru_cache(1024)
def _for_the_sandbox(name: str, value: str) -> str | None:
    if _NEEDED.fullmatch(name):
        return value
    value = _URL_LOGIN.sub("", value)
    return None if _HOST_ONLY.fullmatch(name) or is_credential(name, value) else value


def inherited(launch: Launch, withheld: Collection[str]) -> dict[str, str]:
    env = {}
    for name, value in os.environ.items():
        holds_secret = name in withheld or _MODEL_KEY.fullmatch(name) or redact(value) != value
        kept = value if launch.policy is None else _for_the_sandbox(name, value)
        if kept is not None and (_NEEDED.fullmatch(name) or not holds_secret):
            env[name] = kept
    if launch.workspace == "absent":
        return {n: v for n, v in env.items() if n in _FOR_SERVERS or n.lower() in _PROXY_VARIABLES}
    return env | _UNATTENDED


def temporary_folder(folder: str) -> dict[str, str]:
    """For the tiers that cannot mount one at /tmp. Java and zsh ignore TMPDIR."""
    java = f"{os.environ.get('JAVA_TOOL_OPTIONS', '')} -Djava.io.tmpdir={folder} -XX:-UsePerfData"
    return {"TMPDIR": folder, "TMPPREFIX": f"{folder}/zsh", "JAVA_TOOL_OPTIONS": java.strip()}


def through_proxy(port: int) -> dict[str, str]:
    values = [f"http://127.0.0.1:{port}"] * 3 + ["localhost,127.0.0.1,::1"]
    lower = dict(zip(_PROXY_VARIABLES, values, strict=True))
    upper = {name.upper(): value for name, value in lower.items()}
    return lower | upper | {"NODE_USE_ENV_PROXY": "1"} | _NO_UPDATE_CHECKS


def caches_out_of_workspace(folder: str) -> dict[str, str]:
    """For a workspace that is read-only, where tools would otherwise fail on their caches."""
    pytest_cache = shlex.quote(f"cache_dir={folder}/pytest")
    return {
        "PYTHONDONTWRITEBYTECODE": "1",
        "RUFF_CACHE_DIR": f"{folder}/ruff",
        "MYPY_CACHE_DIR": f"{folder}/mypy",
        "PYTEST_ADDOPTS": f"{os.environ.get('PYTEST_ADDOPTS', '')} -o {pytest_cache}".strip(),
        "HYPOTHESIS_STORAGE_DIRECTORY": f"{folder}/hypothesis",
        "COVERAGE_FILE": f"{folder}/coverage",
        "CARGO_TARGET_DIR": f"{folder}/cargo-target",
        "GIT_OPTIONAL_LOCKS": "0",
    }


def registry_settings(folder: Path) -> dict[str, str]:
    """Copy the user's choice of mirrors into `folder`, without their logins and proxies."""
    home, config = Path.home(), folder_from("XDG_CONFIG_HOME", ".config")
    candidates = {
        "NPM_CONFIG_USERCONFIG": [home / ".npmrc"],
        "PIP_CONFIG_FILE": [config / "pip/pip.conf", home / ".pip/pip.conf"],
        "UV_CONFIG_FILE": [config / "uv/uv.toml"],
    }
    env = {}
    for variable, files in candidates.items():
        texts = map(read_settings, [Path(os.environ.get(variable, "")), *files])
        if text := next(filter(None, texts), ""):
            lines = _URL_LOGIN.sub("", text).splitlines(keepends=True)
            host_only = re.compile(r"\s*(https?[-_])?(proxy|key)\s*=")
            kept = (line for line in lines if not (holds_credential(line) or host_only.match(line)))
            copy = folder / files[0].name
            copy.write_text("".join(kept), encoding="utf-8")
            env[variable] = str(copy)
    return env
