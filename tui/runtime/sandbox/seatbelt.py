"""The macOS tier: a profile for sandbox-exec. Tested as text only; it has not run on a Mac."""

from collections.abc import Sequence

from tui.runtime.protocol.policy import Policy, is_loopback, split_host
from tui.runtime.sandbox.helper.wire import Layers

PROGRAM = "/usr/bin/sandbox-exec"
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
  (sysctl-name-prefix "kern.os") (sysctl-name-prefix "kern.max") (sysctl-name-prefix "vm.")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.version" "kern.usrstack64" "kern.ngroups"
    "sysctl.proc_translated" "sysctl.proc_cputype"))
(allow ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"
  "com.apple.system.opendirectoryd.membership" "com.apple.bsd.dirhelper" "com.apple.trustd.agent"))
(allow file-read-metadata)
(allow file-read* (literal "/" "/dev/random" "/dev/urandom"))
(allow file-read* file-write-data file-ioctl (literal "/dev/null" "/dev/zero" "/dev/ptmx")
  (subpath "/dev/fd"))
(allow network-bind network-inbound (local ip "localhost:*"))
"""
_SOCKET = "(allow network-outbound (remote unix-socket (subpath {0})))"
_READ = "(allow file-read* file-map-executable (subpath {0}))"
_SHUT = "(deny file-read* file-write* (subpath {0}))"
_RULES = {
    "read": f"{_READ}\n(deny file-write* (subpath {{0}}))",
    # A writable layer's own folder stays put: a rename would carry its files out of their rules.
    "write": f"{_READ}\n(allow file-write* (subpath {{0}}))\n{_SOCKET}\n"
    "(allow network-bind (local unix-socket (subpath {0})))\n"
    "(deny file-write-unlink (require-all (literal {0}) (vnode-type DIRECTORY)))",
    "socket": _SOCKET,
    "hide": _SHUT,
    "mask": _SHUT,
}


def wrap(argv: Sequence[str], layers: Layers, policy: Policy, ports: Sequence[int]) -> list[str]:
    """Paths go in as parameters, so none can be read as part of the profile. The last rule wins."""
    rules, parameters = [_BASE, "(allow system-socket (socket-domain AF_UNIX))"], []
    for number, path in enumerate(sorted(layers)):
        parameters += ["-D", f"P{number}={path}"]
        rules.append(_RULES[layers[path]].format(f'(param "P{number}")'))
    hosts = map(split_host, policy.network_hosts)
    for port in (*ports, *(port or "*" for host, port in hosts if is_loopback(host))):
        rules.append(f'(allow network-outbound (remote ip "localhost:{port}"))')
    return [PROGRAM, "-p", "\n".join(rules), *parameters, "--", *argv]
