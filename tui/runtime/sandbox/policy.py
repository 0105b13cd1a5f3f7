"""One policy for `run_command`, custom tools and MCP servers."""

from dataclasses import dataclass
from pathlib import Path


def split_host(entry: str) -> tuple[str, int | None]:
    """Read "host", "host:port" or "[v6]:port". Raises ValueError, saying what is wrong."""
    raise NotImplementedError


@dataclass(frozen=True)
class Policy:
    paths: tuple[Path, ...] = ()  # absolute
    write_paths: tuple[Path, ...] = ()
    network_hosts: tuple[str, ...] = ()

    def allows_host(self, host: str, port: int) -> bool:
        raise NotImplementedError

    @property
    def reaches_local_service(self) -> bool:
        """Whether it names a loopback port or a unix socket."""
        raise NotImplementedError
