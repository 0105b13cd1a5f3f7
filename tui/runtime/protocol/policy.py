"""One policy for `run_command`, custom tools and MCP servers."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

MAX_HOST = 253
_ENTRY = re.compile(r"(?:\[(?P<v6>[^\]]*:[^\]]*)\]|(?P<name>[^:\[\]]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"[a-z0-9_][a-z0-9_-]*(\.[a-z0-9_-]+)*")


def canonical_host(host: str) -> str:
    """One spelling for each host. Raises ValueError if it is neither a name nor an address."""
    with suppress(ValueError):
        if "%" not in host:
            address = ipaddress.ip_address(host)
            return str(getattr(address, "ipv4_mapped", None) or address)
    name = host.removesuffix(".")
    if len(name) <= MAX_HOST:  # the encoding's time grows with the square of the length
        name = name.encode("idna").decode().lower()
    if len(name) > MAX_HOST or not _NAME.fullmatch(name):
        raise ValueError(f"{host!r} is not a host name")
    return name


def split_host(entry: str) -> tuple[str, int | None]:
    """Read "host", "host:port" or "[v6]:port". Raises ValueError, saying what is wrong."""
    if "*" in entry:
        raise ValueError(f"{entry!r} has a wildcard. Hosts are matched exactly, so list each one")
    match = _ENTRY.fullmatch(entry.strip())
    with suppress(ValueError):
        if match:
            port = int(match["port"]) if match["port"] else None
            if port is None or 0 < port < 65536:
                return canonical_host(match["v6"] or match["name"]), port
    raise ValueError(
        f"{entry!r} is not a host. Write host, host:port or [IPv6]:port, with no scheme or path"
    )


def is_loopback(host: str) -> bool:
    """Takes a canonical host. A grant for one of these three covers the other two."""
    return host in ("localhost", "127.0.0.1", "::1")


def is_this_machine(host: str) -> bool:
    """For a canonical host."""
    return is_loopback(host) or bool(re.fullmatch(r"127(\.[0-9]+){3}|0\.0\.0\.0|::", host))


@dataclass(frozen=True)
class Policy:
    paths: tuple[Path, ...] = ()  # absolute
    write_paths: tuple[Path, ...] = ()
    network_hosts: tuple[str, ...] = ()  # an entry with no port stands for every port
    # What deny rules take away, whatever the fields above grant.
    unreadable: tuple[Path, ...] = ()
    unwritable: tuple[Path, ...] = ()

    def allows_host(self, host: str, port: int) -> bool:
        try:
            host = canonical_host(host)
        except ValueError:
            return False
        return any(
            (name == host or (is_loopback(name) and is_loopback(host))) and only in (None, port)
            for name, only in map(split_host, self.network_hosts)
        )

    @property
    def reaches_local_service(self) -> bool:
        """Whether it names a loopback port or a unix socket."""
        return any(is_this_machine(split_host(entry)[0]) for entry in self.network_hosts) or any(
            path.is_socket() for path in (*self.paths, *self.write_paths)
        )
