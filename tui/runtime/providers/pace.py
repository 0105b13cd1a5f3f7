"""Reads a fast stream in batches, as waking for each token costs more than reading it does."""

from collections.abc import Callable
from time import monotonic

PAUSE_S = 0.024
UNPACED_EVENTS = 100  # a short reply is never held up
ALREADY_THERE_S = 0.0002  # an event that comes this soon was not waited for
FLOOD_EVENTS = 250  # a stream with this many between two pauses already comes in batches


class Pace:
    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._since_pause = -UNPACED_EVENTS
        self.waiting()

    def waiting(self) -> None:
        self._began = self._clock()

    def arrived(self) -> float:
        """How long to pause after this event: only when caught up with a quick stream."""
        waited_s = self._clock() - self._began
        self._since_pause += 1
        # On a slow machine every event seems waited for, so pauses are kept in proportion to work.
        earned = self._since_pause * waited_s > PAUSE_S / 2
        if earned and ALREADY_THERE_S < waited_s < PAUSE_S / 4:
            gathered, self._since_pause = self._since_pause, 0
            return PAUSE_S if gathered < FLOOD_EVENTS else 0
        return 0
