"""python -m benchmarks.toolchains [-v] [PART OF A CASE'S NAME...]

Each case runs bare, and then on both Linux tiers. A case whose programs are not on PATH is skipped.
Two results are the same if they agree in the exit status, the key parts of the output, and the
effect seen from outside. With -v, it shows why a result is not the same.
Root first becomes an ordinary user. Nothing but a registry on loopback is contacted.
"""

import os
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import anyio

from benchmarks.toolchains import registry, trial
from benchmarks.toolchains.cases import CASES
from tests.runtime.sandbox.driver import become_an_ordinary_user
from tui.runtime.sandbox.helper.folders import remove_tree
from tui.runtime.sandbox.launch import Tier

COLUMNS = {
    f"{tier} {'write' if writes else 'read'}": (tier, writes)
    for tier in (Tier.NAMESPACES, Tier.LANDLOCK)
    for writes in (True, False)
}
ROWS = {
    "the same as outside, with no question": (trial.SAME,),
    "the same, with at most one question": (trial.SAME, trial.ASKED),
    "works after a grant, or as a write call": (trial.OFFERED,),
    "offers to run outside the sandbox": (trial.OUTSIDE,),
    "has a note, but needs a second answer": (trial.EXPLAINED,),
    "fails with no note": (trial.UNEXPLAINED,),
    "exits 0 with another result, unexplained": (trial.DIFFERENT,),
}


def row(title: str, cells) -> None:
    print(f"| {title:<40} | " + " | ".join(f"{cell:<16}" for cell in cells) + " |", flush=True)


async def main(cases, folder: Path, environment: dict[str, str], verbose: bool) -> None:
    totals = {column: Counter() for column in COLUMNS}
    row("Command", COLUMNS)
    with registry.serving(folder / "registry") as port:
        for case in cases:
            if not all(shutil.which(name, path=environment["PATH"]) for name in case.needs.split()):
                row(case.name, ["skipped"] * len(COLUMNS))
                continue
            attempt = trial.Trial(case, folder, port)
            try:
                attempt.prepare(environment)
                bare, grades = await attempt.expected(), dict.fromkeys(COLUMNS, "")
            except RuntimeError as error:
                row(case.name, ["not counted"] * len(COLUMNS))
                print(error, file=sys.stderr)
                continue
            for column, (tier, writes) in COLUMNS.items():
                if writes or not case.check:
                    grades[column] = await attempt.grade(bare, tier, writes=writes)
                    totals[column][grades[column]] += 1
            row(case.name, grades.values())
            for detail in attempt.details if verbose else ():
                print(f"    {detail}")
    print()
    row("Commands", [counts.total() for counts in totals.values()])
    for title, kinds in ROWS.items():
        counts = [(sum(each[kind] for kind in kinds), each.total()) for each in totals.values()]
        row(title, [f"{part} ({part / (whole or 1):.0%})" for part, whole in counts])


if __name__ == "__main__":
    wanted = [word for word in sys.argv[1:] if word != "-v"]
    chosen = [case for case in CASES if case.name in wanted] or [
        case for case in CASES if not wanted or any(word in case.name for word in wanted)
    ]
    rustup = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    path = [*os.get_exec_path(), f"{sys.base_prefix}/bin", f"{sys.prefix}/bin"]
    path = [folder for folder in path if Path(folder).is_dir() and not folder.endswith("shims")]
    programs = {shutil.which(name) for case in chosen for name in case.needs.split()} - {None}
    folders = (*path, rustup, *(Path(program).resolve().parent for program in programs))
    become_an_ordinary_user([Path(each) for each in folders if Path(each).exists()])
    scratch = Path(tempfile.mkdtemp(prefix="corpus-", dir="/var/tmp"))  # The sandbox replaces /tmp.
    kept = {"PATH": ":".join(path), "LANG": "C.UTF-8", "RUSTUP_HOME": rustup}
    kept["PYTHON_KEYRING_BACKEND"] = "keyring.backends.null.Keyring"
    try:
        anyio.run(main, chosen, scratch, kept, "-v" in sys.argv)
    finally:
        remove_tree(str(scratch))
