"""What "always" and an allow rule cover. They match parsed commands, never the raw text."""

import re
import shlex
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from tree_sitter import Node

from tui.runtime.bash.matching import fits
from tui.runtime.bash.programs import code_in, invocations, wrapped
from tui.runtime.bash.syntax import SimpleCommand, Word, commands_in, parse, source, walk

MAX_RULES = 12  # for one command; nobody would read more of them in an approval
MAX_PARSED_CHARACTERS = 10_000

# Programs, or their subcommands, that do the same kind of thing whatever their arguments are.
# All else, known or not, is allowed only word for word.
_ANY_ARGUMENTS = re.compile(
    r"""pytest|unittest|mypy|pyright|pylint|flake8|black|isort|ruff\ (check|format)
    |tsc|eslint|prettier|jest|vitest|mocha|biome\ (check|lint|format)|playwright\ test
    |rspec|rubocop|phpunit|phpstan|ctest|shellcheck|gofmt|rustfmt|clang-format|golangci-lint\ run
    |ls|cat|head|tail|wc|grep|rg|diff|stat|pwd|which|echo|true|mkdir|cut|tr|jq
    |git\ (status|diff|log|show|blame|add|commit|ls-files|rev-parse|switch\ -c|checkout\ -b)
    |(npm|pnpm|yarn|bun)\ (install|i|ci|add)|(uv\ )?pip3?\ install|(uv|poetry|pdm)\ (add|sync|lock)
    |(poetry|pdm|bundle|composer)\ install|cargo\ (add|fetch)|go\ (get|mod\ (tidy|download))
    |(npm|pnpm|yarn|bun)\ (test|run\ \w[\w:.-]*)|(pnpm|yarn)\ (build|lint|typecheck)
    |cargo\ (build|check|test|clippy|fmt|doc|bench)|go\ (build|test|vet|fmt)
    |(dotnet|swift|zig)\ (build|test)|deno\ (test|check|lint|fmt)|mix\ (test|compile|format)""",
    re.VERBOSE,
)
# Whoever allows one step of such a pair is about to need the other.
_GO_TOGETHER = (("git add", "git commit"), ("git switch -c", "git checkout -b"))
# In the sandbox these only print, so they need no rule beside a command that has one.
_ONLY_PRINTS = re.compile(r"echo|true|pwd|ls|head|tail|wc|git (status|diff|log|show)")
_TRANSPARENT = ("env", "nice", "time", "timeout", "npx", "uv", "poetry", "pdm", "bundle", "pnpm")
# With one of these, a harmless program starts another or writes where it is told to.
_CHANGES_THE_JOB = re.compile(
    r"--?(pre|hostname-bin|output|ext-diff|exec|toolexec|vettool|config|script-shell|node-options)"
    r"(=|$)"
)
_HARMLESS_REDIRECT = re.compile(r"[12]?>&[12]|([12&]?>>?|<) ?/dev/null")
_PLAIN = frozenset(
    (
        *("program", "list", "pipeline", "redirected_statement", "command", "command_name"),
        *("word", "number", "raw_string", "string", "string_content", "concatenation", '"'),
        *("variable_assignment", "variable_name", "=", "&&", "||", "|", "|&", ";", "&"),
        *("file_redirect", "file_descriptor", ">", ">>", ">&", "&>", "&>>", "<"),
    )
)
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\$`])*\"""", re.DOTALL)
# A commit message in a here-document, as `-m "$(cat <<'EOF' …)"` or as `-F - <<'EOF' …`.
_HERE_DOCUMENT = (
    r"""<<\ ?(?P<quote{n}>['"]?)(?P<end{n}>\w+)(?P=quote{n})\n"""
    r"(?P<body{n}>(?:(?!(?P=end{n}))[^\n]*\n)*+)(?P=end{n})"
)
_MESSAGE = re.compile(
    rf"""(?<=m[ ])"\$\(cat\ {_HERE_DOCUMENT.format(n=1)}\n[ ]*\)"|"""
    rf"(?<=-F\ -\ ){_HERE_DOCUMENT.format(n=2)}(?=\n|\Z)|{_QUOTED.pattern}",
    re.DOTALL,
)
_MESSAGE_STAND_IN = "koda-commit-message"


class CommandRule(NamedTuple):
    text: str  # words quoted for the shell, assignments in front included; or a whole script
    kind: Literal["prefix", "command", "script"]  # any arguments, these words, or this very text

    def __str__(self) -> str:
        if self.kind == "script":
            return "exactly this command"
        return self.text if self.kind == "command" else f"{self.text} …"


@dataclass(frozen=True)
class _Part:
    rule: CommandRule  # the one that "always" would add for it
    text: str  # all of its words
    moves: bool  # it changes the working folder


def propose(script: str) -> tuple[CommandRule, ...]:
    """One rule for each command in it. If those can't say what it does, one for its very text."""
    parts = _parts(script)
    rules = dict.fromkeys(part.rule for part in parts)
    if not parts or len(rules) > MAX_RULES or any(map(_depends_on_folder(parts), parts)):
        return (CommandRule(script, "script"),)
    for texts in _GO_TOGETHER:
        pair = dict.fromkeys(CommandRule(text, "prefix") for text in texts)
        rules |= {} if rules.keys().isdisjoint(pair) else pair
    return tuple(rules)


def covered(
    script: str,
    rules: Collection[tuple[str, str]],
    patterns: Collection[str] = (),
    *,
    sandboxed: bool = False,
) -> bool:
    """Whether each command in it has a rule, as (text, kind), or fits an allow rule's pattern."""
    if not rules and not patterns:
        return False
    if (script, "script") in rules or script.strip() in patterns:
        return True
    parts = _parts(script)
    depends_on_folder = _depends_on_folder(parts)
    left = [
        part
        for part in parts
        if (part.rule not in rules or depends_on_folder(part))
        and not any(fits(part.text, pattern) for pattern in patterns)
    ]
    if left and not sandboxed:
        return False
    return len(left) < len(parts) and all(
        part.text.startswith("cd ")
        or (part.rule.kind == "prefix" and _ONLY_PRINTS.fullmatch(part.rule.text))
        for part in left
    )


def _depends_on_folder(parts: Sequence[_Part]) -> Callable[[_Part], bool]:
    """`cd build && rm -r *` must not allow `rm -r *` elsewhere, nor be allowed by it."""
    first_move = next((n for n, part in enumerate(parts) if part.moves), len(parts))
    after = {part for part in parts[first_move:] if part.rule.kind == "command" and not part.moves}
    return after.__contains__


def _parts(script: str) -> list[_Part]:
    """Empty unless the script is nothing but commands with literal words."""
    if len(script) > MAX_PARSED_CHARACTERS:
        return []
    script = _MESSAGE.sub(_without_message, script)
    if not _is_plain(root := parse(script), script):
        return []
    parts = []
    for command in commands_in(root):
        if (rule := _rule_for(command)) is None:
            return []
        text = " ".join([*_assignments(command), *map(_spelling, command.words)])
        if _MESSAGE_STAND_IN in text and rule != CommandRule("git commit", "prefix"):
            return []
        moves = any(call[0].text in ("cd", "pushd") for call in invocations(command.words))
        parts.append(_Part(rule, text, moves))
    return parts


def _without_message(found: re.Match[str]) -> str:
    number = 1 if found["end1"] else 2
    if (body := found[f"body{number}"]) is None:
        return found[0]
    expands = not found[f"quote{number}"] and re.search(r"[$`\\]", body)
    # The bash of macOS ends a substitution at a parenthesis in its here-document.
    escapes = sys.platform == "darwin" and re.search(r'["$`]', body.partition(")")[2])
    return found[0] if expands or escapes else _MESSAGE_STAND_IN


def _assignments(command: SimpleCommand) -> list[str]:
    return [source(node) for node in command.node.children if node.type == "variable_assignment"]


def _is_plain(root: Node, command: str) -> bool:
    """Only commands with literal words, and nothing on which the grammar and bash disagree."""
    unquoted = _QUOTED.sub(lambda found: "x" if found[0][1].isprintable() else found[0], command)
    if root.has_error or re.search(r"[\\$`#(){}]|[^\S \t\n]|[\0-\b\ufeff\u200b\u2060]", unquoted):
        return False
    if re.search(r"(^|\s)\\\s", command):
        return False
    for node in walk(root):
        if node.type not in _PLAIN:
            return False
        if node.type == "file_redirect" and not _HARMLESS_REDIRECT.fullmatch(source(node)):
            return False
        if node.type == "variable_assignment" and node.parent and node.parent.type != "command":
            return False  # it would change what later commands mean
        if node.type == "command" and not _splits_as_parsed(node):
            return False
    return True


def _splits_as_parsed(command: Node) -> bool:
    text = source(command)
    if "\n" in _QUOTED.sub("", text):
        return False
    if any(left.end_byte == right.start_byte for left, right in pairwise(command.children)):
        return False
    try:
        return len(shlex.split(text)) == command.child_count
    except ValueError:
        return False


def _spelling(word: Word) -> str:
    """Gives words that mean the same the same text: `'a'` is `a`, but `'*'` is not `*`."""
    expands = re.search(r"[*?\[~]", _QUOTED.sub("", source(word.node)))
    return source(word.node) if expands else shlex.quote(word.text)


def _rule_for(command: SimpleCommand) -> CommandRule | None:
    words = command.words
    if not words or any(
        inner[0].program in ("xargs", "eval", "alias", "hash", "trap") or code_in(inner).from_stdin
        for inner in invocations(words)
    ):
        return None  # what it runs is decided elsewhere, or it changes what other commands run
    kept = 0 if any(_CHANGES_THE_JOB.match(word.text) for word in words) else _job_length(words)
    text = " ".join([*_assignments(command), *map(_spelling, words[: kept or None])])
    return CommandRule(text, "prefix" if kept else "command")


def _job_length(words: Sequence[Word]) -> int:
    """How many of the first words name a job that any arguments may follow, or 0."""
    job = words
    while job[0].program in _TRANSPARENT and (inner := wrapped(job)):
        job = inner
    if job[0].program.startswith("python") and len(job) > 2 and job[1].text == "-m":
        job = job[2:]
    names = [job[0].program]
    for length, word in enumerate(job, 1):
        if length > 1 and word.text not in ("-s", "--silent", "--no-pager"):
            names.append(shlex.quote(word.text))
        if _ANY_ARGUMENTS.fullmatch(" ".join(names)):
            return len(words) - len(job) + length
        if len(names) == 3:
            break
    return 0
