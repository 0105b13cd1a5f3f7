"""Runs the installed `koda` as a user's script would."""

import subprocess
import sys
from pathlib import Path

KODA = str(Path(sys.executable).with_name("koda"))


def run_koda(folder, *arguments, stdin="", **options):
    return subprocess.run(
        [KODA, *map(str, arguments)],
        cwd=folder,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=100,
        **options,
    )


def scripted(model):
    return ["--base-url", model.url, "--model", "scripted"]
