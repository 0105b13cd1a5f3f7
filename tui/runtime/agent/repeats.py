"""Notices a model that is going round in circles."""

from collections import Counter

from tui.runtime.protocol import events
from tui.runtime.protocol.messages import ToolCall
from tui.runtime.util.errors import KodaError

MAX_REPEATED_FAILURES = 4
MAX_REPEATED_RESULTS = 12


class Repeats:
    def __init__(self) -> None:
        self._failures: Counter[tuple[str, str]] = Counter()
        self._results: Counter[tuple[str, str, int]] = Counter()

    def note(self, call: ToolCall, ending: events.CallEnded, *, may_write: bool) -> None:
        if isinstance(ending, events.CallRefused) or ending.result.is_error:
            self._failures[call.name, call.arguments] += 1
            return
        result = (call.name, call.arguments, hash(ending.result.text))
        if may_write and result not in self._results:  # something new may have changed
            self._failures.clear()
            self._results.clear()
        self._results[result] += 1

    def check(self) -> None:
        for (name, _), times in self._failures.items():
            if times >= MAX_REPEATED_FAILURES:
                raise KodaError(
                    f"Stopped: the same {name} call failed {times} times. Say what to try instead."
                )
        for (name, *_), times in self._results.items():
            if times >= MAX_REPEATED_RESULTS:
                raise KodaError(
                    f"Stopped: the same {name} call gave the same result {times} times. "
                    "Say what to do next."
                )
