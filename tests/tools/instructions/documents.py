"""Commands, skills and roles for the tests, on disk or straight from text."""

from pathlib import Path

from tui.runtime.config.foreign.documents import DocumentFile
from tui.runtime.workspace.workspace import Workspace
from tui.tools.instructions.roles import read_role
from tui.tools.instructions.skills import read_skill


def _bytes(text):
    return text.encode() if isinstance(text, str) else text


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_bytes(text))
    return path


def role_from(text, origin=".koda"):
    return read_role(DocumentFile("role", origin, "a", Path("/a.md"), _bytes(text)), ["lint"])


def skill_from(text, kind="skill", origin=".koda", path=Path("/nowhere/a.md")):
    return read_skill(DocumentFile(kind, origin, "a", path, _bytes(text)), Workspace(Path("/w")))
