"""A Jupyter notebook as plain text, with a heading line for each cell, and back again."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress

from tui.runtime.protocol.messages import Json
from tui.runtime.protocol.tool import ToolError
from tui.runtime.util.text import clip

MAX_OUTPUT_CHARS = 2000
EMPTY_NOTEBOOK = '{\n "cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}\n'
HOW_TO_EDIT = "[Edit it as shown, without the outputs. A line <<cell: code>> starts a new cell.]"
_HEADING = re.compile(r"^<<cell(?: (\d{1,9}))?: (code|markdown|raw)>>(?:\n|\Z)", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Notebook:
    def __init__(self, saved: str) -> None:
        self._saved = saved
        self._json = json.loads(saved)
        self._cells: list[Json] = self._json["cells"]
        self.sources = "".join(self._rows(outputs=False))
        self.with_outputs = "".join(self._rows(outputs=True))

    @classmethod
    def parse(cls, saved: str) -> "Notebook | None":
        """None if the text is no notebook, or has a source line that would pass for a heading."""
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            notebook = cls(saved)
            if len(_HEADING.findall(notebook.sources)) == len(notebook._cells):
                return notebook
        return None

    def _rows(self, *, outputs: bool) -> Iterator[str]:
        for number, cell in enumerate(self._cells, 1):
            yield f"<<cell {number}: {cell['cell_type']}>>\n{''.join(cell['source'])}\n"
            if outputs and (text := "\n".join(map(_output_text, cell.get("outputs", ())))):
                yield f"<<output>>\n{clip(text, MAX_OUTPUT_CHARS)}\n"

    def saved_with(self, sources: str) -> str:
        """The file's text with these cells. A numbered cell keeps its outputs and metadata."""
        if sources == self.sources:
            return self._saved
        stray, *parts = _HEADING.split(sources)
        if stray.strip() or sources.count("<<output>>") > self.sources.count("<<output>>"):
            raise ToolError(f"Not written: that is not a notebook's cells. {HOW_TO_EDIT}")
        unused = dict(enumerate(self._cells, 1))
        cells = [
            self._cell(unused.pop(int(number or 0), None), kind, source.removesuffix("\n"))
            for number, kind, source in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
        ]
        indent = re.match(r"\{\r?\n([ \t]*)", self._saved)
        text = json.dumps(
            self._json | {"cells": cells},
            indent=indent[1] if indent else None,
            ensure_ascii=self._saved.isascii() and "\\u" in self._saved,
        )
        return text + "\n" * self._saved.endswith("\n")

    def _cell(self, old: Json | None, kind: str, source: str) -> Json:
        if old is None or old["cell_type"] != kind:
            has_ids = self._json.get("nbformat_minor", 0) >= 5
            fresh: Json = {"cell_type": kind, "metadata": {}, "source": []}
            fresh |= {"id": os.urandom(4).hex()} if has_ids else {}
            fresh |= {"execution_count": None, "outputs": []} if kind == "code" else {}
            old = dict(sorted(fresh.items()))
        is_same = "".join(old["source"]) == source
        return old if is_same else old | {"source": source.splitlines(keepends=True)}


def _output_text(output: Json) -> str:
    data = output.get("data", {})
    text = "".join(output.get("text") or data.get("text/plain") or ())
    text += "\n".join(output.get("traceback", ()))
    others = [f"[{kind} not shown]" for kind in data if kind != "text/plain"]
    return "\n".join(filter(None, (_COLOUR.sub("", text).rstrip("\n"), *others)))
