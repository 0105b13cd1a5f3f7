"""The transcript: one agent's conversation, drawn at a bounded rate and read by keyboard."""

import asyncio
import time
from functools import partial

from textual.binding import Binding
from textual.message import Message

from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.terminal.textual_internals import crash, paint_now
from tui.widgets.strip import in_hidden_tab
from tui.widgets.transcript.blocks import Block, Notice, Welcome
from tui.widgets.transcript.cards import Card
from tui.widgets.transcript.conversation import BlockList
from tui.widgets.transcript.pane import BlockPane, Line
from tui.widgets.transcript.reply import Reply
from tui.widgets.transcript.rows import Row, restyle
from tui.widgets.transcript.search import Search
from tui.widgets.transcript.viewport import Place

FRAME_S = 1 / 15
DRAWING_SHARE = 0.2  # slow frames come less often, so that keys still get their turn
_CURSOR = ("▌", "primary")
_STREAMED = (events.TextStreamed, events.ReasoningStreamed, events.OutputStreamed)


def _key(keys: str, action: str, description: str, name: str) -> Binding:
    return Binding(keys, action, description, show=False, id=f"transcript.{name}")


class Transcript(BlockPane):
    DEFAULT_CSS = "Transcript { height: 1fr; }"
    BINDINGS = [
        _key("up,k", "scroll_up", "Scroll up", "scroll_up"),
        _key("down,j", "scroll_down", "Scroll down", "scroll_down"),
        _key("pageup", "page_up", "Page up", "page_up"),
        _key("pagedown", "page_down", "Page down", "page_down"),
        _key("home,g", "scroll_home", "Go to the start", "scroll_home"),
        _key("end,G", "scroll_end", "Go to the end", "scroll_end"),
        _key("left,left_square_bracket", "step(-1)", "Previous block", "previous_block"),
        _key("right,right_square_bracket", "step(1)", "Next block", "next_block"),
        _key("shift+left,left_curly_bracket", "step(-1, True)", "Previous card", "previous_card"),
        _key("shift+right,right_curly_bracket", "step(1, True)", "Next card", "next_card"),
        _key("enter", "expand", "Expand or collapse", "expand"),
        _key("c,y", "copy", "Copy the block", "copy"),
        _key("n", "find(1)", "Next match", "next_match"),
        _key("N", "find(-1)", "Previous match", "previous_match"),
        *(
            _key(str(n), f"copy_code({n})", f"Copy code block {n}", f"copy_code_{n}")
            for n in range(1, 10)
        ),
    ]
    FOCUS_ON_CLICK = False
    FOLLOWS = True
    MARGIN = (" ", "")

    class Copied(Message):
        def __init__(self, text: str) -> None:
            super().__init__()
            self.text = text

    def __init__(self, agent: str = MAIN) -> None:
        self._welcome = Welcome()
        self._conversation = BlockList(agent, self._welcome)
        super().__init__(self._conversation.blocks)
        self._cursor = 0  # the block that the keys act on
        self._search: Search | None = None
        self._draw_queued = False
        self._frame_timer: asyncio.TimerHandle | None = None
        self._next_frame = 0.0

    def show(self, conversation: BlockList) -> None:
        """Show these blocks in place of the present ones."""
        if conversation is not self._conversation:
            self._conversation, self._search = conversation, None
            self.replace(conversation.blocks)
            self.draw()

    def apply(self, event: events.Event) -> None:
        if isinstance(event, events.SessionOpened):
            self._open(event.past)
        elif not self._conversation.apply(event):
            return
        if isinstance(event, events.PromptSubmitted) and not event.steering:
            self.viewport.follow()
        if self._draw_queued or not self.is_running or in_hidden_tab(self):
            return
        streamed = isinstance(event, _STREAMED)
        if streamed and self._frame_timer:
            return
        if self._frame_timer and isinstance(event, events.ReplyFinished):
            self._draw_frame()  # The last words do not wait for the work that ends a turn.
        elif streamed and (wait := self._next_frame - time.monotonic()) > 0:
            # Textual's timer would cost a task and two messages for each frame.
            self._frame_timer = asyncio.get_running_loop().call_later(wait, self._frame_is_due)
        else:
            self._draw_queued = self.call_later(self._draw_frame)

    def name_keys(self, *, plan: str, interrupt: str) -> None:
        self._welcome.plan_key, self._welcome.interrupt_key = plan, interrupt
        self._welcome.changed()
        self.draw()

    def name_place(self, sentence: str) -> None:
        self._welcome.place = sentence
        self._welcome.changed()
        self.draw()

    def _open(self, past: tuple[events.Stored, ...]) -> None:
        self._conversation = BlockList(self._conversation.agent, self._welcome)
        for event in past:
            self._conversation.apply(event)
        self._search = None
        self.replace(self._conversation.blocks)

    def _frame_is_due(self) -> None:
        try:
            if self.is_running:
                self._draw_frame()
        except Exception as error:
            crash(self.app, error)

    def _draw_frame(self) -> None:
        if self._frame_timer:
            self._frame_timer.cancel()
        self._draw_queued, self._frame_timer = False, None
        began, used = time.monotonic(), time.thread_time()
        self.draw()
        paint_now(self)
        self._next_frame = began + max(FRAME_S, (time.thread_time() - used) / DRAWING_SHARE)

    def decorate(self, frame: list[tuple[Place, Row]]) -> list[Line]:
        rows = [row for _, row in frame]
        if (search := self._search) and frame:
            current: list[tuple[Place, int, int]] = []
            if frame[0][0].block <= search.block <= frame[-1][0].block:
                pieces = search.current(self.viewport.rows(search.block))
                current = [(Place(search.block, row), start, end) for row, start, end in pieces]
            for y, start, end in search.matches(rows):
                style = "current" if (frame[y][0], start, end) in current else "match"
                rows[y] = rows[y]._replace(body=restyle(rows[y].body, start, end, style))
        marked = self._cursor_in(frame) if self.has_focus else None
        blocks = self.viewport.blocks
        margins = (
            _CURSOR if block == marked and row >= blocks[block].spaced else self.MARGIN
            for (block, row), _ in frame
        )
        return list(zip(margins, rows, strict=True))

    # The cursor

    def _cursor_in(self, frame: list[tuple[Place, Row]]) -> int:
        """Scrolling drags the cursor along, so the keys act only on what can be seen."""
        seen = [place.block for place, row in frame if row.body or row.lead]
        if seen:
            self._cursor = min(max(self._cursor, seen[0]), seen[-1])
        return self._cursor

    @property
    def _block(self) -> Block | None:
        blocks = self.viewport.blocks
        return blocks[min(self._cursor, len(blocks) - 1)] if blocks else None

    def watch_has_focus(self, has_focus: bool) -> None:
        super().watch_has_focus(has_focus)
        if has_focus:
            self._cursor = self._search.block if self._search else self._last_to_read
        self.draw()

    @property
    def _last_to_read(self) -> int:
        """The last block but for koda's own notices, such as the one that ends each turn."""
        blocks = self.viewport.blocks
        others = (n for n in reversed(range(len(blocks))) if not isinstance(blocks[n], Notice))
        return next(others, len(blocks))

    def _reveal(self, index: int) -> None:
        """Shows as much of a block as fits, from its start, by scrolling as little as possible."""
        viewport, start = self.viewport, Place(index, 0)
        if index >= len(viewport.blocks):
            return
        lowest = viewport.moved(Place(index, len(viewport.rows(index))), -viewport.height)
        viewport.hold(min(start, max(viewport.top, lowest)))
        self._cursor = index
        viewport.move_again = None if viewport.is_ready(index) else partial(self._reveal, index)
        self.draw()

    def laid_out(self) -> None:
        move, self.viewport.move_again = self.viewport.move_again, None
        if move:
            move()

    def action_step(self, direction: int, cards_only: bool = False) -> None:
        blocks = self.viewport.blocks
        index = min(self._cursor, len(blocks) - 1) + direction
        while 0 <= index < len(blocks):
            if not cards_only or isinstance(blocks[index], Card):
                self._reveal(index)
                return
            index += direction

    def action_expand(self) -> None:
        if (block := self._block) and block.expandable:
            block.expand(not block.expanded)
            self._reveal(min(self._cursor, len(self.viewport.blocks) - 1))

    def clicked(self, place: Place) -> None:
        self._cursor = place.block
        self.action_expand()
        self.draw()

    def action_expand_all(self) -> None:
        """Expands every card, those to come included, or collapses them again."""
        conversation, viewport = self._conversation, self.viewport
        conversation.expand_cards = not conversation.expand_cards
        for index, block in enumerate(conversation.blocks):
            if isinstance(block, Card):
                block.expand(conversation.expand_cards)
                if index == viewport.top.block:
                    viewport.top = Place(index, 0)
        self.draw()

    # Copying

    def action_copy(self) -> None:
        selected = self.get_selection(self.text_selection)[0] if self.text_selection else ""
        if text := selected or (self._block.copied if self._block else ""):
            self.post_message(self.Copied(text))

    async def action_copy_code(self, number: int) -> None:
        block = self._block
        code = await asyncio.to_thread(block.code_blocks) if isinstance(block, Reply) else []
        if number <= len(code):
            self.post_message(self.Copied(code[number - 1]))
        else:
            self.notify(f"The marked block has no code block {number}.", severity="warning")

    def last_reply(self) -> str:
        return next((b.text for b in reversed(self.viewport.blocks) if isinstance(b, Reply)), "")

    def code_blocks(self) -> list[str]:
        """Those of the last reply that has any. Blocking, if replies are large."""
        replies = (block for block in reversed(self.viewport.blocks) if isinstance(block, Reply))
        return next(filter(None, map(Reply.code_blocks, replies)), [])

    # Searching. Each returns the match's position, from 1, and how many there are.

    async def find(self, text: str) -> tuple[int, int]:
        """Goes to the latest match, whatever its case."""
        self._search = Search(text, self.viewport.blocks) if text else None
        return await self.action_find(-1)

    async def action_find(self, direction: int) -> tuple[int, int]:
        if self._search:
            await asyncio.to_thread(self._search.count)
        position, total = self._search.step(direction) if self._search else (0, 0)
        if total:
            self._show_match()
        self.draw()
        return position, total

    def end_search(self) -> None:
        if self._search:
            self._search = None
            self.draw()

    def _show_match(self) -> None:
        search, viewport = self._search, self.viewport
        if not search or search.block >= len(viewport.blocks):
            return
        index = self._cursor = search.block
        if search.hidden_in(viewport.rows(index)) and viewport.is_ready(index):
            viewport.blocks[index].expand(True)
        pieces = search.current(viewport.rows(index))
        place = Place(index, pieces[0][0] if pieces else 0)
        if viewport.top <= place < viewport.moved(viewport.top, viewport.height):
            viewport.hold(viewport.top)
        else:
            viewport.hold(viewport.moved(place, -(viewport.height // 2)))
        viewport.move_again = None if viewport.is_ready(index) else self._show_match
        self.draw()
