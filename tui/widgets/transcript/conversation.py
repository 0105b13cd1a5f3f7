"""Turns one agent's events into blocks. Nothing is laid out here, so every event is cheap."""

from typing import TypeVar

from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.messages import AssistantMessage
from tui.runtime.util.naming import counted
from tui.widgets.transcript.blocks import (
    Block,
    Compaction,
    Notice,
    Prompt,
    Reasoning,
    Streamed,
    Welcome,
)
from tui.widgets.transcript.cards import Card, duration
from tui.widgets.transcript.reply import Reply

B = TypeVar("B", bound=Block)

_STOPS = {
    "interrupted": "Interrupted",
    "length": "Cut short: the answer reached the model's output limit.",
    "refusal": "Cut short: the model declined to go on.",
}


class BlockList:
    def __init__(self, agent: str, welcome: Welcome | None = None) -> None:
        self.agent = agent
        self.blocks: list[Block] = [welcome] if welcome and agent == MAIN else []
        self.expand_cards = False
        self._cards: dict[str, Card] = {}
        self._questions: dict[int, Card] = {}
        self._reasoning: Reasoning | None = None
        self._reply: Reply | None = None
        self._summary: Notice | None = None  # It is kept back, to be the turn's last row.

    def apply(self, event: events.Event) -> bool:
        """Returns whether there is anything new to show."""
        if isinstance(event, events.QuestionAsked | events.QuestionClosed):
            return self._note_question(event)
        if events.agent_of(event) != self.agent:
            return False
        match event:
            case events.TextStreamed():
                self._stream_text(event.text)
            case events.ReasoningStreamed():
                self._reasoning = self._reasoning or self._add(Reasoning())
                self._reasoning.add(event.text)
            case events.ReplyFinished():
                self._finish_reply(event.message)
            case events.PromptSubmitted():
                if self.blocks and isinstance(self.blocks[0], Welcome):
                    del self.blocks[0]
                self._add(Prompt(event.text, event.shown, event.turn))
            case events.CallOpened():
                self._open_card(event)
            case events.ReplyRetried():
                self._finish_reply(AssistantMessage())
                wait = f"in {duration(event.wait_s)}" if event.wait_s else "now"
                self._add(Notice(f"Retry {event.attempt} {wait}: {event.reason}", "retry"))
            case events.TurnFinished() | events.SubagentFinished():
                self._end_turn(event.outcome)
            case events.Noticed():
                self._add(Notice(event.text, event.level))
            case events.TurnSummarized():
                self._summary = Notice(event.text, "warning" if event.passed is False else "info")
                return False
            case events.ResultsHidden():
                hidden = counted(len(event.stubs), "old tool result")
                tokens = f"{event.tokens_before:,} → {event.tokens_after:,} tokens"
                self._add(Notice(f"Hid {hidden} from the model: {tokens}"))
            case events.SubagentStarted():
                self._add(Prompt(event.task))
            case events.Compacted():
                self._add(Compaction(event))
            case events.Rewound():
                self._rewind(event.turn)
            case _:
                return self._update_card(event)
        return True

    def _add(self, block: B) -> B:
        self.blocks.append(block)
        return block

    def _remove(self, block: Block) -> None:
        """Searches from the end, which is where an unfinished block is."""
        for index in reversed(range(len(self.blocks))):
            if self.blocks[index] is block:
                del self.blocks[index]
                return

    def _stream_text(self, text: str) -> None:
        if self._reply is None:
            if self._reasoning:
                self._reasoning.finish(self._reasoning.text)
            self._reply = self._add(Reply())
        self._reply.add(text)

    def _finish_reply(self, message: AssistantMessage) -> None:
        self._settle(self._reasoning, Reasoning, message.reasoning)
        self._settle(self._reply, Reply, message.text)
        self._reasoning = self._reply = None
        if message.stop in _STOPS:
            self._add(Notice(_STOPS[message.stop], "stopped"))

    def _settle(self, block: Streamed | None, kind: type[Streamed], text: str) -> None:
        if text and not text.isspace():
            (block or self._add(kind())).finish(text)
        elif block:
            self._remove(block)

    def _end_turn(self, outcome: events.Outcome) -> None:
        for block in (self._reasoning, self._reply):
            if block:
                block.finish(block.text)
        if self._reply and outcome == "failed":
            self._add(Notice("Cut short: the answer above is incomplete.", "stopped"))
        self._reasoning = self._reply = None
        last = self.blocks[-1] if self.blocks else None
        said = isinstance(last, Notice) and last.kind == "stopped"
        if outcome == "interrupted" and not said:
            self._add(Notice(_STOPS[outcome], "stopped"))
        if self._summary and self._summary.text:
            self._add(self._summary)
        self._summary = None

    def _rewind(self, turn: int) -> None:
        for index, block in enumerate(self.blocks):
            if isinstance(block, Prompt) and block.turn is not None and block.turn >= turn:
                del self.blocks[index:]
                return

    def _open_card(self, call: events.CallOpened) -> None:
        card = self._cards[call.call_id] = Card(call)
        above = self.blocks[-1] if self.blocks else None
        card.spaced = not (card.quiet and isinstance(above, Card) and above.quiet)
        card.expand(self.expand_cards)
        self._add(card)

    def _update_card(self, event: events.Event) -> bool:
        if (card := self._cards.get(getattr(event, "call_id", ""))) is None:
            return False
        match event:
            case events.CallStarted():
                card.started = True
            case events.OutputStreamed():
                card.stream(event.text)
            case events.CallFinished() | events.CallRefused():
                card.end(event)
            case events.FilesChanged():
                card.add_files(event)
        card.changed()
        return True

    def _note_question(self, event: events.QuestionAsked | events.QuestionClosed) -> bool:
        asked = isinstance(event, events.QuestionAsked)
        if isinstance(event, events.QuestionClosed):
            card = self._questions.pop(event.id, None)
        elif event.question.agent != self.agent:
            card = None
        elif card := self._cards.get(event.question.call_id):
            self._questions[event.id] = card
        if card:
            card.waiting = asked
            card.changed()
        return card is not None
