"""One session's events, and all that follows from them."""

from collections.abc import Iterable, Iterator

from tui.runtime.agent.history import History
from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.results import ToolResult
from tui.runtime.storage.session_file import SessionFile
from tui.runtime.util.errors import explain

_CUT_SHORT = "koda stopped during this call. It may or may not have taken effect: check first."


class Conversation:
    def __init__(self, file: SessionFile, past: Iterable[events.Stored], emit: events.Emit) -> None:
        self.file = file
        self._emit = emit
        self.unsaved = False
        self.events: list[events.Stored] = []  # rewound turns are gone from it
        self.settings: events.SettingsChanged | None = None
        self.last_turn = 0
        self.cost: float | None = None
        for event in past:
            self._note(event)
        self._replay()

    def record(self, event: events.Event) -> None:
        if not isinstance(event, events.Stored):
            return
        if isinstance(event, events.Noticed) and not self.last_turn:
            return
        self._note(event)
        self.history.apply(event)
        self.file.add(event)
        # Until the first prompt or change to files, there is nothing to come back to.
        if self.last_turn or isinstance(event, events.RestoreStarted | events.FilesRestored):
            self._save()
        if isinstance(event, events.Rewound):
            self._replay()

    def catch_up(self) -> None:
        if self.unsaved:
            self._save()

    def close(self) -> None:
        self.catch_up()
        self.file.close()

    def prompts(self) -> list[events.PromptSubmitted]:
        return [e for e in self.events if isinstance(e, events.PromptSubmitted) and not e.steering]

    def loose_ends(self) -> Iterator[events.Stored]:
        """The events that a crash kept from happening."""
        calls: dict[tuple[str, str], None] = {}
        subagents: dict[str, None] = {}
        in_turn = False
        for event in self.events:
            match event:
                case events.CallOpened():
                    calls[event.agent, event.call_id] = None
                case events.CallFinished() | events.CallRefused():
                    calls.pop((event.agent, event.call_id), None)
                case events.SubagentStarted():
                    subagents[event.agent] = None
                case events.SubagentFinished():
                    subagents.pop(event.agent, None)
                case events.PromptSubmitted() | events.TurnFinished():
                    in_turn = isinstance(event, events.PromptSubmitted)
        result = ToolResult(_CUT_SHORT, is_error=True, outcome="interrupted")
        yield from (events.CallFinished(agent, call, result) for agent, call in calls)
        yield from (events.SubagentFinished(agent, "interrupted") for agent in subagents)
        if in_turn:
            yield events.TurnFinished("interrupted")

    def _note(self, event: events.Stored) -> None:
        match event:
            case events.PromptSubmitted():
                self.last_turn = max(self.last_turn, event.turn)
            case events.SettingsChanged():
                self.settings = event
            case events.ReplyFinished(usage=usage) | events.Compacted(usage=usage) if (
                usage and usage.cost is not None
            ):
                self.cost = (self.cost or 0) + usage.cost
            case events.Rewound(turn):
                for index, earlier in enumerate(self.events):
                    if isinstance(earlier, events.PromptSubmitted) and earlier.turn >= turn:
                        del self.events[index:]
                        break
                return
        self.events.append(event)

    def _replay(self) -> None:
        self.history = History(MAIN)
        for event in self.events:
            self.history.apply(event)

    def _save(self) -> None:
        try:
            self.file.flush()
        except OSError as error:
            if not self.unsaved:
                self.unsaved = True
                text = (
                    f"Can't save this session ({explain(error)}). It will be saved if that is "
                    "fixed while it is open; /export writes it elsewhere."
                )
                self._emit(events.Noticed(text, "warning"))
        else:
            self.unsaved = False
