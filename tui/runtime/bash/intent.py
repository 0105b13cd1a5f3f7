"""What a command's text says that it needs. The sandbox holds it to the answer, right or wrong."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tui.runtime.bash.programs import (
    GIT_VALUED,
    MAX_NESTED_SHELLS,
    invocations,
    shell_script,
    split_options,
)
from tui.runtime.bash.syntax import Word, commands_in, parse, unquote, walk
from tui.runtime.workspace.secret_files import is_secret, may_be_secret
from tui.runtime.workspace.workspace import Workspace

MAX_FOLDERS = 16  # of those that a command changes to, searched for the secret files that it names

_GIT_READS = frozenset(
    (
        *("blame", "cat-file", "check-ignore", "describe", "diff", "diff-tree", "for-each-ref"),
        *("grep", "help", "log", "ls-files", "ls-remote", "ls-tree", "merge-base", "name-rev"),
        *("rev-list", "rev-parse", "shortlog", "show", "show-ref", "status", "version"),
    )
)
_LISTING = frozenset(("-a", "-r", "-v", "-vv", "-l", "--list", "--all", "--show-current"))


def _calls(script: str, depth: int = 0) -> Iterator[Sequence[Word]]:
    for command in commands_in(parse(script)):
        for call in invocations(command.words):
            yield call
            if depth < MAX_NESTED_SHELLS and (inner := shell_script(call)):
                yield from _calls(inner, depth + 1)


def writes_git(script: str) -> bool:
    """Whether it calls git for more than reading."""
    return "git" in script and any(
        call[0].program == "git" and not _git_only_reads(call[1:]) for call in _calls(script)
    )


def _git_only_reads(arguments: Sequence[Word]) -> bool:
    match [word.text for word in split_options(arguments, GIT_VALUED)[1]]:
        case ["branch" | "tag" | "remote", *rest]:
            return _LISTING.issuperset(rest)
        case ["stash" | "worktree" | "reflog", "list" | "show", *_] | ["reflog"] | []:
            return True
        case ["config", "--get" | "--get-all" | "--list" | "-l" | "get" | "list", *_]:
            return True
        case [subcommand, *_]:
            return subcommand in _GIT_READS
    return False


def secret_files(script: str, workspace: Workspace) -> list[Path]:
    """The workspace's secret files that it names. Blocking."""
    words = (
        unquote(node).rpartition("=")[2].removeprefix("@")
        for node in walk(parse(script))
        if node.type in ("word", "raw_string", "string", "concatenation")
    )
    named = dict.fromkeys(word for word in words if may_be_secret(word.rpartition("/")[2]))
    if not named:
        return []
    entered = [call[1].text for call in _calls(script) if call[0].text == "cd" and call[1:]]
    found: dict[Path, None] = {}
    for folder in ["", *entered[:MAX_FOLDERS]]:
        for name in named:
            try:
                path = workspace.resolve(str(written := Path(folder, name)))
                is_one = is_secret(path) or is_secret(written)  # .env may be a link
                if is_one and workspace.contains(path) and path.is_file():
                    found[path] = None
            except (OSError, RuntimeError):  # too long for a name, or a loop of links
                continue
    return list(found)
