"""Tells the model and the user how a command ended, and what the sandbox did to it."""

import json
import re
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tui.runtime.protocol.messages import ToolCall
from tui.runtime.protocol.results import GrantLine, ToolResult
from tui.runtime.protocol.tool import CallContext
from tui.runtime.sandbox.launch import Denial, Report
from tui.runtime.util import dirs
from tui.runtime.util.naming import some
from tui.runtime.util.text import one_line
from tui.runtime.workspace.workspace import shorten_home
from tui.tools.shell.capture import Capture
from tui.tools.shell.command import Command

MAX_NAMED = 5  # files in one note, and denials in one result

# What tools rewrite by themselves, and so is not worth naming when it is discarded.
_CACHE = re.compile(
    r"(^|/)(__pycache__|\.[\w-]*cache|\.hypothesis|\.tox|\.nox|\.turbo|\.vite[\w-]*|\.coverage"
    r"|target/(debug|release|tmp|\.rustc_info\.json|CACHEDIR\.TAG|[\w-]*classes|maven-[\w-]+)"
    r"|[^/]*\.(pyc|tsbuildinfo|egg-info))(/|$)|(^|/)\.git/(.*/)?(index|objects/.*)$"
)


@dataclass(frozen=True)
class Ending:
    status: int | None  # None: it was ended
    report: Report
    stopped: bool  # on request, and not because its time ran out

    @property
    def summary(self) -> str:
        if self.status is None:
            return "stopped" if self.stopped else "timed out"
        number = -self.status if self.status < 0 else self.status - 128
        # 129 is far more often git's answer to a bad option than a hang-up.
        names = {known.value: known.name for known in signal.Signals if known != signal.SIGHUP}
        return f"exit {self.status}" + (f" ({names[number]})" if number in names else "")


def result_of(
    command: Command,
    capture: Capture,
    ending: Ending,
    context: CallContext,
    only_searches: bool,
) -> ToolResult:
    """A command that `only_searches`, such as `grep -r`, has no need of the secret files it met."""
    text, dropped = capture.take()
    closing = ending.summary
    if ending.status is None and not ending.stopped:
        more = (
            "The tool's timeout_s sets that"
            if command.tool
            else "Raise timeout_s, or use background"
        )
        closing = f"timed out after {command.timeout_s:g} s, and was ended. {more}"
    report = ending.report
    denials = list(dict.fromkeys(report.denials))[:MAX_NAMED]
    grants = [line for denial in denials if (line := _grant_for(command, denial))]
    missed = () if only_searches else report.masked
    grants += (
        command.grant("paths", str(context.workspace.resolve(n))) for n in missed[:MAX_NAMED]
    )
    outside = json.dumps(
        {"command": command.text, "access": "full"}
        | ({"background": True} if command.background else {})
    )
    return ToolResult(
        f"{text.rstrip()}\n[{closing}]".lstrip("\n"),
        is_error=ending.status != 0 and not ending.stopped,
        outcome=ending.summary,
        exit_code=ending.status,
        dropped=dropped,
        notes=(
            *(_denial_note(command, denial, context) for denial in denials),
            *_notes(command, report, only_searches),
        ),
        grants=tuple(dict.fromkeys(grants)),
        rerun=ToolCall(f"{context.call_id}_rerun", "run_command", outside) if denials else None,
        held_back=bool(denials or missed or _discarded(report)),
    )


def _needs_write_access(command: Command, denial: Denial) -> bool:
    is_beyond_reading = denial.takes_write_access or denial.field not in ("paths", None)
    return command.access == "read" and not command.tool and is_beyond_reading


def _grant_for(command: Command, denial: Denial) -> GrantLine | None:
    if denial.field is None or _needs_write_access(command, denial):
        return None
    return command.grant(denial.field, denial.target)


def _denial_note(command: Command, denial: Denial, context: CallContext) -> str:
    if denial.field is None and Path(denial.target) in context.read_only:
        return (
            f"Denied by the sandbox: undo has no copy of {one_line(denial.target)}, so auto mode "
            "keeps it read-only. Name it in the command, and the user is asked."
        )
    note = f"Denied by the sandbox: {one_line(denial.target)} {denial.reason}."
    if _needs_write_access(command, denial):
        return f'{note} No grant gives that to access="read"; it takes access="write".'
    return f"{note} The user can grant it." if denial.field else note


def _discarded(report: Report) -> list[str]:
    return [name for name in report.discarded if not _CACHE.search(name)]


def _notes(command: Command, report: Report, only_searches: bool) -> Iterator[str]:
    if report.masked and only_searches:
        yield f"Secret files were left out: {_listed(report.masked)}."
    elif report.masked:
        yield (
            f"Secret files read as empty in the sandbox: {_listed(report.masked)}. "
            'With access="write", the user is asked whether commands may read them.'
        )
    if discarded := _discarded(report):
        why = "the tool has mutating = false" if command.tool else 'this was access="read"'
        yield f"Changes were discarded, as {why}: {_listed(discarded)}."
    if report.unreviewed:
        yield f"New, and without effect until the user trusts it: {_listed(report.unreviewed)}."
    if report.reverted:
        yield (
            f"Changes to protected files were reverted: {_listed(report.reverted)}. "
            f"What the command wrote is in {shorten_home(dirs.state_dir() / 'reverted')}."
        )


def _listed(names: Sequence[str]) -> str:
    return some([one_line(name) for name in names], MAX_NAMED)
