"""The conversation pane, whose drawing the approvals and /diff share.

Events become blocks (`conversation`, `blocks`, `reply`, `cards`). A block in view becomes rows of
text with named styles (`markdown`, `code`, `diff`, `rows`), in a thread if it is large. A row
becomes a strip in the theme's colours (`palette`). `viewport` picks the rows, `pane` draws them,
and `view` adds the keys.
"""

from tui.widgets.transcript.reply import warm_up
from tui.widgets.transcript.view import Transcript

__all__ = ["Transcript", "warm_up"]
