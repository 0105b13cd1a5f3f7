"""The event bus: it sends events to listeners, and returns the user's answers to questions."""

from collections import deque
from collections.abc import Callable
from itertools import count

import anyio

from tui.runtime.protocol.events import Emit, Event, QuestionAsked, QuestionClosed
from tui.runtime.protocol.questions import Answer, Question


class Bus:
    def __init__(self, recorder: Emit | None, *, attended: bool) -> None:
        """The recorder gets each event first, so nothing is shown before it is saved."""
        self.attended = attended
        self._listeners: list[Emit] = [recorder] if recorder else []
        self._undelivered: deque[Event] = deque()
        self._ids = count(1)
        self._one_question = anyio.Lock()
        self._open: dict[int, Callable[[Answer | None], None]] = {}

    def subscribe(self, listener: Emit) -> Callable[[], None]:
        """Listeners are called in the order they subscribed. Returns a function to unsubscribe."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def emit(self, event: Event) -> None:
        self._undelivered.append(event)
        if len(self._undelivered) > 1:
            return  # A listener emitted this one. It waits until all have got the current event.
        try:
            while self._undelivered:
                for listener in tuple(self._listeners):
                    listener(self._undelivered[0])
                self._undelivered.popleft()
        finally:
            self._undelivered.clear()

    async def ask(self, question: Question) -> Answer | None:
        if not self.attended:
            return None
        async with self._one_question:
            number = next(self._ids)
            send, receive = anyio.create_memory_object_stream[Answer | None](1)
            self._open[number] = send.send_nowait
            try:
                with send, receive:
                    self.emit(QuestionAsked(number, question))
                    return await receive.receive()
            finally:
                self._open.pop(number, None)
                self.emit(QuestionClosed(number))

    def answer(self, number: int, answer: Answer | None) -> None:
        if deliver := self._open.pop(number, None):
            deliver(answer)
