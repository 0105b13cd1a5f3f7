"""What koda and a monitor say to each other, over a unix socket.

koda sends a `Spec`, from which the monitor builds the sandbox. It answers ("ready",) or
("failed", why). koda then sends ("run", argv, env) with the standard streams, and later any of
("dial", family) and ("cover", layers). Closing its side, which the kernel does if koda is killed,
ends the launch. The monitor sends the events that `Running.follow` takes, and last ("ended", ...).
"""

import marshal
import socket
from collections.abc import Sequence
from typing import Any, Literal, TypedDict

# overlay: writes succeed and are dropped. memory: an empty folder to write in.
# hide: must not be seen. mask: a secret file.
Kind = Literal["read", "write", "overlay", "memory", "socket", "hide", "mask"]
Layers = dict[str, Kind]  # by real path; the deepest layer over a path decides
# What the supervisor is asked about. On the namespace tier: "ports" is connect and listen, and
# "opens" adds each open. On the Landlock tier: "changes" is the network calls and every call that
# changes a file, "files" adds each open of a file, and "paths" adds each look at a path.
Supervised = Literal["nothing", "ports", "opens", "changes", "files", "paths"]
BASELINE_FILE = "baseline-"  # in the scratch folder, while a launch's changes may need reverting
IN_NAMESPACES, ON_HOST = b"n", b"h"  # requests to the fork server
HEADER_BYTES = 4
MAX_DESCRIPTORS = 4


class Spec(TypedDict):
    cwd: str
    tier: str
    supervised: Supervised
    layers: Layers
    links: dict[str, str]  # symbolic links on the way to the layers
    pins: list[str]  # writable folders that must stay where they are
    stand_ins: dict[str, str]  # for a layer or a path in an overlay, the file to show there
    top: str  # the workspace's layer
    alias: str  # the path at which to show `top`, if that is not its own
    # For a path, the folders to show there, uppermost first. The uppermost is koda's own.
    private: dict[str, list[str]]
    work_suffix: str  # names each private overlay's work folder; if empty, writes are dropped
    redirects: dict[str, list[str]]  # the same as `private`, for the Landlock tier's supervisor
    refuses_secrets: bool  # opening a masked file asks koda; otherwise the file reads as empty
    forbidden: list[str]  # masks that never read as empty
    seeds: list[str]  # what an overlay could not copy up by itself
    read_only_env: dict[str, str]  # added if the workspace can't be overlaid
    proxy_port: int
    scratch: list[str]  # folders to make at the start and remove at the end


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def kind_at(layers: Layers, path: str) -> Kind | None:
    while path not in layers:
        if path == "/" or not path.startswith("/"):
            return None
        path = path.rpartition("/")[0] or "/"
    return layers[path]


def reads_as_empty(spec: Spec, mask: str) -> bool:
    """Only a command that can change nothing is shown an empty file."""
    return not (spec["refuses_secrets"] or any(within(mask, path) for path in spec["forbidden"]))


def pack(message: Any) -> bytes:
    body = marshal.dumps(message)
    return len(body).to_bytes(HEADER_BYTES) + body


def send(channel: socket.socket, message: Any, descriptors: Sequence[int] = ()) -> None:
    data = pack(message)
    sent = socket.send_fds(channel, [data], descriptors) if descriptors else 0
    if sent < len(data):
        channel.sendall(data[sent:])


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """Raises EOFError once the other side has gone."""
    header, descriptors, _, _ = socket.recv_fds(channel, HEADER_BYTES, MAX_DESCRIPTORS)
    size = int.from_bytes(header + _exactly(channel, HEADER_BYTES - len(header)))
    return marshal.loads(_exactly(channel, size)), descriptors


def _exactly(channel: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (part := channel.recv(size - len(data))):
            raise EOFError
        data += part
    return data
