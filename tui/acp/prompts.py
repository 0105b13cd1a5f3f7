"""Turns the content blocks of a `session/prompt` into a command."""

from base64 import b64decode
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema

from tui.runtime.protocol import commands
from tui.runtime.protocol.messages import Image
from tui.runtime.util import images
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.workspace import Workspace

# The console's commands that need no screen. The runtime itself expands skills and the user's own.
SLASH_COMMANDS = {
    "compact": "Summarise the conversation to free context",
    "undo": "Revert the last turn's changes to files",
    "redo": "Bring back what /undo reverted",
    "reload": "Read koda.toml again",
}


def command_of(blocks: Sequence[Any], workspace: Workspace) -> commands.Command:
    """Blocks, as an image may have to be shrunk."""
    words, attached, files, pictures = "", "", list[str](), list[Image]()
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words += f"\n{block.text}" if words[-1:].strip() else block.text
            case schema.ImageContentBlock():
                pictures.append(_image(block.data))
            case schema.ResourceContentBlock() if (link := urlsplit(block.uri)).scheme == "file":
                # The file is read through the broker, so a secret or a distant one still asks.
                files.append(workspace.shorten(unquote(link.path)) + _lines(link.fragment))
                words += f" @{files[-1]} "
            case schema.ResourceContentBlock():
                words += f" {block.uri} "
            case schema.EmbeddedResourceContentBlock(
                resource=schema.TextResourceContents() as text
            ):
                attached += f"\n\nThe user attached {text.uri}:\n{text.text}"
            case schema.EmbeddedResourceContentBlock(
                resource=schema.BlobResourceContents() as blob
            ):
                pictures.append(_image(blob.blob))
            case _:
                raise KodaError("koda takes text, files and images, but no audio.")
    if not ((words := words.strip()) or attached or pictures):
        raise KodaError("The prompt is empty.")
    match words.split(maxsplit=1):
        case ["/compact", *focus]:
            return commands.Compact("".join(focus))
        case ["/undo"]:
            return commands.Undo()
        case ["/redo"]:
            return commands.Redo()
        case ["/reload"]:
            return commands.Reload()
    return commands.Prompt(words + attached, words * bool(attached), tuple(files), tuple(pictures))


def _lines(fragment: str) -> str:
    """Editors link to a selection as `#L10:20`."""
    first, _, last = fragment.replace("L", "").replace("-", ":").partition(":")
    return f":{first}-{last or first}" if (first + last).isdigit() and first else ""


def _image(data: str) -> Image:
    try:
        return images.load(b64decode(data))[0]
    except ValueError:
        raise KodaError("An attachment is not base64.") from None
