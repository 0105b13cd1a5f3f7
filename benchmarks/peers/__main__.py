"""koda beside other agents: python -m benchmarks.peers [-a AGENT...] [-m MEASURE...] [-n REPEATS]

Run benchmarks/peers/install.sh first. Each sample goes to stderr as it is taken, and the table of
medians to stdout. It exits 1 if any sample failed. $KODA names another koda to measure.
"""

import argparse
import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import sys
from collections import defaultdict
from statistics import median

from benchmarks.peers.agents import AGENTS, PEERS
from benchmarks.peers.measures import MEASURES

Samples = dict[str, dict[str, list[float]]]  # by row, then by agent
_SET_FLAGS, _UP = 0x8914, 0x1  # SIOCSIFFLAGS, IFF_UP


def isolate() -> None:
    """Carries on in a new network namespace, where no agent can reach anything but the model."""
    if os.environ.get("KODA_PEERS_ISOLATED") != str(os.getpid()):
        os.environ["KODA_PEERS_ISOLATED"] = str(os.getpid())
        os.execvp("unshare", ["unshare", "-rn" if os.geteuid() else "-n", *sys.orig_argv])
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def cell(values: list[float]) -> str:
    if not values:
        return "-"
    low, middle, high = (
        f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        for value in (min(values), median(values), max(values))
    )
    return middle if low == high else f"{middle} ({low}-{high})"


def ratio(row: dict[str, list[float]]) -> str:
    peers = [median(values) for agent, values in row.items() if agent != "koda"]
    return f"{median(row['koda']) / min(peers):.2f}" if peers and "koda" in row else "-"


def table(samples: Samples, agents: list[str]) -> str:
    rows = [["median (range)", *agents, "koda / best peer"], ["---"] * (len(agents) + 2)]
    for label, row in samples.items():
        rows.append([label, *(cell(row.get(agent, [])) for agent in agents), ratio(row)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-a", "--agents", nargs="+", choices=AGENTS, default=[*AGENTS])
    parser.add_argument("-m", "--measures", nargs="+", choices=MEASURES, default=[*MEASURES])
    parser.add_argument("-n", "--repeats", type=int, default=3)
    asked = parser.parse_args()
    if missing := [agent for agent in asked.agents if not (PEERS / agent).exists()]:
        parser.error(f"First run benchmarks/peers/install.sh {' '.join(missing)}")
    isolate()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # This stops the agent too.
    sys.setswitchinterval(0.0005)  # The thread that reads can then stamp output promptly.
    samples: Samples = defaultdict(lambda: defaultdict(list))
    has_failed = False
    for measure in asked.measures:
        for agent in asked.agents * asked.repeats:  # They take turns, to share any noise.
            try:
                sample = MEASURES[measure](agent)
            except (OSError, RuntimeError, subprocess.SubprocessError) as error:
                print(f"{agent} failed at {measure}: {error}", file=sys.stderr)
                has_failed = True
                continue
            for label, value in sample.items():
                samples[f"{measure}: {label}"][agent].append(value)
            about = {"agent": agent, "measure": measure, "load": os.getloadavg()[0]}
            print(json.dumps(about | {k: round(v, 3) for k, v in sample.items()}), file=sys.stderr)
    print(table(samples, asked.agents))
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
