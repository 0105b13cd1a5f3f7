"""What ACP adds to a tool step: python -m benchmarks.acp [STEPS]

A scripted model reads a file at each step. The step is the time from one request to the next, as
the model's server sees it, under `koda -p` and under `koda acp`.
"""

import json
import statistics
import subprocess
import sys
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

from benchmarks.trees import own_folders
from tests.support.model import ScriptedModel, call
from tests.support.program import KODA, run_koda, scripted

ROUNDS = 5


def over_acp(root: Path, flags: list[str]) -> None:
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([KODA, "acp", *flags], text=True, **pipes) as koda:

        def request(method: str, **params: object) -> dict:
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(message), file=koda.stdin, flush=True)
            return next(m for m in map(json.loads, koda.stdout) if "id" in m)["result"]

        request("initialize", protocolVersion=1)
        session = request("session/new", cwd=str(root), mcpServers=[])["sessionId"]
        request("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Go."}])
        koda.communicate()


def headless(root: Path, flags: list[str]) -> None:
    run_koda(root, *flags, "-p", "Go.", check=True)


def step_ms(front_end, root: Path, steps: int) -> float:
    times: list[float] = []

    def reply(number: int, _request: object) -> object:
        times.append(time.perf_counter())
        return call("read_file", path="a.txt", offset=number + 1, limit=1)

    with ScriptedModel() as model:
        model.script(*(partial(reply, number) for number in range(steps)))
        front_end(root, scripted(model))
    return statistics.median(later - earlier for earlier, later in pairwise(times)) * 1000


if __name__ == "__main__":
    steps = int(sys.argv[1]) if sys.argv[1:] else 50
    with own_folders() as scratch:
        (root := scratch / "project").mkdir()
        (root / "a.txt").write_text("A line.\n" * steps)
        rounds = [[step_ms(f, root, steps) for f in (headless, over_acp)] for _ in range(ROUNDS)]
    plain, acp = map(statistics.median, zip(*rounds, strict=True))
    print(f"a step: -p {plain:.2f} ms   acp {acp:.2f} ms   added {acp - plain:.2f} ms")
