"""The console's sessions. Each tab is a `Koda`, its chat screen, and the task that runs it."""

from __future__ import annotations

import asyncio
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.options import Options
from tui.runtime.util.errors import KodaError, explain, first_of
from tui.runtime.util.naming import counted
from tui.runtime.util.text import one_line
from tui.screens.chat.preferences import Preferences
from tui.screens.chat.screen import ChatScreen
from tui.screens.dialogs.base import BaseScreen
from tui.terminal.driver import window_title
from tui.terminal.textual_internals import BaseApp, crash, write_to_terminal
from tui.widgets.composer.draft import PromptDraft
from tui.widgets.keys import Keys
from tui.widgets.strips.tabs import LOOKS, TabLabel

if TYPE_CHECKING:
    from anyio import CancelScope

    from tui.api import Koda

FIRST_TAB = "tab 0"
QUIT_WARNING_LASTS_S = 10.0


@dataclass
class _Tab:
    chat: ChatScreen
    preferences: Preferences
    serving: asyncio.Task[None] | None = None
    scope: CancelScope | None = None
    closing: bool = False

    @property
    def name(self) -> str:
        return self.chat.options.task or MAIN

    async def stop(self) -> None:
        self.closing = True
        if self.scope:
            self.scope.cancel()
        if self.serving:
            await asyncio.shield(self.serving)


class Tabs:
    def __init__(
        self, app: BaseApp, options: Options, typed: str, build: Callable[..., Koda]
    ) -> None:
        """`build` takes the arguments of `Koda`. It blocks, and is called in a thread."""
        self.keys = Keys()
        self.rewrite: Callable[[events.Event], events.Event] = lambda event: event  # for the demo
        self._app, self._options, self._build = app, options, build
        self._ids = (f"tab {number}" for number in count())
        self._tabs: dict[str, _Tab] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        self._title = ""
        self._warned: tuple[str, float] = ("", 0.0)
        self._add(options, typed)

    @property
    def current(self) -> ChatScreen:
        return self._tabs[self._app.current_mode].chat

    @property
    def labels(self) -> list[TabLabel]:
        shown = self._app.current_mode
        return [
            TabLabel(t.chat.options.task, t.chat.tab_state, key == shown)
            for key, t in self._tabs.items()
        ]

    # Opening and closing

    def _add(self, options: Options, typed: str = "") -> _Tab:
        chat = ChatScreen(next(self._ids), options, self.keys, self, typed)
        tab = self._tabs[chat.tab_id] = _Tab(chat, Preferences(chat))
        self._app.add_mode(chat.tab_id, lambda: chat)
        return tab

    def start(self) -> None:
        """Start each session that has not started. The first waits for the first frame."""
        for tab in self._tabs.values():
            if not tab.serving:
                # Textual cancels its workers in a way that would cut short shielded clean-up.
                tab.serving = asyncio.create_task(self._serve(tab))

    async def _serve(self, tab: _Tab) -> None:
        chat = tab.chat
        build, home = partial(self._build, chat.options), self._find(None)
        if chat.options.task and home and home.chat.status:
            build = partial(build, original=home.chat.koda)
        try:
            koda = chat.koda = await asyncio.to_thread(build)
            chat.options = replace(
                chat.options, task=koda.task
            )  # The task's name may have been normalised.
            from anyio import CancelScope

            await chat.mounted.wait()
            with CancelScope() as tab.scope:
                if not (tab.closing or self._app.is_exiting):
                    koda.subscribe(partial(self._hear, tab))
                    chat.run_worker(chat.composer.load_history)  # type: ignore[arg-type]
                    await koda.run()
        except Exception as error:
            if len(self._tabs) > 1 and isinstance(first_of(error), KodaError | OSError):
                self._app.call_later(self._give_up, tab, explain(first_of(error)))
            else:
                crash(self._app, error)

    def _give_up(self, tab: _Tab, reason: str) -> None:
        """A task that can't start must not end the other sessions, or lose its prompt."""
        unsent = [*tab.chat.outbox.recall(), tab.chat.composer.draft.entry]
        self._remove(tab)
        self.current.notice(f"The task {tab.name} could not start. {reason}", "error")
        if text := "\n".join(entry.text for entry in unsent).strip():
            self.current.composer.put_back([PromptDraft(f"/task {text}")])

    def _find(self, task: str | None) -> _Tab | None:
        return next((tab for tab in self._tabs.values() if tab.chat.options.task == task), None)

    async def start_task(self, prompt: str) -> None:
        """The task gets the model, role and mode of the session that it was started from."""
        koda, status = self.current.koda, self.current.koda.status
        name = first_name = await koda.tasks.free_name(prompt)
        for number in count(2):  # A task that is still starting has no folder to hold its name.
            if not self._find(name):
                break
            name = f"{first_name}-{number}"
        options = replace(self._options, task=name, prompt=prompt, resume=None)
        options = replace(options, plan=status.mode == "plan", auto=status.mode == "auto")
        role = None if status.role == MAIN else status.role
        self._open(replace(options, model=koda.model_name or options.model, agent=role))

    def open_task(self, name: str) -> None:
        if tab := self._find(name):
            self._show(tab)
        else:
            self._open(replace(self._options, task=name, prompt="", resume=None))

    def _open(self, options: Options) -> None:
        self._show(self._add(options))
        self.start()

    async def close_task(self, name: str) -> None:
        if self._app.is_exiting or not (tab := self._find(name)):
            return
        if len(self._tabs) == 1:  # koda was started with --task, so it returns to the project.
            self._open(replace(self._options, task=None, prompt="", resume=None))
        await self._remove(tab)

    def _remove(self, tab: _Tab) -> asyncio.Future[None]:
        if tab.chat.is_shown:
            self._show(next(other for other in self._tabs.values() if other is not tab))
        tab.closing = True
        self._tabs.pop(tab.chat.tab_id, None)
        self.changed()

        async def stop() -> None:
            await tab.stop()
            if not self._app.is_exiting:
                self._app.call_later(self._app.remove_mode, tab.chat.tab_id)

        # The caller may be one of the tab's own workers, which end with its screens.
        self._stopping.add(stopping := asyncio.create_task(stop()))
        stopping.add_done_callback(self._stopping.discard)
        return asyncio.shield(stopping)

    async def close_all(self) -> None:
        await asyncio.gather(*(tab.stop() for tab in self._tabs.values()), *self._stopping)

    def quit(self) -> None:
        chats = [tab.chat for tab in self._tabs.values()]
        jobs = [command for chat in chats for command in chat.running_jobs]
        turns = [chat.tab_label for chat in chats if chat.busy and not chat.is_shown]
        losses = [
            f"{counted(len(names), noun)} ({one_line(', '.join(names), 60)})"
            for names, noun in ((jobs, "running job"), (turns, "working session"))
            if names
        ]
        lost, (warned, when) = " and ".join(losses), self._warned
        if not lost or (warned and time.monotonic() - when < QUIT_WARNING_LASTS_S):
            self._app.exit()
        else:
            self._warned = lost, time.monotonic()
            self._app.notify(f"Quitting ends {lost}. Quit again to leave.", severity="warning")

    def farewell(self) -> list[str]:
        """What to print once the console has closed."""
        lines = []
        for chat in (tab.chat for tab in self._tabs.values() if tab.chat.status):
            if chat.koda.prompts() and chat.koda.is_unsaved:
                whose = f"The conversation in {chat.tab_label}" if chat.tab_label else ""
                lines.append(f"{whose or 'This conversation'} could not be saved in full.")
            elif (task := chat.options.task) and chat.koda.workspace.root.exists():
                lines.append(f"To resume the task {task}: koda --task {shlex.quote(task)}")
            elif chat.koda.prompts() and not task:
                lines.append(f"To resume this conversation: koda --resume {chat.koda.session_id}")
        return lines

    # Switching

    def go(self, action: str) -> None:
        """Carry out one of the actions in `keys.TABS`."""
        tabs = list(self._tabs.values())
        at = list(self._tabs).index(self._app.current_mode)
        others = tabs[at + 1 :] + tabs[:at]
        if action == "waiting_tab":
            chosen = [tab for tab in others if tab.chat.asker]
            if others and not chosen:
                self._app.notify("No other tab is waiting for you.")
        elif action in ("next_tab", "previous_tab"):
            chosen = others if action == "next_tab" else others[::-1]
        else:
            chosen = tabs[int(action.removeprefix("tab_")) - 1 :]
        if chosen:
            self._show(chosen[0])

    def _show(self, tab: _Tab) -> None:
        self._app.switch_mode(tab.chat.tab_id)
        self.changed()
        for screen in self._screens(tab):
            screen.catch_up()

    def changed(self) -> None:
        self.current.tab_row.show(self.labels)
        self.show_title()

    def show_title(self, *, again: bool = False) -> None:
        """The terminal's title has the most urgent state of any tab, and the project's name."""
        chat, states = self.current, {label.state for label in self.labels}
        if not chat.status:
            return
        mark = next((f"{LOOKS[s][0]} " for s in ("waiting", "working") if s in states), "")
        workspace = chat.koda.workspace.original or chat.koda.workspace
        names = filter(None, ("koda", workspace.root.name, chat.options.task))
        if (title := mark + " · ".join(names)) != self._title or again:
            self._title = title
            write_to_terminal(self._app, window_title(title))

    # Events

    def _screens(self, tab: _Tab) -> list[BaseScreen[object]]:
        stack = self._app.get_screen_stack(tab.chat.tab_id)
        return [screen for screen in stack if isinstance(screen, BaseScreen) and screen.is_mounted]

    def _hear(self, tab: _Tab, event: events.Event) -> None:
        if tab.closing or self._app.is_exiting:
            return
        try:
            event = self.rewrite(event)
            for screen in self._screens(tab):
                screen.apply(event)
            tab.preferences.apply(event)
            if isinstance(event, events.QuestionAsked) and not tab.chat.is_shown:
                key, title = self.keys.label("waiting_tab"), one_line(event.question.title, 60)
                self._app.notify(f"{tab.name} asks: {title} · {key} goes there")
            elif isinstance(event, events.TaskMerged):
                self._app.run_worker(self.close_task(event.name))
        except Exception as error:  # The runtime must not take a screen's error for its own.
            crash(self._app, error)
