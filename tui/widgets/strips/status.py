"""The bottom row: mode, model, folder, sandbox and context."""

from textual.content import Content

from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.events import StatusChanged
from tui.runtime.util.text import one_line
from tui.widgets.strips.strip import MUTED, Rows, spread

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


class StatusBar(Rows):
    def __init__(self) -> None:
        super().__init__()
        self._status: StatusChanged | None = None
        self._folder = ""

    def show(self, status: StatusChanged, folder: str) -> None:
        self._status, self._folder = status, folder
        self.redraw()

    def draw(self, width: int) -> list[Content]:
        if not self._status:
            return [Content.styled(" Starting…", MUTED)]
        for brevity in range(6):
            left, right = self._halves(self._status, brevity)
            if left.cell_length + right.cell_length < width:
                break
        return [spread(left, right, width)]

    def _halves(self, status: StatusChanged, brevity: int) -> tuple[Content, Content]:
        """The mode and the sandbox are the last to go: they say what may happen unasked."""
        model = status.model.rpartition("/")[2] if brevity else status.model
        folder = (self._folder.rpartition("/")[2] or "/") if brevity else self._folder
        left = [Content(one_line(model)) if model else Content.styled("no model", "$text-warning")]
        if status.role != MAIN:
            left.insert(0, Content.styled(one_line(status.role), "$text-secondary"))
        if brevity < 4:
            left.append(Content.styled(one_line(folder), MUTED))
        right = [_sandbox(status.sandbox, brevity)] if status.sandbox else []
        right.append(_context(status, brevity))
        if status.cost is not None and brevity < 5:
            digits = 3 if 0 < status.cost < 0.1 else 2
            right.append(Content.styled(f"${status.cost:.{digits}f}", MUTED))
        style = f"bold $background on {MODE_COLOURS[status.mode]}"
        badge = Content.styled(f" {status.mode.upper()} ", style)
        return badge + " " + _DOT.join(left), _DOT.join(right)
