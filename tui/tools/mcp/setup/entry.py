"""What the catalog knows of a server."""

from dataclasses import dataclass, field

GRANTED_PATHS = "{paths}"  # as an argument: the grant's paths and write_paths, one argument each


@dataclass(frozen=True)
class CatalogEntry:
    name: str
    summary: str
    command: str
    args: tuple[str, ...]
    read_only: tuple[str, ...] = ()  # suggested tools that run unasked
    asking: tuple[str, ...] = ()  # suggested tools that ask
    env: dict[str, str] = field(default_factory=dict)
    locations: tuple[str, ...] = ()  # the first that exists is suggested; "." is the workspace
    write_paths: tuple[str, ...] = ()  # folders of its own
