"""The filter as a program, so that the one for the other architecture is run too."""

import re
import struct
from pathlib import Path

import pytest

from tui.runtime.sandbox.helper import kernel, seccomp
from tui.runtime.sandbox.helper.seccomp import ALLOW, KILL, NOTIFY, REFUSE

HEADERS = {"x86_64": "x86_64-linux-gnu/asm/unistd_64.h", "aarch64": "asm-generic/unistd.h"}


def verdict(code, architecture, number, *arguments):
    data = struct.pack("IIQ6Q", number, architecture, 0, *arguments, *[0] * (6 - len(arguments)))
    steps, at, held = list(struct.iter_unpack("HBBI", code)), 0, 0
    while steps[at][0] != seccomp.RETURN:
        operation, if_so, if_not, value = steps[at]
        at += 1
        if operation == seccomp.LOAD:
            (held,) = struct.unpack_from("I", data, value)
        elif operation == seccomp.AND:
            held &= value
        else:
            tests = {0x15: held == value, 0x35: held >= value, 0x45: held & value}
            at += if_so if tests[operation] else if_not
    return steps[at][3]


@pytest.mark.parametrize("machine", kernel.MACHINES)
@pytest.mark.parametrize(
    ("call", "arguments", "in_namespaces", "on_host"),
    [
        ("pidfd_getfd", (), REFUSE, REFUSE),
        ("open_by_handle_at", (), REFUSE, REFUSE),
        ("clone", (0x10000011,), REFUSE, REFUSE),
        ("clone", (0x3D0F00,), ALLOW, ALLOW),
        ("ioctl", (0, 0x5412), REFUSE, REFUSE),
        ("ioctl", (0, 0x5401), ALLOW, ALLOW),
        ("socket", (2, 0x80801, 6), ALLOW, ALLOW),
        ("socket", (2, 2), ALLOW, REFUSE),
        ("socket", (2, 1, 132), ALLOW, REFUSE),
        ("socket", (40, 1), REFUSE, REFUSE),
        ("connect", (), NOTIFY, NOTIFY),
        ("fchmodat2", (), ALLOW, NOTIFY),
        ("seccomp", (1, 8), ALLOW, REFUSE),
        ("prctl", (), ALLOW, ALLOW),
    ],
)
def test_each_call_gets_its_verdict(machine, call, arguments, in_namespaces, on_host):
    given = (seccomp.ARCHITECTURES[machine], kernel.numbers(machine)[call], *arguments)
    assert verdict(seccomp.program(machine, "ports"), *given) == in_namespaces
    assert verdict(seccomp.program(machine, "changes"), *given) == on_host


@pytest.mark.parametrize(("machine", "folder"), [("x86_64", 0o200000), ("aarch64", 0o40000)])
def test_only_the_opens_that_matter_are_held_back(machine, folder):
    def held(supervised, flags):
        given = (seccomp.ARCHITECTURES[machine], kernel.numbers(machine)["openat"], 0, 0, flags)
        return verdict(seccomp.program(machine, supervised), *given) == NOTIFY

    read, write, only_a_place, other_flags = 0, 1, 0o10000000, 0o240000 ^ folder
    kinds = (read, other_flags, write, folder, only_a_place)
    assert [held("files", flags) for flags in kinds] == [True, True, True, False, False]
    assert [held("changes", flags) for flags in kinds] == [False, False, True, False, False]


def test_calls_of_another_architecture_end_the_process():
    assert verdict(seccomp.program("x86_64", "ports"), 0x40000003, 1) == KILL


@pytest.mark.parametrize("machine", kernel.MACHINES)
def test_the_numbers_are_the_kernels(machine):
    header = Path("/usr/include", HEADERS[machine])
    if not header.exists():
        pytest.skip("no kernel headers")
    defined = r"#define __NR(?:3264)?_(\w+)\s+(\d+)"
    theirs = {n: int(v) for n, v in re.findall(defined, header.read_text())}
    theirs.setdefault("newfstatat", theirs.get("fstatat"))
    ours = {name: number for name, number in kernel.numbers(machine).items() if number < 450}
    assert ours == {name: theirs.get(name) for name in ours}
