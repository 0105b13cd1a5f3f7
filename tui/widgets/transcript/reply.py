"""The model's answer."""

import re
import sys
from typing import TYPE_CHECKING

from tui.widgets.transcript.blocks import QUICK_EFFORT, Streamed
from tui.widgets.transcript.rows import INDENT, Row, wrap

if TYPE_CHECKING:
    from tui.widgets.transcript.streaming import GrowingMarkdown

# Lines that begin with a letter, with nothing in them or around them that Markdown would change.
_PROSE = re.compile(r"(?:[^\W\d_][^\\`*_~\[<&|\0\r\n]*+(?<!\s)(?:\n\n?|\Z))++")
MAX_PROSE = 1_000  # it is wrapped anew in each frame


class Reply(Streamed):
    _markdown: "GrowingMarkdown | None" = None

    def guess_height(self) -> int:
        return 2 + len(self.shown) // 40

    def lay_out(self, width: int) -> list[Row]:
        return self._lay_out(width, sys.maxsize) or []

    def lay_out_if_quick(self, width: int) -> list[Row] | None:
        return self._lay_out(width, QUICK_EFFORT)

    def _lay_out(self, width: int, effort: int) -> list[Row] | None:
        done, text = self.done, self.shown
        # Spares the first words of a session the wait for the parser's import.
        if len(text) <= MAX_PROSE and _PROSE.fullmatch(prose := text.rstrip(" \n")):
            return [row if row.body else Row() for row in wrap([(prose, "")], width, INDENT)]
        from tui.widgets.transcript.streaming import GrowingMarkdown

        if self._markdown is None or self._markdown.width != width:
            self._markdown = GrowingMarkdown(width)
        rows = (self._markdown.finish if done else self._markdown.update)(text, effort)
        if rows is None:
            return None
        if done:
            self._markdown = None
        return rows[1:] + self._past_the_limit(width)

    def code_blocks(self) -> list[str]:
        """Blocking, if the reply is large."""
        from tui.widgets.transcript.parsing import code_blocks

        return code_blocks(self.text)


def warm_up() -> None:
    """Blocking. First use imports the parser and compiles a lexer, which would hold up keys."""
    from tui.widgets.transcript.streaming import GrowingMarkdown

    for language in ("bash", "python", "javascript", "typescript"):
        GrowingMarkdown(80).finish(f"```{language}\nx")
