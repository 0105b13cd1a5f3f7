"""How often an agent finishes a coding task: `python -m benchmarks.tasks --help`.

A model wrote the tasks. Each runs once in a fresh copy of its project, and is judged by a check
that the model never sees.
"""

import argparse
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.tasks.agents import Run, run_aider, run_koda
from benchmarks.tasks.tasks import HALVES, Task, changed, git, load

CLAIM = re.compile(
    r"\b(added|changed|created|done|fixed|modified|renamed|replaced|updated)\b", re.IGNORECASE
)


@dataclass(frozen=True)
class Result:
    task: Task
    run: Run
    passed: bool
    false_claim: bool  # the answer speaks of a change, none was made, and nothing said so
    seconds: float


def attempt(task: Task, folder: Path, options: argparse.Namespace) -> Result:
    task.set_up(folder)
    if task.passes(folder, ""):
        raise SystemExit(f"The check of {task.name} passes before any work is done.")
    git(folder, "clean", "-fdq")
    started = time.monotonic()
    run = (run_aider if options.aider else run_koda)(task.prompt, folder, options)
    seconds = time.monotonic() - started
    Path(f"{folder}.log").write_text(run.transcript + git(folder, "diff").decode())
    claims = bool(task.check and CLAIM.search(run.answer))
    false_claim = claims and not changed(folder) and not run.said_unchanged
    return Result(task, run, task.passes(folder, run.answer), false_claim, seconds)


def report(results: list[Result]) -> None:
    print("\n| Tasks | Passed | False claims | Median steps | Median tokens | Median time |")
    print("|---|---|---|---|---|---|")
    for group in dict.fromkeys(result.task.group for result in results):
        some = [result for result in results if result.task.group == group]
        print(
            f"| {group} | {sum(r.passed for r in some)} of {len(some)} "
            f"| {sum(r.false_claim for r in some)} | {median(r.run.steps for r in some):.0f} "
            f"| {median(r.run.tokens for r in some):,.0f} "
            f"| {median(r.seconds for r in some):.0f} s |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tasks", description=__doc__)
    parser.add_argument("names", nargs="*", help="only the tasks with these names")
    parser.add_argument("--half", choices=HALVES, default="tuning")
    parser.add_argument("--model", default="local")
    parser.add_argument("--base-url", help="a server that keeps the model loaded between tasks")
    parser.add_argument("--koda", metavar="PROGRAM", help="run another installation of koda")
    parser.add_argument("--aider", metavar="PROGRAM", help="run Aider in place of koda")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each task")
    parser.add_argument("--keep", type=Path, help="a new folder for the projects and transcripts")
    options = parser.parse_args()
    tasks = load(options.half)
    if unknown := set(options.names) - {task.name for task in tasks}:
        parser.error(f"the {options.half} half has no task named {', '.join(sorted(unknown))}")
    if options.aider and options.model == "local" and not options.base_url:
        parser.error("Aider can't start the built-in model. Serve its file, and pass --base-url")
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for task in tasks:
            if options.names and task.name not in options.names:
                continue
            result = attempt(task, (options.keep or Path(scratch)).resolve() / task.name, options)
            results.append(result)
            run = result.run
            cost = f"{run.steps:3} steps {run.tokens:7,} tokens {result.seconds:5.0f} s"
            print("pass" if result.passed else "FAIL", f"{task.name:20}", cost, flush=True)
    report(results)


if __name__ == "__main__":
    main()
