"""The Linux system calls that Python has no wrapper for."""

import ctypes
import os
import struct

# Name: (x86_64, aarch64). None where the architecture lacks the call.
_NUMBERS: dict[str, tuple[int | None, int | None]] = {
    "access": (21, None),
    "add_key": (248, 217),
    "bind": (49, 200),
    "bpf": (321, 280),
    "capget": (125, 90),
    "capset": (126, 91),
    "chmod": (90, None),
    "chown": (92, None),
    "clone": (56, 220),
    "connect": (42, 203),
    "creat": (85, None),
    "faccessat": (269, 48),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "fremovexattr": (199, 16),
    "fsetxattr": (190, 7),
    "futimesat": (261, None),
    "getxattr": (191, 8),
    "inotify_add_watch": (254, 27),
    "inotify_init1": (294, 26),
    "inotify_rm_watch": (255, 28),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "lchown": (94, None),
    "lgetxattr": (192, 9),
    "link": (86, None),
    "linkat": (265, 37),
    "listen": (50, 201),
    "listxattr": (194, 11),
    "llistxattr": (195, 12),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "lstat": (6, None),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "mount": (165, 40),
    "mq_open": (240, 180),
    "mq_unlink": (241, 181),
    "msgctl": (71, 187),
    "msgget": (68, 186),
    "msgrcv": (70, 188),
    "msgsnd": (69, 189),
    "newfstatat": (262, 79),
    "open": (2, None),
    "openat": (257, 56),
    "open_by_handle_at": (304, 265),
    "perf_event_open": (298, 241),
    "pivot_root": (155, 41),
    "prctl": (157, 167),
    "prlimit64": (302, 261),
    "process_vm_writev": (311, 271),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "removexattr": (197, 14),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "request_key": (249, 218),
    "rmdir": (84, None),
    "seccomp": (317, 277),
    "semctl": (66, 191),
    "semget": (64, 190),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setns": (308, 268),
    "setxattr": (188, 5),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "shmget": (29, 194),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "stat": (4, None),
    "statx": (332, 291),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "truncate": (76, 45),
    "umount2": (166, 39),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
}
_SAME_EVERYWHERE = {
    "io_uring_setup": 425,
    "open_tree": 428,
    "move_mount": 429,
    "fsopen": 430,
    "pidfd_open": 434,
    "clone3": 435,
    "openat2": 437,
    "pidfd_getfd": 438,
    "faccessat2": 439,
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
    "fchmodat2": 452,
    "setxattrat": 463,
    "removexattrat": 466,
    "file_setattr": 469,
}
MACHINES = ("x86_64", "aarch64")
MACHINE = os.uname().machine
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH = -100, 0x100, 0x1000
SET_PDEATHSIG, SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS = 1, 36, 38
# CHOWN, DAC_OVERRIDE, FOWNER and FSETID: what root needs in a workspace that another user owns.
_FILE_CAPABILITIES = 0b11011

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long


def numbers(machine: str) -> dict[str, int]:
    column = MACHINES.index(machine)
    known = {name: number for name, row in _NUMBERS.items() if (number := row[column]) is not None}
    return known | _SAME_EVERYWHERE


NUMBER = numbers(MACHINE) if MACHINE in MACHINES else {}


def _argument(value: object) -> object:
    if isinstance(value, str):
        return os.fsencode(value)
    return ctypes.c_long(value) if isinstance(value, int) else value


def call(name: str, *arguments: object) -> int:
    result: int = _syscall(*map(_argument, (NUMBER[name], *arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), name)
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def drop_privileges(kept_by_root: int = _FILE_CAPABILITIES) -> None:
    """For good: with no_new_privs, exec can't return what was dropped, even to root."""
    prctl(SET_NO_NEW_PRIVS, 1)
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    held = ctypes.create_string_buffer(24)
    call("capget", header, held)
    kept = struct.unpack_from("I", held, 4)[0] & kept_by_root if os.geteuid() == 0 else 0
    call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def handle(descriptor: int) -> str:
    """A path that leads to exactly this open file."""
    return f"/proc/self/fd/{descriptor}"


def open_exactly(path: str, flags: int = 0) -> int:
    """Open a real path, and fail if a link has been slipped into it since koda resolved it."""
    descriptor = os.open(path, (flags or os.O_PATH) | os.O_NOFOLLOW)
    if os.readlink(handle(descriptor)) != path:
        os.close(descriptor)
        raise FileNotFoundError(2, "It was moved or became a link", path)
    return descriptor


def inotify_events(descriptor: int) -> list[tuple[int, int, bytes]]:
    """The watch, the mask and the name of each event that is waiting."""
    found: list[tuple[int, int, bytes]] = []
    while True:
        try:
            data, end = os.read(descriptor, 2**16), 0
        except BlockingIOError:
            return found
        while end < len(data):
            watch, mask, _, length = struct.unpack_from("iIII", data, end)
            end += 16 + length
            found.append((watch, mask, data[end - length : end].rstrip(b"\0")))
