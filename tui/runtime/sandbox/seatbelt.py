"""The macOS tier: a profile for sandbox-exec. It is tested as text, and has not run on a Mac."""

from collections.abc import Sequence
from pathlib import Path

from tui.runtime.protocol.policy import Policy, is_loopback, split_host
from tui.runtime.sandbox.helper.wire import Layers
from tui.runtime.util.atomic import write_atomically

PROGRAM = "/usr/bin/sandbox-exec"
_BASE = """\
(version 1)
(deny default)
; F_MAKECOMPRESSED and F_TRANSFEREXTENTS change a file that is open only for reading.
(deny system-fcntl (fcntl-command 80 110))
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
  (sysctl-name-prefix "kern.os") (sysctl-name-prefix "kern.max") (sysctl-name-prefix "vm.")
  (sysctl-name-prefix "net.routetable.") (sysctl-name-prefix "kern.proc.pid.")
  (sysctl-name-prefix "kern.proc.pgrp.")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.version" "kern.usrstack64" "kern.ngroups"
    "sysctl.proc_translated" "sysctl.proc_cputype"))
; Java asks about the processor by writing to this name.
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"
  "com.apple.system.opendirectoryd.membership" "com.apple.bsd.dirhelper" "com.apple.trustd.agent"
  "com.apple.PowerManagement.control" "com.apple.SystemConfiguration.configd"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow system-socket (socket-domain AF_UNIX)
  (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))
(allow file-read-metadata)
(allow file-read* (literal "/" "/dev/random" "/dev/urandom"))
(allow file-read* file-write-data file-ioctl (literal "/dev/null" "/dev/zero" "/dev/ptmx")
  (subpath "/dev/fd"))
; The extension is held only for a terminal that the command has opened itself.
(allow file-read* file-write* file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
; Apple's bash may keep a here-document here, whatever TMPDIR says.
(allow file-read* file-write* (regex #"^/private/(var/)?tmp/sh-thd-?[0-9]+$"))
(allow network-bind network-inbound (local ip "localhost:*"))
"""
# TLS clients ask it for the root certificates. The keychain's own files stay unreadable.
_FOR_TLS = '(allow mach-lookup (global-name "com.apple.SecurityServer"))'
_SOCKET = "(allow network-outbound (remote unix-socket (subpath {0})))"
_READ = "(allow file-read* file-map-executable (subpath {0}))"
_SHUT = "(deny file-read* file-write* (subpath {0}))"
_RULES = {
    "read": f"{_READ}\n(deny file-write* (subpath {{0}}))",
    # A writable layer's folder cannot be renamed, which would carry its files out of their rules.
    "write": f"{_READ}\n(allow file-write* (subpath {{0}}))\n{_SOCKET}\n"
    "(allow network-bind (local unix-socket (subpath {0})))\n"
    "(deny file-write-unlink (require-all (literal {0}) (vnode-type DIRECTORY)))",
    "socket": _SOCKET,
    "hide": _SHUT,
    "mask": _SHUT,
}
# Without a template, Apple's mktemp uses the user's folder under /var/folders, which is shut.
_MKTEMP = """\
#!/bin/sh
options= prefix=tmp
while getopts :dqut: option; do
    case $option in
        t) prefix=$OPTARG ;;
        [dqu]) options="$options -$option" ;;
        *) exec /usr/bin/mktemp "$@" ;;
    esac
done
[ "$OPTIND" -le $# ] && exec /usr/bin/mktemp "$@"
exec /usr/bin/mktemp $options "${TMPDIR%/}/$prefix.XXXXXXXXXX"
"""


def wrap(
    argv: Sequence[str], layers: Layers, policy: Policy, ports: Sequence[int], *, online: bool
) -> list[str]:
    """Paths go in as parameters, so none can be read as part of the profile. The last rule wins."""
    rules, parameters = [_BASE, *[_FOR_TLS] * online], []
    for number, path in enumerate(sorted(layers)):
        parameters += ["-D", f"P{number}={path}"]
        rules.append(_RULES[layers[path]].format(f'(param "P{number}")'))
    hosts = map(split_host, policy.network_hosts)
    for port in (*ports, *(port or "*" for host, port in hosts if is_loopback(host))):
        rules.append(f'(allow network-outbound (remote ip "localhost:{port}"))')
    return [PROGRAM, "-p", "\n".join(rules), *parameters, "--", *argv]


def write_programs(folder: Path) -> None:
    """Makes the programs that go first on a command's PATH. Blocking."""
    if not (program := folder / "mktemp").exists():
        folder.mkdir(exist_ok=True)
        write_atomically(program, _MKTEMP.encode())
        program.chmod(0o700)
