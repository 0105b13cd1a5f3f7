"""Guesses from a command's text what it needs.

The sandbox enforces the guess, so a wrong one makes the command fail and never gives it more.
"""

import re
from collections.abc import Iterator, Sequence

from tui.runtime.bash.programs import (
    GIT_VALUED,
    MAX_NESTED_SHELLS,
    invocations,
    shell_script,
    split_options,
    wrapped,
)
from tui.runtime.bash.syntax import Word, commands_in, parse, source, walk
from tui.runtime.workspace.secret_files import is_secret_name

_GIT_READS = frozenset(
    (
        *("blame", "cat-file", "check-ignore", "describe", "diff", "diff-tree", "for-each-ref"),
        *("grep", "help", "log", "ls-files", "ls-remote", "ls-tree", "merge-base", "name-rev"),
        *("rev-list", "rev-parse", "shortlog", "show", "show-ref", "status", "version"),
    )
)
_LISTING = frozenset(("-a", "-r", "-v", "-vv", "-l", "--list", "--all", "--show-current"))
_WRITES_GIT_ITSELF = re.compile(
    r"(npm|pnpm|yarn) version \S.*|husky( (init|install).*)?|simple-git-hooks"
    r"|(python[\d.]* -m pre_commit|pre-commit|prek|lefthook) (un)?install( .*)?"
)
_READERS = """cat cksum cmp column comm cut df diff du egrep fgrep fold grep head hexdump id jq ls
    md5sum nl od paste pwd readlink realpath rev sha1sum sha256sum shasum stat strings tac tail tr
    type uname wc which whoami"""
_GLUE = frozenset((":", "[", "basename", "cd", "dirname", "echo", "printf", "test", "true"))
# Each reader, and the arguments with which it writes a file or runs another program.
_WRITING_ARGUMENT = {
    **dict.fromkeys((*_READERS.split(), *_GLUE), "(?!)"),
    "fd": r"-\w*[xX].*|--exec.*",
    "file": r"-\w*C.*|--compile",
    "find": r"-(delete|exec|ok|fprint|fls).*",
    "git": r"ls-remote|--output.*|-O.*|--open-files.*",
    "rg": r"--pre(=.*)?",
    "sort": r"-\w*o.*|--(o|comp).*",
    "tree": r"-\w*[oR].*",
    "uniq": r"[^-].*",
    "sed": r"(?!(-[nEre]+|((\d+|\$|/[^/]*/),?){1,2}[pq](;[\d,]+[pq])*)\Z).*",
}
_HARMLESS_REDIRECT = re.compile(r"\d*(<(?!>).*|>&[\d-]|&?>>? */dev/null)", re.DOTALL)


def only_reads(script: str) -> bool:
    """Whether it is made only of known readers, and redirects nothing to a file."""
    root = parse(script)
    for node in walk(root):
        if node.type in ("variable_assignment", "function_definition"):
            return False
        if node.type == "file_redirect" and not _HARMLESS_REDIRECT.fullmatch(source(node)):
            return False
    commands = [command.words for command in commands_in(root)]
    if root.has_error or not all(map(_is_reader, commands)):
        return False
    return any(words[0].text not in _GLUE for words in commands)


def _is_reader(words: Sequence[Word]) -> bool:
    if words and words[0].text in ("xargs", "timeout"):
        words = wrapped(words) or ()
    if not words or (program := words[0].text) not in _WRITING_ARGUMENT:
        return False
    checked = [word.text for word in words[1:]]
    if any(is_secret_name(text.rpartition("/")[2]) for text in checked):
        return False  # A read call would see the file masked, where another call can ask for it.
    if program == "sed":  # The words after its script are files, unless they are more options.
        scripts = [at for at, text in enumerate(checked) if not text.startswith("-")][:1]
        checked = [text for at, text in enumerate(checked) if at in scripts or text.startswith("-")]
        if "".join(text for text in checked if text.startswith("-")).count("e") > 1:
            return False
    if any(re.fullmatch(_WRITING_ARGUMENT[program], text, re.DOTALL) for text in checked):
        return False
    return program != "git" or _git_only_reads(words[1:])


def _calls(script: str, depth: int = 0) -> Iterator[Sequence[Word]]:
    for command in commands_in(parse(script)):
        for call in invocations(command.words):
            yield call
            if depth < MAX_NESTED_SHELLS and (inner := shell_script(call)):
                yield from _calls(inner, depth + 1)


def writes_git(script: str) -> bool:
    """Whether it calls git for more than reading, or a program that commits or installs hooks."""
    return any(map(_writes_git, _calls(script)))


def _writes_git(call: Sequence[Word]) -> bool:
    if call[0].program == "git":
        return not _git_only_reads(call[1:])
    line = " ".join([call[0].program, *(word.text for word in call[1:5])])
    return bool(_WRITES_GIT_ITSELF.fullmatch(line))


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
