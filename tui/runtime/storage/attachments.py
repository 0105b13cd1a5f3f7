"""Keeps a session's images in files beside it, so that the session itself stays small."""

import hashlib
import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tui.runtime.protocol.events import CallFinished, ContextAdded, PromptSubmitted, Stored
from tui.runtime.protocol.messages import Image
from tui.runtime.util import dirs
from tui.runtime.util.atomic import write_atomically

# It stands in place of an image's base64, which can't hold a colon.
_REFERENCE = re.compile(r"file:([0-9a-f]{64}\.\w+)")


def detach(event: Stored, unwritten: dict[str, bytes]) -> Stored:
    """The event with a reference for each image, whose bytes go to `unwritten`."""

    def refer(image: Image) -> Image:
        with suppress(ValueError):
            data, kind = b64decode(image.base64), re.sub(r"\W", "", image.media_type[6:]) or "bin"
            unwritten[name := f"{hashlib.sha256(data).hexdigest()}.{kind}"] = data
            return replace(image, base64=f"file:{name}")
        return image

    return _with_images(event, refer)


def save(unwritten: dict[str, bytes], folder: Path) -> None:
    for name in [*unwritten]:
        write_atomically(dirs.private(folder) / name, unwritten[name], 0o600)
        del unwritten[name]


def attach(event: Stored, folder: Path) -> Stored:
    """An image whose file has been deleted is left out, and the rest of the session opens."""

    def read(image: Image) -> Image | None:
        if not (reference := _REFERENCE.fullmatch(image.base64)):
            return image
        with suppress(OSError):
            return replace(image, base64=b64encode((folder / reference[1]).read_bytes()).decode())
        return None

    return _with_images(event, read)


def _with_images(event: Stored, change: Callable[[Image], Image | None]) -> Stored:
    match event:
        case PromptSubmitted(images=images) | ContextAdded(images=images) if images:
            return replace(event, images=tuple(filter(None, map(change, images))))
        case CallFinished(result=result) if result.images:
            images = tuple(filter(None, map(change, result.images)))
            return replace(event, result=replace(result, images=images))
    return event
