"""The tasks, the projects that they are set in, and the checks that the model never sees."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).parent
HALVES = ("tuning", "held_out")
KODA_COMMIT = "107083d"  # 656 files
LARGE_PROJECTS = ("koda", "pygments")
CHECK_S = 60
# `python` in a task means this interpreter, which has pytest and the large projects' dependencies.
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONDONTWRITEBYTECODE": "1",
}


@dataclass(frozen=True)
class Task:
    name: str
    kind: str
    prompt: str
    project: str = ""  # a large project, or a table of files under [projects]
    files: dict[str, str] = field(default_factory=dict)
    check: str = ""  # a shell command that succeeds once the change has been made
    answer: str = ""  # for a question: a pattern that the answer matches, with no file changed

    @property
    def group(self) -> str:
        if self.kind == "bug":
            return "one-line bugs"
        return "large project" if self.project in LARGE_PROJECTS else "everyday"

    def set_up(self, folder: Path) -> None:
        """Makes the project in `folder`, as a repository with one commit."""
        folder.mkdir(parents=True)
        if self.project == "koda":
            archive = git(HERE.parent.parent, "archive", KODA_COMMIT)
            subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        elif self.project == "pygments":
            source = Path(find_spec("pygments").origin).parent
            shutil.copytree(source, folder / "pygments", ignore=shutil.ignore_patterns("__pyc*"))
        for name, text in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        git(folder, "init", "-q")
        git(folder, "add", "-A")
        git(folder, "-c", "user.name=koda", "-c", "user.email=koda@example.com", "commit", "-qm.")

    def passes(self, folder: Path, answer: str) -> bool:
        if self.answer:
            return bool(re.search(self.answer, answer, re.IGNORECASE)) and not changed(folder)
        quiet = {"capture_output": True, "stdin": subprocess.DEVNULL, "timeout": CHECK_S}
        try:
            ran = subprocess.run(["bash", "-c", self.check], cwd=folder, env=ENVIRONMENT, **quiet)
        except subprocess.TimeoutExpired:
            return False
        return ran.returncode == 0


def load(half: str) -> list[Task]:
    tables = tomllib.loads((HERE / f"{half}.toml").read_text())
    projects = tables["projects"]
    return [Task(**{"files": projects.get(t.get("project"), {})} | t) for t in tables["task"]]


def git(folder: Path, *arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True).stdout


def changed(folder: Path) -> bool:
    return bool(git(folder, "status", "--porcelain", "--", ".", ":!.aider*"))
