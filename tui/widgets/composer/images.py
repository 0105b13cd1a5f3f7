"""Images for a prompt: from a pasted or dropped path, and from the clipboard."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tui.runtime.protocol.messages import Image
from tui.runtime.util import images
from tui.runtime.util.errors import KodaError

MAX_PATHS_CHARS = 8_000
CLIPBOARD_TIMEOUT_S = 5
_MAC_SCRIPT = "the clipboard as «class PNGf»"
_MAC_REPLY = "«data PNGf".encode()  # The image follows in hexadecimal.


def image_paths(pasted: str, root: Path) -> list[Path]:
    """The files that a paste names, if it is nothing but paths of images. This blocks.

    For a dropped file, terminals send a plain path, a quoted or escaped one, or a file: URL.
    """
    readings = [pasted.strip().splitlines()]
    with suppress(ValueError):
        readings.append(shlex.split(pasted))
    for names in readings:
        with suppress(OSError, ValueError, RuntimeError):
            paths = [root / _path(name) for name in names]
            if all(images.has_image_suffix(path.name) and path.is_file() for path in paths):
                return paths
    return []


def may_name_images(pasted: str) -> bool:
    return len(pasted) <= MAX_PATHS_CHARS and images.has_image_suffix(pasted.rstrip("'\" \r\n"))


def _path(name: str) -> Path:
    is_url = name.startswith("file:")
    return Path(unquote(urlsplit(name).path)) if is_url else Path(name).expanduser()


def load_file(path: Path) -> Image:
    """This blocks."""
    with path.open("rb") as file:
        return images.load(file.read(images.MAX_FILE_BYTES + 1))[0]


def _clipboard_commands() -> Iterator[list[str]]:
    if os.environ.get("WAYLAND_DISPLAY"):
        yield ["wl-paste", "--no-newline", "--type", "image"]
    if os.environ.get("DISPLAY"):
        for kind in ("png", "jpeg"):
            yield ["xclip", "-selection", "clipboard", "-target", f"image/{kind}", "-out"]
    if not os.environ.get("SSH_CONNECTION"):  # Otherwise this Mac's clipboard is not the user's.
        yield ["osascript", "-e", _MAC_SCRIPT]


def load_clipboard() -> Image:
    """This blocks. Raises KodaError if the clipboard holds no image or can't be read."""
    readable = False
    for argv in _clipboard_commands():
        with suppress(OSError, ValueError, subprocess.TimeoutExpired):
            data = subprocess.run(
                argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=CLIPBOARD_TIMEOUT_S
            ).stdout
            readable = True
            if data.startswith(_MAC_REPLY):
                data = bytes.fromhex(data.removeprefix(_MAC_REPLY).decode().rstrip("»\n"))
            if images.media_type(data):
                return images.load(data)[0]
    if readable:
        raise KodaError("The clipboard holds no image. To paste text, use the terminal's own key.")
    raise KodaError(
        "koda can't read the clipboard here: that takes a desktop with wl-paste or xclip, or "
        "macOS. Save the image, and paste its path or name it with @."
    )
