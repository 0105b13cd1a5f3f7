"""An app with only the widgets under test, and conversations to play into it."""

from contextlib import asynccontextmanager

from textual.app import App
from textual.widgets import Input

from tests.support.snapshots import screen_text
from tui.runtime.protocol import events
from tui.runtime.protocol.messages import AssistantMessage
from tui.runtime.protocol.results import ToolResult
from tui.widgets.subagents import SubagentPanes
from tui.widgets.themes import DARK, LIGHT
from tui.widgets.transcript import Transcript


class Host(App):
    AUTO_FOCUS = "Input"

    def __init__(self, theme, extra):
        super().__init__()
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self.theme = theme
        self.transcript, self.panes, self.extra = Transcript(), SubagentPanes(), extra
        self.copied = []

    def compose(self):
        yield from (self.transcript, self.panes, *self.extra, Input(compact=True))

    def on_transcript_copied(self, message):
        self.copied.append(message.text)

    async def play(self, *happened):
        for event in happened:
            self.transcript.apply(event)
            self.panes.apply(event)
        self.panes.allow(self.size.height // 3)
        await self.pilot.pause()

    async def shows(self, text):
        """Streamed text waits for the next frame."""
        while text not in self.text:
            await self.pilot.pause()

    async def laid_out(self):
        """Large blocks wait for a thread."""
        await self.pilot.pause()
        while self.transcript.unready:
            await self.pilot.pause()
        await self.pilot.pause()

    @property
    def text(self):
        return screen_text(self)

    def locate(self, text):
        """Where single-width `text` starts on the screen."""
        rows = enumerate(self.text.split("\n"))
        return next((row.index(text), y) for y, row in rows if text in row)

    async def drag(self, start, end):
        await self.pilot.mouse_down(offset=start)
        await self.pilot.hover(offset=end)
        await self.pilot.mouse_up(offset=end)
        return self.screen.get_selected_text()


@asynccontextmanager
async def showing(*happened, size=(80, 24), theme="koda-dark", extra=()):
    app = Host(theme, extra)
    async with app.run_test(size=size) as app.pilot:
        await app.play(*happened)
        yield app


def prompt(text, turn=1):
    return events.PromptSubmitted(turn, text)


def delta(text, agent="main"):
    return events.TextStreamed(agent, text)


def reply(text, agent="main", **fields):
    return events.ReplyFinished(agent, AssistantMessage(text, **fields))


def opened(tool, summary, source="built-in", agent="main"):
    """The summary is the call's id too."""
    return events.CallOpened(agent, summary, tool, source, summary)


def call(tool, summary, text="", *, source="built-in", agent="main", seconds=0, **result):
    return (
        opened(tool, summary, source, agent),
        events.CallFinished(agent, summary, ToolResult(text, **result), seconds),
    )


def numbered(word, lines):
    return "\n".join(f"{word} {n}" for n in range(1, lines + 1))


def history(turns):
    past = []
    for n in range(1, turns + 1):
        past += [prompt(f"question {n}?", n), reply(f"Answer **{n}**.\n\n- one\n- two")]
    return events.SessionOpened("id", tuple(past))


DIFF = '''\
--- a/calc.py
+++ b/calc.py
@@ -8,4 +8,4 @@
 def add(a, b):
     """The sum."""
-    return a - b
+    return a + b

@@ -98,2 +98,3 @@
 def main():
+    # A comment that is long enough to be wrapped on a screen of eighty columns, and it is.
     print(add(1, 2))
'''

MARKDOWN = """\
## What was wrong

`add` **subtracted** its arguments, so *every* total was ~~right~~ off. The rule is in \
[the guide](https://example.org/guide), under sums.

1. Read `calc.py`
   - and its tests
2. Fix the sign

> Sums are checked on every commit.

```python
def add(a, b):  # now correct
    return a + b if a else int("0") + 1
```

| Name | Role | Calls |
|---|---|--:|
| add | 足し算 | 12 |
| café | 🎉 party | 3 |

---
"""
