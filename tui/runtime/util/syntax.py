"""Finds the first syntax error in a file's text, without running any of it. This blocks."""

import ast
import json
import re
import subprocess
import sys
import tomllib
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath

MAX_CHECKED_CHARS = 500_000  # Python's parser holds up every thread while it works.
_SOURCE_NAME = "<checked file>"
_JSON_WITH_COMMENTS = re.compile(r"(^|/)([tj]sconfig|\.eslintrc|\.vscode/|\.?devcontainer)")
_SHELL_SHEBANG = re.compile(r"#!.*\b(ba|da)?sh\b")
_TEMPLATE_TAG = re.compile(r"(?<!\$)\{[{%]")
warnings.filterwarnings("ignore", module=_SOURCE_NAME)  # They would be printed over the screen.


def syntax_error(path: str, text: str) -> str | None:
    """The first error, with its line. None if there is none, or the language has no check."""
    check = _CHECKS.get(PurePath(path).suffix.lower())
    if text.startswith("#!") and check in (None, _shell):
        check = _shell if _SHELL_SHEBANG.match(text) else None
    if check is _json and _JSON_WITH_COMMENTS.search(path):
        return None
    if check and len(text) <= MAX_CHECKED_CHARS:
        with suppress(RecursionError, MemoryError, ValueError):  # The parser gave up.
            return check(text.removeprefix("\ufeff"))
    return None


def introduced_error(path: str, before: str | None, after: str) -> str | None:
    """The error in `after`, unless `before` had the same one, perhaps on another line."""
    error = syntax_error(path, after)
    earlier = error and before and syntax_error(path, before)
    is_same = error and earlier and re.sub(r"\d+", "", error) == re.sub(r"\d+", "", earlier)
    return None if is_same else error


def _python(text: str) -> str | None:
    try:
        compile(text, _SOURCE_NAME, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        return f"line {error.lineno}: {error.msg} (as Python 3.{sys.version_info.minor} reads it)"
    return None


def _json(text: str) -> str | None:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return f"line {error.lineno}: {error.msg}"
    return None


def _toml(text: str) -> str | None:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        return str(error)
    return None


def _yaml(text: str) -> str | None:
    import yaml

    try:
        for _ in yaml.parse(text, yaml.SafeLoader):
            pass
    except yaml.MarkedYAMLError as error:
        if error.problem_mark and not _TEMPLATE_TAG.search(text):  # A template is not YAML yet.
            return f"line {error.problem_mark.line + 1}: {error.problem}"
    except yaml.YAMLError as error:
        return str(error).partition("\n")[0]
    return None


def _xml(text: str) -> str | None:
    from xml.parsers import expat

    try:
        expat.ParserCreate().Parse(text, True)
    except expat.ExpatError as error:
        return f"line {error.lineno}: {expat.ErrorString(error.code)}"
    return None


def _shell(text: str) -> str | None:
    """`bash -n` parses and runs nothing. It is named in full, since PATH may be the project's."""
    with suppress(OSError, subprocess.TimeoutExpired):
        command = ["/bin/bash", "--norc", "-n", "-O", "extglob"]
        done = subprocess.run(command, input=text.encode(), env={}, capture_output=True, timeout=2)
        if done.returncode > 0:
            return done.stderr.decode(errors="replace").partition("\n")[0].partition(": ")[2]
    return None


_CHECKS: dict[str, Callable[[str], str | None]] = {
    **dict.fromkeys((".py", ".pyi"), _python),
    **dict.fromkeys((".yaml", ".yml"), _yaml),
    **dict.fromkeys((".sh", ".bash"), _shell),
    **dict.fromkeys((".xml", ".svg", ".csproj"), _xml),
    ".json": _json,
    ".toml": _toml,
}
