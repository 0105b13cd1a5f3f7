"""What each key does on the chat screen, and the hints that say so.

The app calls this for every key, in order. Textual's bindings travel through each widget's queue,
where a key typed ahead can overtake the change of focus or mode before it.
"""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from textual import events
from textual.app import App, SuspendNotSupported

from tui.runtime.protocol.commands import AddGrants, Interrupt, RunTool
from tui.runtime.util.errors import KodaError, explain
from tui.screens.dialogs.key_queue import Input, TypeAhead
from tui.widgets.keys import COMPOSER, NO_KEY, character_of
from tui.widgets.strips.hints import Hint

if TYPE_CHECKING:
    from tui.screens.chat.screen import ChatScreen

CARRY_OUT = "Carry out the plan."
_LEAVE_A_PANE = ("interrupt", "browse", "cancel")
_RUN_A_COMMAND = ("plan", "help", "copy")
_SCROLL = {
    "page_up": "page_up",
    "page_down": "page_down",
    "top": "scroll_home",
    "bottom": "scroll_end",
    "expand": "expand_all",
}
_NOT_WHILE_ASKING = ("palette", "help", "accept", "rerun", "browse", "find", "editor", "history")


class Keyboard:
    def __init__(self, chat: ChatScreen) -> None:
        self._chat = chat
        self.interrupted = False  # by Ctrl+C, so the next one quits even if the turn won't end
        self.in_editor = False
        self.typeahead = TypeAhead(chat, self._take)

    async def _take(self, event: Input) -> bool:
        """False for a key that is left to the focused widget's bindings."""
        chat = self._chat
        if not chat.is_active:
            return isinstance(event, events.Key) and await self._over_a_dialog(event)
        chat.hints.calm()
        taken = True
        if isinstance(event, events.Key):
            taken = await self._key(event)
        elif chat.find.is_open:
            await chat.find.paste(event.text)
        else:
            self.to_the_composer()
            chat.composer.paste(event.text)
        self.show_hints()
        return taken

    async def _over_a_dialog(self, event: events.Key) -> bool:
        app, action = self._chat.app, self._chat.keys.action(event.key)
        if action == "suspend":
            app.action_suspend_process()
        elif action == "cancel":
            await App.on_event(app, events.Key("escape", None))
        return action in ("suspend", "cancel")

    async def _key(self, event: events.Key) -> bool:
        chat = self._chat
        action, character = chat.keys.action(event.key), character_of(event)
        if chat.asker and action in _NOT_WHILE_ASKING:
            return True
        if chat.find.is_open and await self._find_key(action, character):
            return True
        if not chat.composing:
            if character == "/":
                action = "find"
            elif event.key in chat.active_bindings and action not in _LEAVE_A_PANE:
                return False
            elif character or action in COMPOSER:
                self.to_the_composer()  # typing goes to the draft, wherever the focus was
        if event.key == "ctrl+d" and action == "delete" and chat.awaits_a_prompt and not chat.busy:
            chat.app.exit()
        elif not (chat.composing and chat.composer.key(action, character)):
            await self._act(action)
        return True

    async def _find_key(self, action: str, character: str | None) -> bool:
        chat = self._chat
        if action == "send":
            chat.find.close()
            chat.set_focus(chat.transcript)
        elif action in ("interrupt", "cancel"):
            self.to_the_composer()
        else:
            return await chat.find.key(action, character) or action == "browse"
        return True

    def to_the_composer(self) -> None:
        chat = self._chat
        chat.find.close()
        chat.transcript.end_search()
        chat.set_focus(chat.composer)

    async def perform(self, action: str) -> None:
        """Do as its key does, for the palette and the mouse."""
        try:
            if not self._chat.composer.key(action, None):
                await self._act(action)
        except KodaError as refusal:
            self._chat.notify(str(refusal), severity="warning")
        self.show_hints()

    async def _act(self, action: str) -> None:
        chat = self._chat
        match action:
            case "send":
                await chat.outbox.submit()
            case "interrupt" if not chat.composing:
                self.to_the_composer()
            case "interrupt" if chat.busy or chat.outbox.waiting:
                chat.send(Interrupt())
            case "interrupt":
                chat.offers.skip()
            case "cancel":
                self._cancel()
            case "accept" | "rerun":
                self._take_offer(action)
            case "browse":
                chat.focus_next()
            case "find":
                chat.composer.close_menu()
                chat.set_focus(chat.transcript)
                chat.find.open()
            case "palette":
                await self._palette()
            case "editor":
                await self._edit()
            case "redraw":
                chat.refresh(layout=True)
            case "suspend":
                chat.app.action_suspend_process()
            case _ if action in _RUN_A_COMMAND:
                await chat.outbox.run_by_name(action)
            case _ if action in _SCROLL:
                getattr(chat.transcript, f"action_{_SCROLL[action]}")()

    def _cancel(self) -> None:
        chat = self._chat
        if not chat.composing:
            self.to_the_composer()
        elif chat.composer.text:
            chat.composer.put("")
        elif (chat.busy or chat.outbox.waiting) and not self.interrupted:
            chat.send(Interrupt())
            self.interrupted = chat.busy
        else:
            chat.app.exit()

    def _take_offer(self, action: str) -> None:
        chat, offer = self._chat, self._chat.offers.take(action)
        if offer.plan:
            if chat.mode == "plan":
                chat.toggle_mode("plan")
            chat.prompt(CARRY_OUT)
        if offer.grants:
            chat.send(AddGrants(offer.grants))
        if offer.rerun:
            chat.send(RunTool(offer.rerun, tell_model=True))

    async def _palette(self) -> None:
        from tui.screens.views.help import Palette

        chat = self._chat

        async def chosen(name: str | None) -> None:
            if name and name.startswith("/"):
                await chat.outbox.run_by_name(name[1:])
            elif name:
                await self.perform(name)

        await chat.app.push_screen(Palette(chat.slash_commands(), chat.keys), chosen)

    async def _edit(self) -> None:
        from tui.widgets.desktop import edit

        chat, fault = self._chat, None
        self.in_editor = True
        try:
            # The turn goes on meanwhile, and nothing is drawn over the editor.
            with chat.app.batch_update(), chat.app.suspend():
                try:
                    text = await asyncio.to_thread(edit, chat.composer.draft.entry.text)
                except (KodaError, OSError) as error:  # `suspend` would not take the terminal back
                    fault = error
        except SuspendNotSupported:
            fault = KodaError("An editor needs a real terminal.")
        self.in_editor = False
        if fault:
            chat.notify(explain(fault), severity="error")
        else:
            chat.composer.put(text)

    def show_hints(self) -> None:
        self._chat.hints.show([hint for hint in self._hints() if hint[0] != NO_KEY])

    def _hints(self) -> list[Hint]:
        chat, composer, key = self._chat, self._chat.composer, self._chat.keys.label
        if chat.asker:
            return []
        if chat.find.is_open:
            return [
                ("↑↓", "other matches"),
                (key("interrupt"), "close"),
                (key("send"), "stay here"),
            ]
        if not chat.composing:
            own = [(key("interrupt"), "back"), ("←→", "step"), ("Enter", "expand"), ("c", "copy")]
            if chat.focused is not chat.transcript:
                return [*own, (", .", "other panes"), ("z", "zoom")]
            return [*own, ("1-9", "copy code"), ("/", "find"), (key("browse"), "next pane")]
        if composer.searching:
            return [(key("send"), "use it"), ("↑↓", "move"), (key("interrupt"), "cancel")]
        if composer.completing:
            runs = [(key("send"), "run")] if composer.text.startswith("/") else []
            return [*runs, (key("browse"), "complete"), ("↑↓", "move"), (key("interrupt"), "close")]
        if composer.text.startswith("!"):
            return [(key("send"), "run it as your own command, outside the sandbox")]
        if composer.text:
            send = (key("send"), "queue for the next step" if chat.busy else "send")
            rest = ("newline", "new line"), ("editor", "editor"), ("cancel", "clear")
            return [send, *((key(action), does) for action, does in rest)]
        plan = (key("plan"), "leave plan mode" if chat.mode == "plan" else "plan")
        if chat.busy:
            return [
                ("Type", "to steer"),
                (key("expand"), "expand cards"),
                (key("page_up"), "scroll"),
                plan,
            ]
        return [
            ("/", "commands"),
            ("@", "files"),
            plan,
            (key("help"), "help"),
            ("!", "shell"),
            (key("browse"), "browse"),
        ]
