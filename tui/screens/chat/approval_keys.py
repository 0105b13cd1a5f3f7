"""Shows the open question on whatever screen is on top, and decides which keys answer it.

A key answers only when it stands alone: typing paused before it, and no other key follows at
once. Every other key goes where it was going, so a draft is never taken for a yes.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, Protocol

from textual import events
from textual.app import App
from textual.timer import Timer
from textual.widget import Widget

from tui.runtime.protocol.commands import AnswerQuestion, Command, Interrupt
from tui.runtime.protocol.events import QuestionAsked
from tui.runtime.protocol.questions import Answer
from tui.screens.dialogs.key_queue import Input
from tui.widgets.approval.choices import Choices
from tui.widgets.approval.view import ApprovalBox
from tui.widgets.keys import TABS, Keys, character_of

PAUSE_S = 0.5
ALONE_S = 0.15
ALONE_IN_A_DRAFT_S = 0.45  # the key may well be the next word's first letter


class Host(Protocol):
    """The session's screen, as a question sees it."""

    keys: Keys

    @property
    def app(self) -> App[Any]: ...

    @property
    def busy(self) -> bool: ...

    @property
    def awaits_a_prompt(self) -> bool: ...

    @property
    def shows_a_draft(self) -> bool: ...

    @property
    def tab_label(self) -> str: ...

    def send(self, command: Command) -> None: ...

    def mount_question(self, box: Widget) -> None: ...


class Asker:
    def __init__(self, chat: Host, asked: QuestionAsked) -> None:
        self.id = asked.id
        self.choices = Choices(asked.question)
        self._chat = chat
        self._view: ApprovalBox | None = None
        self._timer: Timer | None = None
        self._armed_at = 0.0
        self._held: events.Key | None = None
        self._escaped = self._answered = False
        if chat.awaits_a_prompt:
            self.choices.move(1)

    def place(self) -> None:
        """Call it again whenever another screen comes to the top."""
        self.close()
        chat = self._chat
        escape = "interrupt" if chat.busy else "dismiss"
        self._view = ApprovalBox(self.choices, chat.keys, escape, self._click, chat.tab_label)
        chat.mount_question(self._view)
        if not self.choices.opened:
            self.choices.armed = False
            # The pause counts from when it can be seen.
            self._view.call_after_refresh(self._wait_for_a_pause)

    def close(self) -> None:
        self._after(None)
        if self._view:
            self._view.display = False
            self._view.remove()
        self._view = self._held = None

    def show(self) -> None:
        if self._view:
            self._view.fit()

    def filter_input(self, event: Input) -> list[Input]:
        """The keys that are not the question's, to be handled as if it were not there."""
        if self._answered or not self._view:  # The runtime closes an answered one a moment later.
            return [event]
        try:
            return self._filter_input(event)
        finally:
            self.show()

    def _filter_input(self, event: Input) -> list[Input]:
        choices, drafting = self.choices, not self._chat.awaits_a_prompt
        if isinstance(event, events.Paste):
            if not choices.opened:
                return self._typed(event)
            choices.paste(event.text)
            return []
        action, character = self._chat.keys.action(event.key), character_of(event)
        if action in ("page_up", "page_down") and self._view and self._view.overflows:
            getattr(self._view.preview, f"action_{action}")()
        elif action == "interrupt" or (action == "cancel" and not self._has_a_draft):
            self._escape()
        elif action in ("suspend", "redraw", "page_up", "page_down") or action in TABS:
            return [event]
        elif choices.opened:
            self._give(choices.key(action, character))
        elif action in ("up", "down") and not self._held:
            choices.move(1 if action == "down" else -1)
        elif self._held and action == "send" and not drafting:
            self._pick_highlighted()  # "y", then Enter out of habit
        elif self._held or not choices.armed or event.time < self._armed_at:
            return self._typed(event)
        elif action == "send":
            self._pick_highlighted()
        elif choice := choices.by_key(character):
            choices.highlighted, self._held = choice, event
            if choices.opens(choice) and not drafting:
                self._pick_highlighted()
            else:
                self._after(ALONE_IN_A_DRAFT_S if drafting else ALONE_S, self._pick_highlighted)
        else:
            return self._typed(event)
        return []

    @property
    def _has_a_draft(self) -> bool:
        return self._chat.shows_a_draft and not self.choices.opened

    def _typed(self, event: Input) -> list[Input]:
        passed: list[Input] = [self._held] if self._held else []
        self._held = None
        self._wait_for_a_pause()
        sends = isinstance(event, events.Key) and self._chat.keys.action(event.key) == "send"
        if sends and not self._escaped:
            return passed  # the draft stays, to be sent once the question is answered
        self.choices.highlighted = None  # so that the Enter which ends the draft picks nothing
        return [*passed, event]

    def _wait_for_a_pause(self) -> None:
        if self._view:
            self.choices.armed = False
            self._after(PAUSE_S, self._arm)

    def _arm(self) -> None:
        if self._view and self._view.preview.unready:  # a large one, which can't be read yet
            self._wait_for_a_pause()
            return
        self.choices.armed, self._armed_at = True, time.monotonic()
        self.show()

    def _after(self, seconds: float | None, then: Callable[[], None] | None = None) -> None:
        """One timer at a time. `then` runs in the app's queue, so it overtakes no key."""
        if self._timer:
            self._timer.stop()

        def unless_replaced() -> None:
            if self._timer is timer and then:
                then()

        app = self._chat.app
        timer = self._timer = None
        if seconds is not None:
            timer = self._timer = app.set_timer(seconds, lambda: app.call_later(unless_replaced))

    def _click(self, row: int) -> None:
        if not self._answered and not self._held:
            self._give(self.choices.click(row))
            self.show()

    def _pick_highlighted(self) -> None:
        self._after(None)
        self._held = None
        if self.choices.highlighted:
            self._give(self.choices.pick(self.choices.highlighted))
        self.show()

    def _escape(self) -> None:
        self._held = None
        if self.choices.opened:
            self.choices.opened = None
            return
        self._wait_for_a_pause()
        # A question that outlives the turn, a server's for one, goes with the second Esc.
        if self._chat.busy and not self._escaped:
            self._escaped = True
            self._chat.send(Interrupt())
        else:
            self._answer(None)

    def _give(self, answer: Answer | None) -> None:
        if answer:
            self._answer(answer)

    def _answer(self, answer: Answer | None) -> None:
        self._answered = True
        self._chat.send(AnswerQuestion(self.id, answer))
