"""`make casts`: plays each tour in a terminal of 100 by 30, records it here, and draws its GIF."""

import os
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

from render import LEAVE_SCREEN, render

from tui.cli.demo import TOUR_NAMES

COLUMNS, ROWS = 100, 30


def record(tour: str, cast: Path) -> None:
    ours, its = os.openpty()
    termios.tcsetwinsize(ours, (ROWS, COLUMNS))
    koda = Path(sys.executable).with_name("koda")
    env = {"TERM": "xterm-256color", "COLORTERM": "truecolor", "LANG": "C.UTF-8"}
    argv = [koda, "demo", tour, "--record", cast]
    with subprocess.Popen(argv, stdin=its, stdout=its, stderr=its, env=env) as process:
        os.close(its)
        output = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while data := os.read(ours, 1 << 16):
                output += data
    os.close(ours)
    if process.returncode:
        sys.exit(f"{tour}: {output.decode().rpartition(LEAVE_SCREEN)[2]}")
    cast.chmod(0o644)


if __name__ == "__main__":
    for tour in sys.argv[1:] or TOUR_NAMES:
        cast = Path(__file__).with_name(f"{tour}.cast")
        record(tour, cast)
        gif = render(cast)
        print(f"{gif.name}: {gif.stat().st_size // 1000} kB")
