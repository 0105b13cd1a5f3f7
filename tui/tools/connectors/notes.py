"""A folder of Markdown or text."""

from collections.abc import Iterator
from pathlib import Path

from tui.runtime.util.text import decode
from tui.tools.connectors.store import (
    Search,
    excerpt,
    granted,
    page,
    read_bytes,
    serve,
    with_suffix,
)

_IS_NOTE = with_suffix(".md", ".markdown", ".mdx", ".txt", ".text", ".org", ".rst")


def search_notes(query: str = "", limit: int = 20) -> str:
    """Find the user's notes whose name or text has every word of the query, newest first."""
    search = Search(granted(), query, limit)

    def look(note_id: str, path: Path) -> Iterator[tuple[float, str]]:
        text = decode(read_bytes(path))
        if search.matches(f"{note_id.partition(':')[2] or path.name}\n{text}"):
            yield (
                -path.stat().st_mtime,
                f"{path.stem}\n{excerpt(text, search.words)}\nid: {note_id}",
            )

    return search.run(_IS_NOTE, look)


def read_note(id: str, offset: int = 0) -> str:
    """Read a note by the id that a search gave."""
    return page(decode(read_bytes(granted().locate(id))), offset)


if __name__ == "__main__":
    serve("notes", search_notes, read_note)
