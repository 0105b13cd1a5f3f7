"""The console, with a guide at the keys."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from textual import events as ui
from textual.message import Message

from tui.api import Koda
from tui.app import KodaApp
from tui.console import run_console
from tui.demo.banner import Banner
from tui.demo.guide import Guide
from tui.demo.scratch import scratch_project
from tui.demo.tours import TOURS
from tui.runtime.protocol import events
from tui.runtime.protocol.options import Options
from tui.terminal.driver import TerminalDriver


class ViewersDriver(TerminalDriver):
    """The viewer can leave or suspend. Any other key would take the tour off its script."""

    def process_message(self, message: Message) -> None:
        key = message.key if isinstance(message, ui.Key) else ""
        if key in ("escape", "ctrl+c"):
            self.exit_app()
        elif key == "ctrl+z" or not isinstance(message, ui.InputEvent | ui.Paste):
            super().process_message(message)


class DemoApp(KodaApp, inherit_bindings=False):
    def __init__(
        self,
        options: Options,
        typed: str,
        factory: Callable[..., Koda],
        *,
        tours: Sequence[str],
        speed: float,
    ) -> None:
        def with_scripted_model(options: Options, original: Koda | None = None) -> Koda:
            koda = factory(options, original)
            koda.use_provider(self.guide.model)
            koda.subscribe(self.guide.apply)
            return koda

        super().__init__(options, typed, with_scripted_model)
        self.driver_class = ViewersDriver
        self.tabs.rewrite = self._show_event
        self.guide = Guide(self, speed)
        self._tours = tours
        self.chat.compose_add_child(Banner(""))  # Mounted later, it would miss the first frame.

    def on_mount(self) -> None:
        self.screen_change_signal.subscribe(self, lambda _: self.guide.show_banner(), True)
        self.run_worker(self._play())

    async def _play(self) -> None:
        await self.guide.hold(0)  # A caption before the first frame would be drawn by itself.
        for index, name in enumerate(self._tours):
            if index:
                await self.guide.start_afresh()
            await TOURS[name](self.guide)
        self.exit()

    def _show_event(self, event: events.Event) -> events.Event:
        if isinstance(event, events.QuestionAsked):
            preview = _without_own_paths(event.question.preview)
            event = replace(event, question=replace(event.question, preview=preview))
        return event

    def bell(self) -> None:
        """The guide answers the questions, so nobody need be called."""

    def farewell(self) -> list[str]:
        return [] if self.failure else ["To work with a real model, run koda in your project."]


def _without_own_paths(command: str) -> str:
    """Tours are recorded to be shared, and a connector's command says where koda is installed."""
    short = {Path.home(): "~", Path(sys.executable).parent: "…", Path(__file__).parents[1]: "…"}
    for folder, mark in short.items():
        command = command.replace(f"{folder}/", f"{mark}/")
    return command


def play(options: Options, tours: Sequence[str], speed: float) -> int:
    """The exit status. Of `options`, only `record` and `no_sandbox` apply."""
    with scratch_project() as project:
        trust = "custom-tools" not in tours  # that one opens with the question about it
        own = Options(project, trust=trust, no_sandbox=options.no_sandbox, record=options.record)
        return run_console(own, app_class=partial(DemoApp, tours=tours, speed=speed))
