"""Timeouts that measure a program, and not the user whom it is waiting for."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import anyio


class UserClock:
    """Timeouts that pause while a question is open, and resume when it is answered."""

    def __init__(self) -> None:
        self._seconds_left: dict[anyio.CancelScope, float] = {}
        self._open_questions = 0

    @contextmanager
    def limit(self, seconds: float) -> Iterator[anyio.CancelScope]:
        """Cancels the block when its time is up, as `anyio.move_on_after` does."""
        with anyio.move_on_after(math.inf if self._open_questions else seconds) as scope:
            self._seconds_left[scope] = seconds
            try:
                yield scope
            finally:
                del self._seconds_left[scope]

    @contextmanager
    def paused(self) -> Iterator[None]:
        if not self._open_questions:
            for scope in self._seconds_left:
                self._seconds_left[scope] = scope.deadline - anyio.current_time()
                scope.deadline = math.inf
        self._open_questions += 1
        try:
            yield
        finally:
            self._open_questions -= 1
            if not self._open_questions:
                for scope, seconds in self._seconds_left.items():
                    scope.deadline = anyio.current_time() + seconds
