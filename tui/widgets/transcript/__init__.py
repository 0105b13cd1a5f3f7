"""The conversation pane, and the view of code and diffs that shares its drawing.

Events become blocks (`conversation`, `blocks`, `cards`). A block in view becomes rows of text
with named styles (`markdown`, `code`, `diff`, `rows`). A row becomes a strip in the theme's
colours (`palette`). `viewport` picks the rows, `pane` draws them, and `view` adds the keys.
"""

from tui.widgets.transcript.codeview import CodeView
from tui.widgets.transcript.view import Transcript

__all__ = ["CodeView", "Transcript", "warm_up"]


def warm_up() -> None:
    """Blocking. First use imports the parser and compiles a lexer, which would hold up keys."""
    from tui.widgets.transcript.streaming import GrowingMarkdown

    for language in ("bash", "python", "javascript", "typescript"):
        GrowingMarkdown(80).finish(f"```{language}\nx")
