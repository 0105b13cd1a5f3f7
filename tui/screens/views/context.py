"""/context: what fills the model's window."""

from collections.abc import Iterator

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.content import Content

from tui.api import ContextReport, Koda
from tui.runtime.protocol import events
from tui.runtime.protocol.commands import Compact
from tui.runtime.util.naming import counted
from tui.screens.dialogs.dialog import Dialog
from tui.screens.dialogs.table import cell, columns, facts, paragraph, rest_of
from tui.widgets.strip import MUTED, Rows
from tui.widgets.strips.status import bar

_UNKNOWN = (
    "This model does not tell the size of its window, so koda compacts only when it overflows. "
    "Set context_window in koda.toml to have it done in time."
)


class _Chart(Rows):
    DEFAULT_CSS = "_Chart { padding: 0 1; }"

    def __init__(self, koda: Koda) -> None:
        super().__init__()
        self._koda = koda

    def draw(self, width: int) -> list[Content]:
        report = self._koda.context()
        parts = report.parts
        estimate = sum(tokens for _, tokens in parts)
        used = self._koda.status.tokens or estimate
        if report.size:
            rows = _gauge(used, report.compacts_at, report.size, width)
        else:
            rows = [cell(f"{used:,} tokens in use", "bold"), *paragraph(_UNKNOWN, width, MUTED)]
        label = min(max(len(name) for name, _ in parts), width - 15)
        cells = rest_of(width, [label, 7, 4]) if width >= 50 else 0
        rows.append(Content())
        for name, tokens in parts:
            share = tokens / estimate
            row = (cell(name), bar(share, cells, "$text-primary"), cell(f"{tokens:,}"))
            rows.append(columns((*row, cell(f"{share:.0%}", MUTED)), [label, cells, -7, -4]))
        remark = "The parts are estimates; the total follows the model's own count."
        rows += [Content(), *paragraph(remark, width, MUTED)]
        if pairs := list(_session_facts(report)):
            rows += [Content(), *facts(pairs, width)]
        return rows


def _session_facts(report: ContextReport) -> Iterator[tuple[str, str]]:
    if files := [f"{path} ({tokens:,} tokens)" for path, tokens in report.instruction_files]:
        yield "instructions", "\n".join(files)
    if sent := report.prompt_tokens:
        yield "cache hits", f"{report.cached_tokens / sent:.0%} of the {sent:,} tokens sent"
        if report.cost is None:
            yield "cost", "unknown; give this model's [prices] in koda.toml"
        else:
            yield "cost", f"${report.cost:,.{2 if report.cost >= 0.1 else 4}f} for this session"
    if report.hidden:
        results = counted(sum(len(one.stubs) for one in report.hidden), "old result")
        freed = sum(max(one.tokens_before - one.tokens_after, 0) for one in report.hidden)
        yield "hidden", f"{results} ({freed:,} tokens), which can be reopened"
    if report.compactions:
        last, times = report.compactions[-1], counted(len(report.compactions), "time")
        yield "compacted", f"{times}, last from {last.tokens_before:,} to {last.tokens_after:,}"
        calls = (counted(number, f"{tool} call") for tool, number in report.dropped_calls)
        yield "it dropped", ", ".join([counted(report.dropped_replies, "reply", "replies"), *calls])
        yield "it kept", f"{len(last.typed):,} of your earlier messages, and this:\n{last.summary}"


def _gauge(used: int, compacts_at: int, window: int, width: int) -> list[Content]:
    colour = "$text-warning" if used >= compacts_at else "$text-primary"
    gauge, at = bar(used / window, width, colour), min(width * compacts_at // window, width - 1)
    text = f"compaction starts at {compacts_at:,} "
    return [
        Content.assemble((f"{used:,} of {window:,} tokens", "bold"), f"  {used / window:.0%}"),
        gauge[:at] + cell("┃", "$text-warning") + gauge[at + 1 :],
        Content.styled(f"{text}┘".rjust(at + 1) if len(text) <= at else text, MUTED),
    ]


class ContextScreen(Dialog[None]):
    DEFAULT_CSS = """
    ContextScreen VerticalScroll { height: auto; max-height: 80vh; }
    ContextScreen.-short VerticalScroll { max-height: 70vh; }
    """
    BINDINGS = [Binding("c", "compact", show=False), Binding("q,enter", "close", show=False)]
    CLOSES_ON_A_CLICK_OUTSIDE = True
    AUTO_FOCUS = "VerticalScroll"

    def __init__(self, koda: Koda) -> None:
        super().__init__("Context", [("c", "compact now")], small=True)
        self._koda = koda
        self._chart = _Chart(koda)

    def body(self) -> ComposeResult:
        yield VerticalScroll(self._chart)

    def on_mount(self) -> None:
        self.run_worker(self._learn_window())

    async def _learn_window(self) -> None:
        await self._koda.learn_window()
        self._chart.redraw()

    def apply(self, event: events.Event) -> None:
        if isinstance(event, events.StatusChanged | events.ToolsChanged):
            self._chart.redraw()

    def action_compact(self) -> None:
        self._koda.send(Compact())
        self.dismiss(None)
