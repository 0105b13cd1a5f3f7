"""Turns the content blocks of a `session/prompt` into a command."""

import re
from base64 import b64decode
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from acp import schema

from tui.runtime.protocol import commands
from tui.runtime.protocol.messages import Image
from tui.runtime.util import images
from tui.runtime.util.errors import KodaError
from tui.runtime.workspace.workspace import Workspace

# The console's commands that need no screen. The runtime itself expands skills and the user's own.
# Each has its description, and a hint at what may follow its name.
SLASH_COMMANDS = {
    "compact": ("Summarise the conversation to free context", "[focus]"),
    "undo": ("Revert the last turn's changes to files", ""),
    "redo": ("Bring back what /undo reverted", ""),
    "reload": ("Read koda.toml again", ""),
}
_BARE: dict[str, commands.Command] = {
    "/undo": commands.Undo(),
    "/redo": commands.Redo(),
    "/reload": commands.Reload(),
}
_FILE_LINK = re.compile(
    r"(?i:file):(?://[^/]*)?(?P<path>/[^?#]*)(?:\?[^#]*)?"
    r"(?:#L?(?P<first>\d+)(?:[:-]L?(?P<last>\d+))?|#.*)?"
)


def command_of(blocks: Sequence[Any], workspace: Workspace) -> commands.Command:
    """Blocks, as an image may have to be shrunk."""
    words, attached, files, pictures = "", "", list[str](), list[Image]()
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                if words[-1:].strip():
                    words += "\n"
                words += block.text.removeprefix(" ") if words.endswith(" ") else block.text
            case schema.ImageContentBlock():
                pictures.append(_image(block.data))
            case schema.ResourceContentBlock() if file := _file(block.uri, workspace):
                # The file is read through the broker, so a secret or a distant one still asks.
                files.append(file)
                words = f"{words.rstrip(' ')} @{file} "
            case schema.ResourceContentBlock():
                words = f"{words.rstrip(' ')} {block.uri} "
            case schema.EmbeddedResourceContentBlock(
                resource=schema.TextResourceContents() as text
            ):
                # An editor puts this block where the user's sentence names the file.
                name = _file(text.uri, workspace) or text.uri
                words = f"{words.rstrip(' ')} {name} "
                attached += f"\n\nThe user attached {name}:\n{text.text}"
            case schema.EmbeddedResourceContentBlock(
                resource=schema.BlobResourceContents() as blob
            ):
                pictures.append(_image(blob.blob))
            case _:
                raise KodaError("koda takes text, files and images, but no audio.")
    if not ((words := words.strip()) or pictures):
        raise KodaError("The prompt is empty.")
    first, *rest = words.split(maxsplit=1) or [""]
    if first.lower() == "/compact":
        return commands.Compact("".join(rest))
    if command := _BARE.get(first.lower()):
        if rest:
            raise KodaError(f"{first} takes nothing after its name.")
        return command
    return commands.Prompt(words + attached, words * bool(attached), tuple(files), tuple(pictures))


def _file(uri: str, workspace: Workspace) -> str:
    """The file as an `@` mention spells it, if it is one. A selection is linked as `#L10:20`."""
    if not (link := _FILE_LINK.fullmatch(uri)):
        return ""
    lines = f":{link['first']}-{link['last'] or link['first']}" if link["first"] else ""
    return workspace.shorten(unquote(link["path"])) + lines


def _image(data: str) -> Image:
    try:
        return images.load(b64decode(data))[0]
    except ValueError:
        raise KodaError("An attachment is not base64.") from None
