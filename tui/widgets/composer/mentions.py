"""Completion for `@`: finds a path from a few of its letters."""

import heapq
import json
import re

MAX_SUGGESTIONS = 50
MAX_MENTIONED = 100
_BEING_TYPED = re.compile(r'(?<![^\s(\[])@([^\s"@]{0,200})\Z')


def being_typed(before_cursor: str) -> str | None:
    match = _BEING_TYPED.search(before_cursor, max(0, len(before_cursor) - 201))
    return match[1] if match else None


def mention(path: str) -> str:
    if not path.isprintable():
        return "@" + json.dumps(path)
    return "@" + (json.dumps(path, ensure_ascii=False) if re.search(r'[ "]', path) else path)


class FileIndex:
    """Blocking throughout: build and search it in a thread."""

    def __init__(self, paths: list[str]) -> None:
        folders: set[str] = set()
        for folder in {path.rpartition("/")[0] for path in paths}:
            while folder and f"{folder}/" not in folders:
                folders.add(f"{folder}/")
                folder = folder.rpartition("/")[0]
        # Among equal matches, files come before folders and short paths before long ones.
        ordered = sorted(paths, key=len) + sorted(folders, key=lambda name: (len(name), name))
        self._paths = [(path.lower(), path) for path in ordered]
        self._narrowed = "", self._paths

    def search(self, query: str) -> list[str]:
        """Paths that hold the query's letters in order; a match in the name comes first."""
        query = query.lower().removeprefix("./")
        if not query:
            return [path for _, path in self._paths[:MAX_SUGGESTIONS]]
        earlier, among = self._narrowed
        # Possessive, so a failing match is one pass over the path.
        holds = re.compile("".join(f"[^{c}]*+{c}" for c in map(re.escape, query))).match
        found = [p for p in (among if query.startswith(earlier) else self._paths) if holds(p[0])]
        self._narrowed = query, found

        def rank(paths: tuple[str, str]) -> int:
            path = paths[0]
            name = path.rfind("/", 0, -1) + 1
            from_best = (
                query == path,
                path.startswith(query, name),
                query in path[name:],
                query in path,
                holds(path, name) is not None,
            )
            return (*from_best, True).index(True)

        return [path for _, path in heapq.nsmallest(MAX_SUGGESTIONS, found, key=rank)]
