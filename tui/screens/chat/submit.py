"""Turns what the user entered into commands, and keeps them until koda has started."""

from __future__ import annotations

import asyncio
import os
import re
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from difflib import get_close_matches
from inspect import isawaitable

from tui.runtime.protocol.commands import Prompt, RunShell
from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.naming import some
from tui.runtime.util.text import one_line
from tui.runtime.workspace.mentions import find_mentions
from tui.screens.chat.slash_commands import ALIASES
from tui.screens.slash import Chat, Slash
from tui.widgets.composer.draft import PromptDraft, check_size
from tui.widgets.composer.mentions import MAX_MENTIONED

_COMMAND = re.compile(r"/([\w:-]+)(?:\s+(.*))?", re.DOTALL)
_NEED_NO_RUNTIME = ("quit", "help")


class Outbox:
    def __init__(self, chat: Chat, show_queue: Callable[[Sequence[str]], None]) -> None:
        self._chat, self._show_queue = chat, show_queue
        self._started = self._starting = False
        self._held: deque[tuple[PromptDraft, Callable[[], Awaitable[None]]]] = deque()
        # These are kept so that a queued prompt can return to the composer with its pastes.
        self._sent: deque[PromptDraft] = deque(maxlen=100)
        self._queued: tuple[str, ...] = ()

    @property
    def waiting(self) -> list[PromptDraft]:
        """What has been entered and has not reached the model, in order."""
        sent, queued = list(self._sent), []
        for shown in reversed(self._queued):
            matches = bool(sent) and sent[-1].shown.strip() == shown
            queued.append(sent.pop() if matches else PromptDraft(shown))
        return [*reversed(queued), *(entry for entry, _ in self._held)]

    def queue_changed(self, prompts: tuple[str, ...] | None = None) -> None:
        self._queued = self._queued if prompts is None else prompts
        self._show_queue([entry.shown for entry in self.waiting])

    def recall(self) -> list[PromptDraft]:
        """Remove and return all that waits. The runtime drops its own queue on an interrupt."""
        waiting = self.waiting
        self._held.clear()
        self.queue_changed(())
        return waiting

    async def start(self) -> None:
        self._starting = True
        while self._held:
            await self._held.popleft()[1]()
        self._started = True
        self.queue_changed()

    async def submit(self, given: PromptDraft | None = None) -> None:
        """Send the composer's draft, or `given`. A mistake raises KodaError and keeps the draft."""
        composer = self._chat.composer
        entry = given or composer.draft.entry
        text, first = entry.text.strip(), entry.shown.lstrip()[:1]
        check_size(len(text), "Not sent")
        if text in ("", "!"):
            return
        named = _COMMAND.fullmatch(text) if first == "/" else None
        command = await self._look_up(named[1], named[2] or "") if named else None
        if entry.images and (command or first == "!"):
            raise KodaError("A command can't take an image. Delete it, or name its file with @.")
        if not given:
            composer.take()
        if first == "!":
            await self._when_started(entry, lambda: self._shell(text[1:].strip()))
        elif named and command:
            await self.run(command, named[2] or "", entry)
        else:
            await self._when_started(entry, lambda: self._prompt(entry))

    async def _look_up(self, name: str, argument: str) -> Slash | None:
        """None if the text starts with a path, such as /tmp."""
        commands = {command.name.lower(): command for command in self._chat.slash_commands()}
        if command := commands.get(name.lower()) or commands.get(ALIASES.get(name.lower(), "")):
            if argument and not command.argument:
                raise KodaError(f"/{command.name} takes nothing after it.")
            return command
        if await asyncio.to_thread(os.path.exists, f"/{name}"):
            return None
        if not self._starting:  # It may be a skill, and those are not known yet.
            return Slash(name, "", lambda _, text: self._run_once_known(name, text), "[text]")
        near = get_close_matches(name.lower(), commands, 1)
        advice = f"Did you mean /{near[0]}?" if near else "/help lists the commands."
        raise KodaError(f"There is no /{name}. {advice}")

    async def _run_once_known(self, name: str, argument: str) -> None:
        try:
            if command := await self._look_up(name, argument):
                await self.run(command, argument)
        except KodaError:
            self._chat.composer.put_back([PromptDraft(f"/{name} {argument}".strip())])
            raise

    async def run_by_name(self, name: str) -> None:
        for command in self._chat.slash_commands():
            if command.name == name:
                await self.run(command)

    async def run(
        self, command: Slash, argument: str = "", entry: PromptDraft | None = None
    ) -> None:
        async def begin() -> None:
            try:
                if isawaitable(rest := command.run(self._chat, argument)):
                    await rest
            except (KodaError, OSError) as error:
                self._chat.notice(explain(error), "error")

        if command.name in _NEED_NO_RUNTIME:
            await begin()
        else:
            await self._when_started(entry or PromptDraft(f"/{command.name}"), begin)

    async def _prompt(self, entry: PromptDraft) -> None:
        text, shown, root = entry.text.strip(), entry.shown.strip(), self._chat.koda.workspace.root
        files = missing = tuple[str, ...]()
        if "@" in shown:  # `shown` leaves out pastes, whose text was not written as a mention.
            resources = {each.label for each in self._chat.composer.resources()}
            files, missing = await asyncio.to_thread(find_mentions, shown, root, resources)
        if len(files) > MAX_MENTIONED:
            self._chat.composer.put_back([entry])
            refusal = f"Not sent: it names {len(files):,} files, and the limit is {MAX_MENTIONED}."
            self._chat.app.notify(f"{refusal} Name their folder instead.", severity="warning")
            return
        self._sent.append(entry)
        if missing:
            names = some([f"@{one_line(name, 60)}" for name in missing])
            # A bare word is more likely a decorator or a person than a mistyped path.
            like_a_path = any("." in name or "/" in name for name in missing)
            note = f"No file or folder matches {names}, so nothing is attached for it."
            self._chat.notice(note, "warning" if like_a_path else "info")
        self._chat.send(
            Prompt(text, shown if entry.pastes else "", files, (*entry.images.values(),))
        )

    async def _shell(self, command: str) -> None:
        self._chat.send(RunShell(command))

    async def _when_started(self, entry: PromptDraft, act: Callable[[], Awaitable[None]]) -> None:
        if self._started:
            await act()
        else:
            self._held.append((entry, act))
            self.queue_changed()
