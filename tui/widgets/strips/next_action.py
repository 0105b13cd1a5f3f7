"""What one key would do next: carry out a plan, or lift a denial. It never takes the focus."""

import time
from dataclasses import dataclass, replace

from textual.content import Content

from tui.runtime.protocol import events as ev
from tui.runtime.protocol.messages import ToolCall
from tui.runtime.protocol.results import GrantLine
from tui.runtime.util.text import exact, one_line
from tui.terminal.early_input import SHORT_SCREEN
from tui.widgets.keys import Keys
from tui.widgets.strips.strip import MUTED, Rows, wrapped

MAX_GRANTS = 3  # to a key; further lines are offered next
READING_S = 0.6  # a key this soon after one offer displaced another was meant for the old one


@dataclass(frozen=True)
class NextAction:
    plan: bool = False
    grants: tuple[GrantLine, ...] = ()
    rerun: ToolCall | None = None
    summary: str = ""  # of the call that `rerun` repeats


class Offers(Rows):
    """Shows the latest; the others wait under it until the next prompt."""

    def __init__(self, keys: Keys) -> None:
        super().__init__()
        self._keys = keys
        self._offers: list[NextAction] = []
        self._summaries: dict[str, str] = {}
        self._displaced_at = 0.0

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.PromptSubmitted() | ev.SessionOpened() | ev.Rewound():
                self._offers.clear()
            case ev.TurnFinished(plan_ready=True):
                self._add(NextAction(plan=True))
            case ev.CallOpened():
                self._summaries[event.call_id] = event.summary
                return
            case ev.CallFinished(result=result):
                summary = self._summaries.pop(event.call_id, "")
                self._add(NextAction(grants=result.grants, rerun=result.rerun, summary=summary))
            case ev.CallRefused():
                self._summaries.pop(event.call_id, "")
                self._add(NextAction(grants=event.grants))
            case _:
                return
        self.redraw()

    def _add(self, offer: NextAction) -> None:
        if offer.plan or offer.grants or offer.rerun:
            if self._offers and self._offers[-1] != offer:
                self._displaced_at = time.monotonic()
            self._offers = [*(other for other in self._offers if other != offer), offer]

    def take(self, action: str) -> NextAction:
        """Remove and return the part of the shown offer that this key stands for."""
        if not self._offers or time.monotonic() - self._displaced_at < READING_S:
            return NextAction()
        shown = self._offers[-1]
        if action == "rerun":
            taken, self._offers[-1] = NextAction(rerun=shown.rerun), replace(shown, rerun=None)
        else:
            taken = NextAction(shown.plan, self._in_view(shown))
            self._offers[-1] = replace(shown, plan=False)
        left = (
            replace(offer, grants=tuple(line for line in offer.grants if line not in taken.grants))
            for offer in self._offers
        )
        self._offers = [offer for offer in left if offer.plan or offer.grants or offer.rerun]
        self.redraw()
        return taken

    def _in_view(self, offer: NextAction) -> tuple[GrantLine, ...]:
        return offer.grants[: 1 if self.app.size.height < SHORT_SCREEN else MAX_GRANTS]

    def skip(self) -> None:
        del self._offers[-1:]
        self.redraw()

    def draw(self, width: int) -> list[Content]:
        if not self._offers:
            return []
        offer, rows = self._offers[-1], []

        def row(action: str, does: str, detail: str = "") -> Content:
            key = (self._keys.label(action), "bold $text-accent")
            return Content.assemble(key, f" {does}", (detail, MUTED))

        if offer.plan:
            rows.append(row("accept", "carry out the plan", " · or type to refine it"))
        if offer.grants:
            rows.append(row("accept", "allow it from now on, adding to koda.toml:"))
        for line in self._in_view(offer):
            parts = wrapped(exact(str(line)), width - 2, "$text-warning")
            rows += [Content("  ") + part for part in parts]
        if offer.rerun:
            rows.append(row("rerun", "run outside the sandbox", f" · {one_line(offer.summary)}"))
        if earlier := len(self._offers) - 1:
            rows.append(row("interrupt", "skip this", f" · {earlier} more"))
        return rows
