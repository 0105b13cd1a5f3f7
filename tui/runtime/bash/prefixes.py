"""What "always" allows: parsed commands, never a prefix of the text."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from tree_sitter import Node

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
    |git\ (status|diff|log|show|blame|add|commit|ls-files|rev-parse)
    |(npm|pnpm|yarn|bun)\ (test|run\ \w[\w:.-]*)|(pnpm|yarn)\ (build|lint|typecheck)
    |cargo\ (build|check|test|clippy|fmt|doc|bench)|go\ (build|test|vet|fmt)
    |(dotnet|swift|zig)\ (build|test)|deno\ (test|check|lint|fmt)|mix\ (test|compile|format)""",
    re.VERBOSE,
)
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


@dataclass(frozen=True)
class Rule:
    text: str  # words quoted for the shell, assignments in front included; or a whole script
    covers: Literal["any arguments", "these words", "this script"]

    def __str__(self) -> str:
        if self.covers == "this script":
            return "exactly this command"
        return self.text if self.covers == "these words" else f"{self.text} …"


def propose(script: str) -> tuple[Rule, ...]:
    """One rule for each command in it. If those can't say what it does, one for its very text."""
    return _by_command(script) or (Rule(script, "this script"),)


def covered(script: str, rules: Collection[Rule]) -> bool:
    return bool(rules) and all(rule in rules for rule in propose(script))


def _by_command(script: str) -> tuple[Rule, ...]:
    if len(script) > MAX_PARSED_CHARACTERS or not _is_plain(root := parse(script), script):
        return ()
    rules: dict[Rule, None] = {}
    moved = False
    for command in commands_in(root):
        if (rule := _rule_for(command)) is None:
            return ()
        if any(call[0].text in ("cd", "pushd") for call in invocations(command.words)):
            moved = True
        elif moved and rule.covers == "these words":
            return ()  # `cd build && rm -r *` must not allow `rm -r *` elsewhere
        rules[rule] = None
    return tuple(rules) if len(rules) <= MAX_RULES else ()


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
    """One spelling for each meaning: `'a'` is `a`, but `'*'` is not `*`."""
    expands = re.search(r"[*?\[~]", _QUOTED.sub("", source(word.node)))
    return source(word.node) if expands else shlex.quote(word.text)


def _rule_for(command: SimpleCommand) -> Rule | None:
    words = command.words
    if not words or any(
        inner[0].program in ("xargs", "eval", "alias", "hash", "trap") or code_in(inner).from_stdin
        for inner in invocations(words)
    ):
        return None  # what it runs is decided elsewhere, or it changes what other commands run
    front = [source(node) for node in command.node.children if node.type == "variable_assignment"]
    kept = 0 if any(_CHANGES_THE_JOB.match(word.text) for word in words) else _job_length(words)
    text = " ".join([*front, *map(_spelling, words[: kept or None])])
    return Rule(text, "any arguments" if kept else "these words")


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
