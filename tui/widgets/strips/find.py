"""The line that searches the conversation."""

from textual.content import Content

from tui.runtime.util.text import one_line
from tui.widgets.composer.draft import Draft
from tui.widgets.strip import MUTED, Rows, spread
from tui.widgets.transcript import Transcript

MAX_QUERY_CHARS = 200


class FindLine(Rows):
    def __init__(self, transcript: Transcript) -> None:
        super().__init__()
        self._transcript = transcript
        self._draft: Draft | None = None
        self._found = 0, 0

    @property
    def is_open(self) -> bool:
        return self._draft is not None

    def open(self) -> None:
        self._draft, self._found = Draft(), (0, 0)
        self.redraw()

    def close(self) -> None:
        self._draft = None
        self.redraw()

    async def paste(self, text: str) -> None:
        await self.key("", one_line(text, MAX_QUERY_CHARS))

    async def key(self, action: str, character: str | None) -> bool:
        if not self._draft:
            return False
        before = self._draft.text
        if action in ("up", "find", "history"):
            self._found = await self._transcript.action_find(-1)
        elif action == "down":
            self._found = await self._transcript.action_find(1)
        elif not self._draft.edit(action, character):
            return False
        elif self._draft.text != before:
            self.redraw()  # the letter need not wait for a long history to be read
            self._found = await self._transcript.find(self._draft.text)
        self.redraw()
        return True

    def draw(self, width: int) -> list[Content]:
        if not self._draft:
            return []
        position, total = self._found
        if total:
            result = Content.styled(f"{position:,} of {total:,}", MUTED)
        else:
            result = Content.styled("no match" if self._draft.text else "", "$text-warning")
        query = self._draft.line(width - result.cell_length - 7)
        return [spread(Content.styled("Find ", "bold $text-primary") + query, result, width)]
