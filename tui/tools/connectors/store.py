"""What the connectors share: the granted files, and a word search that survives a bad file."""

import heapq
import os
import re
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

from tui.runtime.util.errors import KodaError, explain
from tui.runtime.util.text import decode

MAX_RESULTS = 200
MAX_FILE_BYTES = 64 * 2**20  # This limits files that are parsed whole. A mailbox is streamed.
MAX_PROBLEMS_NAMED = 10
PAGE_CHARS = 20_000
SEARCH_SECONDS = 100  # This is under a call's default timeout, so partial results still arrive.
NO_SUCH_ID = "There is nothing with that id. Take one from a search."
_ACCENTS = re.compile("[\u0300-\u036f]")

T = TypeVar("T")
# A match's rank and its text. A text that is costly to make is given as a function.
Hit = tuple[Any, str | Callable[[], str]]


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKD", text)
    while accent := _ACCENTS.search(text):  # A text has few kinds, so this beats `sub`.
        text = text.replace(accent[0], "")
    return text.casefold()


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise KodaError(f"it is over {MAX_FILE_BYTES >> 20} MiB; split it")
    return path.read_bytes()


def read_folded(path: Path) -> str:
    """An iCalendar or vCard file. Programs fold its lines even in the middle of a character."""
    data = re.sub(rb"(?<=[\x80-\xff])\r?\n[ \t](?=[\x80-\xbf])", b"", read_bytes(path))
    declared = re.search(rb"(?i);CHARSET=([\w-]+)[\x20-\x7e]{0,200}[\x80-\xff]", data)
    return decode(data, declared[1].decode() if declared else None)


def excerpt(text: str, words: Iterable[str], width: int = 160) -> str:
    flat = " ".join(text.split())
    start = max(min((at for at in map(fold(flat).find, words) if at >= 0), default=0) - 40, 0)
    return ("…" if start else "") + flat[start : start + width]


def page(text: str, offset: int) -> str:
    start = max(offset, 0)
    end = start + PAGE_CHARS
    return text[start:end] + (f"\n[More from offset {end}.]" if len(text) > end else "")


def fields(*pairs: tuple[str, object]) -> str:
    return "\n".join(f"{label}: {value}" for label, value in pairs if value)


class Store:
    """An id is a granted path's number, a path within it, and perhaps `#` and a place in that."""

    def __init__(self, roots: Iterable[str]) -> None:
        self._roots = [Path(root) for root in roots]

    def files(
        self, wanted: Callable[[Path], bool], fault: Callable[[OSError], None]
    ) -> Iterator[tuple[str, Path]]:
        if not self._roots:
            raise KodaError("No store is granted. The user can add its path to the grant in /mcp.")
        for number, root in enumerate(self._roots):
            if root.is_file():
                yield f"{number}:", root
                continue
            for folder, subfolders, names in os.walk(root, onerror=fault):
                subfolders[:] = sorted(set(subfolders) - {".git", ".obsidian", ".trash"})
                for path in (Path(folder, name) for name in sorted(names)):
                    if not path.name.startswith("._") and wanted(path) and path.is_file():
                        yield f"{number}:{path.relative_to(root)}", path

    def locate(self, file_id: str) -> Path:
        number, _, within = file_id.strip().partition(":")
        if number.isdecimal() and int(number) < len(self._roots):
            root = self._roots[int(number)]
            path = root / within
            if path.resolve().is_relative_to(root.resolve()) and path.is_file():
                return path
        raise KodaError(NO_SUCH_ID)

    def locate_part(self, part_id: str) -> tuple[Path, int]:
        file_id, _, place = part_id.strip().rpartition("#")
        return self.locate(file_id if place.isdecimal() else ""), int(place)

    def part(self, part_id: str, parts: Callable[[Path], Sequence[T]]) -> T:
        path, number = self.locate_part(part_id)
        if number >= len(found := parts(path)):
            raise KodaError(NO_SUCH_ID)
        return found[number]


class Search:
    """Finds what holds every word of a query, whatever its case or accents, in flat memory."""

    def __init__(self, store: Store, query: str, limit: int) -> None:
        self.words = fold(query).split()
        self._store = store
        self._limit = max(1, min(limit, MAX_RESULTS))
        self._deadline = time.monotonic() + SEARCH_SECONDS
        self._found = self._faults = 0
        self._notes: list[str] = []

    def matches(self, text: str) -> bool:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        folded = fold(text)
        return all(word in folded for word in self.words)

    def skip(self, what: object, error: BaseException) -> None:
        self._faults += 1
        if self._faults <= MAX_PROBLEMS_NAMED:
            self._notes.append(f"Skipped {what}: {explain(error)[:200]}")

    def run(
        self, wanted: Callable[[Path], bool], look: Callable[[str, Path], Iterable[Hit]]
    ) -> str:
        """`look` yields (rank, text) for each match in a file. The lowest ranks are shown."""
        best = heapq.nsmallest(self._limit, self._everything(wanted, look), key=lambda hit: hit[0])
        count = f"{self._found} found"
        if self._found > len(best):
            count += f"; these are the first {len(best)}. Add words, or raise limit"
        if self._faults > MAX_PROBLEMS_NAMED:
            self._notes.append(f"Skipped {self._faults - MAX_PROBLEMS_NAMED} more.")
        texts = (text if isinstance(text, str) else text() for _, text in best)
        return "\n\n".join([f"{count}.", *texts, *self._notes])

    def _everything(
        self, wanted: Callable[[Path], bool], look: Callable[[str, Path], Iterable[Hit]]
    ) -> Iterator[Hit]:
        for file_id, path in self._store.files(wanted, lambda error: self.skip("a folder", error)):
            try:
                for hit in look(file_id, path):
                    self._found += 1
                    yield hit
            except TimeoutError:
                self._notes.append(f"Not all was searched: {SEARCH_SECONDS} s ran out in {path}.")
                return
            except Exception as error:  # The parsers of these formats raise errors of every kind.
                self.skip(path, error)


def with_suffix(*suffixes: str) -> Callable[[Path], bool]:
    return lambda path: path.suffix.lower() in suffixes


def granted() -> Store:
    return Store(sys.argv[1:])


def serve(name: str, *tools: Callable[..., str]) -> None:
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    def explained(tool: Callable[..., str]) -> Callable[..., str]:
        @wraps(tool)
        def call(**arguments: Any) -> str:
            try:
                return tool(**arguments).encode(errors="replace").decode()
            except Exception as error:
                raise ToolError(explain(error)) from None

        return call

    server = MCPServer(name, log_level="WARNING")
    for tool in tools:
        server.tool(structured_output=False)(explained(tool))
    server.run()
