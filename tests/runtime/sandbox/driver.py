"""koda's sandbox in a process of its own, as an ordinary user: a JSON request a line."""

import ctypes
import json
import os
import stat
import struct
import sys
from dataclasses import asdict
from pathlib import Path

import anyio

from tests.runtime.sandbox.support import run
from tui.runtime.protocol.policy import Policy
from tui.runtime.sandbox.helper import kernel, seccomp
from tui.runtime.sandbox.launch import Tier
from tui.runtime.sandbox.sandbox import Sandbox
from tui.runtime.workspace.workspace import Workspace

USER, SECOND_GROUP = 65534, 54321


def open_the_way_to(needed):
    """In a private mount namespace, stand in for each folder that only root may enter."""
    kernel.call("unshare", 0x20000)
    kernel.call("mount", None, "/", None, 0x44000, None)
    for shut in sorted({above for path in needed for above in path.parents}):
        if not shut.stat().st_mode & stat.S_IXOTH:
            original = kernel.handle(os.open(shut, os.O_PATH))
            kernel.call("mount", "tmpfs", str(shut), "tmpfs", 0, "mode=755")
            for name in {p.relative_to(shut).parts[0] for p in needed if shut in p.parents}:
                (shut / name).mkdir()
                kernel.call("mount", f"{original}/{name}", str(shut / name), None, 0x5000, None)


def become_an_ordinary_user(needed):
    if os.geteuid() == 0:
        needed = (sys.prefix, sys.base_prefix, Path(__file__).parents[3], *needed)
        open_the_way_to([Path(path).resolve() for path in needed])
        os.setgroups([SECOND_GROUP])
        os.setgid(USER)
        os.setuid(USER)
        kernel.prctl(4, 1)  # It is dumpable again, as a process that the user started would be.


def act_like_docker():
    """Its default filter refuses new namespaces and pidfd_getfd."""
    refuse = (seccomp.RETURN, 0, 0, seccomp.REFUSE)
    steps = [
        (seccomp.LOAD, 0, 0, 0),
        (seccomp.IF_EQUAL, 0, 1, kernel.NUMBER["pidfd_getfd"]),
        refuse,
    ]
    steps += [(seccomp.IF_EQUAL, 0, 3, kernel.NUMBER["clone"]), (seccomp.LOAD, 0, 0, 16)]
    steps += [(seccomp.IF_ANY_BIT, 0, 1, 0x10000000), refuse, (seccomp.RETURN, 0, 0, seccomp.ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    kernel.prctl(kernel.SET_NO_NEW_PRIVS, 1)
    kernel.call("seccomp", 1, 0, struct.pack("HP", len(steps), ctypes.addressof(code)))


async def answer(home, best, command, workspace, policy, **options):
    os.environ["HOME"] = home
    sandbox = Sandbox(Workspace(Path(home, "project")), best=Tier(best))
    if policy is not None:
        paths, write_paths, hosts, *denied = policy
        granted = tuple(map(Path, paths)), tuple(map(Path, write_paths)), tuple(hosts)
        policy = Policy(*granted, *(tuple(map(Path, each)) for each in denied))
    try:
        ran = await run(sandbox, command, workspace, policy, **options)
    finally:
        await sandbox.aclose()
    return {"tier": sandbox.tier, "advice": sandbox.advice, "uid": os.getuid(), **asdict(ran)}


if __name__ == "__main__":
    become_an_ordinary_user([Path(sys.argv[1])])
    if "docker" in sys.argv:
        act_like_docker()
    for line in sys.stdin:
        print(json.dumps(anyio.run(lambda line=line: answer(**json.loads(line)))), flush=True)
