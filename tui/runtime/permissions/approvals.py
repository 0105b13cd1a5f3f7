"""Puts an approval to the user, one at a time, and follows the answer."""

from collections.abc import Awaitable, Callable

import anyio

from tui.runtime.permissions.rules import Approval, ApprovalRules
from tui.runtime.permissions.state import SessionState
from tui.runtime.protocol.events import Noticed
from tui.runtime.protocol.questions import NO, Answer, Ask, Choice, Question
from tui.runtime.protocol.tool import Refusal
from tui.runtime.util.errors import ConfigError
from tui.runtime.util.secrets import redact


class Approver:
    def __init__(self, state: SessionState, consent: ApprovalRules) -> None:
        self._state = state
        self._consent = consent
        self._one_at_a_time = anyio.Lock()
        self._asking: anyio.CancelScope | None = None

    def reconsider(self) -> None:
        """The mode or the grants have changed, and with them perhaps the open approval."""
        if self._asking:
            self._asking.cancel()

    async def obtain(
        self, judge: Callable[[], Awaitable[Approval | None]], ask: Ask, *, by_user: bool
    ) -> bool:
        """Returns once nothing is left to approve: whether the user was asked. Raises Refusal."""
        if not await judge():
            return False
        async with self._one_at_a_time:
            while True:
                with anyio.CancelScope() as self._asking:
                    # Judged afresh: an "always" for the call before may have answered this one too.
                    approval = await judge()
                    if not approval or (approval.by_yes and self._state.store.options.yes):
                        return False
                    answer = await ask(_question(approval, by_user))
                    self._asking = None  # saving a grant must not call the question off
                    await self._follow(approval, answer, by_user)
                    return True

    async def _follow(self, approval: Approval, answer: Answer | None, by_user: bool) -> None:
        match answer:
            case Answer("y"):
                pass
            case Answer("a") if approval.always:
                self._consent.allow(approval.rules)
            case Answer("s") if approval.save:
                try:
                    await self._state.add_grants(approval.grants)
                except ConfigError as error:  # the yes still stands
                    self._state.emit(Noticed(f"The grant is not saved. {error}", "warning"))
            case None if not self._state.bus.attended:
                wanted = f"{approval.title} {approval.note}".strip()
                hint = " --yes would allow it." if approval.by_yes else ""
                raise Refusal(f"Nobody is here to approve: {wanted}{hint}", approval.grants)
            case Answer(text=instruction) if instruction.strip():
                raise Refusal(f"The user said no, and: {instruction.strip()}")
            case _:
                raise Refusal("You said no." if by_user else "The user said no.")


def _question(approval: Approval, by_user: bool) -> Question:
    choices = [Choice("y", "Yes, once")]
    if approval.always:
        choices.append(Choice("a", f"Always in this session: {approval.always}"))
    if approval.save:
        choices.append(Choice("s", approval.save))
    choices.append(NO)
    if not by_user:  # no model is waiting to be told
        choices.append(Choice("i", "No, and say what to do instead", takes_text=True))
    preview = redact(approval.preview)
    return Question(approval.title, tuple(choices), preview, approval.syntax, approval.note)
