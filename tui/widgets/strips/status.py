"""The bottom row: mode, model, folder, branch, jobs, sandbox and context."""

from dataclasses import dataclass

from textual.content import Content

from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.events import StatusChanged
from tui.runtime.util.naming import counted
from tui.runtime.util.text import one_line
from tui.widgets.strip import MUTED, Rows, spread

MODE_COLOURS = {"ask": "$primary", "plan": "$accent", "auto": "$warning"}
_DOT = Content.styled(" · ", "$border-blurred")


def abbreviated(tokens: int) -> str:
    for unit, size in (("M", 1_000_000), ("k", 1_000)):
        if tokens >= size * 0.9995:
            return f"{tokens / size:.{1 if tokens < 10 * size else 0}f}".removesuffix(".0") + unit
    return str(tokens)


def bar(fraction: float, cells: int, colour: str) -> Content:
    filled = round(max(0, min(fraction, 1)) * cells)
    return Content.assemble(("━" * filled, colour), ("─" * (cells - filled), "$border-blurred"))


def _context(status: StatusChanged, brevity: int) -> Content:
    if not status.window:
        return Content.styled(
            abbreviated(status.tokens) + (" tokens" if brevity < 3 else ""), MUTED
        )
    used = status.tokens / status.window
    colour = "$text-error" if used >= 0.9 else "$text-warning" if used >= 0.7 else MUTED
    both = f"{abbreviated(status.tokens)}/{abbreviated(status.window)}"
    text = both if brevity < 2 else f"{used:.0%}"
    gauge = bar(used, 8, "$text-primary" if colour == MUTED else colour) + " "
    return (gauge if brevity < 3 else Content()) + Content.styled(text, colour)


def _sandbox(tier: str, brevity: int) -> Content:
    if tier == "none":
        return Content.styled("no sandbox", "bold $text-error")
    return Content.styled(f"sandbox: {tier}" if brevity < 2 else tier, "$text-success")


@dataclass(frozen=True)
class Surroundings:
    """What the status bar shows beside the runtime's own status."""

    folder: str
    branch: str = ""
    jobs: int = 0
    unasked: bool = False  # koda was started with --yes


class StatusBar(Rows):
    def __init__(self) -> None:
        super().__init__()
        self._status: StatusChanged | None = None
        self._around = Surroundings("")

    def show(self, status: StatusChanged, around: Surroundings) -> None:
        self._status, self._around = status, around
        self.redraw()

    def draw(self, width: int) -> list[Content]:
        if not self._status:
            return [Content.styled(" Starting…", MUTED)]
        for brevity in range(7):
            left, right = self._halves(self._status, brevity)
            if left.cell_length + right.cell_length < width:
                break
        return [spread(left, right, width)]

    def _halves(self, status: StatusChanged, brevity: int) -> tuple[Content, Content]:
        """A higher `brevity` leaves out more. What says how much may happen unasked stays."""
        around = self._around
        model = status.model.rpartition("/")[2] if brevity else status.model
        folder = (around.folder.rpartition("/")[2] or "/") if brevity else around.folder
        left = [Content(one_line(model)) if model else Content.styled("no model", "$text-warning")]
        if status.effort and brevity < 5:
            left[0] += Content.styled(f" {status.effort}", MUTED)
        if status.role != MAIN:
            left.insert(0, Content.styled(one_line(status.role), "$text-secondary"))
        places = [one_line(folder)] if brevity < 4 else []
        if around.branch and brevity < 5:
            places.append(f"({one_line(around.branch, 24 if brevity else 60)})")
        if places:
            left.append(Content.styled(" ".join(places), MUTED))
        right = []
        if around.jobs and brevity < 6:
            right.append(Content.styled(counted(around.jobs, "job"), "$text-primary"))
        if status.sandbox:
            right.append(_sandbox(status.sandbox, brevity))
        right.append(_context(status, brevity))
        if status.cost is not None and brevity < 5:
            digits = 3 if 0 < status.cost < 0.1 else 2
            right.append(Content.styled(f"${status.cost:.{digits}f}", MUTED))
        style = f"bold $background on {MODE_COLOURS[status.mode]}"
        badge = Content.styled(f" {status.mode.upper()} ", style)
        if around.unasked and status.mode != "plan":
            words = " YES: calls run unasked " if brevity < 5 else " UNASKED "
            badge = Content.styled(words, "bold $background on $error")
        return badge + " " + _DOT.join(left), _DOT.join(right)
