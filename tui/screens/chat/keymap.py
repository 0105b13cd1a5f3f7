"""What each key does on the chat screen.

The app calls this for every key, in order. Textual's bindings travel through each widget's queue,
where a key typed ahead can overtake the change of focus or mode before it.
"""

import asyncio

from textual import events
from textual.app import App, SuspendNotSupported

from tui.runtime.protocol.commands import AddGrants, Interrupt, RunTool, SetMode
from tui.runtime.util.errors import KodaError, explain
from tui.screens.chat.screen import ChatScreen
from tui.screens.chat.tabs import Tabs
from tui.screens.dialogs.key_queue import Input, TypeAhead
from tui.terminal.key_parser import Burst
from tui.widgets.keys import COMPOSER, TABS, character_of
from tui.widgets.strips.hints import Hints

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
    def __init__(self, app: App[None], tabs: Tabs) -> None:
        self._app, self._tabs = app, tabs
        self.in_editor = False
        self.typeahead = TypeAhead(app, self._take)

    @property
    def _chat(self) -> ChatScreen:
        return self._tabs.current

    async def put(self, event: Input) -> None:
        """An open question sees each key first."""
        asker = self._chat.asker
        for passed in asker.filter_input(event) if asker else [event]:
            await self.typeahead.put(passed)

    async def _take(self, event: Input) -> bool:
        """False for a key that is left to the focused widget's bindings."""
        chat, taken = self._chat, True
        if isinstance(event, events.Key) and (action := chat.keys.action(event.key)) in TABS:
            self._tabs.go(action)
            return True
        if not chat.is_active:
            return await self._over_a_dialog(event)
        chat.hints.calm()
        if isinstance(event, events.Key):
            taken = await self._key(event)
        elif chat.find.is_open:
            await chat.find.paste(event.text)
        elif isinstance(event, Burst) and (chat.composer.in_vim_normal_mode or not chat.composing):
            self.typeahead.put_first(event.split())
        else:
            chat.focus_composer()
            if not await chat.composer.attach_named_images(event.text):
                (chat.composer.type if isinstance(event, Burst) else chat.composer.paste)(
                    event.text
                )
        chat.show_hints()
        return taken

    async def _over_a_dialog(self, event: Input) -> bool:
        app = self._app
        for hints in app.screen.query(Hints):
            hints.calm()
        if isinstance(event, Burst):
            # Every text field takes a paste. No dialog has a use for so many keys of its own.
            self.typeahead.put_first([events.Paste(event.text)])
            return True
        action = self._chat.keys.action(event.key) if isinstance(event, events.Key) else ""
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
                chat.focus_composer()  # typing goes to the draft, wherever the focus was
        if event.key == "ctrl+d" and action == "delete" and chat.awaits_a_prompt and not chat.busy:
            chat.quit()
        elif not (chat.composing and chat.composer.key(action, character)):
            await self._act(action)
        return True

    async def _find_key(self, action: str, character: str | None) -> bool:
        chat = self._chat
        if action == "send":
            chat.find.close()
            chat.set_focus(chat.transcript)
        elif action in ("interrupt", "cancel"):
            chat.focus_composer()
        else:
            return await chat.find.key(action, character) or action == "browse"
        return True

    async def perform(self, action: str) -> None:
        """Do what the action's key does. The palette and the mouse use this."""
        try:
            if not self._chat.composer.key(action, None):
                await self._act(action)
        except KodaError as refusal:
            self._chat.notify(str(refusal), severity="warning")
        self._chat.show_hints()

    async def _act(self, action: str) -> None:
        chat = self._chat
        match action:
            case "send":
                await chat.outbox.submit()
            case "interrupt" if not chat.composing:
                chat.focus_composer()
            case "interrupt" if chat.can_interrupt:
                chat.send(Interrupt())
            case "interrupt":
                chat.offers.dismiss()
                chat.share_rows()
            case "next_offer":
                chat.offers.show_next()
                chat.share_rows()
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
            case "paste_image":
                await chat.composer.attach_clipboard_image()
            case "editor":
                await self._edit()
            case "redraw":
                chat.refresh(layout=True)
            case "suspend":
                chat.app.action_suspend_process()
            case _ if action in TABS:
                self._tabs.go(action)
            case _ if action in _RUN_A_COMMAND:
                await chat.outbox.run_by_name(action)
            case _ if action in _SCROLL:
                getattr(chat.transcript, f"action_{_SCROLL[action]}")()

    def _cancel(self) -> None:
        chat = self._chat
        if not chat.composing:
            chat.focus_composer()
        elif chat.composer.text:
            chat.composer.clear()
        elif chat.can_interrupt and not chat.interrupted:
            chat.send(Interrupt())
            chat.interrupted = chat.busy
        else:
            chat.quit()

    def _take_offer(self, action: str) -> None:
        chat, offer = self._chat, self._chat.offers.take(action)
        chat.share_rows()
        if offer.plan:
            if action == "rerun":
                chat.send(SetMode("ask"))  # Plan mode ends at once; auto mode may have to ask.
                chat.send(SetMode("auto"))
            elif chat.mode == "plan":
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

        await self._app.push_screen(Palette(chat.slash_commands(), chat.keys), chosen)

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
