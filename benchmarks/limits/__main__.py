"""Every input, just under its limit and far past it: python -m benchmarks.limits [WORD...]

The words choose inputs by name. It exits 1 if any row is not as it should be.
"""

import argparse
import os
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import shorten

from benchmarks.limits.inputs import INPUTS, Input
from benchmarks.limits.trial import LAST_WORDS, Trial
from tests.support.model import ScriptedModel, say


def is_sound(given: Input, size: float, cap_s: float) -> bool:
    """Prints its row."""
    with TemporaryDirectory() as scratch, ScriptedModel() as model:
        os.environ["HOME"] = str(home := Path(scratch).resolve())
        trial = Trial(home, home / "project", model)
        trial.project.mkdir()
        trial.reply(say(LAST_WORDS))
        given.set_up(trial, size)
        said, caps = trial.run(given.refusal, cap_s)
    refusal = re.search(given.refusal, said)
    if caps.passed:
        outcome = f"{caps.passed} cap"
    elif re.search(r"Traceback|\b(Memory|Recursion)Error", said):
        outcome = "traceback"
    elif refusal:
        outcome = "refused"
    else:
        outcome = "taken" if re.search(given.proof, said) else "lost"
    sound = outcome == ("taken" if size == given.under else "refused")
    if refusal:
        line = said[said.rfind("\n", 0, refusal.start()) + 1 :].partition("\n")[0]
        message = shorten(line.strip(" │›✗"), 200)
    else:
        message = "" if sound else shorten(said[:4000], 300)
    print(
        f"{'ok' if sound else 'FAIL':<5}{given.name:<34}{size:>14,}  {outcome:<11}"
        f"{caps.seconds:5.1f} s {caps.peak >> 20:5} MiB  {message}",
        flush=True,
    )
    return sound


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], metavar="WORD")
    parser.add_argument("--seconds", type=float, default=60, help="the cap on each run's time")
    parser.add_argument("--past", action="store_true", help="only the runs past a limit")
    asked = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("XDG_", "KODA_"))]:
        del os.environ[name]
    rows = [
        is_sound(given, size, asked.seconds)
        for given in INPUTS
        if any(word in given.name for word in asked.words)
        for size in (None if asked.past else given.under, given.past)
        if size is not None
    ]
    sys.exit(not (rows and all(rows)))
