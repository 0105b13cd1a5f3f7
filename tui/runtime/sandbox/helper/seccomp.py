"""The system call filter: what is refused outright, and what the supervisor is asked about."""

import ctypes
import errno
import os
import struct
from contextlib import suppress
from functools import cache

from tui.runtime.sandbox.helper import kernel
from tui.runtime.sandbox.helper.wire import Supervised

ALLOW, NOTIFY, KILL, ERRNO = 0x7FFF0000, 0x7FC00000, 0x80000000, 0x50000
REFUSE = ERRNO | errno.EPERM
LOAD, AND, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_X32_CALLS = 0x40000000
_NEW_NAMESPACES = 0x7E020000
_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16
_STREAM, _SEQPACKET, _TCP, _FAST_OPEN = 1, 5, 6, 0x20000000
_TYPE_INTO_TERMINAL = (0x5412, 0x541C)  # TIOCSTI, TIOCLINUX
# FS_IOC_SETFLAGS, FSSETXATTR, SETVERSION and ENABLE_VERITY work on a file opened only to read.
_CHANGE_FILE_FLAGS = (0x40086602, 0x401C5820, 0x40087602, 0x40806685)
WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_O_PATH, _O_DIRECTORY = 0o10000000, {"x86_64": 0o200000, "aarch64": 0o40000}
_SET_DUMPABLE = 4
_NEW_LISTENER, _WAIT_KILLABLE = 8, 32

# ptrace is allowed, because Landlock and the pid namespace keep it to the command's own processes.
_REFUSED = """pidfd_getfd add_key request_key keyctl bpf perf_event_open userfaultfd mount umount2
    pivot_root open_tree move_mount fsopen mount_setattr unshare setns open_by_handle_at"""
_MISSING = "clone3 io_uring_setup"  # ENOSYS makes libraries use calls that the filter can read
_SHARED_WITH_HOST = """shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv
    msgctl mq_open mq_unlink utime utimes futimesat file_setattr"""
_ATTRIBUTES = """setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr
    removexattrat"""
METADATA = "chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utimensat"
_CHANGES = """creat rename renameat renameat2 link linkat unlink unlinkat rmdir truncate mkdir
    mkdirat mknod mknodat symlink symlinkat"""
_LOOKS = "stat lstat access readlink getxattr lgetxattr listxattr llistxattr"
_LOOKS_AT = "newfstatat statx faccessat faccessat2 readlinkat"

Code = list[tuple[int, int, int, int]]


def _give(verdict: int) -> Code:
    return [(RETURN, 0, 0, verdict)]


def _argument(index: int) -> Code:
    return [(LOAD, 0, 0, 16 + 8 * index)]


def _when(test: int, value: int, then: Code) -> Code:
    return [(test, 0, len(then), value), *then]


def _among(values: tuple[int, ...], then: Code, otherwise: int) -> Code:
    return [step for value in values for step in _when(IF_EQUAL, value, then)] + _give(otherwise)


def _by_flags(index: int, flags: int, if_any: int = REFUSE, otherwise: int = ALLOW) -> Code:
    return _argument(index) + _when(IF_ANY_BIT, flags, _give(if_any)) + _give(otherwise)


def _file_rules(machine: str, supervised: Supervised) -> dict[str, Code]:
    def opens(flags: int) -> Code:
        if supervised == "changes":
            return _by_flags(flags, WRITING | os.O_CREAT, NOTIFY)
        unwatched = {"opens": _O_PATH, "files": _O_PATH | _O_DIRECTORY[machine]}
        return _by_flags(flags, unwatched.get(supervised, 0), ALLOW, NOTIFY)

    rules = {"open": opens(1), "openat": opens(2), "openat2": _give(ERRNO | errno.ENOSYS)}
    if supervised != "opens":
        rules[_CHANGES] = _give(NOTIFY)
        # It would shut the supervisor out of the memory that holds the paths, so it is ignored.
        rules["prctl"] = _argument(0) + _among((_SET_DUMPABLE,), _give(ERRNO), ALLOW)
    if supervised == "paths":
        rules[_LOOKS] = _give(NOTIFY)
        rules[_LOOKS_AT] = _argument(0) + _among((kernel.AT_FDCWD % 2**32,), _give(NOTIFY), ALLOW)
    return rules


def _connected_sockets_only() -> Code:
    """A datagram names its target in each send, where the supervisor would not see it."""
    kind = [*_argument(1), (AND, 0, 0, 0xF)]
    tcp = kind + _among((_STREAM,), _argument(2) + _among((0, _TCP), _give(ALLOW), REFUSE), REFUSE)
    return (
        _argument(0)
        + _when(IF_EQUAL, _UNIX, kind + _among((_STREAM, _SEQPACKET), _give(ALLOW), REFUSE))
        + _when(IF_EQUAL, _NETLINK, _argument(2) + _among((0,), _give(ALLOW), REFUSE))
        + _among((_INET, _INET6), tcp, REFUSE)
    )


@cache
def program(machine: str, supervised: Supervised) -> bytes:
    # On the host, no namespace stands between the command and the host's network and files.
    on_host = supervised not in ("nothing", "ports", "opens")
    ioctls = _TYPE_INTO_TERMINAL + (_CHANGE_FILE_FLAGS if on_host else ())
    rules = {
        _REFUSED: _give(REFUSE),
        _MISSING: _give(ERRNO | errno.ENOSYS),
        "clone": _by_flags(0, _NEW_NAMESPACES),
        "ioctl": _argument(1) + _among(ioctls, _give(REFUSE), ALLOW),
        "connect listen": _give(ALLOW if supervised == "nothing" else NOTIFY),
    }
    if on_host:
        rules |= {
            "socket socketpair": _connected_sockets_only(),
            "sendto sendmmsg": _by_flags(3, _FAST_OPEN),
            "sendmsg": _by_flags(2, _FAST_OPEN),
            # A limit on another process's CPU time would kill it, as no signal may.
            "prlimit64": _argument(0) + _among((0,), _give(ALLOW), REFUSE),
            "seccomp": _by_flags(1, _NEW_LISTENER),  # a supervisor of its own could overrule koda's
            _SHARED_WITH_HOST: _give(REFUSE),
            _ATTRIBUTES: _give(ERRNO | errno.EOPNOTSUPP),
            f"bind {METADATA}": _give(NOTIFY),
        }
    else:
        families = (_UNIX, _INET, _INET6, _NETLINK)
        rules["socket socketpair"] = _argument(0) + _among(families, _give(ALLOW), REFUSE)
    if supervised not in ("nothing", "ports"):
        rules |= _file_rules(machine, supervised)
    code = [(LOAD, 0, 0, 4), (IF_EQUAL, 1, 0, ARCHITECTURES[machine]), *_give(KILL)]
    code += [(LOAD, 0, 0, 0), *_when(IF_AT_LEAST, _X32_CALLS, _give(ERRNO | errno.ENOSYS))]
    known = kernel.numbers(machine)
    for names, rule in rules.items():
        calls = [known[name] for name in names.split() if name in known]
        for place, number in enumerate(calls, 1):  # a match jumps to the rule; the last skips it
            code.append((IF_EQUAL, len(calls) - place, len(rule) * (place == len(calls)), number))
        code += rule if calls else []
    return b"".join(struct.pack("HBBI", *step) for step in code + _give(ALLOW))


def _load(code: bytes, flags: int) -> int:
    held = ctypes.create_string_buffer(code)
    return kernel.call(
        "seccomp", 1, flags, struct.pack("HP", len(code) // 8, ctypes.addressof(held))
    )


def install(supervised: Supervised) -> int | None:
    """Returns the descriptor on which the supervisor is asked, if there can be one."""
    with suppress(OSError):  # from Linux 5.19; with it, a signal can't make a call happen twice
        return _load(program(kernel.MACHINE, supervised), _NEW_LISTENER | _WAIT_KILLABLE)
    try:
        return _load(program(kernel.MACHINE, supervised), _NEW_LISTENER)
    except OSError:  # a process has one supervisor at most, and WSL may have taken the place
        if supervised not in ("ports", "opens"):
            raise
    _load(program(kernel.MACHINE, "nothing"), 0)
    return None
