"""Lets a fast stream gather. Waking for each token costs several times more than reading it."""

from collections.abc import Callable
from time import monotonic

PAUSE_S = 0.024
UNPACED_EVENTS = 100  # a short reply is never held up
ALREADY_THERE_S = 0.0002  # an event that comes this soon was not waited for
FLOOD_EVENTS = 250  # this many between two pauses gather by themselves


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
        # A slow machine looks like waiting too. This keeps its pauses in proportion to its work.
        earned = self._since_pause * waited_s > PAUSE_S / 2
        if earned and ALREADY_THERE_S < waited_s < PAUSE_S / 4:
            gathered, self._since_pause = self._since_pause, 0
            return PAUSE_S if gathered < FLOOD_EVENTS else 0
        return 0
