"""Tells whether a script runs a command that a deny rule names, however it is spelt or wrapped.

It reads shell text alone. What a program starts by itself, such as a Makefile's recipe, is not
seen here; the sandbox limits that.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from tui.runtime.bash import programs
from tui.runtime.bash.syntax import Word, commands_in, parse, source, unquote, walk

UNKNOWN = "\0"  # stands for a word, or several, that only the running shell will know
_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution", "brace_expression")
_TEXTS = ("word", "raw_string", "string", "concatenation")


def fits(text: str, pattern: str) -> bool:
    """`*` stands for any text, and `make *` also fits `make` alone."""
    glob = re.sub(r"[\[?]", r"[\g<0>]", pattern)
    return fnmatchcase(text, glob) or (glob.endswith(" *") and fnmatchcase(text, glob[:-2]))


class Script:
    def __init__(self, text: str) -> None:
        self._texts: list[str] = []
        self._calls: list[list[str]] = []
        self.run_words: list[str] = []  # the programs and scripts that it starts, as written
        self._seen: set[str] = set()
        self._read(text, 0)

    def runs(self, pattern: str) -> bool:
        if re.search(r" (\|\|?|&&|;) ", pattern):  # such a rule names commands that go together
            return all(map(self.runs, re.split(r" (?:\|\|?|&&|;) ", pattern)))
        wanted = _words(pattern)
        return any(
            fits(" ".join(call), " ".join(wanted)) or _has_the_words(call, wanted, guess=False)
            for call in self._calls
        )

    def may_run(self, pattern: str) -> bool:
        """Whether it would match for some value of its variables and substitutions."""
        wanted = _words(pattern)
        return any(
            UNKNOWN in call and _has_the_words(call, wanted, guess=True) for call in self._calls
        )

    def paths(self) -> Iterator[str]:
        """Every word that could be a path."""
        words = (text.rpartition("=")[2].removeprefix("@") for text in self._texts)
        return (word for word in dict.fromkeys(words) if word and "\0" not in word)

    def _read(self, text: str, depth: int) -> None:
        if text in self._seen:
            return
        self._seen.add(text)
        if depth > programs.MAX_NESTED_SHELLS:
            self._calls.append([UNKNOWN])
            return
        root = parse(text.replace("\\\n", ""))
        texts = [unquote(node) for node in walk(root) if node.type in _TEXTS]
        self._texts += texts
        inner: list[str] = []
        reads_input = False
        for command in commands_in(root):
            fed = False
            for number, call in enumerate(programs.invocations(command.words)):
                self._add(call, fed)
                if number >= programs.MAX_WRAPPERS:
                    self._calls.append([UNKNOWN])
                name, code = call[0].program, programs.code_in(call)
                self.run_words += (word.text for word in (call[0], *code.words))
                fed |= name == "xargs"
                if name in programs.SHELLS or not programs.is_interpreter(call[0]):
                    reads_input |= code.from_stdin
                    inner += _scripts_of(call, code)
        if reads_input:
            # Any text in the script could be what is piped to the shell.
            inner += (text for text in texts if re.search(r"\s", text))
            inner += (source(node) for node in walk(root) if node.type == "heredoc_body")
            calls = (call for call in self._calls if call[0] in ("echo", "printf"))
            inner += [" ".join(call[1:]) for call in calls]
        for script in inner:
            self._read(script, depth + 1)

    def _add(self, call: Sequence[Word], fed: bool) -> None:
        name = call[0].program
        is_computed = _is_computed(call[0]) or re.search(r"[*?]|\[.+\]", name)
        if is_computed and not re.search(r"/[\w.+-]+$", call[0].text):
            name = UNKNOWN
        rest = [UNKNOWN if _is_computed(word) else word.text for word in call[1:]]
        if name == "git":  # its own options are known, so they need no guessing
            operands = programs.split_options(call[1:], programs.GIT_VALUED)[1]
            self._calls.append([name, *rest[: len(rest) - len(operands)]])
            rest = rest[len(rest) - len(operands) :]
        self._calls.append([name, *rest, *[UNKNOWN] * fed])
        if name.startswith("python") and rest[:1] == ["-m"] and rest[1:]:
            self._calls.append(rest[1:])


def _scripts_of(call: Sequence[Word], code: programs.Code) -> list[str]:
    """The shell text that this call is given to run, as by `sh -c`, `eval`, `watch` or `ssh`."""
    if (script := programs.shell_script(call)) is not None:
        return [script]
    if call[0].program in programs.SHELLS or call[0].text in ("source", "."):
        return [shlex.join(word.text for word in call[1:])]  # `bash deploy.sh` runs `deploy.sh`
    texts = [re.sub(r"^[\w.-]+=!?", "", word.text) for word in code.words]
    aliases = (f"git {text}" for text in texts if call[0].program == "git")
    return [*texts, " ".join(texts), *aliases]


def _is_computed(word: Word) -> bool:
    return any(
        node.type in _EXPANSIONS
        or (node.type == "ansi_c_string" and "\\" in source(node))
        or (node.type == "concatenation" and re.search(r"\{[^{}]*,[^{}]*\}", source(node)))
        for node in walk(word.node)
    )


def _words(pattern: str) -> list[str]:
    words = pattern.split()
    with suppress(ValueError):
        words = shlex.split(pattern)
    program, *rest = words or [pattern]
    return [program if program.startswith("*") else program.rpartition("/")[2], *rest]


def _has_the_words(call: list[str], wanted: list[str], *, guess: bool) -> bool:
    """Matches with the options in any place and order, so `rm -rf *` also fits `rm x -f -r`."""
    is_open = wanted[-1] == "*"
    program, *rest = wanted[:-1] if is_open and wanted[1:] else wanted
    if not (fits(call[0], program) or (guess and call[0] == UNKNOWN)):
        return False
    if guess and call == [UNKNOWN]:
        return True
    given = _options(call[1:])
    options = _options(rest)
    if not all(any(fits(each, option) for each in given) for option in options):
        return False
    operands = [word for word in rest if not word.startswith("-")]
    may_be_value = False
    for word in call[1:]:
        if word.startswith("-"):
            may_be_value = "=" not in word
            continue
        if not operands:
            return is_open
        if guess and word == UNKNOWN and not may_be_value:
            return True
        if fits(word, operands[0]):
            del operands[0]
        elif not may_be_value:
            return False
        may_be_value = False
    return not operands and (is_open or given == options)


def _options(words: Sequence[str]) -> set[str]:
    found = set()
    for word in words:
        if re.fullmatch(r"-[A-Za-z]+", word):
            found |= {f"-{letter}" for letter in word[1:]}
        elif word.startswith("-"):
            found.add(word)
    return found
