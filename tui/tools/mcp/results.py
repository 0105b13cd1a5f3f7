"""A server's answer as the model and the card get it."""

import json
import re
from base64 import b64decode, b64encode

import mcp_types as types

from tui.runtime.protocol.messages import Image
from tui.runtime.protocol.results import ToolResult
from tui.runtime.util import secrets
from tui.runtime.util.text import head_and_tail, with_gap

MAX_TEXT = 1_000_000  # characters
MAX_IMAGES = 8
MAX_IMAGE = 5_000_000  # in base64, which is as much as every provider takes
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def convert(result: types.CallToolResult) -> ToolResult:
    parts: list[str] = []
    images: list[Image] = []

    def attach(what: str, media_type: str | None, data: str) -> None:
        label = f"{what}, {media_type or 'of no stated type'}, {len(data) * 3 // 4:,} bytes"
        if media_type not in _SIGNATURES:
            parts.append(f"[{label}: left out, as a model can't take this type]")
        elif len(data) > MAX_IMAGE or len(images) == MAX_IMAGES:
            parts.append(f"[{label}: left out, as too large or one too many]")
        elif image := _image(data):
            images.append(image)
            parts.append(f"[{label}]")
        else:
            parts.append(f"[{label}: left out, as it is not an image in base64]")

    for block in result.content:
        match block:
            case types.TextContent():
                parts.append(block.text)
            case types.ImageContent() | types.AudioContent():
                attach(block.type, block.mime_type, block.data)
            case types.ResourceLink():
                parts.append(f"[link: {block.name} {block.uri}] {block.description or ''}".strip())
            case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
                parts.append(f"[resource {resource.uri}]\n{resource.text}")
            case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
                attach(f"resource {blob.uri}", blob.mime_type, blob.blob)

    # A server that sends both is meant to say the same in each.
    has_text = any(isinstance(block, types.TextContent) and block.text for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))

    # Redacted before it is cut, so that the cut can't split a secret.
    whole = "\n".join(parts) or "(no content)"
    text, dropped = secrets.redact(whole), 0
    redacted = text != whole
    if len(text) > MAX_TEXT:
        head, tail, dropped = head_and_tail(text, MAX_TEXT)
        text = with_gap(head, tail, dropped)
    is_error = bool(result.is_error)
    return ToolResult(text, is_error, images=tuple(images), dropped=dropped, redacted=redacted)


def convert_prompt(result: types.GetPromptResult) -> ToolResult:
    """One message from the user. A turn that the server wrote for the assistant is labelled."""
    content: list[types.ContentBlock] = []
    has_both = any(message.role != "user" for message in result.messages)
    for message in result.messages:
        label = [types.TextContent(type="text", text=f"[{message.role}]")] if has_both else []
        content += [*label, message.content]
    return convert(types.CallToolResult(content=content))


def convert_resource(result: types.ReadResourceResult) -> ToolResult:
    blocks = [types.EmbeddedResource(type="resource", resource=each) for each in result.contents]
    return convert(types.CallToolResult(content=list(blocks)))


def _image(data: str) -> Image | None:
    """By what it is, not by its label: a provider refuses every later request for a wrong one."""
    try:
        content = b64decode(data)
    except ValueError:
        return None
    found = (kind for kind, signature in _SIGNATURES.items() if re.match(signature, content))
    return Image(kind, b64encode(content).decode()) if (kind := next(found, None)) else None
