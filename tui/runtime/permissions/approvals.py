"""Puts approvals to the user, one at a time, and acts on the answers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

import anyio
from anyio import to_thread

from tui.runtime.config.saved import Rule
from tui.runtime.config.store import ConfigStore
from tui.runtime.protocol.events import Emit, Noticed, ToolsChanged
from tui.runtime.protocol.questions import NO, YES, Answer, Ask, Choice, Question
from tui.runtime.protocol.results import GrantLine
from tui.runtime.protocol.tool import Refusal
from tui.runtime.util.errors import ConfigError
from tui.runtime.util.secrets import redact


@dataclass(frozen=True)
class Option:
    """One answer to an approval, and what koda remembers of it."""

    choice: Choice
    rules: tuple[Rule, ...] = ()
    grants: tuple[GrantLine, ...] = ()
    is_saved: bool = False  # for the project; otherwise the rules end with the session


@dataclass(frozen=True)
class Approval:
    """What to ask the user before an effect may happen."""

    title: str
    preview: str
    syntax: Literal["text", "bash", "diff", "json"] = "text"
    note: str = ""
    always: str = ""  # what "always" would cover, in words; empty if it is not offered
    rules: tuple[Rule, ...] = ()  # what "always" adds
    grants: tuple[GrantLine, ...] = ()  # what "always in this project" adds as well
    by_yes: bool = False  # --yes answers it
    options: tuple[Option, ...] = ()  # in place of the usual answers


class Declined(Refusal):
    """The user was asked, and did not agree."""


class Approver:
    def __init__(self, store: ConfigStore, emit: Emit) -> None:
        self._store, self._emit = store, emit
        self._one_at_a_time = anyio.Lock()
        self._asking: anyio.CancelScope | None = None

    def reconsider(self) -> None:
        """Judges the open approval again, because the mode or the grants have changed."""
        if self._asking:
            self._asking.cancel()

    async def obtain(
        self, judge: Callable[[], Awaitable[Approval | None]], ask: Ask, *, by_user: bool
    ) -> bool:
        """Returns whether the user was asked and agreed. Raises Refusal if the answer is no."""
        if not await judge():
            return False
        async with self._one_at_a_time:
            while True:
                with anyio.CancelScope() as self._asking:
                    # An "always" for the call before this one may have answered this one too.
                    approval = await judge()
                    if not approval or (approval.by_yes and self._store.options.yes):
                        return False
                    options = approval.options or _usual_options(approval, by_user)
                    answer = await ask(_question(approval, options))
                    self._asking = None  # `reconsider` must not cancel the saving of the answer
                    chosen = next(
                        (o for o in options if answer and o.choice.key == answer.key), None
                    )
                    if chosen:
                        await self._remember(chosen, approval.always or "your answer")
                    if not chosen or chosen.choice.meaning == "reject":
                        raise self._refusal(approval, answer, by_user)
                    return True

    async def _remember(self, option: Option, what: str) -> None:
        store = self._store

        def save() -> None:
            store.answers.save(rule for rule in option.rules if rule.kind != "host")
            store.add_grants(option.grants)

        if option.is_saved:
            try:
                await to_thread.run_sync(save)
            except ConfigError as error:
                self._emit(Noticed(f"The answer is not saved. {error}", "warning"))
            else:
                saved = f"Saved for this project: {redact(what)}. /permissions can revoke it."
                self._emit(Noticed(saved))
                self._emit(ToolsChanged())
                return
        store.answers.session |= {*option.rules}

    def _refusal(self, approval: Approval, answer: Answer | None, by_user: bool) -> Refusal:
        if not answer and not self._store.options.attended:
            wanted = f"{approval.title} {approval.note}".strip()
            hint = " --yes would allow it." if approval.by_yes else ""
            return Refusal(f"Nobody is here to approve: {wanted}{hint}", approval.grants)
        if answer and (instruction := answer.text.strip()):
            return Declined(f"The user said no, and: {instruction}", instruction=instruction)
        return Declined("You said no." if by_user else "The user said no.")


def _usual_options(approval: Approval, by_user: bool) -> tuple[Option, ...]:
    options = [Option(Choice(YES.key, "Yes, once"))]
    if approval.always:
        label = f"Always in this session: {redact(approval.always)}"
        options.append(Option(Choice("a", label, meaning="allow_always"), approval.rules))
        project = Choice("s", "The same, always in this project", meaning="allow_always")
        options.append(Option(project, approval.rules, approval.grants, is_saved=True))
    options.append(Option(NO))
    if not by_user:  # after the user's own call, no model is waiting for an instruction
        options.append(Option(Choice("i", "No, and say what to do instead", True, "reject")))
    return tuple(options)


def _question(approval: Approval, options: tuple[Option, ...]) -> Question:
    choices, preview = tuple(option.choice for option in options), redact(approval.preview)
    return Question(approval.title, choices, preview, approval.syntax, redact(approval.note))
