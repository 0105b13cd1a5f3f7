"""What one key would do next: carry out a plan, or lift a denial. It never takes the focus."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

from textual.content import Content

from tui.runtime.protocol import events as ev
from tui.runtime.protocol.messages import ToolCall
from tui.runtime.protocol.results import GrantLine
from tui.runtime.util.text import exact, one_line
from tui.widgets.keys import Keys
from tui.widgets.strip import MUTED, FlexibleRows, spread, wrapped
from tui.widgets.strips.hints import hint_row

MAX_GRANTS = 3  # One key adds at most this many. The others are offered next.
READING_S = 0.6  # A key this soon after one offer replaced another was meant for the old one.


@dataclass(frozen=True)
class NextAction:
    plan: bool = False
    grants: tuple[GrantLine, ...] = ()
    rerun: ToolCall | None = None
    call: tuple[str, str] = ("", "")  # the tool and summary of the call that was denied

    def __bool__(self) -> bool:
        return bool(self.plan or self.grants or self.rerun)


class Offers(FlexibleRows):
    """Shows one offer, at first the latest. They last until the next prompt."""

    def __init__(self, keys: Keys) -> None:
        super().__init__()
        self._keys = keys
        self._offers: list[NextAction] = []  # The last one is shown.
        self._calls: dict[str, tuple[str, str]] = {}
        self._displaced_at = 0.0
        self._dismissible = True

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.PromptSubmitted(steering=False) | ev.SessionOpened() | ev.Rewound():
                self._offers.clear()
            case ev.TurnFinished(plan_ready=True):
                self._add(NextAction(plan=True))
            case ev.CallOpened():
                self._calls[event.call_id] = event.tool, event.summary
            case ev.CallFinished(result=result):
                call = self._calls.pop(event.call_id, ("", ""))
                offer = NextAction(grants=result.grants, rerun=result.rerun, call=call)
                if not (offer or result.is_error or result.exit_code):  # Its denials are over.
                    self._keep(other for other in self._offers if other.call != call)
                self._add(offer)
            case ev.CallRefused():
                call = self._calls.pop(event.call_id, ("", ""))
                self._add(NextAction(grants=event.grants, call=call))

    def _add(self, offer: NextAction) -> None:
        if offer:
            self._keep([*(other for other in self._offers if other != offer), offer])

    def _keep(self, offers: Iterable[NextAction]) -> None:
        before, self._offers = self._offers, list(offers)
        if before and before[-1:] != self._offers[-1:]:
            self._displaced_at = time.monotonic()

    def take(self, action: str) -> NextAction:
        """Remove and return the part of the shown offer that this key stands for."""
        if not self._offers or time.monotonic() - self._displaced_at < READING_S:
            return NextAction()
        shown = self._offers[-1]
        if action == "rerun":
            taken = NextAction(shown.plan, rerun=shown.rerun)
            self._offers[-1] = replace(shown, plan=False, rerun=None)
        else:
            taken = NextAction(shown.plan, self._in_view(shown))
            self._offers[-1] = replace(shown, plan=False)
        left = (
            replace(offer, grants=tuple(line for line in offer.grants if line not in taken.grants))
            for offer in self._offers
        )
        self._offers = list(filter(None, left))
        return taken

    def show_next(self) -> None:
        self._offers = self._offers[-1:] + self._offers[:-1]

    def dismiss(self) -> None:
        del self._offers[-1:]

    def offer_dismissal(self, offered: bool) -> None:
        """Esc is named here only while it would dismiss the offer."""
        if offered != self._dismissible:
            self._dismissible = offered
            self.redraw()

    @property
    def rows_wanted(self) -> int:
        return len(self._rows(self._offers[-1], MAX_GRANTS)) if self._offers else 0

    def _in_view(self, offer: NextAction) -> tuple[GrantLine, ...]:
        """The key adds only these, so each is shown whole. One is shown even with no room."""
        fitting = (n for n in range(MAX_GRANTS, 1, -1) if len(self._rows(offer, n)) <= self.allowed)
        return offer.grants[: next(fitting, 1)]

    def draw(self, width: int) -> list[Content]:
        if not self._offers:
            return []
        first, *rest = self._rows(self._offers[-1], len(self._in_view(self._offers[-1])))
        others = len(self._offers) - 1
        keys = [(self._keys.label("next_offer"), f"{others} more")] if others else []
        if self._dismissible:
            keys.append((self._keys.label("interrupt"), "dismiss"))
        return [spread(first, hint_row(keys, width // 2), width), *rest]

    def _rows(self, offer: NextAction, grants: int) -> list[Content]:
        def row(action: str, does: str, detail: str = "") -> Content:
            key = (self._keys.label(action), "bold $text-accent")
            return Content.assemble(key, f" {does}", (detail, MUTED))

        rows, lines = [], offer.grants[:grants]
        if offer.plan:
            rows.append(row("accept", "carry out the plan", " · or type to refine it"))
            rows.append(row("rerun", "carry it out in auto mode"))
        if lines:
            for_mcp = any(line.table == "grant" for line in lines)
            where = ", adding to koda.toml" if for_mcp else " in this project"
            rows.append(row("accept", f"allow it from now on{where}:"))
        width = self.app.size.width - self.styles.gutter.width - 2
        for line in lines:
            parts = wrapped(exact(str(line)), width, "$text-warning")
            rows += [Content("  ") + part for part in parts]
        if offer.rerun:
            rows.append(row("rerun", "run outside the sandbox", f" · {one_line(offer.call[1])}"))
        return rows
