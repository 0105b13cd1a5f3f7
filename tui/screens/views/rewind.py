"""/rewind: back to just before an earlier prompt."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from textual.content import Content

from tui.runtime.protocol import events
from tui.runtime.protocol.commands import Rewind
from tui.runtime.protocol.questions import Choice
from tui.runtime.util.naming import counted
from tui.screens.dialogs.forms import Choose
from tui.screens.dialogs.picker import Item
from tui.screens.dialogs.table import REST, Table, cell, facts, lines
from tui.widgets.strip import MUTED

_CHOICES = (
    Choice("b", "Both the conversation and the files"),
    Choice("c", "The conversation; the files stay as they are"),
    Choice("f", "The files; the conversation stays as it is"),
)


class RewindScreen(Table[int]):
    def __init__(
        self,
        prompts: Sequence[events.PromptSubmitted],
        changed: Mapping[int, set[str]],
        rewind: Callable[[Rewind, events.PromptSubmitted], None],
    ) -> None:
        """`changed` has, by turn, the files that a rewind would restore."""
        super().__init__("Rewind to just before a prompt", [("Enter", "choose")])
        self._rewind = rewind
        self._prompts = {prompt.turn: prompt for prompt in prompts}
        self._changed = defaultdict(set, changed)
        self.empty = "Nothing to rewind: this conversation has no prompt yet."

    def headings(self) -> dict[str, int]:
        number = -len(str(len(self._prompts)))
        return {"#": number, "Prompt": REST, "Changed": -9 if self.room >= 50 else 0}

    def rows(self) -> Iterator[Item[int]]:
        for number, prompt in reversed(list(enumerate(self._prompts.values(), 1))):
            text, files = prompt.shown or prompt.text, len(self._changed[prompt.turn])
            changed = cell(counted(files, "file"), "$text-warning") if files else cell("–", MUTED)
            cells = (cell(str(number), MUTED), cell(text), changed)
            yield Item(prompt.turn, cells=cells, keywords=text[:2_000])

    def detail(self, item: Item[int]) -> Content:
        prompt = self._prompts[item.value]
        later = [paths for turn, paths in self._changed.items() if turn >= item.value]
        pairs = [
            ("goes back", counted(sum(turn >= item.value for turn in self._prompts), "prompt")),
            ("files since", ", ".join(sorted(set().union(*later))) or "none changed"),
            ("prompt", prompt.shown or prompt.text),
        ]
        return lines(facts(pairs, self.room))

    def choose(self, item: Item[int]) -> None:
        prompt = self._prompts[item.value]

        def answered(key: str | None) -> None:
            if key:
                self.dismiss(None)
                self._rewind(Rewind(prompt.turn, conversation=key != "f", files=key != "c"), prompt)

        about = f"To just before: {(prompt.shown or prompt.text)[:1_000]}"
        self.app.push_screen(Choose("Rewind what?", about, _CHOICES), answered)
