"""What a turn really did, taken from its events and never from the model's words."""

import re
import shlex

from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.util.naming import quoted
from tui.runtime.util.text import one_line

MAX_COMMAND_SHOWN = 60
MAX_FILES_NAMED = 3
_CHECKER = re.compile(
    r"(?:^|[^a-z])(?:py|unit|vi|c|doc)?(?:tests?|specs?|(?:type)?checks?|(?:py|es)?lint)(?![a-z])"
    r"|^(?:mypy|pyright|ruff|flake8|tsc|jest|mocha|tox|nox|rspec|phpunit|clippy|vet|shellcheck)$"
)
_LAUNCHER = re.compile(
    r"python[\d.]*|node|deno|bunx?|np[mx]|pnpm|yarn|uvx?|poetry|hatch|make|just|cargo|go|(?:ba)?sh"
    r"|mvnw?|gradlew?|dotnet|swift|ruby|bundle|rake|php|composer|perl|mix|timeout|env"
)
_INSTALLS = frozenset(("install", "i", "add", "remove", "uninstall", "get"))
_SEPARATORS = frozenset(("&&", "||", "|", "|&", ";", "&", "\n"))


def check_in(command: str) -> bool | None:
    """None if the command runs no test or linter, or else whether its exit status is the check's.

    In `pytest | tail` the status is that of `tail`, so it says nothing about the tests.
    """
    lexer = shlex.shlex(command.strip(), posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split = " \t", True
    verdict, words = None, list[str]()
    try:
        for token in [*lexer, "&&"]:
            if token not in _SEPARATORS:
                words.append(token)
                continue
            if _is_check(words):
                verdict = True
            if verdict and token != "&&":
                verdict = False
            words = []
    except ValueError:  # the quotes do not balance
        return None
    return verdict


def _is_check(words: list[str]) -> bool:
    words = [word for word in words if not re.match(r"\w+=|\($", word) and " " not in word]
    if not words or words[0] == "test" or _INSTALLS.intersection(words[:3]):
        return False
    program = words[0].rpartition("/")[2]
    named = words[1:5] if _LAUNCHER.fullmatch(program) else [program]
    return any(_CHECKER.search(word) for word in named)


def _is_hidden(path: str) -> bool:
    """A tool's own files are mostly in such folders, and matter least to the user."""
    return "/." in f"/{path}"


class TurnRecord:
    def __init__(self, store: ConfigStore) -> None:
        self._store = store
        self._begin()

    def _begin(self) -> None:
        self.edits = 0  # the number of calls that changed files
        self._states: dict[str, tuple[str | None, str | None]] = {}  # each file's first and last
        self._uncovered = False
        self._open: dict[str, tuple[str, bool]] = {}  # each running check, as `check_in` sees it
        self._checks: dict[str, tuple[bool | None, int]] = {}  # its result, and `edits` by then

    def apply(self, event: events.Event) -> None:
        match event:
            case events.PromptSubmitted(steering=False):
                self._begin()
            case events.FilesChanged() if event.changes or event.uncovered:
                self.edits += bool(event.changes)
                self._uncovered |= bool(event.uncovered)
                for change in event.changes:
                    first = self._states.get(change.path, (change.before,))[0]
                    self._states[change.path] = (first, change.after)
            case events.CallOpened(agent=agent) if agent == MAIN:
                self._note_call(event)
            case events.CallFinished(result=result) if check := self._open.pop(event.call_id, None):
                name, has_status = check
                if result.exit_code is not None or (result.is_error and event.seconds):
                    self._checks.pop(name, None)
                    self._checks[name] = (result.exit_code == 0 if has_status else None, self.edits)

    def _note_call(self, call: events.CallOpened) -> None:
        name, has_status = call.summary, None
        if call.tool == "run_command":
            has_status = check_in(call.summary)
        for tool in self._store.config.tools:
            if tool.name == call.tool:
                name, has_status = tool.name, tool.check or check_in(tool.command)
        if has_status is not None:
            self._open[call.call_id] = (name, has_status)

    @property
    def files(self) -> tuple[str, ...]:
        """Those that now differ from what they were when the turn began."""
        return tuple(path for path, (first, last) in self._states.items() if first != last)

    def has_passed(self, check: str) -> bool:
        """Whether it has passed since the last edit."""
        return self._checks.get(check) == (True, self.edits)

    def summary(self) -> events.TurnSummarized:
        files = self.files
        named = ", ".join(quoted(path) for path in sorted(files, key=_is_hidden)[:MAX_FILES_NAMED])
        more = f" and {len(files) - MAX_FILES_NAMED:,} more" * (len(files) > MAX_FILES_NAMED)
        text = f"Changed {named}{more}" if files else "No files changed"
        if self._uncovered:
            text += " (not counting files that undo does not cover)"
        if not self._checks:
            return events.TurnSummarized(text + " · no test or check ran" * bool(files), files)
        # A later check that passes must not hide one that fails on the same files.
        failing = [name for name, ran in self._checks.items() if ran == (False, self.edits)]
        name = (failing or list(self._checks))[-1]
        passed, edits = self._checks[name]
        result = {True: "passed", False: "failed", None: "ran"}[passed]
        is_current = edits == self.edits
        when = f" {'after' if is_current else 'before'} the last edit" if self.edits else ""
        text += f" · {one_line(name, MAX_COMMAND_SHOWN)} {result}{when}"
        text += " (a pipe hid its result)" * (passed is None)
        return events.TurnSummarized(text, files, name, passed, is_current)
