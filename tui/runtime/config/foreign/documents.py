"""Finds commands, agents and skills. A project's count only once the user has seen them."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from textwrap import indent
from typing import Literal

from tui.runtime.config.foreign.markdown import (
    BadDocument,
    Document,
    named,
    parse_document,
    read_bytes,
)
from tui.runtime.config.foreign.settings import (
    as_list,
    claude_home,
    codex_home,
    opencode_home,
    project_folders,
)
from tui.runtime.util.text import one_line
from tui.runtime.workspace.secret_files import is_secret
from tui.runtime.workspace.workspace import Workspace

Kind = Literal["command", "role", "skill"]
MAX_DOCUMENTS = 500  # in one folder
MAX_TOTAL_BYTES = 32 * 2**20
MAX_FOLDERS_WALKED = 1_000

# Each agent's folder, and what its subfolders hold. Of two documents with one name, the later wins.
_LAYOUT: dict[str, dict[str, Kind]] = {
    ".gemini": {"commands": "command"},
    ".opencode": {"command": "command", "commands": "command", "agent": "role", "agents": "role"},
    ".cursor": {"commands": "command", "agents": "role"},
    ".codex": {"prompts": "command", "skills": "skill"},
    ".claude": {"commands": "command", "agents": "role", "skills": "skill"},
    ".agents": {"skills": "skill"},
    ".koda": {"commands": "command", "agents": "role", "skills": "skill"},
}
FOREIGN = tuple(name for name in _LAYOUT if name != ".koda")


@dataclass(frozen=True)
class DocumentFile:
    kind: Kind
    origin: str  # the agent's folder, such as ".claude"
    name: str  # from its path; `git/commit.md` is "git:commit"
    path: Path
    data: bytes = b""
    fault: str = ""  # why it was not read

    def parse(self) -> Document:
        if self.fault:
            raise BadDocument(self.fault)
        return parse_document(self.data, self.path.suffix)


@dataclass(frozen=True)
class Documents:
    """One reading of a project's foreign documents, so that what is hashed is what is used."""

    workspace: Workspace
    files: tuple[DocumentFile, ...] = ()

    def is_pinned(self, file: DocumentFile) -> bool:
        """Whether it needs trust again after a change. The workspace's shared skills don't."""
        shared = file.kind == "skill" and file.origin in (".claude", ".agents")
        return not (shared and self.workspace.contains(file.path))

    @cached_property
    def digest(self) -> str:
        """Empty if there is nothing to pin."""
        top = self.workspace.top
        lines = [
            hashlib.sha256(bytes(file.path.relative_to(top)) + b"\0" + file.data).digest()
            for file in filter(self.is_pinned, self.files)
        ]
        return hashlib.sha256(b"".join(lines)).hexdigest() if lines else ""

    def preview(self) -> str:
        """What each file would do, as comment lines for the trust prompt."""
        if not self.files:
            return ""
        heading = "Commands, agents and skills. They grant nothing, and approvals still apply."
        lines = [line for file in self.files for line in self._describe(file)]
        return indent("\n".join((heading, *lines)), "# ")

    def _describe(self, file: DocumentFile) -> Iterator[str]:
        where = one_line(self.workspace.show(file.path))
        try:
            document = file.parse()
            summary = one_line(document.summary, 70)
        except BadDocument as fault:
            yield f"{where}: skipped: {fault}"
            return
        yield f"{where}: {summary}"
        if file.kind == "role":
            tools = ", ".join(map(str, as_list(document.fields.get("tools", "all, at most"))))
            model = document.fields.get("model", "the conversation's")
            yield "  " + one_line(f"tools: {tools}; model: {model}", 1000)
        else:
            if model := document.fields.get("model"):
                yield "  " + one_line(f"model: {model}")
            yield from (indent(f"runs: {snippet}", "  ") for snippet in document.snippets)


def read_documents(workspace: Workspace) -> Documents:
    folders = [(name, base / name) for base in project_folders(workspace) for name in FOREIGN]
    return Documents(workspace, tuple(find_documents(folders, within=workspace.top)))


def home_documents() -> Iterator[DocumentFile]:
    moved = {".claude": claude_home(), ".codex": codex_home(), ".opencode": opencode_home()}
    return find_documents((name, moved.get(name, Path.home() / name)) for name in _LAYOUT)


def find_documents(
    folders: Iterable[tuple[str, Path]], within: Path | None = None
) -> Iterator[DocumentFile]:
    """`within` is the project, which a cloned link must not lead out of."""
    size = 0
    for origin, folder in folders:
        for subfolder, kind in _LAYOUT[origin].items() if os.path.isdir(folder) else ():  # noqa: PTH112
            top, limit = folder / subfolder, MAX_DOCUMENTS
            suffix = ".toml" if origin == ".gemini" else ".md"
            paths = _skills_in(top) if kind == "skill" else files_under(top, suffix)
            for count, path in enumerate(islice(paths, limit + 1)):
                name = path.parent.name if kind == "skill" else path.stem
                if kind == "command":
                    name = ":".join(path.relative_to(top).with_suffix("").parts)
                try:
                    if count == limit:
                        raise BadDocument(f"so is all that follows it: the limit is {limit}")
                    if within and not stays_in(path, within):
                        raise BadDocument("it links out of the project, or to a secret file")
                    if size > MAX_TOTAL_BYTES:
                        raise BadDocument("commands, agents and skills are limited to 32 MiB")
                    size += len(data := read_bytes(path))
                    yield DocumentFile(kind, origin, name, path, data)
                except BadDocument as fault:
                    yield DocumentFile(kind, origin, name, path, fault=str(fault))


def stays_in(path: Path, folder: Path) -> bool:
    real = Path(os.path.realpath(path))  # `resolve` raises on a loop of links
    return real.is_relative_to(folder) and not is_secret(real)


def files_under(top: Path, suffix: str) -> Iterator[Path]:
    """In a fixed order, at any depth, without hidden files and READMEs."""
    seen = set()
    for folder, subfolders, names in islice(os.walk(top, followlinks=True), MAX_FOLDERS_WALKED):
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(suffix) and not name.lower().startswith((".", "readme.")):
                yield Path(folder, name)


def _skills_in(top: Path) -> Iterator[Path]:
    return (path for folder in sorted(top.glob("*/")) if (path := named(folder, "SKILL.md")))
