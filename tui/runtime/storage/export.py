"""A conversation as Markdown."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

from tui.runtime.protocol import events
from tui.runtime.protocol.agents import MAIN
from tui.runtime.protocol.results import as_told
from tui.runtime.util.atomic import write_atomically
from tui.runtime.util.errors import KodaError
from tui.runtime.util.secrets import redact
from tui.runtime.util.text import fenced, one_line, visible


def _closed(text: str) -> str:
    """Text that ends inside a code block would take the rest of the page into it."""
    indent = fence = ""
    for spaces, marks, rest in re.findall(r"^( *)(`{3,}|~{3,})([^`\n]*)$", text, re.MULTILINE):
        if not fence:
            indent, fence = spaces, marks
        elif marks.startswith(fence) and not rest.strip():
            fence = ""
    return f"{text}\n{indent}{fence}" if fence else text


def _sections(past: Iterable[events.Stored]) -> Iterator[str]:
    opened: dict[str, events.CallOpened] = {}
    for event in past:
        match event:
            case _ if events.agent_of(event) != MAIN:
                pass
            case events.PromptSubmitted():
                yield f"## You\n\n{_closed(event.text)}"
            case events.ReplyFinished(message=message) if message.text:
                cut = "" if message.stop == "end" else f"\n\n*(stopped: {message.stop})*"
                yield f"## koda\n\n{_closed(message.text)}{cut}"
            case events.CallOpened():
                opened[event.call_id] = event
            case events.CallFinished() | events.CallRefused() if call := opened.get(event.call_id):
                yield f"### {one_line(call.tool)}"
                if call.summary:
                    yield fenced(call.summary.rstrip())
                if isinstance(event, events.CallRefused):
                    yield fenced(f"Refused. {event.reason}")
                elif event.result.diff:
                    yield fenced(event.result.diff.rstrip(), "diff")
                else:
                    yield fenced(as_told(event.result).rstrip())
            case events.Noticed():
                yield f"> {one_line(event.text, 1000)}"


def save(path: Path, session_id: str, past: Iterable[events.Stored]) -> Path:
    """Never overwrites: if the name is taken, it takes the next free one."""
    text = "\n\n".join([f"# koda session {session_id}", *_sections(past)]) + "\n"
    free = path
    try:
        if path.is_dir():
            free = path = path / f"koda-{session_id}.md"
        numbers = count(2)
        while os.path.lexists(free):
            free = path.with_stem(f"{path.stem}-{next(numbers)}")
        write_atomically(free, visible(redact(text).replace("\r\n", "\n")).encode(), 0o600)
    except OSError as error:
        raise KodaError(
            f"Can't write {free}: {error.strerror}. Give /export another path."
        ) from None
    return free
